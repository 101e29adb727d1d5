//! What a command needs of a scheduler, from outside the topology.

use std::any::Any;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ardea_master::Outcome;
use ardea_runtime::{Description, clock};
use ardea_volume::found;

use crate::local;
use crate::package::{LOGS, PLAN, Package, SETTINGS, discard};

/// A turn that lasts this long is taken to be that of a submit which was cut off.
const TURN: Duration = Duration::from_secs(10);

/// What a scheduler knows of a run.
pub enum Life {
    /// It has a master, or is about to.
    Alive,
    /// It is yet to be given one, for this reason.
    Waiting(String),
    /// Nothing of it runs.
    Gone(Outcome),
}

pub trait Platform: Send {
    /// A name for a new run, unless the topology can't fit.
    fn name_run(&mut self, description: &Description) -> Result<String>;
    /// Keeps others from submitting into a folder of runs, until the result is dropped.
    fn take_turn(&self, runs: &Path) -> Result<Box<dyn Any>> {
        let (volume, path, mut holder) =
            (ardea_volume::of(runs)?, Turn::of(runs), (None, Instant::now()));
        while !volume.create(&path, &mut &b"taken"[..])? {
            std::thread::sleep(Duration::from_millis(200));
            match found(volume.info(&path))?.map(|it| it.modified) {
                made if made != holder.0 => holder = (made, Instant::now()),
                _ if holder.1.elapsed() > TURN => volume.remove(&path)?,
                _ => {}
            }
        }
        Ok(Box::new(Turn(path)))
    }
    /// Whether a submit has that turn, and may be yet to start its run.
    fn is_taken(&self, runs: &Path) -> bool {
        let turn = ardea_volume::of(runs).and_then(|it| it.info(&Turn::of(runs)));
        turn.is_ok_and(|it| clock().as_secs().abs_diff(it.modified.0 as u64) < 60)
    }
    /// Stores a package and its plan, which have secrets.
    fn write(&mut self, package: &Package, description: &Description) -> Result<()> {
        package.write(PLAN, &serde_json::to_vec(description)?)?;
        package.write(SETTINGS, &serde_json::to_vec(package)?)
    }
    /// The first package of the run in a folder.
    fn read(&mut self, folder: &Path) -> Result<Package> {
        Package::read(folder)
    }
    /// An address by which this process reaches a run's master, which has this one in its cluster.
    fn reach(&mut self, _run: &str, address: &str) -> Result<String> {
        Ok(address.to_owned())
    }
    /// Gives a run its own copies of the executables.
    fn ship(&mut self, package: &mut Package) -> Result<()>;
    /// Has a run's master started.
    fn start(&mut self, package: &Package) -> Result<()>;
    fn probe(&mut self, run: &str, folder: &Path) -> Result<Life>;
    /// Starts another master if there is none and the scheduler wouldn't, and says if it has one now.
    fn revive(&self, _folder: &Path) -> bool {
        false
    }
    /// Sees to it that nothing is left of a run that has been recorded as over.
    fn end(&mut self, run: &str) -> Result<()>;
}

struct Turn(PathBuf);

impl Turn {
    fn of(runs: &Path) -> PathBuf {
        runs.join(".turn")
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        discard(&self.0);
    }
}

/// Any scheduler, as a master's own process sees it. That neither starts a run nor tidies up after it.
pub struct Inside;

impl Platform for Inside {
    fn name_run(&mut self, _: &Description) -> Result<String> {
        bail!("a master starts no run")
    }

    fn ship(&mut self, _: &mut Package) -> Result<()> {
        bail!("a master ships no code")
    }

    fn start(&mut self, _: &Package) -> Result<()> {
        bail!("a master starts no run")
    }

    fn probe(&mut self, _: &str, _: &Path) -> Result<Life> {
        Ok(Life::Alive)
    }

    fn end(&mut self, _: &str) -> Result<()> {
        Ok(())
    }
}

/// The local scheduler.
pub struct Machine;

impl Platform for Machine {
    fn name_run(&mut self, _: &Description) -> Result<String> {
        Ok(format!("{}-{:08x}", clock().as_secs(), fastrand::u32(..)))
    }

    fn take_turn(&self, runs: &Path) -> Result<Box<dyn Any>> {
        let turn = File::open(runs)?;
        turn.lock()?;
        Ok(Box::new(turn))
    }

    fn is_taken(&self, runs: &Path) -> bool {
        File::open(runs).is_ok_and(|it| it.try_lock().is_err())
    }

    fn ship(&mut self, package: &mut Package) -> Result<()> {
        let copy = |from: &OsStr, folder: &str| {
            let to = package.file(folder).join(Path::new(from).file_name().unwrap_or_default());
            fs::create_dir(package.file(folder))
                .and_then(|()| fs::copy(from, &to))
                .map(|_| to.into_os_string())
        };
        let ardea = copy(&package.ardea, "engine")?;
        let (mut program, mut files) = (package.program.clone(), 0);
        program.relocate(|path| {
            files += 1;
            Ok(if *path == package.ardea {
                ardea.clone()
            } else {
                copy(path, &format!("file-{files}"))?
            })
        })?;
        (package.ardea, package.program) = (ardea, program);
        Ok(())
    }

    fn start(&mut self, package: &Package) -> Result<()> {
        local::revive(package).context("can't start the master")
    }

    fn probe(&mut self, run: &str, folder: &Path) -> Result<Life> {
        if local::is_alive(run) {
            return Ok(Life::Alive);
        }
        let log = fs::read_to_string(folder.join(LOGS).join("master.log")).unwrap_or_default();
        let last = log.lines().last().unwrap_or("nothing");
        Ok(Life::Gone(Outcome::Failed(format!(
            "its master and containers are all gone. The master last said: {last}"
        ))))
    }

    fn revive(&self, folder: &Path) -> bool {
        Package::read(folder).is_ok_and(|it| local::revive(&it).is_ok())
    }

    fn end(&mut self, run: &str) -> Result<()> {
        local::kill(run, |_| true);
        Ok(())
    }
}
