//! The channels between two containers, as bytes for one connection. It does no I/O.
//!
//! Such a channel has a ring of the same size at each end. The bridge copies frames from one to the
//! other without looking at them, and copies the reader's cursor and window back. So credit runs
//! from instance to instance, whatever arrives has room, and frames stay in the first ring until
//! they are processed. A new connection therefore loses nothing and repeats nothing.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::memory::RingMemory;
use crate::ring::distance;
use crate::{Board, Malformed, Order, Reason, Shared};

/// A message is its kind, its channel and two numbers. Cursors in it are the sending instance's.
const MESSAGE: usize = 1 + 4 + 8 + 8;
/// The first on a connection. It says only that the other end has taken this one.
const OPEN: u8 = 0;
/// Frames from one cursor to another, whose bytes follow.
const FRAMES: u8 = 1;
/// The writer has finished, and all that it wrote has been read.
const ENDED: u8 = 2;
/// Send from this cursor, or from the first unread frame if the second number is 0.
const RESUME: u8 = 3;
/// The reader's cursor and its window.
const CREDIT: u8 = 4;

/// A ring, and the board of the instance at its other end.
type End = (RingMemory, Shared<Board>);

struct Outgoing {
    ring: RingMemory,
    writer: Shared<Board>,
    /// What this connection has carried, once the other end has said where to resume.
    sent: Option<u64>,
    /// What any connection has.
    furthest: u64,
    ended: bool,
}

struct Incoming {
    ring: RingMemory,
    reader: Shared<Board>,
    /// Frames have come from the present writer, so the ring's offset is its.
    aligned: bool,
    /// The cursor and the window that this connection last carried, once it has resumed.
    credited: Option<(u64, usize)>,
}

/// One container's end of its channels with another.
pub struct Bridge {
    stage: u64,
    outgoing: Vec<Outgoing>,
    incoming: Vec<Incoming>,
    /// What is to be sent, while there is a connection.
    output: Option<Vec<u8>>,
    message: Vec<u8>,
    /// How many bytes of that message's frames have come.
    filled: usize,
}

fn say(output: &mut Vec<u8>, kind: u8, channel: usize, numbers: [u64; 2]) {
    output.push(kind);
    output.extend((channel as u32).to_le_bytes());
    output.extend(numbers.map(u64::to_le_bytes).as_flattened());
}

impl Bridge {
    pub(crate) fn new(stage: u64, outgoing: Vec<End>, incoming: Vec<End>) -> Self {
        let send =
            |(ring, writer)| Outgoing { ring, writer, sent: None, furthest: 0, ended: false };
        let receive = |(ring, reader)| Incoming { ring, reader, aligned: false, credited: None };
        let (outgoing, incoming) =
            (outgoing.into_iter().map(send).collect(), incoming.into_iter().map(receive).collect());
        Self { stage, outgoing, incoming, output: None, message: Vec::new(), filled: 0 }
    }

    /// Starts a connection. If the other container has been replaced, what was sent to the old one
    /// is given up.
    pub fn connect(&mut self, replaced: bool) {
        for channel in &mut self.outgoing {
            (channel.sent, channel.ended) = (None, false);
            if replaced {
                channel.credit(channel.furthest, 0);
            }
        }
        for channel in &mut self.incoming {
            (channel.credited, channel.aligned) = (None, channel.aligned && !replaced);
        }
        (self.message, self.filled) = (Vec::new(), 0);
        say(self.output.insert(Vec::new()), OPEN, 0, [0, 0]);
    }

    /// Ends the connection.
    pub fn disconnect(&mut self) {
        self.output = None;
    }

    /// Whether a writer may be holding frames that it hasn't announced. Ask this before `poll`.
    pub fn is_open(&self) -> bool {
        self.output.is_some() && self.outgoing.iter().any(|it| it.ring.header().open.load(Acquire))
    }

    /// Looks at the rings, and says whether there is output. An `eager` look takes open batches too.
    pub fn poll(&mut self, eager: bool) -> bool {
        let Some(output) = &mut self.output else { return false };
        self.incoming.iter_mut().enumerate().for_each(|(at, it)| it.poll(at, output));
        // A writer's finish in another stage is no end of this channel.
        let outgoing = self.outgoing.iter_mut().enumerate();
        outgoing
            .filter(|it| it.1.writer.stage.load(SeqCst) == self.stage)
            .for_each(|(at, it)| it.poll(at, eager, output));
        !output.is_empty()
    }

    /// Swaps the output for an empty buffer.
    pub fn take_output(&mut self, buffer: &mut Vec<u8>) {
        buffer.clear();
        self.output.iter_mut().for_each(|output| std::mem::swap(output, buffer));
    }

    /// Takes the next bytes from the connection. Poll afterwards.
    pub fn receive(&mut self, mut bytes: &[u8]) -> Result<(), Malformed> {
        loop {
            let missing = (MESSAGE - self.message.len()).min(bytes.len());
            self.message.extend(bytes.split_off(..missing).ok_or(Malformed)?);
            let Ok([kind, a, b, c, d, numbers @ ..]) = <[u8; MESSAGE]>::try_from(&self.message[..])
            else {
                return Ok(());
            };
            let (at, numbers) =
                (u32::from_le_bytes([a, b, c, d]) as usize, u128::from_le_bytes(numbers));
            let (first, second) = (numbers as u64, (numbers >> 64) as u64);
            match (kind, self.incoming.get_mut(at), self.outgoing.get_mut(at)) {
                (OPEN, ..) => {}
                (FRAMES, Some(channel), _) => {
                    if !channel.fill((first, second), &mut self.filled, &mut bytes)? {
                        return Ok(());
                    }
                }
                (ENDED, Some(channel), _) => {
                    channel.ring.header().ended.store(true, Relaxed);
                    channel.reader.give(Order::Wake);
                }
                (RESUME, _, Some(channel)) if second == 0 => channel.sent = Some(channel.read()),
                (RESUME, _, Some(channel)) => channel.sent = Some(channel.check(first)?),
                (CREDIT, _, Some(channel)) => channel.credit(channel.check(first)?, second as u32),
                _ => return Err(Malformed),
            }
            self.message.clear();
        }
    }
}

impl Outgoing {
    fn read(&self) -> u64 {
        self.ring.header().read.0.load(Relaxed)
    }

    /// A cursor from the other end must lie among the frames in flight.
    fn check(&self, cursor: u64) -> Result<u64, Malformed> {
        let ((frames, bytes), (all_frames, all_bytes)) =
            (distance(self.read(), cursor), distance(self.read(), self.furthest));
        (frames <= all_frames && bytes <= all_bytes).then_some(cursor).ok_or(Malformed)
    }

    fn credit(&self, read: u64, window: u32) {
        self.ring.header().window.store(window, Relaxed);
        self.ring.header().read.0.store(read, Release);
        self.writer.doorbell.ring(Reason::CREDIT);
    }

    fn poll(&mut self, at: usize, eager: bool, output: &mut Vec<u8>) {
        let (header, Some(sent)) = (self.ring.header(), self.sent) else { return };
        let recorded = self.writer.finish_recorded.load(SeqCst);
        let end =
            if eager || recorded { &header.written.0 } else { &header.announced }.load(Acquire);
        // A reader that saw the end could finish, while the master would still restart its writer.
        if !recorded && self.writer.finished.load(SeqCst) {
            return;
        }
        // After an eager look, the last batch may end behind what was sent.
        let (frames, bytes) = distance(sent, end);
        if (1..=bytes).contains(&frames) && bytes <= self.ring.capacity() {
            say(output, FRAMES, at, [sent, end]);
            // SAFETY: the writer has published these bytes, and leaves them until they are credited.
            output.extend_from_slice(unsafe { self.ring.bytes(sent, bytes) });
            self.sent = Some(end);
            self.furthest = if self.check(end).is_ok() { self.furthest } else { end };
        } else if recorded && self.read() == end && !std::mem::replace(&mut self.ended, true) {
            say(output, ENDED, at, [0, 0]);
        }
    }
}

impl Incoming {
    /// Whether the writer has used enough of its credit to want more soon.
    fn wants_credit(&self, written: u64) -> bool {
        self.credited.is_none_or(|(read, window)| {
            let (frames, bytes) = distance(read, written);
            frames > window.min(self.ring.header().window()) / 4 || bytes > self.ring.capacity() / 4
        })
    }

    fn poll(&mut self, at: usize, output: &mut Vec<u8>) {
        let header = self.ring.header();
        let written = header.written.0.load(Relaxed);
        if !self.wants_credit(written) {
            return;
        }
        header.wants_credit.store(true, SeqCst);
        let (read, window, offset) =
            (header.read.0.load(SeqCst), header.window(), header.offset.load(Relaxed));
        match self.credited {
            // A new writer counts on a whole ring, so the old one's frames must be gone first.
            None if !self.aligned && read != written => return,
            None => say(output, RESUME, at, [written.wrapping_add(offset), self.aligned.into()]),
            Some((last, _)) if distance(last, read).1 * 2 < distance(last, written).1 => return,
            Some(_) => {}
        }
        if self.aligned {
            say(output, CREDIT, at, [read.wrapping_add(offset), window as u64]);
        }
        self.credited = Some((read, if self.aligned { window } else { 0 }));
        header.wants_credit.store(self.wants_credit(written), SeqCst);
    }

    /// Copies what has come of some frames, and says whether that completed and published them.
    fn fill(
        &mut self,
        (from, to): (u64, u64),
        filled: &mut usize,
        bytes: &mut &[u8],
    ) -> Result<bool, Malformed> {
        let (header, len) = (self.ring.header(), distance(from, to).1);
        let written = header.written.0.load(Relaxed);
        let (offset, unread) =
            (from.wrapping_sub(written), distance(header.read.0.load(Acquire), written).1);
        if unread + len > self.ring.capacity()
            || self.aligned && offset != header.offset.load(Relaxed)
        {
            return Err(Malformed);
        }
        let part = bytes.split_off(..bytes.len().min(len - *filled)).ok_or(Malformed)?;
        // SAFETY: the reader has released this much, as checked above, and sees none of it yet.
        unsafe { self.ring.bytes_mut(written.wrapping_add(*filled as u64), part.len()) }
            .copy_from_slice(part);
        *filled += part.len();
        if *filled < len {
            return Ok(false);
        }
        let (header, written) = (self.ring.header(), to.wrapping_sub(offset));
        let full = self.wants_credit(written);
        (*filled, self.aligned) = (0, true);
        header.offset.store(offset, Relaxed);
        header.wants_credit.store(full, Relaxed);
        header.written.0.store(written, Release);
        header.announced.store(written, Release);
        self.reader.doorbell.ring(if full { Reason::BATCH | Reason::FULL } else { Reason::BATCH });
        Ok(true)
    }
}
