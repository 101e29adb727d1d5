//! A message as a record. Its value has the fields, and those of [`FIELDS`] stand for the rest of it.

use std::borrow::Cow;
use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use ardea_instance::Timestamp;
use ardea_kafka::Message;
use serde::{Deserialize, Serialize};

use crate::OPERATION;

pub const KEY: &str = "_key";
pub const HEADERS: &str = "_headers";
pub const TIMESTAMP: &str = "_timestamp";
/// The fields that a source can add to a record.
pub const FIELDS: [&str; 6] = [KEY, HEADERS, TIMESTAMP, "_topic", "_partition", "_offset"];

/// What a message's value is.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Format {
    /// An object.
    Json,
    /// The field `line`.
    Text,
}

/// Bytes as text. Those that aren't any are `\x` and hex digits.
fn show(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes)
        .map_or_else(|_| format!("\\x{}", hex::encode(bytes)).into(), Cow::Borrowed)
}

/// Undoes [`show`].
pub fn bytes_of(text: &str) -> Cow<'_, [u8]> {
    let bytes = text.strip_prefix("\\x").and_then(|it| hex::decode(it).ok());
    bytes.filter(|it| str::from_utf8(it).is_err()).map_or(text.as_bytes().into(), Cow::Owned)
}

fn add(name: &str, value: impl Serialize, json: &mut Vec<u8>) -> Result<()> {
    serde_json::to_writer(&mut *json, name)?;
    json.push(b':');
    serde_json::to_writer(&mut *json, &value)?;
    Ok(json.write_all(b",")?)
}

fn add_key(name: &str, message: &Message<'_>, json: &mut Vec<u8>) -> Result<()> {
    let key = message.key().map(show);
    // A key that is a whole number must equal that number in a value.
    match key.as_ref().and_then(|key| key.parse::<i64>().ok().filter(|it| it.to_string() == **key))
    {
        Some(number) => add(name, number, json),
        None => add(name, key, json),
    }
}

/// How messages are read.
#[derive(Clone, Serialize, Deserialize)]
pub struct Reading {
    pub format: Format,
    /// The field that gets the key, unless the value has one of that name.
    pub key: Option<String>,
    /// Those of [`FIELDS`] that are wanted.
    pub fields: Vec<String>,
}

impl Reading {
    /// The record as JSON, which is made in the buffer unless it is just the value.
    #[inline]
    pub fn json<'a>(
        &self,
        message: &'a Message<'_>,
        (topic, partition): (&str, i32),
        json: &'a mut Vec<u8>,
    ) -> Result<&'a [u8]> {
        let value = message.value();
        if let (Some(value @ [b'{', ..]), Format::Json, None, []) =
            (value, self.format, &self.key, &self.fields[..])
        {
            return Ok(value);
        }
        json.clear();
        json.push(b'{');
        let needs_key = value.is_none() && !self.fields.iter().any(|it| it == KEY);
        if let Some(name) = self.key.as_deref().or(needs_key.then_some(KEY)) {
            add_key(name, message, json)?;
        }
        for name in &self.fields {
            match &**name {
                KEY => add_key(name, message, json)?,
                HEADERS => {
                    let headers = message
                        .headers()
                        .into_iter()
                        .map(|(name, value)| (name.to_string_lossy(), value.map(show)));
                    add(name, std::collections::BTreeMap::from_iter(headers), json)?;
                }
                TIMESTAMP => add(name, message.timestamp().map(Timestamp::from_millis), json)?,
                "_topic" => add(name, topic, json)?,
                "_partition" => add(name, partition, json)?,
                "_offset" => add(name, message.offset(), json)?,
                _ => bail!("a message has no `{name}`"),
            }
        }
        match (value, self.format) {
            (None, _) => add(OPERATION, "delete", json)?,
            (Some(value), Format::Text) => {
                add("line", str::from_utf8(value).ok().context("it isn't UTF-8 text")?, json)?
            }
            (Some(value), Format::Json) => {
                ensure!(!value.trim_ascii().is_empty(), "it is empty");
                let Some(fields) = value.trim_ascii().strip_prefix(b"{") else { return Ok(value) };
                json.pop_if(|it| *it == b',' && fields.trim_ascii() == b"}");
                json.extend(fields);
                return Ok(json);
            }
        }
        json.pop();
        json.push(b'}');
        Ok(json)
    }
}
