//! Files by their paths. One that is a URL belongs to the volume that is mounted for its scheme,
//! and any other to this machine.

mod local;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};

/// What a path leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A plain file.
    File,
    /// A folder.
    Folder,
    /// A symbolic link to a folder.
    LinkedFolder,
    /// A pipe or a device.
    Other,
}

/// The facts about a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Info {
    /// What it is.
    pub kind: Kind,
    /// Its size.
    pub len: u64,
    /// Tells it from a file that replaces it, or is 0.
    pub inode: u64,
    /// When it was last written: seconds since 1970, and nanoseconds.
    pub modified: (i64, i64),
}

/// An open file.
pub trait Content: Read + Seek + Send + Sync {
    /// The facts about what it reads.
    fn info(&self) -> io::Result<Info>;
}

/// A file system. What a call has written is durable when it returns.
pub trait Volume: Send + Sync {
    /// The facts about a path.
    fn info(&self, path: &Path) -> io::Result<Info>;
    /// The names in a folder, of which one that is absent has none.
    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>>;
    /// Opens a file for reading.
    fn open(&self, path: &Path) -> io::Result<Box<dyn Content>>;
    /// Makes a folder and those above it. A private one is for its owner alone.
    fn make_folder(&self, folder: &Path, is_private: bool) -> io::Result<()>;
    /// Makes a whole file appear in a folder that exists, unless there is one, and says if it did.
    /// A writer that is killed may leave a draft, whose name starts with a dot.
    fn create(&self, path: &Path, content: &mut dyn Read) -> io::Result<bool>;
    /// Has a file hold bytes at an offset, where it holds these or nothing. An offset of 0 may make
    /// the file. If it ends before the offset, the error is [`ErrorKind::UnexpectedEof`].
    fn write_at(&self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Moves a file or a folder, and says if it did. It never replaces a folder that has anything.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<bool>;
    /// Deletes a file, or a folder with all that is in it, if there is one.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Whether [`write_at`](Self::write_at) takes an offset above 0, and [`rename`](Self::rename) works.
    fn can_append(&self) -> bool {
        true
    }

    /// Has a file hold bytes, of which it may hold the start already.
    fn replace(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.write_at(path, 0, bytes)
    }

    /// All of a file.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(path)?.read_to_end(&mut bytes).map(|_| bytes)
    }
}

static MOUNTS: RwLock<BTreeMap<&str, Arc<dyn Volume>>> = RwLock::new(BTreeMap::new());

/// Has a volume serve the URLs with a scheme, in this process.
pub fn mount(scheme: &'static str, volume: Arc<dyn Volume>) {
    MOUNTS.write().expect("no panic under the lock").insert(scheme, volume);
}

/// The scheme of a path that is a URL.
pub fn scheme(path: &Path) -> Option<&str> {
    let (scheme, _) = path.to_str()?.split_once(":/")?;
    scheme.bytes().all(|it| it.is_ascii_alphanumeric()).then_some(scheme)
}

/// The volume of a path.
pub fn of(path: &Path) -> io::Result<Arc<dyn Volume>> {
    let Some(scheme) = scheme(path) else { return Ok(Arc::new(local::Local)) };
    let volume = MOUNTS.read().expect("no panic under the lock").get(scheme).cloned();
    let cause = || format!("this program has no file system for `{scheme}://`");
    volume.ok_or_else(|| io::Error::new(ErrorKind::Unsupported, cause()))
}

/// A path that may be relative to a folder.
pub fn join(base: &Path, path: &Path) -> PathBuf {
    if scheme(path).is_some() { path.to_owned() } else { base.join(path) }
}

/// A path that means the same from any folder.
pub fn absolute(path: &Path) -> io::Result<PathBuf> {
    if scheme(path).is_some() {
        Ok(path.to_owned())
    } else {
        Ok(std::path::absolute(path)?.components().collect())
    }
}

/// Turns the error for a missing file into nothing.
pub fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result
        .map(Some)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}
