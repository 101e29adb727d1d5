//! Exceptions as the engine's errors, and the functions in Python that the native half calls.

use anyhow::{Error, Result, anyhow};
use ardea_instance::{BadRecord, Fatal, Timestamp, Unavailable};
use pyo3::prelude::*;

/// An attribute of one of the package's modules, which is looked up once.
macro_rules! helper {
    ($py:expr, $module:literal, $name:literal) => {{
        static FOUND: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
        FOUND.import($py, concat!("ardea.", $module), $name)
    }};
}
pub(crate) use helper;

/// Gives an exception its meaning to the engine and its traceback. Other errors stay as they are.
#[cold]
pub fn translate(error: Error) -> Error {
    let describe = |py: Python<'_>, raised: &PyErr| {
        let raised = raised.clone_ref(py).into_value(py);
        helper!(py, "_errors", "describe")?.call1((raised,))?.extract::<(String, String)>()
    };
    match error.downcast_ref().map(|it| Python::attach(|py| describe(py, it))) {
        Some(Ok((kind, text))) => match &*kind {
            "bad" => BadRecord::error(text),
            "fatal" => Fatal::error(text),
            "unavailable" => Unavailable::error(text),
            _ => anyhow!(text),
        },
        _ => error,
    }
}

/// Runs code that calls Python for the engine.
#[inline(always)]
pub fn enter<T>(call: impl FnOnce(Python<'_>) -> Result<T>) -> Result<T> {
    Python::attach(call).map_err(translate)
}

/// An error as an exception of one of the package's classes, unless it is one already.
pub fn raise(py: Python<'_>, class: &str, error: Error) -> PyErr {
    error.downcast().unwrap_or_else(|error| {
        let raised = py
            .import("ardea._errors")
            .and_then(|it| it.call_method1(class, (format!("{error:#}"),)));
        raised.map_or_else(|it| it, PyErr::from_value)
    })
}

/// A `datetime`, or `None` for the lack of one.
pub fn to_datetime(py: Python<'_>, time: Timestamp) -> PyResult<Bound<'_, PyAny>> {
    helper!(py, "_values", "to_datetime")?
        .call1(((time != Timestamp::MIN).then_some(time.micros()),))
}

pub fn from_datetime(time: &Bound<'_, PyAny>) -> PyResult<Timestamp> {
    helper!(time.py(), "_values", "to_micros")?
        .call1((time,))?
        .extract()
        .map(Timestamp::from_micros)
}
