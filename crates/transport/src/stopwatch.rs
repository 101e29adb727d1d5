//! Adds up one thread's waits, so that another process can read the sum even in the middle of one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

/// Twice the nanoseconds so far. During a wait it is odd, and less by twice the time of its start.
#[repr(C)]
pub struct Stopwatch(AtomicU64);

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64 * 2
}

impl Stopwatch {
    fn at(&self, now: u64) -> u64 {
        let value = self.0.load(Relaxed);
        if value & 1 == 1 { value.wrapping_add(now) & !1 } else { value }
    }

    /// Times a wait.
    pub fn time(&self, wait: impl FnOnce()) {
        let start = now();
        self.0.store(self.at(start).wrapping_sub(start) | 1, Relaxed);
        wait();
        self.0.store(self.at(now()), Relaxed);
    }

    /// The sum.
    pub fn read(&self) -> Duration {
        let value = self.0.load(Relaxed);
        Duration::from_nanos(if value & 1 == 1 { self.at(now()) } else { value } / 2)
    }
}
