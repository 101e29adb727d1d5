//! A single-producer, single-consumer ring of frames, with credits.
//!
//! All of a ring's state is in shared memory, and each side moves its cursor with one store after
//! a whole frame. So either side can be killed at any moment, and its successor carries on.
//!
//! A cursor is a running sum to which each frame adds `1 << 32` and its length in bytes. The
//! difference between two cursors therefore holds the frames between them in its high half and
//! their bytes in its low half, which are the two things that credits limit.
//!
//! The writer publishes every frame, but tells the reader only when a batch is full or it flushes.
//! Until then the batch is *open*, and the reader sleeps with a timeout and then looks by itself.
//! A tuple emitted just before user code blocks is delivered that way, with no helper thread.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::doorbell::{Doorbell, Reason};
use crate::memory::{AtomicBool, AtomicU32, AtomicU64, RingMemory, Shared, fence};

/// Each frame starts with its length and its kind, in a little-endian word.
const PREFIX: usize = 4;
/// The frames that may be in flight until the reader has measured its own pace.
const FIRST_WINDOW: u32 = 4;

#[derive(Default)]
#[repr(C, align(64))]
pub struct CacheLine<T>(pub T);

/// The cursors and flags of a ring, grouped by who writes them and how often.
#[derive(Default)]
#[repr(C)]
pub struct Header {
    pub written: CacheLine<AtomicU64>,
    pub read: CacheLine<AtomicU64>,
    /// The end of the last batch. The reader polls this and leaves `written` in the writer's cache.
    pub announced: AtomicU64,
    pub open: AtomicBool,
    pub wants_credit: AtomicBool,
    pub ended: AtomicBool,
    pub window: AtomicU32,
    /// How far the cursors of a writer in another container are ahead of these.
    pub offset: AtomicU64,
}

impl Header {
    pub fn window(&self) -> usize {
        match self.window.load(Relaxed) {
            0 => FIRST_WINDOW as usize,
            granted => granted as usize,
        }
    }
}

/// The frames and the bytes between two cursors.
#[inline(always)]
pub fn distance(from: u64, to: u64) -> (usize, usize) {
    let difference = to.wrapping_sub(from);
    ((difference >> 32) as usize, difference as u32 as usize)
}

#[inline(always)]
fn after(cursor: u64, frames: usize, bytes: usize) -> u64 {
    cursor.wrapping_add(((frames as u64) << 32) + bytes as u64)
}

/// What a frame holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    /// A whole message.
    Whole,
    /// A part of a message that is too large for the ring.
    Fragment,
    /// A signal that travels in order with the messages, and needs no credit.
    Marker,
}

/// A frame, borrowed from its ring.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    /// What it holds.
    pub kind: FrameKind,
    /// What the writer wrote.
    pub body: &'a [u8],
}

impl Frame<'_> {
    /// The bytes that it takes in the ring.
    #[inline(always)]
    pub fn size(&self) -> usize {
        PREFIX + self.body.len()
    }
}

/// The writing end. There is one at a time.
pub struct Writer {
    memory: RingMemory,
    cursor: u64,
    /// The cursor that the current batch may reach, in frames and in bytes.
    limit: u64,
    announced: u64,
    open: bool,
    reader: Shared<Doorbell>,
}

impl Writer {
    /// Carries on after the last whole frame of any earlier writer.
    pub(crate) fn new(memory: RingMemory, reader: Shared<Doorbell>) -> Self {
        let header = memory.header();
        let (cursor, announced) = (header.written.0.load(Acquire), header.announced.load(Relaxed));
        let open = header.open.load(Relaxed);
        Self { memory, cursor, limit: cursor, announced, open, reader }
    }

    /// The longest body that a frame may have.
    pub fn max_body(&self) -> usize {
        self.memory.capacity() / 4 - PREFIX
    }

    /// The frames that its reader allows in flight.
    pub fn window(&self) -> usize {
        self.memory.header().window()
    }

    /// Adds a frame to the current batch, and returns the cursor at which the reader will find it.
    /// `fill` writes the body and returns its length, whether or not it fitted. If it didn't,
    /// nothing is sent and that length is the error: call [`renew`](Self::renew).
    #[inline(always)]
    pub fn try_send(
        &mut self,
        kind: FrameKind,
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<u64, usize> {
        let (cursor, (1.., bytes)) = (self.cursor, distance(self.cursor, self.limit)) else {
            return Err(0);
        };
        // SAFETY: `limit` never passes what the reader had released at the last `renew`.
        let room = unsafe { self.memory.bytes_mut(cursor, bytes) };
        let Some((prefix, body)) = room.split_first_chunk_mut::<PREFIX>() else { return Err(0) };
        let len = fill(body);
        if len > body.len() {
            return Err(len);
        }
        *prefix = ((len as u32) << 2 | kind as u32).to_le_bytes();
        self.memory.prefetch_to_write(cursor, len);
        self.cursor = after(cursor, 1, PREFIX + len);
        self.memory.header().written.0.store(self.cursor, Release);
        Ok(cursor)
    }

    /// Hands the current batch to the reader, and starts one with room for a body of `len` bytes.
    /// Without the credit for that it returns false, and the reader will ring for
    /// [`Reason::CREDIT`] once it has worked off half of what it may hold.
    pub fn renew(&mut self, len: usize) -> bool {
        let (capacity, window) = (self.memory.capacity(), self.memory.header().window());
        let (frames, bytes) = self.in_flight();
        // The last sixteenth of the ring is kept for markers.
        let free = (capacity - capacity / 16).saturating_sub(bytes);
        // A writer that took any scrap of room would chase its reader for ever, and never sleep.
        let granted = frames <= window * 3 / 4 && (PREFIX + len).max(capacity / 8) <= free;
        let header = self.memory.header();
        if header.wants_credit.load(Relaxed) == granted {
            header.wants_credit.store(!granted, Relaxed);
        }
        if !granted {
            self.flush();
            self.reader.ring(Reason::FULL);
            return false;
        }
        let frames = (window - frames).min(window.div_ceil(2));
        self.limit = after(self.cursor, frames, free.min(capacity / 4));
        self.announce();
        if !std::mem::replace(&mut self.open, true) {
            self.memory.header().open.store(true, Relaxed);
            self.reader.ring(Reason::OPENED);
        }
        true
    }

    /// Sends a marker after everything else, whatever the credit. It returns false only if the
    /// ring is full of markers, and the reader then rings as for [`renew`](Self::renew).
    pub fn try_mark(&mut self, body: &[u8]) -> bool {
        let fits = PREFIX + body.len() <= self.memory.capacity() - self.in_flight().1;
        self.memory.header().wants_credit.store(!fits, Relaxed);
        if fits {
            self.limit = after(self.cursor, 1, PREFIX + body.len());
            let _ = self.try_send(FrameKind::Marker, |room| {
                room.copy_from_slice(body);
                body.len()
            });
        }
        self.flush();
        fits
    }

    /// Hands everything to the reader, and closes the batch.
    #[inline]
    pub fn flush(&mut self) {
        self.limit = self.cursor;
        self.announce();
        if std::mem::take(&mut self.open) {
            self.memory.header().open.store(false, Release);
        }
    }

    #[inline]
    fn announce(&mut self) {
        if self.announced != self.cursor {
            self.announced = self.cursor;
            self.memory.header().announced.store(self.cursor, Release);
            self.reader.ring(Reason::BATCH);
        }
    }

    fn in_flight(&self) -> (usize, usize) {
        distance(self.memory.header().read.0.load(Acquire), self.cursor)
    }
}

/// The reading end. There is one at a time.
pub struct Reader {
    memory: RingMemory,
    cursor: u64,
    /// The bytes after `cursor` that are known to be written.
    visible: usize,
    offset: u64,
    writer: Shared<Doorbell>,
}

impl Reader {
    /// Carries on at the first frame that no earlier reader finished.
    pub(crate) fn new(memory: RingMemory, writer: Shared<Doorbell>) -> Self {
        let cursor = memory.header().read.0.load(Acquire);
        Self { memory, cursor, visible: 0, offset: 0, writer }
    }

    /// Looks for new batches, and says whether there is a frame to read. An `eager` look also
    /// finds the frames of an open batch, at the price of a cache miss for the writer.
    #[inline]
    pub fn poll(&mut self, eager: bool) -> bool {
        let header = self.memory.header();
        let end = if eager { &header.written.0 } else { &header.announced };
        let (frames, bytes) = distance(self.cursor, end.load(Acquire));
        // After an eager look, the last batch may end behind the cursor.
        if frames <= bytes && bytes <= self.memory.capacity() {
            self.visible = self.visible.max(bytes);
            self.offset = header.offset.load(Relaxed);
        }
        self.visible > 0
    }

    /// Whether the writer may be holding frames that it hasn't announced. Ask this before `poll`.
    pub fn is_open(&self) -> bool {
        self.memory.header().open.load(Acquire)
    }

    /// The frame `offset` bytes after the cursor, if the last `poll` saw it.
    #[inline(always)]
    pub fn frame(&self, offset: usize) -> Option<Frame<'_>> {
        // SAFETY: the writer has published these bytes, and leaves them until `advance`.
        let bytes = unsafe { self.memory.bytes(self.cursor, self.visible) };
        let (prefix, rest) = bytes.get(offset..)?.split_first_chunk()?;
        let prefix = u32::from_le_bytes(*prefix);
        let kind = match prefix & 3 {
            0 => FrameKind::Whole,
            1 => FrameKind::Fragment,
            _ => FrameKind::Marker,
        };
        Some(Frame { kind, body: rest.get(..(prefix >> 2) as usize)? })
    }

    /// The size of the frame `offset` bytes after the cursor, and the first eight bytes of its body.
    /// If the body is shorter, they mean nothing.
    #[inline(always)]
    pub fn peek(&self, offset: usize) -> Option<(usize, u64)> {
        // SAFETY: as in `frame`.
        let bytes = unsafe { self.memory.bytes(self.cursor, self.visible) };
        let (prefix, rest) = bytes.get(offset..offset + PREFIX + 8)?.split_first_chunk()?;
        let size = PREFIX + (u32::from_le_bytes(*prefix) >> 2) as usize;
        Some((size, u64::from_le_bytes(*rest.first_chunk()?)))
    }

    /// Where the next frame is. The writer got the same number when it sent it.
    #[inline(always)]
    pub fn cursor(&self) -> u64 {
        self.cursor.wrapping_add(self.offset)
    }

    /// Finishes the next frame, whose [`size`](Frame::size) this is, and returns its credit.
    #[inline(always)]
    pub fn advance(&mut self, size: usize) {
        self.memory.prefetch_to_read(self.cursor, size);
        self.visible = self.visible.checked_sub(size).expect("a frame that was read");
        self.cursor = after(self.cursor, 1, size);
        self.memory.header().read.0.store(self.cursor, Release);
    }

    /// Sets how many frames may be in flight, and wakes a writer that now has credit enough for a
    /// good batch. Call it after reading, and before sleeping.
    pub fn grant(&self, window: u32) {
        let header = self.memory.header();
        if header.window.load(Relaxed) != window {
            header.window.store(window, Relaxed);
        }
        fence(SeqCst);
        if header.wants_credit.load(Relaxed) {
            let (frames, bytes) = distance(self.cursor, header.written.0.load(Acquire));
            if frames <= header.window() / 2 && bytes <= self.memory.capacity() / 2 {
                self.writer.ring(Reason::CREDIT);
            }
        }
    }

    /// Records that the writer has sent its last message, for later readers too.
    pub fn end(&self) {
        self.memory.header().ended.store(true, Relaxed);
    }

    /// Whether this or an earlier reader called [`end`](Self::end).
    pub fn has_ended(&self) -> bool {
        self.memory.header().ended.load(Relaxed)
    }
}
