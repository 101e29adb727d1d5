//! Runs a source as a spout: its partitions in turn, at its rate, with its watermark.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_plan::{Guarantee, Lag, Position, Share, Stream, TimeSource};
use serde::Deserialize;

use crate::crash::Step;
use crate::intake::Intake;
use crate::ledger::Kept;
use crate::partitions::{Partitions, sooner};
use crate::probation::Probation;
use crate::source::describe;
use crate::spout::Sending;
use crate::spout_loop::{Hooks, SpoutLoop};
use crate::wiring::{Wiring, Word};
use crate::{
    Failure, Instance, Next, Source, SourceContext, Spout, SpoutContext, Steps, Timestamp,
};

/// The time between two watermarks of a busy source.
const WATERMARK_EVERY: Duration = Duration::from_millis(20);
/// The least time between two words of where it stands.
const LAG_EVERY: Duration = Duration::from_millis(500);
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
    wiring.attempts(|wiring, _: &mut Option<()>| {
        wiring.stand_by(|| Ok(false))?;
        let (component, shares) = (wiring.component(), &wiring.assignment.attempt.shares);
        let time = component.time.as_ref();
        let readers = component.parallelism.min(component.partition_count).max(1);
        let mut reading = Reading {
            source: source.clone(),
            streams: component.streams.clone(),
            parts: Partitions::new(
                shares,
                component.max_delay().zip(time.map(|it| it.idle_after)),
                component.grows,
            )?,
            intake: Intake::new(wiring, steps.map(|build| build()))?,
            follows_clock: time.is_some_and(|it| it.source == TimeSource::Clock),
            rate: component.rate.map(|it| (it / readers as f64, 1.0, Instant::now())),
            wakes: 0,
            marked_at: Instant::now(),
            discovery: component.grows.then(|| (Instant::now(), false)),
            probation: Probation::of(wiring),
            sealed: VecDeque::new(),
            lag: (None, Instant::now()),
            wiring,
        };
        let hooks =
            Hooks { after_pass: Reading::after_pass, seal: Reading::seal, commit: Reading::commit };
        SpoutLoop::run(&mut reading, hooks, None, wiring)
    })
}

struct Reading<'a, S: Source> {
    wiring: &'a Wiring,
    /// What it last said of its event time, and when.
    lag: (Option<Lag>, Instant),
    source: S,
    streams: Vec<Stream>,
    parts: Partitions<S>,
    intake: Intake<S>,
    follows_clock: bool,
    /// Records a second, how many it may read now, and when that was.
    rate: Option<(f64, f64, Instant)>,
    wakes: u64,
    marked_at: Instant,
    /// When to look for more partitions, and whether it has before.
    discovery: Option<(Instant, bool)>,
    probation: Option<Probation>,
    /// The positions at each checkpoint that is yet to commit.
    sealed: VecDeque<(u64, BTreeMap<usize, Position>)>,
}

impl<S: Source> Reading<'_, S> {
    /// Reads, unless its server is down.
    #[inline(always)]
    fn try_read(&mut self, sending: &mut Sending<Kept>) -> Result<Next> {
        if let Some(due) = sending.outbox.instance.outage.until() {
            return Ok(Next::At(due));
        }
        let read = self.discover(&mut sending.outbox.instance);
        read.and_then(|next| Ok(sooner(self.read(sending)?, next))).or_else(|error| {
            self.parts.excuse();
            sending.outbox.instance.outage.after(error).map(Next::At)
        })
    }

    /// Takes up the new partitions that are its own, if it is time, and says when it will be again.
    fn discover(&mut self, instance: &mut Instance) -> Result<Next> {
        match self.discovery {
            None => return Ok(Next::Done),
            Some((due, _)) if due > Instant::now() => return Ok(Next::At(due)),
            Some(_) => {}
        }
        let reading = Vec::from_iter(self.parts.open().map(|it| (&it.partition, &it.position)));
        let (found, wait) = self.source.discover(&reading, instance)?;
        let mut known = HashSet::<_>::from_iter(self.parts.open().map(|it| it.number));
        for partition in found {
            let partition = describe(&self.source, &partition)?;
            if let Some(seat) = partition.seat
                && self.wiring.component().owners.reader(seat.group, instance.parallelism())
                    == instance.index()
                && known.insert(seat.number)
            {
                self.parts.add(Share {
                    number: seat.number,
                    partition,
                    position: Position::default(),
                })?;
            }
        }
        instance.outage.end()?;
        Ok(Next::At(self.discovery.insert((Instant::now() + wait, true)).0))
    }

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
                format!("{}, before {position}", part.listed.name)
            })?;
            let records = allowed - self.intake.allowance;
            self.rate.iter_mut().for_each(|it| it.1 -= records as f64);
            let lags = std::mem::take(&mut self.intake.lags);
            self.parts.after_read(next, records > 0, lags)?;
            let instance = &mut sending.outbox.instance;
            if records > 0 || !lags {
                instance.outage.end()?;
            }
            if let Some(probation) = &mut self.probation {
                let has_ended = self.discovery.is_none() && self.parts.open().next().is_none();
                if probation.judge(records as u64, has_ended, instance)? {
                    self.probation = None;
                }
            }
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
        let reported = std::mem::take(&mut self.intake.ledger.reported);
        self.release(reported)?;
        let has_looked = self.discovery.is_none_or(|it| it.1);
        if has_looked && (!busy || self.marked_at.elapsed() > WATERMARK_EVERY) {
            self.marked_at = Instant::now();
            sending.outbox.instance.gate.look_at_clock();
            let by_clock = self.follows_clock.then(|| (Timestamp::now(), false));
            if let Some((watermark, idle)) = by_clock.or_else(|| self.parts.watermark()) {
                self.intake.flush(watermark, sending)?;
                sending.outbox.instance.watermark =
                    watermark.max(sending.outbox.instance.watermark);
                sending.outbox.send_watermark(watermark, idle)?;
            }
            if self.marked_at > self.lag.1 + LAG_EVERY {
                let backlogs = self
                    .parts
                    .open()
                    .filter_map(|it| self.source.backlog(&it.partition, &it.position));
                let backlog =
                    backlogs.reduce(u64::saturating_add).map_or(0, |it| it.saturating_add(1));
                sending.outbox.instance.board.backlog.store(backlog, Relaxed);
                let (lag, told) = (self.parts.lag(), self.lag.0.take());
                self.lag = (lag.clone(), self.marked_at);
                lag.filter(|it| told.as_ref() != Some(it))
                    .map(|it| self.wiring.link.tell(Word::Lag(it)))
                    .transpose()?;
            }
        }
        Ok(())
    }

    fn seal(
        &mut self,
        sending: &mut Sending<Kept>,
        checkpoint: Option<u64>,
    ) -> Result<(BTreeMap<usize, Position>, Timestamp)> {
        self.intake.flush(Timestamp::MAX, sending)?;
        let positions = self.positions()?;
        if sending.outbox.guarantee != Guarantee::ExactlyOnce {
            self.intake.ledger.close(positions.clone(), &mut sending.outbox)?;
        }
        self.after_pass(sending, false)?;
        self.sealed.extend(checkpoint.map(|it| (it, positions.clone())));
        Ok((positions, self.parts.newest()))
    }

    fn commit(&mut self, instance: &Instance) -> Result<()> {
        let committed = instance.board.committed.load(Relaxed);
        let done = std::iter::from_fn(|| self.sealed.pop_front_if(|it| it.0 <= committed));
        let Some((_, positions)) = done.last() else { return Ok(()) };
        let crash = (instance.board.emitted.load(Relaxed) > 0).then_some(instance.crash);
        crash.map_or(Ok(()), |it| it.at(Step::Commit))?;
        self.release(positions)?;
        crash.map_or(Ok(()), |it| it.at(Step::Publish))
    }

    /// Tells the source of positions that are safe.
    fn release(&mut self, positions: BTreeMap<usize, Position>) -> Result<()> {
        if positions.is_empty() {
            return Ok(());
        }
        let safe = self.parts.open().filter_map(|part| {
            let position = S::Position::deserialize(positions.get(&part.number)?.at.as_ref()?);
            S::Partition::deserialize(&part.listed.id).ok().zip(position.ok())
        });
        self.source.commit(&Vec::from_iter(safe))
    }
}

impl<S: Source> Spout for Reading<'_, S> {
    type Out<'a> = S::Out<'a>;
    type Id = Kept;

    #[inline(always)]
    fn next(&mut self, SpoutContext { sending }: &mut SpoutContext<Self>) -> Result<Next> {
        match self.intake.ledger.retry(sending)? {
            (retry, true) => Ok(sooner(self.try_read(sending)?, retry)),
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
