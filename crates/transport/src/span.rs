//! Bytes that know what follows them.
//!
//! Most keys and words are short, and of a length that no branch predictor can guess. With sixteen
//! readable bytes from its start, a short value is loaded, compared or checked without a branch.
#![allow(unsafe_code)]

/// The first `len` bytes of a longer buffer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span<'a> {
    padded: &'a [u8],
    len: usize,
}

/// `MASKS[n]` keeps the first `n` bytes.
static MASKS: [u128; 17] = {
    let mut masks = [u128::MAX; 17];
    let mut len = 0;
    while len < 16 {
        masks[len] = (1 << (8 * len)) - 1;
        len += 1;
    }
    masks
};

impl<'a> Span<'a> {
    /// All of `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { padded: bytes, len: bytes.len() }
    }

    /// The bytes, without what follows them.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        // SAFETY: `new` and `take` keep `len` within `padded`.
        unsafe { self.padded.get_unchecked(..self.len) }
    }

    /// Removes the first `len` bytes and returns them, if there are that many.
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<Self> {
        let (front, rest) = (Self { padded: self.padded, len }, self.len.checked_sub(len)?);
        // SAFETY: `len` is within `self.len`, which is within `padded`.
        *self = Self { padded: unsafe { self.padded.get_unchecked(len..) }, len: rest };
        Some(front)
    }

    /// Removes the first `N` bytes and returns them, if there are that many.
    #[inline]
    pub fn take_array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.bytes().try_into().ok()
    }

    /// The first sixteen bytes as a little-endian number, with zeros past the end.
    #[inline]
    pub fn head(self) -> u128 {
        match self.padded.first_chunk() {
            Some(&chunk) => u128::from_le_bytes(chunk) & MASKS[self.len.min(16)],
            None => self.bytes().iter().rev().fold(0, |head, &byte| head << 8 | u128::from(byte)),
        }
    }

    /// The bytes as text, if they are UTF-8.
    #[inline]
    pub fn text(self) -> Option<&'a str> {
        let bytes = self.bytes();
        let all = match bytes.last_chunk() {
            None => self.head(),
            Some(&last) => {
                let chunks = bytes.as_chunks().0.iter();
                chunks.fold(u128::from_le_bytes(last), |all, &it| all | u128::from_le_bytes(it))
            }
        };
        if all & u128::from_le_bytes([0x80; 16]) == 0 {
            // SAFETY: no byte has its high bit set, so this is ASCII.
            return Some(unsafe { str::from_utf8_unchecked(bytes) });
        }
        str::from_utf8(bytes).ok()
    }
}
