//! Keys: equal values hash equally in every language, and in every version.
//!
//! A key's hash is XXH3-64 over each of its fields in turn. The seed is the hash so far, starting
//! at 0, plus a number for the field's type:
//!
//! | Field | Bytes | Added to the seed |
//! |---|---|---|
//! | Text under 16 bytes | Its UTF-8, zeros up to 15 bytes, and its length | 0 |
//! | Longer text | Its UTF-8 | 0 |
//! | A whole number that fits 64 bits, however it is stored | Those, little-endian | 1 |
//! | Anything else | Its canonical encoding | 2 |
//!
//! In that, a decimal loses the zeros at its end, and counts as the whole number or the float that
//! prints alike. A map's entries are sorted by their names, and so on within lists and maps.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Decoder, Encoder, Item, Malformed, bytes};

/// What is nested deeper than this in a key counts as it is encoded.
const DEPTH: usize = 128;
/// Longer text is never taken for a number.
const MAX_DIGITS: usize = 64;

/// Adds a text field to a hash.
#[inline(always)]
pub fn hash_text(text: &str, hash: u64) -> u64 {
    match bytes::short(text.as_bytes()) {
        Some(short) => {
            xxh3_64_with_seed(&(short | (text.len() as u128) << 120).to_le_bytes(), hash)
        }
        None => xxh3_64_with_seed(text.as_bytes(), hash),
    }
}

/// Adds a whole number to a hash.
#[inline(always)]
pub fn hash_integer(bits: u64, hash: u64) -> u64 {
    xxh3_64_with_seed(&bits.to_le_bytes(), hash.wrapping_add(1))
}

/// Adds an encoded field to a hash.
pub fn hash_encoded(value: &[u8], hash: u64) -> u64 {
    let other = |bytes: &[u8]| xxh3_64_with_seed(bytes, hash.wrapping_add(2));
    match Decoder::new(value).item() {
        Ok(Item::Text(text)) => hash_text(text, hash),
        Ok(Item::Unsigned(number)) => hash_integer(number, hash),
        Ok(Item::Negative(number)) => hash_integer(number as u64, hash),
        Ok(Item::Float(number)) if is_whole(number) => hash_integer(number as i64 as u64, hash),
        Ok(Item::Float(number)) => {
            let mut bytes = [0; 9];
            Encoder::fill(&mut bytes, |encoder| encode_float(number, encoder));
            other(&bytes)
        }
        Ok(Item::Decimal(digits)) => {
            let mut bytes = Vec::new();
            Encoder::append(&mut bytes, |encoder| encode_decimal(digits, encoder));
            if matches!(bytes[0], 0xc7 | 0xc8) { other(&bytes) } else { hash_encoded(&bytes, hash) }
        }
        Ok(Item::List(_) | Item::Map(_)) => {
            other(extract(value, &[0], &mut Vec::new()).unwrap_or(value))
        }
        _ => other(value),
    }
}

/// Adds one field of an encoded tuple to a hash.
pub fn hash_field(values: &[u8], position: usize, hash: u64) -> u64 {
    field(values, position).map_or(hash, |value| hash_encoded(value, hash))
}

fn is_whole(number: f64) -> bool {
    number as i64 as f64 == number
}

/// Gives equal floats equal bytes: 1.0 is 1, -0.0 is 0, and there is one NaN.
fn encode_float(number: f64, encoder: &mut Encoder<'_>) {
    match number {
        _ if is_whole(number) => encoder.signed(number as i64),
        _ if number.is_nan() => encoder.float(f64::NAN),
        _ => encoder.float(number),
    }
}

/// Gives equal decimals equal bytes, which are those of a whole number or a float where one is equal.
fn encode_decimal(digits: &str, encoder: &mut Encoder<'_>) {
    let is_plain = !digits.contains(['e', 'E']);
    let trimmed = match is_plain && digits.contains('.') {
        true => digits.trim_end_matches('0').trim_end_matches('.'),
        false => digits,
    };
    match (trimmed.parse(), trimmed.parse(), trimmed.parse::<f64>()) {
        (Ok(number), ..) => encoder.signed(number),
        (_, Ok(number), _) => encoder.unsigned(number),
        (.., Ok(number)) if !is_plain || number.to_string() == trimmed => {
            encode_float(number, encoder)
        }
        _ => encoder.decimal(trimmed),
    }
}

/// One field of a tuple, still encoded.
#[inline(always)]
pub fn field(values: &[u8], position: usize) -> Result<&[u8], Malformed> {
    let mut decoder = Decoder::new(values);
    for _ in 0..position {
        decoder.value()?;
    }
    decoder.value()
}

/// The bytes that identify a tuple's key: its key fields, canonically encoded one after another.
/// A single field is borrowed from the tuple where it can be.
#[inline(always)]
pub fn extract<'a>(
    values: &'a [u8],
    positions: &[usize],
    scratch: &'a mut Vec<u8>,
) -> Result<&'a [u8], Malformed> {
    if let ([0], [tag @ 0xa0..0xc0, ..]) = (positions, values) {
        return values.get(..1 + usize::from(tag & 31)).ok_or(Malformed);
    }
    if let &[position] = positions {
        let value = field(values, position)?;
        if !matches!(value, [0x80..0xa0 | 0xc7 | 0xc8 | 0xca | 0xcb | 0xdc..=0xdf, ..]) {
            return Ok(value);
        }
    }
    gather(values, positions, scratch, |value, bytes| canonical(value, 0, bytes))
}

/// As [`extract`], where text that is just how a whole number prints counts as that number.
pub fn extract_loosely<'a>(
    values: &[u8],
    positions: &[usize],
    scratch: &'a mut Vec<u8>,
) -> Result<&'a [u8], Malformed> {
    gather(values, positions, scratch, |value, bytes| {
        match Decoder::new(value).text().filter(|it| spells_whole(it)) {
            Some(digits) => Encoder::append(bytes, |it| encode_decimal(digits, it)),
            None => canonical(value, 0, bytes)?,
        }
        Ok(())
    })
}

fn spells_whole(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    text == "0"
        || matches!(digits, [b'1'..=b'9', ..])
            && digits.len() <= MAX_DIGITS
            && digits.iter().all(u8::is_ascii_digit)
}

fn gather<'a>(
    values: &[u8],
    positions: &[usize],
    scratch: &'a mut Vec<u8>,
    append: fn(&[u8], &mut Vec<u8>) -> Result<(), Malformed>,
) -> Result<&'a [u8], Malformed> {
    scratch.clear();
    for &position in positions {
        append(field(values, position)?, scratch)?;
    }
    Ok(scratch)
}

/// Appends a value in the one form that all equal values have.
fn canonical(value: &[u8], depth: usize, bytes: &mut Vec<u8>) -> Result<(), Malformed> {
    let mut inside = Decoder::new(value);
    match inside.item()? {
        Item::Float(number) => Encoder::append(bytes, |it| encode_float(number, it)),
        Item::Decimal(digits) => Encoder::append(bytes, |it| encode_decimal(digits, it)),
        Item::List(len) if depth < DEPTH => {
            Encoder::append(bytes, |it| it.list(len));
            (0..len).try_for_each(|_| canonical(inside.value()?, depth + 1, bytes))?;
        }
        Item::Map(len) if depth < DEPTH => {
            let mut entries = Vec::new();
            for _ in 0..len {
                let (_, entry) = entries.push_mut(({ inside }.text(), Vec::new()));
                (0..2).try_for_each(|_| canonical(inside.value()?, depth + 1, entry))?;
            }
            entries.sort();
            Encoder::append(bytes, |it| it.map(len));
            entries.iter().for_each(|it| bytes.extend(&it.1));
        }
        _ => bytes.extend_from_slice(value),
    }
    Ok(())
}
