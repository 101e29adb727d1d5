//! A tuple as C sees it: a row of values, where those in a list or a map follow it.

use std::ffi::{CStr, c_char, c_void};

use anyhow::{Result, ensure};
use ardea_instance::encoding::{Decoder, Emit, Encode, Encoder, Item};
use ardea_instance::{Fatal, Timestamp};
use ardea_transport::{bytes, key};

/// What a value is.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Type {
    Null,
    /// `number` is 0 or 1.
    Boolean,
    Unsigned,
    /// `number` is an `int64_t`. One that is read is below zero.
    Signed,
    /// `number` is a `double`'s bits.
    Float,
    /// An exact number, as JSON writes it.
    Decimal,
    /// In UTF-8.
    Text,
    Bytes,
    /// `number` values follow.
    List,
    /// `number` keys follow, each before its value.
    Map,
    /// `number` is microseconds since 1970. It travels as text, and is read with `ardea_time_of`.
    #[expect(dead_code, reason = "C makes it")]
    Time,
}

/// For a decimal, text or bytes, `number` is the length of `bytes`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Value {
    pub kind: Type,
    pub number: u64,
    pub bytes: *const c_char,
}

/// Text that ends with a zero, or null for none.
pub unsafe fn string(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

impl Value {
    pub const NULL: Self = Self::number(Type::Null, 0);

    const fn number(kind: Type, number: u64) -> Self {
        Self { kind, number, bytes: std::ptr::null() }
    }

    #[inline(always)]
    fn of(kind: Type, bytes: &[u8]) -> Self {
        Self { kind, number: bytes.len() as u64, bytes: bytes.as_ptr().cast() }
    }

    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        match self.number {
            0 => &[],
            // SAFETY: this is called only for the kinds that have that many bytes.
            len => unsafe { std::slice::from_raw_parts(self.bytes.cast(), len as usize) },
        }
    }

    /// Adds all the values in some encoded ones to a row, which then points into them.
    #[inline(always)]
    pub fn decode(encoded: &[u8], row: &mut Vec<Self>) -> Result<()> {
        let mut decoder = Decoder::new(encoded);
        while !decoder.is_empty() {
            row.push(match decoder.item()? {
                Item::Text(text) => Self::of(Type::Text, text.as_bytes()),
                Item::Nil => Self::NULL,
                Item::Boolean(flag) => Self::number(Type::Boolean, flag.into()),
                Item::Unsigned(number) => Self::number(Type::Unsigned, number),
                Item::Negative(number) => Self::number(Type::Signed, number as u64),
                Item::Float(number) => Self::number(Type::Float, number.to_bits()),
                Item::Decimal(digits) => Self::of(Type::Decimal, digits.as_bytes()),
                Item::Binary(bytes) => Self::of(Type::Bytes, bytes),
                Item::List(len) => Self::number(Type::List, len as u64),
                Item::Map(len) => Self::number(Type::Map, len as u64),
            });
        }
        Ok(())
    }

    /// How many values follow as its direct parts.
    fn parts(&self) -> u64 {
        match self.kind {
            Type::List => self.number,
            Type::Map => self.number * 2,
            _ => 0,
        }
    }
}

/// Values whose text and decimals have been checked.
#[derive(Clone, Copy)]
pub struct Row<'a>(&'a [Value]);

impl<'a> Row<'a> {
    /// `fields` name the values in an error.
    #[inline(always)]
    pub unsafe fn new(values: *const Value, len: usize, fields: &[String]) -> Result<Self> {
        // SAFETY: the caller vouches for them.
        let all = (len > 0).then(|| unsafe { std::slice::from_raw_parts(values, len) });
        let this = Self(all.unwrap_or_default());
        // `position` would be a call for each tuple.
        for (at, it) in this.0.iter().enumerate() {
            let is_sound = match it.kind {
                Type::Text => bytes::text(it.bytes()).is_some(),
                Type::Decimal => is_number(it.bytes()),
                _ => true,
            };
            if !is_sound {
                return Err(this.refuse(at, fields));
            }
        }
        Ok(this)
    }

    #[cold]
    fn refuse(self, at: usize, fields: &[String]) -> anyhow::Error {
        let name = fields
            .iter()
            .enumerate()
            .find(|it| self.field(it.0).0.as_ptr_range().contains(&(&raw const self.0[at])));
        let what = name.map_or("the state".to_owned(), |it| format!("the field `{}`", it.1));
        let why = if self.0[at].kind == Type::Text {
            "text that isn't UTF-8; use `ardea::Bytes`"
        } else {
            "a decimal that isn't a number"
        };
        Fatal::error(format!("can't encode {what}: it has {why}"))
    }

    #[inline(always)]
    fn field(self, position: usize) -> Self {
        let mut rest = self.0;
        let mut next = || {
            let (mut len, mut unread) = (0, 1);
            while unread > 0 && len < rest.len() {
                (unread, len) = (unread - 1 + rest[len].parts(), len + 1);
            }
            rest.split_off(..len).unwrap_or_default()
        };
        (0..position).for_each(|_| _ = next());
        Self(next())
    }
}

#[inline(never)]
fn is_number(digits: &[u8]) -> bool {
    str::from_utf8(digits).is_ok_and(ardea_operators::json::is_number)
}

#[inline(always)]
fn text(value: &Value) -> &str {
    // SAFETY: `Row::new` has checked it.
    unsafe { str::from_utf8_unchecked(value.bytes()) }
}

impl Encode for Row<'_> {
    #[inline(always)]
    fn encode(&self, encoder: &mut Encoder<'_>) {
        for value @ &Value { kind, number, .. } in self.0 {
            match kind {
                Type::Text => encoder.text(text(value)),
                Type::Null => encoder.nil(),
                Type::Boolean => encoder.boolean(number != 0),
                Type::Unsigned => encoder.unsigned(number),
                Type::Signed => encoder.signed(number as i64),
                Type::Float => encoder.float(f64::from_bits(number)),
                Type::Decimal => encoder.decimal(text(value)),
                Type::Bytes => encoder.binary(value.bytes()),
                Type::List => encoder.list(number as usize),
                Type::Map => encoder.map(number as usize),
                Type::Time => Timestamp::from_micros(number as i64).encode(encoder),
            }
        }
    }
}

impl Emit for Row<'_> {
    #[inline(always)]
    fn encode(&self, encoder: &mut Encoder<'_>) {
        match self.0 {
            [value @ Value { kind: Type::Text, .. }] => encoder.text(text(value)),
            _ => Encode::encode(self, encoder),
        }
    }

    #[inline(always)]
    fn hash_field(&self, position: usize, hash: u64) -> u64 {
        match (self.0, position) {
            ([value @ Value { kind: Type::Text, .. }, ..], 0) => key::hash_text(text(value), hash),
            _ => self.field(position).hash_key(hash),
        }
    }
}

/// Reads a value as a time, in microseconds since 1970, and says whether it is one.
#[unsafe(no_mangle)]
pub extern "C" fn ardea_time_of(value: &Value, micros: &mut i64) -> bool {
    let time = || {
        ensure!(value.kind == Type::Text);
        str::from_utf8(value.bytes())?.parse::<Timestamp>()
    };
    time().map(|it| *micros = it.micros()).is_ok()
}

/// Gives `visit` the words of some text, several at a time, until it returns false. This returns false
/// then, or if the text isn't UTF-8.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ardea_words(
    text: &Value,
    visit: unsafe extern "C" fn(visitor: *mut c_void, words: *const Value, len: usize) -> bool,
    visitor: *mut c_void,
) -> bool {
    let Some(text) = bytes::text(text.bytes()) else { return false };
    let (mut words, mut some) =
        (ardea_operators::words(text), [const { std::mem::MaybeUninit::<Value>::uninit() }; 32]);
    loop {
        let len = some
            .iter_mut()
            .zip(&mut words)
            .map(|(slot, word)| _ = slot.write(Value::of(Type::Text, word.as_bytes())))
            .count();
        // SAFETY: that many have been written, and the caller vouches for the function.
        let goes_on = unsafe { visit(visitor, some.as_ptr().cast(), len) };
        if !goes_on || len < some.len() {
            return goes_on;
        }
    }
}
