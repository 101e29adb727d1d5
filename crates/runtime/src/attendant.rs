//! The stream manager's end of the line to one instance. It fetches each attempt's files before the
//! instance begins it, and uploads each snapshot's before the master hears of it.

use std::collections::HashSet;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use ardea_instance::hosting::{Assignment, Word};
use ardea_plan::Guarantee;
use ardea_state::{Preload, Snapshot, parse_file_name};
use ardea_transport::{Arena, Board, Order, Shared};

use crate::guest::{Reply, Request};
use crate::member::Wanted;
use crate::supervisor::News;
use crate::{Store, link};

const RETRY: Duration = Duration::from_millis(500);

pub struct Attendant {
    pub tell: Box<dyn Fn(News) + Send>,
    store: Arc<dyn Store>,
    board: Shared<Board>,
    wanted: Wanted,
    folder: PathBuf,
    /// The instance waits until its positions are recorded.
    waits: bool,
    first: Snapshot,
    /// The files of the last snapshot, which the store has.
    stored: HashSet<String>,
}

impl Attendant {
    pub fn new(
        assignment: &Assignment,
        store: Arc<dyn Store>,
        (board, wanted): (Shared<Board>, Wanted),
        tell: Box<dyn Fn(News) + Send>,
    ) -> Self {
        let (folder, first) =
            (assignment.folder.clone().into(), assignment.attempt.snapshot.clone());
        let waits = assignment.plan.guarantee() == Guarantee::AtMostOnce;
        Self { tell, store, board, wanted, folder, waits, first, stored: HashSet::new() }
    }

    /// Sends the request, and serves the instance until its last word, if it has one.
    pub fn serve(
        &mut self,
        socket: &Arc<UnixStream>,
        request: Request,
        arena: &Arena,
    ) -> Option<Reply> {
        let first = std::mem::take(&mut self.first);
        if let Some(failure) = self.fetch(&first) {
            return Some(failure);
        }
        // An instance that dies before it listens is reported as any other.
        let _ = request.send(socket, arena.file());
        drop(request);
        link::receive(socket).find_map(|reply| match reply {
            Ok(Reply::Word(word)) => {
                let socket = socket.clone();
                let confirm: Box<dyn FnOnce() + Send> =
                    Box::new(move || drop((&*socket).write_all(&[0])));
                if !matches!(&word, Word::Snapshot(checkpoint, it) if !self.upload(*checkpoint, it))
                {
                    let waits = self.waits && matches!(word, Word::Positions(_));
                    (self.tell)(News::Word(word, waits.then_some(confirm)));
                }
                None
            }
            Ok(Reply::Rewound) => {
                let (sender, attempts) = mpsc::channel();
                (self.tell)(News::Rewound(sender));
                let attempt = attempts.recv().ok();
                let failure = attempt.as_ref().and_then(|it| self.fetch(&it.attempt.snapshot));
                let _ = link::greet(socket)
                    .and_then(|()| link::send(socket, &attempt.filter(|_| failure.is_none())));
                failure
            }
            Ok(Reply::WantsPreload) => {
                let _ = link::greet(socket).and_then(|()| link::send(socket, &self.wanted()));
                None
            }
            Ok(last) => Some(last),
            Err(error) => Some(Reply::Failed { cause: error.to_string(), fatal: true }),
        })
    }

    fn wanted(&self) -> Option<Preload> {
        self.wanted.lock().expect("no panic under this lock").clone()
    }

    /// Lets go of copies of files, but for those that are to be preloaded.
    fn evict(&self, is_unneeded: impl Fn(&str) -> bool) {
        let wanted = self.wanted().map(|it| it.files).unwrap_or_default();
        self.store.evict(&self.folder, &|name| {
            is_unneeded(name) && wanted.iter().all(|it| it.name != name)
        });
    }

    /// Tries until the store answers, or the attempt is over.
    fn insist<T>(&self, attempt: impl Fn() -> Result<T>) -> Option<T> {
        let mut is_blocked = false;
        loop {
            let outcome = attempt().map_err(|error| format!("{error:#}"));
            if std::mem::replace(&mut is_blocked, outcome.is_err()) || is_blocked {
                (self.tell)(News::Word(Word::Blocked(outcome.as_ref().err().cloned()), None));
            }
            if outcome.is_ok() || self.board.has(Order::Stop) {
                return outcome.ok();
            }
            std::thread::sleep(RETRY);
        }
    }

    /// It returns why the instance can't begin, if it can't.
    fn fetch(&mut self, snapshot: &Snapshot) -> Option<Reply> {
        self.stored = snapshot.files().cloned().collect();
        self.evict(|name| !self.stored.contains(name));
        snapshot.files().find_map(|name| {
            let (cause, fatal) = match self.insist(|| self.store.download(&self.folder, name)) {
                Some(true) => return None,
                Some(false) => {
                    (format!("the checkpoint file `{name}` is missing from the store"), true)
                }
                None => ("its attempt ended before the store could be reached".to_owned(), false),
            };
            Some(Reply::Failed { cause, fatal })
        })
    }

    fn upload(&mut self, checkpoint: u64, snapshot: &Snapshot) -> bool {
        let names = snapshot.files().map(String::as_str);
        let new = Vec::from_iter(names.filter(|&it| !self.stored.contains(it)));
        if new.is_empty() && self.stored.len() == snapshot.files().count() {
            return true;
        }
        let uploaded = self.insist(|| self.store.upload(&self.folder, &new)).is_some();
        if uploaded {
            // The snapshot before stays too, since a rewind may go back to it.
            let before = std::mem::replace(&mut self.stored, snapshot.files().cloned().collect());
            self.evict(|name| {
                let is_used = self.stored.contains(name)
                    || before.contains(name)
                    || snapshot.merging.iter().any(|it| it == name);
                !is_used && parse_file_name(name).is_some_and(|it| it.0 <= checkpoint)
            });
        }
        uploaded
    }
}
