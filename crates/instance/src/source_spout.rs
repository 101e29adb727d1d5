//! Runs a source as a spout, and decides when its positions are safe to report.
//!
//! At-least-once reports a position when everything before it has been acked, and keeps each tuple's
//! bytes until then, so that one failure repeats one tuple. At-most-once reports a position before
//! the tuples that it covers leave.

use std::collections::{BTreeMap, VecDeque};
use std::marker::PhantomData;
use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_plan::{Guarantee, Position, Share, Stream};

use crate::envelope::Roots;
use crate::spout::Sending;
use crate::spout_loop::SpoutLoop;
use crate::tuple::{Emit, Encoded, Origin};
use crate::wiring::{Reporter, Wiring};
use crate::{Failure, Fatal, Next, Record, Source, SourceContext, Spout, SpoutContext};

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

/// Runs one instance of a source to its end.
pub fn run_source<S: Source>(source: S, mut wiring: Wiring) -> Result<()> {
    let shares = std::mem::take(&mut wiring.assignment.shares);
    let ledger = Ledger {
        reporter: std::mem::replace(&mut wiring.reporter, Box::new(|_| Ok(()))),
        stretches: VecDeque::from([Stretch::default()]),
        first: 0,
        held: Vec::new(),
        spare: Vec::new(),
    };
    let streams = wiring.component().streams.clone();
    let build = || {
        let parts = shares.into_iter().filter(|share| share.position != Position::End);
        let parts = parts.map(Part::new).collect::<Result<_>>()?;
        let (retries, closed_at) = (BTreeMap::new(), Instant::now());
        Ok(Reading {
            source,
            streams,
            parts,
            ledger,
            retries,
            failures: 0,
            closed_at,
            rest: (0, None),
        })
    };
    SpoutLoop::run(build, Reading::after_pass, wiring)
}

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
    reporter: Reporter,
    /// The last is still open.
    stretches: VecDeque<Stretch>,
    /// The number of the first.
    first: u64,
    /// At-most-once: the tuples of the open stretch.
    held: Vec<Encoded>,
    spare: Vec<Encoded>,
}

impl Ledger {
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
            (self.reporter)(stretch.positions)?;
        }
        Ok(())
    }
}

struct Part<S: Source> {
    number: usize,
    partition: S::Partition,
    position: S::Position,
    has_end: bool,
    started: bool,
    /// Its position at the end of the last stretch.
    closed: Position,
    /// It isn't read before this time, unless the count of wakes moves on from this.
    due: Option<(Instant, u64)>,
}

impl<S: Source> Part<S> {
    fn new(Share { number, partition, position: closed }: Share) -> Result<Self> {
        let position = match &closed {
            Position::At(position) => serde_json::from_value(position.clone())?,
            _ => S::Position::default(),
        };
        let has_end = partition.size.is_some();
        let partition = serde_json::from_value(partition.id)?;
        Ok(Self { number, partition, position, has_end, started: false, closed, due: None })
    }
}

struct Reading<S: Source> {
    source: S,
    streams: Vec<Stream>,
    /// The first is read next.
    parts: VecDeque<Part<S>>,
    ledger: Ledger,
    /// Failed tuples, by when they are due and then in the order of their failures.
    retries: BTreeMap<(Instant, u64), Kept>,
    failures: u64,
    closed_at: Instant,
    /// How many partitions in a row had nothing more, and the first time that one asked for.
    rest: (usize, Option<Next>),
}

impl<S: Source> Reading<S> {
    /// Reads the first partition once.
    #[inline(always)]
    fn read(&mut self, sending: &mut Sending<Kept>) -> Result<Next> {
        let Some(part) = self.parts.front_mut() else { return Ok(Next::Done) };
        let next = match part.due {
            Some((due, wakes)) if wakes == sending.wakes && due > Instant::now() => Next::At(due),
            _ => {
                part.started = true;
                let context =
                    &mut SourceContext { sending, ledger: &mut self.ledger, source: PhantomData };
                self.source.read(&part.partition, &mut part.position, context)?
            }
        };
        part.due = if let Next::At(due) = next { Some((due, sending.wakes)) } else { None };
        let rest = std::mem::take(&mut self.rest);
        match next {
            Next::More if part.has_end => {}
            Next::More => self.parts.rotate_left(1),
            Next::Done => {
                self.ledger.open().positions.push((part.number, Position::End));
                self.parts.pop_front();
            }
            Next::Idle | Next::At(_) => {
                self.parts.rotate_left(1);
                let soonest = rest.1.map_or(next, |other| sooner(next, other));
                if rest.0 + 1 >= self.parts.len() {
                    return Ok(soonest);
                }
                self.rest = (rest.0 + 1, Some(soonest));
            }
        }
        Ok(Next::More)
    }

    fn after_pass(&mut self, context: &mut SpoutContext<Self>, busy: bool) -> Result<()> {
        let Sending { outbox, .. } = &mut context.sending;
        let due = match outbox.guarantee {
            Guarantee::ExactlyOnce => false,
            Guarantee::AtLeastOnce => self.closed_at.elapsed() > STRETCH,
            Guarantee::AtMostOnce if self.ledger.held.is_empty() => false,
            Guarantee::AtMostOnce => !busy || self.closed_at.elapsed() > HOLD,
        };
        if !due {
            return Ok(());
        }
        for part in self.parts.iter_mut().filter(|part| part.started) {
            let position = Position::At(serde_json::to_value(&part.position)?);
            if position != part.closed {
                part.closed = position.clone();
                self.ledger.open().positions.push((part.number, position));
            }
        }
        if !self.ledger.open().positions.is_empty() {
            self.ledger.stretches.push_back(Stretch::default());
        }
        self.ledger.report()?;
        for tuple in std::mem::take(&mut self.ledger.held) {
            outbox.emit(&tuple, &Roots::NONE)?;
            self.ledger.recycle(tuple);
        }
        self.closed_at = Instant::now();
        Ok(())
    }
}

/// The shorter of two waits.
fn sooner(one: Next, other: Next) -> Next {
    match (one, other) {
        (Next::More, _) | (_, Next::More) => Next::More,
        (Next::At(one), Next::At(other)) => Next::At(one.min(other)),
        (Next::Idle, _) | (_, Next::Idle) => Next::Idle,
        (Next::Done, other) | (other, Next::Done) => other,
    }
}

impl<S: Source> Spout for Reading<S> {
    type Out<'a> = S::Out<'a>;
    type Id = Kept;

    #[inline(always)]
    fn next(&mut self, SpoutContext { sending }: &mut SpoutContext<Self>) -> Result<Next> {
        let mut retry = Next::Done;
        if let Some(first) = self.retries.first_entry() {
            if first.key().0 <= Instant::now() {
                let (kept, root) = (first.remove(), sending.begin());
                let edges = sending.outbox.emit(&kept.tuple, &Roots::one(root))?;
                sending.track(root, edges, kept);
                return Ok(Next::More);
            }
            retry = Next::At(first.key().0);
        }
        if self.retries.len() >= MAX_RETRIES_WAITING {
            return Ok(retry);
        }
        Ok(sooner(self.read(sending)?, retry))
    }

    #[inline]
    fn ack(&mut self, kept: Kept) -> Result<()> {
        self.ledger.stretches[(kept.stretch - self.ledger.first) as usize].unacked -= 1;
        self.ledger.recycle(kept.tuple);
        self.ledger.report()
    }

    fn fail(&mut self, mut kept: Kept, why: Failure) -> Result<()> {
        kept.failures += u32::from(why != Failure::InstanceLost);
        if kept.failures == MAX_FAILURES {
            let origin = &Origin::of("", self.streams[kept.tuple.stream].clone());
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
