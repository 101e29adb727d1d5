//! A spout's pending tuples, each with the XOR of its tree's open edges.
//!
//! A root is the spout's ordinal plus one (16 bits), its incarnation (12) and a sequence number
//! (36). Its low bits are its slot, and numbers whose slot is taken are skipped, so there is no
//! hashing and no probing. An ack for an earlier incarnation or attempt matches nothing.

use ardea_transport::key::hash_integer;

/// The sweeps in one message timeout. A tuple fails less than one sweep late, and never early.
pub const SWEEPS: u32 = 4;
const SEQUENCE: u64 = (1 << 36) - 1;

/// The ordinal of the spout instance that a root belongs to.
#[inline(always)]
pub fn spout_of(root: u64) -> usize {
    (root >> 48) as usize - 1
}

struct Tree<Id> {
    root: std::num::NonZeroU64,
    edges: u64,
    /// The number of sweeps before it began.
    born: u64,
    id: Id,
}

pub struct Trees<Id> {
    slots: Vec<Option<Tree<Id>>>,
    len: usize,
    prefix: u64,
    sequence: u64,
    sweeps: u64,
}

impl<Id> Trees<Id> {
    pub fn new(ordinal: usize, incarnation: u32, attempt: u64) -> Self {
        let prefix = (ordinal as u64 + 1) << 48 | u64::from(incarnation & 0xfff) << 36;
        Self {
            slots: Vec::from([None]),
            len: 0,
            prefix,
            sequence: hash_integer(attempt, 0) & SEQUENCE >> 1,
            sweeps: 0,
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn slot(&mut self, root: u64) -> &mut Option<Tree<Id>> {
        let mask = self.slots.len() - 1;
        &mut self.slots[root as usize & mask]
    }

    /// The root for the next [`insert`](Self::insert).
    #[inline(always)]
    pub fn next_root(&mut self) -> u64 {
        if self.len * 2 >= self.slots.len() {
            self.grow();
        }
        loop {
            self.sequence = (self.sequence + 1) & SEQUENCE;
            if self.slot(self.sequence).is_none() {
                return self.prefix | self.sequence;
            }
        }
    }

    #[cold]
    fn grow(&mut self) {
        let larger = (0..self.slots.len() * 2).map(|_| None).collect();
        for tree in std::mem::replace(&mut self.slots, larger).into_iter().flatten() {
            let root = tree.root.get();
            *self.slot(root) = Some(tree);
        }
    }

    #[inline(always)]
    pub fn insert(&mut self, root: u64, edges: u64, id: Id) {
        let tree = Tree { root: root.try_into().expect("a root"), edges, born: self.sweeps, id };
        *self.slot(root) = Some(tree);
        self.len += 1;
    }

    /// Sets a root aside for a later tuple. It counts as its own first edge, and has no age until it is renewed.
    pub fn reserve(&mut self, id: Id) -> u64 {
        let root = self.next_root();
        self.insert(root, root, id);
        self.slot(root).iter_mut().for_each(|it| it.born = u64::MAX);
        root
    }

    /// Starts a tree's time again.
    pub fn renew(&mut self, root: u64) {
        let born = self.sweeps;
        self.slot(root).iter_mut().filter(|it| it.root.get() == root).for_each(|it| it.born = born);
    }

    /// Applies an ack's entry, and returns the id if that completes or fails the tree.
    #[inline(always)]
    pub fn apply(&mut self, root: u64, edges: u64) -> Option<Id> {
        let tree = self.slot(root).take_if(|tree| {
            if tree.root.get() != root {
                return false;
            }
            tree.edges ^= edges;
            tree.edges == 0 || edges == 0
        })?;
        self.len -= 1;
        Some(tree.id)
    }

    /// Counts a sweep, and removes the trees that have now seen more than `allowed`, oldest first.
    pub fn sweep(&mut self, allowed: u64) -> Vec<Id> {
        self.sweeps += 1;
        let expired = self.slots.iter_mut();
        let expired = expired
            .filter_map(|it| it.take_if(|tree| self.sweeps.saturating_sub(tree.born) > allowed));
        let mut expired: Vec<_> = expired.collect();
        expired.sort_unstable_by_key(|tree| tree.root);
        self.len -= expired.len();
        expired.into_iter().map(|tree| tree.id).collect()
    }
}
