//! Stream processing with spouts and bolts.
//!
//! A [`Topology`] joins [sources](Source), [spouts](Spout), [bolts](Bolt) and [sinks](Sink) with
//! streams of [tuples](macro@Tuple). Started with `ardea run`, each instance gets a process of its
//! own. Started by hand or by a test, it gets a thread.
//!
#![doc = include_str!("../docs/rust.md")]

#[cfg(doctest)]
#[doc = include_str!("../docs/storm.md")]
struct StormDocs;

mod config;
mod graph;
mod handle;
pub mod stream;
pub mod testing;
mod topology;

#[cfg(feature = "connectors")]
pub use ardea_connectors as connectors;
pub use ardea_derive::Tuple;
pub use ardea_instance::{
    BadRecord, Batch, Bolt, Context, Emitter, Error, Failure, Fatal, Feeds, Grouping, Instance,
    Next, Record, Result, Serde, Sink, SinkContext, Source, SourceContext, Spout, SpoutContext,
    Ticket, Timer, Timestamp, Tuple, Unavailable, Variant, Waker, encoding,
};
pub use ardea_operators::{
    Compression, File, Layout, Line, Parts, Shell, ShellBolt, ShellSpout, Span, Stdout, Window,
    words,
};
pub use ardea_plan::{
    Autoscale, Bins, EventTime, Guarantee, InstanceId, LogicalPlan, Packer, Packing, Resources,
    Strategy, TimeSource, TimeUnit,
};
pub use ardea_runtime::Foreign;
/// Text that keeps up to 24 bytes in place, so that a short key or word needs no allocation.
pub use compact_str::CompactString as Text;
pub use handle::{Handle, Input, Inputs};
pub use stream::Stream;
pub use topology::Topology;
