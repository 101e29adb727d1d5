//! What a topology is, as plain data: its components, the channels between their instances,
//! their containers, and the mistakes that it can hold. Nothing here does I/O.

mod channels;
mod logical;
mod overrides;
mod owners;
mod packers;
mod packing;
mod placement;
mod problem;
mod resources;
mod time;
mod validate;

pub use channels::{Channel, InstanceId, Lane};
pub use logical::{
    Autoscale, Component, DEFAULT_STREAM, Grouping, Guarantee, Input, Kind, LogicalPlan, Partition,
    Position, Seat, Settings, Share, Stream,
};
pub use overrides::{Overrides, Site};
pub use owners::{ALL_HASHES, Hashes, Owners, key_owner, key_range, overlap};
pub use packers::Strategy;
pub use packing::{Bins, Container, Packer, Packing, PackingPlan};
pub use placement::Placement;
pub use problem::{Place, Problem, Problems, suggest};
pub use resources::Resources;
pub use time::{EventTime, Lag, TimeSource, TimeUnit};
pub use validate::{MAX_COMPONENTS, MAX_NEIGHBOURS, check_name};

#[cfg(test)]
mod tests;
