//! Which instance owns which keys, or reads which partitions.
//!
//! A topology starts with its hashes in equal ranges, one for each instance. A rescale cuts them into
//! smaller buckets, and hands over only those that bring each instance to its share.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

/// The first and the last of some hashes.
pub type Hashes = [u64; 2];
/// Every hash.
pub const ALL_HASHES: Hashes = [0, u64::MAX];
/// With this many buckets for each instance, their shares differ by at most 3%.
const FINE: usize = 32;

/// Which of some equal ranges a hash is in.
#[inline]
pub fn key_owner(hash: u64, ranges: usize) -> usize {
    ((u128::from(hash) * ranges as u128) >> 64) as usize
}

/// One of those ranges.
pub fn key_range(index: usize, ranges: usize) -> Hashes {
    let first = |index: usize| ((index as u128) << 64).div_ceil(ranges as u128);
    [first(index) as u64, (first(index + 1) - 1) as u64]
}

/// What two ranges have in common.
pub fn overlap(one: Hashes, other: Hashes) -> Option<Hashes> {
    Some([one[0].max(other[0]), one[1].min(other[1])]).filter(|it| it[0] <= it[1])
}

/// The instance of each equal bucket of hashes, or of each group of partitions. It is empty until a rescale.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Runs", into = "Runs")]
pub struct Owners(pub Vec<u16>);

/// Each owner in turn, with how many in a row it has.
type Runs = Vec<(u16, usize)>;

impl From<Runs> for Owners {
    fn from(runs: Runs) -> Self {
        Self(
            runs.into_iter().flat_map(|(owner, count)| std::iter::repeat_n(owner, count)).collect(),
        )
    }
}

impl From<Owners> for Runs {
    fn from(owners: Owners) -> Self {
        owners.0.chunk_by(u16::eq).map(|it| (it[0], it.len())).collect()
    }
}

impl Owners {
    /// The instance that reads a group of partitions.
    pub fn reader(&self, group: usize, parallelism: usize) -> usize {
        self.0.get(group).map_or(group % parallelism, |&it| it.into())
    }

    /// The owner of each bucket of hashes.
    pub fn buckets(&self, parallelism: usize) -> Vec<u16> {
        if self.0.is_empty() { (0..parallelism as u16).collect() } else { self.0.clone() }
    }

    /// Every range of hashes in order, with its owner.
    pub fn ranges(&self, parallelism: usize) -> Vec<(Hashes, usize)> {
        let (buckets, mut next) = (self.buckets(parallelism), 0);
        let range = |run: &[u16]| {
            next += run.len();
            let [first, last] = [next - run.len(), next - 1].map(|it| key_range(it, buckets.len()));
            ([first[0], last[1]], run[0].into())
        };
        buckets.chunk_by(u16::eq).map(range).collect()
    }

    /// The owners of hashes at another parallelism.
    #[must_use]
    pub fn rescaled(&self, from: usize, to: usize) -> Self {
        let buckets = self.buckets(from);
        let most = (FINE * to).div_ceil(buckets.len());
        let parts = (1..most).find(|it| (it * buckets.len()).is_multiple_of(to)).unwrap_or(most);
        Self(buckets.into_iter().flat_map(|it| std::iter::repeat_n(it, parts)).collect()).shared(to)
    }

    /// Gives each of some instances an even share, with as few changes as will do.
    #[must_use]
    pub fn shared(mut self, parallelism: usize) -> Self {
        let (mut owned, all) = (vec![0; parallelism], self.0.len());
        self.0
            .iter()
            .for_each(|&it| owned.get_mut(usize::from(it)).into_iter().for_each(|it| *it += 1));
        let mut fullest = Vec::from_iter(0..parallelism);
        fullest.sort_by_key(|&it| Reverse(owned[it]));
        let mut room = vec![all / parallelism; parallelism];
        fullest[..all % parallelism].iter().for_each(|&it| room[it] += 1);
        let stays = |owner: u16, room: &mut [usize]| {
            room.get_mut(usize::from(owner)).filter(|it| **it > 0).map(|it| *it -= 1).is_some()
        };
        let free = Vec::from_iter(self.0.iter_mut().filter(|it| !stays(**it, &mut room)));
        let takers = (0..).zip(room).flat_map(|(index, room)| std::iter::repeat_n(index, room));
        free.into_iter().zip(takers).for_each(|(owner, taker)| *owner = taker);
        self
    }
}

impl crate::Component {
    /// The hashes of one instance's state. State that has no key is at any.
    pub fn hashes_of(&self, index: usize) -> Vec<Hashes> {
        if !self.is_keyed() {
            return vec![ALL_HASHES];
        }
        let ranges = self.owners.ranges(self.parallelism).into_iter();
        ranges.filter(|it| it.1 == index).map(|it| it.0).collect()
    }
}
