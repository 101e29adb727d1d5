//! The processes in Pods.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use ardea_linux::process;
use ardea_master::Identity;
use ardea_runtime::Log;
use serde::de::DeserializeOwned;
use signal_hook::consts::SIGTERM;
use signal_hook::iterator::Signals;

use super::api::{Api, RUNTIME};
use super::objects::{DASHBOARD, SECRET, WORK};
use super::scheduler::Pods;
use super::submit::{key, unpack};
use crate::connection::listen_at;
use crate::container::Site;
use crate::master::Seat;
use crate::package::{PACKAGE, PLAN, Package, SETTINGS, discard};
use crate::registry::Registry;
use crate::shipper::Shipper;
use crate::watching::Serve;

/// A file that a living process writes this often.
const PULSE: (&str, Duration) = ("/tmp/.pulse", Duration::from_secs(5));

fn read<T: DeserializeOwned>(revision: &str, file: &str) -> Result<T> {
    let path = Path::new(SECRET).join(key(revision, file));
    unpack(File::open(&path).with_context(|| format!("can't read `{}`", path.display()))?)
}

/// Fails if this Pod's process is frozen.
pub fn probe() -> Result<()> {
    let age = fs::metadata(PULSE.0)?.modified()?.elapsed().unwrap_or_default();
    ensure!(age < PULSE.1 * 4, "it has been silent for {age:?}");
    Ok(())
}

/// Does some work with this process's output in a log that is shipped, and copied to the Pod's own.
fn work(
    revision: &str,
    log: &str,
    work: impl FnOnce(Package, IpAddr, Log, &Shipper) -> Result<()>,
) -> Result<()> {
    fs::write(PULSE.0, "")?;
    thread::spawn(|| {
        loop {
            thread::sleep(PULSE.1);
            let _ = fs::write(PULSE.0, "");
        }
    });
    let (package, host) = (read::<Package>(revision, SETTINGS)?, env::var("POD_IP")?.parse()?);
    package.namespace.cluster.reach_store();
    // A container that starts again in its Pod has shipped those already.
    let logs = Log { path: Path::new(WORK).join("logs").into(), ..package.logs() };
    let _ = fs::remove_dir_all(&logs.path);
    fs::create_dir(&logs.path)?;
    let mirror = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    process::redirect(&logs.named(log).open()?, true)?;
    logs.named(log).keep();
    let shipper = Shipper::start(&logs, &package, Some(mirror));
    work(package, host, logs, &shipper)
        .inspect_err(|error| drop(fs::write("/dev/termination-log", format!("{error:#}"))))
}

/// Runs the master. If it returns before the run has ended, Kubernetes starts it again.
pub fn master(serve: Serve) -> Result<()> {
    // A successor takes over from wherever this one is.
    let mut signals = Signals::new([SIGTERM])?;
    thread::spawn(move || signals.forever().next().map(|_| std::process::exit(0)));
    work("", "master", |package, host, _, shipper| {
        let (api, (sender, inputs)) =
            (Api::new(&package.namespace.cluster.kubernetes)?, mpsc::channel());
        let mut registry = Registry::open(&package.namespace, &package.name)?;
        let mut is_over = || {
            anyhow::Ok(
                registry.read()?.is_none_or(|it| it.run != package.run || it.status.has_ended()),
            )
        };
        if !is_over()? {
            let deployment = RUNTIME
                .block_on(api.get("Deployment", &package.run))?
                .context("its Deployment is gone")?;
            let owner = deployment["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
            let mut pods = Pods::new(api.clone(), &package, owner, sender.clone())?;
            // What the API server forwards comes by loopback.
            let listens_at = if host.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            };
            let port = Some(package.namespace.cluster.dashboard.port)
                .filter(|&it| it != 0)
                .unwrap_or(DASHBOARD);
            let (http, plan) =
                (listen_at((listens_at, port).into())?.0, |_: &Package, revision: &str| {
                    read(revision, PLAN)
                });
            let scheduler = |address| {
                RUNTIME.spawn(pods.clone().watch());
                pods.address = address;
                pods
            };
            let seat = Seat { host, listens_at, http, proxy: None, serve, plan };
            let led =
                crate::master::lead(&package, seat, (sender, inputs), scheduler, || shipper.ship());
            if !is_over()? {
                return led;
            }
        }
        discard(&package.folder().join(PACKAGE));
        RUNTIME.block_on(api.delete("Deployment", &package.run, 0))
    })
}

/// Runs a stream manager, until it is given up or the run ends. As a Pod's first process it gets no `SIGTERM`,
/// so at an eviction the master has time for a checkpoint.
pub fn container(identity: Identity, master: String, revision: &str) -> Result<()> {
    work(
        revision,
        &format!("container-{}", identity.container),
        |mut package, host, logs, shipper| {
            package.program.relocate(|path| {
                let (from, to) = (
                    Path::new(path),
                    Path::new(WORK).join(Path::new(path).file_name().unwrap_or_default()),
                );
                if path == "ardea" {
                    return Ok(env::current_exe()?.into());
                }
                let content = ardea_volume::of(from)
                    .and_then(|it| it.open(from))
                    .with_context(|| format!("can't read `{}`", from.display()))?;
                std::io::copy(
                    &mut std::io::BufReader::with_capacity(1 << 20, content),
                    &mut File::create(&to)?,
                )?;
                Ok(fs::set_permissions(&to, fs::Permissions::from_mode(0o700))
                    .map(|()| to.into())?)
            })?;
            let site = Site {
                host,
                logs,
                cache: PathBuf::from(WORK).join("checkpoints"),
                is_local: false,
            };
            crate::container::serve(&package, identity, site, master, &|| shipper.ship())
        },
    )
}
