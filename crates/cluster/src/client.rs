//! Watches and commands a topology, through whichever master it has.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ardea_master::{Command, Outcome, Status};
use ardea_plan::{Place, Problems, check_name, suggest};
use ardea_runtime::link;

use crate::connection::{self, Tls, receive, send, within};
use crate::master::Call;
use crate::package::{LOGS, PACKAGE, Package};
use crate::registry::{Registration, Registry};
use crate::{Logs, Namespace, local};

/// How often the command that submits a run starts a master that has left no container to do so.
const REVIVALS: u32 = 2;

/// A topology's status, and who gave it.
pub struct Snapshot {
    /// The master's process, unless the status is the one last stored.
    pub master: Option<u32>,
    /// The status.
    pub status: Status,
}

/// One run of a topology.
pub struct Client {
    namespace: Namespace,
    name: String,
    run: String,
    registry: Registry,
    revivals: u32,
}

fn mistake(namespace: &Namespace, message: String) -> anyhow::Error {
    Problems::from(Place::named(namespace.to_string()).problem(message)).into()
}

impl Client {
    pub(crate) fn of_run(
        Package { namespace, name, run, .. }: Package,
        registry: Registry,
    ) -> Self {
        Self { namespace, name, run, registry, revivals: REVIVALS }
    }

    /// Finds the last run of a topology.
    pub fn find(namespace: &Namespace, name: &str) -> Result<Self> {
        let mut registry = Self::registry(namespace, name)?;
        let Some(Registration { run, .. }) = registry.read()? else {
            return Err(mistake(
                namespace,
                format!("there is no topology `{name}`; {}", suggest(name, namespace.names()?)),
            ));
        };
        Ok(Self { namespace: namespace.clone(), name: name.to_owned(), run, registry, revivals: 0 })
    }

    fn registry(namespace: &Namespace, name: &str) -> Result<Registry> {
        check_name(name, "a topology").map_err(|it| mistake(namespace, it))?;
        Registry::open(namespace, name)
    }

    /// Deletes all that is stored of a topology, even a record that can't be read, and kills what
    /// still runs.
    pub fn purge(namespace: &Namespace, name: &str) -> Result<()> {
        Self::registry(namespace, name)?.delete()?;
        for run in fs::read_dir(namespace.runs(name)).into_iter().flatten().flatten() {
            local::kill(&run.file_name().to_string_lossy(), |_| true);
        }
        let _ = fs::remove_dir_all(namespace.runs(name));
        crate::Checkpoints::open(namespace, name)?.remove()
    }

    fn folder(&self) -> PathBuf {
        self.namespace.runs(&self.name).join(&self.run)
    }

    /// Its logs, from their start.
    pub fn logs(&self) -> Logs {
        Logs::new(self.folder().join(LOGS))
    }

    /// How it is doing. If no master answers within seconds, this is the status last stored.
    pub fn status(&mut self) -> Result<Snapshot> {
        self.watch(None, Duration::from_secs(3), |_| true)
            .or_else(|_| Ok(Snapshot { master: None, status: self.read()?.status }))
    }

    /// Ends it, by force if no master answers.
    pub fn kill(&mut self) -> Result<()> {
        match self.watch(Some(Command::End(Outcome::Stopped)), Duration::from_secs(10), |_| false) {
            Ok(_) => Ok(()),
            Err(_) => self.end(&Outcome::Stopped),
        }
        .inspect(|()| self.tidy())
    }

    /// Kills whatever is left of it, and deletes its package.
    pub fn tidy(&self) {
        local::kill(&self.run, |_| true);
        let _ = fs::remove_dir_all(self.folder().join(PACKAGE));
    }

    fn end(&mut self, outcome: &Outcome) -> Result<()> {
        let end = |it: &mut Registration| {
            it.end(outcome.clone());
            true
        };
        self.registry.update_run(&self.run, end).map(drop)
    }

    fn read(&mut self) -> Result<Registration> {
        let entry = self.registry.read()?.filter(|it| it.run == self.run);
        entry.ok_or_else(|| {
            mistake(&self.namespace, format!("`{}` has been purged or submitted again", self.name))
        })
    }

    /// Gives a command, and then shows each status to `until`. It returns the one that satisfies
    /// that, or the last of a run that has ended. It fails if no master answers for `patience`.
    pub fn watch(
        &mut self,
        mut command: Option<Command>,
        patience: Duration,
        mut until: impl FnMut(&Status) -> bool,
    ) -> Result<Snapshot> {
        let (runtime, mut heard_at) = (connection::runtime()?, Instant::now());
        loop {
            let attempt =
                self.read().and_then(|Registration { status, master, protocol, .. }| {
                    if status.has_ended() {
                        return Ok(Snapshot { master: None, status });
                    }
                    link::check(&protocol)
                        .map_err(|it| mistake(&self.namespace, it.to_string()))?;
                    let (master, tls) = (
                        master.context("it has no master yet")?,
                        Tls::new(&Package::read(&self.folder())?.credentials)?,
                    );
                    let patience = patience.min(Duration::from_secs(10));
                    runtime.block_on(async {
                        let mut connection = within(patience, tls.connect(&master.address)).await?;
                        send(&mut connection, &Call::Watch(command.clone())).await?;
                        loop {
                            let answer: Result<Status, String> =
                                within(patience, receive(&mut connection)).await?;
                            let status =
                                answer.map_err(|refusal| mistake(&self.namespace, refusal))?;
                            (command, heard_at) = (None, Instant::now());
                            if status.has_ended() || until(&status) {
                                return Ok(Snapshot {
                                    master: Some(master.pid).filter(|_| !status.has_ended()),
                                    status,
                                });
                            }
                        }
                    })
                });
            match attempt {
                Err(error) if !error.is::<Problems>() && heard_at.elapsed() > patience => {
                    bail!("can't reach the master of `{}`: {error:#}", self.name)
                }
                Err(error) if !error.is::<Problems>() => self.see_to_master(heard_at.elapsed()),
                settled => return settled,
            }
        }
    }

    /// Waits a little for a master, or ends a run that has no process left to start one.
    fn see_to_master(&mut self, waited: Duration) {
        std::thread::sleep(
            (waited / 4).clamp(Duration::from_millis(2), Duration::from_millis(200)),
        );
        // A submit holds this lock until its master has started.
        let turn = fs::File::open(self.namespace.runs(&self.name));
        if waited < Duration::from_millis(200)
            || turn.as_ref().is_ok_and(|it| it.try_lock().is_err())
        {
            return;
        }
        let is_alive = local::is_alive(&self.run);
        let revived = self.revivals > 0
            && Package::read(&self.folder()).is_ok_and(|it| local::revive(&it).is_ok());
        self.revivals -= u32::from(revived && !is_alive);
        if is_alive || revived {
            return;
        }
        let log =
            fs::read_to_string(self.folder().join(LOGS).join("master.log")).unwrap_or_default();
        let cause = format!(
            "its master and containers are all gone. The master last said: {}",
            log.lines().last().unwrap_or("nothing")
        );
        if self.end(&Outcome::Failed(cause)).is_ok() {
            self.tidy();
        }
    }
}
