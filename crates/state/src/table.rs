//! A hash table whose next cache miss is known in advance.
//!
//! Tuples carry their key's hash, so the instance can prefetch the slots of tuples that it has yet
//! to read. That pays only if a lookup touches one cache line: hence open addressing, with the
//! value and any short key in the slot itself.

use std::num::NonZeroU64;
use std::ops::{Index, IndexMut};

use ardea_linux::memory::{prefer_huge_pages, prefetch};
use ardea_transport::bytes;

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
    hash: NonZeroU64,
    key: Key,
    value: V,
}

/// Up to 15 bytes and then their number, or else a range of `long_keys` and then [`Key::LONG`].
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key([u8; 16]);

impl Key {
    const LONG: u8 = 0xff;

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
        self.0[15] == Self::LONG
    }

    #[inline]
    fn bytes<'a>(&'a self, long_keys: &'a [u8]) -> &'a [u8] {
        if !self.is_long() {
            return &self.0[..self.0[15].into()];
        }
        let range = u128::from_le_bytes(self.0);
        &long_keys[range as u64 as usize..][..(range >> 64) as u32 as usize]
    }
}

#[inline(always)]
fn stored(hash: u64) -> NonZeroU64 {
    NonZeroU64::MIN | hash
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
        };
        table.resize(16);
        table
    }

    #[inline(always)]
    fn pair(&self, hash: NonZeroU64) -> usize {
        (hash.get().wrapping_mul(self.multiplier) >> self.shift) as usize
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
        prefetch(self.slots.0.as_ptr().wrapping_add(self.pair(stored(hash))));
    }

    /// The slot that holds a key, or else the empty one where it would go.
    #[inline(always)]
    fn find(&self, hash: NonZeroU64, key: &[u8]) -> usize {
        match Key::short(key) {
            Some(short) => self.probe(hash, |slot| slot.key == short),
            None => {
                self.probe(hash, |slot| slot.hash == hash && slot.key.bytes(&self.long_keys) == key)
            }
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

    /// A key's value, which starts as the default.
    #[inline(always)]
    pub fn entry(&mut self, hash: u64, key: &[u8]) -> &mut V {
        let (hash, pair) = (stored(hash), self.pair(stored(hash)));
        let Pair(slots) = &self.slots.0[pair];
        let side = usize::from(slots[1].as_ref().map(|slot| slot.hash) == Some(hash));
        if let (Some(slot), Some(short)) = (&slots[side], Key::short(key))
            && slot.key == short
        {
            return &mut self.slots.0[pair].0[side].as_mut().expect("a filled slot").value;
        }
        self.search(hash, key)
    }

    #[inline(never)]
    fn search(&mut self, hash: NonZeroU64, key: &[u8]) -> &mut V {
        let mut index = self.find(hash, key);
        if self.slots[index].is_none() {
            index = self.insert(hash, key);
        }
        &mut self.slots[index].as_mut().expect("a filled slot").value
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

    /// Forgets a key.
    pub fn remove(&mut self, hash: u64, key: &[u8]) {
        self.remove_at(self.find(stored(hash), key));
        self.tidy();
    }

    /// Empties a slot, and moves later ones back so that no probe stops short of its key.
    fn remove_at(&mut self, mut hole: usize) {
        let Some(removed) = self.slots[hole].take() else { return };
        self.len -= 1;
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
                slot.key = Key::long(slot.key.bytes(&old), &mut self.long_keys);
            }
            self.garbage = 0;
        }
    }

    /// Visits each key once, and keeps those for which `visit` returns true.
    pub fn try_retain<E>(
        &mut self,
        mut visit: impl FnMut(&[u8], &mut V) -> Result<bool, E>,
    ) -> Result<(), E> {
        // Nothing moves back across an empty slot, so a walk from one meets no key twice.
        let start = (0..self.slots.len())
            .find(|&index| self.slots[index].is_none())
            .expect("an empty slot");
        let mut index = self.next(start);
        while index != start {
            let keep = match &mut self.slots[index] {
                Some(slot) => visit(slot.key.bytes(&self.long_keys), &mut slot.value)?,
                None => true,
            };
            if keep { index = self.next(index) } else { self.remove_at(index) }
        }
        self.tidy();
        Ok(())
    }
}
