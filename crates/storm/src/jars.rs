//! Storm's jars, and the one that Ardea adds to them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use ardea_maven::{cached, run};
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_64;

/// Its property `storm` is the default version.
const POM: &str = include_str!("../java/pom.xml");
const JDK: &str =
    "a Storm topology needs a JDK of Java 25 or later; install one, or point JAVA_HOME at it";

macro_rules! sources {
    ($($folder:literal: $($name:literal)*;)*) => {
        &[$($(($name, include_str!(concat!("../java/main/", $folder, "/", $name))),)*)*]
    };
}

const SOURCES: &[(&str, &str)] = sources! {
    "java/ardea/storm": "Anchor.java" "BoltExecutor.java" "Cluster.java" "Codec.java" "Executor.java" "Flusher.java"
        "Job.java" "Outbox.java" "Port.java" "Route.java" "SpoutExecutor.java" "Submission.java" "Submitter.java"
        "Task.java" "Worker.java";
    "java/org/apache/storm": "LocalCluster.java";
};
const LOGGING: &str = include_str!("../java/main/resources/ardea-log4j2.xml");
/// What every JVM is started with. The user's options come later, and win.
pub const OPTIONS: [&str; 4] = [
    "-Dlog4j.configurationFile=classpath:ardea-log4j2.xml",
    "-Dlog4j2.shutdownHookEnabled=false",
    "--enable-native-access=ALL-UNNAMED",
    "--sun-misc-unsafe-memory-access=allow",
];

/// One of the JDK's programs.
pub fn tool(name: &str) -> Result<Command> {
    let home = env::var_os("JAVA_HOME").filter(|it| !it.is_empty());
    let path = home.map_or_else(
        || env::var_os("PATH").unwrap_or_default(),
        |it| Path::new(&it).join("bin").into(),
    );
    let found = env::split_paths(&path).map(|it| it.join(name)).find(|it| it.is_file());
    Ok(Command::new(found.with_context(|| format!("there is no `{name}`: {JDK}"))?))
}

/// The jars in a folder.
pub fn list(folder: &Path) -> Vec<PathBuf> {
    let pattern = glob::Pattern::escape(&folder.to_string_lossy()) + "/*.jar";
    glob::glob(&pattern).into_iter().flatten().flatten().collect()
}

fn storm() -> Result<Vec<PathBuf>> {
    if let Some(home) = env::var_os("STORM_HOME").filter(|it| !it.is_empty()) {
        let home = std::path::absolute(home)?;
        let jars = list(&home.join("lib-worker"));
        ensure!(
            !jars.is_empty(),
            "STORM_HOME is `{}`, which has no jars in `lib-worker`",
            home.display()
        );
        return Ok([jars, list(&home.join("extlib"))].concat());
    }
    let default =
        POM.split_once("<storm>").and_then(|it| it.1.split_once('<')).expect("a version").0;
    let version = env::var("ARDEA_STORM_VERSION").unwrap_or_else(|_| default.to_owned());
    let folder = ardea_maven::jars("storm", &version, POM);
    let advice =
        "point STORM_HOME at an installation, or install Maven and check ARDEA_STORM_VERSION";
    Ok(list(&folder.with_context(|| format!("can't fetch Storm {version}; {advice}"))?))
}

/// Ardea's jar and Storm's, which come before the user's.
pub fn class_path() -> Result<Vec<PathBuf>> {
    let ((mut javac, mut jar), storm) = ((tool("javac")?, tool("jar")?), storm()?);
    let key = xxh3_64(format!("{SOURCES:?} {LOGGING} {storm:?}").as_bytes());
    let folder = cached(&format!("storm-host-{key:016x}"), |folder| {
        let (sources, classes) = (TempDir::new()?, TempDir::new()?);
        SOURCES.iter().try_for_each(|(name, text)| fs::write(sources.path().join(name), text))?;
        fs::write(classes.path().join("ardea-log4j2.xml"), LOGGING)?;
        javac
            .args(["--release", "25", "-proc:none", "-nowarn", "-cp"])
            .arg(env::join_paths(&storm)?);
        run(javac
            .arg("-d")
            .arg(classes.path())
            .args(SOURCES.iter().map(|it| it.0))
            .current_dir(&sources))?;
        run(jar.arg("cf").arg(folder.join("ardea-storm.jar")).arg(".").current_dir(&classes))
    });
    let folder = folder.context(
        "can't compile Ardea's host, which needs Java 25 or later, and Storm 2.6 or later",
    )?;
    Ok([list(&folder), storm].concat())
}
