//! Reads CSV. A quoted cell may hold line endings, so one instance reads all of a file.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;

use anyhow::{Context, Result, anyhow, ensure};
use ardea::{Fatal, SourceContext};
use csv::{ByteRecord, StringRecord};
use serde::{Deserialize, Serialize};

use crate::block::{Block, NOT_TEXT};
use crate::dialect::{is_blank, reader};
use crate::listing::unreadable;
use crate::quotes::{Quotes, judge};
use crate::{Dialect, File, Format, Given, Parse, Section, Type};

/// The format with a header, and a record in each row below it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Csv<P> {
    /// What a row is read as.
    pub parser: P,
    /// What isn't left to the file.
    pub given: Given,
    /// Names that stand for those in a header, in any letter case.
    pub spellings: Vec<String>,
    /// By column.
    pub types: BTreeMap<String, Type>,
    #[serde(skip)]
    dialects: HashMap<Section, Dialect>,
}

impl<P> Csv<P> {
    /// Reads rows with this parser.
    pub fn new(parser: P) -> Self {
        let (given, spellings, types, dialects) = Default::default();
        Self { parser, given, spellings, types, dialects }
    }
}

impl<P: Parse> Csv<P> {
    /// How a file was saved, unless it is blank.
    pub fn dialect(&self, section: &Section) -> Result<Option<Dialect>> {
        let head = section.head().with_context(|| unreadable(section.path()))?;
        let refuse =
            |cause| Fatal::error(format!("{} as CSV: {cause}", unreadable(section.path())));
        let Some(mut dialect) = Dialect::of(&head, &self.given).map_err(refuse)? else {
            return Ok(None);
        };
        dialect.conform(&self.spellings, &self.types);
        match dialect.header.iter().find(|it| !self.parser.takes(it)) {
            Some(name) => Err(refuse(anyhow!(
                "it has a column `{name}`, and the first file hasn't; read them apart"
            ))),
            None => Ok(Some(dialect)),
        }
    }
}

/// Whether a row has a record, and isn't blank or the header again.
fn has_record(row: &ByteRecord, dialect: &Dialect) -> Result<bool> {
    let (cells, columns) = (row.len(), dialect.header.len());
    let is_header = || {
        row.as_slice().strip_prefix("\u{feff}".as_bytes()).unwrap_or(row.as_slice())
            == dialect.heading.as_slice()
    };
    if row.iter().all(is_blank) || is_header() {
        return Ok(false);
    }
    let fits = cells >= columns && row.iter().skip(columns).all(is_blank);
    ensure!(
        fits,
        "it has {cells} cell{} between `{}`, and the header has {columns}",
        if cells == 1 { "" } else { "s" },
        char::from(dialect.separator).escape_default()
    );
    Ok(true)
}

impl<P: Parse> Format for Csv<P> {
    type Out<'a> = P::Out<'a>;

    const IS_DIVISIBLE: bool = false;

    fn read(&mut self, mut block: Block, context: &mut SourceContext<File<Self>>) -> Result<usize> {
        let (bytes, (_, is_last)) = (block.bytes, block.ends);
        let known = self.dialects.remove(block.section).filter(|it| it.has_rows);
        let Some(dialect) = known.map_or_else(|| self.dialect(block.section), |it| Ok(Some(it)))?
        else {
            let is_empty = !bytes.iter().any(u8::is_ascii_alphanumeric);
            return is_empty.then_some(bytes.len()).ok_or_else(|| {
                Fatal::error(format!("{}: there is no header in the first 256 KiB", block.place(0)))
            });
        };
        let first = bytes.len().min(dialect.body.saturating_sub(block.offset) as usize);
        // A row whose quote is still open takes in the mark that follows the block.
        let mut rows =
            reader((dialect.separator, dialect.quotes), bytes[first..].chain(&b"\n\0"[..]));
        let (mut row, mut read) = (ByteRecord::new(), first);
        while let Some(blank) = bytes[read..].iter().position(|it| !b"\r\n".contains(it)) {
            let start = read + blank;
            if start > blank + first && context.is_interrupted() {
                break;
            }
            rows.read_byte_record(&mut row)?;
            let end = first + rows.position().byte() as usize;
            let (is_open, text) = (end > bytes.len() + 1, &bytes[start..end.min(bytes.len())]);
            if is_open && !is_last {
                break;
            }
            let text = match judge(text, &dialect, is_open) {
                Quotes::Sound => text,
                Quotes::Text(line, cells) => {
                    row = cells;
                    line
                }
                Quotes::Bad(text, why) => {
                    context.set_aside(text.trim_ascii_end(), why);
                    context.place(|| block.place(start))?;
                    read = start + text.len();
                    break;
                }
            };
            read = start + text.len();
            let cells = StringRecord::from_byte_record(row);
            let tuple = match &cells {
                Err(_) => Err(anyhow!("it {NOT_TEXT}")),
                Ok(cells) => has_record(cells.as_byte_record(), &dialect)
                    .and_then(|it| it.then(|| self.parser.cells(&dialect, cells)).transpose()),
            };
            match tuple {
                Ok(tuple) => tuple.map_or(Ok(()), |it| context.emit(it))?,
                Err(error) => context.set_aside(text.trim_ascii_end(), error),
            }
            context.place(|| block.place(start))?;
            row = cells.map_or_else(|it| it.into_byte_record(), StringRecord::into_byte_record);
            // The reader has gone past a line with a stray quote.
            if bytes[read..end.min(bytes.len())].iter().any(|it| !b"\r\n".contains(it)) {
                break;
            }
        }
        if bytes[read..].iter().all(|it| b"\r\n".contains(it)) {
            read = bytes.len();
        }
        if !is_last || read < bytes.len() {
            self.dialects.insert(block.section.clone(), dialect);
        }
        Ok(read)
    }
}
