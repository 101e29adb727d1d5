//! The messages of version 1 of the `pgoutput` protocol.

use anyhow::{Context, Result, bail};
use bytes::Buf;

/// A row's cells as text. One that is `None` is null, and one that isn't there hasn't changed.
pub type Cells<'a> = Vec<Option<Option<&'a str>>>;

pub enum Message<'a> {
    /// A table, and the name and the type of each column.
    Relation(u32, Vec<(&'a str, u32)>),
    /// A table, the row as it was with whether that is more than its key, and the row as it is.
    Change {
        table: u32,
        is_insert: bool,
        old: Option<(Cells<'a>, bool)>,
        new: Option<Cells<'a>>,
    },
    Truncate(Vec<u32>),
    Other,
}

fn name<'a>(bytes: &mut &'a [u8]) -> Result<&'a str> {
    let name = std::ffi::CStr::from_bytes_until_nul(bytes)?.to_str()?;
    bytes.advance(name.len() + 1);
    Ok(name)
}

fn cells<'a>(bytes: &mut &'a [u8]) -> Result<Cells<'a>> {
    let count = bytes.try_get_u16()?;
    let cell = |_| match bytes.try_get_u8()? {
        b'n' => Ok(Some(None)),
        b'u' => Ok(None),
        b't' => {
            let len = bytes.try_get_u32()? as usize;
            Ok(Some(Some(str::from_utf8(bytes.split_off(..len).context("a cell is cut off")?)?)))
        }
        other => bail!("a cell is of the unknown kind {other}"),
    };
    (0..count).map(cell).collect()
}

pub fn parse(mut bytes: &[u8]) -> Result<Message<'_>> {
    let bytes = &mut bytes;
    Ok(match bytes.try_get_u8()? {
        b'R' => {
            let (table, _schema, _name, _identity) =
                (bytes.try_get_u32()?, name(bytes)?, name(bytes)?, bytes.try_get_u8()?);
            let count = bytes.try_get_u16()?;
            let column = |_| {
                let (_flags, name, type_id, _modifier) =
                    (bytes.try_get_u8()?, name(bytes)?, bytes.try_get_u32()?, bytes.try_get_u32()?);
                Ok((name, type_id))
            };
            Message::Relation(table, (0..count).map(column).collect::<Result<_>>()?)
        }
        tag @ (b'I' | b'U' | b'D') => {
            let (table, mut old, mut new) = (bytes.try_get_u32()?, None, None);
            while let Ok(image) = bytes.try_get_u8() {
                match image {
                    b'N' => new = Some(cells(bytes)?),
                    _ => old = Some((cells(bytes)?, image == b'O')),
                }
            }
            Message::Change { table, is_insert: tag == b'I', old, new }
        }
        b'T' => {
            let (count, _options) = (bytes.try_get_u32()?, bytes.try_get_u8()?);
            Message::Truncate((0..count).map(|_| bytes.try_get_u32()).collect::<Result<_, _>>()?)
        }
        _ => Message::Other,
    })
}
