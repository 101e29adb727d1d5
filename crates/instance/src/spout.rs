//! Spouts, and what they can do while they are called.

use std::ops::{Deref, DerefMut};
use std::time::Instant;

use anyhow::Result;
use ardea_plan::Guarantee;

use crate::envelope::Roots;
use crate::instance::Stopped;
use crate::outbox::Outbox;
use crate::trees::Trees;
use crate::tuple::{Emit, Encoded};
use crate::{Fatal, Instance};

/// How many emits of a call that a rewind has overtaken are dropped, before the call is cut short.
const MAX_DROPPED: usize = 1 << 20;

/// A component that brings tuples in, and hears what became of them.
///
/// It can't be rewound: what it sends again after a failure is its own business. For input that can
/// be read from a position, a [`Source`](crate::Source) is less work. All calls come on one thread.
pub trait Spout: Sized {
    /// What it emits: a struct, or an enum for several streams.
    type Out<'a>: Emit;
    /// What it knows a tracked tuple by, or `()`.
    type Id;

    /// Called once, before [`next`](Self::next).
    fn open(&mut self, _instance: &mut Instance) -> Result<()> {
        Ok(())
    }

    /// Under exactly-once, called after `open` if the job has counted what an earlier copy of the
    /// spout emitted, so that this one can go on from there. Without this method the job fails
    /// then, since a spout that starts anew would have its tuples counted twice.
    fn resume(&mut self, _context: &mut SpoutContext<Self>) -> Result<()> {
        Err(Fatal::error(
            "the spout starts anew in a job that has counted its earlier tuples, and it has no `resume` to go on \
             from them; add one, make it a `Source`, or start again with `--fresh`",
        ))
    }

    /// Emits what there is, and says when to be called again.
    fn next(&mut self, context: &mut SpoutContext<Self>) -> Result<Next>;

    /// Called when the topology is deactivated, and when it is activated again. In between,
    /// [`next`](Self::next) isn't called, but acks and failures still come.
    fn set_active(&mut self, _active: bool) -> Result<()> {
        Ok(())
    }

    /// Called when a tracked tuple and all that came of it have been processed. Under exactly-once
    /// that is when its checkpoint has committed, and under at-most-once straight after the emit.
    fn ack(&mut self, _id: Self::Id) -> Result<()> {
        Ok(())
    }

    /// Called when a tracked tuple has failed. [`next`](Self::next) is called soon after, even if
    /// it had returned [`Next::Done`], so that it can emit the tuple again. Without this
    /// method the job fails then, since the tuple would be lost.
    fn fail(&mut self, _id: Self::Id, _why: Failure) -> Result<()> {
        Err(Fatal::error(
            "a tuple has failed, and the spout has no `fail` to send it again; add one, or make it a `Source`",
        ))
    }
}

/// When a spout or a source wants its next call. A [`Waker`](crate::Waker) or a failed tuple ends
/// any wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// As soon as its readers have room.
    More,
    /// Within 10 ms: it has nothing now, and doesn't know when it will.
    Idle,
    /// At this time.
    At(Instant),
    /// Never: the input has ended.
    Done,
}

/// Why a tuple failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// A bolt failed it, or a tuple that came of it.
    Failed,
    /// Its tree wasn't complete within the topology's message timeout.
    TimedOut,
    /// An instance downstream died, and may have had it.
    InstanceLost,
}

/// A spout's view of the engine.
pub struct SpoutContext<S: Spout> {
    pub(crate) sending: Sending<S::Id>,
}

impl<S: Spout> SpoutContext<S> {
    /// Emits a tuple that isn't tracked. It waits while a reader is behind. Under exactly-once, a
    /// rewind that loses such a tuple fails the job.
    #[inline(always)]
    pub fn emit(&mut self, tuple: S::Out<'_>) -> Result<()> {
        self.send(tuple)
    }

    #[inline(always)]
    fn send(&mut self, tuple: impl Emit) -> Result<()> {
        self.sending.untracked = true;
        self.sending
            .outbox
            .emit(tuple, &Roots::NONE)
            .or_else(|it| self.sending.excuse(it))
            .map(drop)
    }

    /// Emits a tuple whose id comes back to [`Spout::ack`] or [`Spout::fail`], once.
    #[inline(always)]
    pub fn emit_tracked(&mut self, id: S::Id, tuple: S::Out<'_>) -> Result<()> {
        self.send_tracked(id, tuple)
    }

    /// Emits a tuple whose type is known only when the topology runs. With an id it is tracked.
    pub fn emit_encoded(&mut self, id: Option<S::Id>, tuple: &Encoded) -> Result<()> {
        match id {
            Some(id) => self.send_tracked(id, tuple),
            None => self.send(tuple),
        }
    }

    #[inline(always)]
    fn send_tracked(&mut self, id: S::Id, tuple: impl Emit) -> Result<()> {
        let root = self.sending.begin();
        let sent = self
            .sending
            .outbox
            .emit(tuple, &Roots::one(root))
            .or_else(|it| self.sending.excuse(it));
        self.sending.track(root, *sent.as_ref().unwrap_or(&0), id);
        sent.map(drop)
    }

    /// Emits to one instance of each reader, tracked if there is an id. The stream's grouping must
    /// be direct.
    pub fn emit_direct(
        &mut self,
        index: usize,
        id: Option<S::Id>,
        tuple: S::Out<'_>,
    ) -> Result<()> {
        let root = if id.is_some() { self.sending.begin() } else { 0 };
        let sent = self.sending.outbox.emit_any(&tuple, Roots::one(root), Some(index));
        let sent = sent.or_else(|it| self.sending.excuse(it));
        self.sending.untracked |= id.is_none();
        id.into_iter().for_each(|id| self.sending.track(root, *sent.as_ref().unwrap_or(&0), id));
        sent.map(drop)
    }

    /// The number of instances of a component that reads from this one.
    pub fn instances_of(&self, reader: &str) -> Result<usize> {
        self.sending.outbox.instances_of(reader)
    }
}

impl<S: Spout> Deref for SpoutContext<S> {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.sending.outbox.instance
    }
}

impl<S: Spout> DerefMut for SpoutContext<S> {
    fn deref_mut(&mut self) -> &mut Instance {
        &mut self.sending.outbox.instance
    }
}

/// An outbox, and the ids of what it has sent.
pub(crate) struct Sending<Id> {
    pub outbox: Outbox,
    pub trees: Trees<Id>,
    /// The ids of tuples with no tree to wait for.
    pub complete: Vec<Id>,
    /// A tuple with no id has been emitted since the last checkpoint.
    pub untracked: bool,
    pub dropped: usize,
    /// How often a waker has been heard.
    pub wakes: u64,
}

impl<Id> Sending<Id> {
    /// Lets a call that a rewind has overtaken run to its end, since the spout lives on.
    #[cold]
    fn excuse(&mut self, error: anyhow::Error) -> Result<u64> {
        self.dropped += 1;
        let rewinds = error.is::<Stopped>() && self.outbox.guarantee == Guarantee::ExactlyOnce;
        if rewinds && self.dropped < MAX_DROPPED { Ok(0) } else { Err(error) }
    }

    /// The root for a tuple that is about to be emitted, or 0 if the topology doesn't ack.
    #[inline(always)]
    pub fn begin(&mut self) -> u64 {
        if self.outbox.guarantee == Guarantee::AtLeastOnce { self.trees.next_root() } else { 0 }
    }

    /// Starts waiting for that tuple.
    #[inline(always)]
    pub fn track(&mut self, root: u64, edges: u64, id: Id) {
        if edges == 0 { self.complete.push(id) } else { self.trees.insert(root, edges, id) }
    }
}
