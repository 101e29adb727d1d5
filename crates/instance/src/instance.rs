//! What every component can know and do, whatever its kind.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Error, Result};
use ardea_plan::Stream;
use ardea_state::Snapshot;
use ardea_transport::{Board, Order, Shared};

use crate::Timestamp;
use crate::crash::{Crash, Step};
use crate::intake::Gate;
use crate::letters::Letters;
use crate::outage::Outage;
use crate::saver::{Kind, Saver};
use crate::wiring::Wiring;

/// An error that a restart can't cure, such as bad input. It fails the job at once.
#[derive(Debug)]
pub struct Fatal(String);

impl Fatal {
    /// The error to return.
    pub fn error(message: impl Into<String>) -> Error {
        Self(message.into()).into()
    }

    /// Makes any error fatal, with its causes.
    pub fn from_error(error: Error) -> Error {
        Self::error(format!("{error:#}"))
    }
}

impl fmt::Display for Fatal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Fatal {}

/// The error that unwinds an instance which was told to stop.
#[derive(Debug)]
pub struct Stopped;

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the instance has stopped")
    }
}

impl std::error::Error for Stopped {}

/// One running copy of a component. Each context dereferences to it.
pub struct Instance {
    topology: String,
    name: String,
    index: usize,
    parallelism: usize,
    restarts: u32,
    job: String,
    attempt: u64,
    is_bounded: bool,
    inputs: Vec<(String, Stream)>,
    pub(crate) board: Shared<Board>,
    /// What tuples are emitted with.
    pub(crate) time: Timestamp,
    pub(crate) watermark: Timestamp,
    /// Its inputs have ended, so new timers are dropped.
    pub(crate) has_ended: bool,
    /// An error now isn't the fault of the tuple in hand.
    pub(crate) blameless: bool,
    pub(crate) gate: Gate,
    pub(crate) letters: Letters,
    pub(crate) outage: Outage,
    pub(crate) crash: Crash,
    /// If there are checkpoints.
    pub(crate) saver: Option<Saver>,
    /// Each metric's name, whether it is a gauge, and its value.
    metrics: Vec<(&'static str, bool, Shared<AtomicU64>)>,
}

impl Instance {
    pub(crate) fn new(wiring: &Wiring) -> Result<Self> {
        let plan = &wiring.assignment.plan;
        Ok(Self {
            topology: plan.name.clone(),
            name: wiring.component().name.clone(),
            index: wiring.assignment.instance.index,
            parallelism: wiring.component().parallelism,
            restarts: wiring.assignment.incarnation,
            job: wiring.assignment.attempt.job.clone(),
            attempt: if plan.is_checkpointed() { wiring.assignment.attempt.number } else { 0 },
            is_bounded: plan.is_bounded(wiring.assignment.instance.component),
            inputs: Vec::from_iter(
                wiring
                    .component()
                    .inputs
                    .iter()
                    .filter_map(|it| Some((it.from.clone(), plan.stream(it)?.clone()))),
            ),
            board: wiring.board(),
            time: Timestamp::MIN,
            watermark: Timestamp::MIN,
            has_ended: false,
            blameless: false,
            gate: Gate::new(wiring.component()),
            letters: Letters::default(),
            outage: Outage::new(wiring.link.clone()),
            crash: Crash::of(wiring),
            saver: plan.is_checkpointed().then(|| Saver::start(wiring)).transpose()?,
            metrics: Vec::new(),
        })
    }

    /// The topology's name.
    pub fn topology(&self) -> &str {
        &self.topology
    }

    /// The component's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Which copy this is, from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// How many copies there are.
    pub fn parallelism(&self) -> usize {
        self.parallelism
    }

    /// How often this copy has been restarted.
    pub fn restarts(&self) -> u32 {
        self.restarts
    }

    /// Names the job, which is the same in each run that resumes it.
    pub fn job(&self) -> &str {
        &self.job
    }

    /// When the job was first started.
    pub fn began(&self) -> Timestamp {
        Timestamp(i64::from_str_radix(&self.job, 16).unwrap_or_default())
    }

    /// A number that grows with each rewind, update and resume of the job. Without checkpoints it is 0.
    pub fn attempt(&self) -> u64 {
        self.attempt
    }

    /// The streams that it reads, each after its component's name.
    pub fn inputs(&self) -> &[(String, Stream)] {
        &self.inputs
    }

    /// Whether its input is sure to end.
    pub fn is_bounded(&self) -> bool {
        self.is_bounded
    }

    /// The event time of the tuple or the timer in hand, or else the watermark. What is emitted
    /// gets this time. Without event time it is [`Timestamp::MIN`].
    #[inline(always)]
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// No tuple that is yet to come is earlier than this. Once the inputs have ended, it is
    /// [`Timestamp::MAX`].
    #[inline(always)]
    pub fn watermark(&self) -> Timestamp {
        if self.has_ended { Timestamp::MAX } else { self.watermark }
    }

    /// Adds to a counter, which keeps its count through a restart.
    #[inline]
    pub fn count(&mut self, name: &'static str, amount: u64) -> Result<()> {
        let value = self.metric(name, false)?;
        value.store(value.load(Relaxed).wrapping_add(amount), Relaxed);
        Ok(())
    }

    /// Sets a gauge. One that isn't a finite number reads as 0.
    #[inline]
    pub fn gauge(&mut self, name: &'static str, value: f64) -> Result<()> {
        let value = if value.is_finite() { value } else { 0.0 };
        self.metric(name, true)?.store(value.to_bits(), Relaxed);
        Ok(())
    }

    /// The name of a metric in the form that [`count`](Self::count) and [`gauge`](Self::gauge) take.
    #[doc(hidden)]
    pub fn metric_name(&self, name: &str) -> &'static str {
        self.metrics
            .iter()
            .map(|it| it.0)
            .find(|it| *it == name)
            .unwrap_or_else(|| name.to_owned().leak())
    }

    #[inline]
    fn metric(&mut self, name: &'static str, is_gauge: bool) -> Result<&AtomicU64> {
        let known = self.metrics.iter().position(|it| (it.0, it.1) == (name, is_gauge));
        let position = known.map_or_else(|| self.add_metric(name, is_gauge), Ok)?;
        Ok(&self.metrics[position].2)
    }

    #[cold]
    fn add_metric(&mut self, name: &'static str, is_gauge: bool) -> Result<usize> {
        let slot = self.board.claim_metric(name, is_gauge).ok_or_else(|| {
            Fatal::error(format!(
                "can't keep the metric `{name}`: an instance has at most {} metrics, each a \
                 counter or a gauge, with names of 1 to {} bytes",
                Board::METRICS,
                Board::METRIC_NAME
            ))
        })?;
        self.metrics.push((name, is_gauge, self.board.map(|board| &board.metric(slot).value)));
        Ok(self.metrics.len() - 1)
    }

    /// Says that the error which the call is about to return isn't the fault of the tuple in hand.
    pub fn spare_tuple(&mut self) {
        self.blameless = true;
    }

    /// A handle with which another thread can end a spout's or a source's wait.
    pub fn waker(&self) -> Waker {
        Waker(self.board.clone())
    }

    pub(crate) fn saver(&mut self) -> &mut Saver {
        self.saver.as_mut().expect("a topology with checkpoints")
    }

    /// Whether its checkpoint files can't be written just now.
    pub(crate) fn is_blocked(&mut self) -> Result<bool> {
        self.saver.as_mut().map_or(Ok(false), Saver::is_blocked)
    }

    /// Completes its part of a checkpoint with its dead letters and its counts.
    pub(crate) fn report(&mut self, checkpoint: u64, snapshot: Snapshot) -> Result<()> {
        self.place(String::new)?;
        let (letters, counts) = (std::mem::take(&mut self.letters.unsaved), self.board.counts());
        if letters.count() > 0 {
            self.saver().write(Kind::Letters, letters)?;
        }
        let crash = (counts.emitted + counts.received > 0).then_some(self.crash);
        crash.map_or(Ok(()), |it| it.at(Step::Barrier))?;
        self.saver().report(checkpoint, Snapshot { counts, ..snapshot })?;
        crash.map_or(Ok(()), |it| it.at(Step::Snapshot))
    }

    pub(crate) fn check_stop(&self) -> Result<()> {
        if self.board.has(Order::Stop) { Err(Stopped.into()) } else { Ok(()) }
    }
}

/// Tells a waiting spout or source that it has something to emit.
#[derive(Clone)]
pub struct Waker(Shared<Board>);

impl Waker {
    /// Has it called again at once.
    pub fn wake(&self) {
        self.0.give(Order::Wake);
    }
}
