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
    /// This much of it can't be read, for this reason.
    Bad(&'a [u8], &'static str),
}

/// Judges what CSV's rules take for one row, which may end with a quote open.
pub fn judge<'a>(row: &'a [u8], dialect: &Dialect, is_open: bool) -> Quotes<'a> {
    if dialect.quotes == Some(false) || memchr(b'"', row).is_none() {
        return Quotes::Sound;
    }
    let (separator, columns) = (dialect.separator, dialect.heading.len());
    let mut lines = lines(row).map(|it| &row[it]).filter(|it| !it.is_empty());
    let (line, next) = (lines.next().unwrap_or_default(), lines.next());
    let is_closed = !is_open
        && cells(row, separator).all(|(cell, is_quoted)| is_quoted || !cell.starts_with(b"\""));
    // Programs that write tabs often quote nothing, and their cells have no tabs.
    let may_be_raw = separator == b'\t' && columns > 1 && dialect.quotes.is_none();
    let is_row = |text| may_be_raw && cells(text, separator).count() == columns;
    match next {
        None if is_closed => Quotes::Sound,
        Some(next) if is_closed && [row, line, next].into_iter().chain(lines).all(is_row) => {
            Quotes::Bad(
                row,
                "it may be one row with a quoted cell, or several with stray quotes; add `quotes: true` or `quotes: false`",
            )
        }
        _ if is_closed && (is_row(row) || !is_row(line)) => Quotes::Sound,
        _ if is_row(line) || next.is_none() && !is_open => {
            Quotes::Text(line, cells(line, separator).map(unescape).collect())
        }
        _ => Quotes::Bad(line, "it opens a quote that is never closed"),
    }
}

/// Each cell of a row, and whether quotes enclose all of it. Those are left out.
fn cells(row: &[u8], separator: u8) -> impl Iterator<Item = (&[u8], bool)> {
    let (mut rest, end) =
        (Some(row), move |text| memchr(separator, text).unwrap_or(<[u8]>::len(text)));
    std::iter::from_fn(move || {
        let text = rest?;
        let (cell, after) = match unquote(text) {
            Some((inside, after)) if is_blank(&after[..end(after)]) => ((inside, true), after),
            _ => ((&text[..end(text)], false), text),
        };
        rest = after.get(end(after) + 1..);
        Some(cell)
    })
}

/// What a quote at the start of a text encloses, and what follows that.
fn unquote(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let (text, mut at) = (text.strip_prefix(b"\"")?, 0);
    loop {
        at += memchr(b'"', &text[at..])?;
        match text[at + 1..].starts_with(b"\"") {
            true => at += 2,
            false => return Some((&text[..at], &text[at + 1..])),
        }
    }
}

fn unescape((cell, is_quoted): (&[u8], bool)) -> Vec<u8> {
    let runs = cell.chunk_by(|&one, &other| is_quoted && [one, other] == *b"\"\"");
    runs.flat_map(|it| &it[..it.len().div_ceil(2)]).copied().collect()
}
