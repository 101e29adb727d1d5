//! Tuples whose type is known only when the topology runs.

use std::cell::Cell;
use std::fmt;

use anyhow::{Context, Result, anyhow};
use ardea_plan::suggest;
use ardea_transport::bytes::same;
use ardea_transport::{Decoder, Encoder, Item, key};
use serde::ser::{Error, Serialize, SerializeMap, SerializeSeq, Serializer};
use serde_json::value::RawValue;

use crate::Tuple;
use crate::tuple::{Emit, Origin};
use crate::value::Value;

/// How deep lists and maps may lie inside each other in a record that is serialized.
pub const MAX_DEPTH: usize = 128;
/// How much of a tuple a message shows, in characters.
const SHOWN: usize = 300;

/// The name of a last field that holds a map of more fields, where a stream has no fixed schema.
/// If it is the only field, it can hold any value.
pub const REST: &str = "*";

/// The name of a last field in which a whole item goes from Python to Python, after its key.
pub const CARRIED: &str = "*python";

/// Any tuple, with its fields found by name. It serializes as a map.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub(crate) origin: &'a Origin,
    pub(crate) values: &'a [u8],
}

impl<'a> Tuple<'a> for Record<'a> {
    #[inline(always)]
    fn decode(origin: &'a Origin, values: &'a [u8]) -> Result<Self> {
        Ok(Self { origin, values })
    }
}

impl<'a> Record<'a> {
    /// The component that emitted it.
    pub fn from(&self) -> &'a str {
        &self.origin.from
    }

    /// The name of its stream.
    pub fn stream(&self) -> &'a str {
        &self.origin.stream.name
    }

    /// The names of its fields.
    pub fn fields(&self) -> &'a [String] {
        &self.origin.stream.fields
    }

    /// Its values, still encoded.
    #[inline(always)]
    pub fn values(&self) -> &'a [u8] {
        self.values
    }

    /// One of the same stream, with other values.
    pub fn with_values(self, values: &'a [u8]) -> Self {
        Self { values, ..self }
    }

    /// The value of a field, still encoded.
    #[inline]
    pub fn field(&self, name: &str) -> Option<&'a [u8]> {
        let mut entries = self.entries();
        while entries.left == 0 {
            match entries.next()? {
                (own, value) if same(own.as_bytes(), name.as_bytes()) => return Some(value),
                _ => {}
            }
        }
        // The names in the map needn't be checked for being text.
        for _ in 0..entries.left {
            let (key, value) = (entries.values.value().ok()?, entries.values.value().ok()?);
            let is_short = key.len() == name.len() + 1 && key[0] & 0xe0 == 0xa0;
            if is_short && same(&key[1..], name.as_bytes())
                || key.len() > 32 && Decoder::new(key).text() == Some(name)
            {
                return Some(value);
            }
        }
        None
    }

    /// Each field's name and its value, still encoded.
    #[inline]
    pub fn entries(&self) -> Entries<'a> {
        Entries::new(self.fields(), self.values)
    }

    /// The value of a field.
    pub fn get<T: Value<'a>>(&self, name: &str) -> Result<T> {
        let value = self.field(name).ok_or_else(|| {
            anyhow!("there is no field `{name}`; {}", suggest(name, self.fields()))
        })?;
        T::decode(&mut Decoder::new(value))
            .with_context(|| format!("can't read the field `{name}`"))
    }
}

/// The names and the encoded values of a tuple's fields.
pub struct Entries<'a> {
    names: std::slice::Iter<'a, String>,
    values: Decoder<'a>,
    /// How many entries of the map are yet to come.
    left: usize,
}

impl<'a> Entries<'a> {
    /// Of values whose stream has these fields.
    #[inline]
    pub fn new(fields: &'a [String], values: &'a [u8]) -> Self {
        Self { names: fields.iter(), values: Decoder::new(values), left: 0 }
    }

    /// Of an encoded map, whose keys that aren't text are passed over.
    pub fn of_map(map: &'a [u8]) -> Option<Self> {
        let mut values = Decoder::new(map);
        let Ok(Item::Map(left)) = values.item() else { return None };
        Some(Self { names: [].iter(), values, left })
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = (&'a str, &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if let Some(name) = self.names.next() {
            let mut rest = self.values;
            match (name == REST).then(|| rest.item()) {
                None => return Some((name, self.values.value().ok()?)),
                Some(Ok(Item::Map(len))) => (self.values, self.left) = (rest, len),
                Some(_) => return Some(("value", self.values.value().ok()?)),
            }
        }
        loop {
            self.left = self.left.checked_sub(1)?;
            if let Some(name) = self.values.text() {
                return Some((name, self.values.value().ok()?));
            }
            self.values.value().and_then(|_| self.values.value()).ok()?;
        }
    }
}

/// Shows the start of the record, as JSON unless its bytes are cut off.
impl fmt::Display for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = serde_json::to_string(self).unwrap_or_else(|_| {
            let start = &self.values[..self.values.len().min(SHOWN + 1)];
            start.escape_ascii().to_string()
        });
        match text.char_indices().nth(SHOWN) {
            Some((end, _)) => write!(f, "{}…", &text[..end]),
            None => f.write_str(&text),
        }
    }
}

impl Serialize for Record<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let next = NextValue { decoder: &Cell::new(Decoder::new(self.values)), depth: 0 };
        let named = match self.fields() {
            [only] if only == REST => return next.serialize(serializer),
            [key @ .., last] if last == CARRIED => {
                return Values(key::field(self.values, key.len()).map_err(S::Error::custom)?)
                    .serialize(serializer);
            }
            [named @ .., last] if last == REST => named,
            all => return serializer.collect_map(all.iter().map(|name| (name, &next))),
        };
        let mut map = serializer.serialize_map(None)?;
        named.iter().try_for_each(|name| map.serialize_entry(name, &next))?;
        let mut rest = next.decoder.get();
        if let Ok(Item::Map(len)) = rest.item() {
            next.decoder.set(rest);
            (0..len).try_for_each(|_| map.serialize_entry(&next, &next))?;
        }
        map.end()
    }
}

/// Encoded values, which serialize as themselves if there is one and otherwise as a list.
pub struct Values<'a>(pub &'a [u8]);

impl Serialize for Values<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (next, mut all) = (
            NextValue { decoder: &Cell::new(Decoder::new(self.0)), depth: 0 },
            Decoder::new(self.0),
        );
        match std::iter::from_fn(|| all.value().ok()).count() {
            0 => serializer.serialize_none(),
            1 => next.serialize(serializer),
            count => serializer.collect_seq(std::iter::repeat_n(&next, count)),
        }
    }
}

/// Encodes whatever one value a deserializer has.
pub fn transcode<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    let (value, mut bytes) = (serde::Deserialize::deserialize(deserializer)?, Vec::new());
    rmpv::encode::write_value(&mut bytes, &value).map_err(serde::de::Error::custom)?;
    Ok(bytes)
}

/// Words for whose state has this key.
pub fn show_key(key: &[u8]) -> String {
    match key {
        [] => "the instance".to_owned(),
        key => {
            format!("the key {:.SHOWN$}", serde_json::to_string(&Values(key)).unwrap_or_default())
        }
    }
}

/// Serializes whichever value the decoder has come to, and passes it.
struct NextValue<'a, 'b> {
    decoder: &'b Cell<Decoder<'a>>,
    depth: usize,
}

impl Serialize for NextValue<'_, '_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.depth > MAX_DEPTH {
            return Err(S::Error::custom(format!("a value is nested over {MAX_DEPTH} deep")));
        }
        let mut decoder = self.decoder.get();
        let item = decoder.item().map_err(S::Error::custom)?;
        self.decoder.set(decoder);
        let inner = Self { decoder: self.decoder, depth: self.depth + 1 };
        match item {
            Item::Nil => serializer.serialize_none(),
            Item::Boolean(value) => serializer.serialize_bool(value),
            Item::Unsigned(number) => serializer.serialize_u64(number),
            Item::Negative(number) => serializer.serialize_i64(number),
            Item::Float(number) => serializer.serialize_f64(number),
            Item::Decimal(digits) => serde_json::from_str::<&RawValue>(digits)
                .map_err(S::Error::custom)?
                .serialize(serializer),
            Item::Text(text) => serializer.serialize_str(text),
            Item::Binary(bytes) => serializer.serialize_bytes(bytes),
            Item::List(len) => {
                let mut list = serializer.serialize_seq(Some(len))?;
                (0..len).try_for_each(|_| list.serialize_element(&inner))?;
                list.end()
            }
            Item::Map(len) => {
                let mut map = serializer.serialize_map(Some(len))?;
                (0..len).try_for_each(|_| map.serialize_entry(&inner, &inner))?;
                map.end()
            }
        }
    }
}

impl Emit for Values<'_> {
    #[inline]
    fn encode(&self, encoder: &mut Encoder<'_>) {
        encoder.raw(self.0);
    }

    fn hash_field(&self, position: usize, hash: u64) -> u64 {
        key::hash_field(self.0, position, hash)
    }
}
