//! The `ardea` command, with real processes.

mod faults;
mod harness;
mod wordcount;
mod yaml;
