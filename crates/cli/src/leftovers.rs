//! What a topology's jobs keep in other systems, such as a replication slot.
//!
//! It is noted before a job starts, and removed when the topology is purged or a new job replaces it.

use std::path::Path;

use anyhow::Result;
use ardea_cluster::Namespace;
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

fn remove(path: &Path, Leftover { job, component, place }: Leftover) -> Result<()> {
    ardea_connectors::purge(place, &job, &component)?;
    Ok(ardea_volume::of(path)?.remove(path)?)
}

/// Removes all of a topology's.
pub fn purge(namespace: &Namespace, name: &str) -> Result<()> {
    all(&namespace.leftovers(name))?.into_iter().try_for_each(|(path, it)| remove(&path, it))
}

/// Notes those of a job that is about to start, and tries to remove those that it has no use for.
pub fn begin(namespace: &Namespace, plan: &LogicalPlan, job: &str) -> Result<()> {
    let folder = namespace.leftovers(&plan.name);
    let (volume, old) = (ardea_volume::of(&folder)?, all(&folder)?);
    let own = plan.components.iter().filter_map(|it| {
        Some(Leftover {
            job: job.to_owned(),
            component: it.name.clone(),
            place: it.leftover.clone()?,
        })
    });
    let own = Vec::from_iter(own);
    for leftover in own.iter().filter(|it| old.iter().all(|old| old.1 != **it)) {
        let path = folder.join(format!(
            "{}-{}.json",
            ardea_runtime::clock().as_micros(),
            leftover.component
        ));
        volume.make_folder(&folder, true)?;
        volume.create(&path, &mut &serde_json::to_vec(leftover)?[..])?;
    }
    for (path, leftover) in old.into_iter().filter(|it| !own.contains(&it.1)) {
        // The same source may only have a new password.
        if own.iter().any(|it| (&it.job, &it.component) == (&leftover.job, &leftover.component)) {
            volume.remove(&path)?;
        } else if let Err(error) = remove(&path, leftover) {
            crate::say(&format!("{error:#}; the next start or purge tries again"));
        }
    }
    Ok(())
}
