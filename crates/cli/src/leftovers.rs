//! What a topology's jobs keep in other systems, such as a replication slot.
//!
//! It is noted before a job starts, and removed when the topology is purged or a new job replaces it.

use std::path::{Path, PathBuf};

use anyhow::{Error, Result, ensure};
use ardea_cluster::{Client, Namespace};
use ardea_plan::LogicalPlan;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(PartialEq, Serialize, Deserialize)]
struct Leftover {
    job: String,
    component: String,
    place: Value,
}

/// Each has a file of its own in a folder.
fn all(folder: &Path) -> Result<Vec<(PathBuf, Leftover)>> {
    let volume = ardea_volume::of(folder)?;
    let files =
        volume.list(folder)?.into_iter().filter(|it| it.extension().is_some_and(|it| it == "json"));
    files
        .map(|it| folder.join(it))
        .map(|it| Ok((it.clone(), serde_json::from_slice(&volume.read(&it)?)?)))
        .collect()
}

fn note(folder: &Path, leftover: &Leftover) -> Result<PathBuf> {
    let path =
        folder.join(format!("{}-{}.json", ardea_runtime::clock().as_micros(), leftover.component));
    let volume = ardea_volume::of(folder)?;
    volume.make_folder(folder, true)?;
    Ok(volume.create(&path, &mut &serde_json::to_vec(leftover)?[..]).map(|_| path)?)
}

fn explain(error: &Error, note: &Path) -> String {
    let note = note.display();
    format!("{error:#}; the next start or purge tries again, unless you delete `{note}`")
}

impl Leftover {
    fn of(plan: &LogicalPlan, job: &str) -> Vec<Self> {
        let sources =
            plan.components.iter().filter_map(|it| Some((it.name.clone(), it.leftover.clone()?)));
        sources.map(|(component, place)| Self { job: job.to_owned(), component, place }).collect()
    }

    fn remove(&self) -> Result<()> {
        ardea_connectors::purge(self.place.clone(), &self.job, &self.component)
    }
}

/// Purges a topology. What can't be removed just now stays noted.
pub fn purge(namespace: &Namespace, name: &str) -> Result<()> {
    let folder = namespace.leftovers(name);
    let left = Vec::from_iter(
        all(&folder)?.into_iter().filter_map(|(_, it)| Some((it.remove().err()?, it))),
    );
    Client::purge(namespace, name)?;
    let left = left.iter().map(|(error, it)| Ok(explain(error, &note(&folder, it)?)));
    let left = left.collect::<Result<Vec<_>>>()?;
    ensure!(left.is_empty(), "its state has been deleted: {}", left.join("\n"));
    Ok(())
}

/// Notes those of a plan that is about to run.
pub fn expect(namespace: &Namespace, plan: &LogicalPlan, job: &str) -> Result<()> {
    let folder = namespace.leftovers(&plan.name);
    let (mut own, old) = (Leftover::of(plan, job).into_iter(), all(&folder)?);
    own.try_for_each(|it| {
        if old.iter().any(|old| old.1 == it) { Ok(()) } else { note(&folder, &it).map(drop) }
    })
}

/// Tries to remove those that a plan has no use for.
pub fn tidy(namespace: &Namespace, plan: &LogicalPlan, job: &str) -> Result<()> {
    let (own, noted) = (Leftover::of(plan, job), all(&namespace.leftovers(&plan.name))?);
    for (path, old) in noted.into_iter().filter(|it| !own.contains(&it.1)) {
        let removed =
            match own.iter().find(|it| (&it.job, &it.component) == (&old.job, &old.component)) {
                Some(new) if ardea_connectors::is_same_place(&new.place, &old.place) => Ok(()),
                // It may be one server under two names, so this waits until the job is over.
                Some(_) => continue,
                None => old.remove(),
            };
        match removed {
            Ok(()) => ardea_volume::of(&path)?.remove(&path)?,
            Err(error) => crate::say(&explain(&error, &path)),
        }
    }
    Ok(())
}
