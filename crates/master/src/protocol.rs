//! What a stream manager and the master say to each other.
//!
//! A report is all that a container has to tell, and orders are all that it lacks by its last
//! report. So any message may be lost, late or repeated: the next one puts it right.

use std::collections::BTreeMap;

use ardea_plan::{Channel, InstanceId, LogicalPlan, Position};
use ardea_state::{Attempt, Snapshot};
use ardea_transport::Counts;
use serde::{Deserialize, Serialize};

/// One launch of a container. A later generation fences the earlier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    /// Its id in the packing plan.
    pub container: usize,
    /// How often that has been launched, counting this time.
    pub generation: u32,
}

/// A stream manager, as the others find it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    /// Which one.
    pub identity: Identity,
    /// Where it listens.
    pub address: String,
}

/// How an instance was lost.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crash {
    /// The error, the panic or the signal.
    pub cause: String,
    /// The tuple that it was working on: the hash of its values, and words for it.
    pub tuple: Option<(u64, String)>,
    /// A restart can't cure it.
    pub fatal: bool,
    /// It found that nobody reads its standard output any more.
    pub output_closed: bool,
}

/// How one incarnation of an instance is doing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Life {
    /// It runs, in this process.
    Running(u32),
    /// It finished, or it stopped when told to.
    Gone,
    /// It died.
    Crashed(Crash),
}

/// An instance that a container has started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstanceReport {
    /// Which one.
    pub instance: InstanceId,
    /// The last incarnation that was started.
    pub incarnation: u32,
    /// How that is doing.
    pub life: Life,
    /// The last attempt that it was told to begin.
    pub attempt: u64,
    /// Without checkpoints: the component's code has run to its end.
    pub finished: bool,
    /// With them: it has sent its last tuple in that attempt.
    pub drained: bool,
    /// Its part of a checkpoint that isn't known to be committed. The files are in the store.
    pub snapshot: Option<(u64, Box<Snapshot>)>,
    /// Why it can't take part in checkpoints.
    pub blocked: Option<String>,
    /// What it has done in that attempt, or without checkpoints in this container.
    pub counts: Counts,
    /// A source's positions that the master hasn't confirmed, by partition.
    pub positions: BTreeMap<usize, Position>,
}

impl InstanceReport {
    /// Of an instance that has yet to do anything.
    pub fn new(instance: InstanceId, incarnation: u32, life: Life) -> Self {
        let (attempt, finished, drained, snapshot, blocked, counts, positions) = Default::default();
        Self {
            instance,
            incarnation,
            life,
            attempt,
            finished,
            drained,
            snapshot,
            blocked,
            counts,
            positions,
        }
    }
}

/// Where a component's region stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Marks {
    /// Its attempt, or 0 between two. The rest is only for instances that are in it.
    pub attempt: u64,
    /// The newest checkpoint to take.
    pub barrier: u64,
    /// The newest that is committed.
    pub committed: u64,
}

/// A container's heartbeat.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Who sends it.
    pub peer: Peer,
    /// The stream manager's process.
    pub pid: u32,
    /// Grows with each report.
    pub sequence: u64,
    /// The newest master whose orders it has followed, or 0 if it has no plan yet.
    pub epoch: u64,
    /// It has had a connection with each of its peers.
    pub linked: bool,
    /// Its spouts are paused.
    pub paused: bool,
    /// It was told to stop, and has.
    pub stopped: bool,
    /// Its instances.
    pub instances: Vec<InstanceReport>,
}

/// A container's part of the physical plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ContainerPlan {
    /// The topology, without its sources' partitions.
    pub plan: LogicalPlan,
    /// Its instances, in order.
    pub instances: Vec<InstanceId>,
    /// Their channels, each with the container of its other end.
    pub channels: Vec<(Channel, usize)>,
}

/// An instance to start, unless this incarnation has been, and to have begin an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    /// Which one.
    pub instance: InstanceId,
    /// How often it has been started before.
    pub incarnation: u32,
    /// It has only to tell its readers that it has finished.
    pub finished: bool,
    /// What it begins with.
    pub attempt: Attempt,
}

/// The master's answer to a report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Orders {
    /// The master's epoch, and a number that grows within it. Orders older than the last are ignored.
    pub version: (u64, u64),
    /// For a container that has none.
    pub plan: Option<Box<ContainerPlan>>,
    /// For a container that is new to this master: those of its peers that came before it. Later
    /// ones call it, so no container's start is announced to the others.
    pub peers: Vec<Peer>,
    /// The instances to start.
    pub starts: Vec<Start>,
    /// For each component, how often tuples were lost below it. When that grows, a spout fails
    /// all that it has pending.
    pub losses: Vec<u64>,
    /// For each component, if there are checkpoints.
    pub marks: Vec<Marks>,
    /// The positions and finishes of the reports up to this one are recorded.
    pub confirmed: u64,
    /// Pause the spouts.
    pub paused: bool,
    /// Stop the instances.
    pub stop: bool,
    /// The container has been given up: end at once.
    pub fenced: bool,
}
