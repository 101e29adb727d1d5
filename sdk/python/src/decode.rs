//! From a tuple's values to Python's.

use anyhow::{Result, ensure};
use ardea_instance::Record;
use ardea_instance::encoding::{Decoder, Item};
use ardea_instance::hosting::{CARRIED, MAX_DEPTH};
use ardea_transport::bytes::same;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyTuple};

use crate::encode::Form;
use crate::errors::helper;

#[inline(always)]
pub fn decode<'py>(
    py: Python<'py>,
    decoder: &mut Decoder<'_>,
    form: Form,
) -> Result<Bound<'py, PyAny>> {
    match decoder.text() {
        Some(text) => Ok(PyString::new(py, text).into_any()),
        None => nested(py, decoder, form, 0),
    }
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

/// Makes items of records.
#[derive(Default)]
pub struct Reader {
    /// The names that it last saw at each position, with their hashes.
    names: Vec<(String, Py<PyString>)>,
    /// The only fields that can be looked at, if that is known.
    wanted: Option<Vec<String>>,
}

impl Reader {
    /// For items that go nowhere but to these functions, as the argument at a position.
    pub fn only_for<'a>(
        functions: impl IntoIterator<Item = &'a Py<PyAny>>,
        position: usize,
    ) -> Self {
        let fields = |function| {
            Python::attach(|py| {
                helper!(py, "_reads", "fields_read")?.call1((function, position))?.extract()
            })
        };
        let all = functions.into_iter().map(|it| fields(it).unwrap_or_default());
        let wanted = all.collect::<Option<Vec<Vec<String>>>>().map(|it| it.concat());
        Self { wanted, ..Self::default() }
    }

    #[inline]
    pub fn item<'py>(&mut self, py: Python<'py>, record: Record<'_>) -> Result<Bound<'py, PyAny>> {
        if self.wanted.as_ref().is_some_and(Vec::is_empty) {
            return Ok(py.None().into_bound(py));
        }
        let (key, mut item) = match record.fields() {
            [key @ .., last] if last == CARRIED => (key, Decoder::new(record.values())),
            _ => return self.dict(py, record.entries(), Form::Plain),
        };
        key.iter().try_for_each(|_| item.value().map(drop))?;
        let mut inside = item;
        match inside.item()? {
            // Any map but one that stands for another type has only texts as keys.
            Item::Map(len) if { inside }.text().is_some_and(|it| !it.starts_with('$')) => {
                let entries = (0..len).map_while(|_| Some((inside.text()?, inside.value().ok()?)));
                self.dict(py, entries, Form::Exact)
            }
            _ => decode(py, &mut item, Form::Exact),
        }
    }

    #[inline(always)]
    fn dict<'py, 'a>(
        &mut self,
        py: Python<'py>,
        entries: impl Iterator<Item = (&'a str, &'a [u8])>,
        form: Form,
    ) -> Result<Bound<'py, PyAny>> {
        let (map, Self { names, wanted }) = (PyDict::new(py), self);
        let is = |known: &String, name: &str| same(known.as_bytes(), name.as_bytes());
        let mut at = 0;
        for (name, value) in entries {
            if wanted.as_ref().is_some_and(|all| !all.iter().any(|it| is(it, name))) {
                continue;
            }
            if names.get(at).is_none_or(|it| !is(&it.0, name)) {
                names.truncate(at);
                names.push((name.to_owned(), PyString::intern(py, name).unbind()));
            }
            map.set_item(&names[at].1, decode(py, &mut Decoder::new(value), form)?)?;
            at += 1;
        }
        Ok(map.into_any())
    }
}
