//! Runs topologies that were built for Apache Storm.
//!
//! An executor is an instance, and a container is a worker: one process, with a JVM in it. The Java half is in
//! `sdk/java`. Its sources are part of this executable, and are compiled against the user's Storm at the first use.

mod jars;
mod job;
mod main_class;
mod natives;
mod worker;

pub use jars::class_path;
pub use main_class::{Call, Main};
pub use worker::host;
