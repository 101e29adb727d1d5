//! One instance, as its stream manager knows it: what it reports, and whether it is between two attempts.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ardea_instance::hosting::{Assignment, Word};
use ardea_linux::process;
use ardea_master::{InstanceReport, Life, Marks};
use ardea_state::Preload;
use ardea_transport::{Board, Order, Shared};

use crate::meter::Meter;

/// An instance that hasn't left its attempt this long after it was told to is killed.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// How many of its latest samples a report has.
const SAMPLES: usize = 20;

/// What an instance is to preload. Its attendant hands it over, and keeps its files meanwhile.
pub type Wanted = Arc<Mutex<Option<Preload>>>;

pub struct Member {
    pub board: Shared<Board>,
    /// Once it has been started.
    pub report: Option<InstanceReport>,
    /// The stage whose rings it has been given.
    pub stage: u64,
    /// The first report that has its finish.
    pub finish: Option<u64>,
    /// The first with its last positions.
    positions: u64,
    /// Since when it has been told to leave its attempt.
    leaving: Option<Instant>,
    /// What it is to begin when it has.
    pub next: Option<Assignment>,
    /// Where it waits for that.
    pub parked: Option<Sender<Assignment>>,
    pub was_killed: bool,
    pub wanted: Wanted,
    pub fetching: Option<JoinHandle<()>>,
    meter: Meter,
}

impl Member {
    pub fn new(board: Shared<Board>) -> Self {
        board.clear();
        let (report, stage, finish, positions, leaving, next) = Default::default();
        let (parked, was_killed, wanted, fetching, meter) = Default::default();
        Self {
            board,
            report,
            stage,
            finish,
            positions,
            leaving,
            next,
            parked,
            was_killed,
            wanted,
            fetching,
            meter,
        }
    }

    pub fn pid(&self) -> Option<u32> {
        if let Life::Running(pid) = self.report.as_ref()?.life { Some(pid) } else { None }
    }

    /// Whether it may be touching its rings.
    pub fn is_at_work(&self) -> bool {
        self.pid().is_some() && self.parked.is_none()
    }

    /// Has it leave its attempt.
    pub fn interrupt(&mut self) {
        if self.is_at_work() {
            self.leaving.get_or_insert_with(Instant::now);
            self.board.give(Order::Stop);
        }
    }

    /// Notes that it has left its attempt, and perhaps waits for the next.
    pub fn has_left(&mut self, parked: Option<Sender<Assignment>>) {
        (self.leaving, self.parked) = (None, parked);
    }

    /// Kills its process if it has taken too long to leave.
    pub fn enforce(&mut self) {
        if let Some(pid) =
            self.pid().filter(|_| self.leaving.is_some_and(|it| it.elapsed() > PATIENCE))
            && !std::mem::replace(&mut self.was_killed, true)
        {
            process::kill_group(pid);
        }
    }

    /// Clears its board for a new attempt.
    pub fn reset(&mut self) {
        self.board.reset();
        self.board.stage.store(self.stage, SeqCst);
        self.finish = None;
    }

    /// Has it drop what it has preloaded.
    pub fn forget(&mut self) {
        self.report.iter_mut().for_each(|it| it.ready = None);
        if self.wanted.lock().expect("no panic under this lock").take().is_some() {
            self.board.preload.store(true, SeqCst);
            self.board.give(Order::Checkpoint);
        }
    }

    /// Brings its report up to date with its board, and says whether it has just finished.
    pub fn look(&mut self, is_spout: bool, sequence: u64) -> bool {
        let (Some(report), None, board) = (&mut self.report, &self.next, &self.board) else {
            return false;
        };
        let has_finished = !report.finished && board.finished.load(SeqCst);
        report.counts = board.counts();
        if self.meter.is_due() {
            self.meter.read(board, is_spout, report);
        }
        if !board.sampled.load(Relaxed) {
            report.samples.clear();
        }
        if has_finished {
            (report.finished, self.finish) = (true, Some(sequence + 1));
        }
        has_finished
    }

    /// Starts its report again, for an attempt or an incarnation.
    pub fn begin(&mut self, report: InstanceReport) {
        self.meter = Meter::default();
        self.report = Some(report);
    }

    /// Drops the positions that the master has recorded, and says whether its finish has just been.
    pub fn confirm(&mut self, sequence: u64) -> bool {
        self.report
            .iter_mut()
            .filter(|_| self.positions <= sequence)
            .for_each(|it| it.positions.clear());
        self.next.is_none()
            && self.finish.is_some_and(|it| it <= sequence)
            && !self.board.finish_recorded.swap(true, SeqCst)
    }

    /// Shows it where its region stands, if it is in the same attempt.
    pub fn mark(&mut self, all: &[Marks]) {
        let (Some(report), None, board) = (&mut self.report, &self.next, &self.board) else {
            return;
        };
        let marks = all.get(report.instance.component).filter(|it| it.attempt == report.attempt);
        let Some(&Marks { barrier, committed, .. }) = marks else { return };
        report.snapshot.take_if(|it| it.0 <= committed);
        let has_committed = board.committed.fetch_max(committed, SeqCst) < committed;
        if board.barrier.fetch_max(barrier, SeqCst) < barrier || has_committed {
            board.give(Order::Checkpoint);
        }
    }

    pub fn pause(&self, paused: bool) {
        if self.board.paused.swap(paused, Relaxed) != paused {
            self.board.give(Order::Wake);
        }
    }

    /// Takes what it says into the report with this number.
    pub fn hear(&mut self, word: Word, sequence: u64) {
        let Some(report) = &mut self.report else { return };
        match word {
            Word::Ready(stage, outcome) => report.ready = Some((stage, outcome)),
            _ if self.next.is_some() => {}
            Word::Positions(positions) => {
                report.positions.extend(positions);
                self.positions = sequence;
            }
            Word::Snapshot(checkpoint, snapshot) => report.snapshot = Some((checkpoint, snapshot)),
            Word::Begun => report.has_begun = true,
            Word::Drained => report.drained = true,
            Word::Blocked(cause) => (report.blocked, report.is_down) = (cause, false),
            Word::Down(cause) => (report.blocked, report.is_down) = (Some(cause), true),
            Word::HotKey(key) => report.hot_key = key,
            Word::Samples(new) => {
                let numbers = report
                    .samples
                    .last()
                    .map_or(crate::clock().as_micros() as u64, |it| it.0 + 1)..;
                report.samples.extend(numbers.zip(new));
                report.samples.drain(..report.samples.len().saturating_sub(SAMPLES));
            }
            Word::Lag(lag) => report.lag = Some(lag),
        }
    }
}
