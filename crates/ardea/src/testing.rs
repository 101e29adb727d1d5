//! Tests for one bolt or a whole topology, under `cargo test`.
//!
#![doc = include_str!("../docs/testing.md")]

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use ardea_instance::encoding::Emit;
use ardea_instance::{Batch, Next, Record, Sink, SinkContext, Source, SourceContext};
pub use ardea_instance::{BoltOutput, BoltTest};
use ardea_plan::Overrides;
use ardea_runtime::Stopper;
pub use ardea_runtime::Summary;
pub use ardea_transport::Counts;
pub use serde_json::{Value, json};

use crate::{Inputs, Stream, Topology};

/// How long [`Capture::wait_for`] waits.
const PATIENCE: Duration = Duration::from_secs(60);

/// A source of given tuples, which one instance emits in order.
#[derive(Clone)]
pub struct Values<T>(Arc<[T]>);

impl<T> Values<T> {
    /// A source of these.
    pub fn new(tuples: impl IntoIterator<Item = T>) -> Self {
        Self(tuples.into_iter().collect())
    }
}

impl<T: Emit + Clone + Send + Sync + 'static> Source for Values<T> {
    type Out<'a> = T;
    type Partition = ();
    type Position = usize;

    fn partitions(&self) -> Result<Vec<()>> {
        Ok(vec![()])
    }

    fn size(&self, (): &()) -> Option<u64> {
        Some(self.0.len() as u64)
    }

    fn read(&mut self, (): &(), at: &mut usize, context: &mut SourceContext<Self>) -> Result<Next> {
        let Some(tuple) = self.0.get(*at) else { return Ok(Next::Done) };
        *at += 1;
        context.emit(tuple.clone()).map(|()| Next::More)
    }
}

/// A sink that keeps each tuple once, as JSON, when it is committed. It is for a test in the same process.
#[derive(Clone, Default)]
pub struct Capture(Arc<(Mutex<Captured>, Condvar)>);

#[derive(Default)]
struct Captured {
    rows: Vec<Value>,
    batches: HashSet<String>,
}

impl Capture {
    /// The tuples so far, in the order of their arrival.
    pub fn rows(&self) -> Vec<Value> {
        self.0.0.lock().expect("no panic under this lock").rows.clone()
    }

    /// The tuples so far, in the order of their JSON text.
    pub fn sorted(&self) -> Vec<Value> {
        let mut rows = self.rows();
        rows.sort_by_cached_key(Value::to_string);
        rows
    }

    /// Waits until there are at least this many tuples, and returns them all. It panics after a minute.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Value> {
        let (rows, arrived) = &*self.0;
        let rows = rows.lock().expect("no panic under this lock");
        let waited = arrived.wait_timeout_while(rows, PATIENCE, |it| it.rows.len() < count);
        let rows = waited.expect("no panic under this lock").0.rows.clone();
        assert!(rows.len() >= count, "only {} of {count} tuples came in {PATIENCE:?}", rows.len());
        rows
    }
}

impl Sink for Capture {
    type In<'a> = Record<'a>;

    fn write(&mut self, record: Record, context: &mut SinkContext) -> Result<()> {
        context.stage_json(record)
    }

    fn publish(&mut self, batch: Batch) -> Result<()> {
        let mut captured = self.0.0.lock().expect("no panic under this lock");
        if !batch.id.is_empty() && !captured.batches.insert(batch.id.to_owned()) {
            return Ok(());
        }
        let rows = serde_json::Deserializer::from_slice(batch.bytes)
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?;
        captured.rows.extend(rows);
        self.0.1.notify_all();
        Ok(())
    }
}

impl<T: serde::Serialize + 'static> Stream<T> {
    /// For tests: ends in a sink that keeps what it gets.
    #[track_caller]
    pub fn capture(self, name: &str) -> Capture {
        let capture = Capture::default();
        let sink = capture.clone();
        self.sink(name, move || sink.clone());
        capture
    }
}

/// A topology that runs as threads. Dropping this stops it.
pub struct Running {
    stopper: Stopper,
    master: Option<JoinHandle<Result<Summary>>>,
}

impl Running {
    /// Waits until the inputs have ended, and returns the counts or the job's failure.
    pub fn wait(mut self) -> Result<Summary> {
        self.master.take().expect("taken only here").join().expect("a master that doesn't panic")
    }

    /// Stops the job at a checkpoint, without finishing it, and returns the counts or an earlier failure.
    pub fn stop(self) -> Result<Summary> {
        self.stopper.stop();
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stopper.stop();
    }
}

impl Topology {
    /// For tests: adds a sink that keeps what it gets.
    #[track_caller]
    pub fn capture(&mut self, name: &str, inputs: impl Inputs<Record<'static>>) -> Capture {
        let capture = Capture::default();
        let sink = capture.clone();
        self.sink(name, inputs, move || sink.clone());
        capture
    }

    /// For tests: starts the topology as threads, or returns its mistakes.
    pub fn start(self) -> Result<Running> {
        self.start_with(&Overrides::default())
    }

    /// The same, with each source and sink ended at every step of a commit, one after another.
    pub fn start_crash_test(self) -> Result<Running> {
        self.start_with(&Overrides { crash_test: true, ..Overrides::default() })
    }

    fn start_with(self, overrides: &Overrides) -> Result<Running> {
        let job = self.threads(overrides)?;
        let stopper = job.stopper();
        Ok(Running { stopper, master: Some(std::thread::spawn(|| job.run())) })
    }
}
