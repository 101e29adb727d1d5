//! How each engine is built and started. The peers' settings are in their programs under `bench/`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{command, execute, target};

const HEAP: &str =
    "-Xms4g -Xmx4g -XX:+UseParallelGC -XX:+UseTransparentHugePages -XX:+AlwaysPreTouch";
pub const FLINK: &str = "-jar bench/jvm/flink/target/flink.jar";

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Ardea,
    Timely,
    Renoir,
    Flink,
    Storm,
    Streams,
}

impl Engine {
    pub fn build(self) -> Result<()> {
        let mut command = command(match self {
            Self::Ardea => crate::sdk::RELEASE,
            Self::Timely => "cargo build --release --manifest-path bench/timely/Cargo.toml",
            Self::Renoir => "cargo build --release --manifest-path bench/renoir/Cargo.toml",
            Self::Flink | Self::Storm | Self::Streams => "mvn -B -q -f bench/jvm package",
        });
        execute(command.env("CARGO_TARGET_DIR", target()))
    }

    pub fn wordcount(self, workload: &str, corpus: &Path, lines: usize) -> Command {
        let mut command = match self {
            Self::Ardea => {
                return ardea(
                    workload,
                    &[format!("corpus={}", corpus.display()), format!("lines={lines}")],
                );
            }
            Self::Timely => Command::new(target().join("release/timely-peer")),
            Self::Renoir => Command::new(target().join("release/renoir-peer")),
            Self::Flink => command(&format!("java {HEAP} -Xmn256m {FLINK}")),
            _ => storm(),
        };
        command.arg(workload).arg(corpus).arg(lines.to_string());
        command
    }

    pub fn nexmark(self, query: &str, events: u64) -> Command {
        match self {
            Self::Ardea => {
                ardea("nexmark", &[format!("query={query}"), format!("events={events}")])
            }
            _ => command(&format!("java {HEAP} -Xmn3g {FLINK} nexmark {query} {events}")),
        }
    }

    /// A peer's job from Kafka to Kafka.
    pub fn kafka(self, brokers: &str, output: &str) -> Command {
        let jar =
            if self == Self::Flink { FLINK } else { "-jar bench/jvm/streams/target/streams.jar" };
        command(&format!("java {HEAP} -Xmn3g {jar} kafka {brokers} {output}"))
    }

    pub fn latency(self, profile: &str, rate: u32, seconds: u32) -> Command {
        if self == Self::Ardea {
            return ardea("latency", &[format!("rate={rate}"), format!("seconds={seconds}")]);
        }
        let mut command = storm();
        command.args(format!("latency {rate} {seconds} profile={profile}").split(' '));
        command
    }
}

pub fn home() -> PathBuf {
    target().join("bench-home")
}

/// The `ardea` command, with words that hold no spaces.
pub fn cli(words: &str) -> Command {
    let mut command = Command::new(target().join("release/ardea"));
    command.args(words.split(' ')).env("ARDEA_HOME", home());
    command
}

pub fn ardea_run(topology: &Path) -> Command {
    let mut command = cli("run --fresh");
    command.arg(topology);
    command
}

/// Runs a topology with these components, each on a line.
pub fn pipeline(components: &str) -> Result<Command> {
    let (path, lines) =
        (target().join("pipeline.yaml"), components.lines().map(|it| format!("  {}\n", it.trim())));
    std::fs::write(&path, format!("components:\n{}", String::from_iter(lines)))?;
    Ok(ardea_run(&path))
}

pub fn ardea(workload: &str, values: &[String]) -> Command {
    let mut command = ardea_run(&target().join("release/ardea-bench"));
    command.arg(format!("--set=workload={workload}"));
    command.args(values.iter().map(|value| format!("--set={value}")));
    command
}

/// Storm's daemons listen on every address, so they get a network of their own.
pub fn storm() -> Command {
    let mut command = command("unshare --map-root-user --net sh -c");
    command
        .arg(r#"ip link set lo up && exec java -jar bench/jvm/storm/target/storm.jar "$@""#)
        .arg("sh");
    command
}
