//! Savepoints: named copies of a checkpoint, which outlive their job and start others.
//!
//! Each is a checkpoint store of its own with one manifest. Its entry in the index is written last.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use ardea_master::{Command, Definition, Difference, Manifest, Status};
use ardea_plan::{LogicalPlan, check_name, suggest};
use ardea_state::Snapshot;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::checkpoints::{Checkpoints, PLANS, seal};
use crate::{Client, Namespace, mistake};

/// No topology can have this name.
const ROOT: &str = ".savepoints";
const INDEX: &str = "index";

/// A savepoint's entry.
#[derive(Clone, Serialize, Deserialize)]
pub struct Savepoint {
    /// What it is called in its namespace.
    pub name: String,
    /// The topology that it was taken of.
    pub topology: String,
    /// When, in RFC 3339.
    pub taken: String,
    /// The size of its files.
    pub bytes: u64,
    folder: String,
}

/// A savepoint that a new job starts from.
pub struct Origin {
    store: Checkpoints,
    /// The components that may lose something.
    allowed: Vec<String>,
}

fn state_of(manifest: &Manifest) -> BTreeMap<String, u64> {
    let snapshots = manifest.components.values().flat_map(|it| &it.instances);
    snapshots.flat_map(|it| &it.state).map(|it| (it.name.clone(), it.bytes)).collect()
}

/// Deletes a store that is on its way out, or was never finished.
fn remove(namespace: &Namespace, folder: &str) -> Result<()> {
    Checkpoints::open(namespace, folder)?.remove()
}

impl Savepoint {
    /// Those of a namespace, oldest first.
    pub fn all(namespace: &Namespace) -> Result<Vec<Self>> {
        let root = Checkpoints::open(namespace, ROOT)?;
        let names = root.list(INDEX)?.into_iter().filter(|it| !it.starts_with('.'));
        let mut all = names.map(|it| root.read(INDEX, &it)?).collect::<Result<Vec<Self>>>()?;
        all.sort_by(|one, other| (&one.taken, &one.name).cmp(&(&other.taken, &other.name)));
        Ok(all)
    }

    /// The one with this name.
    pub fn find(namespace: &Namespace, name: &str) -> Result<Self> {
        let all = Self::all(namespace)?;
        let unknown = || {
            format!(
                "there is no savepoint `{name}`; {}",
                suggest(name, all.iter().map(|it| &it.name))
            )
        };
        all.iter().find(|it| it.name == name).cloned().ok_or_else(|| mistake(namespace, unknown()))
    }

    /// Takes one of a topology: from a new checkpoint if it is running, and else from its last.
    pub fn take(
        namespace: &Namespace,
        topology: &str,
        name: &str,
        patience: Duration,
    ) -> Result<Self> {
        check_name(name, "a savepoint").map_err(|it| mistake(namespace, it))?;
        let taken = || {
            mistake(
                namespace,
                format!("there is a savepoint `{name}` already; choose another name"),
            )
        };
        if Self::all(namespace)?.iter().any(|it| it.name == name) {
            return Err(taken());
        }
        let started = std::time::Instant::now();
        let is_over = |it: &Status| !it.owes_checkpoint || started.elapsed() > patience;
        let status = Client::find(namespace, topology)?
            .watch(Some(Command::Checkpoint), patience, is_over)?
            .status;
        anyhow::ensure!(
            status.has_ended() || !status.owes_checkpoint,
            "`{topology}` has committed no checkpoint in {patience:?}; `ardea why {topology}` says what blocks it"
        );
        let source = Checkpoints::open(namespace, topology)?;
        let (manifest, files) = source.pin(|it| state_of(it).into_keys().collect())?;
        if manifest.checkpoints == 0 || manifest.is_finished() {
            let why = if manifest.checkpoints == 0 { "has no checkpoint" } else { "has finished" };
            return Err(mistake(
                namespace,
                format!("`{topology}` {why}, so there is nothing to go on from"),
            ));
        }
        let this = Self {
            name: name.to_owned(),
            topology: topology.to_owned(),
            taken: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            bytes: state_of(&manifest).values().sum(),
            folder: format!("{ROOT}/{name}.{:08x}", fastrand::u32(..)),
        };
        let store = || {
            let (own, definition) = (
                Checkpoints::open(namespace, &this.folder)?,
                source.read::<Definition>(PLANS, &manifest.plan)??,
            );
            own.adopt(files.path())?;
            own.create(PLANS, &manifest.plan, &seal(&definition)?)?;
            own.commit(1, &seal(&manifest)?)?;
            Checkpoints::open(namespace, ROOT)?.create(INDEX, name, &seal(&this)?)
        };
        // After an error the entry may be there, so its files stay.
        if store()? { Ok(this) } else { remove(namespace, &this.folder).and(Err(taken())) }
    }

    /// Deletes it. Jobs that have started from it have their own copies.
    pub fn delete(self, namespace: &Namespace) -> Result<()> {
        Checkpoints::open(namespace, ROOT)?.delete(INDEX, |it| it == self.name)?;
        remove(namespace, &self.folder)
    }

    /// Opens it for a job to start from, in which the `allowed` components may lose something.
    pub fn origin(&self, namespace: &Namespace, allowed: Vec<String>) -> Result<Origin> {
        Ok(Origin { store: Checkpoints::open(namespace, &self.folder)?, allowed })
    }
}

impl Origin {
    /// Gives a new job's manifest its state and positions, and returns a folder with their files.
    pub(crate) fn fill(&self, manifest: &mut Manifest, plan: &LogicalPlan) -> Result<TempDir> {
        let (mut saved, files) = self.store.pin(|it| state_of(it).into_keys().collect())?;
        // Output, dead letters and counts are those of the job that it was taken of.
        for component in saved.components.values_mut() {
            component.counts = Default::default();
            for it in &mut component.instances {
                let Snapshot { state, positions, watermark, finished, .. } = std::mem::take(it);
                *it = Snapshot { state, positions, watermark, finished, ..Snapshot::default() };
            }
        }
        let mut differences =
            self.store.read::<Definition>(PLANS, &saved.plan)??.adapt(&mut saved, plan);
        for name in plan.components.iter().filter(|it| it.leftover.is_some()).map(|it| &it.name) {
            if saved.components.remove(name).is_some_and(|it| !it.positions().is_empty()) {
                let text = format!(
                    "the place of `{name}` is kept by its server for the old job, so it would start again"
                );
                differences.push(Difference::loss(name, text));
            }
        }
        if let Some(refusal) = Difference::refusal(&differences, &self.allowed) {
            return Err(mistake(&plan.name, refusal));
        }
        (manifest.components, manifest.epoch) = (saved.components, manifest.epoch.max(saved.epoch));
        Ok(files)
    }
}
