//! Bolts, and what they can do while they are called.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use anyhow::{Context as _, Result};
use ardea_state::{Alarm, Timers};
use ardea_transport::Decoder;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::envelope::Roots;
use crate::outbox::Outbox;
use crate::ticket::Mailbox;
use crate::tuple::Emit;
use crate::value::Key;
use crate::{Emitter, Fatal, Instance, Output, Ticket, Timestamp, Tuple};

/// A component that processes tuples.
///
/// All calls come on one thread. An error or a panic ends the instance; the topology's guarantee
/// says what follows. A bolt is built anew at each restart or rewind, so keep what matters in
/// [`State`](Self::State), and only caches and connections in the bolt's own fields.
pub trait Bolt: Sized {
    /// What it takes: a struct, an enum for several kinds of input, or a [`Record`](crate::Record).
    type In<'a>: Tuple<'a>;
    /// What it emits: a struct, an enum for several streams, or `()`.
    type Out<'a>: Emit;
    /// What the engine keeps for it, or `()`. There is one for each key if the inputs are grouped
    /// by fields, and otherwise one for the instance.
    type State: Default + Serialize + DeserializeOwned;

    /// Called once, before any tuple.
    fn open(&mut self, _context: &mut Context<Self>) -> Result<()> {
        Ok(())
    }

    /// Called for each tuple. What it emits is anchored to the tuple, which is acked on return.
    fn execute(
        &mut self,
        tuple: Self::In<'_>,
        state: &mut Self::State,
        context: &mut Context<Self>,
    ) -> Result<()>;

    /// Called at each tick, once for each state.
    fn tick(&mut self, _state: &mut Self::State, _context: &mut Context<Self>) -> Result<()> {
        Ok(())
    }

    /// Called for a timer that [`Context::set_timer`] has set for this state's key.
    fn timer(
        &mut self,
        _timer: Timer,
        _state: &mut Self::State,
        _context: &mut Context<Self>,
    ) -> Result<()> {
        Ok(())
    }

    /// Called before the watermark `until` is passed on, and with [`Timestamp::MAX`] before each
    /// checkpoint and at the end. A bolt that gathers tuples in its own fields must emit here all
    /// that is earlier than `until`.
    fn flush(&mut self, _until: Timestamp, _context: &mut Context<Self>) -> Result<()> {
        Ok(())
    }

    /// Called when no tuple is waiting, after some have been executed.
    fn idle(&mut self, _context: &mut Context<Self>) -> Result<()> {
        Ok(())
    }

    /// Whether [`changed`](Self::changed) is to be called.
    fn wants_changes(&self) -> bool {
        false
    }

    /// Called before each checkpoint, for each state that a call has had since the last.
    fn changed(&mut self, _state: &Self::State, _context: &mut Context<Self>) -> Result<()> {
        Ok(())
    }

    /// Called with a state that has expired, as it is forgotten.
    fn expired(&mut self, _state: Self::State, _context: &mut Context<Self>) -> Result<()> {
        Ok(())
    }

    /// Called when every input has ended, once for each state. A job that is stopped doesn't finish.
    fn finish(&mut self, _state: &mut Self::State, _context: &mut Context<Self>) -> Result<()> {
        Ok(())
    }
}

/// A time at which a key wants a call. Timers are part of the state.
///
/// When the inputs end, those that are left fire at once, and any that they set are dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    /// Once the watermark has passed this time.
    EventTime(Timestamp),
    /// Once the clock has.
    Clock(Timestamp),
}

/// Whether the engine has anything to keep for a bolt.
pub const fn has_state<B: Bolt>() -> bool {
    size_of::<B::State>() != 0
}

/// A bolt's view of the engine during one call.
pub struct Context<'a, B> {
    outbox: &'a mut Outbox,
    mailbox: &'a mut Mailbox,
    roots: Roots<&'a [u8]>,
    /// If the call has a state: its key's hash, that key or no bytes, and the timers.
    state: Option<(u64, &'a [u8], &'a mut [Timers; 3])>,
    /// The edges that this call has added to the input's trees.
    pub(crate) edges: u64,
    pub(crate) cleared: bool,
    bolt: PhantomData<fn() -> B>,
}

impl<'a, B: Bolt> Context<'a, B> {
    #[inline(always)]
    pub(crate) fn new(
        outbox: &'a mut Outbox,
        mailbox: &'a mut Mailbox,
        roots: Roots<&'a [u8]>,
    ) -> Self {
        Self { outbox, mailbox, roots, state: None, edges: 0, cleared: false, bolt: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn with_key(self, hash: u64, key: &'a [u8], timers: &'a mut [Timers; 3]) -> Self {
        Self { state: has_state::<B>().then_some((hash, key, timers)), ..self }
    }

    /// Emits for this call, in code that doesn't know the bolt's type.
    #[inline(always)]
    pub fn output(&mut self) -> Output<'_> {
        Output { outbox: self.outbox, roots: self.roots, edges: &mut self.edges, kept: None }
    }

    /// Has [`Bolt::timer`] called for this call's key. Setting the same timer twice gives one call.
    #[inline]
    pub fn set_timer(&mut self, timer: Timer) -> Result<()> {
        self.with_timers(timer, Timers::set)
    }

    /// Undoes [`set_timer`](Self::set_timer).
    pub fn cancel_timer(&mut self, timer: Timer) -> Result<()> {
        self.with_timers(timer, Timers::cancel)
    }

    fn with_timers(
        &mut self,
        timer: Timer,
        change: fn(&mut Timers, u64, &[u8], i64),
    ) -> Result<()> {
        let no_state = || Fatal::error("a timer needs a `State`, and a call that has one");
        let (hash, key, timers) = self.state.as_mut().ok_or_else(no_state)?;
        match timer {
            _ if self.outbox.instance.has_ended => {}
            Timer::EventTime(time) => {
                change(&mut timers[Alarm::EventTime as usize], *hash, key, time.0)
            }
            Timer::Clock(time) => change(&mut timers[Alarm::Clock as usize], *hash, key, time.0),
        }
        Ok(())
    }

    /// Emits a tuple, anchored to the input if there is one. It waits while a reader is behind.
    #[inline(always)]
    pub fn emit(&mut self, tuple: B::Out<'_>) -> Result<()> {
        self.edges ^= self.outbox.emit(tuple, &self.roots)?;
        Ok(())
    }

    /// Emits to one instance of each reader. The stream's grouping must be direct.
    pub fn emit_direct(&mut self, index: usize, tuple: B::Out<'_>) -> Result<()> {
        self.edges ^= self.outbox.emit_any(&tuple, self.roots, Some(index))?;
        Ok(())
    }

    /// Emits a tuple that is anchored to the tuples of these tickets, and to no other.
    pub fn emit_anchored<'t>(
        &mut self,
        anchors: impl IntoIterator<Item = &'t Ticket>,
        tuple: B::Out<'_>,
    ) -> Result<()> {
        let (roots, time) = Ticket::anchor(anchors);
        let time = time.max(self.outbox.sent_watermark());
        let own = std::mem::replace(&mut self.outbox.instance.time, time);
        let edges = self.outbox.emit_any(&tuple, roots.borrow(), None)?;
        self.outbox.instance.time = own;
        roots.borrow().for_each(|root| self.outbox.acks.add(root, edges));
        Ok(())
    }

    /// Keeps the input pending after this call, until the ticket is acked or failed.
    pub fn hold(&mut self) -> Ticket {
        let (ticket, edge) = self.mailbox.ticket(self.roots, self.outbox.instance.time);
        self.edges ^= edge;
        ticket
    }

    /// Fails the input. At-least-once has its spout send it again, at-most-once only counts it,
    /// and exactly-once rewinds, as for an error.
    pub fn fail(&mut self) -> Result<()> {
        self.outbox.fail(self.roots)
    }

    /// A handle with which other threads emit.
    pub fn emitter(&self) -> Emitter<B> {
        self.mailbox.emitter()
    }

    /// The key whose state this call has. A key of several fields reads as a Rust tuple.
    #[inline]
    pub fn key<K: Key<'a>>(&self) -> Result<K> {
        let mut decoder = Decoder::new(self.encoded_key().ok_or_else(|| {
            Fatal::error("there is no key: that takes a `State`, and inputs grouped by fields")
        })?);
        let key = K::decode_key(&mut decoder).context("can't read the key")?;
        match decoder.is_empty() {
            true => Ok(key),
            false => Err(Fatal::error("the key has more fields; read it as a tuple of them all")),
        }
    }

    /// The key's fields, still encoded.
    #[inline]
    pub fn encoded_key(&self) -> Option<&'a [u8]> {
        self.state.as_ref().map(|it| it.1).filter(|key| !key.is_empty())
    }

    /// Forgets this call's state when the call returns. Its timers stay.
    #[inline]
    pub fn clear(&mut self) {
        self.cleared = true;
    }

    /// The number of instances of a component that reads from this one.
    pub fn instances_of(&self, reader: &str) -> Result<usize> {
        self.outbox.instances_of(reader)
    }
}

impl<B> Deref for Context<'_, B> {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.outbox.instance
    }
}

impl<B> DerefMut for Context<'_, B> {
    fn deref_mut(&mut self) -> &mut Instance {
        &mut self.outbox.instance
    }
}
