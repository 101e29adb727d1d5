//! Kafka: topics as a source, and a topic as a sink.

mod message;
mod read;
mod write;

pub use ardea_kafka::Brokers;
pub use message::{FIELDS, Format};
pub use read::{Reader, Start};
pub use write::Writer;
