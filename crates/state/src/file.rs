//! Checkpoint files: entries in the order of their hashes, in blocks that are checked one by one.
//!
//! A file is `ARDEA`, a zero and its format in 16 bits, then its blocks, then an empty one. A block
//! starts with five little-endian words: its length, its first and last hash, the XXH3 of its
//! entries, and the XXH3 of those four. So a range of hashes can be read alone. Each checksum is
//! seeded with the file's name and the block's offset, so nothing passes in another's place.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ardea_plan::{ALL_HASHES, Hashes};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{Changes, Entry, StateFile};

const MAGIC: [u8; 6] = *b"ARDEA\0";
const FORMAT: u16 = 1;
const BLOCK: usize = 256 << 10;
const HEAD: usize = 5 * 8;

/// Writes entries that come in order.
pub(crate) struct Writer {
    pub file: File,
    name: String,
    offset: u64,
    block: Vec<u8>,
    hashes: Hashes,
}

impl Writer {
    pub fn create(folder: &Path, name: &str) -> io::Result<Self> {
        let mut file = File::create(folder.join(name))?;
        file.write_all(&[&MAGIC[..], &FORMAT.to_le_bytes()].concat())?;
        Ok(Self {
            file,
            name: name.to_owned(),
            offset: 8,
            block: vec![0; HEAD],
            hashes: ALL_HASHES,
        })
    }

    #[inline]
    pub fn add(&mut self, entry: Entry<'_>) -> io::Result<()> {
        let first = if self.block.len() == HEAD { entry.hash } else { self.hashes[0] };
        self.hashes = [first, entry.hash];
        self.block.extend_from_slice(entry.bytes);
        if self.block.len() < BLOCK { Ok(()) } else { self.seal() }
    }

    fn seal(&mut self) -> io::Result<()> {
        let seed = xxh3_64(self.name.as_bytes()) ^ self.offset;
        let (head, body) = self.block.split_at_mut(HEAD);
        let words =
            [body.len() as u64, self.hashes[0], self.hashes[1], xxh3_64_with_seed(body, seed)];
        let words = words.map(u64::to_le_bytes);
        head[..32].copy_from_slice(words.as_flattened());
        head[32..].copy_from_slice(&xxh3_64_with_seed(words.as_flattened(), seed).to_le_bytes());
        self.file.write_all(&self.block)?;
        self.offset += self.block.len() as u64;
        self.block.truncate(HEAD);
        Ok(())
    }

    pub fn finish(&mut self) -> io::Result<StateFile> {
        if self.block.len() > HEAD {
            self.seal()?;
        }
        self.seal()?;
        Ok(StateFile { name: self.name.clone(), bytes: self.offset, range: ALL_HASHES })
    }
}

/// Writes a file, or leaves none.
pub fn write(folder: &Path, name: &str, changes: &mut Changes) -> io::Result<StateFile> {
    changes.sort();
    let written = Writer::create(folder, name).and_then(|mut writer| {
        changes.entries().try_for_each(|entry| writer.add(entry))?;
        writer.finish()
    });
    written.inspect_err(|_| drop(fs::remove_file(folder.join(name))))
}

/// A position among those entries of a file whose hashes are in a range.
pub struct Reader {
    file: File,
    path: PathBuf,
    seed: u64,
    range: Hashes,
    /// Of the next block.
    offset: u64,
    block: Vec<u8>,
    at: usize,
}

fn unreadable(path: &Path) -> String {
    format!("can't read the checkpoint file `{}`", path.display())
}

impl Reader {
    /// Starts at the first.
    pub fn open(folder: &Path, name: &str, range: Hashes) -> Result<Self> {
        let mut this = Self::unread(folder, name, range)?;
        this.advance().map(|()| this)
    }

    /// Starts before the first.
    pub(crate) fn unread(folder: &Path, name: &str, range: Hashes) -> Result<Self> {
        let path = folder.join(name);
        let file = File::open(&path).with_context(|| unreadable(&path))?;
        let seed = xxh3_64(name.as_bytes());
        Ok(Self { file, path, seed, range, offset: 0, block: Vec::new(), at: 0 })
    }

    /// The entry that it has come to.
    #[inline]
    pub fn entry(&self) -> Option<Entry<'_>> {
        Entry::first(&self.block[self.at..]).filter(|it| it.hash <= self.range[1])
    }

    /// Moves on.
    #[inline]
    pub fn advance(&mut self) -> Result<()> {
        self.at += self.entry().map_or(0, |it| it.bytes.len());
        if self.at < self.block.len() {
            return Ok(());
        }
        self.seek().with_context(|| unreadable(&self.path))
    }

    /// Visits the rest.
    pub fn for_each(mut self, mut visit: impl FnMut(Entry<'_>) -> Result<()>) -> Result<()> {
        while let Some(entry) = self.entry() {
            visit(entry)?;
            self.advance()?;
        }
        Ok(())
    }

    /// Visits the next block's entries, each with the hash of one whose turn is near. It says whether there were any.
    pub(crate) fn scan(
        &mut self,
        mut visit: impl FnMut(Entry<'_>, u64) -> Result<()>,
    ) -> Result<bool> {
        self.advance()?;
        let next = |it: &mut &[u8], _| {
            Entry::first(it).map(|entry| (*it = &it[entry.bytes.len()..], entry.hash).1)
        };
        let (mut ahead, start) = ((0..).scan(&self.block[self.at..], next).skip(16), self.at);
        while let Some(entry) = self.entry() {
            visit(entry, ahead.next().unwrap_or_default())?;
            self.at += entry.bytes.len();
        }
        Ok(self.at > start)
    }

    fn read(file: &File, bytes: &mut [u8], offset: u64) -> Result<()> {
        match file.read_exact_at(bytes, offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => bail!("it is cut off"),
            read => Ok(read?),
        }
    }

    /// Loads the next block that has anything in the range.
    fn seek(&mut self) -> Result<()> {
        if self.offset == 0 {
            let mut start = [0; 8];
            Self::read(&self.file, &mut start, 0)?;
            ensure!(start.starts_with(&MAGIC), "it is corrupt at its start");
            let format = u16::from_le_bytes([start[6], start[7]]);
            ensure!(format <= FORMAT, "it has format {format}, from a newer Ardea; use that");
            self.offset = 8;
        }
        loop {
            let (offset, mut head) = (self.offset, [[0; 8]; 5]);
            Self::read(&self.file, head.as_flattened_mut(), offset)?;
            let [len, first, last, sum, own_sum] = head.map(u64::from_le_bytes);
            let check = |bytes: &[u8], sum| {
                let is_sound = xxh3_64_with_seed(bytes, self.seed ^ offset) == sum;
                is_sound.then_some(()).with_context(|| format!("it is corrupt after byte {offset}"))
            };
            check(head[..4].as_flattened(), own_sum)?;
            self.at = self.block.len();
            if len == 0 || first > self.range[1] {
                return Ok(());
            }
            ensure!(len <= BLOCK as u64 || len < self.file.metadata()?.len(), "it is cut off");
            self.offset += HEAD as u64 + len;
            if last >= self.range[0] {
                self.block.resize(len as usize, 0);
                Self::read(&self.file, &mut self.block, offset + HEAD as u64)?;
                check(&self.block, sum)?;
                self.at = 0;
                while let Some(entry) = self.entry().filter(|it| it.hash < self.range[0]) {
                    self.at += entry.bytes.len();
                }
                return Ok(());
            }
        }
    }
}

/// Visits each key of some files once, in order, with the entry of the last file that has it.
pub fn merge(
    folder: &Path,
    files: &[StateFile],
    mut visit: impl FnMut(Entry<'_>) -> Result<()>,
) -> Result<()> {
    let readers = files.iter().rev().map(|it| Reader::open(folder, &it.name, it.range));
    let (mut readers, mut key) = (readers.collect::<Result<Vec<_>>>()?, Vec::new());
    while let Some(next) =
        readers.iter().filter_map(Reader::entry).min_by_key(|it| (it.hash, it.key))
    {
        visit(next)?;
        let hash = next.hash;
        next.key.clone_into(&mut key);
        for reader in &mut readers {
            if reader.entry().is_some_and(|it| it.hash == hash && it.key == key) {
                reader.advance()?;
            }
        }
    }
    Ok(())
}
