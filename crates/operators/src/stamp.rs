//! Tells a file that has only grown from one that has been replaced, cut short or rewritten.

use std::io::{self, Read, SeekFrom};
use std::time::Duration;

use ardea_volume::{Content, Info};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// A file as it was when it was listed.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub len: u64,
    pub inode: u64,
    modified: (i64, i64),
    /// The hash of its last bytes.
    tail: u64,
}

fn tail(file: &mut dyn Content, len: u64) -> io::Result<u64> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(len.saturating_sub(1024)))?;
    file.take(len.min(1024)).read_to_end(&mut bytes)?;
    Ok(xxh3_64(&bytes))
}

impl Stamp {
    pub fn of(file: &mut dyn Content) -> io::Result<Self> {
        let Info { len, inode, modified, .. } = file.info()?;
        Ok(Self { len, inode, modified, tail: tail(file, len)? })
    }

    /// Of the start of a file's text, by which it is known wherever it is moved or copied.
    pub fn of_head(file: &mut dyn Content) -> io::Result<Self> {
        let (Info { inode, modified, .. }, len) =
            (file.info()?, io::copy(&mut file.take(1024), &mut io::sink())?);
        Ok(Self { len, inode, modified, tail: tail(file, len)? })
    }

    /// Tells it from other files of one name.
    pub fn brief(self) -> String {
        format!("{:x}", xxh3_64(format!("{:?}", (self.inode, self.modified, self.tail)).as_bytes()))
    }

    /// Whether a file has the bytes that were hashed.
    pub fn is_in(self, file: &mut dyn Content) -> io::Result<bool> {
        Ok(tail(file, self.len)? == self.tail)
    }

    /// Whether the file still starts with what it held.
    pub fn holds_for(self, file: &mut dyn Content) -> io::Result<bool> {
        let now = file.info()?;
        if (now.len, now.modified) == (self.len, self.modified) {
            return Ok(now.inode == self.inode || self.is_in(file)?);
        }
        if now.len == self.len {
            // An append changes the time just before the length.
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(now.inode == self.inode && file.info()?.len > self.len && self.is_in(file)?)
    }
}
