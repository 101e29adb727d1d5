//! What a topology's jobs keep in other systems, such as a replication slot.
//!
//! It is noted before a job starts, and removed when the topology is purged or a new job replaces it.

use std::path::Path;

use anyhow::{Result, anyhow};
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
fn all(folder: &Path) -> Result<Vec<(std::path::PathBuf, Leftover)>> {
    let volume = ardea_volume::of(folder)?;
    let files =
        volume.list(folder)?.into_iter().filter(|it| it.extension().is_some_and(|it| it == "json"));
    files
        .map(|it| folder.join(it))
        .map(|it| Ok((it.clone(), serde_json::from_slice(&volume.read(&it)?)?)))
        .collect()
}

fn note(folder: &Path, leftover: &Leftover) -> Result<()> {
    let path =
        folder.join(format!("{}-{}.json", ardea_runtime::clock().as_micros(), leftover.component));
    let volume = ardea_volume::of(folder)?;
    volume.make_folder(folder, true)?;
    Ok(volume.create(&path, &mut &serde_json::to_vec(leftover)?[..]).map(drop)?)
}

impl Leftover {
    fn remove(&self) -> Result<()> {
        let removed = ardea_connectors::purge(self.place.clone(), &self.job, &self.component);
        removed.map_err(|error| anyhow!("{error:#}; the next start or purge tries again"))
    }
}

/// Purges a topology. What can't be removed just now stays noted.
pub fn purge(namespace: &Namespace, name: &str) -> Result<()> {
    let folder = namespace.leftovers(name);
    let left = Vec::from_iter(
        all(&folder)?.into_iter().filter_map(|(_, it)| Some((it.remove().err()?, it))),
    );
    Client::purge(namespace, name)?;
    left.iter().try_for_each(|it| note(&folder, &it.1))?;
    left.into_iter().next().map_or(Ok(()), |it| Err(it.0.context("its state has been deleted")))
}

/// Notes those of a job that is about to start, and tries to remove those that it has no use for.
pub fn begin(namespace: &Namespace, plan: &LogicalPlan, job: &str) -> Result<()> {
    let folder = namespace.leftovers(&plan.name);
    let own = plan.components.iter().filter_map(|it| {
        Some(Leftover {
            job: job.to_owned(),
            component: it.name.clone(),
            place: it.leftover.clone()?,
        })
    });
    let (own, old) = (Vec::from_iter(own), all(&folder)?);
    own.iter()
        .filter(|it| old.iter().all(|old| old.1 != **it))
        .try_for_each(|it| note(&folder, it))?;
    for (path, leftover) in old.into_iter().filter(|it| !own.contains(&it.1)) {
        // The same source may only have a new password.
        let is_replaced =
            own.iter().any(|it| (&it.job, &it.component) == (&leftover.job, &leftover.component));
        match if is_replaced { Ok(()) } else { leftover.remove() } {
            Ok(()) => ardea_volume::of(&path)?.remove(&path)?,
            Err(error) => crate::say(&error.to_string()),
        }
    }
    Ok(())
}
