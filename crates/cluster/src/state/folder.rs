//! The state manager in the store: a folder for each key, and in it a file for each version.
//!
//! Creating the next number, if it is absent, is the commit. It takes no lock, so a writer that
//! freezes holds nobody up.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ardea_runtime::clock;

use super::{StateManager, Version};

/// A state manager in this folder.
pub struct Folder(pub PathBuf);

fn absent_as_default<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result.or_else(
        |error| if error.kind() == ErrorKind::NotFound { Ok(T::default()) } else { Err(error) },
    )
}

fn names(folder: &Path) -> io::Result<Vec<String>> {
    let name =
        |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    let names: Vec<_> =
        absent_as_default(fs::read_dir(folder).and_then(|it| it.map(name).collect()))?;
    Ok(names.into_iter().filter(|name| !name.starts_with('.')).collect())
}

fn newest(folder: &Path) -> io::Result<Option<Version>> {
    Ok(names(folder)?.iter().filter_map(|name| name.parse().ok()).max())
}

fn put(folder: &Path, expected: Option<Version>, value: &[u8]) -> io::Result<bool> {
    let parent = folder.parent().expect("a key has a namespace");
    fs::create_dir_all(parent)?;
    // A key that is made again starts above every version that it had.
    let (version, draft) =
        (expected.map_or(clock().as_micros() as u64, |it| it + 1), tempfile::tempdir_in(parent)?);
    let [drafted, committed] = [draft.path(), folder].map(|it| it.join(version.to_string()));
    let mut file = File::create(&drafted)?;
    file.write_all(value).and_then(|()| file.sync_data())?;
    let made = if expected.is_some() {
        fs::hard_link(&drafted, &committed)
    } else {
        fs::rename(&draft, folder)
    };
    match made.as_ref().map_err(io::Error::kind) {
        Err(ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty | ErrorKind::NotFound) => {
            return Ok(false);
        }
        _ => made?,
    }
    File::open(folder)?.sync_all()?;
    if expected.is_none() {
        File::open(parent)?.sync_all()?;
    }
    // The number may have been free only because it was tidied away.
    let won = newest(folder)? == Some(version);
    let outdated =
        names(folder)?.into_iter().filter(|it| it.parse().is_ok_and(|it: Version| it < version));
    outdated.for_each(|name| drop(fs::remove_file(folder.join(name))));
    Ok(won)
}

impl Folder {
    fn attempt<T>(&self, key: &str, operation: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        operation(&self.0.join(key))
            .with_context(|| format!("can't use the state manager in `{}`", self.0.display()))
    }
}

impl StateManager for Folder {
    fn get(&mut self, key: &str) -> Result<Option<(Version, Vec<u8>)>> {
        self.attempt(key, |folder| {
            while let Some(version) = newest(folder)? {
                let value =
                    absent_as_default(fs::read(folder.join(version.to_string())).map(Some))?;
                // A writer that lost may have left this number, below the newest.
                if let Some(value) =
                    value.filter(|_| newest(folder).is_ok_and(|it| it == Some(version)))
                {
                    return Ok(Some((version, value)));
                }
            }
            Ok(None)
        })
    }

    fn put(&mut self, key: &str, expected: Option<Version>, value: &[u8]) -> Result<bool> {
        self.attempt(key, |folder| put(folder, expected, value))
    }

    fn delete(&mut self, key: &str) -> Result<()> {
        let discard = |folder: &Path| {
            fs::rename(folder, tempfile::tempdir_in(folder.with_file_name(""))?.path())
        };
        self.attempt(key, |folder| absent_as_default(discard(folder)))
    }

    fn list(&mut self, namespace: &str) -> Result<Vec<String>> {
        self.attempt(namespace, names)
    }
}
