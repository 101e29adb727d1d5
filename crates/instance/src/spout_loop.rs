//! The loop around a spout: read its acks, let it emit for a while, and sleep when it has nothing.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_plan::Position;
use ardea_state::Snapshot;
use ardea_transport::Order;

use crate::acks::Returns;
use crate::instance::Stopped;
use crate::marker::is_last;
use crate::outbox::Outbox;
use crate::pace::Pace;
use crate::spout::Sending;
use crate::trees::{SWEEPS, Trees};
use crate::wiring::{Assignment, Link, Wiring, Word};
use crate::{Failure, Fatal, Instance, Next, Spout, SpoutContext, Timestamp};

/// An idle spout's first wait, which doubles up to the second.
const IDLE: (Duration, Duration) = (Duration::from_micros(250), Duration::from_millis(10));

/// How long a change of plan waits for acks that bolts hold back. Their tuples are then sent again.
const LINGER: Duration = Duration::from_millis(250);

/// What a source does beyond a spout's calls.
pub struct Hooks<S: Spout> {
    /// After each pass, given whether another follows at once.
    pub after_pass: fn(&mut S, &mut Sending<S::Id>, bool) -> Result<()>,
    /// Before the barrier of a checkpoint, or its end.
    pub seal: Seal<S, S::Id>,
    /// When a checkpoint may have committed.
    pub commit: fn(&mut S, &Instance) -> Result<()>,
}

/// Gives a source's positions, and the newest time that it has read.
type Seal<S, Id> =
    fn(&mut S, &mut Sending<Id>, Option<u64>) -> Result<(BTreeMap<usize, Position>, Timestamp)>;

/// What a plain spout keeps from one attempt to the next.
pub struct Pending<Id> {
    is_open: bool,
    paused: bool,
    /// For each uncommitted checkpoint: the ids before its barrier, and whether any tuple had none.
    ids: VecDeque<(u64, Vec<Id>, bool)>,
}

/// Runs one instance of a spout to its end.
pub fn run_spout<S: Spout>(build: impl Fn() -> S, wiring: Wiring) -> Result<()> {
    wiring.attempts(|wiring, kept| {
        wiring.stand_by(|| Ok(false))?;
        let (spout, pending) = kept.get_or_insert_with(|| (build(), Pending::new()));
        let hooks = Hooks {
            after_pass: |_, _, _| Ok(()),
            seal: |_, _, _| Ok((BTreeMap::new(), Timestamp::MIN)),
            commit: |_, _| Ok(()),
        };
        SpoutLoop::run(spout, hooks, Some(pending), wiring)
    })
}

impl<Id> Pending<Id> {
    fn new() -> Self {
        Self { is_open: false, paused: false, ids: VecDeque::new() }
    }
}

pub struct SpoutLoop<'a, S: Spout> {
    spout: &'a mut S,
    context: SpoutContext<S>,
    hooks: Hooks<S>,
    pending: &'a mut Pending<S::Id>,
    max_pending: usize,
    pace: Pace,
    /// What the spout last asked for, with `Idle` turned into a time.
    next: Next,
    /// The length of the current wait, if the spout is idle.
    idle: Option<Duration>,
    /// It may not emit: it is deactivated, has given its last barrier, or can't write its files.
    is_held: bool,
    has_stopped: bool,
    is_drained: bool,
    /// Without checkpoints: the last barrier that it gave, and until when that waits for acks.
    halt: (u64, Option<Instant>),
    link: &'a dyn Link,
}

impl<S: Spout> SpoutLoop<'_, S> {
    pub fn run(
        spout: &mut S,
        hooks: Hooks<S>,
        pending: Option<&mut Pending<S::Id>>,
        wiring: &Wiring,
    ) -> Result<()> {
        let mut outbox = Outbox::new(wiring)?;
        if outbox.is_finished() {
            return outbox.end(Timestamp::MIN);
        }
        let Assignment { plan, instance, incarnation, attempt, .. } = &wiring.assignment;
        let (trees, mut fresh) =
            (Trees::new(plan.ordinal(*instance), *incarnation, attempt.number), Pending::new());
        let sending =
            Sending { outbox, trees, complete: Vec::new(), untracked: false, dropped: 0, wakes: 0 };
        let is_plain = pending.is_some();
        let mut this = SpoutLoop {
            spout,
            context: SpoutContext { sending },
            hooks,
            next: if is_plain && attempt.snapshot.finished { Next::Done } else { Next::More },
            pending: pending.unwrap_or(&mut fresh),
            max_pending: plan.settings.max_pending,
            pace: Pace::new(),
            idle: None,
            is_held: false,
            has_stopped: false,
            is_drained: false,
            halt: (0, None),
            link: &*wiring.link,
        };
        if !std::mem::replace(&mut this.pending.is_open, true) {
            this.spout.open(&mut this.context)?;
            if is_plain && plan.is_checkpointed() && attempt.has_emitted && this.next != Next::Done
            {
                this.spout.resume(&mut this.context)?;
            }
        }
        this.rewind(attempt.checkpoint)?;
        let ended = this.serve(plan.settings.message_timeout.filter(|_| !plan.is_checkpointed()));
        if !plan.is_checkpointed() && ended.as_ref().is_err_and(|it| it.is::<Stopped>()) {
            this.read_acks(Instant::now())?;
            let Sending { trees, complete, untracked, .. } = &mut this.context.sending;
            (*complete, *untracked) = (trees.sweep(0), false);
        }
        this.hold_ids(u64::MAX);
        ended
    }

    /// Keeps the ids since the last barrier until a checkpoint has committed.
    fn hold_ids(&mut self, checkpoint: u64) {
        let Sending { complete, untracked, .. } = &mut self.context.sending;
        if !complete.is_empty() || *untracked {
            self.pending.ids.push_back((
                checkpoint,
                std::mem::take(complete),
                std::mem::take(untracked),
            ));
        }
    }

    fn commit(&mut self, checkpoint: u64) -> Result<()> {
        while let Some((_, ids, _)) = self.pending.ids.pop_front_if(|it| it.0 <= checkpoint) {
            self.context.board.acked.fetch_add(ids.len() as u64, Relaxed);
            ids.into_iter().try_for_each(|id| self.spout.ack(id))?;
        }
        Ok(())
    }

    fn rewind(&mut self, checkpoint: u64) -> Result<()> {
        self.commit(checkpoint)?;
        while let Some((_, ids, untracked)) = self.pending.ids.pop_front() {
            if untracked {
                return Err(Fatal::error(
                    "a rewind has lost tuples that it emitted with no id, so the result would be wrong; make \
                     it a `Source`, or use `emit_tracked` and send again what fails",
                ));
            }
            ids.into_iter().try_for_each(|id| self.fail(id, Failure::InstanceLost))?;
        }
        Ok(())
    }

    /// Acks what is committed, and sends a barrier if one is asked for.
    fn follow_master(&mut self) -> Result<()> {
        self.commit(self.context.board.committed.load(Relaxed))?;
        (self.hooks.commit)(self.spout, &self.context)?;
        let checkpoint = self.context.board.barrier.load(Relaxed);
        match &self.context.saver {
            None => return self.halt(checkpoint),
            Some(saver) if checkpoint <= saver.last => return Ok(()),
            Some(_) => {}
        }
        let (positions, _) =
            (self.hooks.seal)(self.spout, &mut self.context.sending, Some(checkpoint))?;
        self.context.sending.outbox.send_barrier(checkpoint)?;
        self.hold_ids(checkpoint);
        self.has_stopped |= is_last(checkpoint);
        let settled = (self.is_drained || self.has_stopped)
            && self.pending.ids.iter().all(|it| it.1.is_empty());
        self.context.report(
            checkpoint,
            Snapshot { positions, finished: self.is_drained, settled, ..Snapshot::default() },
        )
    }

    /// Without checkpoints, it emits nothing after a barrier until that is committed, and says when all is acked.
    fn halt(&mut self, barrier: u64) -> Result<()> {
        self.has_stopped = barrier > self.context.board.committed.load(Relaxed);
        if self.has_stopped && barrier > self.halt.0 {
            (self.hooks.seal)(self.spout, &mut self.context.sending, None)?;
            self.context.sending.outbox.send_barrier(barrier)?;
            self.halt = (barrier, Some(Instant::now() + LINGER));
        }
        let is_over =
            |until: &mut Instant| self.context.sending.trees.len() == 0 || *until <= Instant::now();
        if self.halt.1.take_if(is_over).is_some() {
            self.link.tell(Word::Snapshot(self.halt.0, Box::default()))?;
        }
        Ok(())
    }

    fn serve(&mut self, timeout: Option<Duration>) -> Result<()> {
        let next_sweep = || Instant::now().checked_add(timeout? / SWEEPS);
        let (board, mut sweep) = (self.context.board.clone(), next_sweep());
        loop {
            self.context.check_stop()?;
            let now = Instant::now();
            board.take(Order::Checkpoint);
            self.context.sending.outbox.show(now)?;
            self.read_acks(now)?;
            self.follow_master()?;
            if board.take(Order::FailPending) {
                self.expire(0, Failure::InstanceLost)?;
            }
            if sweep.is_some_and(|due| due <= now) {
                self.expire(SWEEPS, Failure::TimedOut)?;
                sweep = next_sweep();
            }
            let woken = board.take(Order::Wake) && self.next != Next::Done;
            self.context.sending.wakes += u64::from(woken);
            if board.paused.load(Relaxed) != self.pending.paused {
                self.pending.paused = !self.pending.paused;
                self.spout.set_active(!self.pending.paused)?;
                (self.hooks.after_pass)(self.spout, &mut self.context.sending, false)?;
            }
            self.is_held = self.context.is_blocked()? || self.pending.paused || self.has_stopped;
            if woken || matches!(self.next, Next::At(due) if due <= now) {
                self.next = Next::More;
            }
            if self.can_emit() {
                self.pass()?;
                if self.can_emit() && !self.pace.is_slow() {
                    continue;
                }
            }
            let is_done = self.next == Next::Done && self.context.sending.trees.len() == 0;
            if is_done && !std::mem::replace(&mut self.is_drained, true) {
                let (_, newest) = (self.hooks.seal)(self.spout, &mut self.context.sending, None)?;
                self.context.sending.outbox.end(newest)?;
                if self.context.saver.is_none() {
                    return Ok(());
                }
            }
            let (busy, Sending { outbox, trees, .. }) =
                (self.can_emit(), &mut self.context.sending);
            outbox.flush();
            let Returns { inbox, arrived } = &mut outbox.returns;
            let due = if let Next::At(due) = self.next { Some(due) } else { None };
            if !busy && arrived.is_empty() {
                let stopwatch =
                    if trees.len() < self.max_pending { &board.idle } else { &board.stalled };
                stopwatch
                    .time(|| inbox.sleep([due, sweep, self.halt.1].into_iter().flatten().min()));
            }
        }
    }

    #[inline(always)]
    fn can_emit(&self) -> bool {
        self.next == Next::More
            && !self.is_held
            && self.context.sending.trees.len() < self.max_pending
    }

    fn pass(&mut self) -> Result<()> {
        let (started, mut calls, mut acked) = (self.pace.begin(), 0, 0);
        loop {
            self.next = self.spout.next(&mut self.context)?;
            calls += 1;
            if self.context.saver.is_none() {
                acked += self.context.sending.complete.len();
                self.context.sending.complete.drain(..).try_for_each(|id| self.spout.ack(id))?;
            }
            if self.pace.step() || !self.can_emit() || self.context.board.has(Order::Checkpoint) {
                break;
            }
        }
        (self.hooks.after_pass)(self.spout, &mut self.context.sending, self.next == Next::More)?;
        self.context.board.acked.fetch_add(acked as u64, Relaxed);
        self.context.sending.outbox.publish();
        self.context.sending.outbox.send_probe(started);
        self.context.sending.outbox.show(started)?;
        let wait = self.idle.filter(|_| calls == 1).map_or(IDLE.0, |it| IDLE.1.min(it * 2));
        self.idle = (self.next == Next::Idle).then_some(wait);
        self.next = self.idle.map_or(self.next, |wait| Next::At(started + wait));
        Ok(())
    }

    /// Applies the acks that have come.
    fn read_acks(&mut self, now: Instant) -> Result<()> {
        let returns = &mut self.context.sending.outbox.returns;
        returns.collect();
        if returns.arrived.is_empty() {
            return Ok(());
        }
        returns.inbox.worked_at = now;
        let (mut arrived, mut acked) = (std::mem::take(&mut returns.arrived), 0);
        for (root, edges) in arrived.drain(..) {
            match self.context.sending.trees.apply(root, edges) {
                Some(id) if edges == 0 => self.fail(id, Failure::Failed)?,
                Some(id) => self.spout.ack(id).map(|()| acked += 1)?,
                None => {}
            }
        }
        self.context.sending.outbox.returns.arrived = arrived;
        if acked > 0 {
            self.context.board.acked.fetch_add(acked, Relaxed);
            self.next = self.idle.map_or(self.next, |_| Next::More);
        }
        Ok(())
    }

    fn expire(&mut self, sweeps: u32, why: Failure) -> Result<()> {
        let expired = self.context.sending.trees.sweep(sweeps.into());
        expired.into_iter().try_for_each(|id| self.fail(id, why))
    }

    fn fail(&mut self, id: S::Id, why: Failure) -> Result<()> {
        self.context.board.failed.fetch_add(1, Relaxed);
        self.next = Next::More;
        self.spout.fail(id, why)
    }
}
