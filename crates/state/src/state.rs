//! A bolt's values and timers, to files and back.
//!
//! In a file, a key's first byte is 0 for a value and otherwise one more than its [`Alarm`]. Values
//! are MessagePack with the names of their fields, so fields can be added and reordered.

use std::path::Path;

use anyhow::{Context, Result};
use ardea_plan::Hashes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Changes, Entry, StateFile, Table, Timers, file};

/// The kinds of timer.
#[derive(Clone, Copy, PartialEq)]
pub enum Alarm {
    /// Due when the watermark has passed it.
    EventTime,
    /// Due when the clock has.
    Clock,
    /// When a value is forgotten.
    Expiry,
}

/// All that the engine holds for one instance.
pub struct State<V> {
    /// A value for each key. State that isn't keyed has the empty key, with the hash 0.
    pub values: Table<V>,
    /// By [`Alarm`].
    pub timers: [Timers; 3],
    /// The hashes that it has, each with the checkpoint at which it last agreed with their files.
    pub(crate) held: Vec<(Hashes, u64)>,
}

fn save<V: Default + Serialize>(
    table: &mut Table<V>,
    tag: u8,
    whole: bool,
    changes: &mut Changes,
) -> Result<()> {
    for Entry { hash, key, .. } in std::mem::take(&mut table.removed).entries().filter(|_| !whole) {
        changes.begin(hash, &[&[tag], key]);
    }
    table.save(whole, |hash, key, value| {
        changes.put(hash, &[&[tag], key], |bytes| Ok(rmp_serde::encode::write_named(bytes, value)?))
    })
}

impl<V: Default + Serialize + DeserializeOwned> State<V> {
    /// No state. Tables that feed each other need different salts.
    pub fn new(salt: u64) -> Self {
        Self {
            values: Table::new(salt),
            timers: [(); 3].map(|()| Timers::new(salt)),
            held: Vec::new(),
        }
    }

    /// How many entries have changed since it was saved, and how many it has.
    pub(crate) fn changes(&self) -> (usize, usize) {
        let timers = self.timers.iter().map(|it| (it.table.changes(), it.table.count()));
        timers.fold((self.values.changes(), self.values.count()), |sum, it| {
            (sum.0 + it.0, sum.1 + it.1)
        })
    }

    /// Encodes for a checkpoint what has changed since the last, if anything. If that is most of the state, it
    /// encodes the whole, which spares a compaction, and says so.
    pub fn save(&mut self, checkpoint: u64) -> Result<Option<(Changes, bool)>> {
        let (changed @ 1.., all) = self.changes() else { return Ok(None) };
        self.held.iter_mut().for_each(|it| it.1 = checkpoint);
        let (mut changes, whole) = (Changes::default(), changed * 3 >= all * 2);
        save(&mut self.values, 0, whole, &mut changes).context("can't save the state of a key")?;
        for (tag, timers) in (1..).zip(&mut self.timers) {
            save(&mut timers.table, tag, whole, &mut changes)?;
        }
        Ok(Some((changes, whole)))
    }
}

/// Visits each key in an instance's files, with its value, both still encoded.
pub fn for_each_value(
    folder: &Path,
    files: &[StateFile],
    mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<()> {
    file::merge(folder, files, |entry| match (entry.key, entry.value) {
        ([0, key @ ..], Some(value)) => visit(key, value),
        _ => Ok(()),
    })
}
