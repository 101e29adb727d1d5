//! Brings state in memory to a checkpoint, and reads no more than it lacks.
//!
//! Each file's name has a number that is above the checkpoint before it and at most its own, and a merged file
//! has that of its newest part. So state that agrees with a checkpoint needs only the files with greater
//! numbers. If the first is one of those, it no longer tells which keys have gone, and all is read again.

use std::collections::VecDeque;
use std::path::Path;

use anyhow::{Context, Result, bail};
use ardea_plan::{Hashes, overlap};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::file::Reader;
use crate::{Alarm, Entry, State, StateFile, parse_file_name};

/// What is yet to be read. Its files are open, so they may be deleted meanwhile.
pub struct Load(VecDeque<Reader>);

impl<V: Default + Serialize + DeserializeOwned> State<V> {
    /// Whether nothing has changed since it was saved or loaded.
    pub fn is_saved(&self) -> bool {
        self.changes().0 == 0
    }

    /// Whether it has any of these hashes.
    pub fn has_any(&self, hashes: &[Hashes]) -> bool {
        self.held.iter().any(|held| hashes.iter().any(|&it| overlap(held.0, it).is_some()))
    }

    /// Takes over another saved state, of other hashes.
    pub fn absorb(&mut self, mut other: Self) {
        if other.changes().1 > self.changes().1 {
            std::mem::swap(self, &mut other);
        }
        self.held.extend(other.held);
        other.values.hand_over(|hash, key, value, soon| {
            self.values.prefetch(soon);
            self.values.restore(hash, key, Some(value));
        });
        for (own, other) in self.timers.iter_mut().zip(other.timers) {
            other.table.hand_over(|hash, key, due, _| own.restore(hash, key, Some(due)));
        }
    }

    /// Begins to bring a saved state to just these hashes, as a checkpoint's files have them. If one of
    /// those can't be opened, it stays as it was.
    pub fn begin(
        &mut self,
        wanted: &[Hashes],
        (checkpoint, files): (u64, &[StateFile]),
        folder: &Path,
    ) -> Result<Load> {
        let ranges = files.iter().map(|it| it.range).chain(self.held.iter().map(|it| it.0));
        let ranges = ranges.chain(wanted.iter().copied());
        let mut cuts =
            Vec::from_iter(ranges.flat_map(|[first, last]| [first.into(), u128::from(last) + 1]));
        cuts.sort_unstable();
        cuts.dedup();
        let (mut readers, mut stale) = (VecDeque::new(), Vec::new());
        let number = |file: &StateFile| parse_file_name(&file.name).map_or(u64::MAX, |it| it.0);
        for range in cuts.array_windows().map(|&[first, next]| [first as u64, (next - 1) as u64]) {
            let covers = |it: Hashes| overlap(it, range).is_some();
            let is_wanted = wanted.iter().any(|&it| covers(it));
            let mut files = files.iter().filter(|it| is_wanted && covers(it.range)).peekable();
            let (held, first) =
                (self.held.iter().find(|it| covers(it.0)), files.peek().map(|it| number(it)));
            let since = held
                .map(|it| it.1)
                .filter(|&it| first.is_some_and(|first| (first..=checkpoint).contains(&it)));
            stale.extend((held.is_some() && since.is_none()).then_some(range));
            for file in files.filter(|it| since.is_none_or(|since| number(it) > since)) {
                readers.push_back(Reader::unread(folder, &file.name, range)?);
            }
        }
        if !stale.is_empty() {
            let is_stale = |hash| {
                stale.get(stale.partition_point(|it| it[1] < hash)).is_some_and(|it| it[0] <= hash)
            };
            self.values.forget(is_stale);
            self.timers.iter_mut().for_each(|it| it.table.forget(is_stale));
        }
        self.held = wanted.iter().map(|&it| (it, checkpoint)).collect();
        Ok(Load(readers))
    }

    /// Reads a block, and says whether there may be more. `show` puts a key into words, for an error.
    pub fn load(
        &mut self,
        Load(readers): &mut Load,
        show: impl Fn(&[u8]) -> String,
    ) -> Result<bool> {
        let Some(reader) = readers.front_mut() else { return Ok(false) };
        let had_any = reader.scan(|Entry { hash, key, value, .. }, soon| {
            self.values.prefetch(soon);
            self.timers[Alarm::EventTime as usize].prefetch(soon);
            match *key {
                [0, ref key @ ..] => {
                    let advice = "whose new fields need an `Option` or `#[serde(default)]`";
                    let unfit = || {
                        format!(
                            "the saved state of {} doesn't fit the bolt's `State`, {advice}",
                            show(key)
                        )
                    };
                    self.values.restore(
                        hash,
                        key,
                        value.map(rmp_serde::from_slice).transpose().with_context(unfit)?,
                    );
                }
                [tag @ 1..=3, ref key @ ..] => {
                    let due = value.map(rmp_serde::from_slice).transpose()?;
                    self.timers[usize::from(tag) - 1].restore(hash, key, due);
                }
                _ => bail!("a checkpoint file holds an unknown kind of entry"),
            }
            Ok(())
        })?;
        readers.pop_front_if(|_| !had_any);
        Ok(true)
    }
}
