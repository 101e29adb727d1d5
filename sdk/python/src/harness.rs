//! The engine's test of one bolt, for `ardea.testing`.

use std::sync::Arc;

use anyhow::Result;
use ardea_instance::encoding::{DEFAULT_STREAM, Encoded, Stream};
use ardea_instance::hosting::CARRIED;
use ardea_instance::{BoltTest as Test, Timestamp};
use pyo3::prelude::*;

use crate::bolts::{Class, Loaded};
use crate::chain::{Chain, Code};
use crate::errors::{from_datetime, raise};
use crate::object::Object;

/// Calls a bolt as an instance would, on this thread.
#[pyclass(unsendable)]
pub struct BoltTest {
    test: Option<Test<Class<Object>>>,
    stream: Stream,
}

impl BoltTest {
    fn with<T>(
        &mut self,
        py: Python<'_>,
        work: impl FnOnce(&mut Option<Test<Class<Object>>>) -> Option<Result<T>>,
    ) -> PyResult<T> {
        let outcome =
            work(&mut self.test).unwrap_or_else(|| Err(anyhow::anyhow!("the test has finished")));
        outcome.map_err(|it| raise(py, "JobError", it))
    }
}

#[pymethods]
impl BoltTest {
    #[new]
    fn new(py: Python<'_>, code: Code, key: Vec<String>, keeps_bolt: bool) -> PyResult<Self> {
        let fields = [&key[..], &[CARRIED.to_owned()]].concat();
        let loaded = Loaded {
            chain: Arc::new(Chain::new(py, &code, &fields[key.len()..])?),
            code: Arc::new(code),
        };
        let test = Test::new(move || Class::new(&loaded));
        let test = if key.is_empty() { test } else { test.keyed_by(key) };
        Ok(Self {
            test: Some(if keeps_bolt { test.keep_bolt() } else { test }),
            stream: Stream::new(DEFAULT_STREAM, &fields),
        })
    }

    fn send(
        &mut self,
        py: Python<'_>,
        values: Vec<u8>,
        time: Option<Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let (time, stream) =
            (time.map_or(Ok(Timestamp::MIN), |it| from_datetime(&it))?, self.stream.clone());
        self.with(py, |it| {
            Some(it.as_mut()?.send_encoded(time, stream, &Encoded { stream: 0, values }).map(drop))
        })
    }

    fn advance(&mut self, time: &Bound<'_, PyAny>, clock: bool) -> PyResult<()> {
        let (until, advance) =
            (from_datetime(time)?, if clock { Test::advance_clock } else { Test::advance });
        self.with(time.py(), |it| Some(advance(it.as_mut()?, until).map(drop)))
    }

    fn tick(&mut self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |it| Some(it.as_mut()?.tick().map(drop)))
    }

    fn finish(&mut self, py: Python<'_>) -> PyResult<()> {
        crate::context::share_lock(py);
        self.with(py, |it| Some(it.take()?.finish().map(drop)))
    }
}
