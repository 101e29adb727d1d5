//! The two processes that a NodeManager starts.

use std::net::{IpAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::{env, fs};

use anyhow::{Context, Result};
use ardea_linux::process;
use ardea_master::{Identity, Outcome};
use ardea_runtime::Log;
use ardea_yarn::{Config, Driver, Event, Keytab, Outcome as End};

use super::scheduler::{Allocator, Ledger};
use super::{FOLDER, Hadoop, KEYTAB, PRINCIPAL_KEY, REVISION, tokens};
use crate::connection;
use crate::container::Site;
use crate::master::Seat;
use crate::package::{PACKAGE, Package, discard};
use crate::registry::Registry;
use crate::shipper::Shipper;
use crate::watching::Serve;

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
        let shipper = Shipper::start(&logs, &package, None);
        work(&package, logs, &shipper)
            .inspect_err(|error| drop(fs::write(folder.join("stderr"), format!("{error:#}\n"))))
    }
}

/// Runs the master as an ApplicationMaster. If it returns before the run has ended, YARN starts another.
pub fn master(serve: Serve) -> Result<()> {
    let (node, (sender, inputs)) = (Node::find()?, mpsc::channel());
    let ledger = Ledger::new(sender.clone());
    // An attempt that has been written off learns so here, before it has touched anything.
    let hearer = ledger.clone();
    let ((http, address), config) = (connection::listen(node.host)?, &node.hadoop.config);
    let proxies = config
        .proxies()
        .into_iter()
        .filter_map(|it| it.to_socket_addrs().ok())
        .flatten()
        .map(|it| it.ip());
    let proxy = Some((proxies.collect(), env::var("USER").unwrap_or_default()));
    let seat =
        Seat { host: node.host, listens_at: node.host, http, proxy, serve, plan: Package::plan };
    let (driver, survivors) =
        Driver::register(config, &format!("http://{address}/"), move |it| hearer.hear(it))?;
    survivors.into_iter().for_each(|it| ledger.hear(Event::Survived(it)));
    node.work("master", |package, _, shipper| {
        let (shipment, credentials) =
            (package.shipment.clone(), tokens::supply(&node.hadoop, package)?);
        let allocator =
            |address| Allocator { driver: driver.clone(), ledger, shipment, credentials, address };
        let led =
            crate::master::lead(package, seat, (sender, inputs), allocator, || shipper.ship());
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
