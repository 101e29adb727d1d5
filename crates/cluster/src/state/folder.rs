//! The state manager in the store: a folder for each key, and in it a file for each version.
//!
//! Creating the next number, if it is absent, is the commit. It takes no lock, so a writer that
//! freezes holds nobody up.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ardea_runtime::clock;
use ardea_volume::{Volume, found};

use super::{StateManager, Version};

/// A state manager in this folder, of any volume.
pub struct Folder(pub PathBuf);

/// A key's folder, or a namespace's.
struct Place<'a>(&'a dyn Volume, PathBuf);

impl Place<'_> {
    fn names(&self) -> io::Result<Vec<String>> {
        let names = self.0.list(&self.1)?.into_iter().map(|it| it.to_string_lossy().into_owned());
        Ok(names.filter(|name| !name.starts_with('.')).collect())
    }

    fn versions(&self) -> io::Result<Vec<Version>> {
        Ok(self.names()?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    fn newest(&self) -> io::Result<Option<Version>> {
        Ok(self.versions()?.into_iter().max())
    }

    /// Lends a name beside its own, and deletes whatever has that afterwards.
    fn aside<T>(&self, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let name = self.1.with_file_name(format!(".{:016x}", fastrand::u64(..)));
        let result = work(&name);
        self.0.remove(&name).and(result)
    }

    fn put(&self, expected: Option<Version>, mut value: &[u8]) -> io::Result<bool> {
        let Self(volume, folder) = self;
        // A key that is made again starts above every version that it had.
        let version = expected.map_or(clock().as_micros() as u64, |it| it + 1);
        let mut create =
            |folder: &Path| volume.create(&folder.join(version.to_string()), &mut value);
        let is_made = match expected {
            Some(_) => found(create(folder))? == Some(true),
            None => self.aside(|draft| {
                volume.make_folder(draft, true).and_then(|()| create(draft))?;
                volume.rename(draft, folder)
            })?,
        };
        let versions = if is_made { self.versions()? } else { Vec::new() };
        let outdated = versions.iter().filter(|&&it| it < version);
        outdated.for_each(|it| drop(volume.remove(&folder.join(it.to_string()))));
        // The number may have been free only because it was tidied away.
        Ok(versions.into_iter().max() == Some(version))
    }
}

impl Folder {
    fn attempt<T>(
        &self,
        key: &str,
        operation: impl FnOnce(Place<'_>) -> io::Result<T>,
    ) -> Result<T> {
        ardea_volume::of(&self.0)
            .and_then(|volume| operation(Place(&*volume, self.0.join(key))))
            .with_context(|| format!("can't use the state manager in `{}`", self.0.display()))
    }
}

impl StateManager for Folder {
    fn get(&mut self, key: &str) -> Result<Option<(Version, Vec<u8>)>> {
        self.attempt(key, |place| {
            while let Some(version) = place.newest()? {
                let value = place.0.read(&place.1.join(version.to_string()));
                // A writer that lost may have left this number, below the newest.
                if place.newest()? == Some(version) {
                    return Ok(Some((version, value?)));
                }
            }
            Ok(None)
        })
    }

    fn put(&mut self, key: &str, expected: Option<Version>, value: &[u8]) -> Result<bool> {
        self.attempt(key, |place| place.put(expected, value))
    }

    fn delete(&mut self, key: &str) -> Result<()> {
        self.attempt(key, |place| place.aside(|bin| found(place.0.rename(&place.1, bin)).map(drop)))
    }

    fn list(&mut self, namespace: &str) -> Result<Vec<String>> {
        self.attempt(namespace, |place| place.names())
    }
}
