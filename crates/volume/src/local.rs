//! This machine's files.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::{Content, Info, Kind, Volume, found};

pub struct Local;

fn info(it: &Metadata, is_link: bool) -> Info {
    let kind = match (it.is_dir(), is_link) {
        (true, true) => Kind::LinkedFolder,
        (true, false) => Kind::Folder,
        _ if it.is_file() => Kind::File,
        _ => Kind::Other,
    };
    Info { kind, len: it.len(), inode: it.ino(), modified: (it.mtime(), it.mtime_nsec()) }
}

fn folder_of(path: &Path) -> PathBuf {
    path.with_file_name(".")
}

/// Says whether a name was made, and makes that durable.
fn settle(path: &Path, made: io::Result<()>) -> io::Result<bool> {
    match made.as_ref().map_err(io::Error::kind) {
        Err(ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty) => Ok(false),
        _ => made.and_then(|()| File::open(folder_of(path))?.sync_all()).map(|()| true),
    }
}

impl Content for File {
    fn info(&self) -> io::Result<Info> {
        Ok(info(&self.metadata()?, false))
    }
}

impl Volume for Local {
    fn info(&self, path: &Path) -> io::Result<Info> {
        Ok(info(&fs::metadata(path)?, path.is_symlink()))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        found(fs::read_dir(folder))?
            .into_iter()
            .flatten()
            .map(|it| Ok(it?.file_name().into()))
            .collect()
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Content>> {
        Ok(Box::new(File::open(path)?))
    }

    fn make_folder(&self, folder: &Path, is_private: bool) -> io::Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(if is_private { 0o700 } else { 0o777 })
            .create(folder)
    }

    fn create(&self, path: &Path, content: &mut dyn Read) -> io::Result<bool> {
        let mut draft = tempfile::NamedTempFile::new_in(folder_of(path))?;
        io::copy(content, draft.as_file_mut()).and_then(|_| draft.as_file().sync_data())?;
        settle(path, draft.persist_noclobber(path).map(drop).map_err(|it| it.error))
    }

    fn write_at(&self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let file = File::options().write(true).create(offset == 0).truncate(false).open(path)?;
        if file.metadata()?.len() < offset {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        file.write_all_at(bytes, offset).and_then(|()| file.sync_data())?;
        if offset == 0 { settle(path, Ok(())).map(drop) } else { Ok(()) }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<bool> {
        settle(to, fs::rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        found(if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) })
            .map(drop)
    }
}
