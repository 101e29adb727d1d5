//! The master's process: it takes the next epoch, listens, and drives the state machine.

use std::collections::HashMap;
use std::fs::File;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use ardea_linux::process;
use ardea_master::{Command, Event, Manifest, Master, Orders, Outcome, Question, Status};
use ardea_runtime::{Description, Input, Scheduler, clock, drive};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::connection::{self, Connection, Tls, converse, receive};
use crate::local::{self, Local};
use crate::package::{LEASH, PACKAGE, Package, discard};
use crate::registry::{MasterAddress, Registration, Registry};
use crate::watching::{Post, Run, Serve};
use crate::{Checkpoints, commit, log};

/// The longest that a master waits for its last answers to leave.
const LINGER: Duration = Duration::from_secs(5);

/// What a connection to the master is for.
#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    /// Reports will follow, and orders go back.
    Container,
    /// Statuses go back, or a refusal.
    Watch(Option<Command>),
    /// The answer goes back, or a refusal.
    Ask(Question),
}

/// Runs the master of the run in this folder, under the local scheduler.
pub fn main(folder: &Path, serve: Serve) -> Result<()> {
    let package = Package::read(folder)?;
    package.logs().named("master").keep();
    local::keep_touching(&package)?;
    let (sender, inputs) = mpsc::channel();
    if package.foreground {
        heel(&package, sender.clone())?;
    }
    let scheduler = |address| Local::new(package.clone(), address, sender.clone());
    let host = package.namespace.cluster.hosts[0].address;
    let port = package.namespace.cluster.dashboard.port;
    let seat = Seat {
        host,
        listens_at: host,
        http: connection::listen_at((host, port).into())?.0,
        proxy: None,
        serve,
        plan: Package::plan,
    };
    lead(&package, seat, (sender.clone(), inputs), scheduler, || {
        local::kill(&package.run, |_| true)
    })?;
    discard(&folder.join(PACKAGE));
    Ok(())
}

/// What a scheduler gives a master.
pub(crate) struct Seat {
    /// Where the others find it.
    pub host: IpAddr,
    pub listens_at: IpAddr,
    pub http: TcpListener,
    /// As [`Post::proxy`].
    pub proxy: Option<(Vec<IpAddr>, String)>,
    pub serve: Serve,
    /// Reads a revision's.
    pub plan: fn(&Package, &str) -> Result<Description>,
}

/// Leads a run until it has ended. The `scheduler` is made with the master's address, and
/// `wind_up` is called before the end is recorded.
pub(crate) fn lead<S: Scheduler>(
    package: &Package,
    Seat { host, listens_at, http, proxy, serve, plan }: Seat,
    (sender, inputs): (mpsc::Sender<Input>, mpsc::Receiver<Input>),
    scheduler: impl FnOnce(String) -> S,
    wind_up: impl Fn(),
) -> Result<()> {
    process::set_name("master");
    process::raise_file_limit();

    let listener = connection::listen(listens_at)?.0;
    let address = SocketAddr::new(host, listener.local_addr()?.port()).to_string();
    let scheme = if host.is_loopback() { "http" } else { "https" };
    let dashboard =
        Some(format!("{scheme}://{}/", SocketAddr::new(host, http.local_addr()?.port())));
    let mut registry = Registry::open(&package.namespace, &package.name)?;
    let own = Some(MasterAddress { address: address.clone(), pid: std::process::id(), dashboard });
    let claim = |it: &mut Registration| {
        (it.epoch, it.master) = (it.epoch + 1, own.clone());
        true
    };
    let Registration { epoch, record, status, .. } =
        persist(&mut registry, package, claim).context("this run has ended")?;
    log(format!("master {epoch} is process {}, at {address}", std::process::id()));
    let (tls, runtime, calls) =
        (Tls::new(&package.credentials)?, connection::runtime()?, sender.clone());
    thread::spawn(move || {
        runtime.block_on(tls.serve(listener, move |it| answer(it, calls.clone())))
    });

    // The job matters more than its dashboard.
    let run = Run(Arc::new(package.clone()), watch::Sender::new(()));
    if let Err(error) = serve(Post { listener: http, run: run.clone(), proxy }) {
        log(format!("there is no dashboard: {error:#}"));
    }

    let read = |revision: &String| Ok((revision.clone(), plan(package, revision)?));
    let plans = record.revisions().map(read).collect::<Result<HashMap<String, Description>>>()?;
    let store = Checkpoints::open(&package.namespace, &package.name)?;
    let (claimed, manifest) = claim_manifest(&store, &mut registry, package, epoch)?;
    let ((manifests, queue), events) = (mpsc::channel(), sender.clone());
    let committer = thread::spawn(move || commit::serve(&store, claimed, queue, &events));
    let mut scheduler = scheduler(address);
    let master = Master::new(
        |it| (plans[it].plan.clone(), plans[it].packing.clone()),
        (epoch, record, manifest),
        scheduler.grants(),
        clock(),
    );
    drop(plans);
    let mut logged = status.notices.last().map_or(0, |it| it.0);
    drive(
        master,
        &mut scheduler,
        &inputs,
        move |it| drop(manifests.send(it)),
        |record, status| {
            status.notices.iter().filter(|it| it.0 > logged).for_each(|it| log(&it.1));
            logged = status.notices.last().map_or(0, |it| it.0);
            if let (true, Some(outcome)) = (status.has_ended(), &status.outcome) {
                log(if let Outcome::Failed(cause) = outcome {
                    format!("failed: {cause}")
                } else {
                    status.state.to_string()
                });
                wind_up();
            }
            let save = |it: &mut Registration| {
                (it.record, it.status, it.master) =
                    (record.clone(), status.clone(), own.clone().filter(|_| !status.has_ended()));
                it.epoch == epoch
            };
            persist(&mut registry, package, save).map(drop).context("this master has been replaced")
        },
    )?;
    drop(inputs);
    let _ = committer.join();
    let answered = async { tokio::time::timeout(LINGER, run.1.closed()).await };
    let _ = connection::runtime().map(|it| it.block_on(answered));
    Ok(())
}

/// Claims the next manifest, however long the store is away. One that is unreadable ends the run.
fn claim_manifest(
    store: &Checkpoints,
    registry: &mut Registry,
    package: &Package,
    epoch: u64,
) -> Result<(u64, Manifest)> {
    loop {
        let is_current =
            || Ok(registry.read()?.is_some_and(|it| it.run == package.run && it.epoch == epoch));
        match commit::claim(store, is_current) {
            Ok(None) => anyhow::bail!("this master has been replaced"),
            Ok(Some(Ok(claimed))) => return Ok(claimed),
            Ok(Some(Err(error))) => {
                let fail = |it: &mut Registration| {
                    it.end(Outcome::Failed(format!("{error:#}")));
                    true
                };
                persist(registry, package, fail);
                return Err(error);
            }
            Err(error) => log(format!("{error:#}")),
        }
        thread::sleep(Duration::from_secs(1));
    }
}

/// Changes the run's entry, however long the state manager is away. Tuples flow on meanwhile.
fn persist(
    registry: &mut Registry,
    package: &Package,
    change: impl Fn(&mut Registration) -> bool,
) -> Option<Registration> {
    loop {
        match registry.update_run(&package.run, &change) {
            Ok(entry) => return entry,
            Err(error) => log(format!("{error:#}")),
        }
        thread::sleep(Duration::from_secs(1));
    }
}

/// Ends the job when `ardea run` lets go of the leash, or is gone.
fn heel(package: &Package, master: mpsc::Sender<Input>) -> Result<()> {
    let (leash, run) = (File::open(package.file(LEASH))?, package.run.clone());
    thread::spawn(move || {
        let _ = leash.lock_shared();
        let _ = master.send(Input::Event(Event::Command(Command::End(Outcome::Stopped))));
        // Only a store or a state manager that is away can hold the end up for this long.
        thread::sleep(Duration::from_secs(25));
        local::kill(&run, |_| true);
        std::process::exit(1);
    });
    Ok(())
}

async fn answer(mut connection: Connection, master: mpsc::Sender<Input>) -> Result<()> {
    let tell = |input| master.send(input).ok().context("the master has ended");
    match receive(&mut connection).await? {
        Call::Container => {
            let (orders, outgoing) = watch::channel(None::<Orders>);
            let hear = |report| {
                let orders = orders.clone();
                tell(Input::Report(report, Box::new(move |it| drop(orders.send(Some(it))))))
            };
            converse(connection, outgoing, Duration::MAX, hear).await
        }
        Call::Ask(question) => {
            let (sender, answer) = tokio::sync::oneshot::channel();
            tell(Input::Ask(Box::new(move |it| drop(sender.send(it.answer(&question))))))?;
            connection::send(&mut connection, &answer.await?).await
        }
        Call::Watch(command) => {
            let (statuses, outgoing) = watch::channel(None::<Result<Arc<Status>, String>>);
            let _open = statuses.clone();
            tell(Input::Watch(command, Box::new(move |it| statuses.send(Some(it)).is_ok())))?;
            converse(connection, outgoing, Duration::MAX, |()| Ok(())).await
        }
    }
}
