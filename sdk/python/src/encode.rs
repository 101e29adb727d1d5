//! From Python's values to a tuple's. Only the built-in types are handled here, and `_values.py` reduces the rest to them.

use ardea_instance::encoding::Encoder;
use ardea_instance::hosting::MAX_DEPTH;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use crate::errors::{helper, raise};

/// Who is to read a value.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// Any language, so a tuple is a list and a `datetime` is text.
    Plain,
    /// Python, which gets the same types back. A map whose one key starts with `$` stands for one of them.
    Exact,
    /// The same, by way of JSON.
    Json,
}

/// A value that can't be encoded, and the way to it from the inside out.
pub struct Unfit(Box<(PyErr, Vec<String>)>);

impl From<PyErr> for Unfit {
    #[cold]
    fn from(cause: PyErr) -> Self {
        Self(Box::new((cause, Vec::new())))
    }
}

impl Unfit {
    #[cold]
    pub fn new(why: String) -> Self {
        pyo3::exceptions::PyTypeError::new_err(why).into()
    }

    #[cold]
    pub fn inside(mut self, field: impl ToString) -> Self {
        self.0.1.push(field.to_string());
        self
    }

    /// An `EncodingError` about the whole of which it is a part.
    #[cold]
    pub fn of(self, py: Python<'_>, whole: &str) -> PyErr {
        let (cause, way) = *self.0;
        let way = Vec::from_iter(way.into_iter().rev().filter(|it| !it.starts_with('$')).take(8))
            .join(".");
        let what =
            if way.is_empty() { whole.to_owned() } else { format!("the field `{way}` of {whole}") };
        raise(py, "EncodingError", anyhow::anyhow!("can't encode {what}: {}", cause.value(py)))
    }
}

/// Memory that one value after another is encoded in.
#[derive(Default)]
pub struct Buffer(Vec<u8>);

impl Buffer {
    /// `write` is called again if there was too little room.
    #[inline(always)]
    pub fn fill(
        &mut self,
        write: impl Fn(&mut Encoder<'_>) -> Result<(), Unfit>,
    ) -> Result<&[u8], Unfit> {
        loop {
            let mut written = Ok(());
            let len = Encoder::fill(&mut self.0, |encoder| written = write(encoder));
            written?;
            if len <= self.0.len() {
                return Ok(&self.0[..len]);
            }
            self.0.resize(len * 2 + 64, 0);
        }
    }
}

#[inline(always)]
pub fn encode(
    value: &Bound<'_, PyAny>,
    form: Form,
    encoder: &mut Encoder<'_>,
) -> Result<(), Unfit> {
    match value.cast_exact::<PyString>() {
        Ok(text) => encoder.text(text.to_str()?),
        Err(_) => nested(value, form, encoder, 0)?,
    }
    Ok(())
}

fn nested(
    value: &Bound<'_, PyAny>,
    form: Form,
    encoder: &mut Encoder<'_>,
    depth: usize,
) -> Result<(), Unfit> {
    let (py, is_plain) = (value.py(), form == Form::Plain);
    let inner = |it: &Bound<'_, PyAny>, encoder: &mut Encoder<'_>| match depth {
        ..MAX_DEPTH => nested(it, form, encoder, depth + 1),
        _ => Err(Unfit::new(format!("it is nested over {MAX_DEPTH} deep, or holds itself"))),
    };
    let is_ordinary = |map: &Bound<'_, PyDict>| {
        let is_name = |key: &Bound<'_, PyString>| {
            map.len() > 1 || key.to_str().is_ok_and(|it| !it.starts_with('$'))
        };
        is_plain || map.iter().all(|(key, _)| key.cast_exact().is_ok_and(is_name))
    };
    if let Ok(text) = value.cast_exact::<PyString>() {
        encoder.text(text.to_str()?);
    } else if let Ok(Ok(number)) = value.cast_exact::<PyInt>().map(|it| it.extract()) {
        encoder.signed(number);
    } else if let Ok(number) = value.cast_exact::<PyFloat>() {
        encoder.float(number.value());
    } else if value.is_none() {
        encoder.nil();
    } else if let Ok(flag) = value.cast_exact::<PyBool>() {
        encoder.boolean(flag.is_true());
    } else if let Some(map) = value.cast_exact::<PyDict>().ok().filter(|it| is_ordinary(it)) {
        encoder.map(map.len());
        for (key, value) in map {
            inner(&key, encoder)
                .and_then(|()| inner(&value, encoder))
                .map_err(|it| it.inside(key))?;
        }
    } else if let Ok(list) = value.cast_exact::<PyList>() {
        encoder.list(list.len());
        list.iter()
            .enumerate()
            .try_for_each(|(at, it)| inner(&it, encoder).map_err(|it| it.inside(at)))?;
    } else if let Ok(list) = value.cast_exact::<PyTuple>() {
        if !is_plain {
            encoder.map(1);
            encoder.text("$tuple");
        }
        encoder.list(list.len());
        list.iter()
            .enumerate()
            .try_for_each(|(at, it)| inner(&it, encoder).map_err(|it| it.inside(at)))?;
    } else if let Some(bytes) = value.cast_exact::<PyBytes>().ok().filter(|_| form != Form::Json) {
        encoder.binary(bytes.as_bytes());
    } else if let Ok(Ok(number)) = value.cast_exact::<PyInt>().map(|it| it.extract()) {
        encoder.unsigned(number);
    } else if !is_plain {
        let (tag, content): (String, Bound<'_, PyAny>) =
            helper!(py, "_values", "freeze")?.call1((value,))?.extract()?;
        encoder.map(1);
        encoder.text(&tag);
        inner(&content, encoder)?;
    } else if value.is_instance(helper!(py, "_values", "Decimal")?)? {
        encoder.decimal(&helper!(py, "_values", "digits")?.call1((value,))?.extract::<String>()?);
    } else {
        inner(&helper!(py, "_values", "plain")?.call1((value,))?, encoder)?;
    }
    Ok(())
}
