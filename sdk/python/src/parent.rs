//! What `ardea` has started this interpreter for: to describe a topology, or to run an instance.

use std::ffi::OsString;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use ardea_instance::Fatal;
use ardea_instance::hosting::{Wiring, run_bolt, run_sink, run_source, run_spout};
use ardea_operators::{Totals, Window, Windows};
use ardea_plan::{Guarantee, Place, Problems};
use ardea_runtime::{Answer, Host, Outline, Program, Values};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::bolts::{Batches, Class, Loaded, Steps};
use crate::chain::{Chain, Code};
use crate::ends::{Reading, Spouting, Writing};
use crate::errors::{enter, raise};
use crate::fold::Reduce;
use crate::object::Object;

/// The command that waits for an outline.
#[pyclass(frozen)]
pub struct Parent {
    parent: Mutex<Option<ardea_runtime::Parent>>,
    #[pyo3(get)]
    values: Values,
    /// As JSON.
    #[pyo3(get)]
    site: String,
}

fn invalid(error: serde_json::Error) -> PyErr {
    PyValueError::new_err(error.to_string())
}

impl Parent {
    fn say(&self, answer: Result<Answer, Problems>) {
        if let Some(parent) = self.parent.lock().ok().and_then(|mut it| it.take()) {
            parent.describe(answer)
        }
    }
}

#[pymethods]
impl Parent {
    #[staticmethod]
    fn find() -> PyResult<Option<Self>> {
        let Some(parent) = ardea_runtime::Parent::find() else { return Ok(None) };
        let site =
            serde_json::to_string(&parent.overrides().map(|it| &it.site)).map_err(invalid)?;
        Ok(Some(Self { values: parent.values().clone(), site, parent: Mutex::new(Some(parent)) }))
    }

    fn answer(&self, outline: &str) -> PyResult<()> {
        self.say(Ok(Answer::Outline(serde_json::from_str(outline).map_err(invalid)?)));
        Ok(())
    }

    fn refuse(&self, place: String, message: String) {
        self.say(Err(Place::named(place).problem(message).into()));
    }
}

/// Completes an outline in JSON with the command that runs its parts, and the files that this takes.
#[pyfunction]
pub fn outline(json: &str, mut command: Vec<OsString>, files: Vec<OsString>) -> PyResult<String> {
    let mut outline: Outline = serde_json::from_str(json).map_err(invalid)?;
    outline.run_by(&Program {
        path: command.remove(0),
        arguments: command,
        files,
        is_installed: true,
        // The order of a set must be the same in each instance, and after a crash.
        environment: [("PYTHONHASHSEED".to_owned(), "0".to_owned())].into(),
        ..Program::default()
    });
    serde_json::to_string(&outline).map_err(invalid)
}

/// A value as it stands in a plan.
#[pyfunction]
pub fn describe(py: Python<'_>, value: Py<PyAny>) -> PyResult<String> {
    serde_json::to_string(&Object(Some(value))).map_err(|it| raise(py, "EncodingError", it.into()))
}

/// Runs the instance that this process is for, with the code that `load` returns, and ends the process.
#[pyfunction]
pub fn serve(py: Python<'_>, load: Py<PyAny>, at_exit: Py<PyAny>) {
    crate::context::share_lock(py);
    let host: Host = Arc::new(move |wiring| {
        let ended = run(&load, wiring);
        enter(|py| Ok(at_exit.call0(py)?)).and(ended)
    });
    if let Some(parent) = ardea_runtime::Parent::find() {
        parent.serve(&host)
    }
}

fn run(load: &Py<PyAny>, wiring: Wiring) -> Result<()> {
    let fields = wiring.component().streams.first().map(|it| &it.fields[..]).unwrap_or_default();
    let loaded = enter(|py| {
        let code: Code = load.bind(py).call0()?.extract()?;
        Ok(Loaded { chain: Arc::new(Chain::new(py, &code, fields)?), code: Arc::new(code) })
    });
    let loaded = &loaded.context("can't load its code").map_err(Fatal::from_error)?;
    match &*loaded.code.kind {
        "steps" => run_bolt(|| Steps::<false>::new(loaded), wiring),
        "filters" => run_bolt(|| Steps::<true>::new(loaded), wiring),
        "batches" => {
            let batching = enter(|py| Ok(loaded.code.build.bind(py).call0()?.extract()?))?;
            let is_acked = wiring.assignment.plan.guarantee() == Guarantee::AtLeastOnce;
            run_bolt(|| Batches::new(loaded, &batching, is_acked), wiring)
        }
        "fold" => {
            let folding = enter(|py| Ok(loaded.code.build.bind(py).call0()?.extract()?))?;
            let builtin = wiring.component().builtin.clone().unwrap_or_default();
            match serde_json::from_value::<Option<Window>>(builtin["Foreign"].clone())? {
                Some(window) => {
                    run_bolt(|| Windows::new(Reduce::new(loaded, &folding), &window), wiring)
                }
                None => run_bolt(|| Totals::new(Reduce::new(loaded, &folding)), wiring),
            }
        }
        "bolt" if wiring.component().stateful => run_bolt(|| Class::<Object>::new(loaded), wiring),
        "bolt" => run_bolt(|| Class::<()>::new(loaded), wiring),
        "spout" => run_spout(|| Spouting::new(loaded), wiring),
        "source" => run_source(&Reading::new(loaded), None, wiring),
        "sink" => run_sink(|| Writing::<false>::new(loaded), wiring),
        "publisher" => run_sink(|| Writing::<true>::new(loaded), wiring),
        other => bail!("there is no kind of code called `{other}`"),
    }
}
