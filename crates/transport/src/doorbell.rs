//! How an instance sleeps, and is woken only for what it waits on.
//!
//! The sleeper says what it wants and then looks once more; a ringer changes something and then
//! looks at what is wanted. With a fence between the two steps on each side, one sees the other.

use std::ops::BitOr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crate::memory::{AtomicU32, fence, futex};

/// Why a doorbell is rung. Reasons combine with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason(u32);

impl Reason {
    /// A batch is ready to read.
    pub const BATCH: Self = Self(1);
    /// A writer has begun a batch, and might block before it finishes it.
    pub const OPENED: Self = Self(2);
    /// A reader has returned credit.
    pub const CREDIT: Self = Self(4);
    /// Another thread has left an order or a reply.
    pub const CONTROL: Self = Self(8);
    /// A writer has run out of credit.
    pub const FULL: Self = Self(16);
}

impl BitOr for Reason {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What one thread sleeps on. It holds the reasons that would wake it, or 0 while it is awake.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Doorbell(AtomicU32);

impl Doorbell {
    /// Sleeps until it is rung for a wanted reason or the timeout passes, unless `ready`.
    pub fn wait(&self, wanted: Reason, timeout: Option<Duration>, ready: impl FnOnce() -> bool) {
        self.0.swap(wanted.0, Relaxed);
        fence(SeqCst);
        if !ready() {
            futex::wait(&self.0, wanted.0, timeout);
        }
        self.0.swap(0, Relaxed);
    }

    /// Wakes the sleeper if it wants this reason. Otherwise it makes no system call.
    #[inline]
    pub fn ring(&self, reason: Reason) {
        fence(SeqCst);
        if self.0.load(Relaxed) & reason.0 != 0 && self.0.swap(0, Relaxed) != 0 {
            futex::wake(&self.0);
        }
    }

    /// Wakes the sleeper whatever it wants, in case a ringer was killed halfway.
    pub fn force(&self) {
        fence(SeqCst);
        self.0.swap(0, Relaxed);
        futex::wake(&self.0);
    }

    /// Whether its thread is asleep until it has credit, and for nothing that it could read.
    pub fn is_blocked(&self) -> bool {
        self.0.load(Relaxed) & (Reason::CREDIT | Reason::BATCH).0 == Reason::CREDIT.0
    }
}
