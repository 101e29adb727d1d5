//! `ardea submit`, and the commands for a topology that has been started.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use ardea_cluster::{Client, Logs, Manner, Namespace, Snapshot};
use ardea_master::{Command, Outcome, State, Status};
use ardea_plan::Problems;
use serde_json::json;

use crate::report::{self, Notices, table};
use crate::topology::{Loaded, Purpose, Topology};
use crate::{Named, Start, print, quietly, say};

/// How long a command waits for a master that is being replaced.
pub const PATIENCE: Duration = Duration::from_secs(60);

impl Named {
    pub fn client(&self) -> Result<Client> {
        Client::find(&self.target.namespace()?, &self.name)
    }
}

/// Says what a command has brought about.
pub fn conclude(name: &str, snapshot: &Snapshot, json: bool) -> Result<()> {
    if json {
        print(format!("{:#}", report::to_json(name, snapshot, None)))
    } else {
        print(format!("{name}: {}", snapshot.status.state))
    }
}

pub fn submit(
    topology: &Topology,
    namespace: &Namespace,
    start: &Start,
    deactivated: bool,
    json: bool,
) -> Result<()> {
    let Loaded { description, program, main, scratch: _scratch } =
        topology.load(Purpose::Ship(!json))?;
    let mut notices = Notices::default();
    let deactivated = deactivated || main.as_ref().is_some_and(|it| it.is_inactive);
    let manner = if deactivated { Manner::Deactivated } else { Manner::Background };
    let mut client =
        crate::topology::start(namespace, &description, program, (manner, start))?.client;
    client.application().inspect(|id| say(&format!("submitted as {id}")));
    client.on_wait = Some(say);
    let snapshot = client.watch(None, PATIENCE, |status| {
        notices.fresh(status).for_each(|it| say(&it));
        let has_begun = status.instances.iter().all(|it| it.has_begun);
        status.state != State::Starting && has_begun && status.outcome.is_none()
    })?;
    if let Some(Outcome::Failed(cause)) = &snapshot.status.outcome {
        bail!("{cause}");
    }
    conclude(&description.plan.name, &snapshot, json)?;
    main.map_or(Ok(()), |mut it| {
        it.release(&namespace.to_string(), &description.plan.name);
        it.wait()
    })
}

pub fn list(namespace: &Namespace, json: bool) -> Result<()> {
    let mut found = Vec::new();
    for name in namespace.names()? {
        match Client::find(namespace, &name).and_then(|mut it| it.status()) {
            Ok(snapshot) => found.push((name, snapshot.status)),
            Err(error) => say(&format!("{name}: {error:#}")),
        }
    }
    let rows =
        found.iter().map(|(name, it)| (name, it.state, it.containers.len(), it.instances.len()));
    if json {
        let rows = rows
            .map(|it| json!({"name": it.0, "state": it.1, "containers": it.2, "instances": it.3}));
        return print(format!("{:#}", json!(Vec::from_iter(rows))));
    }
    let rows =
        rows.map(|it| vec![it.0.clone(), it.1.to_string(), it.2.to_string(), it.3.to_string()]);
    print(table(&["name", "state", "containers", "instances"], rows))
}

pub fn status(topology: &Named) -> Result<()> {
    let mut client = topology.client()?;
    let snapshot = client.status()?;
    let dashboard = snapshot.master.and_then(|_| crate::watch::link(&mut client));
    if snapshot.master.is_none() && !snapshot.status.has_ended() {
        say(snapshot
            .waiting
            .as_deref()
            .unwrap_or("the master doesn't answer, so this is the status that it last stored"));
    }
    if topology.json {
        print(format!("{:#}", report::to_json(&topology.name, &snapshot, dashboard)))
    } else {
        let link = dashboard.map(|it| format!("\n\ndashboard: {it}")).unwrap_or_default();
        print(report::describe(&topology.name, &snapshot) + &link)
    }
}

/// Gives a command, and waits until every container has followed it.
pub fn command(topology: &Named, command: Command) -> Result<()> {
    let mut client = topology.client()?;
    let before = client.status()?.status;
    let restarts = |status: &Status, id: usize| {
        status.containers.iter().find(|it| it.id == id).map(|it| it.restarts)
    };
    let is_done = |status: &Status| match (&command, status.state) {
        (&Command::Move(id), _) if restarts(status, id) == restarts(&before, id) => false,
        (Command::Pause(paused), state) => {
            state == if *paused { State::Paused } else { State::Running }
        }
        (_, state) => state != State::Starting,
    };

    let snapshot =
        client.watch(Some(command.clone()), PATIENCE, |it| it.outcome.is_none() && is_done(it))?;
    if before.has_ended() || snapshot.status.has_ended() && snapshot.status.state != State::Finished
    {
        let cause = snapshot.status.error().map(|it| format!("\n{it}")).unwrap_or_default();
        bail!(
            "`{}` has ended as {}; `ardea submit` starts it again{cause}",
            topology.name,
            snapshot.status.state
        );
    }
    conclude(&topology.name, &snapshot, topology.json)
}

pub fn kill(topology: &Named, purge: bool) -> Result<()> {
    let killed = topology.client().and_then(|mut it| it.kill().and_then(|()| it.status()));
    // A submit that was cut off may have stored files, and no record.
    let has_files =
        || topology.target.namespace().is_ok_and(|it| Client::has_files(&it, &topology.name));
    match killed {
        Err(error) if !purge || error.is::<Problems>() && !has_files() => Err(error),
        killed => {
            if purge {
                crate::leftovers::purge(&topology.target.namespace()?, &topology.name)?;
                say("its state, its record and its logs have been deleted");
            }
            let status = Status { state: State::Stopped, ..Status::default() };
            conclude(&topology.name, &killed.unwrap_or(status.into()), topology.json)
        }
    }
}

pub fn logs(topology: &Named, only: Option<&str>, follow: bool) -> Result<()> {
    let mut client = topology.client()?;
    let (mut logs, mut status) = (client.logs(), client.status()?.status);
    let wanted = only.map(|it| Logs::filter(&status, it)).transpose()?;
    let mut stdout = BufWriter::new(io::stdout().lock());
    loop {
        let is_last = !follow || status.has_ended();
        let write = |name: &str, line: &[u8]| match (topology.json, only) {
            (true, _) => {
                writeln!(stdout, "{}", json!({"log": name, "line": String::from_utf8_lossy(line)}))
            }
            (false, None) => {
                [name.as_bytes(), b": ", line, b"\n"].iter().try_for_each(|it| stdout.write_all(it))
            }
            (false, Some(_)) => [line, b"\n"].iter().try_for_each(|it| stdout.write_all(it)),
        };
        let is_wanted = |name: &str| wanted.as_ref().is_none_or(|it| it(name));
        let written = logs.read(is_wanted, status.has_ended(), write);
        match written.and_then(|()| stdout.flush()) {
            Ok(()) if !is_last => std::thread::sleep(Duration::from_millis(200)),
            written => return quietly(written),
        }
        status = client.status()?.status;
    }
}
