//! What a topology is, as plain data: its components, the channels between their instances, and
//! the mistakes that it can hold. Nothing here does I/O.

mod channels;
mod logical;
mod problem;
mod validate;

pub use channels::{Channel, InstanceId, Lane, key_owner};
pub use logical::{
    Component, DEFAULT_STREAM, Grouping, Guarantee, Input, Kind, LogicalPlan, Partition, Position,
    Settings, Share, Stream,
};
pub use problem::{Place, Problem, Problems, suggest};
pub use validate::{MAX_CHANNELS, MAX_INSTANCES};

#[cfg(test)]
mod tests;
