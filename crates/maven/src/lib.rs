//! Jars from Maven Central, and whatever else is made once and kept in the user's cache.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

/// The folder of this name in the cache. If it is missing, `make` fills the folder that it is given.
pub fn cached(name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = cache.context("set HOME or XDG_CACHE_HOME")?.join("ardea");
    let folder = cache.join(name);
    if !folder.exists() {
        fs::create_dir_all(&cache).with_context(|| format!("can't make `{}`", cache.display()))?;
        eprintln!("preparing `{}`, once", folder.display());
        let draft = TempDir::new_in(cache)?;
        make(draft.path())?;
        // The folder appears whole or not at all, and another process may have got there first.
        fs::rename(&draft, &folder)
            .or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?;
    }
    Ok(folder)
}

/// Runs a tool of Java's to its end. What it prints is shown only if it fails.
pub fn run(tool: &mut Command) -> Result<()> {
    let name = tool.get_program().display().to_string();
    let output = tool.output().with_context(|| format!("can't start `{name}`"))?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "`{name}` failed:\n{said:.2000}");
    Ok(())
}

/// Has Maven fetch what a project depends on, unless that is in the cache, and gives the folder. In
/// the project, the property with this name is the version.
pub fn jars(name: &str, version: &str, pom: &str) -> Result<PathBuf> {
    cached(&format!("{name}-{version}"), |jars| {
        let project = TempDir::new()?;
        fs::write(project.path().join("pom.xml"), pom)?;
        let goal = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies";
        let values =
            [format!("-DoutputDirectory={}", jars.display()), format!("-D{name}={version}")];
        run(Command::new("mvn").args(["-B", "-q", goal]).args(values).current_dir(&project))
    })
}
