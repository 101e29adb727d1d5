//! Builds a tuple from named values that come in any order.

use std::ops::Range;

use ardea::encoding::Encoded;
use ardea::hosting::REST;
use ardea_transport::bytes::{append, same};
use serde::{Deserialize, Serialize};

/// The encoding of null.
pub const NIL: &[u8] = &[0xc0];

/// The field that says what has happened to a row: `insert`, `update` or `delete`.
pub const OPERATION: &str = "_op";
/// Its value for a delete, encoded.
pub const DELETE: &[u8] = b"\xa6delete";

/// A tuple while it is built. A field that is given no value is null.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Row {
    fields: Vec<String>,
    /// Values of other names go in a map at the end, and else are dropped.
    is_open: bool,
    #[serde(skip)]
    buffers: Box<Buffers>,
}

#[derive(Clone, Default)]
struct Buffers {
    tuple: Encoded,
    named: Vec<u8>,
    /// Where each field is in that.
    ranges: Vec<Range<usize>>,
    /// The field after the last that was given, which is likely to come next.
    next: usize,
    rest: Vec<u8>,
    others: u32,
}

impl Row {
    /// For a stream with these fields, of which the last may be [`REST`].
    pub fn new(fields: &[impl AsRef<str>]) -> Self {
        let mut fields = Vec::from_iter(fields.iter().map(|it| it.as_ref().to_owned()));
        let is_open = fields.pop_if(|it| it == REST).is_some();
        Self { fields, is_open, ..Self::default() }
    }

    /// Whether it has room for a value of this name.
    pub fn takes(&self, name: &str) -> bool {
        self.is_open || self.fields.iter().any(|it| it == name)
    }

    /// Begins the next tuple.
    #[inline]
    pub fn clear(&mut self) {
        let Buffers { named, ranges, next, rest, others, .. } = &mut *self.buffers;
        named.clear();
        named.extend(NIL);
        ranges.clear();
        ranges.resize(self.fields.len(), 0..1);
        rest.clear();
        (*next, *others) = (0, 0);
    }

    /// Gives a field the one value that `write` appends.
    #[inline(always)]
    pub fn put<T>(&mut self, name: &str, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let Buffers { named, ranges, next, rest, others, .. } = &mut *self.buffers;
        let is_it = |field: &String| same(field.as_bytes(), name.as_bytes());
        let is_next = self.fields.get(*next).is_some_and(is_it);
        let Some(at) = (if is_next { Some(*next) } else { self.fields.iter().position(is_it) })
        else {
            crate::json::pack_text(name, rest);
            *others += 1;
            return write(rest);
        };
        let (start, written) = (named.len(), write(named));
        (ranges[at], *next) = (start..named.len(), at + 1);
        written
    }

    /// Gives a field an encoded value.
    #[inline]
    pub fn set(&mut self, name: &str, value: &[u8]) {
        self.put(name, |bytes| append(value, bytes));
    }

    /// The tuple.
    #[inline]
    pub fn finish(&mut self) -> &Encoded {
        let Buffers { tuple, named, ranges, rest, others, .. } = &mut *self.buffers;
        tuple.values.clear();
        ranges.iter().for_each(|it| append(&named[it.clone()], &mut tuple.values));
        if self.is_open {
            match *others {
                len @ ..16 => tuple.values.push(0x80 | len as u8),
                len => drop(rmp::encode::write_map_len(&mut tuple.values, len)),
            }
            tuple.values.extend_from_slice(rest);
        }
        tuple
    }
}
