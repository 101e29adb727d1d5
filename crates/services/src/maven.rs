//! Servers that come as jars from Maven Central.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::process::run;

/// Has Maven fetch what a project depends on, unless that is in the cache, and gives the folder. In
/// the project, the property with the server's name is its version.
pub fn jars(name: &str, version: &str, pom: &str) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = cache.context("set HOME or XDG_CACHE_HOME")?.join("ardea");
    let jars = cache.join(format!("{name}-{version}"));
    if !jars.exists() {
        fs::create_dir_all(&cache)?;
        let project = TempDir::new_in(cache)?;
        fs::write(project.path().join("pom.xml"), pom)?;
        let goal = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies";
        let mut maven = Command::new("mvn");
        maven.args(["-B", "-q", goal, "-DoutputDirectory=jars", &format!("-D{name}={version}")]);
        run(maven.current_dir(&project))?;
        // The folder appears whole or not at all, and another test may have got there first.
        fs::rename(project.path().join("jars"), &jars)
            .or_else(|error| if jars.exists() { Ok(()) } else { Err(error) })?;
    }
    Ok(jars)
}
