//! The order in which an instance reads its partitions, and the watermark that they make.
//!
//! A partition's watermark is the newest time in it, less the allowed delay. So what is late depends
//! on the input alone. The partition that is furthest behind is read first, and the others wait.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_plan::{Lag, Partition, Position, Share};

use crate::{Fatal, Next, Source, Timestamp};

pub struct Part<S: Source> {
    pub number: usize,
    pub listed: Partition,
    pub partition: S::Partition,
    pub position: S::Position,
    pub newest: Timestamp,
    pub started: bool,
    /// Since when it has been caught up, with nothing new.
    silent_since: Option<Instant>,
    idle: bool,
}

impl<S: Source> Part<S> {
    pub fn position(&self, ended: bool) -> Result<Position> {
        let newest = Some(self.newest.0).filter(|&it| it > i64::MIN);
        let of =
            self.listed.seat.map(|_| Box::new(Partition { start: None, ..self.listed.clone() }));
        Ok(Position { at: Some(serde_json::to_value(&self.position)?), ended, newest, of })
    }
}

pub struct Partitions<S: Source> {
    /// The first is read next.
    pub ready: VecDeque<Box<Part<S>>>,
    /// Those that had nothing, each with the time that it asked for, if any.
    resting: Vec<(Option<Instant>, Box<Part<S>>)>,
    pub ended: BTreeMap<usize, Position>,
    /// The allowed delay and `idle_after`, if there is a watermark before the end.
    rules: Option<(Duration, Duration)>,
    /// More can appear, so the input has no end.
    grows: bool,
}

impl<S: Source> Partitions<S> {
    pub fn new(shares: &[Share], rules: Option<(Duration, Duration)>, grows: bool) -> Result<Self> {
        let (ready, resting, ended) = Default::default();
        let mut this = Self { ready, resting, ended, rules, grows };
        shares.iter().cloned().try_for_each(|it| this.add(it))?;
        Ok(this)
    }

    pub fn add(&mut self, Share { number, partition, position }: Share) -> Result<()> {
        if position.ended {
            self.ended.insert(number, position);
            return Ok(());
        }
        let started = position.at.is_some() || partition.seat.is_some();
        let at = position.at.map(serde_json::from_value).transpose().map_err(|error| {
            let name = &partition.name;
            Fatal::error(format!(
                "the saved position in {name} doesn't fit the source's `Position`: {error}"
            ))
        })?;
        self.enqueue(Box::new(Part {
            number,
            partition: serde_json::from_value(partition.id.clone())?,
            listed: partition,
            position: at.unwrap_or_default(),
            newest: position.newest.map_or(Timestamp::MIN, Timestamp),
            started,
            silent_since: None,
            idle: false,
        }));
        Ok(())
    }

    /// Counts their silence from now on, since it wasn't their own.
    pub fn excuse(&mut self) {
        let all = self.ready.iter_mut().chain(self.resting.iter_mut().map(|it| &mut it.1));
        all.for_each(|it| it.silent_since = None);
    }

    fn enqueue(&mut self, part: Box<Part<S>>) {
        let is_before = |it: &Part<S>| self.rules.is_none() || it.newest <= part.newest;
        self.ready.insert(self.ready.partition_point(|it| is_before(it)), part);
    }

    pub fn open(&self) -> impl Iterator<Item = &Part<S>> + Clone {
        self.ready.iter().chain(self.resting.iter().map(|it| &it.1)).map(|it| &**it)
    }

    /// Puts the first partition where it belongs after a read, which `had_records` or not.
    #[inline(always)]
    pub fn after_read(&mut self, next: Next, had_records: bool, lags: bool) -> Result<()> {
        let Some(part) = self.ready.front_mut() else { return Ok(()) };
        if had_records || lags || next == Next::More {
            (part.silent_since, part.idle) = (None, false);
        }
        let (newest, has_end) = (part.newest, part.listed.size.is_some());
        let stays =
            |other: &Part<S>| if self.rules.is_some() { newest < other.newest } else { has_end };
        if next == Next::More && self.ready.get(1).is_none_or(|it| stays(it)) {
            return Ok(());
        }
        self.requeue(next, lags)
    }

    fn requeue(&mut self, next: Next, lags: bool) -> Result<()> {
        let mut part = self.ready.pop_front().expect("the one that was read");
        let mut due = match next {
            Next::More => return Ok(()).inspect(|()| self.enqueue(part)),
            Next::Done if self.grows => return Ok(()),
            Next::Done => {
                return part.position(true).map(|it| _ = self.ended.insert(part.number, it));
            }
            Next::Idle => None,
            Next::At(due) => Some(due),
        };
        if let Some((_, idle_after)) = self.rules.filter(|_| !lags) {
            let now = Instant::now();
            let idle_at = part.silent_since.get_or_insert(now).checked_add(idle_after);
            part.idle = idle_at.is_some_and(|it| it <= now);
            due = due.map(|due| idle_at.filter(|_| !part.idle).map_or(due, |it| it.min(due)));
        }
        self.resting.push((due, part));
        Ok(())
    }

    /// Makes ready the partitions whose rest is over, or `all`.
    pub fn rouse(&mut self, all: bool) {
        let now = Instant::now();
        let is_due = |it: &mut (Option<Instant>, _)| all || it.0.is_none_or(|due| due <= now);
        for (_, part) in Vec::from_iter(self.resting.extract_if(.., is_due)) {
            self.enqueue(part);
        }
    }

    /// What the resting partitions ask for.
    pub fn wait(&self) -> Next {
        self.resting.iter().map(|it| it.0.map_or(Next::Idle, Next::At)).fold(Next::Done, sooner)
    }

    /// The newest time in any partition.
    pub fn newest(&self) -> Timestamp {
        let ended = self.ended.values().filter_map(|it| it.newest).map(Timestamp);
        self.open().map(|it| it.newest).chain(ended).fold(Timestamp::MIN, Ord::max)
    }

    /// Where it stands, if there is a watermark.
    pub fn lag(&self) -> Option<Lag> {
        let holder = self.open().filter(|it| !it.idle).min_by_key(|it| it.newest);
        self.rules.map(|_| Lag {
            newest: self.newest().0,
            holder: holder.map(|it| (it.listed.name.clone(), it.newest.0)),
            is_silent: holder
                .and_then(|it| it.silent_since)
                .is_some_and(|it| it.elapsed().as_secs() > 0),
        })
    }

    /// The least watermark of the partitions that aren't idle, or else the greatest, and whether all are.
    pub fn watermark(&self) -> Option<(Timestamp, bool)> {
        // One that is about to end mustn't pass for idle, or its last windows could come late.
        let (delay, _) = self.rules.filter(|_| self.grows || self.open().next().is_some())?;
        let active = self.open().filter(|it| !it.idle).map(|it| it.newest).min();
        Some((active.unwrap_or_else(|| self.newest()) - delay, active.is_none()))
    }
}

/// The shorter of two waits.
pub fn sooner(one: Next, other: Next) -> Next {
    match (one, other) {
        (Next::More, _) | (_, Next::More) => Next::More,
        (Next::At(one), Next::At(other)) => Next::At(one.min(other)),
        (Next::Idle, _) | (_, Next::Idle) => Next::Idle,
        (Next::Done, other) | (other, Next::Done) => other,
    }
}
