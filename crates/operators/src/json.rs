//! JSON objects as records. Numbers keep their digits, and a line that is no object is a dead letter.

use std::borrow::Cow;
use std::marker::PhantomData;

use anyhow::{Result, anyhow, bail};
use ardea::encoding::{Decoder, Emit, Encoded, Encoder, Item};
use ardea::hosting::Values;
use ardea::{Serde, SourceContext};
use csv::StringRecord;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::block::Block;
use crate::scan::Scanner;
pub use crate::scan::each_field;
use crate::{Dialect, File, Format, Row};

/// What a record is read as.
pub trait Parse: Clone + Send + Sync + 'static {
    /// The tuple.
    type Out<'a>: Emit;
    /// Reads a JSON object.
    fn object(&mut self, json: &str) -> serde_json::Result<Self::Out<'_>>;
    /// Reads a row of CSV, which has a cell for each column.
    fn cells(&mut self, dialect: &Dialect, cells: &StringRecord) -> Result<Self::Out<'_>>;
    /// Whether a field of this name would be kept.
    fn takes(&self, _name: &str) -> bool {
        true
    }

    /// Reads bytes that should be a JSON object, unless they are blank, and says what else they seem to be.
    #[inline]
    fn json(&mut self, bytes: &[u8]) -> Result<Option<Self::Out<'_>>> {
        let Some(text) = ardea_transport::bytes::text(bytes) else { bail!("it isn't UTF-8 text") };
        let text = text.trim_start_matches('\u{feff}').trim_ascii();
        let read = (!text.is_empty()).then(|| self.object(text));
        read.transpose().map_err(|error| explain(text, &error))
    }
}

#[cold]
fn explain(text: &str, error: &serde_json::Error) -> anyhow::Error {
    let message = error.to_string().replace(" at line 1 column", " at column");
    let hint = match text.as_bytes() {
        [0, ..] => "; it seems to be Avro or Protobuf, which can't be read",
        [b'[', ..] | [b'{'] => {
            "; each record must be one object on one line, as `jq -c '.[]'` makes them"
        }
        [b'{', ..] => "",
        _ => "; if it is CSV or plain text, say so with `format`",
    };
    let what = if error.is_data() { "the record that was expected" } else { "JSON" };
    anyhow!("it isn't {what}: {message}{hint}")
}

/// The format with an object on each line.
#[derive(Clone, Serialize, Deserialize)]
pub struct JsonLines<P>(pub P);

impl<P: Parse> Format for JsonLines<P> {
    type Out<'a> = P::Out<'a>;

    fn read(&mut self, block: Block, context: &mut SourceContext<File<Self>>) -> Result<usize> {
        let bytes = block.bytes;
        block.each_line(context, |line, context| {
            match self.0.json(&bytes[line.clone()]) {
                Ok(tuple) => tuple.map_or(Ok(()), |it| context.emit(it))?,
                Err(error) => context.set_aside(&bytes[line], error),
            }
            Ok(())
        })
    }
}

/// Reads records as a Rust type.
pub struct Typed<T>(PhantomData<fn() -> T>);

impl<T> Default for Typed<T> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T> Clone for Typed<T> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<T: Serialize + DeserializeOwned + 'static> Parse for Typed<T> {
    type Out<'a> = Serde<T>;

    fn object(&mut self, json: &str) -> serde_json::Result<Serde<T>> {
        crate::structs::read(json).map(Serde)
    }

    fn cells(&mut self, dialect: &Dialect, cells: &StringRecord) -> Result<Serde<T>> {
        Ok(Serde(cells.deserialize(Some(&dialect.header))?))
    }
}

impl Parse for Row {
    type Out<'a> = &'a Encoded;

    #[inline]
    fn object(&mut self, json: &str) -> serde_json::Result<&Encoded> {
        self.clear();
        Scanner::read(json, |it| {
            it.fields(
                #[inline(always)]
                |name, value| {
                    self.put(
                        name,
                        #[inline(always)]
                        |bytes| value.pack(1, bytes),
                    )
                },
            )
            .map(drop)
        })?;
        Ok(self.finish())
    }

    fn cells(&mut self, dialect: &Dialect, cells: &StringRecord) -> Result<&Encoded> {
        self.clear();
        for (at, (name, cell)) in dialect.header.iter().zip(cells).enumerate() {
            self.put(name, |bytes| dialect.pack(at, cell, bytes))?;
        }
        Ok(self.finish())
    }

    fn takes(&self, name: &str) -> bool {
        self.takes(name)
    }
}

/// The members of a list, as JSON.
pub fn members(json: &str) -> serde_json::Result<impl Iterator<Item = &str>> {
    Ok(serde_json::from_str::<Vec<&RawValue>>(json)?.into_iter().map(RawValue::get))
}

/// What one valid value says: a string's text, and otherwise its JSON.
#[inline(always)]
pub fn unquote(json: &str) -> serde_json::Result<Cow<'_, str>> {
    match json.strip_prefix('"').and_then(|it| it.strip_suffix('"')) {
        Some(text) if text.bytes().fold(false, |found, it| found | (it == b'\\')) => {
            serde_json::from_str(json).map(Cow::Owned)
        }
        text => Ok(text.unwrap_or(json).into()),
    }
}

/// Appends any JSON in the tuple encoding.
pub fn pack(json: &str, bytes: &mut Vec<u8>) -> serde_json::Result<()> {
    Scanner::read(json, |it| it.pack(0, bytes))
}

#[inline(always)]
pub(crate) fn pack_text(text: &str, bytes: &mut Vec<u8>) {
    match text.len() {
        len @ ..32 => bytes.push(0xa0 | len as u8),
        len => drop(rmp::encode::write_str_len(bytes, len as u32)),
    }
    ardea_transport::bytes::append(text.as_bytes(), bytes);
}

/// Appends a number that is valid JSON.
#[inline(always)]
pub(crate) fn pack_number(digits: &str, bytes: &mut Vec<u8>) {
    match digits.parse() {
        Ok(number) => pack_small(bytes, |it| it.unsigned(number)),
        Err(_) if let Ok(number @ ..0) = digits.parse() => {
            pack_small(bytes, |it| it.signed(number))
        }
        Err(_) => Encoder::append(bytes, |it| it.decimal(digits)),
    }
}

/// Appends a value of at most 16 bytes.
#[inline(always)]
pub(crate) fn pack_small(bytes: &mut Vec<u8>, encode: impl Fn(&mut Encoder<'_>)) {
    let start = bytes.len();
    bytes.extend_from_slice(&[0; 16]);
    let len = Encoder::fill(&mut bytes[start..], encode);
    bytes.truncate(start + len);
}

/// Whether text is a number as JSON writes them.
pub fn is_number(text: &str) -> bool {
    matches!(text.as_bytes(), [b'-' | b'0'..=b'9', .., b'0'..=b'9'] | [b'0'..=b'9'])
        && (crate::scan::plain_number(text.as_bytes(), 0) == Some(text.len())
            || text.contains(['e', 'E']) && serde_json::from_str::<&RawValue>(text).is_ok())
}

/// An encoded value as a person would type it: text as it is, null as nothing, and else JSON.
pub fn plain(value: &[u8]) -> Result<Cow<'_, str>> {
    Ok(match Decoder::new(value).item()? {
        Item::Nil => "".into(),
        Item::Text(text) | Item::Decimal(text) => text.into(),
        _ => serde_json::to_string(&Values(value))?.into(),
    })
}
