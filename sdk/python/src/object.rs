//! A Python value that the engine keeps: a state, a sum, a partition or a position.

use anyhow::Result;
use ardea_instance::encoding::Decoder;
use ardea_instance::hosting::{Values, transcode};
use pyo3::prelude::*;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::decode::decode;
use crate::encode::{Buffer, Form, encode};
use crate::errors::{enter, raise};

/// What one is saved as before it has a value: `{"$new": null}`.
const NEW: &[u8] = b"\x81\xa4$new\xc0";
/// How many states an instance encodes at once, so that one that can't be saved shows at its record.
const TRIED: usize = 64;

thread_local! {
    static BUFFER: std::cell::RefCell<Buffer> = Default::default();
}

#[derive(Default)]
pub struct Object(pub Option<Py<PyAny>>);

impl Object {
    fn with_bytes<T>(&self, form: Form, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let Some(value) = &self.0 else { return Ok(read(NEW)) };
        let mut buffer = BUFFER.take();
        let read = enter(|py| {
            Ok(read(
                buffer
                    .fill(|it| encode(value.bind(py), form, it))
                    .map_err(|it| it.of(py, "the state"))?,
            ))
        });
        BUFFER.set(buffer);
        read
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let value = || enter(|py| Ok(decode(py, &mut Decoder::new(bytes), Form::Exact)?.unbind()));
        (bytes != NEW).then(value).transpose().map(Self)
    }

    /// One that shares nothing with it.
    pub fn copy(&self) -> Result<Self> {
        self.with_bytes(Form::Exact, Self::from_bytes)?
    }

    /// Fails if it can't be saved, unless enough have been tried.
    #[inline]
    pub fn try_out(&self, tried: &mut usize) -> Result<()> {
        *tried += 1;
        if *tried <= TRIED { self.with_bytes(Form::Exact, |_| ()) } else { Ok(()) }
    }
}

impl Clone for Object {
    fn clone(&self) -> Self {
        self.copy().unwrap_or_else(|error| panic!("{error:#}"))
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let form = if serializer.is_human_readable() { Form::Json } else { Form::Exact };
        self.with_bytes(form, |it| Values(it).serialize(serializer))
            .map_err(serde::ser::Error::custom)?
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_bytes(&transcode(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// Encodes a value, for Python if `exact` and otherwise for any language.
#[pyfunction]
pub fn dump(value: &Bound<'_, PyAny>, exact: bool) -> PyResult<Vec<u8>> {
    let form = if exact { Form::Exact } else { Form::Plain };
    Buffer::default()
        .fill(|it| encode(value, form, it))
        .map(<[u8]>::to_vec)
        .map_err(|it| it.of(value.py(), "the value"))
}

/// The reverse.
#[pyfunction]
pub fn load<'py>(py: Python<'py>, bytes: &[u8], exact: bool) -> PyResult<Bound<'py, PyAny>> {
    let form = if exact { Form::Exact } else { Form::Plain };
    decode(py, &mut Decoder::new(bytes), form).map_err(|it| raise(py, "EncodingError", it))
}
