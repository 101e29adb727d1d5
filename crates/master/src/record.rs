//! What a master stores before it acts, and its successor starts from.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ardea_plan::Position;
use ardea_transport::Counts;
use serde::{Deserialize, Serialize};

use crate::Grant;
use crate::change::Change;
use crate::retry::Failures;
use crate::stage::Shape;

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
#[serde(default)]
pub struct Record {
    /// Its spouts aren't to emit.
    pub paused: bool,
    /// It is to stop at its next checkpoint.
    pub stopping: bool,
    pub(crate) outcome: Option<Outcome>,
    pub(crate) containers: Vec<ContainerRecord>,
    /// Of the stage that is in force.
    pub(crate) book: Book,
    pub(crate) change: Option<Change>,
    /// Without checkpoints, the attempt.
    pub(crate) attempt: u64,
    /// How the latest updates have ended, each with its id and perhaps why it was given up.
    pub(crate) verdicts: VecDeque<(u64, Option<String>)>,
    pub(crate) hosts: BTreeMap<String, Failures>,
    /// The latest, each with its number.
    pub(crate) notices: VecDeque<(u64, String)>,
}

/// What is recorded of one stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Book {
    #[serde(default)]
    pub shape: Shape,
    /// By component and index.
    pub instances: Vec<Vec<InstanceRecord>>,
    /// By component, as in [`Orders::losses`](crate::Orders::losses).
    pub losses: Vec<u64>,
    /// By region: its attempt, or else 0 and the earliest time for the next.
    pub attempts: Vec<(u64, Duration)>,
    /// By component: the tuples that its instances have died on, by hash. Each has the cause once
    /// it is to be set aside.
    pub culprits: Vec<BTreeMap<u64, Option<String>>>,
    /// By component: what was counted before its attempt, or else in containers that are gone.
    pub counts: Vec<Counts>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ContainerRecord {
    pub generation: u32,
    /// The generation at which its id was last free.
    #[serde(default)]
    pub freed_at: u32,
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
    fn books(&self) -> impl Iterator<Item = &Book> {
        [&self.book].into_iter().chain(self.change.iter().map(|it| &it.other))
    }

    /// The revisions whose plans a master needs.
    pub fn revisions(&self) -> impl Iterator<Item = &String> {
        self.books().map(|it| &it.shape.revision)
    }

    /// The positions that a source without checkpoints has reported in a stage, by partition.
    pub(crate) fn positions(&self, component: usize, stage: u64) -> BTreeMap<usize, Position> {
        let instances = self
            .books()
            .filter(|it| it.shape.number == stage)
            .filter_map(|it| it.instances.get(component));
        instances.flatten().flat_map(|it| it.positions.clone()).collect()
    }
}
