//! Entries on their way to a file, in the form that they have there.

use anyhow::{Context, Result};
use ardea_transport::bytes;

/// The hash, the key's length, and one more than the value's length or else 0.
const HEAD: usize = 8 + 4 + 4;

/// A key with its value, or with none if it has been removed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry<'a> {
    /// What it is ordered and owned by.
    pub hash: u64,
    /// The key.
    pub key: &'a [u8],
    /// The value.
    pub value: Option<&'a [u8]>,
    /// All of that, encoded.
    pub(crate) bytes: &'a [u8],
}

impl<'a> Entry<'a> {
    /// The entry at the start of these bytes.
    #[inline]
    pub(crate) fn first(all: &'a [u8]) -> Option<Self> {
        let mut rest = all;
        let hash = u64::from_le_bytes(bytes::take(&mut rest)?);
        let mut length = || bytes::take(&mut rest).map(|it| u32::from_le_bytes(it) as usize);
        let (key, value) = (length()?, length()?);
        let key = rest.split_off(..key)?;
        let value = if value == 0 { None } else { Some(rest.split_off(..value - 1)?) };
        Some(Self { hash, key, value, bytes: &all[..all.len() - rest.len()] })
    }
}

/// Entries in any order. Of those with one key, the last counts.
#[derive(Default)]
pub struct Changes {
    bytes: Vec<u8>,
    /// Each entry's hash and offset.
    index: Vec<(u64, usize)>,
}

impl Changes {
    /// The number of entries.
    pub fn count(&self) -> usize {
        self.index.len()
    }

    /// The bytes that they take.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub(crate) fn begin(&mut self, hash: u64, key: &[&[u8]]) -> usize {
        let (start, len) = (self.bytes.len(), key.iter().map(|it| it.len() as u128).sum::<u128>());
        self.index.push((hash, start));
        self.bytes.extend((u128::from(hash) | len << 64).to_le_bytes());
        key.iter().for_each(|part| self.bytes.extend_from_slice(part));
        start
    }

    /// Adds a key, given in parts, and the value that `write` appends.
    #[inline]
    pub fn put(
        &mut self,
        hash: u64,
        key: &[&[u8]],
        write: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let (start, before) = (self.begin(hash, key), self.bytes.len());
        write(&mut self.bytes)?;
        let len = i32::try_from(self.bytes.len() - before + 1).ok();
        let len = len.context("it takes over 2 GiB, which is the limit for one key")?;
        self.bytes[start + HEAD - 4..][..4].copy_from_slice(&len.to_le_bytes());
        Ok(())
    }

    pub(crate) fn remove(&mut self, hash: u64, key: &[u8]) {
        self.begin(hash, &[key]);
    }

    fn at(bytes: &[u8], offset: usize) -> Entry<'_> {
        Entry::first(&bytes[offset..]).expect("an entry that was put")
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.index.iter().enumerate().map(|(at, it)| {
            let ahead = self.index.get(at + 16).map_or(0, |it| it.1);
            ardea_linux::memory::prefetch(self.bytes.as_ptr().wrapping_add(ahead));
            Self::at(&self.bytes, it.1)
        })
    }

    /// Orders the entries by hash and key, and keeps one for each key.
    pub(crate) fn sort(&mut self) {
        let key = |it: &(u64, usize)| Self::at(&self.bytes, it.1).key;
        self.index.sort_unstable_by_key(|it| it.0);
        for equals in self.index.chunk_by_mut(|one, other| one.0 == other.0) {
            equals.sort_unstable_by_key(|it| (key(it), std::cmp::Reverse(it.1)));
        }
        self.index.dedup_by(|one, other| one.0 == other.0 && key(one) == key(other));
    }
}
