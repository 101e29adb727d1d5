//! Sources: spouts whose input can be read again from a position.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use ardea_plan::{Guarantee, Partition};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::envelope::Roots;
use crate::source_spout::{Kept, Ledger};
use crate::spout::Sending;
use crate::tuple::Emit;
use crate::{Instance, Next};

/// A component that reads partitions, each from a position.
///
/// The engine spreads the partitions over the instances, keeps their positions, and sends failed
/// tuples again. Each instance has a clone of the source.
pub trait Source: Clone + Send + Sync + 'static {
    /// What it emits: a struct, or an enum for several streams.
    type Out<'a>: Emit;
    /// Names a part of the input that is read in order.
    type Partition: Serialize + DeserializeOwned;
    /// A place in a partition. The default is its start.
    type Position: Default + Serialize + DeserializeOwned;

    /// Lists the partitions. It is called once, before anything starts.
    fn partitions(&self) -> Result<Vec<Self::Partition>>;

    /// How much there is to read, in any unit, if the partition has an end. Such partitions are
    /// read one after another, and others in turns.
    fn size(&self, _partition: &Self::Partition) -> Option<u64> {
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

/// A source's partitions, as the plan holds them.
pub fn describe_partitions<S: Source>(
    source: &S,
    partitions: Vec<S::Partition>,
) -> Result<Vec<Partition>> {
    let describe = |it| Ok(Partition { size: source.size(&it), id: serde_json::to_value(it)? });
    partitions.into_iter().map(describe).collect()
}

/// A source's view of the engine.
pub struct SourceContext<'a, S> {
    pub(crate) sending: &'a mut Sending<Kept>,
    pub(crate) ledger: &'a mut Ledger,
    pub(crate) source: PhantomData<fn() -> S>,
}

impl<S: Source> SourceContext<'_, S> {
    /// Emits a tuple. It waits while a reader is behind.
    #[inline(always)]
    pub fn emit(&mut self, tuple: S::Out<'_>) -> Result<()> {
        match self.sending.outbox.guarantee {
            Guarantee::ExactlyOnce => self.sending.outbox.emit(tuple, &Roots::NONE).map(drop),
            _ => self.ledger.keep(tuple, self.sending),
        }
    }

    /// Adds to how much has been read, in the unit of [`Source::size`], for the progress bar.
    #[inline]
    pub fn advance(&mut self, amount: u64) {
        let progress = &self.board.progress;
        progress.store(progress.load(Relaxed) + amount, Relaxed);
    }
}

impl<S> Deref for SourceContext<'_, S> {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.sending.outbox.instance
    }
}

impl<S> DerefMut for SourceContext<'_, S> {
    fn deref_mut(&mut self) -> &mut Instance {
        &mut self.sending.outbox.instance
    }
}
