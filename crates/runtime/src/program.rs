//! An executable that hosts instances.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::time::Duration;

use ardea_linux::process;
use ardea_plan::{LogicalPlan, Overrides, Packer, PackingPlan, Place, Problem, Problems};
use serde::{Deserialize, Serialize};

use crate::guest::{Reply, Request, Task};
use crate::supervisor::Process;
use crate::{Log, Values, link};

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
    fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command
            .args(&self.arguments)
            .args(&self.files)
            .envs(&self.environment)
            .stdin(Stdio::null());
        command
    }

    pub(crate) fn spawn(&self, log: &Log, patience: Duration) -> io::Result<Process> {
        let mut command = self.command();
        command.stderr(log.open()?).stdout(if log.stdout {
            log.open()?.into()
        } else {
            Stdio::inherit()
        });
        Process::watch(process::spawn(command)?, patience)
    }

    /// Starts it as a process that runs an instance for each socket that it is sent.
    pub(crate) fn share(&self, log: Log, patience: Duration) -> io::Result<Process> {
        let process = self.spawn(&log, patience)?;
        Request { values: self.values.clone(), log: Some(log), task: Task::Share }
            .send(&process.socket, process.socket.as_fd())?;
        // It must have read all of that before a socket follows.
        link::receive::<Reply>(&process.socket)
            .next()
            .ok_or_else(|| io::Error::other(process.death.wait().clone()))??;
        Ok(process)
    }

    /// Runs a topology's executable as far as its plan.
    pub fn describe(&self, overrides: Overrides) -> Result<Description, Problems> {
        let place = Place::named(self.path.to_string_lossy());
        self.ask(overrides).map_err(|error| place.problem(error.to_string()))?
    }

    fn ask(&self, overrides: Overrides) -> io::Result<Result<Description, Problems>> {
        let mut command = self.command();
        // Nothing that it prints on the way is a result.
        command.stdout(io::stderr());
        let Process { socket, death, .. } =
            Process::watch(process::spawn(command)?, Duration::MAX)?;
        // A program that doesn't listen gives no reply, which is reported below.
        let _ = Request { values: self.values.clone(), log: None, task: Task::Describe(overrides) }
            .send(&socket, socket.as_fd());
        match link::receive(&socket).next().transpose()? {
            Some(Reply::Plan(description)) => Ok(*description),
            _ => Err(io::Error::other(format!(
                "{} without calling `Topology::run`; give it the arguments that it needs after \
                 `--`, or name a .yaml file or an executable built with Ardea",
                death.wait()
            ))),
        }
    }
}
