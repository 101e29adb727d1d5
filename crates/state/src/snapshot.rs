//! What an instance has at a checkpoint, and what it begins an attempt with.

use std::collections::BTreeMap;

use ardea_plan::{Hashes, Position, Share};
use ardea_transport::Counts;
use serde::{Deserialize, Serialize};

/// The name of a file that no checkpoint before `checkpoint` refers to.
pub fn file_name(
    checkpoint: u64,
    component: &str,
    index: usize,
    number: u64,
    kind: &str,
) -> String {
    format!("{checkpoint:016x}.{component}.{index}.{number}.{kind}")
}

/// The checkpoint and the component in a [`file_name`].
pub fn parse_file_name(name: &str) -> Option<(u64, &str)> {
    let mut parts = name.split('.');
    Some((u64::from_str_radix(parts.next()?, 16).ok()?, parts.next()?))
}

/// A part of a checkpoint file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateFile {
    /// Its name.
    pub name: String,
    /// The size of the whole file.
    pub bytes: u64,
    /// The first and the last hash that count.
    pub range: Hashes,
}

/// Output that a sink is to publish once a checkpoint has committed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// The file with its bytes, if it has any.
    pub file: Option<String>,
    /// What the sink said of it.
    pub note: serde_json::Value,
}

/// One instance at a checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Its state and timers, oldest file first.
    pub state: Vec<StateFile>,
    /// Its dead letters.
    pub letters: Vec<StateFile>,
    /// What it has yet to publish, in order.
    pub output: Vec<Batch>,
    /// Files that it is still writing, for a later checkpoint.
    pub merging: Vec<String>,
    /// A source's positions, by partition.
    pub positions: BTreeMap<usize, Position>,
    /// A bolt's watermark, in microseconds.
    pub watermark: Option<i64>,
    /// The component's code has run to its end.
    pub finished: bool,
    /// It has ended or been told to stop, and has nothing left to publish or to ack.
    pub settled: bool,
    /// What it has done in this attempt.
    pub counts: Counts,
}

impl Snapshot {
    /// The names of its files.
    pub fn files(&self) -> impl Iterator<Item = &String> {
        let chains = self.state.iter().chain(&self.letters).map(|it| &it.name);
        chains.chain(self.output.iter().filter_map(|it| it.file.as_ref()))
    }
}

/// What an instance begins a stretch of running with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// Above that of every earlier attempt and checkpoint. Without checkpoints it is 0 until an update.
    pub number: u64,
    /// Names the job, which is the same in each run that resumes it.
    pub job: String,
    /// The checkpoint that it starts from.
    pub checkpoint: u64,
    /// Its part of that.
    pub snapshot: Snapshot,
    /// Its component had emitted something by then.
    pub has_emitted: bool,
    /// What it is to read, if it is a source.
    pub shares: Vec<Share>,
    /// The tuples to set aside, by their hashes, each with what it did to the instance.
    pub poison: BTreeMap<u64, String>,
}

/// State that an instance is to have in memory before a change of plan gives it those keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preload {
    /// The stage in which it gets them.
    pub stage: u64,
    /// Their hashes.
    pub hashes: Vec<Hashes>,
    /// A committed checkpoint.
    pub checkpoint: u64,
    /// Its files, oldest first.
    pub files: Vec<StateFile>,
}
