//! Counts tuples, by key or in all.

use anyhow::Result;
use ardea::encoding::{Emit, Encoder};
use ardea::{Bolt, Context, Record};
use ardea_transport::key;
use serde::{Deserialize, Serialize};

/// A bolt that emits each key's fields and then its count, when its input ends.
#[derive(Clone, Serialize, Deserialize)]
pub struct Count {
    /// The number of fields in the key. With none, the first instance counts everything.
    pub key_fields: usize,
    /// The number of fields that hold the count.
    pub values: usize,
}

/// A key and its count.
pub struct Counted<'a> {
    shape: &'a Count,
    key: &'a [u8],
    count: u64,
}

impl Emit for Counted<'_> {
    fn encode(&self, encoder: &mut Encoder<'_>) {
        encoder.raw(self.key);
        (0..self.shape.values).for_each(|_| encoder.unsigned(self.count));
    }

    fn hash_field(&self, position: usize, hash: u64) -> u64 {
        match position < self.shape.key_fields {
            true => key::hash_field(self.key, position, hash),
            false => key::hash_integer(self.count, hash),
        }
    }
}

impl Bolt for Count {
    type In<'a> = Record<'a>;
    type Out<'a> = Counted<'a>;
    type State = u64;

    #[inline(always)]
    fn execute(&mut self, _: Record, count: &mut u64, _: &mut Context<Self>) -> Result<()> {
        *count += 1;
        Ok(())
    }

    fn finish(&mut self, count: &mut u64, context: &mut Context<Self>) -> Result<()> {
        match context.encoded_key() {
            None if context.index() > 0 => Ok(()),
            key => {
                context.emit(Counted { shape: self, key: key.unwrap_or_default(), count: *count })
            }
        }
    }
}
