//! What a bolt's loop does about attempts, watermarks, barriers and the end of its input.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_state::Snapshot;

use crate::bolt::has_state;
use crate::bolt_loop::BoltLoop;
use crate::executor::Executor;
use crate::marker::is_last;
use crate::memory::excess;
use crate::saver::Kind;
use crate::sink::Publisher;
use crate::wiring::Word;
use crate::{Bolt, Fatal, Instance, Timestamp};

/// The time between two looks at the memory that a bolt with state takes.
const WEIGH_EVERY: Duration = Duration::from_millis(100);
/// Tickets that hold up a checkpoint for this long are reported.
const HOLD: Duration = Duration::from_secs(5);

impl<B: Bolt> BoltLoop<'_, B> {
    pub(crate) fn with_publisher<T: Default>(
        &mut self,
        call: impl FnOnce(&mut dyn Publisher, &mut Instance) -> Result<T>,
    ) -> Result<T> {
        let Executor { bolt, outbox, .. } = &mut self.executor;
        match self.publisher.zip(bolt.as_mut()) {
            Some((cast, sink)) => call(cast(sink), &mut outbox.instance),
            None => Ok(T::default()),
        }
    }

    /// Begins an attempt, and opens the bolt if it is new.
    pub(crate) fn open(&mut self, is_new: bool) -> Result<()> {
        let attempt = &self.wiring.assignment.attempt;
        self.executor.outbox.instance.watermark =
            attempt.snapshot.watermark.map_or(Timestamp::MIN, Timestamp);
        is_new.then(|| self.executor.call(B::open)).transpose()?;
        self.with_publisher(|publisher, instance| publisher.recover(instance, attempt))?;
        self.follow_master()
    }

    pub(crate) fn follow_master(&mut self) -> Result<()> {
        self.is_full = self.with_publisher(|publisher, instance| publisher.publish(instance))?;
        let instance = &mut self.executor.outbox.instance;
        self.is_blocked = instance.is_blocked()?;
        self.alignment.expect(instance.board.barrier.load(Relaxed));
        self.alignment.pass(instance.board.committed.load(Relaxed));
        self.alignment.stirred = true;
        Ok(())
    }

    pub(crate) fn follow_markers(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.alignment.stirred) && self.holding.is_none() {
            return Ok(());
        }
        let ((watermark, idle), has_ended) =
            (self.alignment.watermark(), self.alignment.has_ended());
        if !self.is_drained && has_ended {
            self.finish(watermark)?;
        } else if !self.is_drained {
            self.executor.advance(watermark)?;
            let Executor { outbox, mailbox, .. } = &mut self.executor;
            let held = mailbox.earliest().filter(|&it| it < outbox.instance.watermark);
            outbox.send_watermark(
                held.unwrap_or(outbox.instance.watermark),
                idle && held.is_none(),
            )?;
        }
        let has_checkpoints = self.wiring.assignment.plan.is_checkpointed();
        match self.alignment.aligned(has_checkpoints) {
            Some(_) if self.is_drained && !has_checkpoints => Ok(()),
            Some(barrier) if !has_checkpoints => self.halt(barrier),
            Some(checkpoint) if self.is_ready()? => self.checkpoint(checkpoint),
            Some(_) => Ok(()),
            None => self.stop_holding(),
        }
    }

    fn finish(&mut self, newest: Timestamp) -> Result<()> {
        if !self.wiring.assignment.attempt.snapshot.finished {
            if newest > Timestamp::MIN {
                self.executor.advance(Timestamp(newest.0 + 1))?;
            }
            self.executor.report_changes()?;
            self.executor.finish(B::finish)?;
        } else if has_state::<B>() && self.executor.outbox.instance.board.received.load(Relaxed) > 0
        {
            return Err(Fatal::error(
                "it had finished, and has been given more input; start again with `--fresh`",
            ));
        } else {
            self.executor.call(|bolt, context| bolt.flush(Timestamp::MAX, context))?;
        }
        self.settle()?;
        if self.publisher.is_none() {
            self.executor.close()?;
        }
        self.is_drained = true;
        self.executor.outbox.end(newest)
    }

    /// Has the bolt let go of what it keeps outside its state, and says whether all tickets are back.
    fn is_ready(&mut self) -> Result<bool> {
        if self.holding.is_none() {
            self.executor.call(|bolt, context| bolt.flush(Timestamp::MAX, context))?;
        }
        self.executor.mailbox.deliver(&mut self.executor.outbox)?;
        if self.executor.mailbox.earliest().is_none() {
            return self.stop_holding().map(|()| true);
        }
        let (since, told) = self.holding.get_or_insert((Instant::now(), false));
        if since.elapsed() > HOLD && !std::mem::replace(told, true) {
            let cause = "a checkpoint waits for its tickets; ack them at the latest in `flush`";
            self.wiring.link.tell(Word::Blocked(Some(cause.to_owned())))?;
        }
        Ok(false)
    }

    fn stop_holding(&mut self) -> Result<()> {
        if let Some((_, true)) = self.holding.take() {
            self.wiring.link.tell(Word::Blocked(None))?;
        }
        Ok(())
    }

    /// Without checkpoints, a barrier shows that all before it has been processed, for a change of plan.
    fn halt(&mut self, barrier: u64) -> Result<()> {
        self.executor.call(|bolt, context| bolt.flush(Timestamp::MAX, context))?;
        self.executor.mailbox.deliver(&mut self.executor.outbox)?;
        self.executor.outbox.send_barrier(barrier)?;
        self.settle()?;
        self.alignment.release();
        self.halted_at = barrier;
        Ok(self.wiring.link.tell(Word::Snapshot(barrier, Box::default()))?)
    }

    fn checkpoint(&mut self, checkpoint: u64) -> Result<()> {
        self.halted_at = if is_last(checkpoint) { u64::MAX } else { 0 };
        self.executor.report_changes()?;
        self.executor.call(|bolt, context| bolt.flush(Timestamp::MAX, context))?;
        self.executor.outbox.send_barrier(checkpoint)?;
        let last = self.is_drained || is_last(checkpoint);
        self.is_full = self.with_publisher(|publisher, instance| publisher.publish(instance))?;
        let output = self.with_publisher(|publisher, instance| publisher.seal(instance, last))?;
        let Executor { state, outbox, .. } = &mut self.executor;
        if let Some((changes, whole)) = state.save(checkpoint).map_err(Fatal::from_error)? {
            outbox.instance.saver().write(Kind::State { whole }, changes)?;
        }
        let snapshot = Snapshot {
            watermark: Some(outbox.instance.watermark.0)
                .filter(|&it| it > i64::MIN && has_state::<B>()),
            finished: self.is_drained || self.wiring.assignment.attempt.snapshot.finished,
            settled: last && output.is_empty(),
            output,
            ..Snapshot::default()
        };
        self.alignment.release();
        outbox.instance.report(checkpoint, snapshot)
    }

    /// Fails with the cause before the memory runs out, which would only kill it again and again.
    pub(crate) fn weigh(&mut self, now: Instant) -> Result<()> {
        let limit = self.wiring.assignment.memory;
        if !has_state::<B>() || now < self.weighed_at + WEIGH_EVERY {
            return Ok(());
        }
        self.weighed_at = now;
        match excess(&self.wiring.assignment) {
            None => Ok(()),
            Some(used) => Err(Fatal::error(format!(
                "it takes {used} MiB with the state of {} keys, and its limit is {} MiB; raise its `memory` or \
                 its parallelism, or let its state expire, and then resume the job",
                self.executor.state.values.count(),
                limit >> 20
            ))),
        }
    }
}
