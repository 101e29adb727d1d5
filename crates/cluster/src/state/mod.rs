//! Where topologies are registered: a map whose values change only by compare-and-set.

mod bucket;
mod folder;
#[cfg(feature = "kafka")]
mod kafka;
mod zookeeper;

use anyhow::Result;
pub use bucket::Bucket;
pub use folder::Folder;
#[cfg(feature = "kafka")]
pub use kafka::Kafka;
pub use zookeeper::ZooKeeper;

/// Tells apart the values that one key has had, also from before it was deleted.
pub type Version = u64;

/// A durable map. Keys are `ROLE/ENV/NAME`. After an error, a change may or may not have been made.
pub trait StateManager: Send {
    /// A key's value and its version.
    fn get(&mut self, key: &str) -> Result<Option<(Version, Vec<u8>)>>;

    /// Sets a key's value if it still has this version, or has no value for `None`. Of several
    /// calls with one version, at most one returns true.
    fn put(&mut self, key: &str, expected: Option<Version>, value: &[u8]) -> Result<bool>;

    /// Removes a key, if it has a value.
    fn delete(&mut self, key: &str) -> Result<()>;

    /// The names in `ROLE/ENV`, in any order.
    fn list(&mut self, namespace: &str) -> Result<Vec<String>>;
}
