//! The component traits, and the loop that runs one instance of a component: groupings, acks,
//! ticks and the end of the input. Nothing here knows of schedulers or connectors.

mod acks;
mod bolt;
mod bolt_loop;
mod bolt_test;
mod envelope;
mod executor;
mod grouping;
mod inbox;
mod instance;
mod outbox;
mod pace;
mod record;
mod sink;
mod source;
mod source_spout;
mod spout;
mod spout_loop;
mod ticket;
mod trees;
mod tuple;
mod value;
mod wiring;

pub use anyhow::{Error, Result};
pub use bolt::{Bolt, Context};
pub use bolt_test::{BoltOutput, BoltTest};
pub use grouping::Grouping;
pub use instance::{Fatal, Instance, Waker};
pub use record::Record;
pub use sink::Sink;
pub use source::{Source, SourceContext};
pub use spout::{Failure, Next, Spout, SpoutContext};
pub use ticket::{Emitter, Ticket};
pub use tuple::{Feeds, Tuple, Variant};
pub use value::Serde;

/// What a type of your own needs to be a field or a tuple without the derive macro.
pub mod encoding {
    pub use ardea_plan::{DEFAULT_STREAM, Stream};
    pub use ardea_transport::{Decoder, Encoder, Item};

    pub use crate::tuple::{Emit, Encoded, Fields, Origin};
    pub use crate::value::{Encode, Key, Value};
}

/// What a process needs to run instances.
pub mod hosting {
    pub use crate::bolt::has_state;
    pub use crate::bolt_loop::run_bolt;
    pub use crate::grouping::Chooser;
    pub use crate::inbox::take_tuple_in_hand;
    pub use crate::instance::Stopped;
    pub use crate::sink::run_sink;
    pub use crate::source::describe_partitions;
    pub use crate::source_spout::run_source;
    pub use crate::spout_loop::run_spout;
    pub use crate::wiring::{Assignment, Reporter, Wire, Wiring};
}

#[cfg(test)]
mod tests;
