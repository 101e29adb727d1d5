//! The job of `RecoveryJob.java`. Its instances note in files when they process and commit.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ardea::{
    Batch, Bolt, Context, Fatal, Instance, Next, Result, Sink, SinkContext, Source, SourceContext,
    Timestamp, Topology, Tuple,
};
use serde::{Deserialize, Serialize};

/// Between two records of one of the two partitions, for 10,000 a second in all.
const PERIOD: Duration = Duration::from_micros(200);
/// What a record takes in a slow bolt.
const WORK: Duration = Duration::from_micros(150);
const VALUE_BYTES: usize = 1000;

#[derive(Clone, Deserialize)]
struct Config {
    notes: PathBuf,
    keys: u64,
    /// The source has no pace of its own, and is held back by a slow bolt.
    #[serde(default)]
    pressed: bool,
}

impl Config {
    /// Adds a line with the time in microseconds to an instance's file.
    fn note(&self, kind: &str, instance: usize) -> Result<()> {
        let path = self.notes.join(format!("{kind}{instance}"));
        let mut file = File::options().create(true).append(true).open(path)?;
        Ok(file.write_all(format!("{}\n", Timestamp::now().micros()).as_bytes())?)
    }
}

#[derive(Tuple)]
struct Visit {
    key: u64,
    /// How many the key has had before.
    round: u64,
}

/// Full speed until each key has had a visit, and then a steady rate. Time lost to a failure isn't
/// made up for.
#[derive(Clone)]
struct Paced {
    keys: u64,
    pressed: bool,
    due: Option<Instant>,
}

impl Source for Paced {
    type Out<'a> = Visit;
    type Partition = u64;
    type Position = u64;

    fn partitions(&self) -> Result<Vec<u64>> {
        Ok(vec![0, 1])
    }

    fn read(
        &mut self,
        first: &u64,
        done: &mut u64,
        context: &mut SourceContext<Self>,
    ) -> Result<Next> {
        let (now, number) = (Instant::now(), first + 2 * *done);
        let due = self.due.get_or_insert(now);
        if now < *due {
            return Ok(Next::At(now + Duration::from_millis(1)));
        }
        *due = if number < self.keys || self.pressed { now } else { *due + PERIOD };
        *done += 1;
        context.emit(Visit { key: number % self.keys, round: number / self.keys })?;
        Ok(Next::More)
    }
}

/// A count, and a value that doesn't compress.
#[derive(Default, Serialize, Deserialize)]
struct Entry(u64, serde_bytes::ByteBuf);

struct Counter {
    config: Config,
    noted: Instant,
}

impl Bolt for Counter {
    type In<'a> = Visit;
    type Out<'a> = Visit;
    type State = Entry;

    fn execute(
        &mut self,
        visit: Visit,
        Entry(count, value): &mut Entry,
        context: &mut Context<Self>,
    ) -> Result<()> {
        if value.is_empty() {
            value.resize(VALUE_BYTES, 0);
            fastrand::Rng::with_seed(visit.key).fill(value);
        }
        // The partitions divide the number of keys, so a key's visits come in order.
        if *count != visit.round {
            return Err(Fatal::error(format!("miscounted key {}", visit.key)));
        }
        *count += 1;
        if visit.round > 0 && self.config.pressed {
            std::thread::sleep(WORK);
        }
        if visit.round > 0 && self.noted.elapsed() > Duration::from_millis(2) {
            self.noted = Instant::now();
            self.config.note("processed", context.index())?;
        }
        context.emit(visit)
    }
}

/// Stages a byte for each record after the first round.
struct Committer {
    config: Config,
    index: usize,
}

impl Sink for Committer {
    type In<'a> = Visit;
    const EXACTLY_ONCE: bool = true;

    fn open(&mut self, instance: &mut Instance) -> Result<()> {
        self.index = instance.index();
        Ok(())
    }

    fn write(&mut self, visit: Visit, context: &mut SinkContext) -> Result<()> {
        context.staged().extend((visit.round > 0).then_some(b'.'));
        Ok(())
    }

    /// A batch from before a failure isn't new output, so it doesn't end a gap.
    fn publish(&mut self, batch: Batch) -> Result<()> {
        if batch.recovered { Ok(()) } else { self.config.note("committed", self.index) }
    }
}

pub fn build(topology: &mut Topology) -> Result<()> {
    let config: Config = topology.config()?;
    let visits = topology
        .source("visits", Paced { keys: config.keys, pressed: config.pressed, due: None })
        .parallelism(2);
    let own = config.clone();
    let counter = move || Counter { config: own.clone(), noted: Instant::now() };
    let counts = topology.bolt("counts", visits.fields(["key"]), counter).parallelism(2);
    let committer = move || Committer { config: config.clone(), index: 0 };
    topology.sink("out", counts.fields(["key"]), committer).parallelism(2);
    Ok(())
}
