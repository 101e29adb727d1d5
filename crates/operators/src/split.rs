//! Cuts a text field into pieces, and emits the tuple once for each.

use anyhow::Result;
use ardea::encoding::{Decoder, Emit, Encoder, Span, Value};
use ardea::{Bolt, Context, Fatal, Record};
use ardea_transport::key;
use serde::{Deserialize, Serialize};

/// A bolt that replaces one field with each of its pieces. Empty pieces are dropped.
#[derive(Clone, Serialize, Deserialize)]
pub struct Split {
    /// The field's position.
    pub field: usize,
    /// What lies between pieces. By default, any white space.
    pub on: Option<String>,
}

/// A tuple with one field replaced.
pub struct Piece<'a> {
    values: Span<'a>,
    field: usize,
    before: &'a [u8],
    text: &'a str,
    after: &'a [u8],
}

impl Emit for Piece<'_> {
    #[inline(always)]
    fn encode(&self, encoder: &mut Encoder<'_>) {
        if self.before.is_empty() && self.after.is_empty() {
            return encoder.text(self.text);
        }
        encoder.raw(self.before);
        encoder.text(self.text);
        encoder.raw(self.after);
    }

    #[inline(always)]
    fn hash_field(&self, position: usize, hash: u64) -> u64 {
        match position == self.field {
            true => key::hash_text(self.text, hash),
            false => key::hash_field(self.values, position, hash),
        }
    }
}

impl Bolt for Split {
    type In<'a> = Record<'a>;
    type Out<'a> = Piece<'a>;
    type State = ();

    fn execute(&mut self, record: Record, (): &mut (), context: &mut Context<Self>) -> Result<()> {
        let (values, field) = (record.values(), self.field);
        let encoded = key::field(values, field)?;
        let start = encoded.bytes().as_ptr().addr() - values.bytes().as_ptr().addr();
        let (before, after) =
            (&values.bytes()[..start], &values.bytes()[start + encoded.bytes().len()..]);
        let text = <Option<&str>>::decode(&mut Decoder::new(encoded)).map_err(|error| {
            Fatal::error(format!("can't split `{}`: {error}", record.fields()[field]))
        })?;
        let mut emit = |text| context.emit(Piece { values, field, before, text, after });
        match (text, &self.on) {
            (None, _) => Ok(()),
            (Some(text), None) => for_each_word(text, emit),
            (Some(text), Some(on)) => {
                text.split(on).filter(|it| !it.is_empty()).try_for_each(&mut emit)
            }
        }
    }
}

/// Visits the pieces of [`str::split_whitespace`]. It finds those of ASCII text 64 bytes at a time,
/// with no branch for each byte.
#[inline(always)]
pub(crate) fn for_each_word<'a>(
    text: &'a str,
    mut visit: impl FnMut(&'a str) -> Result<()>,
) -> Result<()> {
    let mut rest = text;
    while !rest.is_empty() {
        let Some(spaces) = spaces(rest.as_bytes()) else {
            // Take one word in the general way.
            let (word, after) = rest.split_at(rest.find(char::is_whitespace).unwrap_or(rest.len()));
            rest = after.trim_start();
            if !word.is_empty() {
                visit(word)?;
            }
            continue;
        };
        let (mut starts, mut ends) = (!spaces & (spaces << 1 | 1), spaces & !(spaces << 1 | 1));
        while ends != 0 {
            visit(&rest[starts.trailing_zeros() as usize..ends.trailing_zeros() as usize])?;
            (starts, ends) = (starts & (starts - 1), ends & (ends - 1));
        }
        rest = &rest[(64 - spaces.leading_zeros() as usize).min(rest.len())..];
    }
    Ok(())
}

/// A bit for each of the first 64 bytes that is ASCII white space or past the end. Bits stop at the
/// first byte that isn't ASCII, and there is no answer if that leaves none.
#[inline(always)]
fn spaces(text: &[u8]) -> Option<u64> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let mut block = [b' '; 64];
    let len = text.len().min(64);
    block[..len].copy_from_slice(&text[..len]);
    let gather = |flags: u64| (flags >> 7 & ONES).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    let (mut spaces, mut wide) = (0, 0);
    for (index, &chunk) in block.as_chunks().0.iter().enumerate() {
        let chunk = u64::from_le_bytes(chunk);
        let at_least = |byte: u8| (chunk | (ONES * 0x80)) - ONES * u64::from(byte);
        let white = at_least(b'\t') & !at_least(b'\r' + 1) | at_least(b' ') & !at_least(b' ' + 1);
        spaces |= gather(white) << (8 * index);
        wide |= gather(chunk) << (8 * index);
    }
    Some(spaces & wide.wrapping_sub(1) & !wide).filter(|&spaces| spaces != 0)
}
