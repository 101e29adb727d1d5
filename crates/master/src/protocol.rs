//! What a stream manager and the master say to each other.
//!
//! A report is all that a container has to tell, and orders are all that it lacks by its last
//! report. So any message may be lost, late or repeated: the next one puts it right.

use std::collections::BTreeMap;

use ardea_plan::{Channel, InstanceId, Lag, LogicalPlan, Position};
use ardea_state::{Attempt, Preload, Snapshot};
use ardea_transport::{Counts, Durations};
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
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Life {
    /// It runs, in this process.
    Running(u32),
    /// It finished, or it stopped when told to.
    #[default]
    Gone,
    /// It died.
    Crashed(Crash),
}

/// An instance that a container has started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InstanceReport {
    /// Which one.
    pub instance: InstanceId,
    /// The last incarnation that was started.
    pub incarnation: u32,
    /// How that is doing.
    pub life: Life,
    /// The last attempt that it was told to begin.
    pub attempt: u64,
    /// It has.
    pub has_begun: bool,
    /// Without checkpoints: the component's code has run to its end.
    pub finished: bool,
    /// With them: it has sent its last tuple in that attempt.
    pub drained: bool,
    /// Its part of a checkpoint that isn't known to be committed. The files are in the store.
    pub snapshot: Option<(u64, Box<Snapshot>)>,
    /// Why it can't take part in checkpoints.
    pub blocked: Option<String>,
    /// That is a server which is down.
    pub is_down: bool,
    /// For a coming stage: up to which checkpoint it has preloaded, with 0 for none, or why it can't.
    pub ready: Option<(u64, Result<u64, String>)>,
    /// How hard it has lately worked.
    pub load: Option<Load>,
    /// What else is measured of it.
    pub vitals: Vitals,
    /// Some tuples that it has emitted, while they are wanted: each with a number that grows, its stream and JSON.
    pub samples: Vec<(u64, (String, String))>,
    /// The key that a large percentage of its tuples have.
    pub hot_key: Option<(String, u8)>,
    /// Where a source stands in event time.
    pub lag: Option<Lag>,
    /// What it has done in that attempt.
    pub counts: Counts,
    /// A source's positions that the master hasn't confirmed, by partition.
    pub positions: BTreeMap<usize, Position>,
}

impl InstanceReport {
    /// Of an instance that has yet to do anything.
    pub fn new(instance: InstanceId, incarnation: u32, life: Life) -> Self {
        Self { instance, incarnation, life, ..Self::default() }
    }
}

/// An instance's last two seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// The part of the time that it has worked.
    pub busy: f64,
    /// The part that it has waited for its readers.
    pub stalled: f64,
    /// Tuples a second: those that a bolt has taken, or a spout has read.
    pub rate: f64,
}

/// What is measured of an instance only to be shown. Rates are those of its last two seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Vitals {
    /// Tuples emitted in a second.
    pub out: f64,
    /// Dead letters in a second.
    pub set_aside: f64,
    /// The cores that its process uses.
    pub cpu: f64,
    /// The bytes that this has in memory.
    pub memory: u64,
    /// In microseconds.
    pub watermark: Option<u64>,
    /// What a source says that it has yet to read.
    pub backlog: Option<u64>,
    /// For each tuple, since it was first started in its container.
    pub execute: Durations,
    /// From a spout to here, for each probe.
    pub latency: Durations,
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
    /// The stages that it has, each with whether it has had a connection with all of its peers in that.
    pub stages: BTreeMap<u64, bool>,
    /// The last order to leave that all of its instances have followed.
    pub left: u64,
    /// Its spouts are paused.
    pub paused: bool,
    /// It was told to stop, and has.
    pub stopped: bool,
    /// Its instances.
    pub instances: Vec<InstanceReport>,
}

impl Report {
    pub(crate) fn of(&self, instance: InstanceId) -> Option<&InstanceReport> {
        self.instances.get(self.instances.binary_search_by_key(&instance, |it| it.instance).ok()?)
    }

    pub(crate) fn is_linked(&self, stage: u64) -> bool {
        self.stages.get(&stage) == Some(&true)
    }
}

/// A container's part of a stage's physical plan.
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
    /// The stage whose channels it gets.
    pub stage: u64,
    /// What it begins with, unless it is to stand by.
    pub attempt: Option<Attempt>,
}

/// The master's answer to a report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Orders {
    /// The master's epoch, and a number that grows within it. Orders older than the last are ignored.
    pub version: (u64, u64),
    /// The stage that is in force, which needn't be one of the container's.
    pub stage: u64,
    /// The container's stages, each with its plan if it lacks that. It ends the instances that are in none.
    pub stages: BTreeMap<u64, Option<Box<ContainerPlan>>>,
    /// The peers to call. For a container that is new to this master, they are those that came before it, so no
    /// container's start is announced to the others.
    pub peers: Vec<Peer>,
    /// The instances to start.
    pub starts: Vec<Start>,
    /// What instances are to have in memory for a coming stage.
    pub preloads: Vec<(InstanceId, Preload)>,
    /// Have the instances leave their attempt and wait. With the order's number, and those that are to close.
    pub leave: Option<(u64, Vec<InstanceId>)>,
    /// For each component, how often tuples were lost below it. When that grows, a spout fails
    /// all that it has pending.
    pub losses: Vec<u64>,
    /// For each component.
    pub marks: Vec<Marks>,
    /// The positions and finishes of the reports up to this one are recorded.
    pub confirmed: u64,
    /// The instances that are to tell of their tuples.
    pub sampled: Vec<InstanceId>,
    /// Pause the spouts.
    pub paused: bool,
    /// Stop the instances.
    pub stop: bool,
    /// The container has been given up: end at once.
    pub fenced: bool,
}
