//! The manifest: all that a job has committed. Creating the next one is the only commit point.

use std::collections::{BTreeMap, HashSet};

use ardea_plan::{Component, Grouping, Hashes, Owners, Position, overlap};
use ardea_state::{Snapshot, StateFile, parse_file_name};
use ardea_transport::Counts;
use serde::{Deserialize, Serialize};

/// A job at its last checkpoints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// Names the job, which is the same in each run that resumes it.
    pub job: String,
    /// The file with the plan that it was last started or updated with.
    pub plan: String,
    /// The stage of its run that it belongs to.
    #[serde(default)]
    pub stage: u64,
    /// How many masters have claimed this name's manifests, in any job.
    pub epoch: u64,
    /// How many checkpoints the job has committed.
    pub checkpoints: u64,
    /// By name.
    pub components: BTreeMap<String, Saved>,
}

/// One component in a [`Manifest`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    /// Its region's last checkpoint.
    pub checkpoint: u64,
    /// What it has done in the job.
    pub counts: Counts,
    /// As many as it had then.
    pub instances: Vec<Snapshot>,
    /// Whose keys were whose.
    #[serde(default)]
    pub owners: Owners,
}

impl Manifest {
    /// A name for a job that starts at this time.
    pub fn job_name(now: std::time::Duration) -> String {
        format!("{:x}", now.as_micros())
    }

    /// The numbers of this epoch's attempts and checkpoints are above this, and all earlier ones below.
    pub(crate) fn first_number(&self) -> u64 {
        self.epoch << 40
    }

    /// Whether every component has run to its end, and all output is published.
    pub fn is_finished(&self) -> bool {
        let is_over = |it: &Saved| {
            !it.instances.is_empty() && it.instances.iter().all(|it| it.finished && it.settled)
        };
        self.components.values().all(is_over)
    }

    /// Says of a checkpoint file whether neither this manifest nor any later one can refer to it.
    pub fn garbage(&self) -> impl Fn(&str) -> bool {
        let snapshots = self.components.values().flat_map(|it| &it.instances);
        let used = HashSet::<&str>::from_iter(
            snapshots.flat_map(|it| it.files().chain(&it.merging)).map(String::as_str),
        );
        let newest =
            self.components.values().map(|it| it.checkpoint).fold(self.first_number(), u64::max);
        move |name| {
            let is_old = |(number, component)| {
                number <= self.components.get(component).map_or(newest, |it| it.checkpoint)
            };
            !used.contains(name) && parse_file_name(name).is_some_and(is_old)
        }
    }
}

impl Saved {
    /// A source's positions, by partition.
    pub fn positions(&self) -> BTreeMap<usize, Position> {
        self.instances.iter().flat_map(|it| it.positions.clone()).collect()
    }

    /// The parts of keyed state's files that have some hashes.
    pub(crate) fn files_of(&self, hashes: &[Hashes]) -> Vec<StateFile> {
        let owned = self.owners.ranges(self.instances.len()).into_iter();
        let pieces = owned.flat_map(|(range, owner)| {
            hashes.iter().filter_map(move |&it| Some((overlap(it, range)?, owner)))
        });
        let clip = |(piece, owner): (Hashes, usize)| {
            let files = self.instances[owner].state.iter();
            files.filter_map(move |it| {
                Some(StateFile { range: overlap(it.range, piece)?, ..it.clone() })
            })
        };
        pieces.flat_map(clip).collect()
    }

    /// What an instance goes on from, whatever the parallelism was.
    pub(crate) fn part(&self, component: &Component, index: usize) -> Snapshot {
        let (all, own) = (&self.instances, self.instances.get(index));
        let state = match component.is_keyed() {
            true => self.files_of(&component.hashes_of(index)),
            false => own.map(|it| it.state.clone()).unwrap_or_default(),
        };
        let inherited = || all.iter().skip(index).step_by(component.parallelism);
        // Only instances that hear different senders can be far apart.
        let watermarks = all.iter().map(|it| it.watermark);
        let hears_some = component.inputs.iter().any(|it| it.grouping == Grouping::LocalOrShuffle);
        // An empty batch tells a sink that nothing more will come of that attempt's output.
        let mut output = Vec::from_iter(inherited().flat_map(|it| it.output.clone()));
        output.sort_by_key(|it| it.file.is_none());
        Snapshot {
            state,
            letters: inherited().flat_map(|it| it.letters.clone()).collect(),
            output,
            watermark: if hears_some { watermarks.min() } else { watermarks.max() }.flatten(),
            finished: own
                .map_or(!all.is_empty() && all.iter().all(|it| it.finished), |it| it.finished),
            ..Snapshot::default()
        }
    }
}
