//! Hadoop's jars, and the command that runs a class from them.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::Hadoop;

const VERSION: &str = "3.5.0";
/// The distributed shell is older than the rest, since Maven could not resolve that of 3.5.0.
pub const SHELL_JAR: &str = "hadoop-yarn-applications-distributedshell-3.4.2.jar";

pub fn jars() -> Result<PathBuf> {
    ardea_maven::jars("hadoop", VERSION, include_str!("pom.xml"))
}

/// The installation of the `java` on the path, which containers are told of.
pub fn home() -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let java = env::split_paths(&path).find_map(|it| it.join("java").canonicalize().ok());
    java.and_then(|it| Some(it.parent()?.parent()?.to_owned())).context("install Java 25")
}

impl Hadoop {
    /// What every JVM must be told, including one in a container.
    pub(super) fn properties(&self) -> Vec<String> {
        let mut all = vec![format!("-Djdk.net.hosts.file={}/hosts", self.folder().display())];
        if let Some(kerberos) = &self.kerberos {
            all.push(format!("-Djava.security.krb5.conf={}", kerberos.configuration().display()));
        }
        all
    }

    /// A JVM that starts quickly, for a class under `org.apache.hadoop`.
    pub(super) fn java(&self, class: &str) -> Command {
        let mut java = Command::new("java");
        java.args(["-Xmx384m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]);
        java.args(["-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"]);
        java.args([
            "--add-opens=java.base/java.lang=ALL-UNNAMED",
            "-Djava.net.preferIPv4Stack=true",
        ]);
        java.arg(format!("-Djava.io.tmpdir={}", self.folder().display()));
        java.args(self.properties());
        java.arg("-cp").arg(format!("{}:{}/*", self.conf_dir().display(), self.jars.display()));
        java.arg(format!("org.apache.hadoop.{class}")).envs(self.variables());
        java
    }
}
