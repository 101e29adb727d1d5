//! Acks and emits from outside a bolt's own calls, on any thread.
//!
//! Rings have one writer, so both are left in a mailbox that the instance empties between passes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::marker::PhantomData;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use ardea_transport::{Board, Order, Shared};

use crate::envelope::{Roots, edge};
use crate::instance::Stopped;
use crate::outbox::Outbox;
use crate::tuple::Encoded;
use crate::{Bolt, Timestamp};

/// With this many bytes in the mailbox, back pressure reaches the threads that emit.
const FULL: usize = 1 << 20;

enum Mail {
    Emit(Encoded),
    Ack(u64),
    Abort(anyhow::Error),
    Reject(serde_json::Value, String),
    Fail,
}

#[derive(Default)]
struct Queue {
    mail: Vec<(Mail, Roots<Vec<u8>>, Timestamp)>,
    bytes: usize,
    /// The instance is sending what it last took.
    delivering: bool,
    closed: bool,
}

struct Slot {
    queue: Mutex<Queue>,
    emptied: Condvar,
    board: Shared<Board>,
    senders: AtomicUsize,
}

impl Slot {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().expect("no panic under this lock")
    }
}

/// The instance's end.
pub struct Mailbox {
    slot: Arc<Slot>,
    salt: u64,
    tickets: u64,
    /// How many tickets are out for each event time.
    held: BTreeMap<Timestamp, usize>,
}

impl Mailbox {
    pub fn new(board: Shared<Board>, salt: u64) -> Self {
        let (queue, emptied, senders) = Default::default();
        Self {
            slot: Arc::new(Slot { queue, emptied, board, senders }),
            salt,
            tickets: 0,
            held: BTreeMap::new(),
        }
    }

    /// A ticket that holds these trees open, once its edge has been added to them.
    pub fn ticket(&mut self, roots: Roots<&[u8]>, time: Timestamp) -> (Ticket, u64) {
        *self.held.entry(time).or_default() += 1;
        self.tickets += 1;
        let edge = edge(self.salt, self.tickets);
        (
            Ticket {
                sender: Sender::new(&self.slot),
                roots: roots.to_owned(),
                time,
                edge,
                acked: false,
            },
            edge,
        )
    }

    pub fn emitter<B>(&self) -> Emitter<B> {
        Emitter { sender: Sender::new(&self.slot), bolt: PhantomData }
    }

    /// Whether a ticket or an emitter still lives.
    pub fn has_senders(&self) -> bool {
        self.slot.senders.load(SeqCst) > 0
    }

    /// The earliest time of the tickets that are out, if there are any.
    pub fn earliest(&self) -> Option<Timestamp> {
        self.held.first_key_value().map(|it| *it.0)
    }

    /// Sends what other threads have left, and says whether it looked.
    pub fn deliver(&mut self, outbox: &mut Outbox) -> Result<bool> {
        if !self.slot.board.take(Order::Wake) {
            return Ok(false);
        }
        let delivering = Queue { delivering: true, ..Queue::default() };
        let taken = std::mem::replace(&mut *self.slot.lock(), delivering);
        self.slot.emptied.notify_all();
        for (mail, roots, time) in taken.mail {
            outbox.instance.time = time.max(outbox.sent_watermark());
            if let (Mail::Ack(_) | Mail::Fail, Entry::Occupied(mut out)) =
                (&mail, self.held.entry(time))
            {
                *out.get_mut() -= 1;
                if *out.get() == 0 {
                    out.remove();
                }
            }
            let edges = match mail {
                Mail::Emit(tuple) => outbox.emit(&tuple, &roots.borrow())?,
                Mail::Abort(error) => return Err(error),
                Mail::Reject(record, reason) => {
                    outbox.instance.add_letter(crate::letters::Why::Bad, reason, &record, None);
                    0
                }
                Mail::Ack(edge) => edge,
                Mail::Fail => outbox.fail(roots.borrow()).map(|()| 0)?,
            };
            roots.borrow().for_each(|root| outbox.acks.add(root, edges));
        }
        self.slot.lock().delivering = false;
        Ok(true)
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        *self.slot.lock() = Queue { closed: true, ..Queue::default() };
    }
}

struct Sender(Arc<Slot>);

impl Sender {
    fn new(slot: &Arc<Slot>) -> Self {
        slot.senders.fetch_add(1, SeqCst);
        Self(slot.clone())
    }

    fn post(&self, mail: Mail, roots: Roots<Vec<u8>>, time: Timestamp) -> Result<(), Stopped> {
        let (Slot { emptied, board, .. }, mut queue) = (&*self.0, self.0.lock());
        if let Mail::Emit(tuple) = &mail {
            // Never wait while the instance runs user code, which may be waiting for this thread.
            while queue.bytes > FULL && (queue.delivering || board.doorbell.is_blocked()) {
                queue = emptied.wait_timeout(queue, Duration::from_millis(10)).expect("no panic").0;
            }
            queue.bytes += size_of_val(&mail) + tuple.values.capacity();
        }
        if queue.closed {
            return Err(Stopped);
        }
        queue.mail.push((mail, roots, time));
        drop(queue);
        board.give(Order::Wake);
        Ok(())
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if self.0.senders.fetch_sub(1, SeqCst) == 1 {
            self.0.board.give(Order::Wake);
        }
    }
}

/// Keeps an input tuple pending until it is acked, on any thread. Dropping it fails the tuple.
///
/// A checkpoint, the watermark and the bolt's end all wait for it.
#[must_use = "a ticket that is dropped fails its tuple"]
pub struct Ticket {
    sender: Sender,
    roots: Roots<Vec<u8>>,
    time: Timestamp,
    edge: u64,
    acked: bool,
}

impl Ticket {
    /// Says that the tuple has been dealt with.
    pub fn ack(mut self) {
        self.acked = true;
    }

    /// Says that it couldn't be. See [`Context::fail`](crate::Context::fail).
    pub fn fail(self) {}

    /// The trees of all of these, and the latest of their times.
    pub(crate) fn anchor<'a>(
        tickets: impl IntoIterator<Item = &'a Self>,
    ) -> (Roots<Vec<u8>>, Timestamp) {
        let mut time = Timestamp::MIN;
        let tickets = tickets.into_iter().inspect(|it| time = time.max(it.time));
        (Roots::union(tickets.map(|ticket| &ticket.roots)), time)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mail = if self.acked { Mail::Ack(self.edge) } else { Mail::Fail };
        // If the instance is gone, its spouts have already failed the tuple.
        let _ = self.sender.post(mail, std::mem::take(&mut self.roots), self.time);
    }
}

/// Emits for a bolt from any thread.
///
/// The bolt doesn't end while one of its emitters lives. It is dropped before that wait, so a
/// thread can learn of the end from a channel whose other half the bolt owns.
pub struct Emitter<B> {
    sender: Sender,
    bolt: PhantomData<fn() -> B>,
}

impl<B: Bolt> Emitter<B> {
    /// Emits a tuple that belongs to no tree. It waits while the bolt's readers are behind.
    pub fn emit(&self, tuple: B::Out<'_>) -> Result<()> {
        self.emit_anchored([], tuple)
    }

    /// Emits a tuple that must be acked before those of these tickets are.
    pub fn emit_anchored<'a>(
        &self,
        anchors: impl IntoIterator<Item = &'a Ticket>,
        tuple: B::Out<'_>,
    ) -> Result<()> {
        self.emit_encoded(anchors, Encoded::new(&tuple))
    }

    /// One whose type doesn't name the bolt.
    pub fn untyped(self) -> Emitter<()> {
        Emitter { sender: self.sender, bolt: PhantomData }
    }
}

impl<B> Emitter<B> {
    /// Emits an anchored tuple whose type is known only when the topology runs.
    pub fn emit_encoded<'a>(
        &self,
        anchors: impl IntoIterator<Item = &'a Ticket>,
        tuple: Encoded,
    ) -> Result<()> {
        let (roots, time) = Ticket::anchor(anchors);
        Ok(self.sender.post(Mail::Emit(tuple), roots, time)?)
    }

    /// Makes a dead letter of a record. Its ticket is to be acked after this.
    pub fn reject(&self, record: serde_json::Value, reason: impl ToString) {
        let _ = self.sender.post(
            Mail::Reject(record, reason.to_string()),
            Roots::default(),
            Timestamp::MIN,
        );
    }

    /// Has the instance fail, as if the bolt had returned this error.
    pub fn abort(&self, error: anyhow::Error) {
        let _ = self.sender.post(Mail::Abort(error), Roots::default(), Timestamp::MIN);
    }
}

impl<B> Clone for Emitter<B> {
    fn clone(&self) -> Self {
        Self { sender: Sender::new(&self.sender.0), bolt: PhantomData }
    }
}
