//! Watches and commands a topology, through whichever master it has.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ardea_master::{Command, Insight, Outcome, Question, State, Status};
use ardea_plan::{Problems, check_name, suggest};
use ardea_runtime::link;
use serde::de::DeserializeOwned;

use crate::connection::{self, Connection, Credentials, Tls, receive, send, within};
use crate::master::Call;
use crate::package::{LOGS, PACKAGE, discard, is_hidden};
use crate::platform::{Life, Platform};
use crate::registry::{Registration, Registry};
use crate::{Logs, Namespace, mistake};

/// How often the command that submits a run starts a master that has left no container to do so.
const REVIVALS: u32 = 2;
/// A wait for the scheduler needs no explaining until it is this long.
const QUIET: Duration = Duration::from_millis(2500);

/// How long a master has to answer, where what it last stored would do.
const BRIEFLY: Duration = Duration::from_secs(3);
/// A master that says nothing for this long is called again.
const SILENCE: Duration = Duration::from_secs(10);

/// A topology's status, and who gave it.
pub struct Snapshot {
    /// The master's process, unless the status is the one last stored.
    pub master: Option<u32>,
    /// The status.
    pub status: Status,
    /// Why the scheduler is yet to start a master, or why this user can't reach it.
    pub waiting: Option<String>,
    /// As [`Client::application`].
    pub application: Option<String>,
}

impl From<Status> for Snapshot {
    fn from(status: Status) -> Self {
        Self { master: None, status, waiting: None, application: None }
    }
}

impl Snapshot {
    /// What `ardea why` says before its findings. Those get `--cluster` in their commands.
    pub fn verdict(&mut self, name: &str, cluster: &str) -> String {
        let (status, is_default) =
            (&mut self.status, ["local", "local/default/default"].contains(&cluster));
        status.findings.retain(|_| self.master.is_some());
        for finding in status.findings.iter_mut().filter(|_| !is_default) {
            finding.command += &format!(" --cluster {cluster}");
        }
        let state = status.state;
        match (&self.waiting, status.error()) {
            (Some(waiting), _) => waiting.clone(),
            (_, Some(error)) => format!("{name} has failed: {error}"),
            _ if status.has_ended() => format!("{name} has {state}"),
            _ if self.master.is_none() => {
                format!("the master of {name} doesn't answer; see `ardea logs {name} master`")
            }
            _ if !status.findings.is_empty() => format!("{name} is {state}, but:"),
            _ if status.state == State::Starting => format!("{name} is starting"),
            _ => {
                let loads =
                    status.instances.iter().filter_map(|it| Some((it, it.load?.busy * 100.0)));
                let busiest = loads.max_by(|one, other| one.1.total_cmp(&other.1));
                let busiest = busiest.map(|(it, busy)| {
                    format!(
                        "; its busiest instance is {}[{}], at {busy:.0}%",
                        it.component, it.index
                    )
                });
                format!("nothing holds {name} back{}", busiest.unwrap_or_default())
            }
        }
    }
}

/// One run of a topology.
pub struct Client {
    pub(crate) namespace: Namespace,
    pub(crate) name: String,
    pub(crate) run: String,
    registry: Registry,
    pub(crate) platform: Box<dyn Platform>,
    pub(crate) credentials: Option<Credentials>,
    revivals: u32,
    /// Why the scheduler was last yet to start a master.
    waiting: Option<String>,
    /// Hears each such reason. A client that has this waits for as long as there is one.
    pub on_wait: Option<fn(&str)>,
}

impl Client {
    pub(crate) fn of_run(
        (namespace, name, run): (Namespace, String, String),
        registry: Registry,
        platform: Box<dyn Platform>,
    ) -> Self {
        Self {
            namespace,
            name,
            run,
            registry,
            platform,
            credentials: None,
            revivals: REVIVALS,
            waiting: None,
            on_wait: None,
        }
    }

    /// The id of its application on YARN, or the name of its Deployment on Kubernetes.
    pub fn application(&self) -> Option<String> {
        (!self.namespace.is_local()).then(|| self.run.clone())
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
        let run = (namespace.clone(), name.to_owned(), run);
        Ok(Self { revivals: 0, ..Self::of_run(run, registry, namespace.platform()?) })
    }

    fn registry(namespace: &Namespace, name: &str) -> Result<Registry> {
        check_name(name, "a topology").map_err(|it| mistake(namespace, it))?;
        Registry::open(namespace, name)
    }

    /// Whether a submit has made a folder for a name that has no record.
    pub fn has_files(namespace: &Namespace, name: &str) -> bool {
        let runs = namespace.runs(name);
        Self::registry(namespace, name).and_then(|mut it| it.read()).is_ok_and(|it| it.is_none())
            && ardea_volume::of(&runs).and_then(|it| it.info(&runs)).is_ok()
    }

    /// Deletes all that is stored of a topology, even a record that can't be read, and kills what
    /// still runs.
    pub fn purge(namespace: &Namespace, name: &str) -> Result<()> {
        Self::registry(namespace, name)?.delete()?;
        let (runs, mut platform) = (namespace.runs(name), namespace.platform()?);
        ardea_volume::of(&runs)?
            .list(&runs)?
            .iter()
            .filter(|it| !is_hidden(it))
            .try_for_each(|it| platform.end(&it.to_string_lossy()))?;
        discard(&runs);
        crate::Checkpoints::open(namespace, name)?.remove()
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.namespace.runs(&self.name).join(&self.run)
    }

    /// Its logs, from their start.
    pub fn logs(&self) -> Logs {
        Logs::new(self.folder().join(LOGS), !self.namespace.is_local())
    }

    /// How it is doing. If no master answers within seconds, this is the status last stored.
    pub fn status(&mut self) -> Result<Snapshot> {
        self.watch(None, BRIEFLY, |_| true).or_else(|error| {
            let stored = self.stored()?;
            let mistake = error.is::<Problems>().then(|| error.to_string());
            Ok(Snapshot { waiting: mistake.or(stored.waiting), ..stored })
        })
    }

    fn stored(&mut self) -> Result<Snapshot> {
        Ok(Snapshot {
            waiting: self.waiting.take(),
            application: self.application(),
            ..self.read()?.status.into()
        })
    }

    /// Asks its master, which has `patience` to answer.
    pub fn ask<T: DeserializeOwned>(
        &mut self,
        question: Question,
        patience: Duration,
    ) -> Result<T> {
        let call = Call::Ask(question);
        let answer = self.with_master(patience, async |connection, _, _| {
            send(connection, &call).await?;
            within(patience.min(SILENCE), receive::<Result<T, String>>(connection)).await
        })?;
        let ended =
            |it: Status| format!("it has ended as {}; `ardea submit` starts it again", it.state);
        answer.map_err(ended).flatten().map_err(|it| mistake(&self.name, it))
    }

    /// Its status, with all that is measured if a master answers.
    pub fn insight(&mut self) -> Result<(Snapshot, Insight)> {
        let Ok(mut insight) = self.ask::<Insight>(Question::Insight, BRIEFLY) else {
            return Ok((self.stored()?, Insight::default()));
        };
        let master = self.read()?.master.map(|it| it.pid);
        let status = std::mem::take(&mut insight.status);
        Ok((Snapshot { master, application: self.application(), ..status.into() }, insight))
    }

    /// The URL of its master's dashboard, if it has one.
    pub fn dashboard(&mut self) -> Result<Option<String>> {
        Ok(self.read()?.master.and_then(|it| it.dashboard))
    }

    /// Something that only its processes and its owner know.
    pub fn secret(&mut self) -> Result<Vec<u8>> {
        Ok(self.credentials()?.key)
    }

    fn credentials(&mut self) -> Result<Credentials> {
        let known = self
            .credentials
            .take()
            .map_or_else(|| self.platform.read(&self.folder()).map(|it| it.credentials), Ok)?;
        Ok(self.credentials.insert(known).clone())
    }

    /// Ends it, by force if no master answers.
    pub fn kill(&mut self) -> Result<()> {
        match self.watch(Some(Command::End(Outcome::Stopped)), Duration::from_secs(10), |_| false) {
            Ok(_) => Ok(()),
            Err(_) => match self.platform.probe(&self.run, &self.folder()) {
                Err(error) if error.is::<Problems>() => Err(error),
                _ => self.end(&Outcome::Stopped),
            },
        }
        .and_then(|()| self.tidy())
    }

    /// Kills whatever is left of it, and deletes its package.
    pub fn tidy(&mut self) -> Result<()> {
        self.platform.end(&self.run).map(|()| discard(&self.folder().join(PACKAGE)))
    }

    pub(crate) fn end(&mut self, outcome: &Outcome) -> Result<()> {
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
        let place = self.name.clone();
        let watched = self.with_master(patience, async |connection, pid, heard_at| {
            send(connection, &Call::Watch(command.clone())).await?;
            loop {
                let answer: Result<Status, String> =
                    within(patience.min(SILENCE), receive(connection)).await?;
                let status = answer.map_err(|refusal| mistake(&place, refusal))?;
                (command, *heard_at) = (None, Instant::now());
                if status.has_ended() || until(&status) {
                    return Ok(Snapshot {
                        master: (!status.has_ended()).then_some(pid),
                        ..status.into()
                    });
                }
            }
        })?;
        Ok(Snapshot { application: self.application(), ..watched.unwrap_or_else(Snapshot::from) })
    }

    /// Talks to one master after another until that works, or returns the last status of a run that has ended.
    /// `talk` gets the master's process, and notes when it has heard from it.
    pub(crate) fn with_master<T>(
        &mut self,
        patience: Duration,
        mut talk: impl AsyncFnMut(&mut Connection, u32, &mut Instant) -> Result<T>,
    ) -> Result<Result<T, Status>> {
        let (runtime, mut heard_at) = (connection::runtime()?, Instant::now());
        loop {
            let attempt =
                self.read().and_then(|Registration { status, master, protocol, .. }| {
                    if status.has_ended() {
                        return Ok(Err(status));
                    }
                    link::check(&protocol)
                        .map_err(|it| mistake(&self.namespace, it.to_string()))?;
                    let master = master.context("it has no master yet")?;
                    let (tls, address) = (
                        Tls::new(&self.credentials()?)?,
                        self.platform.reach(&self.run, &master.address)?,
                    );
                    runtime.block_on(async {
                        let mut connection =
                            within(patience.min(SILENCE), tls.connect(&address)).await?;
                        talk(&mut connection, master.pid, &mut heard_at).await.map(Ok)
                    })
                });
            match attempt {
                Err(error)
                    if !error.is::<Problems>()
                        && heard_at.elapsed() > patience
                        && !self.is_patient() =>
                {
                    bail!("can't reach the master of `{}`: {error:#}", self.name)
                }
                Err(error) if !error.is::<Problems>() => self.see_to_master(heard_at.elapsed()),
                settled => return settled,
            }
        }
    }

    fn is_patient(&self) -> bool {
        self.on_wait.is_some() && self.waiting.is_some()
    }

    /// Waits a little for a master, or ends a run that has nothing left to start one.
    fn see_to_master(&mut self, waited: Duration) {
        std::thread::sleep(
            (waited / 16).clamp(Duration::from_millis(2), Duration::from_millis(200)),
        );
        if waited < Duration::from_millis(200)
            || self.platform.is_taken(&self.namespace.runs(&self.name))
        {
            return;
        }
        let life = self.platform.probe(&self.run, &self.folder());
        let revived = self.revivals > 0 && self.platform.revive(&self.folder());
        match life {
            Ok(Life::Gone(_)) if revived => self.revivals -= 1,
            Ok(Life::Gone(outcome)) => drop(self.end(&outcome).and_then(|()| self.tidy())),
            Ok(Life::Waiting(why))
                if (waited > QUIET || self.on_wait.is_none())
                    && self.waiting.as_ref() != Some(&why) =>
            {
                self.on_wait.iter().for_each(|tell| tell(&why));
                self.waiting = Some(why);
            }
            _ => {}
        }
    }
}
