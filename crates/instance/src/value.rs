//! The types that a tuple's fields can have.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use ardea_plan::{DEFAULT_STREAM, Stream};
use ardea_transport::{Decoder, Encoder, Item, key};
use compact_str::CompactString;

use crate::record::REST;
use crate::tuple::{Emit, Origin, Tuple};

/// A value that can be written as a field.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be a field of a tuple",
    note = "wrap a type that serde knows in `ardea::Serde`"
)]
pub trait Encode {
    /// Writes it. This may be called more than once, and writes the same each time.
    fn encode(&self, encoder: &mut Encoder<'_>);

    /// Adds it to a key's hash. An override must give the same number as the default.
    fn hash_key(&self, hash: u64) -> u64 {
        let mut room = [0; 128];
        if let len @ ..=128 = Encoder::fill(&mut room, |encoder| self.encode(encoder)) {
            return key::hash_encoded(&room[..len], hash);
        }
        let mut bytes = Vec::new();
        Encoder::append(&mut bytes, |encoder| self.encode(encoder));
        key::hash_encoded(&bytes, hash)
    }
}

/// A value that can be read from a field, and may borrow from it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be a field of a tuple",
    note = "wrap a type that serde knows in `ardea::Serde`"
)]
pub trait Value<'a>: Sized {
    /// Reads it.
    fn decode(decoder: &mut Decoder<'a>) -> Result<Self>;
}

/// What a key can be read as: one value, or a Rust tuple with a value for each of its fields.
pub trait Key<'a>: Sized {
    /// Reads it.
    fn decode_key(decoder: &mut Decoder<'a>) -> Result<Self>;
}

impl<'a, T: Value<'a>> Key<'a> for T {
    #[inline]
    fn decode_key(decoder: &mut Decoder<'a>) -> Result<Self> {
        T::decode(decoder)
    }
}

/// What can be written as a key: one value, or a Rust tuple of them.
pub trait EncodeKey {
    /// The number of its fields.
    const FIELDS: usize;
    /// Writes each in turn.
    fn encode_key(&self, encoder: &mut Encoder<'_>);
    /// The hash of them all.
    fn hash_all(&self) -> u64;
}

impl<T: Encode> EncodeKey for T {
    const FIELDS: usize = 1;

    #[inline(always)]
    fn encode_key(&self, encoder: &mut Encoder<'_>) {
        self.encode(encoder);
    }

    #[inline(always)]
    fn hash_all(&self) -> u64 {
        self.hash_key(0)
    }
}

macro_rules! keys {
    ($(($($field:ident),*))*) => {$(
        #[allow(non_snake_case)]
        impl<$($field: Encode),*> EncodeKey for ($($field,)*) {
            const FIELDS: usize = [$(stringify!($field)),*].len();

            #[inline]
            fn encode_key(&self, encoder: &mut Encoder<'_>) {
                let ($($field,)*) = self;
                $($field.encode(encoder);)*
            }

            #[inline]
            fn hash_all(&self) -> u64 {
                let (($($field,)*), hash) = (self, 0);
                $(let hash = $field.hash_key(hash);)*
                hash
            }
        }

        impl<'a, $($field: Value<'a>),*> Key<'a> for ($($field,)*) {
            #[inline]
            fn decode_key(decoder: &mut Decoder<'a>) -> Result<Self> {
                Ok(($($field::decode(decoder)?,)*))
            }
        }
    )*};
}
keys!((A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E)(A, B, C, D, E, F));

#[cold]
fn mismatch(expected: &str, found: Item<'_>) -> Error {
    let found = match found {
        Item::Nil => "null".to_owned(),
        Item::Boolean(value) => value.to_string(),
        Item::Unsigned(number) => format!("the number {number}"),
        Item::Negative(number) => format!("the number {number}"),
        Item::Float(number) => format!("the number {number:?}"),
        Item::Decimal(digits) => format!("the number {digits}"),
        Item::Text(_) => "text".to_owned(),
        Item::Binary(_) => "bytes".to_owned(),
        Item::List(_) => "a list".to_owned(),
        Item::Map(_) => "a map".to_owned(),
    };
    anyhow!("expected {expected}, but the field holds {found}")
}

/// Implements [`Value`] for a type that is one item.
macro_rules! item {
    ($type:ty, $expected:expr, $($item:pat $(if $guard:expr)? => $value:expr),*) => {
        impl<'a> Value<'a> for $type {
            #[inline]
            fn decode(decoder: &mut Decoder<'a>) -> Result<Self> {
                match decoder.item()? {
                    $($item $(if $guard)? => Ok($value),)*
                    other => Err(mismatch($expected, other)),
                }
            }
        }
    };
}

macro_rules! integers {
    ($write:ident as $wide:ty: $($type:ty),*) => {$(
        impl Encode for $type {
            #[inline]
            fn encode(&self, encoder: &mut Encoder<'_>) {
                encoder.$write(*self as $wide);
            }

            #[inline]
            fn hash_key(&self, hash: u64) -> u64 {
                key::hash_integer(*self as u64, hash)
            }
        }

        item!(
            $type,
            concat!("a whole number that fits ", stringify!($type)),
            Item::Unsigned(number) if <$type>::try_from(number).is_ok() => number as $type,
            Item::Negative(number) if <$type>::try_from(number).is_ok() => number as $type
        );
    )*};
}
integers!(unsigned as u64: u8, u16, u32, u64, usize);
integers!(signed as i64: i8, i16, i32, i64, isize);

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Encode for $type {
            #[inline]
            fn encode(&self, encoder: &mut Encoder<'_>) {
                encoder.float((*self).into());
            }
        }

        item!(
            $type,
            "a number",
            Item::Float(number) => number as $type,
            Item::Decimal(digits) => digits.parse()?,
            Item::Unsigned(number) => number as $type,
            Item::Negative(number) => number as $type
        );
    )*};
}
floats!(f32, f64);

impl Encode for bool {
    #[inline]
    fn encode(&self, encoder: &mut Encoder<'_>) {
        encoder.boolean(*self);
    }
}
item!(bool, "true or false", Item::Boolean(value) => value);

impl Encode for [u8] {
    #[inline]
    fn encode(&self, encoder: &mut Encoder<'_>) {
        encoder.binary(self);
    }
}

impl<'a: 'b, 'b> Value<'a> for &'b [u8] {
    #[inline]
    fn decode(decoder: &mut Decoder<'a>) -> Result<Self> {
        match decoder.item()? {
            Item::Binary(bytes) => Ok(bytes),
            other => Err(mismatch("bytes", other)),
        }
    }
}

impl Encode for str {
    #[inline(always)]
    fn encode(&self, encoder: &mut Encoder<'_>) {
        encoder.text(self);
    }

    #[inline(always)]
    fn hash_key(&self, hash: u64) -> u64 {
        key::hash_text(self, hash)
    }
}

impl<'a: 'b, 'b> Value<'a> for &'b str {
    #[inline(always)]
    fn decode(decoder: &mut Decoder<'a>) -> Result<Self> {
        #[cold]
        fn not_text(mut decoder: Decoder<'_>) -> Error {
            decoder.item().map_or_else(Error::new, |item| mismatch("text", item))
        }
        decoder.text().ok_or_else(|| not_text(*decoder))
    }
}

/// Implements [`Encode`] for types that dereference to one that has it.
macro_rules! pointers {
    ($([$($parameters:tt)*] $type:ty),*) => {$(
        impl<$($parameters)*> Encode for $type {
            #[inline(always)]
            fn encode(&self, encoder: &mut Encoder<'_>) {
                (**self).encode(encoder);
            }

            #[inline(always)]
            fn hash_key(&self, hash: u64) -> u64 {
                (**self).hash_key(hash)
            }
        }
    )*};
}
pointers!([T: Encode + ?Sized] &T, [] String, [] Box<str>, [] Arc<str>, [] Cow<'_, str>, [] CompactString);

macro_rules! texts {
    ($([$($parameters:tt)*] $type:ty),*) => {$(
        impl<$($parameters)*> Value<'a> for $type {
            #[inline]
            fn decode(decoder: &mut Decoder<'a>) -> Result<Self> {
                <&str>::decode(decoder).map(Self::from)
            }
        }
    )*};
}
texts!(['a] String, ['a] Box<str>, ['a] Arc<str>, ['a] CompactString, ['a: 'b, 'b] Cow<'b, str>);

impl<T: Encode> Encode for Option<T> {
    #[inline]
    fn encode(&self, encoder: &mut Encoder<'_>) {
        match self {
            Some(value) => value.encode(encoder),
            None => encoder.nil(),
        }
    }
}

impl<'a, T: Value<'a>> Value<'a> for Option<T> {
    #[inline]
    fn decode(decoder: &mut Decoder<'a>) -> Result<Self> {
        if decoder.take_nil() { Ok(None) } else { T::decode(decoder).map(Some) }
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, encoder: &mut Encoder<'_>) {
        encoder.list(self.len());
        self.iter().for_each(|value| value.encode(encoder));
    }
}

impl<'a, T: Value<'a>> Value<'a> for Vec<T> {
    fn decode(decoder: &mut Decoder<'a>) -> Result<Self> {
        let len = match decoder.item()? {
            Item::List(len) => len,
            other => return Err(mismatch("a list", other)),
        };
        let mut values = Self::with_capacity(len.min(4096));
        for _ in 0..len {
            values.push(T::decode(decoder)?);
        }
        Ok(values)
    }
}

impl<K: Encode, V: Encode> Encode for BTreeMap<K, V> {
    fn encode(&self, encoder: &mut Encoder<'_>) {
        encoder.map(self.len());
        for (key, value) in self {
            key.encode(encoder);
            value.encode(encoder);
        }
    }
}

impl<'a, K: Value<'a> + Ord, V: Value<'a>> Value<'a> for BTreeMap<K, V> {
    fn decode(decoder: &mut Decoder<'a>) -> Result<Self> {
        match decoder.item()? {
            Item::Map(len) => (0..len).map(|_| <(K, V)>::decode_key(decoder)).collect(),
            other => Err(mismatch("a map", other)),
        }
    }
}

/// Makes any type that serde knows a field. It is slower than the built-in field types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serde<T>(pub T);

impl<T: serde::Serialize> Encode for Serde<T> {
    fn encode(&self, encoder: &mut Encoder<'_>) {
        rmp_serde::encode::write_named(encoder, &self.0).expect("a field that can be serialized");
    }
}

impl<'a, T: serde::Deserialize<'a>> Value<'a> for Serde<T> {
    fn decode(decoder: &mut Decoder<'a>) -> Result<Self> {
        Ok(Self(rmp_serde::from_slice(decoder.value()?)?))
    }
}

/// As a tuple, its value's fields are the record's.
impl<T: serde::Serialize> Emit for Serde<T> {
    fn streams() -> Vec<Stream> {
        vec![Stream::new(DEFAULT_STREAM, &[REST])]
    }

    fn encode(&self, encoder: &mut Encoder<'_>) {
        Encode::encode(self, encoder);
    }

    fn hash_field(&self, _: usize, hash: u64) -> u64 {
        self.hash_key(hash)
    }
}

impl<'a, T: serde::Deserialize<'a>> Tuple<'a> for Serde<T> {
    fn decode(_: &'a Origin, values: &'a [u8]) -> Result<Self> {
        Ok(Self(rmp_serde::from_slice(values)?))
    }
}
