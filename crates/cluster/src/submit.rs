//! Starts a run: its manifest, its package, then its entry in the state manager, then its master.
//!
//! Cut off at any step, it leaves only what the next submit of that name takes over.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ardea_master::Outcome;

use ardea_runtime::{Description, Program, link};

use crate::connection::Credentials;
use crate::package::{LEASH, LOGS, PACKAGE, Package, discard, is_hidden};
use crate::platform::{Life, Platform};
use crate::registry::{FORMAT, Registration, Registry};
use crate::{Checkpoints, Choice, Client, Namespace, Origin, mistake, resume};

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
    (manner, choice, origin): (Manner, Choice, Option<&Origin>),
    check: &dyn Fn(&str) -> Result<()>,
) -> Result<Started> {
    let (name, runs) = (&description.plan.name, namespace.runs(&description.plan.name));
    let (mut registry, mut platform) = (Registry::open(namespace, name)?, namespace.platform()?);
    let mut package = Package {
        namespace: namespace.clone(),
        name: name.clone(),
        run: platform.name_run(description)?,
        revision: String::new(),
        credentials: Credentials::generate()?,
        ardea: std::env::current_exe()?.into(),
        program,
        working_directory: std::env::current_dir()?.into(),
        foreground: manner == Manner::Foreground,
        keeps_logs: false,
        heartbeat_timeout: Duration::ZERO,
        shipment: Default::default(),
    };
    package.suit(description);
    registry.read()?;
    let (volume, unwritable) =
        (ardea_volume::of(&runs)?, || format!("can't write to `{}`", runs.display()));
    volume.make_folder(&runs, true).with_context(unwritable)?;
    let _turn = platform.take_turn(&runs)?;
    let earlier = wait_for_end(&mut registry, &mut *platform, namespace, name)?;
    let mut entry = Registration {
        format: FORMAT,
        protocol: link::VERSION.to_owned(),
        run: package.run.clone(),
        ..Registration::default()
    };
    let store = Checkpoints::open(namespace, name)?;
    let resumes = resume::begin(
        &store,
        (&package.run, earlier.as_ref()),
        &description.plan,
        (choice, origin),
        check,
    )?;
    entry.record.paused = manner == Manner::Deactivated;
    let registered = stage(&mut package, &mut *platform, description)
        .with_context(unwritable)
        .and_then(|leash| {
            let is_free = |old: &Option<Registration>| {
                old.as_ref().map(|it| &it.run) == earlier.as_ref().map(|it| &it.run)
            };
            registry
                .update(|old| is_free(&old).then(|| entry.clone()))?
                .ok_or_else(|| in_use(namespace, name))?;
            Ok(leash)
        });
    let leash = registered.inspect_err(|_| discard(&package.folder()))?;
    for other in volume
        .list(&runs)?
        .iter()
        .filter(|it| it.as_os_str() != &*package.run && !is_hidden(it))
        .map(|it| runs.join(it))
    {
        discard(&if volume.info(&other.join(KEPT)).is_ok() { other.join(PACKAGE) } else { other });
    }
    let started = platform.start(&package);
    let mut client =
        Client::of_run((package.namespace, package.name, package.run), registry, platform);
    if let Err(error) = started {
        client.end(&Outcome::Failed(format!("{error:#}"))).and_then(|()| client.tidy()).ok();
        return Err(error);
    }
    Ok(Started { client, leash, resumes })
}

fn in_use(namespace: &Namespace, name: &str) -> anyhow::Error {
    let message = format!(
        "`{name}` is already running there; end it with `ardea kill {name}`, or choose another `--name`"
    );
    mistake(namespace, message)
}

/// Waits for the name's last run, if it is ending, and returns its entry.
fn wait_for_end(
    registry: &mut Registry,
    platform: &mut dyn Platform,
    namespace: &Namespace,
    name: &str,
) -> Result<Option<Registration>> {
    let deadline = Instant::now() + ENDING;
    while let Some(entry) = registry.read()? {
        let Registration { run, status, record, .. } = &entry;
        let folder = namespace.runs(name).join(run);
        if status.has_ended() || matches!(platform.probe(run, &folder)?, Life::Gone(_)) {
            platform.end(run)?;
            return Ok(Some(entry));
        }
        let leash = File::open(folder.join(PACKAGE).join(LEASH));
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

fn stage(
    package: &mut Package,
    platform: &mut dyn Platform,
    description: &Description,
) -> Result<Option<File>> {
    let (folder, volume) = (package.folder(), ardea_volume::of(&package.folder())?);
    [LOGS, PACKAGE].iter().try_for_each(|it| volume.make_folder(&folder.join(it), true))?;
    if !package.foreground {
        platform.ship(package)?;
        volume.create(&folder.join(KEPT), &mut std::io::empty())?;
    }
    platform.write(package, description)?;
    let leash = package.foreground.then(|| File::create(package.file(LEASH))).transpose()?;
    leash.iter().try_for_each(File::lock)?;
    Ok(leash)
}
