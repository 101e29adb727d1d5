//! The `ardea` command, with real processes.

mod faults;
mod harness;
mod job;
mod lifecycle;
mod recovery;
mod wordcount;
mod yaml;
