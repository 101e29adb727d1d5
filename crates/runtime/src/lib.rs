//! The thin I/O around the master and the instances.
//!
//! [`drive`] runs the master against a [`Scheduler`]. Each container has a stream manager, which
//! makes the shared memory and supervises the instances. [`Threads`] is all of that in one process.

mod attendant;
mod driver;
mod foreign;
mod guest;
mod instances;
pub mod link;
mod log;
mod member;
mod meter;
mod program;
mod stage;
mod store;
pub mod stream_manager;
mod supervisor;
mod threads;

pub use driver::{Input, Scheduler, Watcher, clock, drive};
pub use foreign::{Foreign, Outline, Part, scratch};
pub use guest::{Host, Parent, Values};
pub use log::Log;
pub use program::{Answer, Description, Program, Programs};
pub use store::Store;
pub use supervisor::{Launcher, explain};
pub use threads::{Purge, Stopper, Summary, Threads};
