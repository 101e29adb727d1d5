//! Bolts, and what they can do while they are called.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use anyhow::{Context as _, Result};
use ardea_transport::Decoder;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::envelope::Roots;
use crate::outbox::Outbox;
use crate::ticket::Mailbox;
use crate::tuple::Emit;
use crate::value::Key;
use crate::{Emitter, Fatal, Instance, Ticket, Tuple};

/// A component that processes tuples.
///
/// All calls come on one thread. An error or a panic ends the instance; the topology's guarantee
/// says what follows. A restarted instance is built anew, so keep what matters in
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

    /// Called when every input has ended, once for each state. A job that is stopped doesn't finish.
    fn finish(&mut self, _state: &mut Self::State, _context: &mut Context<Self>) -> Result<()> {
        Ok(())
    }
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
    key: Option<&'a [u8]>,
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
        key: Option<&'a [u8]>,
    ) -> Self {
        Self { outbox, mailbox, roots, key, edges: 0, cleared: false, bolt: PhantomData }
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
        let roots = Ticket::roots(anchors);
        let edges = self.outbox.emit_any(&tuple, roots.borrow(), None)?;
        roots.borrow().for_each(|root| self.outbox.acks.add(root, edges));
        Ok(())
    }

    /// Keeps the input pending after this call, until the ticket is acked or failed.
    pub fn hold(&mut self) -> Ticket {
        let (ticket, edge) = self.mailbox.ticket(self.roots);
        self.edges ^= edge;
        ticket
    }

    /// Fails the input. At-least-once has its spout send it again, at-most-once only counts it,
    /// and exactly-once fails the job.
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
        self.key
    }

    /// Forgets this call's state when the call returns.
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
