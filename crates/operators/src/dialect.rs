//! How a CSV file was saved, as its first rows show: the separator, the header, and what numbers look like.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use csv::{ByteRecord, ReaderBuilder, StringRecord};
use serde::{Deserialize, Serialize};

use crate::block::{NOT_TEXT, lines};
use crate::json::{is_number, pack_number, pack_text};
use crate::row::NIL;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many rows show the separator and the header.
const ROWS: usize = 200;
/// What a spreadsheet takes for the start of a formula.
const FORMULA: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// What the cells of a column are, where that isn't left to each.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Type {
    /// Text, even if it has only digits.
    Text,
    /// Numbers, even with zeros before them.
    Number,
    /// Text, since some are digits with zeros before them.
    Padded,
}

impl Type {
    /// That of a text.
    pub fn of(text: &str) -> Self {
        let has_zeros = text.len() > 1 && text.starts_with('0');
        if has_zeros && text.bytes().all(|it| it.is_ascii_digit()) {
            Self::Padded
        } else {
            Self::Text
        }
    }
}

/// How to read one file.
#[derive(Clone)]
pub struct Dialect {
    /// The name of each column.
    pub header: StringRecord,
    /// The type that each has in the sample, if it has one.
    pub sampled: Vec<Option<Type>>,
    /// Those names as the file has them.
    pub(crate) heading: ByteRecord,
    pub(crate) separator: u8,
    pub(crate) quotes: Option<bool>,
    /// The offset of the end of the header.
    pub(crate) body: u64,
    /// Whether its sample had anything below the header.
    pub(crate) has_rows: bool,
    is_padded: bool,
    /// What is before a fraction, unless the file leaves that open.
    point: Option<char>,
    /// The columns that have nothing but `true` and `false`.
    flags: Vec<bool>,
    types: Vec<Option<Type>>,
}

/// The separator, and [`Given::quotes`].
type Marks = (u8, Option<bool>);

pub fn reader<R: std::io::Read>((separator, quotes): Marks, text: R) -> csv::Reader<R> {
    ReaderBuilder::new()
        .delimiter(separator)
        .quoting(quotes != Some(false))
        .has_headers(false)
        .flexible(true)
        .from_reader(text)
}

pub fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

/// The rows that aren't blank, each with the offset of its end.
fn rows(marks: Marks, text: &[u8]) -> impl Iterator<Item = (ByteRecord, u64)> {
    let mut reader = reader(marks, text);
    let all = std::iter::from_fn(move || {
        let mut row = ByteRecord::new();
        reader.read_byte_record(&mut row).ok()?.then(|| (row, reader.position().byte()))
    });
    all.filter(|it| !it.0.iter().all(is_blank))
}

/// The commonest number of cells in a row, and how many rows have it.
fn width(marks: Marks, text: &[u8]) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    rows(marks, text).take(ROWS).for_each(|it| *counts.entry(it.0.len()).or_insert(0) += 1);
    counts.into_iter().max_by_key(|it| (it.0 > 1 && it.1 > 1, it.1)).unwrap_or((1, 0))
}

/// A number without the marks that group its digits in threes, and with a point before its fraction.
fn ungroup(cell: &str, point: char) -> Option<String> {
    let (whole, fraction) = cell.split_once(point).map_or((cell, None), |it| (it.0, Some(it.1)));
    let groups = || whole.split([if point == '.' { ',' } else { '.' }, '\u{a0}', '\u{202f}']);
    let first = groups().next()?.trim_start_matches('-').len();
    let is_grouped =
        groups().count() == 1 || first <= 3 && groups().skip(1).all(|it| it.len() == 3);
    let digits = String::from_iter(groups().chain(fraction.into_iter().flat_map(|it| [".", it])));
    (is_grouped && is_number(&digits)).then_some(digits)
}

/// Whether a cell is a number only if this is the mark before fractions.
fn shows(cell: &str, point: char) -> bool {
    cell.contains(point)
        && ungroup(cell, point).is_some()
        && ungroup(cell, if point == '.' { ',' } else { '.' }).is_none()
}

fn is_flag(cell: &str) -> bool {
    cell.eq_ignore_ascii_case("true") || cell.eq_ignore_ascii_case("false")
}

/// What a user has said of a file, in place of what its first rows suggest.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Given {
    /// What is between cells.
    pub separator: Option<u8>,
    /// Whether quotes enclose cells.
    pub quotes: Option<bool>,
    /// What is before a number's fraction.
    pub point: Option<char>,
    /// The columns of a file that has no header.
    pub header: Vec<String>,
}

impl Dialect {
    /// Works it out from the start of a file, unless that is blank.
    pub fn of(head: &[u8], given: &Given) -> Result<Option<Self>> {
        // Excel reads a first line like `sep=;`, and some programs write one for it.
        let (stated, skipped) = match head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head) {
            [b's', b'e', b'p', b'=', stated, b'\r' | b'\n', ..] => (Some(*stated), 1),
            _ => (None, 0),
        };
        let fit = |&it: &u8| {
            let (cells, count) = width((it, given.quotes), head);
            let has_header =
                rows((it, given.quotes), head).next().is_some_and(|it| it.0.len() == cells);
            (cells > 1, count, has_header, cells)
        };
        let likeliest = || SEPARATORS.into_iter().rev().max_by_key(fit).unwrap_or(b',');
        let separator = given.separator.or(stated).unwrap_or_else(likeliest);
        let marks = (separator, given.quotes);
        let (cells, all) = (width(marks, head).0, || rows(marks, head).skip(skipped));
        // A title above the header fills few of its row's cells.
        let named = |row: &ByteRecord| row.iter().filter(|it| !is_blank(it)).count();
        let fullest = all().take(ROWS).map(|it| named(&it.0).min(cells)).max().unwrap_or_default();
        let is_header = |row: &ByteRecord| {
            named(row) * 2 > fullest
                || row.len() > 1 && is_blank(&row[0]) && named(row) + 1 == fullest
        };
        let is_numeral = |cell: &[u8]| str::from_utf8(cell.trim_ascii()).is_ok_and(is_number);
        // One that fills them passes for a title only with a number in it, and a gap before a row with none.
        let line = |end: u64| lines(&head[..end as usize]).count();
        let is_title = |(row, end): &(ByteRecord, u64), (next, next_end): &(ByteRecord, u64)| {
            row.iter().any(is_numeral)
                && !next.iter().any(is_numeral)
                && line(*next_end) > line(*end) + 1
        };
        let mut wide = all().filter(|it| is_header(&it.0));
        let (heading, body) = match (wide.next(), wide.next()) {
            _ if !given.header.is_empty() => (ByteRecord::from(&given.header[..]), 0),
            (Some(first), Some(second)) if is_title(&first, &second) => second,
            (Some(first), _) => first,
            (None, _) => return Ok(None),
        };
        let Ok(names) = StringRecord::from_byte_record(heading.clone()) else {
            bail!("its header {NOT_TEXT}")
        };
        ensure!(
            body == 0
                || !is_numeral(&heading[0])
                    && heading.iter().filter(|it| is_numeral(it)).count() != 1,
            "its first row seems to be data; if it has no header, name its `columns`, and if that is a title, \
             put an empty line below it"
        );
        let sample = all()
            .filter(|it| it.1 > body)
            .filter_map(|it| StringRecord::from_byte_record(it.0).ok());
        let sample = Vec::from_iter(sample);
        let has_rows_inside = |name: &str| {
            name.contains(['\r', '\n'])
                && (sample.is_empty() || name.as_bytes().contains(&separator))
        };
        ensure!(
            given.quotes.is_some() || !names.iter().any(has_rows_inside),
            "a quote in its header seems to take in the rows below; close it, or add `quotes: false` if quotes \
             are text, or `quotes: true` if the header is right"
        );
        let is_prose = names.len() > 1
            && names.iter().skip(1).all(|it| it.starts_with(' '))
            && !sample.iter().flatten().any(|it| is_numeral(it.as_bytes()));
        let is_below_a_name =
            |(row, end): (ByteRecord, u64)| row.len() == 1 && line(end) + 1 == line(body);
        ensure!(
            given.separator.or(stated).is_some()
                || !is_prose
                || !all().next().is_some_and(is_below_a_name),
            "its first line may be a title, or the header of its only column; put an empty line below a title, or \
             name a `separator` that no cell has"
        );
        let column = |at| sample.iter().filter_map(move |it| it.get(at)).map(str::trim);
        let is_used =
            |&at: &usize| !names[at].trim().is_empty() || column(at).any(|it| !it.is_empty());
        let len = (0..names.len()).rfind(is_used).map_or(0, |it| it + 1);
        let name = |at: usize| match names[at].trim().trim_matches('"') {
            "" => format!("column_{}", at + 1),
            name => name.to_owned(),
        };
        let header = StringRecord::from_iter((0..len).map(name));
        if let Some(at) = (0..len).find(|&at| header.iter().take(at).any(|it| *it == header[at])) {
            bail!(
                "its header has `{}` twice; rename one, or add a header if it has none",
                &header[at]
            );
        }
        let has_comma = |cell: &str| cell.contains(',') && ungroup(cell, ',').is_some();
        let point = match ['.', ',']
            .map(|point| (0..len).flat_map(column).any(|it| shows(it, point)))
        {
            _ if separator == b',' => Some('.'),
            [true, true] => None,
            [false, false] if separator == b';' || (0..len).flat_map(column).any(has_comma) => None,
            [false, false] => Some('.'),
            [is_point, _] => Some(if is_point { '.' } else { ',' }),
        };
        let sampled = |at| match column(at).filter(|it| !it.is_empty()) {
            cells if cells.clone().any(|it| Type::of(it) == Type::Padded) => Some(Type::Padded),
            mut cells => {
                (cells.clone().next().is_some() && cells.all(is_number)).then_some(Type::Number)
            }
        };
        Ok(Some(Self {
            sampled: (0..len).map(sampled).collect(),
            types: vec![None; len],
            point: given.point.or(point),
            flags: (0..len).map(|at| column(at).all(|it| it.is_empty() || is_flag(it))).collect(),
            is_padded: names.iter().any(|it| it.trim() != it),
            has_rows: !sample.is_empty(),
            header,
            heading,
            separator,
            quotes: given.quotes,
            body,
        }))
    }

    /// Spells the names as these do, where they differ only in letter case, and gives columns types.
    pub fn conform(&mut self, spellings: &[String], types: &BTreeMap<String, Type>) {
        let spell = |name: &str| {
            let is_free = |it: &&String| self.header.iter().all(|other| other != *it);
            let mut others =
                spellings.iter().filter(|_| !spellings.iter().any(|it| it == name)).filter(is_free);
            others
                .find(|it| it.to_lowercase() == name.to_lowercase())
                .map_or(name, |it| it)
                .to_owned()
        };
        self.header = self.header.iter().map(spell).collect();
        self.types = self.header.iter().map(|name| types.get(name).copied()).collect();
    }

    fn number<'a>(&self, cell: &'a str) -> Result<Option<Cow<'a, str>>> {
        let has_marks = || cell.bytes().any(|it| matches!(it, b'.' | b',' | 0x80..));
        Ok(match self.point {
            _ if !matches!(cell.as_bytes(), [b'-' | b'0'..=b'9', ..]) => None,
            // An exponent needs a point or a sign, or it may be part of a code.
            _ if !has_marks() => (is_number(cell)
                && (!cell.contains(['e', 'E']) || cell[1..].contains(['+', '-'])))
            .then_some(cell.into()),
            Some('.') if is_number(cell) => Some(cell.into()),
            Some(point) => ungroup(cell, point).map(Cow::Owned),
            None => match ['.', ','].map(|it| ungroup(cell, it).filter(|_| cell.contains(it))) {
                [one, other]
                    if one.is_some() != other.is_some()
                        && ['.', ','].iter().all(|&it| ungroup(cell, it).is_some()) =>
                {
                    bail!(
                        "`{cell}` may have thousands or a fraction; add `decimal: ','` or `decimal: '.'`"
                    )
                }
                [one, other] => one.or(other).map(Cow::Owned),
            },
        })
    }

    /// Appends a cell of a column in the tuple encoding.
    pub(crate) fn pack(&self, column: usize, cell: &str, bytes: &mut Vec<u8>) -> Result<()> {
        let (trimmed, known) = (cell.trim_ascii(), self.types[column]);
        let unpadded = || match trimmed.trim_start_matches(['+', '0']) {
            rest if rest.starts_with(|it: char| it.is_ascii_digit()) => rest.to_owned(),
            rest => format!("0{rest}"),
        };
        let cell = if self.is_padded { trimmed } else { cell };
        match known {
            _ if cell.is_empty() => bytes.extend(NIL),
            None | Some(Type::Number) if let Some(digits) = self.number(trimmed)? => {
                pack_number(&digits, bytes)
            }
            Some(Type::Number) => match self.number(&unpadded())? {
                Some(digits) => pack_number(&digits, bytes),
                None => bail!("`{}` isn't a number", &self.header[column]),
            },
            None if self.flags[column] && is_flag(trimmed) => {
                bytes.push(0xc2 + u8::from(trimmed.len() == 4))
            }
            _ => pack_text(
                cell.strip_prefix('\'').filter(|it| is_formula(it)).unwrap_or(cell),
                bytes,
            ),
        }
        Ok(())
    }
}

/// Whether text needs an apostrophe before it, for a spreadsheet to show it as it is.
pub fn is_formula(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(FORMULA)
}
