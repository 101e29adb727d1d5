//! What a master stores before it acts, and its successor starts from.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ardea_plan::Position;
use ardea_transport::Counts;
use serde::{Deserialize, Serialize};

use crate::Grant;
use crate::retry::Failures;

/// How a job ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// Every input ended, and every instance finished.
    Finished,
    /// It was told to stop.
    Stopped,
    /// Whoever read its standard output has had enough.
    OutputClosed,
    /// It failed, for this reason.
    Failed(String),
}

/// Every decision so far. The default is that of a topology which has had no master.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Its spouts aren't to emit.
    pub paused: bool,
    /// It is to stop at its next checkpoint.
    pub stopping: bool,
    pub(crate) outcome: Option<Outcome>,
    pub(crate) containers: Vec<ContainerRecord>,
    /// By component and index.
    pub(crate) instances: Vec<Vec<InstanceRecord>>,
    /// By component, as in [`Orders::losses`](crate::Orders::losses).
    pub(crate) losses: Vec<u64>,
    /// By region: its attempt, or else 0 and the earliest time for the next.
    pub(crate) attempts: Vec<(u64, Duration)>,
    /// By component: the tuples that its instances have died on, by hash. Each has the cause once
    /// it is to be set aside.
    pub(crate) culprits: Vec<BTreeMap<u64, Option<String>>>,
    /// By component: what was counted before its attempt, or else in containers that are gone.
    pub(crate) counts: Vec<Counts>,
    pub(crate) hosts: BTreeMap<String, Failures>,
    /// The latest, each with its number.
    pub(crate) notices: VecDeque<(u64, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ContainerRecord {
    pub generation: u32,
    /// What this generation runs in, until it is lost.
    pub grant: Option<Grant>,
    /// Where it last ran.
    pub host: Option<String>,
    /// This generation has been given its plan.
    pub begun: bool,
    /// An earlier one took tuples with it, and the spouts are yet to hear.
    pub recovering: bool,
    /// It is to stop, and be launched again.
    pub restarting: bool,
    /// Of the last report that was taken.
    pub sequence: u64,
    pub failures: Failures,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct InstanceRecord {
    /// The one that should be running.
    pub incarnation: u32,
    /// That isn't started before this time.
    pub due: Duration,
    pub finished: bool,
    pub failures: Failures,
    /// By partition, for those that have been begun.
    pub positions: BTreeMap<usize, Position>,
}

impl Record {
    /// The positions that a source without checkpoints has reported, by partition.
    pub fn positions(&self, component: usize) -> BTreeMap<usize, Position> {
        self.instances
            .get(component)
            .into_iter()
            .flatten()
            .flat_map(|it| it.positions.clone())
            .collect()
    }
}
