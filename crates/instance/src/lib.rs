//! The component traits, and the loop that runs one instance of a component: groupings, acks,
//! barriers, watermarks and timers. Nothing here knows of schedulers or connectors.

mod acks;
mod alignment;
mod bolt;
mod bolt_loop;
mod bolt_markers;
mod bolt_test;
mod capture;
mod crash;
mod envelope;
mod executor;
mod grouping;
mod heat;
mod inbox;
mod instance;
mod intake;
mod ledger;
mod letters;
mod marker;
mod memory;
mod outage;
mod outbox;
mod output;
mod pace;
mod partitions;
mod port;
mod port_output;
mod probation;
mod record;
mod saver;
mod sink;
mod source;
mod source_spout;
mod spout;
mod spout_loop;
mod ticket;
mod time;
mod trees;
mod tuple;
mod value;
mod watch;
mod wiring;

pub use anyhow::{Error, Result};
pub use bolt::{Bolt, Context, Timer};
pub use bolt_test::{BoltOutput, BoltTest};
pub use grouping::Grouping;
pub use instance::{Fatal, Instance, Waker};
pub use intake::Steps;
pub use letters::BadRecord;
pub use outage::Unavailable;
pub use output::Output;
pub use record::Record;
pub use sink::{Batch, Sink, SinkContext};
pub use source::{Source, SourceContext};
pub use spout::{Failure, Next, Spout, SpoutContext};
pub use ticket::{Emitter, Ticket};
pub use time::Timestamp;
pub use tuple::{Feeds, Tuple, Variant};
pub use value::Serde;

/// What a type of your own needs to be a field or a tuple without the derive macro.
pub mod encoding {
    pub use ardea_plan::{DEFAULT_STREAM, Stream};
    pub use ardea_transport::{Decoder, Encoder, Item};

    pub use crate::record::Entries;
    pub use crate::tuple::{Emit, Encoded, Fields, Origin};
    pub use crate::value::{Encode, EncodeKey, Key, Value};
}

/// What a process needs to run instances.
pub mod hosting {
    pub use crate::bolt::has_state;
    pub use crate::bolt_loop::run_bolt;
    pub use crate::grouping::Chooser;
    pub use crate::inbox::take_tuple_in_hand;
    pub use crate::instance::Stopped;
    pub use crate::port::{Port, run_port};
    pub use crate::port_output::Tally;
    pub use crate::record::{CARRIED, MAX_DEPTH, REST, Values, transcode};
    pub use crate::sink::{describe_sink, run_sink};
    pub use crate::source::list_partitions;
    pub use crate::source_spout::run_source;
    pub use crate::spout_loop::run_spout;
    pub use crate::time::{TimeReader, micros, zone};
    pub use crate::wiring::{Assignment, BuildChooser, Link, Wire, Wiring, Word};
}

#[cfg(test)]
mod tests;
