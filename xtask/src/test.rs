//! `cargo xtask test`.

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::{command, execute, is_installed, target};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Suite {
    /// rustfmt, clippy and rustdoc
    Lint,
    /// Every Rust test, and the examples in the docs
    Rust,
    /// shellcheck
    Shell,
    /// Builds and lints the benchmark's peers
    Peers,
}

impl Suite {
    /// A program that it needs, and the Debian package that has it.
    fn needs(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Lint | Self::Rust => None,
            Self::Shell => Some(("shellcheck", "shellcheck")),
            Self::Peers => Some(("mvn", "maven and a JDK, 17 or later")),
        }
    }

    fn commands(self) -> &'static [&'static str] {
        match self {
            Self::Lint => &[
                "cargo fmt --all --check",
                "cargo clippy --locked --workspace --all-targets -- -D warnings",
                "cargo doc --locked --no-deps -p ardea",
            ],
            Self::Rust => &["cargo test --locked --workspace"],
            Self::Shell => &["shellcheck .ci/run"],
            Self::Peers => &[
                "cargo fmt --manifest-path bench/timely/Cargo.toml --check",
                "cargo clippy --locked --manifest-path bench/timely/Cargo.toml -- -D warnings",
                "mvn -B -q -f bench/jvm compile checkstyle:check",
            ],
        }
    }
}

pub fn run(only: Option<Suite>) -> Result<()> {
    let mut skipped = Vec::new();
    for &suite in Suite::value_variants().iter().filter(|&&it| only.is_none_or(|only| only == it)) {
        if let Some((_, package)) = suite.needs().filter(|(program, _)| !is_installed(program)) {
            skipped.push(format!("skipped the suite {suite:?}: install {package}"));
            continue;
        }
        for words in suite.commands() {
            let mut command = command(words);
            execute(command.env("CARGO_TARGET_DIR", target()).env("RUSTDOCFLAGS", "-D warnings"))?;
        }
    }
    skipped.iter().for_each(|line| eprintln!("{line}"));
    let in_ci = std::env::var("CI").is_ok_and(|value| value == "true");
    ensure!(skipped.is_empty() || !in_ci, "no suite may be skipped when CI=true");
    Ok(())
}
