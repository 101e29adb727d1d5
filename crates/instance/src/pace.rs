//! Ends a run of calls to user code in time for an instance's other duties, without reading the
//! clock for each call.

use std::time::{Duration, Instant};

/// The longest that an instance stays with one input.
const PASS: Duration = Duration::from_millis(2);
/// The most calls in a pass, so that their acks fit in a ring.
const MAX_CALLS: u32 = 8192;
/// A call this long dwarfs a flush, so each is followed by one.
const SLOW: Duration = Duration::from_micros(200);
const MAX_STRIDE: u32 = 64;

pub struct Pace {
    /// The calls between two looks at the clock.
    stride: u32,
    left: u32,
    calls: u32,
    slow: bool,
    started: Instant,
    checked: Instant,
}

impl Pace {
    pub fn new() -> Self {
        let now = Instant::now();
        Self { stride: 1, left: 1, calls: 0, slow: false, started: now, checked: now }
    }

    /// Starts a pass, and returns the time.
    pub fn begin(&mut self) -> Instant {
        let now = Instant::now();
        (self.started, self.checked, self.left, self.calls) = (now, now, self.stride, 0);
        now
    }

    /// Counts a call, and says whether the pass is over.
    #[inline(always)]
    pub fn step(&mut self) -> bool {
        self.left -= 1;
        self.left == 0 && self.check()
    }

    fn check(&mut self) -> bool {
        let now = Instant::now();
        let took = now - std::mem::replace(&mut self.checked, now);
        self.calls += self.stride;
        self.slow = took > SLOW && self.stride == 1;
        self.stride = match took {
            _ if took > SLOW => 1,
            _ if took < SLOW / 4 => (self.stride * 2).min(MAX_STRIDE),
            _ => self.stride,
        };
        self.left = self.stride;
        self.slow || now - self.started > PASS || self.calls >= MAX_CALLS
    }

    /// Whether single calls take long.
    pub fn is_slow(&self) -> bool {
        self.slow
    }
}
