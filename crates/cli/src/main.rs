//! The `ardea` command. It is also the master, the stream manager and the host of the built-ins.

mod check;
mod leftovers;
mod manage;
mod new;
mod progress;
mod report;
mod run;
mod savepoint;
mod stored;
mod topology;
mod update;
mod verify;
mod watch;
mod why;

use std::io::{self, Write};
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use ardea_cluster::{Choice, Namespace};
use ardea_master::{Command as Order, Identity};
use ardea_plan::Problems;
use ardea_runtime::{Host, Parent};
use clap::{Args, CommandFactory, Parser, Subcommand};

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

#[derive(Args)]
struct Target {
    /// The cluster, and the namespace in it
    #[arg(long, value_name = "CLUSTER[/ROLE[/ENV]]", default_value = "local")]
    cluster: String,
}

impl Target {
    fn namespace(&self) -> Result<Namespace, Problems> {
        Ok(Namespace::find(&self.cluster)?)
    }
}

#[derive(Args, Default)]
struct Start {
    /// Go on with an interrupted job, even though its definition or its input has changed
    #[arg(long, conflicts_with_all = ["fresh", "from_savepoint"])]
    resume: bool,
    /// Discard the state of an interrupted job, and start again
    #[arg(long)]
    fresh: bool,
    /// Start a new job with the state and the positions of a savepoint
    #[arg(long, value_name = "SAVEPOINT")]
    from_savepoint: Option<String>,
    /// Let this component lose what it has in the savepoint
    #[arg(long, value_name = "COMPONENT", requires = "from_savepoint")]
    allow_loss: Vec<String>,
}

impl Start {
    fn choice(&self) -> Choice {
        match (self.resume, self.fresh) {
            (true, _) => Choice::Resume,
            (_, true) => Choice::Fresh,
            _ => Choice::Unchanged,
        }
    }
}

#[derive(Args)]
struct Named {
    /// The topology's name
    name: String,
    #[command(flatten)]
    target: Target,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Make a project that runs, and has a test
    New(new::New),
    /// Run a topology on this machine, until its inputs end or Ctrl-C
    Run {
        #[command(flatten)]
        topology: Topology,
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        start: Start,
        /// Print the plan, and start nothing
        #[arg(long)]
        dry_run: bool,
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
    /// Run a job that ends twice, the second time under kills and rescales, and compare what its sinks get
    Verify(verify::Verify),
    /// Start a topology on a cluster, and return once it is running
    Submit {
        #[command(flatten)]
        topology: Topology,
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        start: Start,
        /// Print the plan, or for Kubernetes the manifests, and start nothing
        #[arg(long)]
        dry_run: bool,
        /// The queue, on YARN
        #[arg(long)]
        queue: Option<String>,
        /// Start with the spouts paused
        #[arg(long)]
        deactivated: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the topologies, running and ended
    List {
        #[command(flatten)]
        target: Target,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show how a topology is doing
    Status(Named),
    /// Print what a topology's processes have written
    Logs {
        #[command(flatten)]
        topology: Named,
        /// Only this component, instance (`counts[1]`), `master` or `container-ID`
        component: Option<String>,
        /// Go on printing, until the topology ends
        #[arg(short, long)]
        follow: bool,
    },
    /// Print the records that a topology has set aside, as JSON lines
    DeadLetters {
        #[command(flatten)]
        topology: Named,
        /// Only those of this component
        component: Option<String>,
    },
    /// Print a component's state at the last checkpoint, as JSON lines
    State {
        #[command(flatten)]
        topology: Named,
        /// The component
        component: String,
    },
    /// Let a topology's spouts emit again
    Activate(Named),
    /// Pause a topology's spouts
    Deactivate(Named),
    /// Stop a topology's containers, and start them again
    Restart {
        #[command(flatten)]
        topology: Named,
        /// Only the container with this id
        #[arg(value_parser = |it: &str| it.trim_start_matches("container-").parse::<usize>())]
        container: Option<usize>,
        /// Move it to another host
        #[arg(long, requires = "container")]
        elsewhere: bool,
    },
    /// Change a running topology's size, code or settings, and return once that is committed
    Update(update::Update),
    /// Say what limits or blocks a topology, and what would help
    Why(Named),
    /// Print a sample of the tuples that a component emits, as they come
    Tail {
        #[command(flatten)]
        topology: Named,
        /// The component
        component: String,
        /// End after this many
        #[arg(short = 'n', long)]
        count: Option<usize>,
    },
    /// Serve the tracker: one dashboard and API over all topologies
    Ui(watch::Ui),
    /// Print a token for the tracker, or for a topology's own dashboard
    Token(watch::Token),
    /// Keep a topology's state under a name, for another job to start from
    Savepoint {
        #[command(flatten)]
        topology: Named,
        /// What to call it
        savepoint: String,
    },
    /// List the savepoints
    Savepoints {
        #[command(flatten)]
        target: Target,
        /// Delete this one first
        #[arg(long, value_name = "SAVEPOINT")]
        delete: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Stop a topology at a checkpoint, and keep its state
    Kill {
        #[command(flatten)]
        topology: Named,
        /// Also delete its state, its record, its logs and its replication slots
        #[arg(long)]
        purge: bool,
    },
    /// Print the JSON Schema of topologies in YAML, for an editor
    Schema,
    /// Print the script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

/// The roles in which the command starts itself.
#[derive(Parser)]
enum Role {
    Master {
        folder: PathBuf,
    },
    StreamManager {
        folder: PathBuf,
        container: usize,
        generation: u32,
        host: IpAddr,
        master: String,
        revision: String,
    },
    YarnMaster,
    YarnContainer {
        container: usize,
        generation: u32,
        master: String,
    },
    KubernetesMaster,
    KubernetesContainer {
        container: usize,
        generation: u32,
        master: String,
        revision: String,
    },
    KubernetesProbe,
    Instance,
    StormWorker {
        jars: Vec<PathBuf>,
    },
}

fn main() -> ExitCode {
    ardea_hdfs::mount();
    ardea_connectors::s3::mount();
    let is_role =
        std::env::args_os().nth(1).is_some_and(|it| Role::has_subcommand(&it.to_string_lossy()));
    let outcome = if is_role {
        play(Role::parse()).map(|()| ExitCode::SUCCESS)
    } else {
        execute(Arguments::parse().command)
    };
    outcome.unwrap_or_else(|error| match error.downcast() {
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
        Command::Run { topology, target, start, dry_run: false, verbose } => {
            return run::run(&topology, &target.namespace()?, &start, verbose);
        }
        Command::Run { topology, target, .. } => {
            target.namespace()?;
            return check::check(&topology, false);
        }
        Command::Submit { topology, target, dry_run: true, json, .. } => {
            return check::dry_run(&topology, &target.namespace()?, json);
        }
        Command::Check { topology, json } => return check::check(&topology, json),
        Command::Submit { topology, target, start, queue, deactivated, json, .. } => {
            let mut namespace = target.namespace()?;
            queue.map(|it| namespace.choose_queue(it)).transpose().map_err(Problems::from)?;
            manage::submit(&topology, &namespace, &start, deactivated, json)
        }
        Command::List { target, json } => manage::list(&target.namespace()?, json),
        Command::Status(topology) => manage::status(&topology),
        Command::Logs { topology, component, follow } => {
            manage::logs(&topology, component.as_deref(), follow)
        }
        Command::DeadLetters { topology, component } => {
            stored::dead_letters(&topology, component.as_deref())
        }
        Command::State { topology, component } => stored::state(&topology, &component),
        Command::Activate(topology) => manage::command(&topology, Order::Pause(false)),
        Command::Deactivate(topology) => manage::command(&topology, Order::Pause(true)),
        Command::Restart { topology, container: Some(id), elsewhere: true } => {
            manage::command(&topology, Order::Move(id))
        }
        Command::Restart { topology, container, .. } => {
            manage::command(&topology, Order::Restart(container))
        }
        Command::New(new) => new.run(),
        Command::Verify(verify) => verify.run(),
        Command::Update(update) => update.run(),
        Command::Tail { topology, component, count } => {
            watch::tail(&topology, &component, count.unwrap_or(usize::MAX))
        }
        Command::Ui(ui) => ui.run(),
        Command::Token(token) => token.run(),
        Command::Why(topology) => why::why(&topology),
        Command::Savepoint { topology, savepoint } => savepoint::take(&topology, &savepoint),
        Command::Savepoints { target, delete, json } => {
            savepoint::list(&target.namespace()?, delete.as_deref(), json)
        }
        Command::Kill { topology, purge } => manage::kill(&topology, purge),
        Command::Schema => print(format!("{:#}", ardea_pipeline::json_schema())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "ardea", &mut script);
            print(String::from_utf8(script)?)
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn play(role: Role) -> Result<()> {
    let parent = || Parent::find().context("only a stream manager starts this");
    match role {
        Role::Master { folder } => ardea_cluster::master::main(&folder, ardea_dashboard::serve),
        Role::StreamManager { folder, container, generation, host, master, revision } => {
            ardea_cluster::container::main(
                (&folder, &revision),
                Identity { container, generation },
                host,
                master,
            )
        }
        Role::YarnMaster => ardea_cluster::yarn::master(ardea_dashboard::serve),
        Role::YarnContainer { container, generation, master } => {
            ardea_cluster::yarn::container(Identity { container, generation }, master)
        }
        Role::KubernetesMaster => ardea_cluster::kubernetes::master(ardea_dashboard::serve),
        Role::KubernetesContainer { container, generation, master, revision } => {
            ardea_cluster::kubernetes::container(
                Identity { container, generation },
                master,
                &revision,
            )
        }
        Role::KubernetesProbe => ardea_cluster::kubernetes::probe(),
        Role::Instance => {
            let host: Host = Arc::new(ardea_pipeline::run);
            parent()?.serve(&host)
        }
        Role::StormWorker { jars } => {
            let parent = parent()?;
            let host = ardea_storm::host(parent.values(), jars)?;
            parent.serve(&host)
        }
    }
}

/// Prints a line on stderr. If nobody reads that any more, the job still has to be seen out.
fn say(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Prints a result.
fn print(text: impl std::fmt::Display) -> Result<()> {
    quietly(writeln!(io::stdout(), "{text}"))
}

/// A reader that has had enough is no error.
fn quietly(written: io::Result<()>) -> Result<()> {
    Ok(written.or_else(|error| {
        if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) }
    })?)
}
