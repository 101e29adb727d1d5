//! Sources: spouts whose input can be read again from a position.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use ardea_plan::{Component, Partition, Seat};
use ardea_transport::key;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::envelope::Roots;
use crate::intake::Intake;
use crate::ledger::Kept;
use crate::spout::Sending;
use crate::tuple::Emit;
use crate::{Instance, Next, Timestamp};

/// A component that reads partitions, each from a position.
///
/// The engine spreads the partitions over the instances, keeps their positions, and goes back
/// to them after a failure. Each instance has a clone of the source, and a new one at each rewind.
pub trait Source: Clone + Send + Sync + 'static {
    /// What it emits: a struct, or an enum for several streams.
    type Out<'a>: Emit;
    /// Names a part of the input that is read in order.
    type Partition: Serialize + DeserializeOwned;
    /// A place in a partition. The default is its start.
    type Position: Default + Serialize + DeserializeOwned;

    /// Lists the partitions. It is called once, before anything starts.
    fn partitions(&self) -> Result<Vec<Self::Partition>>;

    /// The same, for a source with a `max_delay`, where each partition has a watermark. Input that
    /// is in one order must then be in one partition.
    fn ordered_partitions(&self) -> Result<Vec<Self::Partition>> {
        self.partitions()
    }

    /// How much there is to read, in any unit, if the partition has an end. Such partitions are
    /// read one after another, and others in turns.
    fn size(&self, _partition: &Self::Partition) -> Option<u64> {
        None
    }

    /// What users call a partition. A resumed job knows it by this, even if the rest of it has changed.
    fn name(&self, partition: &Self::Partition) -> String {
        format!("partition {}", serde_json::to_string(partition).unwrap_or_default())
    }

    /// Partitions of one group go to one instance, and groups that follow each other to different ones.
    fn group(&self, _partition: &Self::Partition) -> Option<usize> {
        None
    }

    /// Where a new job begins a partition that has just been listed, unless at its start.
    fn start(&self, _partition: &Self::Partition) -> Option<Self::Position> {
        None
    }

    /// Whether more partitions can appear, for [`discover`](Self::discover) to find.
    fn grows(&self) -> bool {
        false
    }

    /// Lists partitions while it runs, given those that this instance reads, and says how soon to be
    /// called again. Of each new name, one instance reads the partition from its start. One that has
    /// ended is forgotten.
    fn discover(
        &mut self,
        _reading: &[(&Self::Partition, &Self::Position)],
        _instance: &Instance,
    ) -> Result<(Vec<Self::Partition>, Duration)> {
        Ok((self.partitions()?, Duration::from_secs(5)))
    }

    /// How much of a partition with no end is there to read after a position, if that is known without waiting.
    fn backlog(&self, _partition: &Self::Partition, _position: &Self::Position) -> Option<u64> {
        None
    }

    /// Hears that the job will never again need what lies before these positions. A call may be left out.
    fn commit(&mut self, _positions: &[(Self::Partition, Self::Position)]) -> Result<()> {
        Ok(())
    }

    /// Removes what it keeps outside for a job, once that has run as threads and so can't resume.
    fn purge(&self, _job: &str, _component: &str) -> Result<()> {
        Ok(())
    }

    /// What the `ardea` command needs to do the same for one of Ardea's own connectors.
    #[doc(hidden)]
    fn leftover(&self) -> Option<serde_json::Value> {
        None
    }

    /// Emits a tuple or a batch from `position`, moves it past them, and says when this partition
    /// wants its next call.
    fn read(
        &mut self,
        partition: &Self::Partition,
        position: &mut Self::Position,
        context: &mut SourceContext<Self>,
    ) -> Result<Next>;
}

/// Gives a source's component its partitions.
pub fn list_partitions<S: Source>(source: &S, component: &mut Component) -> Result<()> {
    component.time.iter().try_for_each(|it| crate::time::TimeReader::new(it).map(drop))?;
    let is_ordered = component.time.as_ref().is_some_and(|it| it.max_delay.is_some());
    let partitions = if is_ordered { source.ordered_partitions() } else { source.partitions() }?;
    let listed = partitions.iter().map(|it| {
        let start = source.start(it).map(serde_json::to_value).transpose()?;
        Ok(Partition { start, ..describe(source, it)? })
    });
    (component.grows, component.leftover) = (source.grows(), source.leftover());
    component.set_partitions(listed.collect::<Result<_>>()?);
    Ok(())
}

pub fn describe<S: Source>(source: &S, partition: &S::Partition) -> Result<Partition> {
    let name = source.name(partition);
    let number = (key::hash_text(&name, 0) >> 11) as usize;
    let group = source.group(partition).or(source.grows().then_some(number));
    Ok(Partition {
        name,
        id: serde_json::to_value(partition)?,
        size: source.size(partition),
        seat: group.map(|group| Seat { number, group }),
        start: None,
    })
}

/// A source's view of the engine.
pub struct SourceContext<'a, S: Source> {
    pub(crate) sending: &'a mut Sending<Kept>,
    pub(crate) intake: &'a mut Intake<S>,
}

impl<S: Source> SourceContext<'_, S> {
    /// Emits a tuple. It waits while a reader is behind.
    #[inline(always)]
    pub fn emit(&mut self, tuple: S::Out<'_>) -> Result<()> {
        self.intake.allowance -= 1;
        match self.intake.is_direct {
            true => self.sending.outbox.emit(tuple, &Roots::NONE).map(drop),
            false => self.intake.take(None, tuple, self.sending),
        }
    }

    /// Emits a tuple with its event time, which counts if the source has a `time`.
    #[inline(always)]
    pub fn emit_at(&mut self, time: Timestamp, tuple: S::Out<'_>) -> Result<()> {
        self.intake.allowance -= 1;
        self.intake.take(Some(time), tuple, self.sending)
    }

    /// Whether [`Source::read`] should return soon, for a checkpoint or for the source's rate. One
    /// that emits long batches should ask between tuples.
    #[inline(always)]
    pub fn is_interrupted(&self) -> bool {
        self.intake.allowance <= 0 || self.board.has_orders()
    }

    /// Whether the job is to go on past what it can't deal with, as `on_error: set_aside` says.
    pub fn sets_aside(&self) -> bool {
        self.intake.sets_aside
    }

    /// A wait for a partition that may have more than this call could get, and so isn't silent.
    pub fn lag(&mut self, wait: Next) -> Next {
        self.intake.lags = true;
        wait
    }

    /// Adds to how much has been read, in the unit of [`Source::size`], for the progress bar.
    #[inline]
    pub fn advance(&mut self, amount: u64) {
        let progress = &self.board.progress;
        progress.store(progress.load(Relaxed) + amount, Relaxed);
    }
}

impl<S: Source> Deref for SourceContext<'_, S> {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.sending.outbox.instance
    }
}

impl<S: Source> DerefMut for SourceContext<'_, S> {
    fn deref_mut(&mut self) -> &mut Instance {
        &mut self.sending.outbox.instance
    }
}
