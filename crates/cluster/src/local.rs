//! The local scheduler: containers are processes of this machine.
//!
//! It has no daemon that could be lost. The master starts the containers, which outlive it, and a
//! container that finds no master starts one. Every process carries a mark in its environment, by
//! which any later master or command finds it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::Sender;
use std::time::{Duration, SystemTime};
use std::{io, thread};

use ardea_linux::process;
use ardea_master::{Event, Exit, Grant, Identity, Request};
use ardea_runtime::{Input, Log, Scheduler, explain};

use crate::config::Host;
use crate::package::{MASTER_LOCK, Package};

/// Its value is `RUN/master` or `RUN/GRANT`.
const MARK: &str = "ARDEA_PROCESS";
const MASTER: &str = "master";
const STREAM_MANAGER: &str = "stream-manager";

/// Each other process of a run, with `master` or its grant.
fn processes(run: &str) -> impl Iterator<Item = (u32, String)> {
    process::marked(MARK).into_iter().filter_map(move |(pid, mark)| {
        Some((pid, mark.strip_prefix(run)?.strip_prefix('/')?.to_owned()))
    })
}

/// The same, without instances and what they started.
fn engines(run: &str) -> impl Iterator<Item = (u32, String)> {
    processes(run).filter(move |(pid, _)| {
        let arguments = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let is_start = |[role, folder]: &[&[u8]; 2]| {
            [MASTER, STREAM_MANAGER].map(str::as_bytes).contains(role)
                && folder.ends_with(run.as_bytes())
        };
        Vec::from_iter(arguments.split(|&byte| byte == 0)).array_windows().any(is_start)
    })
}

/// Whether a run has a master, or a container that would start one.
pub fn is_alive(run: &str) -> bool {
    engines(run).next().is_some()
}

/// Kills some of a run's processes, and waits until they are gone.
pub fn kill(run: &str, is_doomed: impl Fn(&str) -> bool) {
    while let doomed @ [_, ..] = &Vec::from_iter(processes(run).filter(|it| is_doomed(&it.1)))[..] {
        doomed.iter().for_each(|it| process::kill(it.0));
        doomed.iter().for_each(|it| process::outlive(it.0));
    }
}

/// Kills whatever else is in this process's container.
pub fn kill_container(run: &str) {
    let own = std::env::var(MARK).unwrap_or_default();
    kill(run, |grant| own.ends_with(&format!("/{grant}")));
}

fn command(
    package: &Package,
    host: &Host,
    role: &str,
    mark: &str,
    log: &Log,
) -> io::Result<Command> {
    let mut words = host.wrapper.iter().map(AsRef::as_ref).chain([package.ardea.as_os_str()]);
    let mut command = Command::new(words.next().expect("a program"));
    command
        .args(words)
        .arg(role)
        .arg(package.folder())
        .env(MARK, format!("{}/{mark}", package.run));
    // A release's folder may be deleted while the topology runs on from its copies.
    let directory = Some(PathBuf::from(&package.working_directory)).filter(|it| it.is_dir());
    command
        .current_dir(directory.unwrap_or_else(|| package.folder()))
        .stdin(Stdio::null())
        .stderr(log.open()?);
    process::detach(command.stdout(if log.stdout { log.open()?.into() } else { Stdio::inherit() }));
    Ok(command)
}

/// Starts a master, unless there is one. The master holds a lock, as its stdin, and touches the
/// file as it runs. One that hasn't for a heartbeat timeout is killed.
pub fn revive(package: &Package) -> io::Result<()> {
    let lock = File::options().append(true).create(true).open(package.shared(MASTER_LOCK))?;
    let is_frozen =
        lock.metadata()?.modified()?.elapsed().is_ok_and(|it| it > package.heartbeat_timeout);
    if lock.try_lock().is_ok() {
        lock.set_modified(SystemTime::now())?;
        let (host, log) = (&package.namespace.cluster.hosts[0], package.logs().named(MASTER));
        let mut child = command(package, host, MASTER, MASTER, &log)?.stdin(lock).spawn()?;
        thread::spawn(move || child.wait());
    } else if is_frozen {
        crate::log("the master is frozen; killing it");
        lock.set_modified(SystemTime::now())?;
        kill(&package.run, |mark| mark == MASTER);
    }
    Ok(())
}

/// Shows, for as long as this process runs, that the master isn't frozen.
pub fn keep_touching(package: &Package) -> io::Result<()> {
    let (lock, period) = (
        File::open(package.shared(MASTER_LOCK))?,
        Duration::from_secs(2).min(package.heartbeat_timeout / 5),
    );
    thread::spawn(move || {
        loop {
            let _ = lock.set_modified(SystemTime::now());
            thread::sleep(period);
        }
    });
    Ok(())
}

pub struct Local {
    package: Package,
    /// The master's address.
    address: String,
    master: Sender<Input>,
    /// The host of each grant that is yet to be launched.
    granted: HashMap<String, Host>,
    /// Grants that a thread is about to kill the processes of.
    released: Sender<String>,
}

impl Local {
    /// Takes over the containers that earlier masters started.
    pub fn new(package: Package, address: String, master: Sender<Input>) -> Self {
        for (pid, grant) in engines(&package.run) {
            watch(&master, grant, move || {
                process::outlive(pid);
                "its process ended".to_owned()
            });
        }
        let ((released, grants), run) = (std::sync::mpsc::channel(), package.run.clone());
        thread::spawn(move || {
            for first in &grants {
                let grants = Vec::from_iter(grants.try_iter().chain([first]));
                kill(&run, |mark| grants.iter().any(|it| it == mark));
            }
        });
        Self { package, address, master, granted: HashMap::new(), released }
    }
}

fn watch(master: &Sender<Input>, grant: String, death: impl FnOnce() -> String + Send + 'static) {
    let master = master.clone();
    thread::spawn(move || {
        drop(master.send(Input::Event(Event::Exited(grant, Exit::Failed(death())))))
    });
}

impl Scheduler for Local {
    fn request(&mut self, Request { container, size, host, avoid }: Request) {
        let hosts = &self.package.namespace.cluster.hosts;
        let in_turn = hosts.iter().cycle().skip(container % hosts.len()).take(hosts.len());
        let chosen = in_turn
            .min_by_key(|it| (host.as_ref() != Some(&it.name), avoid.contains(&it.name)))
            .expect("a host");
        let id = format!("{:016x}", fastrand::u64(..));
        self.granted.insert(id.clone(), chosen.clone());
        let _ = self.master.send(Input::Event(Event::Granted(Grant {
            id,
            container,
            host: chosen.name.clone(),
            size,
        })));
    }

    fn cancel(&mut self, _: usize) {}

    fn launch(
        &mut self,
        grant: &str,
        Identity { container, generation }: Identity,
        revision: &str,
    ) {
        let (Some(host), log) = (
            self.granted.remove(grant),
            self.package.logs().named(&format!("container-{container}")),
        ) else {
            return;
        };
        let arguments = [
            container.to_string(),
            generation.to_string(),
            host.address.to_string(),
            self.address.clone(),
            revision.to_owned(),
        ];
        let package =
            Package::read_revision(&self.package.folder(), revision).map_err(io::Error::other);
        let child = package
            .and_then(|it| command(&it, &host, STREAM_MANAGER, grant, &log))
            .and_then(|mut it| it.args(arguments).spawn());
        watch(&self.master, grant.to_owned(), move || {
            child
                .and_then(|mut it| it.wait())
                .map_or_else(|error| format!("it can't be started: {error}"), explain)
        });
    }

    fn release(&mut self, grant: &str) {
        self.granted.remove(grant);
        let _ = self.released.send(grant.to_owned());
    }

    fn grants(&mut self) -> Vec<String> {
        engines(&self.package.run).map(|it| it.1).filter(|it| it != MASTER).collect()
    }
}
