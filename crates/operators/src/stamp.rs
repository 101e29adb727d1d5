//! Tells a file that has only grown from one that has been replaced, cut short or rewritten.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// A file as it was when it was listed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stamp {
    pub len: u64,
    inode: u64,
    modified: (i64, i64),
    /// The hash of its last bytes.
    tail: u64,
}

fn tail(file: &File, len: u64) -> io::Result<u64> {
    let mut bytes = [0; 1024];
    file.read_at(&mut bytes[..len.min(1024) as usize], len.saturating_sub(1024))?;
    Ok(xxh3_64(&bytes))
}

impl Stamp {
    pub fn of(file: &File) -> io::Result<Self> {
        let it = file.metadata()?;
        Ok(Self {
            len: it.len(),
            inode: it.ino(),
            modified: (it.mtime(), it.mtime_nsec()),
            tail: tail(file, it.len())?,
        })
    }

    /// Whether the file still starts with what it held.
    pub fn holds_for(self, file: &File) -> io::Result<bool> {
        let now = file.metadata()?;
        if (now.len(), now.mtime(), now.mtime_nsec())
            == (self.len, self.modified.0, self.modified.1)
        {
            return Ok(now.ino() == self.inode || tail(file, self.len)? == self.tail);
        }
        if now.len() == self.len {
            // An append changes the time just before the length.
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(now.ino() == self.inode
            && file.metadata()?.len() > self.len
            && tail(file, self.len)? == self.tail)
    }
}
