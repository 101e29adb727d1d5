//! Topologies across containers: where they are registered, how their processes are started, and
//! the connections between those.

mod checkpoints;
mod client;
mod commit;
mod config;
mod connection;
pub mod container;
pub mod kubernetes;
mod local;
mod logs;
pub mod master;
mod network;
mod objects;
mod package;
mod platform;
mod registry;
mod resume;
mod savepoint;
mod shipper;
pub mod state;
mod submit;
mod update;
pub mod watching;
pub mod yarn;

pub use checkpoints::Checkpoints;
pub use client::{Client, Snapshot};
pub use config::{Namespace, home};
pub use connection::listen_at;
pub use logs::Logs;
pub use resume::Choice;
pub use savepoint::{Origin, Savepoint};
pub use submit::{Manner, Started, submit};

/// Writes a line to this process's log.
pub fn log(line: impl std::fmt::Display) {
    let line =
        format!("{} {line}\n", humantime::format_rfc3339_millis(std::time::SystemTime::now()));
    // A full disk mustn't take the topology down through its log.
    let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
}

#[cfg(test)]
mod tests;

/// A mistake of the user's, as against a failure.
fn mistake(place: &dyn std::fmt::Display, message: String) -> anyhow::Error {
    ardea_plan::Problems::from(ardea_plan::Place::named(place.to_string()).problem(message)).into()
}
