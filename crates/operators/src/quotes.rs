//! Tells quotes that enclose a cell from those that are part of its text, which would take in the rows below.

use csv::ByteRecord;
use memchr::memchr;

use crate::Dialect;
use crate::block::lines;
use crate::dialect::is_blank;

/// What the quotes of a row come to.
pub enum Quotes<'a> {
    /// They enclose cells, or there are none.
    Sound,
    /// The row is this line alone, with these cells.
    Text(&'a [u8], ByteRecord),
    /// This line opens one that nothing closes.
    Open(&'a [u8]),
}

/// Judges what CSV's rules take for one row, which may end with a quote open, and may end its file.
pub fn judge<'a>(row: &'a [u8], dialect: &Dialect, is_open: bool, is_last: bool) -> Quotes<'a> {
    if memchr(b'"', row).is_none() {
        return Quotes::Sound;
    }
    let (separator, columns) = (dialect.separator, dialect.heading.len());
    let mut lines = lines(row).map(|it| &row[it]);
    let (line, next) = (lines.next().unwrap_or_default(), lines.next());
    // A cell rarely holds a tab, so two lines that have all their tabs are two rows.
    let is_row =
        |line| separator == b'\t' && columns > 1 && cells(line, separator).len() == columns;
    match next {
        _ if next.map_or(is_open && is_last, is_row) && is_row(line) => {}
        _ if !is_open && is_quoted_well(row, separator) => return Quotes::Sound,
        None if !is_open => {}
        _ => return Quotes::Open(line),
    }
    Quotes::Text(line, cells(line, separator))
}

/// Whether each quote that closes a cell is at that cell's end.
fn is_quoted_well(row: &[u8], separator: u8) -> bool {
    let mut outside = row.split(|&it| it == b'"').skip(2).step_by(2);
    outside.all(|it| it.first().is_none_or(|next| [separator, b'\r', b'\n'].contains(next)))
}

/// The cells of one line, with each quote that doesn't enclose a whole one.
fn cells(line: &[u8], separator: u8) -> ByteRecord {
    let (mut row, mut rest) = (ByteRecord::new(), Some(line));
    while let Some(text) = rest {
        let end = |text| memchr(separator, text).unwrap_or(<[u8]>::len(text));
        let (cell, after) = match unquote(text) {
            Some((cell, after)) if is_blank(&after[..end(after)]) => (cell, after),
            _ => (text[..end(text)].to_vec(), text),
        };
        row.push_field(&cell);
        rest = after.get(end(after) + 1..);
    }
    row
}

/// What a quote at the start of a text encloses, and what follows that.
fn unquote(text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let (mut cell, mut rest) = (Vec::new(), text.strip_prefix(b"\"")?);
    loop {
        let (before, quote) = rest.split_at(memchr(b'"', rest)?);
        cell.extend(before);
        let Some(more) = quote.strip_prefix(b"\"\"") else { return Some((cell, &quote[1..])) };
        cell.push(b'"');
        rest = more;
    }
}
