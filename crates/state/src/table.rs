//! A hash table whose next cache miss is known in advance.
//!
//! Tuples carry their key's hash, so the instance can prefetch the slots of tuples that it has yet
//! to read. That pays only if a lookup touches one cache line: hence open addressing, with the
//! value and any short key in the slot itself.
//!
//! It also knows what has changed since it was last saved, at no cost for a key that already has.

use std::num::NonZeroU64;
use std::ops::{Index, IndexMut};

use ardea_linux::memory::{prefer_huge_pages, prefetch};
use ardea_transport::bytes;

use crate::Changes;

/// Values by key. Each call takes the key's bytes and their hash.
pub struct Table<V> {
    slots: Slots<V>,
    len: usize,
    /// Orders the slots differently in each table. Keys that leave one table in slot order would
    /// otherwise pile up in the next, in quadratic time.
    multiplier: u64,
    shift: u32,
    /// The keys that don't fit in a slot, back to back.
    long_keys: Vec<u8>,
    /// How many of those bytes belong to removed keys.
    garbage: usize,
    /// The hashes of the changed keys, until there are so many that a walk finds them sooner.
    changed: Option<Vec<u64>>,
    /// The saved keys that have been removed.
    pub(crate) removed: Changes,
}

/// Slots come in pairs, which share a cache line if the value is a number. A key's home is a pair,
/// and nine keys in ten are found there with no branch that could be guessed wrongly.
struct Slots<V>(Vec<Pair<V>>);

#[repr(align(64))]
struct Pair<V>([Option<Slot<V>>; 2]);

impl<V> Slots<V> {
    fn len(&self) -> usize {
        self.0.len() * 2
    }
}

impl<V> Index<usize> for Slots<V> {
    type Output = Option<Slot<V>>;

    fn index(&self, index: usize) -> &Self::Output {
        &self.0[index / 2].0[index % 2]
    }
}

impl<V> IndexMut<usize> for Slots<V> {
    fn index_mut(&mut self, index: usize) -> &mut Self::Output {
        &mut self.0[index / 2].0[index % 2]
    }
}

struct Slot<V> {
    /// With the bit [`UNSAVED`] cleared once the key is in a file.
    hash: NonZeroU64,
    key: Key,
    value: V,
}

/// Up to 15 bytes and then their number, or else a range of `long_keys` and then [`Key::LONG`].
/// The last byte also has the bit [`Key::CHANGED`].
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key([u8; 16]);

impl Key {
    const LONG: u8 = 0x80;
    const CHANGED: u8 = 0x40;

    #[inline(always)]
    fn changed(self) -> Self {
        Self((u128::from_le_bytes(self.0) | u128::from(Self::CHANGED) << 120).to_le_bytes())
    }

    fn is_changed(&self) -> bool {
        self.0[15] & Self::CHANGED != 0
    }

    #[inline(always)]
    fn short(key: &[u8]) -> Option<Self> {
        Some(Self((bytes::short(key)? | (key.len() as u128) << 120).to_le_bytes()))
    }

    fn long(key: &[u8], long_keys: &mut Vec<u8>) -> Self {
        let range = long_keys.len() as u128 | (key.len() as u128) << 64;
        long_keys.extend_from_slice(key);
        Self((range | u128::from(Self::LONG) << 120).to_le_bytes())
    }

    fn is_long(&self) -> bool {
        self.0[15] & Self::LONG != 0
    }

    #[inline]
    fn bytes<'a>(&'a self, long_keys: &'a [u8]) -> &'a [u8] {
        if !self.is_long() {
            return &self.0[..usize::from(self.0[15] & 15)];
        }
        let range = u128::from_le_bytes(self.0);
        &long_keys[range as u64 as usize..][..(range >> 64) as u32 as usize]
    }
}

const UNSAVED: u64 = 2;

#[inline(always)]
fn stored(hash: u64) -> NonZeroU64 {
    NonZeroU64::MIN | UNSAVED | hash
}

impl<V: Default> Table<V> {
    /// An empty table. Tables that feed each other need different salts.
    pub fn new(salt: u64) -> Self {
        let multiplier = ardea_transport::key::hash_integer(salt, 0) | 1;
        let mut table = Self {
            slots: Slots(Vec::new()),
            len: 0,
            multiplier,
            shift: 0,
            long_keys: Vec::new(),
            garbage: 0,
            changed: Some(Vec::new()),
            removed: Changes::default(),
        };
        table.resize(16);
        table
    }

    #[inline(always)]
    fn pair(&self, hash: NonZeroU64) -> usize {
        ((hash.get() | UNSAVED).wrapping_mul(self.multiplier) >> self.shift) as usize
    }

    fn home(&self, hash: NonZeroU64) -> usize {
        self.pair(hash) * 2
    }

    #[inline(always)]
    fn next(&self, index: usize) -> usize {
        (index + 1) & (self.slots.len() - 1)
    }

    /// Starts loading the slot that a later call with this hash will need.
    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        let pair = self.slots.0.as_ptr().wrapping_add(self.pair(stored(hash)));
        (0..size_of::<Pair<V>>().min(256))
            .step_by(64)
            .for_each(|it| prefetch(pair.wrapping_byte_add(it)));
    }

    /// The slot that holds a key, or else the empty one where it would go.
    #[inline(always)]
    fn find(&self, hash: NonZeroU64, key: &[u8]) -> usize {
        match Key::short(key) {
            Some(short) => self.probe(hash, |slot| slot.key.changed() == short.changed()),
            None => self.probe(hash, |slot| {
                slot.hash | UNSAVED == hash && slot.key.bytes(&self.long_keys) == key
            }),
        }
    }

    #[inline(always)]
    fn probe(&self, hash: NonZeroU64, matches: impl Fn(&Slot<V>) -> bool) -> usize {
        let mut index = self.home(hash);
        while self.slots[index].as_ref().is_some_and(|slot| !matches(slot)) {
            index = self.next(index);
        }
        index
    }

    /// A key's value, which starts as the default. It counts as changed.
    #[inline(always)]
    pub fn entry(&mut self, hash: u64, key: &[u8]) -> &mut V {
        let (hash, pair) = (stored(hash), self.pair(stored(hash)));
        let Pair(slots) = &self.slots.0[pair];
        let side =
            usize::from(slots[1].as_ref().map_or(0, |it| it.hash.get()) | UNSAVED == hash.get());
        if let (Some(slot), Some(short)) = (&slots[side], Key::short(key))
            && slot.key == short.changed()
        {
            return &mut self.slots.0[pair].0[side].as_mut().expect("a filled slot").value;
        }
        self.search(hash, key)
    }

    #[inline(never)]
    fn search(&mut self, hash: NonZeroU64, key: &[u8]) -> &mut V {
        let (index, most) = (self.find_or_insert(hash, key), self.slots.len() / 8);
        let slot = self.slots[index].as_mut().expect("a filled slot");
        if !slot.key.is_changed() {
            slot.key = slot.key.changed();
            self.changed.take_if(|it| it.len() > most);
            self.changed.iter_mut().for_each(|it| it.push(hash.get()));
        }
        &mut slot.value
    }

    #[inline(always)]
    fn find_or_insert(&mut self, hash: NonZeroU64, key: &[u8]) -> usize {
        let index = self.find(hash, key);
        if self.slots[index].is_some() { index } else { self.insert(hash, key) }
    }

    /// The first key with this hash whose value is wanted.
    pub(crate) fn key_where(&self, hash: u64, is_wanted: impl Fn(&V) -> bool) -> Option<&[u8]> {
        let hash = stored(hash);
        let index = self.probe(hash, |it| it.hash | UNSAVED == hash && is_wanted(&it.value));
        self.slots[index].as_ref().map(|slot| slot.key.bytes(&self.long_keys))
    }

    /// The number of its keys.
    pub fn count(&self) -> usize {
        self.len
    }

    #[inline(never)]
    fn insert(&mut self, hash: NonZeroU64, key: &[u8]) -> usize {
        if self.len >= self.slots.len() / 4 * 3 {
            self.resize(self.slots.len() * 2);
        }
        let key = Key::short(key).unwrap_or_else(|| Key::long(key, &mut self.long_keys));
        let index = self.probe(hash, |_| false);
        self.slots[index] = Some(Slot { hash, key, value: V::default() });
        self.len += 1;
        index
    }

    fn resize(&mut self, capacity: usize) {
        let mut pairs = Vec::with_capacity(capacity / 2);
        prefer_huge_pages(pairs.spare_capacity_mut());
        pairs.resize_with(capacity / 2, || Pair([None, None]));
        self.shift = 64 - pairs.len().ilog2();
        let old = std::mem::replace(&mut self.slots.0, pairs);
        for slot in old.into_iter().flat_map(|pair| pair.0).flatten() {
            let index = self.probe(slot.hash, |_| false);
            self.slots[index] = Some(slot);
        }
    }

    /// Forgets a key, and returns its value.
    pub fn remove(&mut self, hash: u64, key: &[u8]) -> Option<V> {
        let value = self.remove_at(self.find(stored(hash), key));
        self.tidy();
        value
    }

    /// Empties a slot, and moves later ones back so that no probe stops short of its key.
    fn remove_at(&mut self, mut hole: usize) -> Option<V> {
        let removed = self.slots[hole].take()?;
        self.len -= 1;
        if removed.hash.get() & UNSAVED == 0 {
            self.removed
                .remove(stored(removed.hash.get()).get(), removed.key.bytes(&self.long_keys));
        }
        if removed.key.is_long() {
            self.garbage += removed.key.bytes(&self.long_keys).len();
        }
        let (mask, mut index) = (self.slots.len() - 1, self.next(hole));
        while let Some(slot) = &self.slots[index] {
            if index.wrapping_sub(self.home(slot.hash)) & mask >= index.wrapping_sub(hole) & mask {
                self.slots[hole] = self.slots[index].take();
                hole = index;
            }
            index = self.next(index);
        }
        Some(removed.value)
    }

    /// Gives back the memory of removed keys, once there is enough of it to pay for the walk.
    fn tidy(&mut self) {
        if self.slots.len() > 1024 && self.len < self.slots.len() / 16 {
            self.resize((self.len * 4).next_power_of_two().max(1024));
        }
        if self.garbage > self.long_keys.len() / 2 + self.slots.len() {
            let old = std::mem::take(&mut self.long_keys);
            let slots = self.slots.0.iter_mut().flat_map(|pair| &mut pair.0).flatten();
            for slot in slots.filter(|slot| slot.key.is_long()) {
                let moved = Key::long(slot.key.bytes(&old), &mut self.long_keys);
                slot.key = if slot.key.is_changed() { moved.changed() } else { moved };
            }
            self.garbage = 0;
        }
    }

    /// Visits each key once, and keeps those for which `visit` returns true. All count as changed.
    pub fn try_retain<E>(
        &mut self,
        mut visit: impl FnMut(u64, &[u8], &mut V) -> Result<bool, E>,
    ) -> Result<(), E> {
        // Nothing moves back across an empty slot, so a walk from one meets no key twice.
        let start = (0..self.slots.len())
            .find(|&index| self.slots[index].is_none())
            .expect("an empty slot");
        let mut index = self.next(start);
        self.changed = None;
        while index != start {
            let keep = match &mut self.slots[index] {
                Some(slot) => {
                    slot.key = slot.key.changed();
                    visit(
                        stored(slot.hash.get()).get(),
                        slot.key.bytes(&self.long_keys),
                        &mut slot.value,
                    )?
                }
                None => true,
            };
            if keep {
                index = self.next(index)
            } else {
                self.remove_at(index);
            }
        }
        self.tidy();
        Ok(())
    }

    /// Takes out every key of a table that is never saved. It keeps room for as many again.
    pub fn drain<E>(&mut self, mut visit: impl FnMut(&[u8], V) -> Result<(), E>) -> Result<(), E> {
        if self.len == 0 {
            return Ok(());
        }
        let slots = self.slots.0.iter_mut().flat_map(|pair| &mut pair.0);
        slots
            .filter_map(Option::take)
            .try_for_each(|it| visit(it.key.bytes(&self.long_keys), it.value))?;
        if self.len < self.slots.len() / 16 {
            self.resize((self.len * 4).next_power_of_two().max(16));
        }
        (self.len, self.garbage, self.changed) = (0, 0, None);
        self.long_keys.clear();
        Ok(())
    }

    /// The positions of the changed keys, or of all, in order.
    fn select(&self, all: bool) -> Vec<usize> {
        let is_wanted =
            |&at: &usize| self.slots[at].as_ref().is_some_and(|it| all || it.key.is_changed());
        let (false, Some(hashes)) = (all, &self.changed) else {
            return (0..self.slots.len()).filter(is_wanted).collect();
        };
        let mut found = Vec::with_capacity(hashes.len());
        for (at, &hash) in hashes.iter().enumerate() {
            hashes.get(at + 16).into_iter().for_each(|&ahead| self.prefetch(ahead));
            let run =
                std::iter::successors(Some(self.home(stored(hash))), |&it| Some(self.next(it)));
            found.extend(run.take_while(|&it| self.slots[it].is_some()).filter(is_wanted));
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    /// Visits each key that has changed since the last [`save`](Self::save).
    pub fn for_each_changed<E>(
        &self,
        mut visit: impl FnMut(u64, &[u8], &V) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut slots = self.select(false).into_iter().filter_map(|at| self.slots[at].as_ref());
        slots.try_for_each(|it| {
            visit(stored(it.hash.get()).get(), it.key.bytes(&self.long_keys), &it.value)
        })
    }

    /// At least the number of keys that have changed or gone since the last [`save`](Self::save).
    pub(crate) fn changes(&self) -> usize {
        let slots = self.slots.0.iter().flat_map(|pair| &pair.0).flatten();
        let walk = || slots.filter(|slot| slot.key.is_changed()).count();
        self.changed.as_ref().map_or_else(walk, Vec::len) + self.removed.count()
    }

    /// Visits the changed keys, or all. They then count as saved.
    pub(crate) fn save<E>(
        &mut self,
        all: bool,
        mut visit: impl FnMut(u64, &[u8], &V) -> Result<(), E>,
    ) -> Result<(), E> {
        for index in self.select(all) {
            let slot = self.slots[index].as_mut().expect("a filled slot");
            visit(stored(slot.hash.get()).get(), slot.key.bytes(&self.long_keys), &slot.value)?;
            slot.key.0[15] &= !Key::CHANGED;
            slot.hash = NonZeroU64::MIN | slot.hash.get() & !UNSAVED;
        }
        self.changed = Some(Vec::new());
        Ok(())
    }

    /// Drops the keys of some hashes from a saved table, which stays saved.
    pub(crate) fn forget(&mut self, is_doomed: impl Fn(u64) -> bool) {
        let mut index = 0;
        while index < self.slots.len() {
            match self.slots[index].as_mut().filter(|it| is_doomed(stored(it.hash.get()).get())) {
                Some(slot) => {
                    slot.hash = stored(slot.hash.get());
                    self.remove_at(index);
                }
                None => index += 1,
            }
        }
        self.tidy();
    }

    /// Gives up each key with its value, and with the hash of one whose turn is near.
    pub(crate) fn hand_over(mut self, mut take: impl FnMut(u64, &[u8], V, u64)) {
        for index in 0..self.slots.len() {
            let soon = self.slots[self.next(index + 32)].as_ref().map_or(0, |it| it.hash.get());
            if let Some(Slot { hash, key, value }) = self.slots[index].take() {
                take(stored(hash.get()).get(), key.bytes(&self.long_keys), value, soon);
            }
        }
    }

    /// Puts back what a file holds for a key.
    pub(crate) fn restore(&mut self, hash: u64, key: &[u8], value: Option<V>) {
        let index = self.find_or_insert(stored(hash), key);
        let slot = self.slots[index].as_mut().expect("a filled slot");
        slot.hash = stored(hash);
        match value {
            Some(value) => (slot.hash, slot.value) = (NonZeroU64::MIN | hash & !UNSAVED, value),
            None => drop(self.remove_at(index)),
        }
    }
}
