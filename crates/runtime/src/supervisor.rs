//! Starts one instance, as a process or a thread, and finds out how it ended.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::thread;

use ardea_instance::hosting::Assignment;
use ardea_linux::process::{self, Orphan};
use ardea_plan::Position;
use ardea_transport::Arena;

use crate::guest::{Reply, Request};
use crate::{Host, Parent, Program, Values, link};

/// As much as a main thread usually has, so that code behaves alike in both kinds of instance.
const STACK: usize = 8 << 20;

/// What instances run in.
pub enum Launcher {
    Threads(Host),
    Processes(Program),
}

/// What is heard of a running instance.
pub enum News {
    Positions(Vec<(usize, Position)>),
    /// It no longer touches shared memory. This was its last word.
    Gone(Option<Reply>),
}

impl Launcher {
    /// Starts an instance, and returns its process if it has one. The kernel kills that when the
    /// calling thread ends.
    pub fn start(
        &self,
        assignment: Assignment,
        arena: Arc<Arena>,
        tell: impl Fn(News) + Send + 'static,
    ) -> io::Result<Option<Child>> {
        let (child, socket, values) = match self {
            Self::Processes(program) => {
                let (child, socket) = program.spawn(Orphan::Killed)?;
                (Some(child), socket, program.values.clone())
            }
            Self::Threads(host) => {
                let ((ours, theirs), host) = (UnixStream::pair()?, host.clone());
                let thread =
                    thread::Builder::new().name(assignment.plan.label(assignment.instance));
                thread.stack_size(STACK).spawn(move || Parent::hear(theirs)?.work(&host))?;
                (None, ours, Values::new())
            }
        };
        let request = Request { values, work: Some((assignment, arena.boards().len())) };
        let pid = child.as_ref().map(Child::id);
        thread::Builder::new().spawn(move || {
            let last_word = outlast(pid, &socket, || {
                // An instance that dies before it listens is reported as any other.
                let _ = request.send(&socket, arena.file());
                drop(request);
                link::receive(&socket).find_map(|reply| match reply {
                    Ok(Reply::Positions(positions)) => {
                        tell(News::Positions(positions));
                        None
                    }
                    Ok(last) => Some(last),
                    Err(error) => Some(Reply::Failed { cause: error.to_string(), fatal: true }),
                })
            });
            tell(News::Gone(last_word));
        })?;
        Ok(child)
    }
}

/// Talks to a child until it is dead, with all that it started. It is left to be reaped.
pub fn outlast<T>(pid: Option<u32>, socket: &UnixStream, talk: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        if let Some(pid) = pid {
            scope.spawn(move || {
                process::wait_for_exit(pid);
                process::kill_group(pid);
                // A descendant outside the group may still hold the other end.
                let _ = socket.shutdown(Shutdown::Both);
            });
        }
        talk()
    })
}

/// Reaps a dead child, and says why it died.
pub fn reap(mut child: Child) -> String {
    let status = child.wait();
    process::reap_group(child.id());
    status.map_or_else(|error| error.to_string(), explain)
}

fn explain(status: ExitStatus) -> String {
    match (status.signal(), status.code()) {
        (_, Some(code)) => format!("its process exited with status {code}"),
        (Some(6), _) => "its process aborted (SIGABRT)".to_owned(),
        (Some(9), _) => {
            "its process was killed (SIGKILL), by hand or for lack of memory".to_owned()
        }
        _ => format!("its process ended with {status}"),
    }
}
