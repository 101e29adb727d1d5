//! The `ardea` command. It is also the master, the stream manager and the host of the built-ins.

mod check;
mod progress;
mod run;
mod topology;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use ardea_plan::Problems;
use ardea_runtime::{Host, Parent};
use clap::{Parser, Subcommand};

use crate::topology::Topology;

/// The exit status for a mistake in the call or the topology.
const MISTAKE: u8 = 2;

/// Runs stream-processing topologies, with each instance in its own process.
#[derive(Parser)]
#[command(name = "ardea", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a topology on this machine, until its inputs end or Ctrl-C
    Run {
        #[command(flatten)]
        topology: Topology,
        /// Print the id of each process that starts
        #[arg(short, long)]
        verbose: bool,
    },
    /// Report every mistake in a topology, or print its plan and its guarantee
    Check {
        #[command(flatten)]
        topology: Topology,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    #[command(hide = true)]
    StreamManager,
    #[command(hide = true)]
    Instance,
}

fn main() -> ExitCode {
    execute(Arguments::parse().command).unwrap_or_else(|error| match error.downcast() {
        Ok(Problems(problems)) => {
            problems.iter().for_each(|it| say(&format!("{}: {}", it.place, it.message)));
            ExitCode::from(MISTAKE)
        }
        Err(error) => {
            say(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    })
}

fn execute(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run { topology, verbose } => run::run(&topology, verbose),
        Command::Check { topology, json } => check::check(&topology, json),
        Command::StreamManager => {
            ardea_runtime::stream_manager::main()?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Instance => {
            let host: Host = Arc::new(ardea_pipeline::run);
            Parent::find().context("only `ardea run` starts this")?.serve(&host)
        }
    }
}

/// Prints a line on stderr. If nobody reads that any more, the job still has to be seen out.
fn say(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}
