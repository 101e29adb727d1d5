//! `reduce` and `fold`, for the engine's own windows and totals.

use anyhow::Result;
use ardea_instance::hosting::Values;
use ardea_instance::{Output, Record};
use ardea_operators::{Fold, Span};
use pyo3::prelude::*;

use crate::bolts::Loaded;
use crate::decode::{Reader, key};
use crate::encode::Buffer;
use crate::errors::{enter, to_datetime};
use crate::object::Object;

/// `Folding` in `_keyed.py`.
#[derive(FromPyObject)]
pub struct Folding {
    /// Without it, a sum begins as its first item.
    initial: Option<Py<PyAny>>,
    add: Py<PyAny>,
    merge: Py<PyAny>,
    /// Makes a record of the key's fields, the window's edges and the sum.
    result: Py<PyAny>,
}

pub struct Reduce<'a> {
    loaded: &'a Loaded,
    folding: &'a Folding,
    reader: Reader,
    buffer: Buffer,
    tried: usize,
}

impl<'a> Reduce<'a> {
    pub fn new(loaded: &'a Loaded, folding: &'a Folding) -> Self {
        let reader = folding.initial.as_ref().map(|_| Reader::only_for([&folding.add], 1));
        Self {
            loaded,
            folding,
            reader: reader.unwrap_or_default(),
            buffer: Buffer::default(),
            tried: 0,
        }
    }
}

impl Fold for Reduce<'_> {
    type In<'a> = Record<'a>;
    type Sum = Object;

    #[inline]
    fn add(&mut self, sum: &mut Object, record: Record) -> Result<()> {
        let Folding { initial, add, .. } = self.folding;
        sum.0 = Some(enter(|py| {
            let item = self.reader.item(py, record)?;
            Ok(match (&sum.0, initial) {
                (Some(sum), _) => add.call1(py, (sum, item))?,
                (None, Some(initial)) => add.call1(py, (initial.call0(py)?, item))?,
                (None, None) => item.unbind(),
            })
        })?);
        sum.try_out(&mut self.tried)
    }

    fn merge(&mut self, sum: &mut Object, other: &Object) -> Result<()> {
        // The function may keep or change what it is given, and other windows need this pane too.
        sum.0 = match (sum.0.take(), other.copy()?.0) {
            (Some(sum), Some(other)) => {
                Some(enter(|py| Ok(self.folding.merge.call1(py, (sum, other))?))?)
            }
            (sum, other) => sum.or(other),
        };
        Ok(())
    }

    fn emit(
        &mut self,
        encoded: &[u8],
        span: Option<Span>,
        sum: Object,
        output: &mut Output,
    ) -> Result<()> {
        let Some(sum) = sum.0 else { return Ok(()) };
        enter(|py| {
            let edges = span.iter().flat_map(|it| [it.start, it.end]).map(|it| to_datetime(py, it));
            let arguments = (key(py, encoded)?, edges.collect::<PyResult<Vec<_>>>()?, sum);
            let record = self.folding.result.bind(py).call1(arguments)?;
            self.loaded.chain.push(record, &mut self.buffer, |tuple| output.emit(Values(tuple)))
        })
    }
}
