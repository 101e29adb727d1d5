//! Sources and sinks for other systems, each behind the cargo feature of its name.
//!
//! A connector is plain data until an instance first uses it, so it can be cloned and put in a plan.

#[cfg(any(feature = "mysql", feature = "postgres"))]
mod changes;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(any(feature = "kafka", feature = "postgres", feature = "redis"))]
mod marks;
#[cfg(feature = "mysql")]
pub mod mysql;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(feature = "s3")]
pub mod s3;
#[cfg(feature = "server")]
mod server;

#[cfg(any(feature = "mysql", feature = "postgres"))]
pub use changes::Changes;
#[cfg(any(feature = "mysql", feature = "postgres"))]
#[doc(hidden)]
pub use changes::Database;
#[cfg(feature = "server")]
pub use server::Server;

pub use ardea_operators::{DELETE, OPERATION};

/// What an instance has opened. A clone has none, and neither has a plan.
pub struct Live<T>(pub Option<T>);

impl<T> Default for Live<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Clone for Live<T> {
    fn clone(&self) -> Self {
        Self(None)
    }
}

impl<T> Live<T> {
    /// Makes a call with it, which opens it if need be. After an error it is closed.
    pub fn with<U>(
        &mut self,
        open: impl FnOnce() -> anyhow::Result<T>,
        call: impl FnOnce(&mut T) -> anyhow::Result<U>,
    ) -> anyhow::Result<U> {
        let mut live = self.0.take().map_or_else(open, Ok)?;
        call(&mut live).inspect(|_| self.0 = Some(live))
    }
}

/// Whether a record says that its key has been deleted.
pub fn is_delete(record: ardea_instance::Record<'_>) -> bool {
    record.field(OPERATION) == Some(DELETE)
}

/// Removes what a source has kept outside for a job, as its [`leftover`](ardea_instance::Source::leftover) says.
#[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
pub fn purge(leftover: serde_json::Value, job: &str, component: &str) -> anyhow::Result<()> {
    cfg_select! {
        feature = "postgres" => {
            changes::Database::purge(&serde_json::from_value::<postgres::Table>(leftover)?, job, component)
        }
        _ => anyhow::bail!("that needs Ardea built with `--features postgres`"),
    }
}

/// Whether two leftovers are in one database, whoever they name to log in as.
pub fn is_same_place(one: &serde_json::Value, other: &serde_json::Value) -> bool {
    ["host", "port", "database"].iter().all(|it| one["server"][it] == other["server"][it])
}
