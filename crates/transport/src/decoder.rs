//! Reads MessagePack in place, one item at a time.

use std::fmt;

use crate::bytes;

/// One step through encoded values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Item<'a> {
    /// The absence of a value.
    Nil,
    /// True or false.
    Boolean(bool),
    /// A whole number that isn't negative.
    Unsigned(u64),
    /// A whole number below zero.
    Negative(i64),
    /// A floating-point number.
    Float(f64),
    /// A number that is kept exactly, as JSON would write it. It is MessagePack's extension 1.
    Decimal(&'a str),
    /// Text.
    Text(&'a str),
    /// Bytes that aren't text.
    Binary(&'a [u8]),
    /// The start of a list of this many values.
    List(usize),
    /// The start of a map with this many keys.
    Map(usize),
}

/// Bytes that are cut off, or aren't in the tuple encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the tuple's bytes are malformed")
    }
}

impl std::error::Error for Malformed {}

/// A position in encoded values.
#[derive(Clone, Copy, Debug)]
pub struct Decoder<'a>(&'a [u8]);

impl<'a> Decoder<'a> {
    /// Starts at the first value.
    #[inline]
    pub fn new(values: &'a [u8]) -> Self {
        Self(values)
    }

    /// Whether everything has been read.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Passes a nil if one is next.
    #[inline]
    pub fn take_nil(&mut self) -> bool {
        self.0.first() == Some(&0xc0) && self.0.split_off_first().is_some()
    }

    /// Reads the next item if it is text, and otherwise stays where it is.
    #[inline(always)]
    pub fn text(&mut self) -> Option<&'a str> {
        let mut after = *self;
        let len = match after.number::<1>().ok()? {
            tag @ 0xa0..0xc0 => Ok(tag & 31),
            0xd9 => after.number::<1>(),
            0xda => after.number::<2>(),
            0xdb => after.number::<4>(),
            _ => return None,
        };
        let text = bytes::text(after.0.split_off(..len.ok()? as usize)?)?;
        *self = after;
        Some(text)
    }

    /// Reads the next item.
    #[inline(always)]
    pub fn item(&mut self) -> Result<Item<'a>, Malformed> {
        let signed = |it: i64| if it < 0 { Item::Negative(it) } else { Item::Unsigned(it as u64) };
        if let Some(0xa0..0xc0 | 0xd9..=0xdb) = self.0.first() {
            return self.text().map(Item::Text).ok_or(Malformed);
        }
        Ok(match self.number::<1>()? {
            tag @ 0..0x80 => Item::Unsigned(tag),
            tag @ 0x80..0x90 => Item::Map(tag as usize & 15),
            tag @ 0x90..0xa0 => Item::List(tag as usize & 15),
            0xc0 => Item::Nil,
            tag @ (0xc2 | 0xc3) => Item::Boolean(tag == 0xc3),
            0xc4 => self.binary::<1>()?,
            0xc5 => self.binary::<2>()?,
            0xc6 => self.binary::<4>()?,
            0xc7 => self.decimal::<1>()?,
            0xc8 => self.decimal::<2>()?,
            0xca => Item::Float(f32::from_bits(self.number::<4>()? as u32).into()),
            0xcb => Item::Float(f64::from_bits(self.number::<8>()?)),
            0xcc => Item::Unsigned(self.number::<1>()?),
            0xcd => Item::Unsigned(self.number::<2>()?),
            0xce => Item::Unsigned(self.number::<4>()?),
            0xcf => Item::Unsigned(self.number::<8>()?),
            0xd0 => signed((self.number::<1>()? as i8).into()),
            0xd1 => signed((self.number::<2>()? as i16).into()),
            0xd2 => signed((self.number::<4>()? as i32).into()),
            0xd3 => signed(self.number::<8>()? as i64),
            0xdc => Item::List(self.number::<2>()? as usize),
            0xdd => Item::List(self.number::<4>()? as usize),
            0xde => Item::Map(self.number::<2>()? as usize),
            0xdf => Item::Map(self.number::<4>()? as usize),
            tag @ 0xe0.. => Item::Negative((tag as i8).into()),
            _ => return Err(Malformed),
        })
    }

    /// Passes one whole value, however nested, and returns its bytes.
    #[inline(always)]
    pub fn value(&mut self) -> Result<&'a [u8], Malformed> {
        let len = match *self.0 {
            [tag @ 0xa0..0xc0, ..] => 1 + usize::from(tag & 31),
            [0xd9, len, ..] => 2 + usize::from(len),
            [0..0x80 | 0xc0 | 0xc2 | 0xc3, ..] => 1,
            [tag @ 0xcc..=0xcf, ..] => 1 + (1 << (tag & 3)),
            [0xc7, len, 1, ..] => 3 + usize::from(len),
            _ => self.measure()?,
        };
        self.0.split_off(..len).ok_or(Malformed)
    }

    fn measure(mut self) -> Result<usize, Malformed> {
        let (before, mut unread) = (self.0.len(), 1usize);
        while unread > 0 {
            let inside = match self.item()? {
                Item::List(len) => len,
                Item::Map(len) => 2 * len,
                _ => 0,
            };
            unread = (unread - 1).saturating_add(inside);
        }
        Ok(before - self.0.len())
    }

    #[inline(always)]
    fn number<const N: usize>(&mut self) -> Result<u64, Malformed> {
        let mut wide = [0; 8];
        wide[8 - N..].copy_from_slice(&bytes::take::<N>(&mut self.0).ok_or(Malformed)?);
        Ok(u64::from_be_bytes(wide))
    }

    #[inline(always)]
    fn decimal<const N: usize>(&mut self) -> Result<Item<'a>, Malformed> {
        let len = self.number::<N>()? as usize;
        let Some([1, digits @ ..]) = self.0.split_off(..len + 1) else { return Err(Malformed) };
        bytes::text(digits).map(Item::Decimal).ok_or(Malformed)
    }

    #[inline(always)]
    fn binary<const N: usize>(&mut self) -> Result<Item<'a>, Malformed> {
        let len = self.number::<N>()? as usize;
        Ok(Item::Binary(self.0.split_off(..len).ok_or(Malformed)?))
    }
}
