//! The side of a program that Ardea has started, to learn its plan or to run one instance.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use ardea_instance::Fatal;
use ardea_instance::hosting::{Assignment, Stopped, Wiring};
use ardea_linux::process;
use ardea_plan::{LogicalPlan, Position, Problem};
use ardea_transport::Arena;
use serde::{Deserialize, Serialize};

use crate::link;

/// Runs whichever instance it is given, to its end.
pub type Host = Arc<dyn Fn(Wiring) -> anyhow::Result<()> + Send + Sync>;

/// What `--set` gave, by name.
pub type Values = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub values: Values,
    /// The instance to run, and the number of boards in the arena. With none, the plan is wanted.
    pub work: Option<(Assignment, usize)>,
}

impl Request {
    /// Sends it after a file, which is the arena if there is work.
    pub(crate) fn send(&self, socket: &UnixStream, file: BorrowedFd<'_>) -> io::Result<()> {
        process::send_file(socket, file)?;
        link::greet(socket)?;
        link::send(socket, self)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Plan(Option<LogicalPlan>, Vec<Problem>),
    Positions(Vec<(usize, Position)>),
    Finished,
    Stopped,
    Failed { cause: String, fatal: bool },
}

thread_local! {
    /// What this thread's last panic said, and where.
    static PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

/// The process or thread that started this one, and what it asked for.
pub struct Parent {
    socket: UnixStream,
    file: OwnedFd,
    request: Request,
}

impl Parent {
    /// Finds the parent, if Ardea started this process. Only the first call does.
    pub fn find() -> Option<Self> {
        // The parent has the same error, or is gone.
        Some(Self::hear(process::parent_socket()?).unwrap_or_else(|_| std::process::exit(2)))
    }

    pub(crate) fn hear(socket: UnixStream) -> io::Result<Self> {
        link::greet(&socket)?;
        let file = process::receive_file(&socket)?;
        let request = link::receive(&socket).next().ok_or(io::ErrorKind::UnexpectedEof)??;
        Ok(Self { socket, file, request })
    }

    /// What `--set` gave.
    pub fn values(&self) -> &Values {
        &self.request.values
    }

    /// Whether it wants the plan, and not an instance.
    pub fn wants_plan(&self) -> bool {
        self.request.work.is_none()
    }

    /// Answers with the plan, if there is one, and the mistakes that the plan itself can't show.
    /// Then it ends the process.
    pub fn describe(self, plan: Option<LogicalPlan>, problems: Vec<Problem>) -> ! {
        let sent = link::send(&self.socket, &Reply::Plan(plan, problems));
        std::process::exit(sent.is_err().into())
    }

    /// Runs the instance that it asked for, and ends the process.
    pub fn serve(self, host: &Host) -> ! {
        // The parent reports a panic, so it isn't printed unless that would lose something.
        if cfg!(panic = "unwind") && std::env::var_os("RUST_BACKTRACE").is_none_or(|it| it == "0") {
            let (print, instance) = (panic::take_hook(), std::thread::current().id());
            panic::set_hook(Box::new(move |info| match std::thread::current().id() == instance {
                true => PANIC.set(Some(info.to_string().replacen(":\n", ": ", 1))),
                false => print(info),
            }));
        }
        std::process::exit(self.work(host).is_err().into())
    }

    pub(crate) fn work(self, host: &Host) -> io::Result<()> {
        let Self { socket, file, request } = self;
        let (assignment, boards) = request.work.ok_or(io::ErrorKind::InvalidInput)?;
        process::set_name(&assignment.plan.label(assignment.instance));
        let reports = socket.try_clone()?;
        let reporter = Box::new(move |it| link::send(&reports, &Reply::Positions(it)));
        let arena = Arena::open(file, boards)?;
        let wiring = Wiring { assignment, arena, reporter, choosers: HashMap::new() };
        let reply = match panic::catch_unwind(AssertUnwindSafe(|| host(wiring))) {
            Ok(Ok(())) => Reply::Finished,
            Ok(Err(error)) if error.is::<Stopped>() => Reply::Stopped,
            Ok(Err(error)) => {
                Reply::Failed { cause: format!("{error:#}"), fatal: error.is::<Fatal>() }
            }
            Err(payload) => {
                let text = payload.downcast_ref::<String>().map(String::as_str);
                let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or_default();
                let cause = PANIC.take().unwrap_or_else(|| format!("panicked: {text}"));
                Reply::Failed { cause, fatal: false }
            }
        };
        link::send(&socket, &reply)
    }
}
