//! Reads files with a JSON object on each line. A line that isn't one becomes a dead letter.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use anyhow::{Result, bail};
use ardea::encoding::Encoded;
use ardea::{Next, Serde, Source, SourceContext};
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor,
};
use serde::{Deserialize, Serialize};

use crate::File;
use crate::file::{Cursor, Section};

/// What a line is read as.
pub trait Parse: Clone + Send + Sync + 'static {
    /// The tuple.
    type Out<'a>: ardea::encoding::Emit;
    /// Reads one line.
    fn parse(&mut self, line: &str) -> serde_json::Result<Self::Out<'_>>;
}

/// A source of JSON lines.
#[derive(Clone, Serialize, Deserialize)]
pub struct JsonLines<P>(pub File, pub P);

impl File {
    /// Reads each line as a `T`.
    pub fn json<T>(self) -> JsonLines<Typed<T>> {
        JsonLines(self, Typed(PhantomData))
    }
}

/// A line's text, or nothing if it is blank.
pub fn text_of(line: &[u8]) -> Result<Option<&str>> {
    let Some(text) = ardea_transport::bytes::text(line) else { bail!("it isn't UTF-8 text") };
    Ok(Some(text.trim_start_matches('\u{feff}')).filter(|it| !it.trim_ascii().is_empty()))
}

impl<P: Parse> Source for JsonLines<P> {
    type Out<'a> = P::Out<'a>;
    type Partition = Section;
    type Position = Option<Cursor>;

    fn partitions(&self) -> Result<Vec<Section>> {
        self.0.partitions()
    }

    fn ordered_partitions(&self) -> Result<Vec<Section>> {
        self.0.ordered_partitions()
    }

    fn size(&self, section: &Section) -> Option<u64> {
        self.0.size(section)
    }

    fn name(&self, section: &Section) -> String {
        self.0.name(section)
    }

    fn read(
        &mut self,
        section: &Section,
        position: &mut Option<Cursor>,
        context: &mut SourceContext<Self>,
    ) -> Result<Next> {
        let Self(file, parser) = self;
        let (block, numbers) = file.read_block(section, position)?;
        block.each_line(numbers, position, context, |line, context| {
            let line = &block.bytes[line];
            let unreadable = |error: serde_json::Error| {
                let message = error.to_string().replace(" at line 1 column", " at column");
                anyhow::anyhow!(
                    "it isn't {}: {message}",
                    if error.is_data() { "the record that was expected" } else { "JSON" }
                )
            };
            match text_of(line)
                .and_then(|text| text.map(|it| parser.parse(it).map_err(unreadable)).transpose())
            {
                Ok(Some(tuple)) => context.emit(tuple)?,
                Ok(None) => {}
                Err(error) => context.set_aside(line, error),
            }
            Ok(())
        })
    }
}

/// Reads lines as a Rust type.
pub struct Typed<T>(PhantomData<fn() -> T>);

impl<T> Clone for Typed<T> {
    fn clone(&self) -> Self {
        Self(PhantomData)
    }
}

impl<T: Serialize + DeserializeOwned + 'static> Parse for Typed<T> {
    type Out<'a> = Serde<T>;

    fn parse(&mut self, line: &str) -> serde_json::Result<Serde<T>> {
        serde_json::from_str(line).map(Serde)
    }
}

/// Reads any objects, as the values of some fields and then a map of the rest.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Named {
    fields: Vec<String>,
    #[serde(skip)]
    buffers: Box<Buffers>,
}

#[derive(Clone, Default)]
struct Buffers {
    tuple: Encoded,
    named: Vec<u8>,
    /// Where each field is in that.
    ranges: Vec<Range<usize>>,
    rest: Vec<u8>,
}

impl Named {
    /// With these fields, which are null where an object lacks them.
    pub fn new(fields: Vec<String>) -> Self {
        Self { fields, ..Self::default() }
    }
}

impl Parse for Named {
    type Out<'a> = &'a Encoded;

    fn parse(&mut self, line: &str) -> serde_json::Result<&Encoded> {
        let mut json = serde_json::Deserializer::from_str(line);
        json.deserialize_map(&mut *self).and_then(|()| json.end())?;
        Ok(&self.buffers.tuple)
    }
}

impl<'de> Visitor<'de> for &mut Named {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (Buffers { tuple, named, ranges, rest }, mut others) = (&mut *self.buffers, 0);
        [&mut tuple.values, &mut *named, &mut *rest].into_iter().for_each(Vec::clear);
        named.push(0xc0);
        ranges.clear();
        ranges.resize(self.fields.len(), 0..1);
        while let start = rest.len()
            && map.next_key_seed(Packed(rest))?.is_some()
        {
            let key = ardea::encoding::Decoder::new(&rest[start..]).text();
            let Some(at) = self.fields.iter().position(|it| Some(it.as_str()) == key) else {
                map.next_value_seed(Packed(rest)).map(|()| others += 1)?;
                continue;
            };
            rest.truncate(start);
            let start = named.len();
            map.next_value_seed(Packed(named))?;
            ranges[at] = start..named.len();
        }
        ranges.iter().for_each(|it| tuple.values.extend_from_slice(&named[it.clone()]));
        rmp::encode::write_map_len(&mut tuple.values, others).map_err(de::Error::custom)?;
        tuple.values.extend_from_slice(rest);
        Ok(())
    }
}

/// Appends the next value in the tuple encoding.
struct Packed<'a>(&'a mut Vec<u8>);

impl Packed<'_> {
    /// Writes a list or a map, whose length is known only at its end.
    fn many<E>(
        self,
        tag: u8,
        mut next: impl FnMut(&mut Vec<u8>) -> Result<bool, E>,
    ) -> Result<(), E> {
        let (start, mut len) = (self.0.len(), 0u32);
        self.0.extend([tag, 0, 0, 0, 0]);
        while next(self.0)? {
            len += 1;
        }
        self.0[start + 1..][..4].copy_from_slice(&len.to_be_bytes());
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Packed<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident($type:ty) => $write:ident),*) => {$(
        fn $visit<E: de::Error>(self, value: $type) -> Result<(), E> {
            rmp::encode::$write(self.0, value).map(drop).map_err(E::custom)
        }
    )*};
}

impl<'de> Visitor<'de> for Packed<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_bool(bool) => write_bool, visit_u64(u64) => write_uint, visit_i64(i64) => write_sint);
    scalars!(visit_f64(f64) => write_f64, visit_str(&str) => write_str);

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        rmp::encode::write_nil(self.0).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        self.many(0xdd, |bytes| Ok(list.next_element_seed(Packed(bytes))?.is_some()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        self.many(0xdf, |bytes| match map.next_key_seed(Packed(bytes))? {
            Some(()) => map.next_value_seed(Packed(bytes)).map(|()| true),
            None => Ok(false),
        })
    }
}
