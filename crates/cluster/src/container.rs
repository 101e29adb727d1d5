//! A container's process: the stream manager, with its connections to the master and to its peers.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use ardea_linux::process;
use ardea_master::{Identity, Peer, Report};
use ardea_runtime::stream_manager::{self, Input};
use ardea_runtime::{Launcher, Log};
use tokio::runtime::Runtime;
use tokio::sync::{Notify, watch};

use crate::connection::{self, Tls, converse, send, within};
use crate::master::Call;
use crate::network::Peers;
use crate::package::Package;
use crate::registry::Registry;
use crate::{Checkpoints, local, log};

/// After this many tries, about an hour's, a cluster is taken to have ended the run and lost track of the container.
const ORPHANED: u64 = 3600;

/// Runs a container of the run in this folder under the local scheduler, until it is given up or the run ends.
pub fn main(
    (folder, revision): (&Path, &str),
    identity: Identity,
    host: IpAddr,
    master: String,
) -> Result<()> {
    let package = Package::read_revision(folder, revision)?;
    let (logs, cache) = (package.logs(), package.shared("checkpoints").join(host.to_string()));
    logs.named(&format!("container-{}", identity.container)).keep();
    let served =
        serve(&package, identity, Site { host, logs, cache, is_local: true }, master, &|| ());
    local::kill_container(&package.run);
    served
}

/// What a scheduler gives a container.
pub(crate) struct Site {
    pub host: IpAddr,
    pub logs: Log,
    /// For copies of checkpoint files.
    pub cache: PathBuf,
    /// The local scheduler neither limits memory nor replaces a master.
    pub is_local: bool,
}

/// `wind_up` is called before the master hears that the instances have stopped.
pub(crate) fn serve(
    package: &Package,
    identity: Identity,
    site: Site,
    master: String,
    wind_up: &dyn Fn(),
) -> Result<()> {
    let Site { host, logs, cache, is_local } = site;
    process::set_name("stream-manager");
    process::raise_file_limit();
    let ((listener, address), tls) = (connection::listen(host)?, Tls::new(&package.credentials)?);
    log(format!(
        "generation {} is process {}, at {address}",
        identity.generation,
        std::process::id()
    ));
    let (runtime, (sender, inputs), (reports, outgoing)) =
        (connection::runtime()?, mpsc::channel(), watch::channel(None));
    let follower = Follower {
        package: package.clone(),
        is_local,
        tls: tls.clone(),
        runtime: connection::runtime()?,
        reports: outgoing,
        stream_manager: sender.clone(),
    };
    let own = Peer { identity, address };
    let (listener, contacts) = (Some(listener), Arc::default());
    let peers = Peers {
        own: own.clone(),
        tls,
        listener,
        runtime: runtime.handle().clone(),
        stream_manager: sender.clone(),
        contacts,
        boards: Default::default(),
    };
    thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    thread::spawn(move || follower.follow(master));
    let mut store = Checkpoints::open(&package.namespace, &package.name)?;
    store.cache = cache;
    let mut launcher =
        Launcher::processes(package.program.clone(), logs, identity.container, Arc::new(store));
    launcher.is_confined = !is_local;
    let report = |it: Report| {
        it.stopped.then(wind_up);
        drop(reports.send(Some(it)));
    };
    let served =
        stream_manager::serve(own, launcher, Some(Box::new(peers)), (sender, inputs), &report);
    log("ending, since this container has been given up or the run is over");
    Ok(served?)
}

/// Keeps in touch with whichever master the run has.
struct Follower {
    package: Package,
    is_local: bool,
    tls: Tls,
    /// Its own, so that a heartbeat never waits behind the tuples of every peer.
    runtime: Runtime,
    reports: watch::Receiver<Option<Report>>,
    stream_manager: mpsc::Sender<Input>,
}

impl Follower {
    fn follow(self, mut address: String) {
        let mut failures = 0;
        loop {
            let lost = self.runtime.block_on(self.converse(&address, &mut failures));
            if let (Err(error), 0) = (lost, failures) {
                log(format!("lost the master: {error:#}"));
            }
            failures += 1;
            if let Some(Err(error)) = self.is_local.then(|| local::revive(&self.package)) {
                log(format!("can't start a master: {error}"));
            }
            if !self.is_local && failures > ORPHANED {
                return drop(self.stream_manager.send(Input::Quit));
            }
            thread::sleep(Duration::from_millis(50 * failures.min(20)));
            match Registry::open(&self.package.namespace, &self.package.name)
                .and_then(|mut it| it.read())
            {
                Ok(Some(entry)) if entry.run == self.package.run && !entry.status.has_ended() => {
                    address = entry.master.map_or(address, |it| it.address);
                }
                Ok(_) => return drop(self.stream_manager.send(Input::Quit)),
                Err(error) => log(format!("{error:#}")),
            }
        }
    }

    async fn converse(&self, address: &str, failures: &mut u64) -> Result<()> {
        let patience = self.package.heartbeat_timeout / 2;
        let mut connection = within(patience, self.tls.connect(address)).await?;
        send(&mut connection, &Call::Container).await?;
        let ((next, outgoing), answered) = (watch::channel(None), Notify::new());
        // A report waits for the answer to the last, so a master that is short of time has no backlog to read.
        let pace = async {
            let mut reports = self.reports.clone();
            loop {
                next.send_replace(reports.wait_for(Option::is_some).await?.clone());
                answered.notified().await;
                reports.changed().await?;
            }
        };
        let obey = |orders| {
            *failures = 0;
            answered.notify_one();
            self.stream_manager
                .send(Input::Orders(orders))
                .ok()
                .context("the stream manager has ended")
        };
        tokio::select! {
            ended = converse(connection, outgoing, patience, obey) => ended,
            ended = pace => ended,
        }
    }
}
