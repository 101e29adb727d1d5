//! Starts one instance, as a process or a thread, and finds out how it ended.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use ardea_instance::hosting::{Assignment, Word};
use ardea_linux::{memory, process};
use ardea_master::Crash;
use ardea_plan::{InstanceId, LogicalPlan, Resources};
use ardea_transport::Arena;

use crate::attendant::Attendant;
use crate::guest::{Reply, Request, Task, spawn_instance};
use crate::member::Wanted;
use crate::{Host, Log, Program, Programs, Store, Values};

/// What starts a container's instances.
pub struct Launcher {
    kind: Kind,
    pub(crate) store: Arc<dyn Store>,
    /// The scheduler kills a container that takes more memory than its instances have declared.
    pub is_confined: bool,
}

enum Kind {
    /// But for the components that other programs run.
    Threads(Host, Programs),
    /// With the folder of their logs, the container's id, and the process that they share, if they do.
    Processes(Program, Log, usize, Option<Process>),
}

/// A child, which the kernel kills when the thread that started it ends.
#[derive(Clone)]
pub struct Process {
    pid: u32,
    pub socket: Arc<UnixStream>,
    /// Why it died, once it is dead with all that it started.
    pub death: Arc<OnceLock<String>>,
    /// Why it has been killed.
    sentence: Arc<OnceLock<String>>,
}

/// What is heard of a running instance.
pub enum News {
    /// Something that it says. If it waits until that is recorded, this tells it so.
    Word(Word, Option<Box<dyn FnOnce() + Send>>),
    /// It has left its attempt, and takes the next from here. It ends if this is dropped.
    Rewound(Sender<Assignment>),
    /// It no longer touches shared memory.
    Gone(Option<Crash>),
}

impl Process {
    /// One that is frozen for `patience` is killed.
    pub fn watch((mut child, socket): (Child, UnixStream), patience: Duration) -> io::Result<Self> {
        let (death, sentence) = Default::default();
        let this = Self { pid: child.id(), socket: Arc::new(socket), death, sentence };
        let Self { pid, socket, death, sentence } = this.clone();
        thread::Builder::new().spawn(move || {
            let ended = process::wait_for_exit(pid, patience);
            process::kill_group(pid);
            let cause = child.wait().map_or_else(|error| error.to_string(), explain);
            let cause = sentence.get().cloned().unwrap_or(cause);
            death.get_or_init(|| {
                if ended { cause } else { format!("its process was frozen for {patience:?}") }
            });
            // A descendant outside the group may still hold the other end.
            socket.shutdown(Shutdown::Both)
        })?;
        Ok(this)
    }
}

impl Launcher {
    pub(crate) fn threads(host: Host, foreign: Programs, store: Arc<dyn Store>) -> Self {
        Self { kind: Kind::Threads(host, foreign), store, is_confined: false }
    }

    /// Runs a container's instances in this program, with their logs in this folder.
    pub fn processes(program: Program, logs: Log, container: usize, store: Arc<dyn Store>) -> Self {
        Self { kind: Kind::Processes(program, logs, container, None), store, is_confined: false }
    }

    /// Whether each instance has a process to itself.
    pub(crate) fn isolates(&self, plan: &LogicalPlan) -> bool {
        matches!(self.kind, Kind::Processes(..)) && !plan.packing.shared_process
    }

    /// The folder of an instance's checkpoint files. During a change, another container may have one of that label.
    pub(crate) fn folder(&self, label: &str) -> std::path::PathBuf {
        let container = if let Kind::Processes(_, _, id, _) = self.kind { id } else { 0 };
        self.store.folder(&format!("{label}.{container}"))
    }

    /// The bytes that the process of one of a container's instances may take.
    pub(crate) fn memory<'a>(
        &self,
        plan: &LogicalPlan,
        own: InstanceId,
        all: impl Iterator<Item = &'a InstanceId>,
    ) -> u64 {
        let declared = |it: &InstanceId| plan.components[it.component].resources.memory;
        match (self.isolates(plan), self.is_confined) {
            (true, true) => declared(&own),
            (true, false) if declared(&own) != Resources::default().memory => declared(&own),
            (false, true) => all.map(declared).sum(),
            _ => memory::capacity(),
        }
    }

    /// Starts an instance, and returns the id of the process that it is in.
    pub(crate) fn start(
        &mut self,
        assignment: Assignment,
        (arena, wanted): (Arc<Arena>, Wanted),
        tell: Box<dyn Fn(News) + Send>,
    ) -> io::Result<u32> {
        let (Kind::Threads(_, foreign) | Kind::Processes(Program { foreign, .. }, ..)) = &self.kind;
        let foreign =
            foreign.get(&assignment.plan.components[assignment.instance.component].name).cloned();
        let label = assignment.plan.label(assignment.instance);
        let shared = assignment.plan.packing.shared_process && foreign.is_none();
        let mut attendant = Attendant::new(
            &assignment,
            self.store.clone(),
            (arena.boards()[assignment.board].clone(), wanted),
            tell,
        );
        let (patience, is_storm) =
            (assignment.plan.settings.heartbeat_timeout, assignment.plan.is_storm());
        let mut request = Request {
            values: Values::new(),
            log: None,
            task: Task::Work(Box::new(assignment), arena.boards().len()),
        };
        let mut alone = |program: &Program, logs: Option<&Log>| {
            (request.log, request.values) =
                (logs.map(|it| it.named(&label)), program.values.clone());
            program.spawn(request.log.as_ref(), patience).map(|it| (it.socket.clone(), Some(it)))
        };
        let (socket, process) = match &mut self.kind {
            Kind::Threads(..) if let Some(program) = &foreign => alone(program, None)?,
            Kind::Threads(host, _) => {
                let (ours, theirs) = UnixStream::pair()?;
                spawn_instance(theirs, host.clone(), &label)?;
                (Arc::new(ours), None)
            }
            Kind::Processes(program, logs, container, process) if shared => {
                let process = match process.take().filter(|it| it.death.get().is_none()) {
                    Some(living) => process.insert(living),
                    None => process.insert(program.share(
                        logs.named(&format!("container-{container}.instances")),
                        patience,
                    )?),
                };
                let (ours, theirs) = UnixStream::pair()?;
                process::send_file(&process.socket, theirs.as_fd())?;
                (Arc::new(ours), Some(process.clone()))
            }
            Kind::Processes(own, logs, ..) => alone(foreign.as_ref().unwrap_or(own), Some(logs))?,
        };
        let pid = process.as_ref().map_or(std::process::id(), |it| it.pid);
        thread::Builder::new().spawn(move || {
            let mut last_word = attendant.serve(&socket, request, &arena);
            if last_word.is_some() {
                let _ = socket.shutdown(Shutdown::Both);
            }
            // The threads that a failed task has left behind end only with its JVM.
            if let (Some(Reply::Failed { cause, .. }), Some(it), true) =
                (&mut last_word, &process, is_storm)
            {
                it.sentence.get_or_init(|| format!("in {label}, {cause}"));
                it.death.get().is_none().then(|| process::kill_group(it.pid));
                cause.clone_from(it.death.wait());
            }
            let death = process
                .filter(|_| !shared || last_word.is_none())
                .map(|it| it.death.wait().clone());
            (attendant.tell)(News::Gone(match last_word {
                Some(Reply::Ended) => None,
                Some(Reply::Failed { cause, fatal }) => {
                    Some(Crash { cause, fatal, ..Crash::default() })
                }
                _ => Some(Crash {
                    cause: death.unwrap_or_else(|| "its thread ended".to_owned()),
                    ..Crash::default()
                }),
            }));
        })?;
        Ok(pid)
    }
}

/// The cause of a kill that nothing else explains.
pub(crate) const KILLED: &str = "its process was killed (SIGKILL), by hand or for lack of memory";

/// Why a process died, in words.
pub fn explain(status: ExitStatus) -> String {
    match (status.signal(), status.code()) {
        (_, Some(127)) => {
            "its process exited with status 127 (its host may lack a library or a program, which its log names; install that there, or link statically)".to_owned()
        }
        (_, Some(code)) => format!("its process exited with status {code}"),
        (Some(6), _) => "its process aborted (SIGABRT)".to_owned(),
        (Some(9), _) if memory::has_run_out() => {
            "its process was killed, since its container ran out of memory; raise the `memory` of its components".to_owned()
        }
        (Some(9), _) => KILLED.to_owned(),
        _ => format!("its process ended with {status}"),
    }
}
