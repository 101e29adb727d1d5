//! Every decision about a running topology. Events and the time go in, and actions come out, so
//! tests need no processes and no clock.

mod assign;
mod master;
mod retry;

pub use master::{Action, Crash, Event, Master, Outcome};

#[cfg(test)]
mod tests;
