//! From a tuple's values to Python's.

use anyhow::{Result, ensure};
use ardea_instance::Record;
use ardea_instance::encoding::{Decoder, Item};
use ardea_instance::hosting::{CARRIED, MAX_DEPTH};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyTuple};

use crate::encode::Form;
use crate::errors::helper;

pub fn decode<'py>(
    py: Python<'py>,
    decoder: &mut Decoder<'_>,
    form: Form,
) -> Result<Bound<'py, PyAny>> {
    nested(py, decoder, form, 0)
}

fn nested<'py>(
    py: Python<'py>,
    decoder: &mut Decoder<'_>,
    form: Form,
    depth: usize,
) -> Result<Bound<'py, PyAny>> {
    ensure!(depth <= MAX_DEPTH * 2, "a value is nested over {MAX_DEPTH} deep");
    let inner = |decoder: &mut Decoder<'_>| nested(py, decoder, form, depth + 1);
    let list = |decoder: &mut Decoder<'_>, len| {
        (0..len).map(|_| inner(decoder)).collect::<Result<Vec<_>>>()
    };
    Ok(match decoder.item()? {
        Item::Text(text) => PyString::new(py, text).into_any(),
        Item::Nil => py.None().into_bound(py),
        Item::Boolean(flag) => flag.into_bound_py_any(py)?,
        Item::Unsigned(number) => number.into_bound_py_any(py)?,
        Item::Negative(number) => number.into_bound_py_any(py)?,
        Item::Float(number) => number.into_bound_py_any(py)?,
        // A float holds any 15 digits.
        Item::Decimal(digits)
            if digits.len() <= 16 && digits.contains('.') && !digits.contains(['e', 'E']) =>
        {
            digits.parse::<f64>()?.into_bound_py_any(py)?
        }
        Item::Decimal(digits) => helper!(py, "_values", "number")?.call1((digits,))?,
        Item::Binary(bytes) => PyBytes::new(py, bytes).into_any(),
        Item::List(len) => PyList::new(py, list(decoder, len)?)?.into_any(),
        Item::Map(1)
            if form != Form::Plain && { *decoder }.text().is_some_and(|it| it.starts_with('$')) =>
        {
            match (decoder.text(), { *decoder }.item()?) {
                (Some("$tuple"), Item::List(len)) => {
                    decoder.item()?;
                    PyTuple::new(py, list(decoder, len)?)?.into_any()
                }
                (tag, _) => helper!(py, "_values", "thaw")?.call1((tag, inner(decoder)?))?,
            }
        }
        Item::Map(len) => {
            let map = PyDict::new(py);
            (0..len).try_for_each(|_| {
                anyhow::Ok(map.set_item(hashable(inner(decoder)?)?, inner(decoder)?)?)
            })?;
            map.into_any()
        }
    })
}

/// Makes lists tuples.
fn hashable(value: Bound<'_, PyAny>) -> PyResult<Bound<'_, PyAny>> {
    match value.cast_exact::<PyList>() {
        Ok(list) => {
            Ok(PyTuple::new(value.py(), list.iter().map(hashable).collect::<PyResult<Vec<_>>>()?)?
                .into_any())
        }
        Err(_) => Ok(value),
    }
}

/// Each field of a key.
pub fn key<'py>(py: Python<'py>, key: &[u8]) -> Result<Vec<Bound<'py, PyAny>>> {
    let (mut decoder, mut fields) = (Decoder::new(key), Vec::new());
    while !decoder.is_empty() {
        fields.push(hashable(decode(py, &mut decoder, Form::Plain)?)?);
    }
    Ok(fields)
}

/// Makes items of records. It keeps the names that it last saw at each position, with their hashes.
#[derive(Default)]
pub struct Reader(Vec<(String, Py<PyString>)>);

impl Reader {
    #[inline]
    pub fn item<'py>(&mut self, py: Python<'py>, record: Record<'_>) -> Result<Bound<'py, PyAny>> {
        if let [before @ .., last] = record.fields()
            && last == CARRIED
        {
            let value = ardea_transport::key::field(record.values(), before.len())?;
            let mut inside = Decoder::new(value);
            // Any map but one that stands for another type has only texts as keys.
            return match inside.item()? {
                Item::Map(len) if { inside }.text().is_some_and(|it| !it.starts_with('$')) => {
                    let entries =
                        std::iter::from_fn(|| Some((inside.text()?, inside.value().ok()?)));
                    self.dict(py, entries.take(len), Form::Exact)
                }
                _ => decode(py, &mut Decoder::new(value), Form::Exact),
            };
        }
        self.dict(py, record.entries(), Form::Plain)
    }

    #[inline(always)]
    fn dict<'py, 'a>(
        &mut self,
        py: Python<'py>,
        entries: impl Iterator<Item = (&'a str, &'a [u8])>,
        form: Form,
    ) -> Result<Bound<'py, PyAny>> {
        let map = PyDict::new(py);
        for (at, (name, value)) in entries.enumerate() {
            if self.0.get(at).is_none_or(|it| it.0 != name) {
                self.0.truncate(at);
                self.0.push((name.to_owned(), PyString::intern(py, name).unbind()));
            }
            map.set_item(&self.0[at].1, decode(py, &mut Decoder::new(value), form)?)?;
        }
        Ok(map.into_any())
    }
}
