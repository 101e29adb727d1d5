//! Reads JSON in one pass. Plain names, text and numbers are passed here, several times as
//! fast as serde does it. Serde takes all else, and finds the words for what is wrong.

use std::borrow::Cow;

use ardea::encoding::Encoder;
use serde::de::{Deserialize, Error, IgnoredAny};
use serde_json::de::StrRead;
use serde_json::{Deserializer, Result};

use crate::json::{pack_number, pack_small, pack_text, unquote};

/// How deep lists and objects may lie inside each other.
const MAX_DEPTH: usize = 127;

/// The end of the text that opens at an offset, if it has no escape.
#[inline(always)]
fn plain_text(bytes: &[u8], mut at: usize) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    at += 1;
    while let Some(chunk) = bytes[at..].first_chunk() {
        let word = u64::from_le_bytes(*chunk);
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
        let stops =
            (below(word, 0x20) | below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1))
                & (ONES << 7);
        at += stops.trailing_zeros() as usize / 8;
        if stops != 0 {
            return (bytes[at] == b'"').then_some(at + 1);
        }
    }
    at += bytes[at..].iter().position(|it| matches!(it, ..0x20 | b'"' | b'\\'))?;
    (bytes[at] == b'"').then_some(at + 1)
}

/// The end of the number that starts at an offset, if it has no exponent.
#[inline(always)]
pub fn plain_number(bytes: &[u8], at: usize) -> Option<usize> {
    let digits = |from: usize| {
        Some(bytes[from..].iter().take_while(|it| it.is_ascii_digit()).count()).filter(|&it| it > 0)
    };
    let first = at + usize::from(bytes[at] == b'-');
    let mut end = first + digits(first).filter(|&it| it == 1 || bytes[first] != b'0')?;
    if bytes.get(end) == Some(&b'.') {
        end += 1 + digits(end + 1)?;
    }
    (!matches!(bytes.get(end), Some(b'e' | b'E'))).then_some(end)
}

/// A place in JSON. Its methods give nothing where that is wrong.
pub struct Scanner<'a> {
    json: &'a str,
    at: usize,
    /// What is wrong, unless serde can tell.
    error: Option<serde_json::Error>,
}

impl<'a> Scanner<'a> {
    #[inline(always)]
    pub fn new(json: &'a str) -> Self {
        Self { json, at: 0, error: None }
    }

    /// Reads all of some JSON with `read`.
    #[inline(always)]
    pub fn read(json: &'a str, read: impl FnOnce(&mut Self) -> Option<()>) -> Result<()> {
        let mut this = Self::new(json);
        read(&mut this).filter(|()| this.peek().is_none()).ok_or_else(|| {
            let whole = || serde_json::from_str::<serde_json::Map<_, _>>(json).err();
            this.error.or_else(whole).unwrap_or_else(|| Error::custom("expected an object"))
        })
    }

    /// The next byte that isn't white space.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.json.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    pub fn take(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    #[inline(always)]
    pub fn value(&mut self) -> Option<&'a str> {
        let (first, start, bytes) = (self.peek()?, self.at, self.json.as_bytes());
        let end = if first == b'"' { plain_text(bytes, start) } else { plain_number(bytes, start) };
        match end {
            Some(end) => self.at = end,
            None => _ = self.with_serde(|it| IgnoredAny::deserialize(it)).ok()?,
        }
        self.json.get(start..self.at)
    }

    /// Has serde read the next value.
    #[inline(never)]
    pub fn with_serde<T>(
        &mut self,
        read: impl FnOnce(&mut Deserializer<StrRead<'a>>) -> Result<T>,
    ) -> Result<T> {
        let mut rest = Deserializer::from_str(&self.json[self.at..]);
        let value = read(&mut rest)?;
        self.at += rest.into_iter::<IgnoredAny>().byte_offset();
        Ok(value)
    }

    /// Passes text that has no escape, if that is next.
    #[inline(always)]
    pub fn plain(&mut self) -> Option<&'a str> {
        let start = self.peek().filter(|&it| it == b'"').map(|_| self.at)?;
        self.at = plain_text(self.json.as_bytes(), start)?;
        self.json.get(start + 1..self.at - 1)
    }

    /// Passes a whole number with no sign and up to 19 digits, if that is next.
    #[inline(always)]
    pub fn whole(&mut self) -> Option<u64> {
        let (first, mut number, mut end) = (self.peek()?, 0u64, self.at);
        while let Some(digit @ b'0'..=b'9') = self.json.as_bytes().get(end) {
            (number, end) =
                (number.wrapping_mul(10).wrapping_add(u64::from(digit - b'0')), end + 1);
        }
        let most = if first == b'0' { 1 } else { 19 };
        let goes_on = matches!(self.json.as_bytes().get(end), Some(b'.' | b'e' | b'E'));
        ((1..=most).contains(&(end - self.at)) && !goes_on).then(|| self.at = end).map(|()| number)
    }

    #[inline(always)]
    fn text(&mut self) -> Option<Cow<'a, str>> {
        match self.plain() {
            Some(text) => Some(text.into()),
            None => unquote(self.value().filter(|it| it.starts_with('"'))?).ok(),
        }
    }

    /// Has `read` pass each member between two brackets, and says how many there were.
    #[inline(always)]
    fn members(
        &mut self,
        [open, close]: [u8; 2],
        mut read: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<usize> {
        self.take(open)?;
        let mut len = 0;
        while self.take(close).is_none() {
            (len == 0 || self.take(b',').is_some()).then_some(())?;
            read(self)?;
            len += 1;
        }
        Some(len)
    }

    /// Has `read` pass the value of each of an object's fields, given its name.
    #[inline(always)]
    pub fn fields(&mut self, mut read: impl FnMut(&str, &mut Self) -> Option<()>) -> Option<usize> {
        self.members(
            *b"{}",
            #[inline(always)]
            |this| {
                let name = this.text()?;
                this.take(b':')?;
                read(&name, this)
            },
        )
    }

    /// Appends the next value in the tuple encoding. It lies inside `depth` others.
    #[inline(always)]
    pub fn pack(&mut self, depth: usize, bytes: &mut Vec<u8>) -> Option<()> {
        match self.peek()? {
            b'"' => pack_text(&self.text()?, bytes),
            b'0'..=b'9' if let Some(number) = self.whole() => pack_small(
                bytes,
                #[inline(always)]
                |it| it.unsigned(number),
            ),
            b'-' | b'0'..=b'9' => pack_number(self.value()?, bytes),
            first @ (b'[' | b'{') => self.pack_many(first == b'[', depth + 1, bytes)?,
            _ => {
                let mut words = [("null", 0xc0), ("false", 0xc2), ("true", 0xc3)].into_iter();
                let (word, tag) = words.find(|it| self.json[self.at..].starts_with(it.0))?;
                self.at += word.len();
                bytes.push(tag);
            }
        }
        Some(())
    }

    #[inline(never)]
    fn pack_many(&mut self, is_list: bool, depth: usize, bytes: &mut Vec<u8>) -> Option<()> {
        if depth > MAX_DEPTH {
            self.error = Some(Error::custom(format!("it is nested over {MAX_DEPTH} deep")));
            return None;
        }
        let (start, mut head) = (bytes.len(), [0; 5]);
        bytes.push(0);
        let len = match is_list {
            true => self.members(*b"[]", |this| this.pack(depth, bytes))?,
            false => self.fields(|name, this| {
                pack_text(name, bytes);
                this.pack(depth, bytes)
            })?,
        };
        match Encoder::fill(&mut head, |it| if is_list { it.list(len) } else { it.map(len) }) {
            1 => bytes[start] = head[0],
            size => drop(bytes.splice(start..=start, head.into_iter().take(size))),
        }
        Some(())
    }
}

/// Visits the name of each of an object's fields, with its value as JSON.
#[inline]
pub fn each_field<'a>(
    json: &'a str,
    mut visit: impl FnMut(&str, &'a str) -> Result<()>,
) -> Result<()> {
    let field = |name: &str, this: &mut Scanner<'a>| {
        visit(name, this.value()?).map_err(|it| this.error = Some(it)).ok()
    };
    Scanner::read(json, |it| it.fields(field).map(drop))
}
