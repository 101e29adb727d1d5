//! A bolt's values and timers, to files and back.
//!
//! In a file, a key's first byte is 0 for a value and otherwise one more than its [`Alarm`]. Values
//! are MessagePack with the names of their fields, so fields can be added and reordered.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::file::{self, Reader};
use crate::{Changes, Entry, StateFile, Table, Timers};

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
        Self { values: Table::new(salt), timers: [(); 3].map(|()| Timers::new(salt)) }
    }

    /// Encodes what has changed since the last call, if anything. If that is most of the state, it
    /// encodes the whole, which spares a compaction, and says so.
    pub fn save(&mut self) -> Result<Option<(Changes, bool)>> {
        let timers = self.timers.iter().map(|it| (it.table.changes(), it.table.count()));
        let (changed, all) = timers
            .fold((self.values.changes(), self.values.count()), |sum, it| {
                (sum.0 + it.0, sum.1 + it.1)
            });
        if changed == 0 {
            return Ok(None);
        }
        let (mut changes, whole) = (Changes::default(), changed * 3 >= all * 2);
        save(&mut self.values, 0, whole, &mut changes).context("can't save the state of a key")?;
        for (tag, timers) in (1..).zip(&mut self.timers) {
            save(&mut timers.table, tag, whole, &mut changes)?;
        }
        Ok(Some((changes, whole)))
    }

    /// Reads files, oldest first. `show` puts a key into words, for an error.
    pub fn restore(
        &mut self,
        folder: &Path,
        files: &[StateFile],
        show: impl Fn(&[u8]) -> String,
    ) -> Result<()> {
        for file in files {
            Reader::open(folder, &file.name, file.range)?.scan(|Entry { hash, key, value, .. }, soon| {
                self.values.prefetch(soon);
                self.timers[Alarm::EventTime as usize].prefetch(soon);
                match *key {
                    [0, ref key @ ..] => {
                        let value = value.map(rmp_serde::from_slice).transpose().with_context(|| {
                            format!(
                                "the saved state of {} doesn't fit the bolt's `State`, whose new fields \
                                 need an `Option` or `#[serde(default)]`",
                                show(key)
                            )
                        })?;
                        self.values.restore(hash, key, value);
                    }
                    [tag @ 1..=3, ref key @ ..] => {
                        let due = value.map(rmp_serde::from_slice).transpose()?;
                        self.timers[usize::from(tag) - 1].restore(hash, key, due);
                    }
                    _ => bail!("`{}` holds an unknown kind of entry", file.name),
                }
                Ok(())
            })?;
        }
        Ok(())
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
