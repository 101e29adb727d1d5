//! What travels in front of a tuple's values: the hash of its key, if the reader has keyed state,
//! or the roots of its trees, if the topology acks. State and acks never meet. Then comes
//! its event time, if it has one.
//!
//! A tuple's own id in those trees, its edge, doesn't travel. Both ends compute it from the ring
//! and the tuple's place in it.

use ardea_plan::{Guarantee, LogicalPlan};
use ardea_transport::{Encoder, Malformed, bytes};

use crate::Timestamp;

/// Mixes a sequence number into an edge id. Raw numbers would cancel each other under XOR.
#[inline(always)]
pub fn edge(salt: u64, sequence: u64) -> u64 {
    let fold = |value: u64, by: u64| {
        let product = u128::from(value) * u128::from(by);
        product as u64 ^ (product >> 64) as u64
    };
    fold(fold(salt ^ sequence, 0x9e37_79b9_7f4a_7c15), 0xd6e8_feb8_6659_fd93)
}

/// The trees that a tuple belongs to. There is nearly always one or none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Roots<Bytes> {
    /// 0, the only root, or the number of roots in `many`. Roots are above any such number.
    word: u64,
    many: Bytes,
}

impl Roots<&[u8]> {
    pub const NONE: Self = Self::one(0);

    #[inline(always)]
    pub const fn one(root: u64) -> Self {
        Self { word: root, many: &[] }
    }

    /// The only root or 0, unless there are several.
    #[inline(always)]
    pub fn single(&self) -> Option<u64> {
        self.many.is_empty().then_some(self.word)
    }

    pub fn to_owned(self) -> Roots<Vec<u8>> {
        Roots { word: self.word, many: self.many.to_vec() }
    }

    #[inline(always)]
    pub fn for_each(self, mut visit: impl FnMut(u64)) {
        if self.word >> 32 != 0 {
            visit(self.word);
        } else {
            self.many.as_chunks().0.iter().for_each(|&root| visit(u64::from_le_bytes(root)));
        }
    }
}

impl Roots<Vec<u8>> {
    /// Each root of any of these, once.
    pub fn union<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut roots = Vec::new();
        all.into_iter().for_each(|it| it.borrow().for_each(|root| roots.push(root)));
        roots.sort_unstable();
        roots.dedup();
        match roots[..] {
            [word] => Self { word, many: Vec::new() },
            _ => Self {
                word: roots.len() as u64,
                many: roots.iter().flat_map(|root| root.to_le_bytes()).collect(),
            },
        }
    }

    pub fn borrow(&self) -> Roots<&[u8]> {
        Roots { word: self.word, many: &self.many }
    }
}

/// Which parts the envelopes of a channel have.
#[derive(Clone, Copy)]
pub struct Shape {
    pub keyed: bool,
    pub tracked: bool,
    pub timed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Envelope<'a> {
    pub hash: u64,
    pub time: Timestamp,
    pub roots: Roots<&'a [u8]>,
}

impl Shape {
    pub fn of(plan: &LogicalPlan, reader: usize) -> Self {
        let (tracked, timed) = (plan.guarantee() == Guarantee::AtLeastOnce, plan.is_timed(reader));
        Self {
            keyed: plan.components[reader].stateful && plan.components[reader].is_keyed(),
            tracked,
            timed,
        }
    }

    #[inline(always)]
    pub fn write(self, Envelope { hash, time, roots }: Envelope<'_>, encoder: &mut Encoder<'_>) {
        if self.keyed {
            encoder.array_of(hash.to_le_bytes());
        } else if self.tracked {
            encoder.array_of(roots.word.to_le_bytes());
            if !roots.many.is_empty() {
                encoder.raw(roots.many);
            }
        }
        if self.timed {
            encoder.array_of(time.0.to_le_bytes());
        }
    }

    /// Takes the envelope off a message, which leaves its values.
    #[inline(always)]
    pub fn read<'a>(self, message: &mut &'a [u8]) -> Result<Envelope<'a>, Malformed> {
        let mut word = |present| match present {
            true => bytes::take(message).map(u64::from_le_bytes).ok_or(Malformed),
            false => Ok(0),
        };
        let (hash, mut roots) = (word(self.keyed)?, Roots::one(word(self.tracked)?));
        let time = if self.timed { Timestamp(word(true)? as i64) } else { Timestamp::MIN };
        if (1..1 << 32).contains(&roots.word) {
            roots.many = message.split_off(..8 * roots.word as usize).ok_or(Malformed)?;
        }
        Ok(Envelope { hash, time, roots })
    }
}
