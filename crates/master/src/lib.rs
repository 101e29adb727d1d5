//! Every decision about a running topology. Events and the time go in, and actions come out, so
//! tests need no processes and no clock.

mod allocation;
mod assign;
mod autoscale;
mod change;
mod checkpoints;
mod definition;
mod diagnosis;
mod load;
mod manifest;
mod master;
mod observer;
mod orders;
mod protocol;
mod questions;
mod readiness;
mod record;
mod retry;
mod stage;
mod status;
mod supervision;
mod update;

pub use allocation::{Exit, Grant, Request};
pub use ardea_transport::{Counts, Durations};
pub use definition::{Definition, Difference};
pub use diagnosis::{Cause, Finding};
pub use manifest::{Manifest, Saved};
pub use master::{Action, Command, Event, Master};
pub use observer::{Checkpoint, Reading, Sample};
pub use protocol::{
    ContainerPlan, Crash, Identity, InstanceReport, Life, Load, Marks, Orders, Peer, Report, Start,
    Vitals,
};
pub use questions::{Insight, Question};
pub use record::{Outcome, Record};
pub use status::{ContainerStatus, InstanceStatus, State, Status};
pub use update::{Preview, Update};

#[cfg(test)]
mod tests;
