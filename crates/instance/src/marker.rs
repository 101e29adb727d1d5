//! Signals that travel in order with a channel's tuples, and need no credit.

use ardea_transport::{Malformed, bytes};

use crate::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Marker {
    /// What follows belongs to this attempt, and what came before is to be dropped.
    Begin(u64),
    /// What came before belongs to this checkpoint.
    Barrier(u64),
    /// No tuple will be earlier than this.
    Watermark(Timestamp),
    /// The same, and the writer isn't to be waited for.
    Idle(Timestamp),
    /// There will be no more tuples. This was the newest time in the writer's sources.
    End(Timestamp),
    /// It left a spout at this time by the clock, with the tuples around it.
    Probe(Timestamp),
}

/// Whether a checkpoint is one at which the job stops.
pub fn is_last(checkpoint: u64) -> bool {
    checkpoint & 1 == 1
}

impl Marker {
    pub fn encode(self) -> [u8; 9] {
        let (kind, number) = match self {
            Self::Begin(attempt) => (0, attempt),
            Self::Barrier(checkpoint) => (1, checkpoint),
            Self::Watermark(time) => (2, time.0 as u64),
            Self::Idle(time) => (3, time.0 as u64),
            Self::End(time) => (4, time.0 as u64),
            Self::Probe(time) => (5, time.0 as u64),
        };
        let mut body = [kind; 9];
        body[1..].copy_from_slice(&number.to_le_bytes());
        body
    }

    pub fn decode(mut body: &[u8]) -> Result<Self, Malformed> {
        let ([kind], number) =
            bytes::take(&mut body).zip(bytes::take(&mut body)).ok_or(Malformed)?;
        let (number, time) = (u64::from_le_bytes(number), Timestamp(i64::from_le_bytes(number)));
        let all = [
            Self::Begin(number),
            Self::Barrier(number),
            Self::Watermark(time),
            Self::Idle(time),
            Self::End(time),
            Self::Probe(time),
        ];
        all.get(usize::from(kind)).copied().ok_or(Malformed)
    }
}
