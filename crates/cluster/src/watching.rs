//! What `clusters.yaml` says of the dashboard and of metrics, and what a master gives whatever serves those.

use std::collections::BTreeMap;
use std::net::{IpAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::Client;
use crate::package::Package;
use crate::platform::Inside;
use crate::registry::Registry;

/// Who may open a cluster's dashboards, besides those with tokens, and how.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dashboard {
    /// A master's port, if not any that is free.
    pub port: u16,
    /// By role, or for all with `*`.
    pub roles: BTreeMap<String, Members>,
    /// Has the key of `HTTP/HOST`, for Kerberos.
    pub keytab: Option<PathBuf>,
    /// In PEM, for TLS. Without them, one is made.
    pub certificate: Option<PathBuf>,
    /// The certificate's.
    pub key: Option<PathBuf>,
    /// The names by which it is reached, besides its host's.
    pub names: Vec<String>,
}

/// Kerberos principals, and users of YARN's proxy. `*` is any of them.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Members {
    /// They see everything, and change nothing.
    pub viewers: Vec<String>,
    /// They also activate, deactivate, rescale and kill.
    pub operators: Vec<String>,
}

/// Where each master sends its metrics.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    /// Carbon's `HOST:PORT` for plain text.
    pub graphite: Option<String>,
    /// A file on the master's host, for JSON lines.
    pub file: Option<PathBuf>,
    /// The seconds between two sendings.
    pub every: Option<std::num::NonZeroU64>,
}

/// A master's HTTP port.
pub struct Post {
    /// It listens already.
    pub listener: TcpListener,
    /// The master's own run.
    pub run: Run,
    /// The addresses of YARN's proxy, and the user who has submitted the topology there.
    pub proxy: Option<(Vec<IpAddr>, String)>,
}

/// Starts serving a [`Post`], on threads of its own.
pub type Serve = fn(Post) -> Result<()>;

/// A run, as its own master knows it.
#[derive(Clone)]
pub struct Run(pub(crate) Arc<Package>, pub(crate) watch::Sender<()>);

/// Keeps a master for a while after its run's end, until it is dropped.
pub type Linger = watch::Receiver<()>;

impl Run {
    /// Its namespace and its topology's name.
    pub fn topology(&self) -> (&crate::Namespace, &str) {
        (&self.0.namespace, &self.0.name)
    }

    /// Has the master stay, so that an answer can still leave its port.
    pub fn linger(&self) -> Linger {
        self.1.subscribe()
    }

    /// A client that leaves the scheduler alone.
    pub fn client(&self) -> Result<Client> {
        let Package { namespace, name, run, credentials, .. } = &*self.0;
        let mut client = Client::of_run(
            (namespace.clone(), name.clone(), run.clone()),
            Registry::open(namespace, name)?,
            Box::new(Inside),
        );
        client.credentials = Some(credentials.clone());
        Ok(client)
    }
}
