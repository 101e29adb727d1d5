//! An executable that hosts instances.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use ardea_linux::process;
use ardea_plan::{LogicalPlan, Overrides, Packer, PackingPlan, Problem, Problems};
use serde::{Deserialize, Serialize};

use crate::guest::{Reply, Request, Task};
use crate::supervisor::Process;
use crate::{Log, Outline, Values, link};

/// How to start a program.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// The executable.
    pub path: OsString,
    /// Its arguments.
    pub arguments: Vec<OsString>,
    /// What `--set` gave. It travels over the socket, and so stays out of `ps`.
    pub values: Values,
    /// What must be shipped with it. Their paths are its last arguments.
    pub files: Vec<OsString>,
    /// What is added to its environment.
    pub environment: Values,
    /// The executable is on every host already, so it isn't shipped.
    #[serde(default)]
    pub is_installed: bool,
    /// The components that other programs run.
    #[serde(default)]
    pub foreign: Programs,
}

/// By the name of the component that each runs.
pub type Programs = BTreeMap<String, Program>;

/// What a program says that its topology is.
#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// From Rust: the plan, and the programs of its foreign components.
    Plan(Box<Description>, Programs),
    /// From another language.
    Outline(Outline),
}

/// A valid topology, ready to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    /// Its graph.
    pub plan: LogicalPlan,
    /// Its containers.
    pub packing: PackingPlan,
}

impl Description {
    /// Checks and packs a plan, which comes with the mistakes that it can't show itself.
    pub fn new(
        (mut plan, problems): (LogicalPlan, Vec<Problem>),
        overrides: &Overrides,
        packer: Option<&dyn Packer>,
    ) -> Result<Self, Problems> {
        plan.bootstrap_tables();
        Problems::check([problems, overrides.apply(&mut plan), plan.problems()].concat())?;
        Ok(Self { packing: plan.pack(packer.unwrap_or(&plan.packing.strategy), &[])?, plan })
    }
}

impl Program {
    /// This executable, in one of its roles.
    pub fn own(role: &str) -> Self {
        let path = std::env::current_exe().unwrap_or_else(|_| "ardea".into()).into();
        Self { path, arguments: vec![role.into()], ..Self::default() }
    }

    /// The Python that `ARDEA_PYTHON` names, or else the one beside this executable, or else the usual one.
    pub fn python(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let beside = std::env::current_exe().ok().map(|it| it.with_file_name("python3"));
        let path =
            std::env::var_os("ARDEA_PYTHON").or(beside.filter(|it| it.exists()).map(Into::into));
        let arguments = arguments.into_iter().map(Into::into).collect();
        Self { path: path.unwrap_or("python3".into()), arguments, ..Self::default() }
    }

    /// Has `ship` copy each file that it and its foreign programs need, once, and takes the paths that it returns.
    pub fn relocate(
        &mut self,
        mut ship: impl FnMut(&OsString) -> anyhow::Result<OsString>,
    ) -> anyhow::Result<()> {
        let (mut shipped, mut left) = (BTreeMap::new(), vec![self]);
        while let Some(Self { path, files, is_installed, foreign, .. }) = left.pop() {
            for path in (!*is_installed).then_some(path).into_iter().chain(files) {
                if !shipped.contains_key(path) {
                    shipped.insert(path.clone(), ship(path)?);
                }
                *path = shipped[path].clone();
            }
            left.extend(foreign.values_mut());
        }
        Ok(())
    }

    /// Relocates it to other hosts, which have the executable `ardea` at `there`. `copy` gets each other file, and a name for it.
    pub fn export(
        &mut self,
        ardea: &OsStr,
        there: &str,
        mut copy: impl FnMut(&Path, &str) -> anyhow::Result<OsString>,
    ) -> anyhow::Result<()> {
        let mut files = 0;
        self.relocate(|path| {
            if path == ardea {
                return Ok(there.into());
            }
            // Java wants that ending.
            let is_jar =
                Path::new(path).extension().is_some_and(|it| it.eq_ignore_ascii_case("jar"));
            let name = format!("file-{files}{}", if is_jar { ".jar" } else { "" });
            files += 1;
            copy(Path::new(path), &name)
        })
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        // Huge pages under a large heap spare faults when state is loaded, and misses of the TLB after that.
        let tunables = std::env::var_os("GLIBC_TUNABLES");
        command.env("GLIBC_TUNABLES", tunables.unwrap_or("glibc.malloc.hugetlb=1".into()));
        command
            .args(&self.arguments)
            .args(&self.files)
            .envs(&self.environment)
            .stdin(Stdio::null());
        command
    }

    /// Without a log, it writes where this process does.
    pub(crate) fn spawn(&self, log: Option<&Log>, patience: Duration) -> io::Result<Process> {
        let mut command = self.command();
        if let Some(log) = log {
            command.stderr(log.open()?).stdout(if log.stdout {
                log.open()?.into()
            } else {
                Stdio::inherit()
            });
        }
        let explain = |it: io::Error| {
            let cure = if self.is_installed && it.kind() == io::ErrorKind::NotFound {
                "; install it on every host, or name another Python with `--python` or `--python-env`"
            } else {
                ""
            };
            io::Error::other(format!("`{}`: {it}{cure}", self.path.display()))
        };
        Process::watch(process::spawn(command).map_err(explain)?, patience)
    }

    /// Starts it as a process that runs an instance for each socket that it is sent.
    pub(crate) fn share(&self, log: Log, patience: Duration) -> io::Result<Process> {
        let process = self.spawn(Some(&log), patience)?;
        Request { values: self.values.clone(), log: Some(log), task: Task::Share }
            .send(&process.socket, process.socket.as_fd())?;
        // It must have read all of that before a socket follows.
        link::receive::<Reply>(&process.socket)
            .next()
            .ok_or_else(|| io::Error::other(process.death.wait().clone()))??;
        Ok(process)
    }

    /// Runs a topology's program as far as its plan. `cure` says what to do if it ends before that.
    pub fn ask(&self, overrides: Overrides, cure: &str) -> io::Result<Result<Answer, Problems>> {
        let mut command = self.command();
        // Nothing that it prints on the way is a result.
        command.stdout(io::stderr());
        let Process { socket, death, .. } =
            Process::watch(process::spawn(command)?, Duration::MAX)?;
        // A program that doesn't listen gives no reply, which is reported below.
        let _ = Request { values: self.values.clone(), log: None, task: Task::Describe(overrides) }
            .send(&socket, socket.as_fd());
        match link::receive(&socket).next().transpose()? {
            Some(Reply::Answer(answer)) => Ok(answer),
            _ => Err(io::Error::other(format!(
                "{} without running a topology; {cure}",
                death.wait()
            ))),
        }
    }
}
