//! Stops a job whose source can read almost none of its first records, since then the fault is the job's.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;

use crate::wiring::Wiring;
use crate::{Fatal, Instance};

/// How many records are judged, and the percentage of them that must be bad.
const RECORDS: u64 = 100;
const BAD: u64 = 95;

pub struct Probation {
    /// The records that the source has emitted.
    emitted: u64,
    /// Whether this instance sees all of the input.
    is_alone: bool,
}

impl Probation {
    pub fn of(wiring: &Wiring) -> Option<Self> {
        let component = wiring.component();
        let applies = wiring.assignment.attempt.checkpoint == 0 && !component.sets_aside;
        applies.then_some(Self { emitted: 0, is_alone: component.parallelism == 1 })
    }

    /// Takes note of a read, and says whether the source has passed.
    pub fn judge(&mut self, emitted: u64, has_ended: bool, instance: &Instance) -> Result<bool> {
        self.emitted += emitted;
        let (all, bad) =
            (self.emitted + instance.letters.unreadable, instance.board.bad.load(Relaxed));
        let is_enough = all >= RECORDS || has_ended && self.is_alone && all > 1;
        match &instance.letters.first_bad {
            Some(first) if is_enough && bad * 100 >= all * BAD => Err(Fatal::error(format!(
                "{bad} of its first {all} records are bad, so its settings may not fit its input. The first: \
                 {first}\nput that right, or add `on_error: set_aside` to go on anyway"
            ))),
            _ => Ok(is_enough),
        }
    }
}
