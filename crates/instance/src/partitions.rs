//! The order in which an instance reads its partitions, and the watermark that they make.
//!
//! A partition's watermark is the newest time in it, less the allowed delay. So what is late depends
//! on the input alone. The partition that is furthest behind is read first, and the others wait.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_plan::{Position, Share};

use crate::{Fatal, Next, Source, Timestamp};

pub struct Part<S: Source> {
    pub number: usize,
    pub name: String,
    pub partition: S::Partition,
    pub position: S::Position,
    pub newest: Timestamp,
    has_end: bool,
    pub started: bool,
    /// Since when it has been caught up, with nothing new.
    silent_since: Option<Instant>,
    idle: bool,
}

impl<S: Source> Part<S> {
    pub fn position(&self, ended: bool) -> Result<Position> {
        let newest = Some(self.newest.0).filter(|&it| it > i64::MIN);
        Ok(Position { at: Some(serde_json::to_value(&self.position)?), ended, newest })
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
}

impl<S: Source> Partitions<S> {
    pub fn new(shares: &[Share], rules: Option<(Duration, Duration)>) -> Result<Self> {
        let mut this =
            Self { ready: VecDeque::new(), resting: Vec::new(), ended: BTreeMap::new(), rules };
        for Share { number, partition, position } in shares.iter().cloned() {
            if position.ended {
                this.ended.insert(number, position);
                continue;
            }
            let (started, name) = (position.at.is_some(), partition.name);
            let at = position.at.map(serde_json::from_value).transpose().map_err(|error| {
                Fatal::error(format!(
                    "the saved position in {name} doesn't fit the source's `Position`: {error}"
                ))
            })?;
            this.enqueue(Box::new(Part {
                number,
                name,
                has_end: partition.size.is_some(),
                partition: serde_json::from_value(partition.id)?,
                position: at.unwrap_or_default(),
                newest: position.newest.map_or(Timestamp::MIN, Timestamp),
                started,
                silent_since: None,
                idle: false,
            }));
        }
        Ok(this)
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
    pub fn after_read(&mut self, next: Next, had_records: bool) -> Result<()> {
        let Some(part) = self.ready.front_mut() else { return Ok(()) };
        if had_records || next == Next::More {
            (part.silent_since, part.idle) = (None, false);
        }
        let (newest, has_end) = (part.newest, part.has_end);
        let stays =
            |other: &Part<S>| if self.rules.is_some() { newest < other.newest } else { has_end };
        if next == Next::More && self.ready.get(1).is_none_or(|it| stays(it)) {
            return Ok(());
        }
        self.requeue(next)
    }

    fn requeue(&mut self, next: Next) -> Result<()> {
        let mut part = self.ready.pop_front().expect("the one that was read");
        let mut due = match next {
            Next::More => return Ok(()).inspect(|()| self.enqueue(part)),
            Next::Done => {
                return part.position(true).map(|it| _ = self.ended.insert(part.number, it));
            }
            Next::Idle => None,
            Next::At(due) => Some(due),
        };
        if let Some((_, idle_after)) = self.rules {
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

    /// The least watermark of the partitions that aren't idle, or else the greatest, and whether all are.
    pub fn watermark(&self) -> Option<(Timestamp, bool)> {
        // One that is about to end mustn't pass for idle, or its last windows could come late.
        let (delay, _) = self.rules.filter(|_| self.open().next().is_some())?;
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
