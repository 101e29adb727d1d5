//! Makes one record of a left and a right one, for joins whose fields are known only by name.

use anyhow::Result;
use ardea::encoding::{Encode, Encoder, Entries};
use ardea::{Output, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{DELETE, NIL, OPERATION, Pairs, Row, Span};

/// The left record's fields, and then the right's. The key comes once, under the left's names.
#[derive(Clone, Serialize, Deserialize)]
pub struct Merge {
    /// Of each side's stream.
    pub fields: [Vec<String>; 2],
    /// The names of the key's fields, left and right.
    pub key: Vec<[String; 2]>,
    /// What goes before the name of a right field that the left has too.
    pub prefix: String,
    /// The names that the left is known to have, for a right record that has no partner.
    pub taken: Vec<String>,
    /// For each side, whether a record with no partner is wanted.
    pub outer: [bool; 2],
    /// The right side is a table, in which a record can delete its key.
    pub is_table: bool,
    /// For the output's fields.
    pub row: Row,
    /// The window that is being emitted.
    #[serde(skip)]
    pub span: Option<Span>,
}

impl Pairs for Merge {
    fn row<'a>(&self, side: usize, values: &'a [u8]) -> Result<&'a [u8]> {
        let deletes = |it| it == (OPERATION, DELETE);
        let is_delete =
            self.is_table && side == 1 && Entries::new(&self.fields[1], values).any(deletes);
        Ok(if is_delete { NIL } else { values })
    }

    fn matches(&self, side: usize, row: &[u8]) -> bool {
        let is_null =
            |it: (&str, &[u8])| it.1 == NIL && self.key.iter().any(|key| key[side] == it.0);
        !Entries::new(&self.fields[side], row).take(self.fields[side].len()).any(is_null)
    }

    fn enter(&mut self, span: Option<Span>) {
        self.span = span;
    }

    fn outer(&self) -> [bool; 2] {
        self.outer
    }

    fn emit(&mut self, [left, right]: [Option<&[u8]>; 2], output: &mut Output) -> Result<()> {
        let Self { fields, key, prefix, taken, is_table, row, span, .. } = self;
        let lefts = smallvec::SmallVec::<_, 16>::from_iter(
            left.into_iter().flat_map(|it| Entries::new(&fields[0], it)),
        );
        row.clear();
        lefts.iter().for_each(|(name, value)| row.set(name, value));
        for (name, value) in right.into_iter().flat_map(|it| Entries::new(&fields[1], it)) {
            match key.iter().find(|it| it[1] == name) {
                Some([name, _]) if left.is_none() => row.set(name, value),
                Some(_) => {}
                None if *is_table && name == OPERATION => {}
                None if lefts.iter().any(|it| it.0 == name)
                    || taken.iter().any(|it| it == name) =>
                {
                    row.set(&format!("{prefix}{name}"), value);
                }
                None => row.set(name, value),
            }
        }
        for (name, time) in
            span.iter().flat_map(|it| [("window_start", it.start), ("window_end", it.end)])
        {
            row.put(name, |bytes| Encoder::append(bytes, |it| time.encode(it)));
        }
        output.emit(row.finish())
    }

    fn flush(&mut self, _: Timestamp, _: &mut Output) -> Result<()> {
        Ok(())
    }
}
