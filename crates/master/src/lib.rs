//! Every decision about a running topology. Events and the time go in, and actions come out, so
//! tests need no processes and no clock.

mod allocation;
mod assign;
mod checkpoints;
mod manifest;
mod master;
mod protocol;
mod record;
mod retry;
mod status;
mod supervision;

pub use allocation::{Exit, Grant, Request};
pub use ardea_transport::Counts;
pub use manifest::{Manifest, Saved};
pub use master::{Action, Command, Event, Master};
pub use protocol::{
    ContainerPlan, Crash, Identity, InstanceReport, Life, Marks, Orders, Peer, Report, Start,
};
pub use record::{Outcome, Record};
pub use status::{ContainerStatus, InstanceStatus, State, Status};

#[cfg(test)]
mod tests;
