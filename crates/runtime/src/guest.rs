//! The side of a program that Ardea has started, to learn its plan or to run one instance.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};

use ardea_instance::Fatal;
use ardea_instance::hosting::{Assignment, Link, Stopped, Wiring, Word};
use ardea_linux::process;
use ardea_plan::{Guarantee, Overrides, Problems};
use ardea_state::Preload;
use ardea_transport::Arena;
use serde::{Deserialize, Serialize};

use crate::{Answer, Log, link};

/// As much as a main thread usually has, so that code behaves alike in both kinds of instance.
const STACK: usize = 8 << 20;

/// Runs whichever instance it is given, to its end.
pub type Host = Arc<dyn Fn(Wiring) -> anyhow::Result<()> + Send + Sync>;

/// What `--set` gave, by name.
pub type Values = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub values: Values,
    /// The log that the process has been given.
    pub log: Option<Log>,
    pub task: Task,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    Describe(Overrides),
    /// Run this instance, in an arena with this many boards.
    Work(Box<Assignment>, usize),
    /// Run a thread for each socket that comes.
    Share,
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
    Answer(Result<Answer, Problems>),
    Sharing,
    Word(Word),
    /// The attempt is over. The answer is the next, or none.
    Rewound,
    /// The answer is what there is to preload.
    WantsPreload,
    /// The instance has finished, or stopped when told to.
    Ended,
    Failed {
        cause: String,
        fatal: bool,
    },
}

thread_local! {
    /// On an instance's thread, what its last panic said and where, or nothing.
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Runs the instance that comes over a socket, on a new thread.
pub(crate) fn spawn_instance(socket: UnixStream, host: Host, name: &str) -> io::Result<()> {
    let thread = std::thread::Builder::new().name(name.to_owned()).stack_size(STACK);
    thread.spawn(move || Parent::hear(socket)?.work(&host)).map(drop)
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

    fn hear(socket: UnixStream) -> io::Result<Self> {
        link::greet(&socket)?;
        let file = process::receive_file(&socket)?;
        let request = link::receive(&socket).next().ok_or(io::ErrorKind::UnexpectedEof)??;
        Ok(Self { socket, file, request })
    }

    /// What `--set` gave.
    pub fn values(&self) -> &Values {
        &self.request.values
    }

    /// If it wants the plan and not an instance, what the command line changes in that.
    pub fn overrides(&self) -> Option<&Overrides> {
        if let Task::Describe(overrides) = &self.request.task { Some(overrides) } else { None }
    }

    /// Answers with the plan or its mistakes, and ends the process.
    pub fn describe(self, answer: Result<Answer, Problems>) -> ! {
        let sent = link::send(&self.socket, &Reply::Answer(answer));
        std::process::exit(sent.is_err().into())
    }

    /// Runs the instances that it asks for, and ends the process.
    pub fn serve(mut self, host: &Host) -> ! {
        self.request.log.take().into_iter().for_each(Log::keep);
        // The parent reports a panic, so it isn't printed unless that would lose something.
        if cfg!(panic = "unwind") && std::env::var_os("RUST_BACKTRACE").is_none_or(|it| it == "0") {
            let print = panic::take_hook();
            panic::set_hook(Box::new(move |info| match PANIC.take() {
                Some(_) => PANIC.set(Some(info.to_string().replacen(":\n", ": ", 1))),
                None => print(info),
            }));
        }
        std::process::exit(self.work(host).is_err().into())
    }

    fn work(self, host: &Host) -> io::Result<()> {
        let Self { socket, file, request } = self;
        let Task::Work(assignment, boards) = request.task else {
            link::send(&socket, &Reply::Sharing)?;
            loop {
                spawn_instance(process::receive_file(&socket)?.into(), host.clone(), "instance")?;
            }
        };
        process::set_name(&assignment.plan.label(assignment.instance));
        PANIC.set(Some(String::new()));
        let waits = assignment.plan.guarantee() == Guarantee::AtMostOnce;
        let link =
            Arc::new(Line { socket, writing: Mutex::new(()), asking: Mutex::new(()), waits });
        let arena = Arena::open(file, boards)?;
        let wiring =
            Wiring { assignment: *assignment, arena, link: link.clone(), choosers: HashMap::new() };
        let reply = match panic::catch_unwind(AssertUnwindSafe(|| host(wiring))) {
            Ok(Ok(())) => Reply::Ended,
            Ok(Err(error)) if error.is::<Stopped>() => Reply::Ended,
            Ok(Err(error)) => {
                Reply::Failed { cause: format!("{error:#}"), fatal: error.is::<Fatal>() }
            }
            Err(payload) => {
                let text = payload.downcast_ref::<String>().map(String::as_str);
                let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or_default();
                let cause = PANIC
                    .take()
                    .filter(|it| !it.is_empty())
                    .unwrap_or_else(|| format!("panicked: {text}"));
                Reply::Failed { cause, fatal: false }
            }
        };
        link.send(&reply)
    }
}

struct Line {
    socket: UnixStream,
    writing: Mutex<()>,
    /// Held from a question to its answer, which doesn't keep other threads from telling something.
    asking: Mutex<()>,
    /// Positions are confirmed with a byte.
    waits: bool,
}

impl Line {
    fn send(&self, reply: &Reply) -> io::Result<()> {
        let _turn = self.writing.lock();
        link::send(&self.socket, reply)
    }

    fn ask<T: serde::de::DeserializeOwned>(&self, question: &Reply) -> Option<T> {
        let _turn = self.asking.lock();
        self.send(question).ok()?;
        link::receive(&self.socket).next()?.ok()?
    }
}

impl Link for Line {
    fn tell(&self, word: Word) -> io::Result<()> {
        let waits = self.waits && matches!(word, Word::Positions(_));
        self.send(&Reply::Word(word))?;
        if waits { (&self.socket).read_exact(&mut [0]) } else { Ok(()) }
    }

    fn next_attempt(&self) -> Option<Assignment> {
        self.ask(&Reply::Rewound)
    }

    fn preload(&self) -> Option<Preload> {
        self.ask(&Reply::WantsPreload)
    }
}
