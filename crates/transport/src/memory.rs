//! Typed views of shared memory. The ring's model check swaps this module for one built on loom.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
pub use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};
use std::{io, slice};

pub use ardea_linux::futex;
use ardea_linux::memory::{Mapping, page_size, prefetch, prefetch_to_write};

use crate::Board;
use crate::ring::Header;

/// How far ahead a ring's bytes are fetched. Another core's cache can be 200 ns away.
const AHEAD: usize = 1024;

/// A value in shared memory, which keeps that memory mapped.
pub struct Shared<T> {
    value: *const T,
    mapping: Arc<Mapping>,
}

// SAFETY: it is a `&T` that owns what it borrows from.
unsafe impl<T: Sync> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// A part of the value.
    pub fn map<U>(&self, part: impl FnOnce(&T) -> &U) -> Shared<U> {
        Shared { value: part(self), mapping: self.mapping.clone() }
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        self.map(|whole| whole)
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the pointer is aligned and inside `mapping`. It is to a `Board`, a `Header` or a
        // part of one, which hold only atomic numbers and flags that start as zero.
        unsafe { &*self.value }
    }
}

/// The bytes that `count` boards take, in whole pages.
pub fn boards_len(count: usize) -> usize {
    (count * size_of::<Board>()).next_multiple_of(page_size())
}

/// Maps the boards at the start of an arena.
pub fn map_boards(file: BorrowedFd<'_>, count: usize) -> io::Result<Vec<Shared<Board>>> {
    let mapping = Arc::new(Mapping::new(file, &[(0, boards_len(count))])?);
    let first = mapping.start().cast::<Board>().cast_const();
    let board = |index| Shared { value: first.wrapping_add(index), mapping: mapping.clone() };
    Ok((0..count).map(board).collect())
}

/// A ring's header and bytes. The bytes are mapped twice in a row, so that a frame which wraps
/// around is still one slice.
pub struct RingMemory {
    header: Shared<Header>,
    bytes: Shared<AtomicU64>,
    /// One less than the capacity.
    mask: usize,
}

impl RingMemory {
    /// Maps a page for the header at `offset`, and `capacity` bytes after it.
    pub fn map(file: BorrowedFd<'_>, offset: u64, capacity: usize) -> io::Result<Self> {
        assert!(capacity.is_power_of_two());
        let page = page_size();
        let parts = [(offset, page + capacity), (offset + page as u64, capacity)];
        let mapping = Arc::new(Mapping::new(file, &parts)?);
        let start = mapping.start();
        let bytes = Shared { value: start.wrapping_add(page).cast(), mapping: mapping.clone() };
        Ok(Self { header: Shared { value: start.cast(), mapping }, bytes, mask: capacity - 1 })
    }

    #[inline(always)]
    pub fn header(&self) -> &Header {
        &self.header
    }

    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.mask + 1
    }

    #[inline(always)]
    fn at(&self, cursor: u64) -> *mut u8 {
        self.bytes.value.cast::<u8>().cast_mut().wrapping_add(cursor as usize & self.mask)
    }

    /// Starts taking `len` bytes some way ahead of a cursor out of the reader's cache.
    #[inline(always)]
    pub fn prefetch_to_write(&self, cursor: u64, len: usize) {
        each_line(self.at(cursor).wrapping_add(AHEAD), len, prefetch_to_write);
    }

    /// Starts fetching `len` bytes some way ahead of a cursor from the writer's cache.
    #[inline(always)]
    pub fn prefetch_to_read(&self, cursor: u64, len: usize) {
        each_line(self.at(cursor).wrapping_add(2 * AHEAD), len, prefetch);
    }

    /// # Safety
    /// `len` is at most the capacity, and nobody writes these bytes while the slice lives.
    #[inline(always)]
    pub unsafe fn bytes(&self, cursor: u64, len: usize) -> &[u8] {
        // SAFETY: the second mapping holds whatever passes the end of the first.
        unsafe { slice::from_raw_parts(self.at(cursor), len) }
    }

    /// # Safety
    /// `len` is at most the capacity, and nobody else uses these bytes while the slice lives.
    #[inline(always)]
    pub unsafe fn bytes_mut(&mut self, cursor: u64, len: usize) -> &mut [u8] {
        // SAFETY: as in `bytes`.
        unsafe { slice::from_raw_parts_mut(self.at(cursor), len) }
    }
}

/// Visits a short frame's cache line, or a longer one's first three. The processor finds the rest.
#[inline(always)]
fn each_line(start: *const u8, len: usize, visit: impl Fn(*const u8)) {
    visit(start);
    if len > 48 {
        visit(start.wrapping_add(64));
        visit(start.wrapping_add(128));
    }
}
