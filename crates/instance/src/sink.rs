//! Sinks: bolts that write outside, either at once or when a checkpoint has committed.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use ardea_plan::ALL_HASHES;
use ardea_state::file::Reader;
use ardea_state::{self as state, Changes};
use serde_json::Value;

use crate::bolt_loop::BoltLoop;
use crate::capture::Captured;
use crate::crash::{Crash, Step};
use crate::saver::{Kind, SPILL};
use crate::wiring::Wiring;
use crate::{Bolt, Context, Fatal, Instance, Record, Tuple};

/// With this many bytes waiting for a commit, a sink stops reading.
const MAX_UNPUBLISHED: usize = 256 << 20;
/// Without checkpoints, this many bytes are published at a time.
const BUFFER: usize = 64 << 10;

/// A component that writes tuples to the world outside.
///
/// It can write at once, and then repeats some tuples after a failure. Or it can
/// [`stage`](SinkContext::staged) their bytes, which the engine keeps in the checkpoint and hands to
/// [`publish`](Self::publish) after the commit.
pub trait Sink {
    /// What it takes: a struct, an enum for several kinds of input, or a [`Record`](crate::Record).
    type In<'a>: Tuple<'a>;

    /// Whether it stages all that it writes, and publishing a batch twice does no harm.
    const EXACTLY_ONCE: bool = false;
    /// Whether its output goes to stdout. A job that ends then keeps all of its logs.
    const PRINTS: bool = false;

    /// Called once, before any tuple or batch.
    fn open(&mut self, _instance: &mut Instance) -> Result<()> {
        Ok(())
    }

    /// Called for each tuple. It may buffer.
    fn write(&mut self, tuple: Self::In<'_>, context: &mut SinkContext) -> Result<()>;

    /// Makes durable what it has buffered by itself. Only then are those tuples acked. It is called
    /// when no tuple is waiting, ten times a second under load, and before each checkpoint.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called when staged bytes become a batch, and once more with none at each checkpoint, which is
    /// the `last` if the job ends or stops there. It may change them, and returns the batch's
    /// [`note`](Batch::note). An empty batch with a null note is dropped.
    fn prepare(&mut self, _staged: &mut Vec<u8>, _last: bool) -> Result<Value> {
        Ok(Value::Null)
    }

    /// Called for each batch in turn, once it is committed. It must be durable on return.
    fn publish(&mut self, _batch: Batch) -> Result<()> {
        Ok(())
    }
}

/// Output that is ready to publish.
pub struct Batch<'a> {
    /// Names it, also when it is published again. It is empty if there are no bytes or no checkpoints.
    pub id: &'a str,
    /// What was staged, for whole tuples.
    pub bytes: &'a [u8],
    /// What [`Sink::prepare`] returned.
    pub note: &'a Value,
    /// It is from an earlier attempt, and perhaps another instance, which may have published it. Of
    /// such batches, those with no bytes come last.
    pub recovered: bool,
    rejected: &'a RefCell<Vec<(Vec<u8>, String)>>,
    crash: Crash,
}

impl Batch<'_> {
    /// Makes a dead letter of a record that the other side won't take. To count once through a
    /// failure, it must be rejected again when the batch is published again.
    pub fn reject(&self, record: &[u8], reason: impl ToString) {
        self.rejected.borrow_mut().push((record.to_vec(), reason.to_string()));
    }

    /// Lets the crash test strike when the batch has been written, and is yet to be made to count.
    pub fn written(&self) -> Result<()> {
        self.crash.at(Step::Write)
    }
}

/// A sink's view of the engine.
pub struct SinkContext<'a> {
    instance: &'a mut Instance,
    staged: &'a mut Vec<u8>,
    cut: bool,
}

impl SinkContext<'_> {
    /// The bytes of the next batch, to add to.
    pub fn staged(&mut self) -> &mut Vec<u8> {
        self.staged
    }

    /// Adds a tuple to them, as a line of JSON.
    pub fn stage_json(&mut self, record: Record) -> Result<()> {
        serde_json::to_writer(&mut *self.staged, &record)
            .map_err(|error| Fatal::error(format!("can't write the tuple as JSON: {error}")))?;
        self.staged.push(b'\n');
        Ok(())
    }

    /// Ends that batch after this tuple.
    pub fn cut(&mut self) {
        self.cut = true;
    }
}

impl Deref for SinkContext<'_> {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        self.instance
    }
}

impl DerefMut for SinkContext<'_> {
    fn deref_mut(&mut self) -> &mut Instance {
        self.instance
    }
}

/// What the loop asks of a sink, beyond what it asks of a bolt.
pub trait Publisher {
    /// Makes everything durable that is to be acked.
    fn flush(&mut self, instance: &mut Instance) -> Result<()>;
    /// Ends the batches of a checkpoint, and returns all that are unpublished.
    fn seal(&mut self, instance: &mut Instance, last: bool) -> Result<Vec<state::Batch>>;
    /// Publishes what is committed, and says whether too much is left.
    fn publish(&mut self, instance: &mut Instance) -> Result<bool>;
    /// Publishes what a checkpoint holds.
    fn recover(&mut self, instance: &mut Instance, attempt: &state::Attempt) -> Result<()>;
}

struct Writing<S> {
    sink: S,
    staged: Vec<u8>,
    /// Each with the last checkpoint before it, and its size.
    batches: VecDeque<(u64, usize, state::Batch)>,
    unpublished: usize,
    /// A batch has given dead letters, which a rewind would lose unless it were published again.
    has_rejected: bool,
}

impl<S: Sink> Writing<S> {
    fn cut(&mut self, instance: &mut Instance, last: bool) -> Result<()> {
        let note = self.sink.prepare(&mut self.staged, last)?;
        let (len, mut changes) = (self.staged.len(), Changes::default());
        match &mut instance.saver {
            _ if len == 0 && note.is_null() => {}
            None => {
                let bytes = std::mem::take(&mut self.staged);
                self.deliver(instance, ("", &bytes, &note), false)?;
                self.staged = bytes;
            }
            Some(saver) => {
                changes.put(0, &[], |bytes| Ok(std::io::Write::write_all(bytes, &self.staged)?))?;
                let file = (len > 0).then(|| saver.write(Kind::Output, changes)).transpose()?;
                self.batches.push_back((saver.last, len, state::Batch { file, note }));
                self.unpublished += len;
            }
        }
        self.staged.clear();
        Ok(())
    }

    fn deliver(
        &mut self,
        instance: &mut Instance,
        (id, bytes, note): (&str, &[u8], &Value),
        recovered: bool,
    ) -> Result<()> {
        let crash = instance.crash;
        let rejected = instance.patiently(|_| {
            let rejected = &RefCell::default();
            self.sink.publish(Batch { id, bytes, note, recovered, rejected, crash })?;
            Ok(rejected.take())
        })?;
        crash.at(Step::Publish)?;
        self.has_rejected |= !rejected.is_empty();
        rejected.iter().for_each(|(record, reason)| instance.set_aside(record, reason));
        instance.place(|| "its output".to_owned())
    }

    fn mark_published(&self, instance: &Instance, checkpoint: u64) {
        if !self.has_rejected {
            instance.board.published.fetch_max(checkpoint, Relaxed);
        }
    }

    fn publish_stored(
        &mut self,
        instance: &mut Instance,
        batch: &state::Batch,
        recovered: bool,
    ) -> Result<()> {
        let open = |(saver, name): (&crate::saver::Saver, &String)| {
            Reader::open(&saver.folder, name, ALL_HASHES)
        };
        let reader = instance.saver.as_ref().zip(batch.file.as_ref()).map(open);
        let reader = reader.transpose().map_err(Fatal::from_error)?;
        let bytes = reader.as_ref().and_then(|it| it.entry()?.value).unwrap_or_default();
        let id = batch.file.as_deref().unwrap_or_default();
        self.deliver(instance, (id, bytes, &batch.note), recovered)
    }
}

impl<S: Sink> Publisher for Writing<S> {
    fn flush(&mut self, instance: &mut Instance) -> Result<()> {
        if instance.saver.is_none() {
            self.cut(instance, false)?;
        }
        self.sink.flush()
    }

    fn seal(&mut self, instance: &mut Instance, last: bool) -> Result<Vec<state::Batch>> {
        self.sink.flush()?;
        if !self.staged.is_empty() {
            self.cut(instance, false)?;
        }
        self.cut(instance, last)?;
        Ok(self.batches.iter().map(|it| it.2.clone()).collect())
    }

    fn publish(&mut self, instance: &mut Instance) -> Result<bool> {
        let committed = instance.board.committed.load(Relaxed);
        while let Some((_, len, batch)) = self.batches.pop_front_if(|it| it.0 < committed) {
            instance.crash.at(Step::Commit)?;
            self.publish_stored(instance, &batch, false)?;
            self.unpublished -= len;
        }
        self.mark_published(instance, committed);
        Ok(self.unpublished > MAX_UNPUBLISHED)
    }

    fn recover(&mut self, instance: &mut Instance, attempt: &state::Attempt) -> Result<()> {
        let is_published = instance.board.published.load(Relaxed) >= attempt.checkpoint;
        for batch in attempt.snapshot.output.iter().filter(|it| it.file.is_none() || !is_published)
        {
            self.publish_stored(instance, batch, true)?;
        }
        self.mark_published(instance, attempt.checkpoint);
        Ok(())
    }
}

impl<S: Sink> Bolt for Writing<S> {
    type In<'a> = S::In<'a>;
    type Out<'a> = ();
    type State = ();

    fn open(&mut self, context: &mut Context<Self>) -> Result<()> {
        context.patiently(|instance| self.sink.open(instance))
    }

    #[inline(always)]
    fn execute(
        &mut self,
        tuple: S::In<'_>,
        (): &mut (),
        instance: &mut Context<Self>,
    ) -> Result<()> {
        let (before, most) =
            (self.staged.len(), if instance.saver.is_some() { SPILL } else { BUFFER });
        let mut context = SinkContext { instance, staged: &mut self.staged, cut: false };
        let written = self.sink.write(tuple, &mut context).map(|()| context.cut);
        if written.inspect_err(|_| self.staged.truncate(before))? || self.staged.len() >= most {
            // A failure to publish is never the fault of this tuple.
            instance.blameless = true;
            self.cut(instance, false)?;
            instance.blameless = false;
        }
        Ok(())
    }
}

/// Tells a sink's component where its output goes, and how it weakens exactly-once, if it does.
pub fn describe_sink<S: Sink>(component: &mut ardea_plan::Component) {
    component.prints = S::PRINTS;
    component.caveat = (!S::EXACTLY_ONCE).then(|| {
        "can't record its progress, so a failure may make it repeat some output".to_owned()
    });
}

/// Runs one instance of a sink to its end.
pub fn run_sink<S: Sink>(build: impl Fn() -> S, wiring: Wiring) -> Result<()> {
    let capture = wiring.assignment.plan.settings.capture.as_ref();
    match capture.map(|it| it.join(&wiring.component().name)) {
        Some(folder) => run(|| Captured(folder.clone()), wiring),
        None => run(build, wiring),
    }
}

fn run<S: Sink>(build: impl Fn() -> S, wiring: Wiring) -> Result<()> {
    let build = || Writing {
        sink: build(),
        staged: Vec::new(),
        batches: VecDeque::new(),
        unpublished: 0,
        has_rejected: false,
    };
    BoltLoop::run(build, Some(|sink| sink), wiring)
}
