//! A container's instances: starting them, rewinding them in their living processes, and passing
//! the master's orders on to their boards.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use ardea_instance::hosting::{Assignment, Wire, Word, take_tuple_in_hand};
use ardea_linux::{memory, process};
use ardea_master::{ContainerPlan, Crash, InstanceReport, Life, Marks, Orders, Report, Start};
use ardea_plan::{InstanceId, Resources};
use ardea_state::Attempt;
use ardea_transport::{Arena, Board, Counts, Order};

use crate::Launcher;
use crate::stream_manager::Input;
use crate::supervisor::News;

/// An instance that hasn't left its attempt this long after it was told to is killed.
const REWIND: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Notes {
    /// The first report that has its finish.
    finish: Option<u64>,
    /// The first with its last positions.
    positions: u64,
    /// The attempt that it is to begin once it has left its own, and since when.
    next: Option<(Attempt, Instant)>,
    was_killed: bool,
}

pub struct Instances {
    pub part: ContainerPlan,
    arena: Arc<Arena>,
    /// By the number of their ring.
    wires: Vec<Wire>,
    launcher: Launcher,
    sender: Sender<Input>,
    losses: Vec<u64>,
    marks: Vec<Marks>,
    notes: BTreeMap<InstanceId, Notes>,
    /// What to call when the report with this number is confirmed.
    waiting: Vec<(u64, Box<dyn FnOnce() + Send>)>,
    is_stopping: bool,
}

impl Drop for Instances {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Instances {
    pub fn new(
        (part, arena, wires): (ContainerPlan, Arena, Vec<Wire>),
        orders: &Orders,
        launcher: Launcher,
        sender: Sender<Input>,
    ) -> Self {
        let notes = part.instances.iter().map(|&it| (it, Notes::default())).collect();
        let (arena, losses, (marks, waiting)) =
            (Arc::new(arena), orders.losses.clone(), Default::default());
        Self {
            part,
            arena,
            wires,
            launcher,
            sender,
            losses,
            marks,
            notes,
            waiting,
            is_stopping: false,
        }
    }

    fn position(&self, instance: InstanceId) -> usize {
        self.part.instances.binary_search(&instance).expect("an instance of this container")
    }

    fn board(&self, instance: InstanceId) -> &Board {
        &self.arena.boards()[self.position(instance)]
    }

    fn notes(&mut self, instance: InstanceId) -> &mut Notes {
        self.notes.entry(instance).or_default()
    }

    pub fn stop(&mut self) {
        self.is_stopping = true;
        self.arena.boards().iter().for_each(|board| board.give(Order::Stop));
    }

    /// Brings a report up to date with the boards.
    pub fn look(&mut self, Report { instances, sequence, .. }: &mut Report) {
        // An instance's finish must never be reported without the finishes that led to it.
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for report in instances.iter_mut() {
                let (board, is_rewinding) =
                    (self.board(report.instance), self.notes[&report.instance].next.is_some());
                report.counts = if is_rewinding { Counts::default() } else { board.counts() };
                if !report.finished && board.finished.load(SeqCst) {
                    (report.finished, changed) = (true, true);
                    self.notes(report.instance).finish = Some(*sequence + 1);
                }
            }
        }
        for report in instances.iter().filter(|_| self.launcher.isolates(&self.part.plan)) {
            let notes = self.notes.entry(report.instance).or_default();
            if let (Life::Running(pid), Some((_, since))) = (&report.life, &notes.next)
                && since.elapsed() > REWIND
                && !std::mem::replace(&mut notes.was_killed, true)
            {
                process::kill_group(*pid);
            }
        }
    }

    pub fn obey(&mut self, orders: Orders, reports: &mut Vec<InstanceReport>) {
        for (instance, board) in self.part.instances.iter().zip(self.arena.boards()) {
            if orders.losses[instance.component] > self.losses[instance.component] {
                board.give(Order::FailPending);
            }
            if board.paused.swap(orders.paused, Relaxed) != orders.paused {
                board.give(Order::Wake);
            }
        }
        (self.losses, self.marks) = (orders.losses, orders.marks);
        orders.starts.into_iter().for_each(|start| self.start(start, reports));
        for report in reports {
            let Notes { finish, positions, .. } = self.notes[&report.instance];
            if positions <= orders.confirmed {
                report.positions.clear();
            }
            if finish.is_some_and(|it| it <= orders.confirmed)
                && !self.board(report.instance).finish_recorded.swap(true, SeqCst)
            {
                self.arena.boards()[self.part.instances.len()].doorbell.force();
            }
            self.mark(report);
        }
        self.waiting
            .extract_if(.., |it| it.0 <= orders.confirmed)
            .for_each(|(_, confirm)| confirm());
    }

    /// Shows an instance where its region stands, if it is in the same attempt.
    fn mark(&self, report: &mut InstanceReport) {
        let (marks, board) =
            (self.marks.get(report.instance.component), self.board(report.instance));
        let is_current = |it: &&Marks| {
            it.attempt == report.attempt && self.notes[&report.instance].next.is_none()
        };
        if let Some(&Marks { barrier, committed, .. }) = marks.filter(is_current) {
            report.snapshot.take_if(|it| it.0 <= committed);
            let has_committed = board.committed.fetch_max(committed, SeqCst) < committed;
            if board.barrier.fetch_max(barrier, SeqCst) < barrier || has_committed {
                board.give(Order::Checkpoint);
            }
        }
    }

    fn start(
        &mut self,
        Start { instance, incarnation, finished, attempt }: Start,
        reports: &mut Vec<InstanceReport>,
    ) {
        let known = reports.binary_search_by_key(&instance, |it| it.instance);
        let (is_new, at) = (known.is_err(), known.unwrap_or_else(|at| at));
        if is_new {
            reports.insert(at, InstanceReport::new(instance, incarnation, Life::Gone));
        }
        let report = &mut reports[at];
        let rewinds = !is_new && report.incarnation == incarnation;
        if report.incarnation > incarnation
            || rewinds
                && (report.attempt >= attempt.number || !matches!(report.life, Life::Running(_)))
        {
            return;
        }
        (report.incarnation, report.attempt, report.drained) = (incarnation, attempt.number, false);
        (report.snapshot, report.blocked) = (None, None);
        if rewinds {
            self.board(instance).give(Order::Stop);
            let notes = self.notes(instance);
            notes.next = Some((attempt, notes.next.take().map_or_else(Instant::now, |it| it.1)));
            return;
        }
        if self.part.plan.is_checkpointed() {
            self.board(instance).reset();
        }
        self.board(instance).finished.fetch_or(finished, SeqCst);
        let (plan, sender) = (self.part.plan.clone(), self.sender.clone());
        let own =
            self.wires.iter().filter(|it| [it.channel.from, it.channel.to].contains(&instance));
        let declared = |it: &InstanceId| plan.components[it.component].resources.memory;
        let memory = match (self.launcher.isolates(&plan), self.launcher.is_confined) {
            (true, true) => declared(&instance),
            (true, false) if declared(&instance) != Resources::default().memory => {
                declared(&instance)
            }
            (false, true) => self.part.instances.iter().map(declared).sum(),
            _ => memory::capacity(),
        };
        let assignment = Assignment {
            folder: self.launcher.store.folder(&plan.label(instance)).into(),
            memory,
            is_isolated: self.launcher.isolates(&plan),
            board: self.position(instance),
            wires: own.copied().collect(),
            plan,
            instance,
            incarnation,
            attempt,
        };
        let tell = Box::new(move |news| drop(sender.send(Input::News(instance, news))));
        let crash = |error| {
            Life::Crashed(Crash {
                cause: format!("it can't be started: {error}"),
                ..Crash::default()
            })
        };
        report.life = self
            .launcher
            .start(assignment, self.arena.clone(), tell)
            .map_or_else(crash, Life::Running);
    }

    pub fn hear(
        &mut self,
        instance: InstanceId,
        news: News,
        Report { instances, sequence, .. }: &mut Report,
    ) {
        let Some(report) = instances.iter_mut().find(|it| it.instance == instance) else { return };
        match news {
            News::Word(..) if self.notes[&instance].next.is_some() => {}
            News::Word(Word::Positions(positions), confirm) => {
                report.positions.extend(positions);
                self.notes(instance).positions = *sequence + 1;
                self.waiting.extend(confirm.map(|it| (*sequence + 1, it)));
            }
            News::Word(Word::Snapshot(checkpoint, snapshot), _) => {
                report.snapshot = Some((checkpoint, snapshot))
            }
            News::Word(Word::Drained, _) => report.drained = true,
            News::Word(Word::Blocked(cause), confirm) => {
                report.blocked = cause;
                confirm.into_iter().for_each(|it| it());
            }
            News::Rewound(answer) => {
                if let Some((attempt, _)) =
                    self.notes(instance).next.take().filter(|_| !self.is_stopping)
                {
                    self.board(instance).reset();
                    self.mark(report);
                    let _ = answer.send(attempt);
                }
            }
            News::Gone(None) => report.life = Life::Gone,
            News::Gone(Some(mut crash)) => {
                let board = self.board(instance);
                let wire = board
                    .reading
                    .swap(0, Relaxed)
                    .checked_sub(1)
                    .and_then(|ring| self.wires.get(ring));
                crash.tuple = wire
                    .and_then(|&it| take_tuple_in_hand(&self.part.plan, &self.arena, it, board));
                crash.output_closed =
                    crash.cause.contains("Broken pipe") && process::stdout_is_closed();
                self.arena.boards().iter().for_each(|board| board.doorbell.force());
                let notes = self.notes(instance);
                if std::mem::take(&mut notes.was_killed) {
                    crash.cause =
                        format!("it didn't answer a rewind for {REWIND:?}, and was killed");
                }
                (notes.next, report.life) = (None, Life::Crashed(crash));
            }
        }
    }
}
