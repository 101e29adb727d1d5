//! Credits follow the reader's measured pace, so that its queue is short in time whatever its speed.

use std::time::Duration;

/// How much of an instance's work may be queued for it.
const QUEUED_WORK: Duration = Duration::from_millis(40);
/// One to work on, and one to find waiting.
const MIN_WINDOW: f64 = 2.0;
/// The most that one measurement is trusted: a few quick tuples say little about the next million.
const MAX_GROWTH: f64 = 16.0;

/// An instance's recent pace.
#[derive(Default)]
pub struct Throughput {
    tuples: f64,
    seconds: f64,
    seen: f64,
}

impl Throughput {
    /// Adds a measurement. Earlier ones fade by the time that this one took, so a bolt that turns
    /// slow is noticed at once.
    pub fn record(&mut self, tuples: usize, elapsed: Duration) {
        let kept = 0.9 / (1.0 + 8.0 * elapsed.div_duration_f64(QUEUED_WORK));
        self.tuples = self.tuples * kept + tuples as f64;
        self.seconds = self.seconds * kept + elapsed.as_secs_f64();
        self.seen += tuples as f64;
    }

    /// The tuples that each of this many channels may have in flight.
    pub fn window(&self, channels: usize) -> u32 {
        let queued = self.tuples / self.seconds * QUEUED_WORK.as_secs_f64();
        let window = (queued / channels as f64).min(self.seen * MAX_GROWTH);
        window.clamp(MIN_WINDOW, f64::from(1 << 20)) as u32
    }
}
