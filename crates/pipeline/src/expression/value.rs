//! What an expression works with. Lists and maps stay in the tuple encoding.

use std::cmp::Ordering;
use std::fmt;

use anyhow::{Result, bail};
use ardea_instance::Timestamp;
use ardea_instance::encoding::{Decoder, Encode, Encoder, Entries, Item};
use ardea_instance::hosting::Values;
use bumpalo::Bump;
use rust_decimal::Decimal;
use rust_decimal::prelude::FromPrimitive;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    /// One that fits 64 bits, with a sign or without.
    Integer(i128),
    Decimal(Decimal),
    Float(f64),
    Text(&'a str),
    Time(Timestamp),
    /// In microseconds.
    Duration(i64),
    /// A list, a map, or a number with more digits than a decimal here has.
    Packed(&'a [u8]),
}

impl<'a> Value<'a> {
    #[inline]
    pub fn decode(value: &'a [u8]) -> Self {
        match Decoder::new(value).item() {
            Ok(Item::Nil) => Self::Null,
            Ok(Item::Boolean(it)) => Self::Boolean(it),
            Ok(Item::Unsigned(it)) => Self::Integer(it.into()),
            Ok(Item::Negative(it)) => Self::Integer(it.into()),
            Ok(Item::Float(it)) => Self::Float(it),
            Ok(Item::Text(it)) => Self::Text(it),
            Ok(Item::Decimal(it)) if let Ok(it) = Decimal::from_str_exact(it) => Self::Decimal(it),
            _ => Self::Packed(value),
        }
    }

    pub fn encode(self, encoder: &mut Encoder<'_>) {
        match self {
            Self::Null => encoder.nil(),
            Self::Boolean(it) => encoder.boolean(it),
            Self::Integer(it @ ..0) => encoder.signed(it as i64),
            Self::Integer(it) => encoder.unsigned(it as u64),
            Self::Decimal(it) => encoder.decimal(it.array_string().as_ref()),
            Self::Float(it) => encoder.float(it),
            Self::Text(it) => encoder.text(it),
            Self::Time(it) => it.encode(encoder),
            Self::Duration(it) => encoder.text(&format!("{}s", it as f64 / 1e6)),
            Self::Packed(it) => encoder.raw(it),
        }
    }

    /// A list of these, or a map of them as keys and values.
    pub fn pack(is_map: bool, values: &[Value<'_>], arena: &'a Bump) -> Self {
        let encode = |encoder: &mut Encoder<'_>| {
            if is_map {
                encoder.map(values.len() / 2)
            } else {
                encoder.list(values.len())
            }
            values.iter().for_each(|it| it.encode(encoder));
        };
        let bytes = arena.alloc_slice_fill_copy(Encoder::fill(&mut [], encode), 0);
        Encoder::fill(bytes, encode);
        Self::Packed(bytes)
    }

    /// The decimal that a float is printed as, if there is one.
    pub fn exactly(number: f64) -> Self {
        let digits =
            if number.fract() == 0.0 { format!("{number:.1}") } else { number.to_string() };
        Decimal::from_str_exact(&digits).map_or(Self::Float(number), Self::Decimal)
    }

    pub fn integer(number: i128) -> Option<Self> {
        (i128::from(i64::MIN)..=i128::from(u64::MAX))
            .contains(&number)
            .then_some(Self::Integer(number))
    }

    pub fn decimal(self) -> Option<Decimal> {
        match self {
            Self::Integer(it) => Decimal::from_i128(it),
            Self::Decimal(it) => Some(it),
            _ => None,
        }
    }

    pub fn float(self) -> Option<f64> {
        match self {
            Self::Integer(it) => Some(it as f64),
            Self::Decimal(it) => it.array_string().as_ref().parse().ok(),
            Self::Float(it) => Some(it),
            Self::Packed(it) if let Ok(Item::Decimal(digits)) = Decoder::new(it).item() => {
                digits.parse().ok()
            }
            _ => None,
        }
    }

    pub fn text(self) -> Option<&'a str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// A time, or text that is one.
    pub fn time(self) -> Option<Timestamp> {
        if let Self::Time(time) = self { Some(time) } else { self.text()?.parse().ok() }
    }

    /// True, false or null.
    #[inline]
    pub fn truth(self) -> Result<Option<bool>> {
        match self {
            Self::Boolean(truth) => Ok(Some(truth)),
            Self::Null => Ok(None),
            other => bail!("{other} is neither true nor false"),
        }
    }

    pub fn list(self) -> Option<impl ExactSizeIterator<Item = Self> + Clone> {
        let Self::Packed(bytes) = self else { return None };
        let mut rest = Decoder::new(bytes);
        let Ok(Item::List(len)) = rest.item() else { return None };
        Some((0..len).map(move |_| rest.value().map_or(Self::Null, Self::decode)))
    }

    pub fn entries(self) -> Option<Entries<'a>> {
        if let Self::Packed(bytes) = self { Entries::of_map(bytes) } else { None }
    }

    pub fn entry(self, key: &str) -> Option<Self> {
        self.entries()?.find(|it| it.0 == key).map(|it| Self::decode(it.1))
    }

    /// A list's members or a map's keys, unless it is null.
    pub fn members(self) -> Result<Option<impl Iterator<Item = Self>>> {
        match (self, self.list(), self.entries()) {
            (Self::Null, ..) => Ok(None),
            (_, None, None) => bail!("{self} is neither a list nor a map"),
            (_, list, map) => Ok(Some(
                list.into_iter()
                    .flatten()
                    .chain(map.into_iter().flatten().map(|it| Self::Text(it.0))),
            )),
        }
    }

    /// What isn't there is null.
    pub fn index(self, key: Self) -> Result<Self> {
        Ok(match (self, key) {
            (Self::Null, _) | (_, Self::Null) => None,
            (_, Self::Integer(at)) if let Some(mut list) = self.list() => {
                usize::try_from(at).ok().and_then(|at| list.nth(at))
            }
            (_, Self::Text(key)) if self.entries().is_some() => self.entry(key),
            _ => bail!("{self} has nothing at {key}"),
        }
        .unwrap_or(Self::Null))
    }

    #[inline]
    pub fn compare(self, other: Value<'_>) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(one), Value::Integer(other)) => Some(one.cmp(&other)),
            (Self::Text(one), Value::Text(other)) => Some(Timestamp::compare_texts(one, other)),
            (Self::Boolean(one), Value::Boolean(other)) => Some(one.cmp(&other)),
            (Self::Duration(one), Value::Duration(other)) => Some(one.cmp(&other)),
            (Self::Time(_), _) | (_, Value::Time(_)) => Some(self.time()?.cmp(&other.time()?)),
            _ if let Some((one, other)) = self.decimal().zip(other.decimal()) => {
                Some(one.cmp(&other))
            }
            _ => self.float()?.partial_cmp(&other.float()?),
        }
    }

    pub fn equals(self, other: Self) -> bool {
        match (self, other) {
            (Self::Null, Value::Null) => true,
            (Self::Text(text), Value::Integer(number))
            | (Value::Integer(number), Self::Text(text)) => text == number.to_string(),
            _ if let Some((one, other)) = self.list().zip(other.list()) => {
                one.len() == other.len() && one.zip(other).all(|(one, other)| one.equals(other))
            }
            _ if let Some((mut one, others)) = self.entries().zip(other.entries()) => {
                let is_shared = |(key, value)| {
                    other.entry(key).is_some_and(|it| it.equals(Self::decode(value)))
                };
                self.entries().map(Iterator::count) == Some(others.count()) && one.all(is_shared)
            }
            (Self::Packed(one), Value::Packed(other)) => one == other,
            _ => self.compare(other) == Some(Ordering::Equal),
        }
    }

    pub fn bytes(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        Encoder::append(&mut bytes, |it| self.encode(it));
        bytes
    }

    pub fn json(self) -> Option<String> {
        serde_json::to_string(&Values(&self.bytes())).ok()
    }
}

/// As a message shows it.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::Text(_) => "the text ",
            Self::Time(_) => "the time ",
            Self::Duration(_) => "the duration ",
            _ => "",
        };
        write!(f, "{kind}{:.60}", self.json().unwrap_or_default())
    }
}
