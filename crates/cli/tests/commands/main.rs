//! The `ardea` command, with real processes.

mod chaos;
mod clicks;
mod faults;
mod harness;
mod job;
mod lifecycle;
mod recovery;
mod resuming;
mod stores;
mod time;
mod wordcount;
mod yaml;
mod yarn;
