//! The thin I/O around the master and the instances.
//!
//! A [`Job`] drives the master. It starts a stream manager, which makes the shared memory and
//! supervises the instances. They are all processes or all threads, and run the same code over the
//! same sockets either way.

mod guest;
mod job;
mod link;
mod program;
mod rings;
pub mod stream_manager;
mod supervisor;

pub use ardea_master::Outcome;
pub use guest::{Host, Parent, Values};
pub use job::{Hosting, Job, Stopper, Summary, Update};
pub use program::Program;
