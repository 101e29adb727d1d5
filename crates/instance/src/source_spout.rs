//! Runs a source as a spout: its partitions in turn, at its rate, with its watermark.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_plan::{Position, Stream, TimeSource};

use crate::intake::Intake;
use crate::ledger::Kept;
use crate::partitions::{Partitions, sooner};
use crate::spout::Sending;
use crate::spout_loop::{Hooks, SpoutLoop};
use crate::wiring::Wiring;
use crate::{Failure, Next, Source, SourceContext, Spout, SpoutContext, Steps, Timestamp};

/// The time between two watermarks of a busy source.
const WATERMARK_EVERY: Duration = Duration::from_millis(20);
/// How much of its rate a source may save up.
const BURST: f64 = 0.05;

/// Builds the steps that are fused into a source.
pub type BuildSteps<'a, S> = &'a dyn Fn() -> Box<dyn Steps<S>>;

/// Runs one instance of a source to its end. Its tuples go through the steps, if there are any.
pub fn run_source<S: Source>(
    source: &S,
    steps: Option<BuildSteps<'_, S>>,
    wiring: Wiring,
) -> Result<()> {
    wiring.attempts(|wiring| {
        let (component, shares) = (wiring.component(), &wiring.assignment.attempt.shares);
        let time = component.time.as_ref();
        let readers = component.parallelism.min(component.partition_count).max(1);
        let mut reading = Reading {
            source: source.clone(),
            streams: component.streams.clone(),
            parts: Partitions::new(
                shares,
                component.max_delay().zip(time.map(|it| it.idle_after)),
            )?,
            intake: Intake::new(wiring, steps.map(|build| build()))?,
            follows_clock: time.is_some_and(|it| it.source == TimeSource::Clock),
            rate: component.rate.map(|it| (it / readers as f64, 1.0, Instant::now())),
            wakes: 0,
            marked_at: Instant::now(),
        };
        let hooks = Hooks { after_pass: Reading::after_pass, seal: Reading::seal };
        SpoutLoop::run(&mut reading, hooks, None, wiring)
    })
}

struct Reading<S: Source> {
    source: S,
    streams: Vec<Stream>,
    parts: Partitions<S>,
    intake: Intake<S>,
    follows_clock: bool,
    /// Records a second, how many it may read now, and when that was.
    rate: Option<(f64, f64, Instant)>,
    wakes: u64,
    marked_at: Instant,
}

impl<S: Source> Reading<S> {
    /// Reads until one partition has more, or all rest.
    #[inline(always)]
    fn read(&mut self, sending: &mut Sending<Kept>) -> Result<Next> {
        self.intake.allowance = i64::MAX;
        if let Some((rate, saved, at)) = &mut self.rate {
            let now = Instant::now();
            *saved = (*saved + (now - std::mem::replace(at, now)).as_secs_f64() * *rate)
                .min(1.0 + *rate * BURST);
            if *saved < 1.0 {
                return Ok(Next::At(
                    now + Duration::from_secs_f64(((1.0 - *saved) / *rate).max(0.001)),
                ));
            }
            self.intake.allowance = *saved as i64;
        }
        if self.parts.ready.is_empty() || self.wakes != sending.wakes {
            self.parts.rouse(std::mem::replace(&mut self.wakes, sending.wakes) != sending.wakes);
        }
        while let Some(part) = self.parts.ready.front_mut() {
            let allowed = self.intake.allowance;
            (part.started, sending.outbox.instance.gate.newest) = (true, part.newest);
            let context = &mut SourceContext { sending, intake: &mut self.intake };
            let next = self.source.read(&part.partition, &mut part.position, context)?;
            part.newest = context.gate.newest;
            context.place(|| {
                let position = serde_json::to_string(&part.position).unwrap_or_default();
                format!("{}, before {position}", part.name)
            })?;
            let records = allowed - self.intake.allowance;
            self.rate.iter_mut().for_each(|it| it.1 -= records as f64);
            self.parts.after_read(next, records > 0)?;
            if records > 0 && !self.parts.ready.is_empty() || next == Next::More {
                return Ok(Next::More);
            }
        }
        Ok(self.parts.wait())
    }

    fn positions(&self) -> Result<BTreeMap<usize, Position>> {
        let open = self
            .parts
            .open()
            .filter(|it| it.started)
            .map(|it| Ok((it.number, it.position(false)?)));
        open.chain(self.parts.ended.clone().into_iter().map(Ok)).collect()
    }

    fn after_pass(&mut self, sending: &mut Sending<Kept>, busy: bool) -> Result<()> {
        if busy {
            self.parts.rouse(false);
        }
        if self.intake.ledger.is_due(sending.outbox.guarantee, busy) {
            self.intake.ledger.close(self.positions()?, &mut sending.outbox)?;
        }
        if !busy || self.marked_at.elapsed() > WATERMARK_EVERY {
            self.marked_at = Instant::now();
            sending.outbox.instance.gate.look_at_clock();
            let by_clock = self.follows_clock.then(|| (Timestamp::now(), false));
            if let Some((watermark, idle)) = by_clock.or_else(|| self.parts.watermark()) {
                self.intake.flush(watermark, sending)?;
                sending.outbox.instance.watermark =
                    watermark.max(sending.outbox.instance.watermark);
                sending.outbox.send_watermark(watermark, idle)?;
            }
        }
        Ok(())
    }

    fn seal(
        &mut self,
        sending: &mut Sending<Kept>,
    ) -> Result<(BTreeMap<usize, Position>, Timestamp)> {
        self.intake.flush(Timestamp::MAX, sending)?;
        self.after_pass(sending, false)?;
        Ok((self.positions()?, self.parts.newest()))
    }
}

impl<S: Source> Spout for Reading<S> {
    type Out<'a> = S::Out<'a>;
    type Id = Kept;

    #[inline(always)]
    fn next(&mut self, SpoutContext { sending }: &mut SpoutContext<Self>) -> Result<Next> {
        match self.intake.ledger.retry(sending)? {
            (retry, true) => Ok(sooner(self.read(sending)?, retry)),
            (retry, false) => Ok(retry),
        }
    }

    #[inline]
    fn ack(&mut self, kept: Kept) -> Result<()> {
        self.intake.ledger.ack(kept)
    }

    fn fail(&mut self, kept: Kept, why: Failure) -> Result<()> {
        self.intake.ledger.fail(kept, why, &self.streams)
    }
}
