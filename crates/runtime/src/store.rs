//! The checkpoint store, as a stream manager sees it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// Keeps the checkpoint files that instances write in a folder of this host.
pub trait Store: Send + Sync {
    /// The folder of the instance with this label.
    fn folder(&self, instance: &str) -> PathBuf;

    /// Makes files of that folder durable in the store.
    fn upload(&self, _folder: &Path, _names: &[&str]) -> Result<()> {
        Ok(())
    }

    /// Brings a file into that folder, unless it is there. It says whether the store has it.
    fn download(&self, _folder: &Path, _name: &str) -> Result<bool> {
        Ok(true)
    }

    /// Lets go of that folder's copies of the files that are no longer needed.
    fn evict(&self, _folder: &Path, _is_unneeded: &dyn Fn(&str) -> bool) {}
}

/// A store that lasts as long as this process's job.
pub(crate) struct Scratch(pub TempDir);

impl Scratch {
    pub fn new() -> Result<Self> {
        TempDir::with_prefix("ardea-").map(Self).context("can't make a folder for checkpoints")
    }

    pub fn delete(&self, is_garbage: impl Fn(&str) -> bool) {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten();
        files
            .filter(|it| is_garbage(&it.file_name().to_string_lossy()))
            .for_each(|it| drop(fs::remove_file(it.path())));
    }
}

impl Store for Scratch {
    fn folder(&self, _: &str) -> PathBuf {
        self.0.path().to_owned()
    }
}
