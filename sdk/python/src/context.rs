//! What a class's methods are given. It stands for whichever call the engine is making on this thread.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use anyhow::{Error, Result, anyhow, bail};
use ardea_instance::encoding::Encoded;
use ardea_instance::hosting::Values;
use ardea_instance::{BadRecord, Emitter, Instance, Timer};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::chain::Chain;
use crate::decode;
use crate::encode::{Buffer, Form, encode};
use crate::errors::{from_datetime, raise, to_datetime, translate};
use crate::object::Object;

/// What the engine offers during a call. Only a bolt has all of it.
pub trait Engine {
    fn instance(&mut self) -> &mut Instance;

    fn emit(&mut self, _tuple: &[u8], _id: Option<Py<PyAny>>) -> Result<()> {
        bail!("this method can't emit")
    }

    fn key(&self) -> Option<&[u8]> {
        None
    }

    fn clear(&mut self) {}

    fn timer(&mut self, _timer: Timer, _is_set: bool) -> Result<()> {
        bail!("only a bolt has timers")
    }

    fn hold(&mut self) -> Result<(ardea_instance::Ticket, Emitter<()>)> {
        bail!("only a bolt can hold a record")
    }
}

impl Engine for Instance {
    fn instance(&mut self) -> &mut Instance {
        self
    }
}

/// What an instance keeps from one call to the next.
pub struct Caller {
    pub chain: Arc<Chain>,
    pub buffer: Buffer,
    pub context: Py<Context>,
    /// How often `emit` has been called.
    pub emitted: u64,
}

struct Call<'a> {
    caller: &'a mut Caller,
    engine: &'a mut dyn Engine,
    state: Option<&'a mut Object>,
    /// What the engine has said, which holds whatever Python does with the exception.
    failure: Option<Error>,
}

thread_local! {
    static CALL: Cell<Option<NonNull<Call<'static>>>> = const { Cell::new(None) };
}

/// Puts a value back in [`CALL`], also after a panic.
struct Restore(Option<NonNull<Call<'static>>>);

impl Drop for Restore {
    fn drop(&mut self) {
        CALL.set(self.0);
    }
}

impl Caller {
    pub fn new(py: Python<'_>, chain: Arc<Chain>) -> PyResult<Self> {
        Ok(Self { chain, buffer: Buffer::default(), context: Py::new(py, Context)?, emitted: 0 })
    }

    /// Has the context stand for this engine and state while `method` runs.
    #[inline]
    pub fn call<'py, T>(
        &mut self,
        py: Python<'py>,
        (engine, state): (&mut dyn Engine, Option<&mut Object>),
        method: impl FnOnce(Bound<'py, Context>) -> PyResult<T>,
    ) -> Result<T> {
        let context = self.context.bind(py).clone();
        let mut call = Call { caller: self, engine, state, failure: None };
        let restore = Restore(CALL.replace(Some(NonNull::from(&mut call).cast())));
        let outcome = method(context);
        drop(restore);
        call.failure.map_or_else(|| Ok(outcome?), Err)
    }
}

#[inline]
fn with_call<T>(py: Python<'_>, work: impl FnOnce(&mut Call<'_>) -> Result<T>) -> PyResult<T> {
    let restore = Restore(CALL.take());
    let advice = "a context works only in the call that got it; for later or for another thread, use `hold()`";
    // SAFETY: `Caller::call` is further up this thread's stack and doesn't touch the call meanwhile.
    // The pointer has been taken out of `CALL`, so nothing that `work` calls can get it too.
    let call = unsafe { restore.0.ok_or_else(|| raise(py, "Fatal", anyhow!(advice)))?.as_mut() };
    work(call).map_err(|error| {
        error.downcast().unwrap_or_else(|error: Error| {
            let raised = raise(py, "Unwind", anyhow!("{error:#}"));
            call.failure.get_or_insert(error);
            raised
        })
    })
}

fn state<'a>(py: Python<'_>, call: &'a mut Call<'_>) -> PyResult<&'a mut Object> {
    let advice =
        "there is no state or key here; that takes a bolt with `new_state`, and a call for a key";
    call.state.as_deref_mut().ok_or_else(|| raise(py, "Fatal", anyhow!(advice)))
}

fn timer(time: &Bound<'_, PyAny>, clock: bool, is_set: bool) -> PyResult<()> {
    let timer = if clock { Timer::Clock } else { Timer::EventTime }(from_datetime(time)?);
    with_call(time.py(), |call| call.engine.timer(timer, is_set))
}

/// A component's view of the engine during one call.
#[pyclass(frozen, generic, module = "ardea")]
pub struct Context;

#[pymethods]
impl Context {
    #[pyo3(signature = (item, /, *, id = None))]
    fn emit(&self, item: Bound<'_, PyAny>, mut id: Option<Py<PyAny>>) -> PyResult<()> {
        with_call(item.py(), |Call { caller, engine, .. }| {
            caller.emitted += 1;
            caller.chain.push(item, &mut caller.buffer, |tuple| engine.emit(tuple, id.take()))
        })
    }

    #[getter]
    fn get_state(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        with_call(py, |call| Ok(state(py, call)?.0.as_ref().map(|it| it.clone_ref(py))))
    }

    #[setter]
    fn set_state(&self, py: Python<'_>, value: Py<PyAny>) -> PyResult<()> {
        with_call(py, |call| Ok(state(py, call)?.0.replace(value))).map(drop)
    }

    fn clear(&self, py: Python<'_>) -> PyResult<()> {
        with_call(py, |call| Ok(state(py, call).map(drop).map(|()| call.engine.clear())?))
    }

    #[getter]
    fn key<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let mut fields = with_call(py, |call| {
            state(py, call)?;
            decode::key(py, call.engine.key().unwrap_or_default())
        })?;
        Ok(if fields.len() > 1 { Some(PyTuple::new(py, fields)?.into_any()) } else { fields.pop() })
    }

    #[pyo3(signature = (time, /, *, clock = false))]
    fn set_timer(&self, time: &Bound<'_, PyAny>, clock: bool) -> PyResult<()> {
        timer(time, clock, true)
    }

    #[pyo3(signature = (time, /, *, clock = false))]
    fn cancel_timer(&self, time: &Bound<'_, PyAny>, clock: bool) -> PyResult<()> {
        timer(time, clock, false)
    }

    fn hold(&self, py: Python<'_>) -> PyResult<Ticket> {
        with_call(py, |call| {
            Ok(Ticket {
                held: Mutex::new(Some(Arc::new(call.engine.hold()?))),
                chain: call.caller.chain.clone(),
            })
        })
    }

    #[getter]
    fn time<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_datetime(py, with_call(py, |call| Ok(call.engine.instance().time()))?)
    }

    #[getter]
    fn watermark<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_datetime(py, with_call(py, |call| Ok(call.engine.instance().watermark()))?)
    }

    #[getter]
    fn name(&self, py: Python<'_>) -> PyResult<String> {
        with_call(py, |call| Ok(call.engine.instance().name().to_owned()))
    }

    #[getter]
    fn index(&self, py: Python<'_>) -> PyResult<usize> {
        with_call(py, |call| Ok(call.engine.instance().index()))
    }

    #[getter]
    fn parallelism(&self, py: Python<'_>) -> PyResult<usize> {
        with_call(py, |call| Ok(call.engine.instance().parallelism()))
    }

    #[pyo3(signature = (name, amount = 1))]
    fn count(&self, py: Python<'_>, name: &str, amount: u64) -> PyResult<()> {
        with_call(py, |call| {
            let instance = call.engine.instance();
            instance.count(instance.metric_name(name), amount)
        })
    }

    fn gauge(&self, py: Python<'_>, name: &str, value: f64) -> PyResult<()> {
        with_call(py, |call| {
            let instance = call.engine.instance();
            instance.gauge(instance.metric_name(name), value)
        })
    }
}

type Held = Arc<(ardea_instance::Ticket, Emitter<()>)>;

/// Keeps a record pending until it is acked, on any thread.
#[pyclass(frozen, module = "ardea")]
pub struct Ticket {
    held: Mutex<Option<Held>>,
    chain: Arc<Chain>,
}

impl Ticket {
    fn held(&self, py: Python<'_>, is_last: bool) -> PyResult<Held> {
        let mut held = self.held.lock().expect("no panic under this lock");
        let held = if is_last { held.take() } else { held.clone() };
        held.ok_or_else(|| {
            raise(py, "Fatal", anyhow!("the ticket has been acked or failed already"))
        })
    }
}

#[pymethods]
impl Ticket {
    fn emit(&self, item: Bound<'_, PyAny>) -> PyResult<()> {
        let (py, held) = (item.py(), self.held(item.py(), false)?);
        let pushed = self.chain.push(item, &mut Buffer::default(), |values| {
            let tuple = Encoded { stream: 0, values: values.to_vec() };
            // It fails only once the attempt is over, and then the record comes again.
            let _ = py.detach(|| held.1.emit_encoded([&held.0], tuple));
            Ok(())
        });
        pushed.map_err(|it| raise(py, "Fatal", it))
    }

    fn ack(&self, py: Python<'_>) -> PyResult<()> {
        Arc::into_inner(self.held(py, true)?).into_iter().for_each(|it| it.0.ack());
        Ok(())
    }

    #[pyo3(signature = (error, record = None))]
    fn fail(
        &self,
        py: Python<'_>,
        error: Bound<'_, PyAny>,
        record: Option<Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let (held, error, mut buffer) =
            (self.held(py, false)?, translate(PyErr::from_value(error).into()), Buffer::default());
        if !error.is::<BadRecord>() {
            held.1.abort(error);
            return self.held(py, true).map(drop);
        }
        let bytes = record.and_then(|record| {
            buffer.fill(|it| encode(&record, Form::Plain, it)).ok().map(<[u8]>::to_vec)
        });
        held.1.reject(
            serde_json::to_value(Values(&bytes.unwrap_or_default())).unwrap_or_default(),
            error,
        );
        drop(held);
        self.ack(py)
    }
}

/// Has this thread let go of the interpreter's lock whenever the engine puts it to sleep.
pub fn share_lock(_: Python<'_>) {
    ardea_linux::futex::AROUND.set(|sleep| {
        // SAFETY: this thread has the lock whenever it is in the engine, and the sleep touches no object.
        unsafe {
            let thread = pyo3::ffi::PyEval_SaveThread();
            sleep();
            pyo3::ffi::PyEval_RestoreThread(thread);
        }
    });
}
