//! What happens to a source's tuple before it leaves: its time is read and judged, and it goes
//! through any steps that are fused into the source.

use std::time::Duration;

use anyhow::Result;
use ardea_plan::{Component, Guarantee, TimeSource};

use crate::envelope::Roots;
use crate::instance::Stopped;
use crate::ledger::{Kept, Ledger};
use crate::letters::Why;
use crate::spout::Sending;
use crate::time::TimeReader;
use crate::tuple::{Emit, Encoded, Origin};
use crate::wiring::Wiring;
use crate::{Fatal, Instance, Output, Record, Source, Timestamp};

/// Code that takes a source's tuples in its place, and emits what it makes of them.
pub trait Steps<S: Source> {
    /// Takes a tuple.
    fn push(&mut self, tuple: S::Out<'_>, output: &mut Output) -> Result<()>;
    /// As [`Bolt::flush`](crate::Bolt::flush).
    fn flush(&mut self, until: Timestamp, output: &mut Output) -> Result<()>;
}

/// What decides whether a record is let in.
pub struct Gate {
    /// In the partition that is being read.
    pub newest: Timestamp,
    /// How far behind that a record may be, and how far ahead of the clock, if there is a watermark.
    limits: Option<(i64, Duration)>,
    /// The latest time that is known not to be too far ahead.
    horizon: Timestamp,
}

impl Gate {
    pub fn new(component: &Component) -> Self {
        let limits = component.max_delay().zip(component.time.as_ref());
        let limits = limits.map(|(delay, time)| (crate::time::micros(delay), time.max_ahead));
        let mut gate = Self { newest: Timestamp::MIN, limits, horizon: Timestamp::MAX };
        gate.look_at_clock();
        gate
    }

    pub fn look_at_clock(&mut self) {
        self.horizon = self.limits.map_or(self.horizon, |(_, ahead)| Timestamp::now() + ahead);
    }
}

impl Instance {
    /// Makes a time that of the record in hand, or says why the record is to be set aside.
    #[inline(always)]
    pub(crate) fn admit(&mut self, time: Timestamp) -> Result<(), (Why, String)> {
        let own = self.gate.limits.map_or(i64::MIN, |it| self.gate.newest.0.saturating_sub(it.0));
        let watermark = Timestamp(own).max(self.watermark);
        if time < watermark || time > self.gate.horizon || !time.is_valid() {
            self.judge(time, watermark)?;
        }
        (self.time, self.gate.newest) = (time, self.gate.newest.max(time));
        Ok(())
    }

    #[cold]
    fn judge(&mut self, time: Timestamp, watermark: Timestamp) -> Result<(), (Why, String)> {
        self.gate.look_at_clock();
        if !time.is_valid() || time > self.gate.horizon {
            let how = if time.is_valid() {
                "is more than `max_ahead` in the future"
            } else {
                "is out of range"
            };
            return Err((Why::Bad, format!("its time, {time}, {how}")));
        }
        match time < watermark {
            true => {
                Err((Why::Late, format!("its time, {time}, is behind the watermark, {watermark}")))
            }
            false => Ok(()),
        }
    }
}

pub struct Intake<S: Source> {
    pub ledger: Ledger,
    /// The records that may be read before the rate is reached.
    pub allowance: i64,
    /// The partition in hand isn't caught up.
    pub lags: bool,
    /// Tuples go straight out.
    pub is_direct: bool,
    /// Those that come with their times go straight to the steps.
    is_fused: bool,
    time: Option<(TimeSource, TimeReader)>,
    steps: Option<Box<dyn Steps<S>>>,
    pub sets_aside: bool,
    /// The source's own streams.
    origins: Vec<Origin>,
    scratch: Encoded,
    kept: Vec<Encoded>,
}

impl<S: Source> Intake<S> {
    pub fn new(wiring: &Wiring, steps: Option<Box<dyn Steps<S>>>) -> Result<Self> {
        let (component, own) = (wiring.component(), S::Out::streams());
        let time =
            component.time.as_ref().map(|it| anyhow::Ok((it.source.clone(), TimeReader::new(it)?)));
        let streams = if own.is_empty() { component.streams.clone() } else { own };
        Ok(Self {
            ledger: Ledger::new(wiring.link.clone()),
            allowance: i64::MAX,
            lags: false,
            is_direct: wiring.assignment.plan.is_checkpointed()
                && time.is_none()
                && steps.is_none(),
            is_fused: steps.is_some()
                && !component.sets_aside
                && matches!(time, Some(Ok((TimeSource::Given, _)))),
            time: time.transpose().map_err(Fatal::from_error)?,
            steps,
            sets_aside: component.sets_aside,
            origins: streams.into_iter().map(|it| Origin::of(&component.name, it)).collect(),
            scratch: Encoded::default(),
            kept: Vec::new(),
        })
    }

    fn record(&mut self, tuple: &impl Emit) -> Record<'_> {
        self.scratch.set(tuple);
        Record { origin: &self.origins[self.scratch.stream], values: &self.scratch.values }
    }

    #[inline(always)]
    pub fn take(
        &mut self,
        given: Option<Timestamp>,
        tuple: S::Out<'_>,
        sending: &mut Sending<Kept>,
    ) -> Result<()> {
        let instance = &mut sending.outbox.instance;
        // On this way nothing borrows the tuple, so it is built where the steps want it and not copied.
        if let (Some(time), true) = (given, self.is_fused)
            && instance.admit(time).is_ok()
        {
            return self.with_steps(sending, |steps, output| steps.push(tuple, output));
        }
        self.look_at(given, tuple, sending)
    }

    #[inline(always)]
    fn look_at(
        &mut self,
        given: Option<Timestamp>,
        tuple: S::Out<'_>,
        sending: &mut Sending<Kept>,
    ) -> Result<()> {
        let instance = &mut sending.outbox.instance;
        let time = match (given, &self.time) {
            (_, None | Some((TimeSource::Timeless, _))) => None,
            (Some(time), Some(_)) => Some(Ok(time)),
            (None, Some((TimeSource::Given, _))) if self.steps.is_some() => None,
            (None, Some((TimeSource::Given, _))) => {
                return Err(Fatal::error("its time is to be given with each tuple; use `emit_at`"));
            }
            (None, Some((TimeSource::Clock, _))) => {
                Some(Ok(Timestamp::now().max(instance.watermark).max(instance.gate.newest)))
            }
            (None, Some((TimeSource::Field(name), reader))) => {
                self.scratch.set(&tuple);
                let record = Record {
                    origin: &self.origins[self.scratch.stream],
                    values: &self.scratch.values,
                };
                let time = reader.read(record.field(name).unwrap_or(&[0xc0]));
                Some(time.map_err(|error| {
                    (Why::Bad, format!("can't read the time in `{name}`: {error}"))
                }))
            }
        };
        if let Some(Err((why, reason))) = time.map(|it| instance.admit(it?)) {
            instance.add_tuple(why, reason, self.record(&tuple));
            return Ok(());
        }
        match (&self.steps, sending.outbox.guarantee) {
            (Some(_), _) => self.push(tuple, sending),
            (None, Guarantee::ExactlyOnce) => sending.outbox.emit(tuple, &Roots::NONE).map(drop),
            (None, _) => self.ledger.keep(tuple, sending),
        }
    }

    #[inline(always)]
    fn push(&mut self, tuple: S::Out<'_>, sending: &mut Sending<Kept>) -> Result<()> {
        if self.sets_aside {
            self.scratch.set(&tuple);
        }
        match self.with_steps(sending, |steps, output| steps.push(tuple, output)) {
            Err(error) if self.sets_aside && !error.is::<Stopped>() && !error.is::<Fatal>() => {
                let record = Record {
                    origin: &self.origins[self.scratch.stream],
                    values: &self.scratch.values,
                };
                sending.outbox.instance.add_tuple(Why::Bad, error, record);
                Ok(())
            }
            pushed => pushed,
        }
    }

    pub fn flush(&mut self, until: Timestamp, sending: &mut Sending<Kept>) -> Result<()> {
        self.with_steps(sending, |steps, output| steps.flush(until, output))
    }

    #[inline(always)]
    fn with_steps(
        &mut self,
        sending: &mut Sending<Kept>,
        call: impl FnOnce(&mut dyn Steps<S>, &mut Output) -> Result<()>,
    ) -> Result<()> {
        let Some(steps) = &mut self.steps else { return Ok(()) };
        let kept = (sending.outbox.guarantee != Guarantee::ExactlyOnce).then_some(&mut self.kept);
        call(
            &mut **steps,
            &mut Output { outbox: &mut sending.outbox, roots: Roots::NONE, edges: &mut 0, kept },
        )?;
        if self.kept.is_empty() {
            return Ok(());
        }
        self.kept.drain(..).try_for_each(|tuple| self.ledger.keep(&tuple, sending))
    }
}
