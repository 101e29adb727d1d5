//! The files that together hold one instance's entries, and their compaction.
//!
//! Files are merged once the newer ones outweigh an older, so there are logarithmically many, and
//! they take about twice the room of what they hold. A merge has a thread of its own, and no
//! checkpoint waits for it.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::{fs, io};

use anyhow::{Result, ensure};

use crate::file::{self, Writer};
use crate::{Changes, StateFile};

/// The fewest files that are worth a merge.
const MERGED: usize = 4;

struct Merge {
    /// The thread gives up when it is the only owner of this.
    name: Arc<str>,
    inputs: Range<usize>,
    thread: JoinHandle<Result<Option<StateFile>>>,
}

/// Files, of which the later ones override the earlier.
pub struct Chain {
    folder: PathBuf,
    /// Oldest first.
    pub files: Vec<StateFile>,
    merge: Option<Merge>,
}

impl Chain {
    /// Goes on from these files.
    pub fn new(folder: &Path, files: Vec<StateFile>) -> Self {
        Self { folder: folder.to_owned(), files, merge: None }
    }

    /// Adds a file. If that holds the `whole` state, the others are dropped.
    pub fn append(&mut self, name: &str, changes: &mut Changes, whole: bool) -> io::Result<()> {
        let file =
            (changes.count() > 0).then(|| file::write(&self.folder, name, changes)).transpose()?;
        if whole {
            (self.files, self.merge) = (Vec::new(), None);
        }
        self.files.extend(file);
        let mut later = 0;
        let outweighed = self.files.iter().enumerate().rev().filter(|(_, file)| {
            later += file.bytes;
            file.bytes * 2 <= later
        });
        let start = outweighed.map(|it| it.0).min().unwrap_or(self.files.len());
        if self.merge.is_none() && self.files.len() - start >= MERGED {
            let (folder, inputs) = (self.folder.clone(), self.files[start..].to_vec());
            let name = Arc::<str>::from(format!("{name}-merged"));
            let shared = name.clone();
            let work = move || merge(&folder, &inputs, &shared, start == 0);
            let thread = thread::Builder::new().name("compaction".to_owned()).spawn(work);
            self.merge =
                thread.ok().map(|thread| Merge { name, inputs: start..self.files.len(), thread });
        }
        Ok(())
    }

    /// Takes the result of a merge that is done. It returns the name of one that isn't.
    pub fn settle(&mut self) -> Result<Option<String>> {
        if let Some(Merge { inputs, thread, .. }) = self.merge.take_if(|it| it.thread.is_finished())
            && let Some(merged) = thread.join().expect("a merge that doesn't panic")?
        {
            self.files.splice(inputs, [merged]);
        }
        Ok(self.merge.as_ref().map(|it| it.name.to_string()))
    }
}

/// Failing to write is no error, since the inputs remain. Failing to read is.
fn merge(
    folder: &Path,
    inputs: &[StateFile],
    name: &Arc<str>,
    is_all: bool,
) -> Result<Option<StateFile>> {
    let (mut writer, mut can_write) = (Writer::create(folder, name).ok(), true);
    let read = file::merge(folder, inputs, |entry| {
        let is_needed = entry.value.is_some() || !is_all;
        can_write = Arc::strong_count(name) > 1
            && writer.as_mut().is_some_and(|it| !is_needed || it.add(entry).is_ok());
        ensure!(can_write);
        Ok(())
    });
    let finish = |mut it: Writer| it.finish().ok().filter(|_| it.file.sync_data().is_ok());
    let merged = writer.filter(|_| read.is_ok()).and_then(finish);
    if merged.is_none() {
        let _ = fs::remove_file(folder.join(&**name));
    }
    if can_write { read.map(|()| merged) } else { Ok(None) }
}
