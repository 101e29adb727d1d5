//! The ring's memory as loom sees it: every byte is a cell whose accesses are checked.
#![allow(unsafe_code)]

pub use std::sync::Arc as Shared;

use loom::cell::UnsafeCell;
pub use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};

use crate::ring::Header;

pub const CAPACITY: usize = 32;

pub struct Ring {
    header: Header,
    bytes: Vec<UnsafeCell<u8>>,
}

/// Loom can't map memory twice, so a slice is a copy, which is stored back before the next access
/// to the header.
pub struct RingMemory {
    ring: Shared<Ring>,
    copy: std::cell::UnsafeCell<Vec<u8>>,
    unstored: std::cell::Cell<Option<u64>>,
}

// SAFETY: loom checks every access to the cells.
unsafe impl Sync for Ring {}

impl Ring {
    pub fn new() -> Shared<Self> {
        let bytes = (0..CAPACITY).map(|_| UnsafeCell::new(0)).collect();
        Shared::new(Self { header: Header::default(), bytes })
    }

    pub fn map(self: &Shared<Self>) -> RingMemory {
        RingMemory { ring: self.clone(), copy: Vec::new().into(), unstored: None.into() }
    }

    fn cells(&self, cursor: u64) -> impl Iterator<Item = &UnsafeCell<u8>> {
        self.bytes.iter().cycle().skip(cursor as usize % CAPACITY)
    }
}

impl RingMemory {
    pub fn header(&self) -> &Header {
        if let Some(cursor) = self.unstored.take() {
            // SAFETY: the writer has finished with the slice.
            for (byte, cell) in unsafe { &*self.copy.get() }.iter().zip(self.ring.cells(cursor)) {
                // SAFETY: loom fails the test if this races.
                cell.with_mut(|it| unsafe { *it = *byte });
            }
        }
        &self.ring.header
    }

    pub fn capacity(&self) -> usize {
        CAPACITY
    }

    pub fn prefetch_to_write(&self, _: u64, _: usize) {}

    pub fn prefetch_to_read(&self, _: u64, _: usize) {}

    pub unsafe fn bytes(&self, cursor: u64, len: usize) -> &[u8] {
        // SAFETY: loom fails the test if this races.
        let read = |cell: &UnsafeCell<u8>| cell.with(|it| unsafe { *it });
        // SAFETY: the tests hold one frame at a time.
        let copy = unsafe { &mut *self.copy.get() };
        *copy = self.ring.cells(cursor).take(len).map(read).collect();
        copy
    }

    pub unsafe fn bytes_mut(&mut self, cursor: u64, len: usize) -> &mut [u8] {
        self.unstored.set(Some(cursor));
        *self.copy.get_mut() = vec![0xee; len];
        self.copy.get_mut()
    }
}

/// A futex with no timeouts and no spurious returns, so that a lost wake-up is a deadlock.
pub mod futex {
    use std::sync::atomic::Ordering::Relaxed;
    use std::time::Duration;

    use loom::sync::{Condvar, Mutex};

    use super::AtomicU32;

    loom::lazy_static! {
        static ref KERNEL: (Mutex<Vec<usize>>, Condvar) = (Mutex::new(Vec::new()), Condvar::new());
    }

    pub fn wait(word: &AtomicU32, expected: u32, _: Option<Duration>) {
        let (mut sleepers, address) = (KERNEL.0.lock().unwrap(), std::ptr::from_ref(word).addr());
        if word.load(Relaxed) == expected {
            sleepers.push(address);
            while sleepers.contains(&address) {
                sleepers = KERNEL.1.wait(sleepers).unwrap();
            }
        }
    }

    pub fn wake(word: &AtomicU32) {
        KERNEL.0.lock().unwrap().retain(|&it| it != std::ptr::from_ref(word).addr());
        KERNEL.1.notify_all();
    }
}
