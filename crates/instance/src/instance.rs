//! What every component can know and do, whatever its kind.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Error, Result};
use ardea_transport::{Board, Order, Shared};

use crate::wiring::Wiring;

/// An error that a restart can't cure, such as bad input. It fails the job at once.
#[derive(Debug)]
pub struct Fatal(String);

impl Fatal {
    /// The error to return.
    pub fn error(message: impl Into<String>) -> Error {
        Self(message.into()).into()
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
    name: String,
    index: usize,
    parallelism: usize,
    restarts: u32,
    pub(crate) board: Shared<Board>,
    /// Each metric's name, whether it is a gauge, and its value.
    metrics: Vec<(&'static str, bool, Shared<AtomicU64>)>,
}

impl Instance {
    pub(crate) fn new(wiring: &Wiring) -> Self {
        Self {
            name: wiring.component().name.clone(),
            index: wiring.assignment.instance.index,
            parallelism: wiring.component().parallelism,
            restarts: wiring.assignment.incarnation,
            board: wiring.board(),
            metrics: Vec::new(),
        }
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

    /// A handle with which another thread can end a spout's or a source's wait.
    pub fn waker(&self) -> Waker {
        Waker(self.board.clone())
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
