//! Counts of durations. One thread adds to them, and another process reads them.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Two for each power of two, in nanoseconds, up to 18 minutes.
const BUCKETS: usize = 80;

/// The least nanoseconds in a bucket.
fn floor(bucket: usize) -> u64 {
    (2 + bucket as u64 % 2) << (bucket / 2) >> 1
}

/// Durations in shared memory.
#[repr(C)]
pub struct Histogram {
    counts: [AtomicU64; BUCKETS],
    nanos: AtomicU64,
}

/// A copy of a [`Histogram`], or the sum of several.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Durations {
    /// By bucket, for those that have any.
    counts: BTreeMap<u8, u64>,
    nanos: u64,
}

impl Histogram {
    /// Adds some things that have taken this long together, as if each had taken as long as the others.
    #[inline]
    pub fn record(&self, things: u64, time: Duration) {
        let nanos = time.as_nanos() as u64;
        let each = (nanos / things.max(1)).max(2);
        let bucket = (each.ilog2() * 2 + (each >> (each.ilog2() - 1) & 1) as u32) as usize;
        for (total, more) in [(&self.counts[bucket.min(BUCKETS - 1)], things), (&self.nanos, nanos)]
        {
            total.store(total.load(Relaxed).wrapping_add(more), Relaxed);
        }
    }

    /// The counts as they are now.
    pub fn read(&self) -> Durations {
        let counts = (0..).zip(&self.counts).map(|(bucket, it)| (bucket, it.load(Relaxed)));
        Durations {
            counts: counts.filter(|it| it.1 > 0).collect(),
            nanos: self.nanos.load(Relaxed),
        }
    }

    pub(crate) fn clear(&self) {
        self.counts.iter().chain([&self.nanos]).for_each(|it| it.store(0, Relaxed));
    }
}

impl Durations {
    /// Adds another's.
    pub fn add(&mut self, other: &Self) {
        other
            .counts
            .iter()
            .for_each(|(&bucket, count)| *self.counts.entry(bucket).or_default() += count);
        self.nanos = self.nanos.wrapping_add(other.nanos);
    }

    /// Those that an earlier copy lacks.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let new = |(&bucket, count): (&u8, &u64)| {
            (bucket, count.saturating_sub(earlier.counts.get(&bucket).copied().unwrap_or_default()))
        };
        Self {
            counts: self.counts.iter().map(new).collect(),
            nanos: self.nanos.saturating_sub(earlier.nanos),
        }
    }

    /// How many took less than a power of two of nanoseconds, or with `u64::MAX` how many there are.
    pub fn below(&self, nanos: u64) -> u64 {
        self.counts.iter().filter(|it| floor((*it.0).into()) < nanos).map(|it| it.1).sum()
    }

    /// Their sum.
    pub fn seconds(&self) -> f64 {
        self.nanos as f64 / 1e9
    }

    /// The seconds within which this part of them lies, unless there are none.
    pub fn quantile(&self, part: f64) -> Option<f64> {
        let mut left = part * self.below(u64::MAX) as f64;
        self.counts.iter().filter(|it| *it.1 > 0).find_map(|(&bucket, &count)| {
            left -= count as f64;
            let [from, to] = [0, 1].map(|it| floor(usize::from(bucket) + it) as f64 / 1e9);
            (left <= 0.0).then(|| to + (to - from) * left / count as f64)
        })
    }
}
