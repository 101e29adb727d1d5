//! A container's shared memory: a board for each instance, then a ring for each channel.
//!
//! It is one file, so an instance needs one descriptor however many peers it has, and maps only its
//! own rings. A change of plan adds rings at the end, so the boards stay where they are.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use ardea_linux::memory::{self, page_size};
use serde::{Deserialize, Serialize};

use crate::memory::{RingMemory, boards_len, map_boards};
use crate::{Board, Bridge, Reader, Shared, Writer};

/// Where a ring is, and whose boards have the doorbells of its two ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RingSlot {
    /// Its position among the arena's rings.
    pub number: usize,
    offset: u64,
    capacity: usize,
    writer: usize,
    reader: usize,
}

/// Places rings at the end of an arena.
pub struct Layout {
    rings: usize,
    /// The bytes that they take.
    pub bytes: Range<u64>,
}

impl Layout {
    /// Starts with no rings, after those of an earlier layout.
    #[must_use]
    pub fn next(&self) -> Self {
        Self { rings: 0, bytes: self.bytes.end..self.bytes.end }
    }

    /// Adds a ring of at least `capacity` bytes between the owners of two boards.
    pub fn ring(&mut self, capacity: usize, writer: usize, reader: usize) -> RingSlot {
        let capacity = capacity.next_power_of_two().max(page_size());
        let slot =
            RingSlot { number: self.rings, offset: self.bytes.end, capacity, writer, reader };
        self.rings += 1;
        self.bytes.end += (page_size() + capacity) as u64;
        slot
    }
}

/// One process's view of the shared memory.
pub struct Arena {
    file: OwnedFd,
    boards: Vec<Shared<Board>>,
}

impl Arena {
    /// Makes one with this many boards, and the layout for its first rings.
    pub fn create(boards: usize) -> io::Result<(Self, Layout)> {
        let len = boards_len(boards) as u64;
        Ok((Self::open(memory::create(len)?, boards)?, Layout { rings: 0, bytes: len..len }))
    }

    /// Makes the rings of the newest layout.
    pub fn add(&self, layout: &Layout) -> io::Result<()> {
        memory::grow(self.file(), layout.bytes.end)
    }

    /// Frees the rings of a layout.
    pub fn remove(&self, layout: &Layout) {
        memory::release(self.file(), layout.bytes.clone());
    }
    /// Opens an arena with this many boards that another process made.
    pub fn open(file: OwnedFd, boards: usize) -> io::Result<Self> {
        Ok(Self { boards: map_boards(file.as_fd(), boards)?, file })
    }

    /// The file, to pass to another process.
    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// Every board.
    pub fn boards(&self) -> &[Shared<Board>] {
        &self.boards
    }

    /// Takes over a ring's writing end, from an earlier writer that must be gone.
    pub fn writer(&self, slot: RingSlot) -> io::Result<Writer> {
        Ok(Writer::new(self.map(slot)?, self.boards[slot.reader].map(|board| &board.doorbell)))
    }

    /// Takes over a ring's reading end, from an earlier reader that must be gone.
    pub fn reader(&self, slot: RingSlot) -> io::Result<Reader> {
        Ok(Reader::new(self.map(slot)?, self.boards[slot.writer].map(|board| &board.doorbell)))
    }

    /// Takes the far ends of the rings to and from one other container, which lists them in the
    /// same order. It carries only what is written in one stage.
    pub fn bridge(
        &self,
        stage: u64,
        outgoing: &[RingSlot],
        incoming: &[RingSlot],
    ) -> io::Result<Bridge> {
        let ends = |slots: &[RingSlot], near: fn(&RingSlot) -> usize| {
            slots
                .iter()
                .map(|it| Ok((self.map(*it)?, self.boards[near(it)].clone())))
                .collect::<io::Result<_>>()
        };
        Ok(Bridge::new(stage, ends(outgoing, |it| it.writer)?, ends(incoming, |it| it.reader)?))
    }

    fn map(&self, slot: RingSlot) -> io::Result<RingMemory> {
        RingMemory::map(self.file(), slot.offset, slot.capacity)
    }
}
