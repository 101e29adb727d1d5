//! Cuts a JSON object into its fields. Plain names, text and numbers are passed here, several times as
//! fast as serde does it. Serde takes all else, and finds the words for what is wrong.

use serde::de::{Error, IgnoredAny};
use serde_json::{Deserializer, Result};

use crate::json::unquote;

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

struct Scanner<'a> {
    json: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    /// The next byte that isn't white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.json.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    #[inline(always)]
    fn value(&mut self) -> Option<&'a str> {
        let (first, start, bytes) = (self.peek()?, self.at, self.json.as_bytes());
        let end = if first == b'"' { plain_text(bytes, start) } else { plain_number(bytes, start) };
        self.at = end.or_else(|| self.any_value())?;
        self.json.get(start..self.at)
    }

    #[inline(never)]
    fn any_value(&self) -> Option<usize> {
        let mut values =
            Deserializer::from_str(self.json.get(self.at..)?).into_iter::<IgnoredAny>();
        values.next()?.ok().map(|_| self.at + values.byte_offset())
    }

    /// Nothing, if it isn't an object.
    #[inline(always)]
    fn object(&mut self, mut visit: impl FnMut(&str, &'a str) -> Result<()>) -> Option<Result<()>> {
        self.take(b'{')?;
        let mut is_over = self.take(b'}').is_some();
        while !is_over {
            self.peek().filter(|&it| it == b'"')?;
            let start = self.at;
            let name = match plain_text(self.json.as_bytes(), start) {
                Some(end) => self.json.get(start + 1..end - 1).inspect(|_| self.at = end)?.into(),
                None => unquote(self.value()?).ok()?,
            };
            self.take(b':')?;
            if let error @ Err(_) = visit(&name, self.value()?) {
                return Some(error);
            }
            is_over = self.take(b',').is_none();
            if is_over {
                self.take(b'}')?;
            }
        }
        self.peek().is_none().then_some(Ok(()))
    }
}

/// Visits the name of each of an object's fields, with its value as JSON.
#[inline]
pub fn each_field<'a>(json: &'a str, visit: impl FnMut(&str, &'a str) -> Result<()>) -> Result<()> {
    Scanner { json, at: 0 }.object(visit).unwrap_or_else(|| {
        let read = serde_json::from_str::<serde_json::Map<_, _>>(json);
        Err(read.err().unwrap_or_else(|| Error::custom("expected an object")))
    })
}
