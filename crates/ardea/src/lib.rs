//! Stream processing with spouts and bolts.
//!
//! A [`Topology`] joins [sources](Source), [spouts](Spout), [bolts](Bolt) and [sinks](Sink) with
//! streams of [tuples](macro@Tuple). Started with `ardea run`, each instance gets a process of its
//! own. Started by hand or by a test, it gets a thread.
//!
#![doc = include_str!("../../../docs/rust.md")]

mod config;
mod handle;
pub mod testing;
mod topology;

pub use ardea_derive::Tuple;
pub use ardea_instance::{
    Bolt, Context, Emitter, Error, Failure, Fatal, Feeds, Grouping, Instance, Next, Record, Result,
    Serde, Sink, Source, SourceContext, Spout, SpoutContext, Ticket, Tuple, Variant, Waker,
    encoding,
};
pub use ardea_operators::{File, Line, Stdout, words};
pub use ardea_plan::{
    Bins, Guarantee, InstanceId, LogicalPlan, Packer, Packing, Resources, Strategy,
};
pub use handle::{Handle, Input, Inputs};
pub use topology::Topology;
