//! Sleeping on a word that other processes can see.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex::{self, Flags, Timespec};

/// Calls what it is given.
pub type Around = fn(&dyn Fn());

thread_local! {
    /// How this thread goes to sleep. An interpreter's thread lets go of its lock here.
    pub static AROUND: Cell<Around> = const { Cell::new(|sleep| sleep()) };
}

/// Sleeps while `word` holds `expected`. It may also return for no reason.
pub fn wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    // Every error means "look again": a changed word, a signal, or the timeout.
    AROUND.get()(&|| _ = futex::wait(word, Flags::empty(), expected, timeout.as_ref()));
}

/// Wakes the thread that sleeps on `word`, if there is one.
pub fn wake(word: &AtomicU32) {
    let _ = futex::wake(word, Flags::empty(), 1);
}
