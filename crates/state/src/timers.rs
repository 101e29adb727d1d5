//! Times at which keys are due. Each key has a set of them, and only its first is in the index.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::Table;

#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Due {
    /// Latest first.
    times: SmallVec<i64, 2>,
    /// Where the index has the key, which is no later than its first time.
    #[serde(skip)]
    indexed: i64,
}

/// The timers of one kind.
pub struct Timers {
    pub(crate) table: Table<Due>,
    /// The hashes of keys. Those that have moved or gone are passed over when their time comes.
    index: BTreeMap<i64, Vec<u64>>,
}

impl Timers {
    /// None yet.
    pub fn new(salt: u64) -> Self {
        Self { table: Table::new(salt), index: BTreeMap::new() }
    }

    /// As [`Table::prefetch`].
    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        self.table.prefetch(hash);
    }

    fn change<T>(
        &mut self,
        hash: u64,
        key: &[u8],
        change: impl FnOnce(&mut SmallVec<i64, 2>) -> T,
    ) -> T {
        let due = self.table.entry(hash, key);
        let (is_new, result) = (due.times.is_empty(), change(&mut due.times));
        match due.times.last() {
            None => drop(self.table.remove(hash, key)),
            Some(&first) if is_new || first < due.indexed => {
                due.indexed = first;
                self.index.entry(first).or_default().push(hash);
            }
            Some(_) => {}
        }
        result
    }

    /// Makes a key due at a time, unless it already is.
    pub fn set(&mut self, hash: u64, key: &[u8], time: i64) {
        self.change(hash, key, |times| {
            if let Err(at) = times.binary_search_by(|it| time.cmp(it)) {
                times.insert(at, time);
            }
        });
    }

    /// Undoes [`set`](Self::set).
    pub fn cancel(&mut self, hash: u64, key: &[u8], time: i64) {
        self.change(hash, key, |times| times.retain(|it| *it != time));
    }

    /// Moves a key's only time, unless that is later already, and returns what it was.
    pub fn postpone(&mut self, hash: u64, key: &[u8], time: i64) -> Option<i64> {
        self.change(hash, key, |times| {
            let old = times.pop();
            times.push(old.map_or(time, |old| old.max(time)));
            old
        })
    }

    /// No timer is earlier than this.
    #[inline]
    pub fn first(&self) -> Option<i64> {
        self.index.first_key_value().map(|it| *it.0)
    }

    /// Removes the first timer, if it is before a time. It returns its time and its hash, and
    /// leaves its key in `key`. `soon` hears of a hash whose turn is near.
    pub fn pop(
        &mut self,
        before: i64,
        key: &mut Vec<u8>,
        soon: impl Fn(u64),
    ) -> Option<(i64, u64)> {
        loop {
            let mut first = self.index.first_entry().filter(|it| *it.key() < before)?;
            let (time, hash) = (*first.key(), first.get_mut().pop().expect("a hash"));
            if let Some(&ahead) = first.get().iter().nth_back(8) {
                self.table.prefetch(ahead);
                soon(ahead);
            } else if first.get().is_empty() {
                first.remove();
            }
            let Some(found) = self.table.key_where(hash, |due| due.indexed == time) else {
                continue;
            };
            found.clone_into(key);
            let due = self.table.entry(hash, key);
            let fires = due.times.last() == Some(&time) && due.times.pop().is_some();
            if let Some(&next) = due.times.last() {
                due.indexed = next;
                self.index.entry(next).or_default().push(hash);
            } else {
                self.table.remove(hash, key);
            }
            if fires {
                return Some((time, hash));
            }
        }
    }

    pub(crate) fn restore(&mut self, hash: u64, key: &[u8], mut due: Option<Due>) {
        if let Some(Due { times, indexed }) = &mut due {
            *indexed = times.last().copied().unwrap_or_default();
            self.index.entry(*indexed).or_default().push(hash);
        }
        self.table.restore(hash, key, due);
    }
}
