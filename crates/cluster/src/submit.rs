//! Starts a run: its manifest, its package, then its entry in the state manager, then its master.
//!
//! Cut off at any step, it leaves only what the next submit of that name takes over.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ardea_plan::{Place, Problems};
use ardea_runtime::{Description, Program, clock, link};

use crate::connection::Credentials;
use crate::package::{LEASH, LOGS, PACKAGE, PLAN, Package, SETTINGS};
use crate::registry::{FORMAT, Registration, Registry};
use crate::{Checkpoints, Choice, Client, Namespace, local, resume};

/// How long a run that is ending may keep its name.
const ENDING: Duration = Duration::from_secs(30);
/// A run with this file has its results in its logs, so the next run leaves them.
const KEPT: &str = "submitted";

/// How a run starts.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// It prints to this process's stdout, and ends when the leash is dropped.
    Foreground,
    /// It goes on by itself, from its own copies of the executables.
    Background,
    /// The same, with its spouts paused.
    Deactivated,
}

/// A run that has been started.
pub struct Started {
    /// Watches it.
    pub client: Client,
    /// One in the foreground ends when this is dropped.
    pub leash: Option<File>,
    /// If it goes on with an interrupted job, what has changed since.
    pub resumes: Option<Vec<String>>,
}

/// Starts a topology, unless `check` finds fault with the name of its job.
pub fn submit(
    namespace: &Namespace,
    description: &Description,
    program: Program,
    (manner, choice): (Manner, Choice),
    check: &dyn Fn(&str) -> Result<(), Problems>,
) -> Result<Started> {
    let (name, runs) = (&description.plan.name, namespace.runs(&description.plan.name));
    let mut registry = Registry::open(namespace, name)?;
    registry.read()?;
    let unwritable = || format!("can't write to `{}`", runs.display());
    DirBuilder::new().recursive(true).mode(0o700).create(&runs).with_context(unwritable)?;
    let turn = File::open(&runs)?;
    turn.lock()?;
    let earlier = wait_for_end(&mut registry, namespace, name)?;
    let mut package = Package {
        namespace: namespace.clone(),
        name: name.clone(),
        run: format!("{}-{:08x}", clock().as_secs(), fastrand::u32(..)),
        credentials: Credentials::generate()?,
        ardea: std::env::current_exe()?.into(),
        program,
        working_directory: std::env::current_dir()?.into(),
        foreground: manner == Manner::Foreground,
        heartbeat_timeout: description.plan.settings.heartbeat_timeout,
    };
    let mut entry = Registration {
        format: FORMAT,
        protocol: link::VERSION.to_owned(),
        run: package.run.clone(),
        ..Registration::default()
    };
    let store = Checkpoints::open(namespace, name)?;
    let resumes =
        resume::begin(&store, (&package.run, earlier.as_ref()), &description.plan, choice, check)?;
    entry.record.paused = manner == Manner::Deactivated;
    let registered = stage(&mut package, description).with_context(unwritable).and_then(|leash| {
        let is_free = |old: &Option<Registration>| {
            old.as_ref().map(|it| &it.run) == earlier.as_ref().map(|it| &it.run)
        };
        registry
            .update(|old| is_free(&old).then(|| entry.clone()))?
            .ok_or_else(|| in_use(namespace, name))?;
        Ok(leash)
    });
    let leash = registered.inspect_err(|_| drop(fs::remove_dir_all(package.folder())))?;
    for other in fs::read_dir(&runs)?
        .flatten()
        .filter(|it| it.file_name() != *package.run)
        .map(|it| it.path())
    {
        let _ =
            fs::remove_dir_all(if other.join(KEPT).exists() { other.join(PACKAGE) } else { other });
    }
    local::revive(&package).context("can't start the master")?;
    Ok(Started { client: Client::of_run(package, registry), leash, resumes })
}

fn in_use(namespace: &Namespace, name: &str) -> anyhow::Error {
    let message = format!(
        "`{name}` is already running there; end it with `ardea kill {name}`, or choose another `--name`"
    );
    Problems::from(Place::named(namespace.to_string()).problem(message)).into()
}

/// Waits for the name's last run, if it is ending, and returns its entry.
fn wait_for_end(
    registry: &mut Registry,
    namespace: &Namespace,
    name: &str,
) -> Result<Option<Registration>> {
    let deadline = Instant::now() + ENDING;
    while let Some(entry) = registry.read()? {
        let Registration { run, status, record, .. } = &entry;
        if status.has_ended() || !local::is_alive(run) {
            local::kill(run, |_| true);
            return Ok(Some(entry));
        }
        let leash = File::open(namespace.runs(name).join(run).join(PACKAGE).join(LEASH));
        let is_ending = status.outcome.is_some()
            || record.stopping
            || leash.is_ok_and(|it| it.try_lock_shared().is_ok());
        if !is_ending || Instant::now() > deadline {
            return Err(in_use(namespace, name));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(None)
}

fn stage(package: &mut Package, description: &Description) -> Result<Option<File>> {
    [LOGS, PACKAGE].iter().try_for_each(|it| fs::create_dir_all(package.folder().join(it)))?;
    if !package.foreground {
        let copy = |from: &std::ffi::OsStr, folder| {
            let to = package.file(folder).join(Path::new(from).file_name().unwrap_or_default());
            fs::create_dir(package.file(folder))
                .and_then(|()| fs::copy(from, &to))
                .map(|_| to.into_os_string())
        };
        let ardea = copy(&package.ardea, "engine")?;
        package.program.path = if package.program.path == package.ardea {
            ardea.clone()
        } else {
            copy(&package.program.path, "topology")?
        };
        package.ardea = ardea;
        File::create(package.folder().join(KEPT))?;
    }
    fs::write(package.file(SETTINGS), serde_json::to_vec(package)?)?;
    fs::write(package.file(PLAN), serde_json::to_vec(description)?)?;
    let leash = package.foreground.then(|| File::create(package.file(LEASH))).transpose()?;
    leash.iter().try_for_each(File::lock)?;
    Ok(leash)
}
