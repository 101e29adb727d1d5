//! The two processes that a NodeManager starts.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use ardea_linux::process;
use ardea_master::{Identity, Outcome};
use ardea_runtime::Log;
use ardea_yarn::{Config, Driver, Event, Keytab, Outcome as End};

use super::logs::Shipper;
use super::scheduler::{Allocator, Ledger};
use super::{FOLDER, Hadoop, KEYTAB, PRINCIPAL_KEY, REVISION, tokens};
use crate::container::Site;
use crate::package::{PACKAGE, Package, discard};
use crate::registry::Registry;

const PAGE: &str = "HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\n\
                    This is an Ardea topology. `ardea status NAME --cluster yarn` shows how it is doing.\n";

/// What a container finds when it starts.
struct Node {
    hadoop: Hadoop,
    host: IpAddr,
}

/// The first of the folders that a variable lists.
fn folder_in(variable: &str) -> Result<PathBuf> {
    let folders = env::var(variable).context("only a NodeManager starts this")?;
    Ok(folders.split(',').next().unwrap_or_default().into())
}

impl Node {
    fn find() -> Result<Self> {
        let mut config = Config::from_environment()?;
        let principal = config.get(PRINCIPAL_KEY).filter(|_| Path::new(KEYTAB).exists());
        let path = std::path::absolute(KEYTAB)?.display().to_string();
        config.keytab = principal.map(|principal| Keytab { principal, path });
        let name = env::var("NM_HOST")?;
        let address =
            (&*name, 0).to_socket_addrs().ok().and_then(|all| all.min_by_key(|it| it.is_ipv6()));
        Ok(Self {
            hadoop: Hadoop::new(config),
            host: address.with_context(|| format!("`{name}` has no address"))?.ip(),
        })
    }

    /// Reads the package, and does some work with this process's output in a log that is shipped.
    /// An error also goes to the file that YARN quotes in its diagnostics.
    fn work(
        &self,
        log: &str,
        work: impl FnOnce(&Package, Log, &Shipper) -> Result<()>,
    ) -> Result<()> {
        let package = Package::read_revision(
            env::var(FOLDER)?.as_ref(),
            &env::var(REVISION).unwrap_or_default(),
        )?;
        let folder = folder_in("LOG_DIRS")?;
        let logs = Log { path: folder.clone().into(), ..package.logs() };
        process::redirect(&logs.named(log).open()?, true)?;
        logs.named(log).keep();
        let shipper = Shipper::start(&logs, &package);
        work(&package, logs, &shipper)
            .inspect_err(|error| drop(fs::write(folder.join("stderr"), format!("{error:#}\n"))))
    }
}

/// Serves the tracking URL, which anyone can reach and so shows nothing of the topology.
fn track(host: IpAddr) -> Result<String> {
    let listener = TcpListener::bind((host, 0))?;
    let url = format!("http://{}/", listener.local_addr()?);
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let request = socket
                .set_read_timeout(Some(Duration::from_secs(1)))
                .and_then(|()| socket.read(&mut [0; 16 << 10]));
            let _ = request.and_then(|_| socket.write_all(PAGE.as_bytes()));
        }
    });
    Ok(url)
}

/// Runs the master as an ApplicationMaster. If it returns before the run has ended, YARN starts another.
pub fn master() -> Result<()> {
    let (node, (sender, inputs)) = (Node::find()?, mpsc::channel());
    let ledger = Ledger::new(sender.clone());
    // An attempt that has been written off learns so here, before it has touched anything.
    let hearer = ledger.clone();
    let (driver, survivors) =
        Driver::register(&node.hadoop.config, &track(node.host)?, move |it| hearer.hear(it))?;
    survivors.into_iter().for_each(|it| ledger.hear(Event::Survived(it)));
    node.work("master", |package, _, shipper| {
        let (shipment, credentials) =
            (package.shipment.clone(), tokens::supply(&node.hadoop, package)?);
        let allocator =
            |address| Allocator { driver: driver.clone(), ledger, shipment, credentials, address };
        let led =
            crate::master::lead(package, node.host, (sender, inputs), allocator, || shipper.ship());
        let entry = Registry::open(&package.namespace, &package.name)?.read()?;
        let (end, words) = match entry.filter(|it| it.run == package.run).map(|it| it.status) {
            Some(status) if !status.has_ended() => return led,
            Some(status) if status.outcome == Some(Outcome::Finished) => {
                (End::Succeeded, String::new())
            }
            Some(ardea_master::Status { outcome: Some(Outcome::Failed(cause)), .. }) => {
                (End::Failed, cause)
            }
            _ => (End::Killed, "it was stopped".to_owned()),
        };
        driver.finish(end, &words).map(|()| discard(&package.folder().join(PACKAGE)))
    })
}

/// Runs a stream manager, until it is given up or the run ends.
pub fn container(identity: Identity, master: String) -> Result<()> {
    let node = Node::find()?;
    node.work(&format!("container-{}", identity.container), |package, logs, shipper| {
        if node.hadoop.config.is_secure() && package.namespace.cluster.keytab.is_some() {
            tokens::follow(package);
        }
        // Unlike the working folder, this one lasts until a replacement comes back to the node.
        let site = Site {
            host: node.host,
            logs,
            cache: folder_in("LOCAL_DIRS")?.join("checkpoints"),
            is_local: false,
        };
        let served = crate::container::serve(package, identity, site, master, &|| shipper.ship());
        process::kill_descendants();
        served
    })
}
