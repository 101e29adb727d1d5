//! Samza's rule for giving up, with a back-off.

use std::time::Duration;

use ardea_plan::Settings;
use serde::{Deserialize, Serialize};

const FIRST_BACKOFF: Duration = Duration::from_millis(25);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

/// A run of failures, each within a window of the one before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Failures {
    count: u32,
    last: Duration,
}

impl Failures {
    /// The length of the run, unless it is over by now.
    pub fn count(&self, now: Duration, window: Duration) -> u32 {
        if now.saturating_sub(self.last) < window { self.count } else { 0 }
    }

    pub fn add(&mut self, now: Duration, window: Duration) {
        (self.count, self.last) = (self.count(now, window).saturating_add(1), now);
    }

    /// Counts a failure. It returns the wait before the next try and what to say of that, or else
    /// why there is none.
    pub fn retry(
        &mut self,
        now: Duration,
        settings: &Settings,
    ) -> Result<(Duration, String), String> {
        self.add(now, settings.retry_window);
        let (count, retries) = (self.count, settings.retries);
        let backoff = MAX_BACKOFF.min(FIRST_BACKOFF * ((1 << (count - 1).min(16)) - 1));
        match retries {
            0 => Err("`retries` is 0, so it isn't restarted".to_owned()),
            _ if count > retries => Err(format!("giving up after {count} failures in a row")),
            _ => Ok((backoff, format!("restarting it (retry {count} of {retries})"))),
        }
    }
}
