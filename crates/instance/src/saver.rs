//! Writes an instance's checkpoint files on a thread of its own, and reports each snapshot once
//! they are whole.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use ardea_state::{Chain, Changes, Snapshot, file, file_name};
use ardea_transport::{Board, Order, Shared};

use crate::Fatal;
use crate::instance::Stopped;
use crate::wiring::{Link, Wiring, Word};

/// Output and dead letters go to a file when they have this many bytes, or else at a checkpoint.
pub const SPILL: usize = 8 << 20;
const RETRY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub enum Kind {
    State { whole: bool },
    Letters,
    Output,
}

enum Job {
    File(String, Kind, Changes),
    Snapshot(u64, Box<Snapshot>),
}

pub struct Saver {
    jobs: Option<SyncSender<Job>>,
    thread: Option<JoinHandle<Result<()>>>,
    is_blocked: Arc<AtomicBool>,
    pub folder: PathBuf,
    /// The last checkpoint that it took part in, or else the attempt.
    pub last: u64,
    owner: (String, usize),
    files: u64,
}

impl Saver {
    pub fn start(wiring: &Wiring) -> Result<Self> {
        let (attempt, folder) =
            (&wiring.assignment.attempt, PathBuf::from(&wiring.assignment.folder));
        let ((jobs, queue), is_blocked) = (mpsc::sync_channel(4), Arc::<AtomicBool>::default());
        let chains = [&attempt.snapshot.state, &attempt.snapshot.letters]
            .map(|it| Chain::new(&folder, it.clone()));
        let (board, link) = (wiring.board(), wiring.link.clone());
        let writer = Writer { folder: folder.clone(), board, link, is_blocked: is_blocked.clone() };
        let thread = thread::Builder::new().name("checkpoints".to_owned()).spawn(move || {
            let ended = writer.serve(queue, chains);
            writer.board.give(Order::Checkpoint);
            ended
        })?;
        let owner = (wiring.component().name.clone(), wiring.assignment.instance.index);
        Ok(Self {
            jobs: Some(jobs),
            thread: Some(thread),
            is_blocked,
            folder,
            last: attempt.number,
            owner,
            files: 0,
        })
    }

    /// Has a file written for the next checkpoint, and returns its name.
    pub fn write(&mut self, kind: Kind, changes: Changes) -> Result<String> {
        let ending = match kind {
            Kind::State { .. } => "state",
            Kind::Letters => "letters",
            Kind::Output => "output",
        };
        self.files += 1;
        let name = file_name(self.last + 1, &self.owner.0, self.owner.1, self.files, ending);
        self.send(Job::File(name.clone(), kind, changes)).map(|()| name)
    }

    /// Has a snapshot reported, with the files so far.
    pub fn report(&mut self, checkpoint: u64, snapshot: Snapshot) -> Result<()> {
        self.last = checkpoint;
        self.send(Job::Snapshot(checkpoint, Box::new(snapshot)))
    }

    /// Whether a file can't be written just now. It fails if the thread has.
    pub fn is_blocked(&mut self) -> Result<bool> {
        match self.thread.as_ref().is_some_and(JoinHandle::is_finished) {
            true => Err(self.failure()),
            false => Ok(self.is_blocked.load(Relaxed)),
        }
    }

    fn send(&mut self, job: Job) -> Result<()> {
        self.jobs.as_ref().and_then(|it| it.send(job).ok()).ok_or_else(|| self.failure())
    }

    fn failure(&mut self) -> anyhow::Error {
        self.jobs = None;
        let ended = self.thread.take().map(|it| it.join().expect("a writer that doesn't panic"));
        ended.and_then(Result::err).unwrap_or_else(|| Stopped.into())
    }
}

impl Drop for Saver {
    fn drop(&mut self) {
        self.jobs = None;
        // After a crash, a thread that waits for room on the disk is left to do so.
        self.thread.take().filter(|_| !self.is_blocked.load(Relaxed)).map(JoinHandle::join);
    }
}

struct Writer {
    folder: PathBuf,
    board: Shared<Board>,
    link: Arc<dyn Link>,
    is_blocked: Arc<AtomicBool>,
}

impl Writer {
    fn serve(&self, jobs: Receiver<Job>, [mut state, mut letters]: [Chain; 2]) -> Result<()> {
        for job in jobs {
            match job {
                Job::File(name, kind, mut changes) => self.insist(|| match kind {
                    Kind::State { whole } => state.append(&name, &mut changes, whole),
                    Kind::Letters => letters.append(&name, &mut changes, false),
                    Kind::Output => file::write(&self.folder, &name, &mut changes).map(drop),
                })?,
                Job::Snapshot(checkpoint, mut snapshot) => {
                    for chain in [&mut state, &mut letters] {
                        snapshot.merging.extend(chain.settle().map_err(Fatal::from_error)?);
                    }
                    (snapshot.state, snapshot.letters) =
                        (state.files.clone(), letters.files.clone());
                    self.link.tell(Word::Snapshot(checkpoint, snapshot))?;
                }
            }
        }
        Ok(())
    }

    /// Tries until it works, as when a full disk has been given room, or the attempt is over.
    fn insist(&self, mut write: impl FnMut() -> std::io::Result<()>) -> Result<()> {
        loop {
            let trouble =
                write().err().map(|it| format!("can't write to `{}`: {it}", self.folder.display()));
            if self.board.has(Order::Stop) || Arc::strong_count(&self.is_blocked) == 1 {
                return Err(Stopped.into());
            }
            if self.is_blocked.swap(trouble.is_some(), Relaxed) != trouble.is_some() {
                self.link.tell(Word::Blocked(trouble.clone()))?;
                self.board.give(Order::Checkpoint);
            }
            if trouble.is_none() {
                return Ok(());
            }
            thread::sleep(RETRY);
        }
    }
}
