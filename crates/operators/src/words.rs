//! Finds the words of a text 64 bytes at a time, with no branch for each byte.
#![allow(unsafe_code)]

use wide::u8x16;

/// The same pieces as [`str::split_whitespace`] gives, several times sooner.
#[inline(always)]
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    Words { text, block: 0, starts: 0, ends: 0, next_block: 0 }
}

struct Words<'a> {
    text: &'a str,
    /// Where the current block is.
    block: usize,
    /// A bit for the first byte of each word left in it.
    starts: u64,
    /// A bit for the byte after each.
    ends: u64,
    next_block: usize,
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a str;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a str> {
        if self.ends == 0 {
            let left = self.text.len() - self.next_block;
            if left == 0 {
                return None;
            }
            self.block = self.next_block;
            let spaces = spaces(self.text, self.block);
            let after_space = spaces << 1 | 1;
            (self.starts, self.ends) = (!spaces & after_space, spaces & !after_space);
            let Some(last_end) = self.ends.checked_ilog2() else {
                let (word, end) = next_word(self.text, self.block)?;
                self.next_block = end;
                return Some(word);
            };
            self.next_block += if left < 64 { left } else { last_end as usize };
        }
        let [start, end] =
            [self.starts, self.ends].map(|it| self.block + it.trailing_zeros() as usize);
        self.starts &= self.starts.wrapping_sub(1);
        self.ends &= self.ends - 1;
        // SAFETY: each lies where white space meets another character or an end of the text, and a
        // word's start comes before its end.
        Some(unsafe { self.text.get_unchecked(start..end) })
    }
}

/// The first word from an offset, however far or long, and its end.
#[cold]
fn next_word(text: &str, offset: usize) -> Option<(&str, usize)> {
    let word = text[offset..].split_whitespace().next()?;
    Some((word, word.as_ptr().addr() - text.as_ptr().addr() + word.len()))
}

/// A bit for each of the 64 bytes from an offset that belongs to white space or lies past the end.
#[inline(always)]
fn spaces(text: &str, offset: usize) -> u64 {
    let mut padded = [0; 16];
    let bytes = match text.as_bytes() {
        long if long.len() >= 16 => long,
        short => {
            padded[..short.len()].copy_from_slice(short);
            &padded
        }
    };
    let (mut spaces, mut high) = (0, u8x16::ZERO);
    for start in [0, 16, 32, 48] {
        // A chunk that would pass the end is read from earlier, and its bits are moved back.
        let at = (offset + start).min(bytes.len() - 16);
        let chunk = u8x16::from_array(*bytes[at..].first_chunk().expect("16 bytes"));
        let control = chunk - u8x16::splat(b'\t');
        let white = control.min(u8x16::splat(b'\r' - b'\t')).simd_eq(control)
            | chunk.simd_eq(u8x16::splat(b' '));
        spaces |= u64::from(white.to_bitmask()).wrapping_shr((offset + start - at) as u32) << start;
        high |= chunk;
    }
    if high.to_bitmask() != 0 {
        spaces |= wide_spaces(text, offset);
    }
    spaces | u64::MAX.unbounded_shl((text.len() - offset).min(64) as u32)
}

/// The bits of white space that isn't ASCII, all of which starts with one of four bytes.
#[inline(never)]
fn wide_spaces(text: &str, offset: usize) -> u64 {
    let block = text.as_bytes()[offset..].iter().take(64).enumerate();
    let leads = block.filter(|(_, byte)| matches!(byte, 0xc2 | 0xe1..=0xe3));
    leads.fold(0, |spaces, (at, _)| match text[offset + at..].chars().next() {
        Some(space) if space.is_whitespace() => spaces | ((1 << space.len_utf8()) - 1) << at,
        _ => spaces,
    })
}
