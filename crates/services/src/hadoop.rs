//! HDFS and YARN, with each daemon in a process of its own so that a test can kill it.

mod java;
mod settings;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::Kerberos;
use crate::process::{Ports, run, wait_for};

/// Which kind of cluster to start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Two ResourceManagers, between which [`Hadoop::fail_over`] switches.
    pub high_availability: bool,
    /// Kerberos, with delegation tokens for HDFS that last 100 seconds at most. Logs are then not
    /// aggregated, and stay under `NodeManager*/containers` in [`Hadoop::folder`].
    pub kerberos: bool,
}

/// A process of the cluster. Indexes start at 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Daemon {
    /// The only one, or one of two with high availability.
    ResourceManager(usize),
    /// One of [`Hadoop::NODES`].
    NodeManager(usize),
    /// The only one.
    NameNode,
    /// The only one.
    DataNode,
}

/// One of Hadoop's own programs.
#[derive(Clone, Copy, Debug)]
pub enum Tool {
    /// `yarn application`.
    Application,
    /// `yarn logs`.
    Logs,
    /// `yarn rmadmin`.
    RmAdmin,
    /// `hadoop fs`.
    Fs,
    /// The client of the distributed shell, with its `-jar` given. Its master needs
    /// `-master_memory 2048` to pass the check of virtual memory.
    DistributedShell,
}

/// A cluster whose nodes have 4096 MB and 8 cores each, with the queues `default` and `second`.
pub struct Hadoop {
    daemons: HashMap<Daemon, Child>,
    high_availability: bool,
    active: usize,
    kerberos: Option<Kerberos>,
    jars: PathBuf,
    ports: Ports,
    folder: TempDir,
}

impl Hadoop {
    /// How many NodeManagers there are.
    pub const NODES: usize = 3;

    /// Has Maven fetch it now, for a start with no network.
    pub fn fetch() -> Result<PathBuf> {
        java::jars()
    }

    /// Starts it, and waits until HDFS takes writes and every node runs.
    pub fn start(options: Options) -> Result<Self> {
        let mut this = Self {
            daemons: HashMap::new(),
            high_availability: options.high_availability,
            active: 0,
            kerberos: options.kerberos.then(Kerberos::start).transpose()?,
            jars: java::jars()?,
            ports: Ports::claim()?,
            folder: TempDir::new()?,
        };
        this.write_settings()?;
        let yarn: Vec<_> = (0..this.resource_managers())
            .map(Daemon::ResourceManager)
            .chain((0..Self::NODES).map(Daemon::NodeManager))
            .collect();
        yarn.iter().chain(&[Daemon::DataNode]).try_for_each(|it| this.spawn(*it))?;
        run(this.java(Daemon::NameNode.class()).args(["-format", "-nonInteractive"]))?;
        this.spawn(Daemon::NameNode)?;
        yarn.iter()
            .chain(&[Daemon::DataNode, Daemon::NameNode])
            .try_for_each(|it| this.wait(*it))?;
        if let Some(kerberos) = &this.kerberos {
            // The user is no superuser, and could not otherwise make a home folder.
            let mut fs = this.tool(Tool::Fs);
            run(fs.env("KRB5CCNAME", kerberos.superuser_cache()?).args(["-chmod", "1777", "/"]))?;
        }
        Ok(this)
    }

    /// Where everything is kept. `NodeManager0/log` is the log of that daemon, for example.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The folder with `core-site.xml`, `hdfs-site.xml` and `yarn-site.xml`.
    pub fn conf_dir(&self) -> PathBuf {
        self.folder().join("conf")
    }

    /// The variables with which a client reaches it.
    pub fn variables(&self) -> Vec<(&'static str, PathBuf)> {
        let mut variables = vec![("HADOOP_CONF_DIR", self.conf_dir())];
        if let Some(it) = &self.kerberos {
            variables.extend([("KRB5_CONFIG", it.configuration()), ("KRB5CCNAME", it.cache())]);
        }
        variables
    }

    /// Its realm, if it has one.
    pub fn kerberos(&self) -> Option<&Kerberos> {
        self.kerberos.as_ref()
    }

    /// The name by which the scheduler knows a node, which is also its address.
    pub fn node_host(&self, index: usize) -> String {
        format!("127.0.0.{}", index + 2)
    }

    /// The index of the active ResourceManager.
    pub fn active(&self) -> usize {
        self.active
    }

    /// `HOST:PORT` of the web server of the active ResourceManager.
    pub fn web_address(&self) -> String {
        self.resource_manager_web_address(self.active)
    }

    /// A command that runs a tool against this cluster.
    pub fn tool(&self, tool: Tool) -> Command {
        let (class, first) = match tool {
            Tool::Application => ("yarn.client.cli.ApplicationCLI", Some("application".to_owned())),
            Tool::Logs => ("yarn.client.cli.LogsCLI", None),
            Tool::RmAdmin => ("yarn.client.cli.RMAdminCLI", None),
            Tool::Fs => ("fs.FsShell", None),
            Tool::DistributedShell => {
                let option = format!("-jar={}", self.jars.join(java::SHELL_JAR).display());
                ("yarn.applications.distributedshell.Client", Some(option))
            }
        };
        let mut command = self.java(class);
        command.args(first);
        command
    }

    /// The process of a daemon, unless it was killed.
    pub fn pid(&self, daemon: Daemon) -> Option<u32> {
        self.daemons.get(&daemon).map(Child::id)
    }

    /// Sends SIGKILL to a daemon. The containers of a NodeManager live on.
    pub fn kill(&mut self, daemon: Daemon) -> Result<()> {
        let mut child =
            self.daemons.remove(&daemon).with_context(|| format!("no {daemon:?} runs"))?;
        child.kill().and_then(|()| child.wait())?;
        Ok(())
    }

    /// Kills a daemon if it runs, starts it again and waits until it serves. A ResourceManager
    /// comes back active, unless there was a failover to the other.
    pub fn restart(&mut self, daemon: Daemon) -> Result<()> {
        if self.daemons.contains_key(&daemon) {
            self.kill(daemon)?;
        }
        self.spawn(daemon)?;
        self.wait(daemon)
    }

    /// Makes the other ResourceManager the active one. This one stands by, unless it was killed.
    pub fn fail_over(&mut self) -> Result<()> {
        let other = Daemon::ResourceManager(1 - self.active);
        ensure!(self.daemons.contains_key(&other), "no {other:?} runs");
        if self.daemons.contains_key(&Daemon::ResourceManager(self.active)) {
            self.administer(&["-transitionToStandby", &format!("rm{}", self.active)])?;
        }
        self.active = 1 - self.active;
        self.wait(other)
    }

    /// Starts to decommission a node, which has an hour for its applications to end.
    pub fn decommission(&self, index: usize) -> Result<()> {
        let mut excluded = File::options().append(true).open(self.folder().join("excluded"))?;
        writeln!(excluded, "{}", self.node_host(index))?;
        self.administer(&["-refreshNodes", "-g", "3600", "-server"])
    }

    fn administer(&self, arguments: &[&str]) -> Result<()> {
        run(self.tool(Tool::RmAdmin).args(arguments))
    }

    fn resource_managers(&self) -> usize {
        1 + usize::from(self.high_availability)
    }

    fn folder_of(&self, daemon: Daemon) -> PathBuf {
        self.folder().join(format!("{daemon:?}").replace(['(', ')'], ""))
    }

    fn spawn(&mut self, daemon: Daemon) -> Result<()> {
        let (mut java, folder) = (self.java(daemon.class()), self.folder_of(daemon));
        match daemon {
            Daemon::ResourceManager(index) => {
                ensure!(index < self.resource_managers(), "there is no {daemon:?}");
                java.arg(format!("-Dyarn.resourcemanager.ha.id=rm{index}"));
            }
            Daemon::NodeManager(index) => {
                ensure!(index < Self::NODES, "there is no {daemon:?}");
                java.args(self.node_settings(index, &folder)).env("JAVA_HOME", java::home()?);
            }
            Daemon::NameNode | Daemon::DataNode => {}
        }
        java.arg(format!("-Dhadoop.tmp.dir={}", folder.display())).env_remove("KRB5CCNAME");
        fs::create_dir_all(&folder)?;
        let _ = fs::rename(folder.join("log"), folder.join("previous-log"));
        let log = File::create(folder.join("log"))?;
        java.current_dir(folder).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        self.daemons.insert(daemon, java.spawn().context("can't start java")?);
        Ok(())
    }

    /// Waits until a daemon serves, and activates the ResourceManager that should be active.
    fn wait(&mut self, daemon: Daemon) -> Result<()> {
        // The log is of this process alone, whereas its peers may still list an earlier one.
        let (line, address, path, wanted) = match daemon {
            Daemon::ResourceManager(index) => {
                let address = self.resource_manager_web_address(index);
                ("", address, "ws/v1/cluster/info", vec!["STARTED".to_owned()])
            }
            Daemon::NodeManager(index) => (
                "Registered with ResourceManager",
                self.web_address(),
                "ws/v1/cluster/nodes?states=RUNNING",
                vec![self.node_id(index)],
            ),
            Daemon::NameNode | Daemon::DataNode => (
                if daemon == Daemon::DataNode { "Successfully sent block report" } else { "" },
                self.name_node_web_address(),
                "jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState",
                ["Operational", "\"NumLiveDataNodes\" : 1", "\"NumStaleStorages\" : 0"]
                    .map(String::from)
                    .into(),
            ),
        };
        let log = self.folder_of(daemon).join("log");
        wait_for(self.daemons.get_mut(&daemon), &log, || {
            fs::read_to_string(&log).is_ok_and(|it| it.contains(line))
                && get(&address, path).is_some_and(|page| wanted.iter().all(|it| page.contains(it)))
        })?;
        if self.high_availability && daemon == Daemon::ResourceManager(self.active) {
            // Without force, the tool insists on hearing from the other, which may be dead.
            self.administer(&[
                "-transitionToActive",
                "--forceactive",
                &format!("rm{}", self.active),
            ])?;
        }
        Ok(())
    }

    /// The processes that work in a folder in which a NodeManager runs containers.
    fn containers(&self) -> Vec<Pid> {
        let folders: Vec<_> = (0..Self::NODES)
            .filter_map(|it| {
                self.folder_of(Daemon::NodeManager(it)).join("local").canonicalize().ok()
            })
            .collect();
        let container = |process: fs::DirEntry| {
            let pid = Pid::from_raw(process.file_name().to_str()?.parse().ok()?)?;
            let folder = fs::read_link(process.path().join("cwd")).ok()?;
            folders.iter().any(|it| folder.starts_with(it)).then_some(pid)
        };
        fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(container).collect()
    }
}

impl Drop for Hadoop {
    fn drop(&mut self) {
        for child in self.daemons.values_mut() {
            let _ = child.kill().and_then(|()| child.wait());
        }
        // A container may fork while the others are being killed.
        let kill = |pid: &Pid| kill_process(*pid, Signal::KILL).is_ok();
        while self.containers().into_iter().filter(kill).count() > 0 {}
    }
}

impl Daemon {
    fn class(self) -> &'static str {
        match self {
            Self::ResourceManager(_) => "yarn.server.resourcemanager.ResourceManager",
            Self::NodeManager(_) => "yarn.server.nodemanager.NodeManager",
            Self::NameNode => "hdfs.server.namenode.NameNode",
            Self::DataNode => "hdfs.server.datanode.DataNode",
        }
    }
}

fn get(address: &str, path: &str) -> Option<String> {
    let (mut socket, mut answer) = (TcpStream::connect(address).ok()?, String::new());
    socket.set_read_timeout(Some(Duration::from_secs(10))).ok()?;
    socket.write_all(format!("GET /{path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    socket.read_to_string(&mut answer).ok().map(|_| answer)
}
