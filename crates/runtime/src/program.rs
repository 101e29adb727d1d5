//! An executable that hosts instances.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use ardea_linux::process::{self, Orphan};
use ardea_plan::{LogicalPlan, Place, Problem};
use serde::{Deserialize, Serialize};

use crate::guest::{Reply, Request};
use crate::{Values, link};

/// How to start a program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    /// The executable.
    pub path: OsString,
    /// Its arguments.
    pub arguments: Vec<OsString>,
    /// What `--set` gave. It travels over the socket, and so stays out of `ps`.
    pub values: Values,
}

impl Program {
    pub(crate) fn spawn(&self, orphan: Orphan) -> io::Result<(Child, UnixStream)> {
        process::spawn(self.command(), orphan)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.args(&self.arguments).stdin(Stdio::null());
        command
    }

    /// Runs a topology's executable as far as its plan. That comes with the mistakes which it can't
    /// show itself, and is missing if they are too bad.
    pub fn describe(&self) -> (Option<LogicalPlan>, Vec<Problem>) {
        self.ask().unwrap_or_else(|error| {
            (None, vec![Place::named(self.path.to_string_lossy()).problem(error.to_string())])
        })
    }

    fn ask(&self) -> io::Result<(Option<LogicalPlan>, Vec<Problem>)> {
        let mut command = self.command();
        // Nothing that it prints on the way is a result.
        command.stdout(io::stderr());
        let (mut child, socket) = process::spawn(command, Orphan::Killed)?;
        let reply = crate::supervisor::outlast(Some(child.id()), &socket, || {
            // A program that doesn't listen gives no reply, which is reported below.
            let _ =
                Request { values: self.values.clone(), work: None }.send(&socket, socket.as_fd());
            link::receive(&socket).next()
        });
        let status = child.wait()?;
        match reply.transpose()? {
            Some(Reply::Plan(plan, problems)) => Ok((plan, problems)),
            _ => Err(io::Error::other(format!(
                "it ended ({status}) without calling `Topology::run`; give it the arguments that \
                 it needs after `--`, or name a .yaml file or an executable built with Ardea"
            ))),
        }
    }
}
