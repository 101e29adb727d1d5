//! Log files that rotate. Each process writes its own, so no line waits in a pipe to be lost.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ardea_linux::process::redirect;
use serde::{Deserialize, Serialize};

/// The older parts that are kept.
const OLDER: usize = 3;

/// Where a process's stderr goes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Log {
    /// The newest part, or the folder of several logs.
    pub path: OsString,
    /// A part that has passed this many bytes is put aside within a second.
    pub limit: u64,
    /// Its stdout goes there too.
    pub stdout: bool,
}

impl Log {
    /// The log with this name, in the folder that this is.
    #[must_use]
    pub fn named(&self, name: &str) -> Self {
        Self { path: Path::new(&self.path).join(format!("{name}.log")).into(), ..*self }
    }

    /// The paths that a log's parts may have, oldest first.
    fn parts(newest: &Path) -> Vec<PathBuf> {
        let older = (1..=OLDER).rev().map(|age| newest.with_added_extension(age.to_string()));
        older.chain([newest.to_owned()]).collect()
    }

    /// Opens it for appending, and ends any line that a killed writer left.
    pub fn open(&self) -> io::Result<File> {
        let mut file = File::options().read(true).append(true).create(true).open(&self.path)?;
        let mut last = *b"\n";
        file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
        if last != *b"\n" {
            // A full disk mustn't keep the process from starting.
            let _ = file.write_all(b"\n");
        }
        Ok(file)
    }

    /// Rotates it from now on, as this process's own.
    pub fn keep(self) {
        std::thread::spawn(move || {
            loop {
                if fs::metadata(&self.path).is_ok_and(|it| it.len() > self.limit) {
                    Self::parts(self.path.as_ref())
                        .windows(2)
                        .for_each(|it| drop(fs::rename(&it[1], &it[0])));
                    // Until this works, lines go on into the part that was put aside.
                    let _ = self.open().and_then(|file| redirect(&file, self.stdout));
                }
                std::thread::sleep(Duration::from_secs(1));
            }
        });
    }
}
