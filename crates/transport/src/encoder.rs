//! Writes MessagePack straight into a ring, always in its shortest form.

use std::io;

use crate::bytes;

/// Writes values into a fixed buffer. Past its end it only counts, so one failed try tells the
/// caller how much room is needed.
pub struct Encoder<'a> {
    room: &'a mut [u8],
    len: usize,
}

impl Encoder<'_> {
    /// Runs `encode` on `room`, and returns the length that it wrote or would have written.
    #[inline(always)]
    pub fn fill(room: &mut [u8], encode: impl FnOnce(&mut Encoder<'_>)) -> usize {
        let mut encoder = Encoder { room, len: 0 };
        encode(&mut encoder);
        encoder.len
    }

    /// Appends what `encode` writes to a vector.
    #[inline]
    pub fn append(bytes: &mut Vec<u8>, encode: impl Fn(&mut Encoder<'_>)) {
        let (start, mut room) = (bytes.len(), 256);
        loop {
            bytes.resize(start + room, 0);
            let len = Self::fill(&mut bytes[start..], &encode);
            if len <= room {
                return bytes.truncate(start + len);
            }
            room = len;
        }
    }

    #[inline(always)]
    fn claim(&mut self, len: usize) -> Option<&mut [u8]> {
        let start = self.len;
        self.len += len;
        self.room.get_mut(start..self.len)
    }

    /// The next `N` bytes, of which only a part may then be counted as written.
    #[inline(always)]
    fn spare<const N: usize>(&mut self) -> Option<&mut [u8; N]> {
        self.room.get_mut(self.len..)?.first_chunk_mut()
    }

    /// Bytes as they are, of a length known to the compiler.
    #[inline(always)]
    pub fn array_of<const N: usize>(&mut self, bytes: [u8; N]) {
        if let Some(target) = self.claim(N) {
            target.copy_from_slice(&bytes);
        }
    }

    /// Bytes as they are.
    #[inline(always)]
    pub fn raw(&mut self, bytes: &[u8]) {
        if let Some(short) = bytes::short(bytes)
            && let Some(target) = self.spare()
        {
            *target = short.to_le_bytes();
            self.len += bytes.len();
        } else if let Some(target) = self.claim(bytes.len()) {
            target.copy_from_slice(bytes);
        }
    }

    /// The absence of a value.
    #[inline]
    pub fn nil(&mut self) {
        self.array_of([0xc0]);
    }

    /// True or false.
    #[inline]
    pub fn boolean(&mut self, value: bool) {
        self.array_of([0xc2 + u8::from(value)]);
    }

    /// A whole number that isn't negative.
    #[inline]
    pub fn unsigned(&mut self, value: u64) {
        match value {
            0..0x80 => self.array_of([value as u8]),
            0x80..0x100 => self.array_of([0xcc, value as u8]),
            0x100..0x1_0000 => self.tagged(0xcd, (value as u16).to_be_bytes()),
            0x1_0000..0x1_0000_0000 => self.tagged(0xce, (value as u32).to_be_bytes()),
            _ => self.tagged(0xcf, value.to_be_bytes()),
        }
    }

    /// A whole number.
    #[inline]
    pub fn signed(&mut self, value: i64) {
        match value {
            0.. => self.unsigned(value as u64),
            -32..0 => self.array_of([value as u8]),
            -0x80..-32 => self.array_of([0xd0, value as u8]),
            -0x8000..-0x80 => self.tagged(0xd1, (value as i16).to_be_bytes()),
            -0x8000_0000..-0x8000 => self.tagged(0xd2, (value as i32).to_be_bytes()),
            _ => self.tagged(0xd3, value.to_be_bytes()),
        }
    }

    /// A floating-point number.
    #[inline]
    pub fn float(&mut self, value: f64) {
        self.tagged(0xcb, value.to_be_bytes());
    }

    /// A number as JSON writes it, which is kept exactly. One too long for any use becomes text.
    #[inline]
    pub fn decimal(&mut self, digits: &str) {
        match digits.len() {
            len @ 0..0x100 => self.array_of([0xc7, len as u8, 1]),
            len @ 0x100..0x1_0000 => self.array_of([0xc8, (len >> 8) as u8, len as u8, 1]),
            _ => return self.text(digits),
        }
        self.raw(digits.as_bytes());
    }

    /// Text.
    #[inline(always)]
    pub fn text(&mut self, text: &str) {
        if let Some(short) = bytes::short(text.as_bytes())
            && let Some([tag, target @ ..]) = self.spare::<17>()
        {
            (*tag, *target) = (0xa0 | text.len() as u8, short.to_le_bytes());
            self.len += 1 + text.len();
            return;
        }
        match text.len() {
            len @ 0..32 => self.array_of([0xa0 | len as u8]),
            len @ 32..0x100 => self.array_of([0xd9, len as u8]),
            len => self.length(0xda, len),
        }
        if let Some(target) = self.claim(text.len()) {
            target.copy_from_slice(text.as_bytes());
        }
    }

    /// Bytes that aren't text.
    #[inline]
    pub fn binary(&mut self, bytes: &[u8]) {
        match bytes.len() {
            len @ 0..0x100 => self.array_of([0xc4, len as u8]),
            len => self.length(0xc5, len),
        }
        self.raw(bytes);
    }

    /// The start of a list. Its `len` values follow.
    #[inline]
    pub fn list(&mut self, len: usize) {
        if len < 16 { self.array_of([0x90 | len as u8]) } else { self.length(0xdc, len) }
    }

    /// The start of a map. Its `len` keys follow, each before its value.
    #[inline]
    pub fn map(&mut self, len: usize) {
        if len < 16 { self.array_of([0x80 | len as u8]) } else { self.length(0xde, len) }
    }

    /// A length in 16 bits after `tag`, or in 32 after the next tag.
    #[inline(always)]
    fn length(&mut self, tag: u8, len: usize) {
        match u16::try_from(len) {
            Ok(short) => self.tagged(tag, short.to_be_bytes()),
            Err(_) => self.tagged(tag + 1, (len as u32).to_be_bytes()),
        }
    }

    #[inline(always)]
    fn tagged<const N: usize>(&mut self, tag: u8, bytes: [u8; N]) {
        self.array_of([tag]);
        self.array_of(bytes);
    }
}

impl io::Write for Encoder<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    /// Serde writes numbers here, whose lengths the compiler knows.
    #[inline(always)]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.claim(bytes.len()).into_iter().for_each(|it| it.copy_from_slice(bytes));
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
