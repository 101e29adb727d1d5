//! YARN without a JVM: a [`Client`] that submits applications, and a [`Driver`] for the
//! ApplicationMaster of one. `examples/distributed-shell.rs` uses both.
//!
//! Calls block the thread that makes them. The network is served by one thread of the crate's own.

mod book;
mod channel;
mod client;
mod config;
mod driver;
pub mod evaluator;
mod ids;
mod launch;
mod proto;

use std::sync::LazyLock;

pub use channel::Refusal;
pub use client::{Application, Client, Life, Node, Report};
pub use config::{Config, Keytab};
pub use driver::{Container, Driver, Event, Exit, Request, RequestId};
pub use hadoop_native::security::user::{Credentials, SerializedFormat, Token};
pub use ids::{ApplicationId, ContainerId};
pub use launch::{Launch, Resource};
use tokio::runtime::{Builder, Runtime};

/// What a container has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// Its memory, in MiB.
    pub megabytes: u64,
    /// Its virtual cores.
    pub cores: u32,
}

/// How an application ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It did its work.
    Succeeded = 1,
    /// It couldn't.
    Failed = 2,
    /// Somebody stopped it.
    Killed = 3,
}

/// The runtime that serves the connections, on which the clients of [`Config::hdfs`] can be awaited.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(1).max_blocking_threads(4).thread_name("hadoop").enable_all();
        builder.build().expect("a thread and an event queue")
    });
    &RUNTIME
}

/// Words for a failure of Kerberos, with what to do about it.
pub fn no_login(cause: &str) -> String {
    format!(
        "Kerberos has no valid login ({}); get a ticket with `kinit`, or check the keytab",
        cause.trim_matches(|it: char| it.is_whitespace() || it == '\0')
    )
}

/// The variable that names a container's file of tokens.
pub const TOKEN_FILE: &str = "HADOOP_TOKEN_FILE_LOCATION";

/// The tokens and secrets that this process's container was given.
pub fn own_credentials() -> anyhow::Result<Credentials> {
    Ok(Credentials::read_token_file(std::env::var(TOKEN_FILE)?.as_ref())?)
}

#[cfg(test)]
mod tests;
