//! Topologies on YARN. A run is an application and has its id for a name, the master is the
//! ApplicationMaster, and the store is on HDFS.
//!
//! A node copies only the executables and Hadoop's settings. Each process reads the rest from
//! the run's folder, so no argument or value of a topology's passes through a shell.

pub(crate) mod roles;
mod scheduler;
mod submit;
mod tokens;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use ardea_hdfs::Hdfs;
use ardea_plan::Resources;
use ardea_yarn::{Config, Credentials, Keytab, Launch, Resource, Size};
pub use roles::{container, master};
use serde::{Deserialize, Serialize};
pub(crate) use submit::Yarn;

use crate::config::Cluster;

/// The names of files in a container's working folder. Only the master's has a keytab.
const ARDEA: &str = "ardea";
const SITE: &str = "core-site.xml";
const KEYTAB: &str = "keytab";
/// The variables with the run's folder, and a container's revision.
const FOLDER: &str = "ARDEA_RUN";
const REVISION: &str = "ARDEA_REVISION";
/// A setting that is added to Hadoop's.
const PRINCIPAL_KEY: &str = "ardea.principal";

/// A cluster's settings, and its file systems.
#[derive(Clone)]
pub(crate) struct Hadoop {
    config: Config,
    hdfs: Arc<Hdfs>,
}

impl Hadoop {
    /// Reads the settings, and has this process's `hdfs://` paths follow them.
    pub fn mount(cluster: &Cluster) -> Result<Self> {
        let mut config =
            cluster.hadoop_conf.as_deref().map_or_else(Config::from_environment, Config::read)?;
        config.keytab = match (cluster.principal.clone(), &cluster.keytab) {
            (Some(_), Some(path)) if !path.is_file() => {
                bail!("there is no keytab at `{}`", path.display())
            }
            (Some(principal), Some(path)) => {
                Some(Keytab { principal, path: path.display().to_string() })
            }
            (None, None) => None,
            _ => bail!(
                "`principal` and `keytab` go together; give the cluster both, or neither and use `kinit`"
            ),
        };
        Ok(Self::new(config))
    }

    fn new(config: Config) -> Self {
        Self { hdfs: Hdfs::new(config.clone()).mount(), config }
    }

    /// The default store.
    pub fn home(&self) -> PathBuf {
        let [system, homes] = ["fs.defaultFS", "dfs.user.home.dir.prefix"]
            .map(|it| self.config.get(it).unwrap_or_default());
        format!("{}{homes}/{}/.ardea", system.trim_end_matches('/'), self.config.user()).into()
    }
}

/// What a master needs for launching containers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Shipment {
    files: BTreeMap<String, Resource>,
    /// By host. Only a client can ask for them.
    racks: BTreeMap<String, String>,
    /// The file systems that need tokens.
    systems: Vec<String>,
    folder: String,
    revision: String,
}

impl Shipment {
    fn launch(&self, arguments: &[&str], credentials: Credentials) -> Launch {
        // Each of glibc's arenas reserves 64 MiB, which a node counts as virtual memory. Nodes set these variables too.
        let start = ["env", "MALLOC_ARENA_MAX=1", "HADOOP_CONF_DIR={{PWD}}", "./ardea"];
        let command = start.iter().chain(arguments).map(|&it| it.to_owned()).collect();
        Launch {
            command,
            files: self.files.clone(),
            credentials,
            environment: [
                (FOLDER.to_owned(), self.folder.clone()),
                (REVISION.to_owned(), self.revision.clone()),
            ]
            .into(),
        }
    }
}

fn size_of(resources: Resources) -> Size {
    Size {
        megabytes: resources.memory.div_ceil(1 << 20),
        cores: resources.millicores.div_ceil(1000).try_into().unwrap_or(u32::MAX),
    }
}

/// Adds the cure to what a node says of a process that couldn't start.
fn explain(diagnostics: &str) -> String {
    let cure = match diagnostics {
        it if it.contains("GLIBC_") => {
            "the node's C library is older than the one that the executable was built for; ship a portable \
             build, as `cargo xtask portable` makes"
        }
        it if it.contains("Exec format error") || it.contains("cannot execute binary file") => {
            "the executable was built for another kind of processor than the node's"
        }
        it if it.contains("memory limit") => {
            "raise the `memory` of its components, or use more containers"
        }
        _ => return diagnostics.to_owned(),
    };
    format!("{diagnostics}\n{cure}")
}
