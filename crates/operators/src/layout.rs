//! How records are written as text: the format, and the compression.

use std::io::Write;

use anyhow::Result;
use ardea::encoding::Decoder;
use ardea::{BadRecord, Record, SinkContext};
use serde::{Deserialize, Serialize};

use crate::dialect::is_formula;
use crate::json::plain;

/// A way to make text smaller. Each batch is packed alone, and readers take them one after another.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Compression {
    /// As `gzip`.
    Gzip,
    /// As `zstd`.
    Zstd,
}

impl Compression {
    pub(crate) fn pack(self, text: &[u8]) -> std::io::Result<Vec<u8>> {
        match self {
            Self::Zstd => zstd::bulk::compress(text, zstd::DEFAULT_COMPRESSION_LEVEL),
            Self::Gzip => {
                let mut packer =
                    flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(3));
                packer.write_all(text).and_then(|()| packer.finish())
            }
        }
    }
}

/// How a record becomes a line.
#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Layout {
    /// As a JSON object.
    #[default]
    Json,
    /// As its field `line`, or its only one.
    Text,
    /// As a row under a header.
    Csv {
        /// If there are none, they are the fields of the first record.
        columns: Vec<String>,
        /// Other fields are left out. Without this, a record that has one is a dead letter.
        selects: bool,
    },
}

fn add_cell(text: &str, is_text: bool, row: &mut Vec<u8>) {
    let mark = if is_text && is_formula(text) { "'" } else { "" };
    match text.bytes().any(|it| b",;|\t\"\r\n".contains(&it)) {
        true => ["\"", mark, &text.replace('"', "\"\""), "\","]
            .iter()
            .for_each(|it| row.extend(it.as_bytes())),
        false => [mark, text, ","].iter().for_each(|it| row.extend(it.as_bytes())),
    }
}

fn end_row(row: &mut Vec<u8>) {
    row.pop_if(|it| *it == b',');
    row.push(b'\n');
}

impl Layout {
    pub(crate) fn extension(&self) -> &'static str {
        match self {
            Self::Json => "jsonl",
            Self::Text => "txt",
            Self::Csv { .. } => "csv",
        }
    }

    /// What comes before the first record.
    pub(crate) fn header(&self) -> Vec<u8> {
        let mut header = Vec::new();
        if let Self::Csv { columns, .. } = self {
            columns.iter().for_each(|it| add_cell(it, true, &mut header));
            end_row(&mut header);
        }
        header
    }

    /// Adds a record's line to a sink's batch.
    pub fn stage(&mut self, record: Record, context: &mut SinkContext) -> Result<()> {
        match self {
            Self::Json => return context.stage_json(record),
            Self::Text => {
                context.staged().extend(Self::text(record)?.as_bytes());
                context.staged().push(b'\n');
            }
            Self::Csv { columns, selects } => {
                if columns.is_empty() {
                    columns.extend(record.entries().map(|it| it.0.to_owned()));
                }
                let mut cells =
                    smallvec::SmallVec::<_, 32>::from_iter(columns.iter().map(|_| crate::row::NIL));
                for (guess, (name, value)) in record.entries().enumerate() {
                    let guess = columns.get(guess).is_some_and(|it| it == name).then_some(guess);
                    match guess.or_else(|| columns.iter().position(|it| it == name)) {
                        Some(at) => cells[at] = value,
                        None if *selects || value == crate::row::NIL => {}
                        None => {
                            return Err(BadRecord::error(format!(
                                "the header has no `{name}`; list the `columns`"
                            )));
                        }
                    }
                }
                for value in cells {
                    add_cell(
                        &plain(value)?,
                        Decoder::new(value).text().is_some(),
                        context.staged(),
                    );
                }
                end_row(context.staged());
            }
        }
        Ok(())
    }

    /// A record as text.
    pub fn text(record: Record<'_>) -> Result<std::borrow::Cow<'_, str>> {
        let only =
            || record.entries().next().filter(|_| record.entries().count() == 1).map(|it| it.1);
        let lacking =
            || BadRecord::error("text needs a field `line`, or only one field; make it with `map`");
        plain(record.field("line").or_else(only).ok_or_else(lacking)?)
    }
}
