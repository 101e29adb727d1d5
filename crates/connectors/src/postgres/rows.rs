//! From records as JSON to rows in the text format of `COPY`.

use anyhow::{Result, bail, ensure};
use ardea_instance::Timestamp;
use ardea_operators::json::{each_field, members, unquote};
use ardea_plan::suggest;
use tokio_postgres::types::Type;

use super::{Attribute, Description};
use crate::OPERATION;

/// The ids of the types of whole numbers.
const WHOLE: [u32; 3] = [20, 21, 23];

/// Rows that follow each other, and give values for the same columns.
pub struct Run {
    pub columns: Vec<bool>,
    pub text: Vec<u8>,
}

impl Description {
    /// The column that a field goes in: of its name, or else of that in another letter case.
    pub(super) fn column(&self, field: &str) -> Option<usize> {
        let find = |is: &dyn Fn(&str) -> bool| self.columns.iter().position(|it| is(&it.name));
        find(&|it| it == field).or_else(|| find(&|it| it.eq_ignore_ascii_case(field)))
    }

    /// What to say of a field that has none.
    pub(super) fn lacks(&self, field: &str) -> String {
        let hint = suggest(field, self.columns.iter().map(|it| &it.name));
        format!(
            "{} has no column `{field}`; add it, or `drop` the field in a `map`; {hint}",
            self.quoted
        )
    }
}

fn escape(text: &str, row: &mut Vec<u8>) {
    if !text.bytes().any(|it| it < b' ' || it == b'\\') {
        return row.extend(text.as_bytes());
    }
    for byte in text.bytes() {
        match byte {
            b'\\' => row.extend(b"\\\\"),
            b'\n' => row.extend(b"\\n"),
            b'\r' => row.extend(b"\\r"),
            b'\t' => row.extend(b"\\t"),
            _ => row.push(byte),
        }
    }
}

/// A list as Postgres writes an array.
fn array(json: &str) -> Result<String> {
    let member = |json: &str| match json.as_bytes()[0] {
        b'[' => array(json),
        b'n' => Ok("NULL".to_owned()),
        _ => Ok(format!("\"{}\"", unquote(json)?.replace('\\', "\\\\").replace('"', "\\\""))),
    };
    Ok(format!("{{{}}}", members(json)?.map(member).collect::<Result<Vec<_>>>()?.join(",")))
}

fn add_cell(json: &str, column: &Attribute, row: &mut Vec<u8>) -> Result<()> {
    match json.as_bytes()[0] {
        b'n' => row.extend(b"\\N"),
        b'[' if column.is_array => escape(&array(json)?, row),
        _ if [Type::JSON.oid(), Type::JSONB.oid()].contains(&column.type_id) => escape(json, row),
        // Postgres would drop the offset.
        b'"' if column.type_id == Type::TIMESTAMP.oid()
            && let Ok(time) = unquote(json)?.parse::<Timestamp>() =>
        {
            row.extend(time.to_string().as_bytes());
        }
        b'-' | b'0'..=b'9'
            if WHOLE.contains(&column.type_id)
                && let Some((whole, fraction)) = json.split_once('.')
                && fraction.bytes().all(|it| it == b'0') =>
        {
            row.extend(whole.as_bytes());
        }
        _ => escape(&unquote(json)?, row),
    }
    Ok(())
}

/// Makes runs of records. With a key, each row ends in its number and whether it is a delete.
pub struct Runs<'a> {
    pub table: &'a Description,
    pub key: &'a [usize],
    pub runs: Vec<Run>,
    pub cells: Vec<Option<&'a str>>,
    pub count: usize,
}

impl<'a> Runs<'a> {
    pub fn add(&mut self, record: &'a str) -> Result<()> {
        let Self { table, key, runs, cells, count } = self;
        let (mut next, mut is_delete, mut unknown) = (0, false, None);
        cells.clear();
        cells.resize(table.columns.len(), None);
        each_field(record, |name, value| {
            let expected =
                table.columns.get(next).is_some_and(|it| it.name == name).then_some(next);
            is_delete |= name == OPERATION && value == "\"delete\"";
            match expected.or_else(|| table.column(name)) {
                Some(at) => (cells[at], next) = (Some(value), at + 1),
                None if name.starts_with('_') || value == "null" => {}
                None => unknown = Some(name.to_owned()),
            }
            Ok(())
        })?;
        if let Some(field) = unknown.filter(|_| !is_delete) {
            bail!("{}", table.lacks(&field));
        }
        if let Some(&at) = key.iter().find(|&&at| cells[at].is_none_or(|it| it == "null")) {
            bail!("its key `{}` is null", table.columns[at].name);
        }
        ensure!(
            !is_delete || !key.is_empty() || table.column(OPERATION).is_some(),
            "it is a delete, which needs a `key`"
        );
        // A null is as good as no value, where a row is added and the column has no default.
        let gives =
            |at: usize| cells[at].is_some() || key.is_empty() && !table.columns[at].has_default;
        let fits = |run: &Run| {
            is_delete && !key.is_empty() || (0..cells.len()).all(|at| run.columns[at] == gives(at))
        };
        if !runs.last().is_some_and(fits) {
            runs.push(Run { columns: (0..cells.len()).map(gives).collect(), text: Vec::new() });
        }
        let Run { columns, text } = runs.last_mut().expect("one has been added");
        ensure!(columns.contains(&true), "none of its fields has a column");
        let start = text.len();
        let mut given = (0..cells.len()).filter(|&at| columns[at]);
        let added = given.try_for_each(|at| {
            add_cell(cells[at].unwrap_or("null"), &table.columns[at], text)
                .map(|()| text.push(b'\t'))
        });
        added.inspect_err(|_| text.truncate(start))?;
        *count += 1;
        match key.is_empty() {
            true => _ = text.pop(),
            false => text.extend(format!("{count}\t{is_delete}").as_bytes()),
        }
        text.push(b'\n');
        Ok(())
    }
}
