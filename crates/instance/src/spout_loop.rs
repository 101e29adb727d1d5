//! The loop around a spout: read its acks, let it emit for a while, and sleep when it has nothing.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_transport::Order;

use crate::acks::Returns;
use crate::outbox::Outbox;
use crate::pace::Pace;
use crate::spout::Sending;
use crate::trees::Trees;
use crate::wiring::{Assignment, Wiring};
use crate::{Failure, Next, Spout, SpoutContext};

/// An idle spout's first wait, which doubles up to the second.
const IDLE: (Duration, Duration) = (Duration::from_micros(250), Duration::from_millis(10));
/// The sweeps in one message timeout. A tuple fails less than one sweep late, and never early.
const SWEEPS: u32 = 4;

/// What a source does after each pass, given whether another follows at once.
pub type AfterPass<S> = fn(&mut S, &mut SpoutContext<S>, bool) -> Result<()>;

/// Runs one instance of a spout to its end.
pub fn run_spout<S: Spout>(build: impl FnOnce() -> S, wiring: Wiring) -> Result<()> {
    SpoutLoop::run(|| Ok(build()), |_, _, _| Ok(()), wiring)
}

pub struct SpoutLoop<S: Spout> {
    spout: S,
    context: SpoutContext<S>,
    after_pass: AfterPass<S>,
    max_pending: usize,
    pace: Pace,
    /// What the spout last asked for, with `Idle` turned into a time.
    next: Next,
    /// The length of the current wait, if the spout is idle.
    idle: Option<Duration>,
    paused: bool,
}

impl<S: Spout> SpoutLoop<S> {
    pub fn run(
        build: impl FnOnce() -> Result<S>,
        after_pass: AfterPass<S>,
        mut wiring: Wiring,
    ) -> Result<()> {
        let mut outbox = Outbox::new(&mut wiring)?;
        if outbox.is_finished() {
            return outbox.end();
        }
        let Assignment { plan, instance, incarnation, .. } = &wiring.assignment;
        let trees = Trees::new(plan.ordinal(*instance), *incarnation);
        let mut this = Self {
            spout: build()?,
            context: SpoutContext {
                sending: Sending { outbox, trees, complete: Vec::new(), wakes: 0 },
            },
            after_pass,
            max_pending: plan.settings.max_pending,
            pace: Pace::new(),
            next: Next::More,
            idle: None,
            paused: false,
        };
        this.spout.open(&mut this.context)?;
        this.serve(plan.settings.message_timeout)?;
        drop(this.spout);
        this.context.sending.outbox.end()
    }

    fn serve(&mut self, timeout: Option<Duration>) -> Result<()> {
        let next_sweep = || Instant::now().checked_add(timeout? / SWEEPS);
        let (board, mut sweep) = (self.context.board.clone(), next_sweep());
        loop {
            self.context.check_stop()?;
            let now = Instant::now();
            self.read_acks(now)?;
            if board.take(Order::FailPending) {
                self.expire(0, Failure::InstanceLost)?;
            }
            if sweep.is_some_and(|due| due <= now) {
                self.expire(SWEEPS, Failure::TimedOut)?;
                sweep = next_sweep();
            }
            let woken = board.take(Order::Wake) && self.next != Next::Done;
            self.context.sending.wakes += u64::from(woken);
            if board.paused.load(Relaxed) != self.paused {
                self.paused = !self.paused;
                self.spout.set_active(!self.paused)?;
                (self.after_pass)(&mut self.spout, &mut self.context, false)?;
            }
            if woken || matches!(self.next, Next::At(due) if due <= now) {
                self.next = Next::More;
            }
            if self.can_emit() {
                self.pass()?;
                if self.can_emit() && !self.pace.is_slow() {
                    continue;
                }
            }
            let (busy, Sending { outbox, trees, .. }) =
                (self.can_emit(), &mut self.context.sending);
            outbox.flush();
            let Returns { inbox, arrived } = &mut outbox.returns;
            match self.next {
                _ if busy || !arrived.is_empty() => {}
                Next::Done if trees.len() == 0 => return Ok(()),
                Next::At(due) => inbox.sleep(Some(sweep.map_or(due, |sweep| sweep.min(due)))),
                _ => inbox.sleep(sweep),
            }
        }
    }

    #[inline(always)]
    fn can_emit(&self) -> bool {
        self.next == Next::More
            && !self.paused
            && self.context.sending.trees.len() < self.max_pending
    }

    fn pass(&mut self) -> Result<()> {
        let (started, mut calls, mut acked) = (self.pace.begin(), 0, 0);
        loop {
            self.next = self.spout.next(&mut self.context)?;
            calls += 1;
            acked += self.context.sending.complete.len();
            self.context.sending.complete.drain(..).try_for_each(|id| self.spout.ack(id))?;
            if self.pace.step() || !self.can_emit() {
                break;
            }
        }
        (self.after_pass)(&mut self.spout, &mut self.context, self.next == Next::More)?;
        self.context.board.acked.fetch_add(acked as u64, Relaxed);
        self.context.sending.outbox.publish();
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
