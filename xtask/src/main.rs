//! Chores: `cargo xtask test`, `bench` and `with`.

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
mod test;
mod watching;
mod with;
mod yaml;
mod yarn;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Run the linters and the tests
    Test {
        /// Only this suite
        suite: Option<test::Suite>,
    },
    /// Run Ardea beside its peers
    Bench(bench::Options),
    /// Run a command beside real services on loopback, and then stop them
    With(with::Options),
    /// Build an `ardea` that runs wherever glibc is 2.17 or later, and print its path
    Portable,
    /// Generate the C header from `sdk/cpp/src`
    Header,
}

fn main() -> Result<ExitCode> {
    let directory = std::env::current_dir()?;
    // Cargo says where this crate is at run time too, so one cached binary serves any checkout.
    let here = std::env::var_os("CARGO_MANIFEST_DIR").context("run this as `cargo xtask`")?;
    std::env::set_current_dir(Path::new(&here).join(".."))?;
    match Task::parse() {
        Task::Test { suite } => test::run(suite)?,
        Task::Bench(options) => bench::run(&options)?,
        Task::Portable => portable()?,
        Task::Header => sdk::header(true)?,
        Task::With(options) => return with::run(&options, &directory),
    }
    Ok(ExitCode::SUCCESS)
}

fn portable() -> Result<()> {
    let advice = "run `pip install cargo-zigbuild ziglang` first";
    ensure!(succeeds("cargo-zigbuild --version"), advice);
    let triple = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    execute(&mut command(&format!(
        "cargo zigbuild --locked --release -p ardea-cli --target {triple}.2.17"
    )))?;
    println!("{}", target().join(triple).join("release/ardea").display());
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
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let words = Vec::from_iter(words.map(|it| it.to_string_lossy())).join(" ");
    eprintln!("+ {words}");
    let status = command.stdout(std::io::stderr()).status();
    let status = status.with_context(|| format!("can't start `{words}`"))?;
    ensure!(status.success(), "`{words}` ended with {status}");
    Ok(())
}

fn succeeds(words: &str) -> bool {
    command(words).output().is_ok_and(|it| it.status.success())
}
