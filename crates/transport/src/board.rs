//! What an instance shows to the others and to its stream manager. It outlives the instance.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};

use serde::{Deserialize, Serialize};

use crate::{Doorbell, Histogram, Reason, Stopwatch};

/// A request that stands on a board until its instance takes it.
#[derive(Clone, Copy)]
pub enum Order {
    /// End the attempt now, without finishing.
    Stop = 1,
    /// Fail every pending tuple, since an instance downstream was lost.
    FailPending = 2,
    /// Another thread has something for the instance.
    Wake = 4,
    /// There is news of a checkpoint.
    Checkpoint = 8,
    /// Drop the component's own object between two attempts, since it isn't to go on as it was.
    Close = 16,
}

/// One instance's corner of the arena.
#[repr(C)]
pub struct Board {
    /// What it sleeps on.
    pub doorbell: Doorbell,
    /// Tuples taken from its inputs.
    pub received: AtomicU64,
    /// Tuples emitted.
    pub emitted: AtomicU64,
    /// A spout's tuples that were acked.
    pub acked: AtomicU64,
    /// A spout's tuples that failed or timed out, or those that a bolt failed.
    pub failed: AtomicU64,
    /// How much of its partitions a source has read, in the unit of their sizes.
    pub progress: AtomicU64,
    /// Records that were set aside as late.
    pub late: AtomicU64,
    /// Records that were set aside for another reason.
    pub bad: AtomicU64,
    /// The newest checkpoint that the master has asked for, in this attempt.
    pub barrier: AtomicU64,
    /// The newest that it has committed.
    pub committed: AtomicU64,
    /// The newest whose output a sink has published, in any attempt.
    pub published: AtomicU64,
    /// The hash of a tuple that came in fragments, while it is processed.
    pub in_hand: AtomicU64,
    /// One more than the number of the ring whose next frame is being processed, or 0.
    pub reading: AtomicUsize,
    /// The stage whose rings it uses.
    pub stage: AtomicU64,
    /// The time that it has waited for work.
    pub idle: Stopwatch,
    /// The time that it has waited for its readers.
    pub stalled: Stopwatch,
    /// How long it has taken for each tuple, without those waits.
    pub execute: Histogram,
    /// How long tuples have taken from their spouts to here.
    pub latency: Histogram,
    /// One more than the microseconds of its watermark, or 0.
    pub watermark: AtomicU64,
    /// One more than what a source says that it has yet to read, or 0.
    pub backlog: AtomicU64,
    /// It is to tell of some of the tuples that it emits.
    pub sampled: AtomicBool,
    /// What a bolt is to preload has changed.
    pub preload: AtomicBool,
    /// The component's code has run to its end.
    pub finished: AtomicBool,
    /// The master knows that, so other containers may hear of it.
    pub finish_recorded: AtomicBool,
    /// A spout isn't to be asked for tuples.
    pub paused: AtomicBool,
    orders: AtomicU8,
    metrics: [Metric; Self::METRICS],
}

/// A number that the user's code keeps.
#[repr(C)]
pub struct Metric {
    /// A counter's count, or the bits of a gauge's float.
    pub value: AtomicU64,
    is_gauge: AtomicBool,
    name_len: AtomicU8,
    name: [AtomicU8; Board::METRIC_NAME],
}

impl Metric {
    fn name(&self) -> String {
        let name = self.name.iter().take(self.name_len.load(Acquire).into());
        String::from_utf8_lossy(&name.map(|byte| byte.load(Relaxed)).collect::<Vec<_>>()).into()
    }
}

/// A copy of a board's numbers, or the sum of several.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    /// Tuples taken from the inputs.
    pub received: u64,
    /// Tuples emitted.
    pub emitted: u64,
    /// A spout's tuples that were acked.
    pub acked: u64,
    /// A spout's tuples that failed or timed out, or those that a bolt failed.
    pub failed: u64,
    /// How much of its partitions a source has read, in the unit of their sizes.
    pub progress: u64,
    /// Records that were set aside as late.
    pub late: u64,
    /// Records that were set aside for another reason.
    pub bad: u64,
    /// The user's counters and gauges.
    pub metrics: BTreeMap<String, f64>,
    /// Which of those are gauges.
    pub gauges: BTreeSet<String>,
}

impl Counts {
    /// Adds another instance's numbers.
    pub fn add(&mut self, other: &Self) {
        self.received += other.received;
        self.emitted += other.emitted;
        self.acked += other.acked;
        self.failed += other.failed;
        self.progress += other.progress;
        self.late += other.late;
        self.bad += other.bad;
        self.gauges.extend(other.gauges.iter().cloned());
        for (name, value) in &other.metrics {
            *self.metrics.entry(name.clone()).or_default() += value;
        }
    }

    /// Drops the gauges, which those of a successor replace and don't add to.
    pub fn retire(&mut self) {
        std::mem::take(&mut self.gauges).iter().for_each(|it| _ = self.metrics.remove(it));
    }
}

impl Board {
    /// The most metrics that an instance may keep.
    pub const METRICS: usize = 100;
    /// The longest name that a metric may have, in bytes.
    pub const METRIC_NAME: usize = 70;

    /// Leaves an order, and wakes the instance.
    pub fn give(&self, order: Order) {
        self.orders.fetch_or(order as u8, AcqRel);
        self.doorbell.ring(Reason::CONTROL);
    }

    /// Whether an order stands.
    #[inline]
    pub fn has(&self, order: Order) -> bool {
        self.orders.load(Acquire) & order as u8 != 0
    }

    /// Whether any order stands.
    pub fn has_orders(&self) -> bool {
        self.orders.load(Acquire) != 0
    }

    /// Removes an order, and says whether it stood.
    #[inline]
    pub fn take(&self, order: Order) -> bool {
        self.has(order) && self.orders.fetch_and(!(order as u8), AcqRel) != 0
    }

    /// The slot of the metric with this name, which is claimed if it is new. There is none if the
    /// slots are used up, or the name doesn't fit or belongs to the other kind of metric.
    pub fn claim_metric(&self, name: &str, is_gauge: bool) -> Option<usize> {
        let len = Some(name.len()).filter(|len| (1..=Self::METRIC_NAME).contains(len))?;
        let slot = self.metrics.iter().position(|it| [name, ""].contains(&it.name().as_str()))?;
        let metric = &self.metrics[slot];
        if metric.name_len.load(Relaxed) == 0 {
            metric.name.iter().zip(name.bytes()).for_each(|(to, byte)| to.store(byte, Relaxed));
            metric.is_gauge.store(is_gauge, Relaxed);
            metric.name_len.store(len as u8, Release);
        }
        (metric.is_gauge.load(Relaxed) == is_gauge).then_some(slot)
    }

    /// The metric in a slot.
    pub fn metric(&self, slot: usize) -> &Metric {
        &self.metrics[slot]
    }

    /// The numbers as they are now.
    pub fn counts(&self) -> Counts {
        let claimed = self.metrics.iter().take_while(|metric| metric.name_len.load(Acquire) > 0);
        let read = |metric: &Metric| {
            let bits = metric.value.load(Relaxed);
            let is_gauge = metric.is_gauge.load(Relaxed);
            (metric.name(), if is_gauge { f64::from_bits(bits) } else { bits as f64 })
        };
        Counts {
            received: self.received.load(Relaxed),
            emitted: self.emitted.load(Relaxed),
            acked: self.acked.load(Relaxed),
            failed: self.failed.load(Relaxed),
            progress: self.progress.load(Relaxed),
            late: self.late.load(Relaxed),
            bad: self.bad.load(Relaxed),
            metrics: claimed.clone().map(read).collect(),
            gauges: claimed.filter(|it| it.is_gauge.load(Relaxed)).map(Metric::name).collect(),
        }
    }

    /// Clears what belongs to one attempt, while the instance is between two.
    pub fn reset(&self) {
        let Self { received, emitted, acked, failed, progress, late, bad, .. } = self;
        let numbers = [received, emitted, acked, failed, progress, late, bad].into_iter();
        let numbers = numbers.chain([&self.barrier, &self.committed]);
        numbers.chain(self.metrics.iter().map(|it| &it.value)).for_each(|it| it.store(0, Relaxed));
        self.reading.store(0, Relaxed);
        [&self.finished, &self.finish_recorded].iter().for_each(|it| it.store(false, SeqCst));
        self.take(Order::Stop);
    }

    /// Clears all of it, for another instance.
    pub fn clear(&self) {
        self.reset();
        [&self.published, &self.watermark, &self.backlog]
            .iter()
            .for_each(|it| it.store(0, Relaxed));
        [&self.execute, &self.latency].into_iter().for_each(Histogram::clear);
        self.orders.store(0, Relaxed);
        self.metrics.iter().for_each(|it| it.name_len.store(0, Relaxed));
    }
}
