//! Chores: `cargo xtask test`, `bench`, `with` and others.

mod bench;
mod bulk;
mod clicks;
mod containers;
mod corpus;
mod engines;
mod jar;
mod languages;
mod measure;
mod nexmark;
mod recovery;
mod sdk;
mod shapes;
mod test;
mod watching;
mod with;
mod yaml;
mod yarn;

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Run the linters and the tests
    Test {
        /// Only these suites
        suites: Vec<test::Suite>,
    },
    /// Run a job from Kafka to Postgres on YARN under random faults, and check its output
    Chaos {
        /// How many
        #[arg(long, default_value = "500")]
        faults: u64,
        /// Chooses them
        #[arg(long, default_value = "1")]
        seed: u64,
    },
    /// Run Ardea beside its peers
    Bench(bench::Options),
    /// Run a command beside real services on loopback, and then stop them
    With(with::Options),
    /// Build an `ardea` that runs wherever glibc is 2.17 or later, and print its path
    Portable,
    /// Pack `ardea` with its licence, manual and examples, and print the archive's path
    Archive {
        /// Pack the portable build
        #[arg(long)]
        portable: bool,
    },
    /// Generate the C header from `sdk/cpp/src`
    Header,
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode> {
    let directory = std::env::current_dir()?;
    // Cargo says where this crate is at run time too, so one cached binary serves any checkout.
    let here = std::env::var_os("CARGO_MANIFEST_DIR").context("run this as `cargo xtask`")?;
    std::env::set_current_dir(Path::new(&here).join(".."))?;
    match Task::parse() {
        Task::Test { suites } => test::run(&suites)?,
        Task::Chaos { faults, seed } => test::chaos(faults, seed)?,
        Task::Bench(options) => bench::run(&options)?,
        Task::Portable => println!("{}", portable()?.display()),
        Task::Archive { portable } => archive(portable)?,
        Task::Header => sdk::header(true)?,
        Task::With(options) => return with::run(&options, &directory),
    }
    Ok(ExitCode::SUCCESS)
}

fn portable() -> Result<PathBuf> {
    let advice = "run `pip install cargo-zigbuild ziglang` first";
    ensure!(succeeds("cargo-zigbuild --version"), advice);
    let triple = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    execute(&mut command(&format!(
        "cargo zigbuild --locked --release -p ardea-cli --target {triple}.2.17"
    )))?;
    Ok(target().join(triple).join("release/ardea"))
}

fn archive(is_portable: bool) -> Result<()> {
    let mut built = match is_portable {
        true => portable()?,
        false => execute(&mut command("cargo build --locked --release"))
            .map(|()| target().join("release/ardea"))?,
    };
    built.pop();
    let name = format!("ardea-{}-{}-linux", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let path = built.join(format!("{name}.tar.gz"));
    let mut tar = command(&format!("tar --owner=0 --group=0 --transform=s,^,{name}/, -czf"));
    execute(
        tar.arg(&path)
            .args(["LICENSE", "README.md", "docs", "examples", "-C"])
            .arg(built)
            .arg("ardea"),
    )?;
    println!("{}", path.display());
    Ok(())
}

fn target() -> PathBuf {
    std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()).into()
}

/// A command from words that hold no spaces.
fn command(words: &str) -> Command {
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    // Cargo sets these for this program, and some build scripts run again whenever they change.
    let is_own = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars_os().filter(|it| is_own(&it.0.to_string_lossy())) {
        command.env_remove(name);
    }
    command
}

/// Runs a command, with its output on stderr.
fn execute(command: &mut Command) -> Result<()> {
    execute_into(command, &std::io::stderr().as_fd().try_clone_to_owned()?.into())
}

fn execute_into(command: &mut Command, mut log: &File) -> Result<()> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let words = Vec::from_iter(words.map(|it| it.to_string_lossy())).join(" ");
    writeln!(log, "+ {words}")?;
    let status = command.stdout(log.try_clone()?).stderr(log.try_clone()?).status();
    let status = status.with_context(|| format!("can't start `{words}`"))?;
    ensure!(status.success(), "`{words}` ended with {status}");
    Ok(())
}

fn succeeds(words: &str) -> bool {
    command(words).output().is_ok_and(|it| it.status.success())
}
