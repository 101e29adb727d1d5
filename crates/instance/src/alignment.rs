//! What a bolt's inputs have signalled, and which of them it may read.
//!
//! An input that has given a barrier is held until the others have too. One that is far ahead in
//! event time is held as well, and so are all while a sink has too much to publish. Those two yield
//! to a checkpoint, so they can slow a topology but never lock it.

use crate::Timestamp;
use crate::marker::Marker;

/// The tuples that an input may bring while the watermark is behind where that input was.
const LEAD: usize = 1 << 18;

/// One input channel.
#[derive(Clone, Copy)]
pub struct Lane {
    /// It has come to this attempt's frames.
    pub begun: bool,
    /// It has come to those of a later one.
    pub overtaken: bool,
    at_barrier: bool,
    pub ended: bool,
    idle: bool,
    /// Its sender hears all that the sender of the lane before does.
    pub is_twin: bool,
    watermark: Timestamp,
    /// A watermark that it had, and the tuples since.
    lead: (Timestamp, usize),
}

impl Lane {
    /// An `idle` one doesn't hold the watermark.
    pub fn new(begun: bool, ended: bool, idle: bool) -> Self {
        let watermark = Timestamp::MIN;
        Self {
            begun,
            overtaken: false,
            at_barrier: false,
            ended,
            idle,
            is_twin: false,
            watermark,
            lead: (watermark, 0),
        }
    }
}

pub struct Alignment {
    pub lanes: Vec<Lane>,
    /// The newest checkpoint that it has heard of.
    newest: u64,
    /// That one is yet to be taken.
    pending: bool,
    /// A marker has come since this was last cleared.
    pub stirred: bool,
}

impl Alignment {
    pub fn new(lanes: Vec<Lane>) -> Self {
        Self { lanes, newest: 0, pending: false, stirred: true }
    }

    pub fn hear(&mut self, at: usize, marker: Marker) {
        self.stirred = true;
        let lane = &mut self.lanes[at];
        match marker {
            Marker::Begin(_) | Marker::Probe(_) => {}
            Marker::Barrier(checkpoint) => {
                self.expect(checkpoint);
                self.lanes[at].at_barrier = checkpoint == self.newest && self.pending;
            }
            Marker::Watermark(time) | Marker::Idle(time) | Marker::End(time) => {
                lane.watermark = lane.watermark.max(time);
                lane.idle = !matches!(marker, Marker::Watermark(_));
                lane.ended |= matches!(marker, Marker::End(_));
            }
        }
    }

    /// Learns that a checkpoint has been asked for. An earlier one is then given up.
    pub fn expect(&mut self, checkpoint: u64) {
        if checkpoint > self.newest {
            self.release();
            (self.newest, self.pending, self.stirred) = (checkpoint, true, true);
        }
    }

    /// Learns that no barrier up to this one is of any more use.
    pub fn pass(&mut self, committed: u64) {
        if committed >= self.newest {
            self.release();
            self.newest = committed;
        }
    }

    /// The checkpoint whose barrier every input has given. Without checkpoints, one that has ended gives none.
    pub fn aligned(&self, has_checkpoints: bool) -> Option<u64> {
        let is_there = |it: &Lane| it.at_barrier || it.ended && !has_checkpoints;
        (self.pending && self.lanes.iter().all(is_there)).then_some(self.newest)
    }

    /// Goes on after a checkpoint.
    pub fn release(&mut self) {
        self.pending = false;
        self.lanes.iter_mut().for_each(|it| it.at_barrier = false);
    }

    pub fn has_ended(&self) -> bool {
        self.lanes.iter().all(|it| it.ended)
    }

    /// The least watermark of the inputs that aren't idle, or else the greatest, and whether all are.
    ///
    /// Twins count as one input. One that is idle may be about to follow another, and would then
    /// emit behind it.
    pub fn watermark(&self) -> (Timestamp, bool) {
        let inputs = self.lanes.chunk_by(|_, next| next.is_twin).map(|twins| {
            let open = twins.iter().filter(|it| !it.ended).map(|it| it.watermark).min();
            let last = || twins.iter().map(|it| it.watermark).fold(Timestamp::MIN, Ord::max);
            (open.unwrap_or_else(last), twins.iter().all(|it| it.idle))
        });
        let active = inputs.clone().filter(|it| !it.1).map(|it| it.0).min();
        let greatest = || inputs.map(|it| it.0).fold(Timestamp::MIN, Ord::max);
        (active.unwrap_or_else(greatest), active.is_none())
    }

    /// Counts tuples that an input has brought.
    pub fn count(&mut self, at: usize, tuples: usize, watermark: Timestamp) {
        let Lane { lead, watermark: own, .. } = &mut self.lanes[at];
        *lead = if lead.0 <= watermark { (*own, 0) } else { (lead.0, lead.1 + tuples) };
    }

    pub fn is_open(&self, at: usize, watermark: Timestamp, is_full: bool) -> bool {
        let Lane { overtaken, at_barrier, lead, .. } = self.lanes[at];
        let is_ahead = lead.0 > watermark && lead.1 > LEAD;
        !overtaken && !at_barrier && (self.pending || !is_full && !is_ahead)
    }
}
