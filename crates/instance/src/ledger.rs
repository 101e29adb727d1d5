//! Decides when a source's positions are safe to report, where there are no checkpoints.
//!
//! At-least-once reports a position when everything before it has been acked, and keeps each tuple's
//! bytes until then, so that one failure repeats one tuple. At-most-once reports a position before
//! the tuples that it covers leave.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_plan::{Guarantee, Position, Stream};

use crate::envelope::Roots;
use crate::outbox::Outbox;
use crate::spout::Sending;
use crate::tuple::{Emit, Encoded, Origin};
use crate::wiring::{Link, Word};
use crate::{Failure, Fatal, Next, Record};

/// The time between two positions of a busy source, under at-least-once.
const STRETCH: Duration = Duration::from_millis(50);
/// Under at-most-once, how long a busy source reads before it waits for the master's record.
const HOLD: Duration = Duration::from_millis(5);
/// A tuple that fails this often fails the job.
const MAX_FAILURES: u32 = 20;
/// The wait before a failed tuple is sent again doubles from 1 ms up to this.
const MAX_BACKOFF: Duration = Duration::from_secs(4);
/// With this many failed tuples waiting, nothing new is read.
const MAX_RETRIES_WAITING: usize = 1000;
/// A larger buffer isn't kept for the next tuple.
const MAX_SPARE: usize = 16 << 10;

/// A tuple that may have to be sent again.
pub struct Kept {
    tuple: Encoded,
    stretch: u64,
    failures: u32,
}

/// What was read between two sets of positions.
#[derive(Default)]
struct Stretch {
    unacked: usize,
    /// Those at its end.
    positions: Vec<(usize, Position)>,
}

pub struct Ledger {
    link: Arc<dyn Link>,
    /// The last is still open.
    stretches: VecDeque<Stretch>,
    /// The number of the first.
    first: u64,
    /// The positions at the end of the last closed stretch, and when that was.
    closed: (BTreeMap<usize, Position>, Instant),
    /// At-most-once: the tuples of the open stretch.
    held: Vec<Encoded>,
    spare: Vec<Encoded>,
    /// Failed tuples, by when they are due and then in the order of their failures.
    retries: BTreeMap<(Instant, u64), Kept>,
    failures: u64,
    /// Positions that have been reported, for the source to hear of.
    pub reported: BTreeMap<usize, Position>,
}

impl Ledger {
    pub fn new(link: Arc<dyn Link>) -> Self {
        let (stretches, closed) =
            (VecDeque::from([Stretch::default()]), (BTreeMap::new(), Instant::now()));
        let (held, spare, retries, reported) = Default::default();
        Self { link, stretches, first: 0, closed, held, spare, retries, failures: 0, reported }
    }

    pub fn keep(&mut self, tuple: impl Emit, sending: &mut Sending<Kept>) -> Result<()> {
        let mut encoded = self.spare.pop().unwrap_or_default();
        encoded.set(&tuple);
        if sending.outbox.guarantee == Guarantee::AtMostOnce {
            self.held.push(encoded);
            return Ok(());
        }
        self.open().unacked += 1;
        let stretch = self.first + self.stretches.len() as u64 - 1;
        let root = sending.begin();
        let edges = sending.outbox.emit(tuple, &Roots::one(root))?;
        sending.track(root, edges, Kept { tuple: encoded, stretch, failures: 0 });
        Ok(())
    }

    fn open(&mut self) -> &mut Stretch {
        self.stretches.back_mut().expect("an open stretch")
    }

    fn recycle(&mut self, tuple: Encoded) {
        if tuple.values.capacity() <= MAX_SPARE {
            self.spare.push(tuple);
        }
    }

    /// Reports the positions of the closed stretches that have nothing unacked in or before them.
    #[inline]
    fn report(&mut self) -> Result<()> {
        while self.stretches.len() > 1
            && let Some(stretch) = self.stretches.pop_front_if(|stretch| stretch.unacked == 0)
        {
            self.first += 1;
            self.reported.extend(stretch.positions.clone());
            self.link.tell(Word::Positions(stretch.positions))?;
        }
        Ok(())
    }

    /// Whether it is time to [`close`](Self::close) the stretch.
    pub fn is_due(&self, guarantee: Guarantee, busy: bool) -> bool {
        match guarantee {
            Guarantee::ExactlyOnce => false,
            Guarantee::AtLeastOnce => self.closed.1.elapsed() > STRETCH,
            Guarantee::AtMostOnce => {
                !self.held.is_empty() && (!busy || self.closed.1.elapsed() > HOLD)
            }
        }
    }

    /// Ends the stretch at these positions.
    pub fn close(
        &mut self,
        positions: BTreeMap<usize, Position>,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let moved = positions.iter().filter(|it| self.closed.0.get(it.0) != Some(it.1));
        let moved = moved.map(|(&number, at)| (number, at.clone())).collect();
        self.open().positions = moved;
        if !self.open().positions.is_empty() {
            self.stretches.push_back(Stretch::default());
        }
        self.report()?;
        for tuple in std::mem::take(&mut self.held) {
            outbox.emit(&tuple, &Roots::NONE)?;
            self.recycle(tuple);
        }
        self.closed = (positions, Instant::now());
        Ok(())
    }

    /// Sends a failed tuple again if one is due. It says when it wants the next call, and whether
    /// anything new may be read meanwhile.
    #[inline(always)]
    pub fn retry(&mut self, sending: &mut Sending<Kept>) -> Result<(Next, bool)> {
        let Some(first) = self.retries.first_entry() else { return Ok((Next::Done, true)) };
        if first.key().0 > Instant::now() {
            return Ok((Next::At(first.key().0), self.retries.len() < MAX_RETRIES_WAITING));
        }
        let (kept, root) = (first.remove(), sending.begin());
        let edges = sending.outbox.emit(&kept.tuple, &Roots::one(root))?;
        sending.track(root, edges, kept);
        Ok((Next::More, false))
    }

    #[inline]
    pub fn ack(&mut self, kept: Kept) -> Result<()> {
        self.stretches[(kept.stretch - self.first) as usize].unacked -= 1;
        self.recycle(kept.tuple);
        self.report()
    }

    pub fn fail(&mut self, mut kept: Kept, why: Failure, streams: &[Stream]) -> Result<()> {
        kept.failures += u32::from(why != Failure::InstanceLost);
        if kept.failures == MAX_FAILURES {
            let origin = &Origin::of("", streams[kept.tuple.stream].clone());
            let record = Record { origin, values: &kept.tuple.values };
            let how = if why == Failure::TimedOut { "timed out" } else { "been failed" };
            return Err(Fatal::error(format!("the tuple {record} has {how} {MAX_FAILURES} times")));
        }
        let backoff = MAX_BACKOFF.min(Duration::from_millis((1 << kept.failures) / 2));
        self.failures += 1;
        self.retries.insert((Instant::now() + backoff, self.failures), kept);
        Ok(())
    }
}
