//! Samza's rule for giving up, with a back-off.

use std::time::Duration;

use ardea_plan::Settings;

const FIRST_BACKOFF: Duration = Duration::from_millis(25);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

/// A run of failures, each within the retry window of the one before.
#[derive(Default)]
pub struct Failures {
    pub count: u32,
    last: Duration,
}

impl Failures {
    /// Counts a failure, and returns how long to wait before the next try, if there is to be one.
    pub fn record(&mut self, now: Duration, settings: &Settings) -> Option<Duration> {
        let in_a_row = now.saturating_sub(self.last) < settings.retry_window;
        self.count = if in_a_row { self.count.saturating_add(1) } else { 1 };
        self.last = now;
        let backoff = FIRST_BACKOFF * ((1 << (self.count - 1).min(16)) - 1);
        (self.count <= settings.retries).then_some(backoff.min(MAX_BACKOFF))
    }
}
