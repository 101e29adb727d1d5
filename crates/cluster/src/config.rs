//! `CLUSTER/ROLE/ENV`, and what `clusters.yaml` says of the cluster.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::Result;
use ardea_plan::{Place, Problem, check_name, suggest};
use ardea_volume::{join, scheme};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::kubernetes::{self, Kubernetes};
use crate::objects::bucket_of;
use crate::platform::{Machine, Platform};
use crate::state::{Bucket, Folder, StateManager, ZooKeeper};
use crate::watching::{Dashboard, Metrics};
use crate::yarn::{Hadoop, Yarn};

#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    scheduler: Option<Scheduler>,
    /// Where packages and logs go, and by default the state manager.
    pub store: PathBuf,
    /// A folder, on any volume, or `s3://BUCKET/PATH`.
    pub checkpoints: PathBuf,
    /// Settings for that bucket, over those of the environment.
    pub s3: BTreeMap<String, String>,
    zookeeper: Option<String>,
    kafka: Option<String>,
    kafka_properties: BTreeMap<String, String>,
    /// The master runs on the first.
    pub hosts: Vec<Host>,
    pub log_size: ByteSize,
    pub dashboard: Dashboard,
    pub metrics: Metrics,
    pub kubernetes: kubernetes::Settings,
    /// The rest are for YARN.
    pub hadoop_conf: Option<PathBuf>,
    pub queue: Option<String>,
    pub node_label: Option<String>,
    pub tags: Vec<String>,
    pub principal: Option<String>,
    pub keytab: Option<PathBuf>,
    /// The `ardea` to ship, if not this one.
    pub executable: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Scheduler {
    Local,
    Yarn,
    Kubernetes,
}

/// A place on this machine where the local scheduler starts processes.
#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Host {
    pub name: String,
    /// What they listen on.
    pub address: IpAddr,
    /// A command that runs the rest of its arguments there.
    pub wrapper: Vec<String>,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            name: "localhost".to_owned(),
            address: Ipv4Addr::LOCALHOST.into(),
            wrapper: Vec::new(),
        }
    }
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            scheduler: None,
            store: PathBuf::new(),
            checkpoints: PathBuf::new(),
            s3: BTreeMap::new(),
            zookeeper: None,
            kafka: None,
            kafka_properties: BTreeMap::new(),
            hosts: vec![Host::default()],
            log_size: ByteSize::mib(64),
            dashboard: Dashboard::default(),
            metrics: Metrics::default(),
            kubernetes: kubernetes::Settings::default(),
            hadoop_conf: None,
            queue: None,
            node_label: None,
            tags: Vec::new(),
            principal: None,
            keytab: None,
            executable: None,
        }
    }
}

impl Cluster {
    /// Has this process use `s3` for the store's bucket.
    pub fn reach_store(&self) {
        bucket_of(&self.store)
            .into_iter()
            .for_each(|it| ardea_connectors::s3::configure(it.0, &self.s3));
    }
}

/// A role and an environment of a cluster. Topologies' names are unique in it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Namespace {
    name: String,
    /// `ROLE/ENV`.
    pub(crate) key: String,
    pub(crate) cluster: Cluster,
    #[serde(skip)]
    hadoop: Option<Hadoop>,
}

impl Namespace {
    /// Reads `CLUSTER[/ROLE[/ENV]]`.
    pub fn find(text: &str) -> Result<Self, Problem> {
        let (option, mut parts) = (Place::named("--cluster"), text.splitn(3, '/'));
        let [name, role, environment] = [(); 3].map(|()| parts.next().unwrap_or("default"));
        for (part, what) in [(name, "a cluster"), (role, "a role"), (environment, "an environment")]
        {
            check_name(part, what).map_err(|it| option.problem(it))?;
        }
        let home =
            home().ok_or_else(|| option.problem("there is no home directory; set `ARDEA_HOME`"))?;
        let (path, mut clusters) = (
            home.join("clusters.yaml"),
            BTreeMap::from(
                ["local", "yarn", "kubernetes"].map(|it| (it.to_owned(), Cluster::default())),
            ),
        );
        let file = Place::named(path.to_string_lossy());
        clusters.extend(read(&path, &file)?);
        let hint = suggest(name, clusters.keys());
        let unknown = || option.problem(format!("`{name}` isn't in {}; {hint}", path.display()));
        let mut cluster = clusters.remove(name).ok_or_else(unknown)?;
        let hosts = &cluster.hosts;
        if hosts.is_empty()
            || (0..hosts.len()).any(|at| hosts[..at].iter().any(|it| it.name == hosts[at].name))
        {
            return Err(file.problem(format!(
                "`{name}` needs at least one host, each with a name of its own"
            )));
        }
        let Cluster { hadoop_conf, keytab, executable, dashboard, metrics, .. } = &mut cluster;
        let files = [
            hadoop_conf,
            keytab,
            executable,
            &mut dashboard.keytab,
            &mut dashboard.certificate,
            &mut dashboard.key,
            &mut metrics.file,
        ];
        files.into_iter().flatten().for_each(|it| *it = home.join(&it));
        let scheduler = *cluster.scheduler.get_or_insert(match name {
            "yarn" => Scheduler::Yarn,
            "kubernetes" => Scheduler::Kubernetes,
            _ => Scheduler::Local,
        });
        let (is_yarn, is_kubernetes) =
            (scheduler == Scheduler::Yarn, scheduler == Scheduler::Kubernetes);
        cluster.kubernetes.pod_template.iter_mut().for_each(|it| *it = home.join(&it));
        let Cluster { hadoop_conf, queue, node_label, tags, principal, executable, .. } = &cluster;
        let has_yarn_keys = hadoop_conf.is_some()
            || executable.is_some()
            || !tags.is_empty()
            || [queue, node_label, principal].iter().any(|it| it.is_some());
        if has_yarn_keys && !is_yarn {
            return Err(
                file.problem(format!("`{name}` has keys that are for YARN; add `scheduler: yarn`"))
            );
        }
        let hadoop = is_yarn
            .then(|| Hadoop::mount(&cluster))
            .transpose()
            .map_err(|it| option.problem(format!("{it:#}")))?;
        let or = |path: &Path, default| {
            if path.as_os_str().is_empty() { default } else { join(&home, path) }
        };
        let has_store = !cluster.store.as_os_str().is_empty();
        cluster.store = or(
            &cluster.store,
            hadoop.as_ref().map_or(home.join("stores").join(name), Hadoop::home),
        );
        cluster.checkpoints = or(&cluster.checkpoints, cluster.store.join("checkpoints"));
        let is_hdfs =
            |path: &Path| scheme(path).is_some_and(|it| ardea_hdfs::SCHEMES.contains(&it));
        let mistake = match (is_yarn, scheme(&cluster.store), scheme(&cluster.checkpoints)) {
            _ if cluster.kafka.is_some() && cluster.zookeeper.is_some() => {
                "has `kafka` and `zookeeper`; choose one"
            }
            _ if cluster.kafka.is_some() && !cfg!(feature = "kafka") => {
                "needs Ardea built with `--features kafka`"
            }
            _ if cluster.kubernetes != Default::default() && !is_kubernetes => {
                "has keys that are for Kubernetes; add `scheduler: kubernetes`"
            }
            _ if is_kubernetes => kubernetes::mistake_in(&cluster, has_store),
            (true, ..) if !is_hdfs(&cluster.store) => {
                "needs a `store` on HDFS, as in `hdfs://NAMENODE/PATH`, or an `fs.defaultFS` there"
            }
            (false, Some(_), _) => "needs a `store` that is a folder of this machine",
            (false, _, None) | (.., Some("s3")) => "",
            _ if is_hdfs(&cluster.checkpoints) => "",
            (true, ..) => {
                "must have its `checkpoints` at `hdfs://NAMENODE/PATH` or `s3://BUCKET/PATH`"
            }
            _ => {
                "must have its `checkpoints` in a folder, or at `hdfs://NAMENODE/PATH` or `s3://BUCKET/PATH`"
            }
        };
        if !mistake.is_empty() {
            return Err(file.problem(format!("`{name}` {mistake}")));
        }
        cluster.reach_store();
        Ok(Self { name: name.to_owned(), key: format!("{role}/{environment}"), cluster, hadoop })
    }

    /// Has topologies submitted to this queue of YARN's.
    pub fn choose_queue(&mut self, queue: String) -> Result<(), Problem> {
        self.cluster.queue = Some(queue);
        let mistake = || {
            Place::named("--queue")
                .problem(format!("`{}` has no queues; add `--cluster yarn`", self.name))
        };
        self.hadoop.as_ref().map(drop).ok_or_else(mistake)
    }

    /// Whether its topologies run on this machine.
    pub fn is_local(&self) -> bool {
        self.cluster.scheduler == Some(Scheduler::Local)
    }

    /// Whether they run in Pods.
    pub fn is_kubernetes(&self) -> bool {
        self.cluster.scheduler == Some(Scheduler::Kubernetes)
    }

    /// Its cluster's name, its role and its environment.
    pub fn parts(&self) -> [&str; 3] {
        let (role, environment) = self.key.split_once('/').unwrap_or_default();
        [&self.name, role, environment]
    }

    /// What its cluster says of the dashboard and of metrics.
    pub fn watching(&self) -> (&Dashboard, &Metrics) {
        (&self.cluster.dashboard, &self.cluster.metrics)
    }

    /// Each namespace of its cluster that has had a topology.
    pub fn siblings(&self) -> Result<Vec<Self>> {
        let (runs, mut all) = (self.cluster.store.join("runs"), Vec::new());
        let volume = ardea_volume::of(&runs)?;
        for role in volume.list(&runs)? {
            let keys = volume
                .list(&runs.join(&role))?
                .into_iter()
                .map(|it| role.join(it).display().to_string());
            all.extend(keys.map(|key| Self { key, ..self.clone() }));
        }
        all.sort_by(|one, other| one.key.cmp(&other.key));
        Ok(all)
    }

    pub(crate) fn platform(&self) -> Result<Box<dyn Platform>> {
        Ok(match &self.hadoop {
            Some(hadoop) => Box::new(Yarn::new(hadoop.clone())?),
            None if self.is_local() => Box::new(Machine),
            None => Box::new(Kubernetes::new(self)?),
        })
    }

    pub(crate) fn state_manager(&self) -> Result<Box<dyn StateManager>> {
        Ok(match (&self.cluster.zookeeper, &self.cluster.kafka) {
            (Some(address), _) => Box::new(ZooKeeper::new(address, self.password()?)?),
            #[cfg(feature = "kafka")]
            (_, Some(address)) => {
                Box::new(crate::state::Kafka::new(address, self.cluster.kafka_properties.clone())?)
            }
            _ if let Some(place) = bucket_of(&self.cluster.store.join("registry")) => {
                Box::new(Bucket::new(place, &self.cluster.s3)?)
            }
            _ => Box::new(Folder(self.cluster.store.join("registry"))),
        })
    }

    /// Its password for ZooKeeper, which is made at the first call.
    fn password(&self) -> Result<Vec<u8>> {
        let folder = self.cluster.store.join("passwords").join(&self.key);
        let (path, volume) = (folder.join("zookeeper"), ardea_volume::of(&folder)?);
        if let Some(password) = ardea_volume::found(volume.read(&path))? {
            return Ok(password);
        }
        volume.make_folder(&folder, true)?;
        volume.create(&path, &mut uuid::Uuid::new_v4().to_string().as_bytes())?;
        Ok(volume.read(&path)?)
    }

    /// The names of its topologies, running or ended, in order.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut names = self.state_manager()?.list(&self.key)?;
        names.sort();
        Ok(names)
    }

    /// The folder, which only its owner can read, that lists what a topology's jobs keep in other systems.
    pub fn leftovers(&self, name: &str) -> PathBuf {
        self.runs(name).join(".leftovers")
    }

    /// The folder that has one for each run of a topology.
    pub(crate) fn runs(&self, name: &str) -> PathBuf {
        self.cluster.store.join("runs").join(&self.key).join(name)
    }
}

impl std::fmt::Display for Namespace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.name, self.key)
    }
}

/// The folder of `clusters.yaml` and of all local state.
pub fn home() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let data = || variable("XDG_DATA_HOME").or_else(|| Some(env::home_dir()?.join(".local/share")));
    std::path::absolute(variable("ARDEA_HOME").or_else(|| Some(data()?.join("ardea")))?).ok()
}

fn read(path: &Path, file: &Place) -> Result<BTreeMap<String, Cluster>, Problem> {
    let yaml = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeMap::new()),
        yaml => yaml.map_err(|error| file.problem(format!("can't read it: {error}")))?,
    };
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(&yaml, options).map_err(|error| {
        let (line, column) =
            error.location().map(|at| (at.line(), at.column())).unwrap_or_default();
        Place { line, column, ..file.clone() }
            .problem(error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
    })
}
