//! Messages too large for a ring travel in fragments, last part first.
//!
//! In that order the fragment still in the ring while the message is processed is its start, which
//! is what a report of a crash should show.

use crate::{Encoder, Malformed, bytes};

/// The most bytes that one tuple may take when encoded.
pub const MAX_TUPLE: usize = 128 << 20;

/// A part of a message.
pub struct Fragment<'a> {
    /// The length of the whole message.
    pub total: usize,
    /// Where this part starts in it.
    pub offset: usize,
    /// The part.
    pub bytes: &'a [u8],
}

impl<'a> Fragment<'a> {
    const OVERHEAD: usize = 8;

    /// Cuts a message into fragments that encode to at most `max_body` bytes, in sending order.
    pub fn cut(message: &'a [u8], max_body: usize) -> impl Iterator<Item = Self> {
        let (total, size) = (message.len(), max_body - Self::OVERHEAD);
        let parts = message.chunks(size).enumerate().rev();
        parts.map(move |(index, bytes)| Self { total, offset: index * size, bytes })
    }

    /// Writes the body of its frame.
    pub fn encode(&self, encoder: &mut Encoder<'_>) {
        encoder.array_of((self.total as u32).to_le_bytes());
        encoder.array_of((self.offset as u32).to_le_bytes());
        encoder.raw(self.bytes);
    }

    /// Reads the body of its frame.
    pub fn decode(mut body: &'a [u8]) -> Result<Self, Malformed> {
        let mut number = || bytes::take(&mut body).map(|it| u32::from_le_bytes(it) as usize);
        let (total, offset) = number().zip(number()).ok_or(Malformed)?;
        let valid = total <= MAX_TUPLE && offset + body.len() <= total;
        valid.then_some(Self { total, offset, bytes: body }).ok_or(Malformed)
    }
}

/// Puts one channel's fragments together. A message that lost a part, because either end was
/// replaced halfway through it, is dropped.
#[derive(Default)]
pub struct Assembler {
    message: Vec<u8>,
    /// Everything from here on has arrived.
    filled_from: usize,
}

impl Assembler {
    /// Takes the next fragment, and returns the message that it completes.
    pub fn add(&mut self, fragment: &Fragment<'_>) -> Option<Vec<u8>> {
        let end = fragment.offset + fragment.bytes.len();
        if end == fragment.total {
            self.message = vec![0; fragment.total];
        } else if end != self.filled_from {
            return None;
        }
        self.message.get_mut(fragment.offset..end)?.copy_from_slice(fragment.bytes);
        self.filled_from = fragment.offset;
        (fragment.offset == 0).then(|| std::mem::take(&mut self.message))
    }
}
