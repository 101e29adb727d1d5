//! The bolts that call Python: for steps alone, for batches, and for a class.

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Result, ensure};
use ardea_instance::hosting::Values;
use ardea_instance::{Bolt, Context, Emitter, Fatal, Instance, Record, Ticket, Timer, Timestamp};
use pyo3::prelude::*;
use pyo3::types::PyList;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::chain::{Chain, Code, methods};
use crate::context::{Caller, Engine};
use crate::decode::Reader;
use crate::encode::Buffer;
use crate::errors::{enter, to_datetime, translate};
use crate::object::Object;

/// A component's code, as it is loaded once for all of a process's attempts.
#[derive(Clone)]
pub struct Loaded {
    pub code: Arc<Code>,
    pub chain: Arc<Chain>,
}

/// An object that is told when the engine is done with it.
pub struct Opened(Py<PyAny>);

impl Loaded {
    /// Builds the component's object, calls its `open`, and finds these of its methods.
    pub fn open<const N: usize>(
        &self,
        engine: &mut dyn Engine,
        names: [&str; N],
    ) -> Result<(Caller, [Py<PyAny>; N], Opened)> {
        enter(|py| {
            let (object, mut caller) =
                (self.code.build.bind(py).call0()?, Caller::new(py, self.chain.clone())?);
            caller.call(py, (engine, None), |it| object.call_method1("open", (it,)))?;
            Ok((caller, methods(&object, names)?, Opened(object.unbind())))
        })
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        if let Err(error) = Python::attach(|py| self.0.call_method0(py, "close")) {
            eprintln!("{:#}", translate(error.into()));
        }
    }
}

/// Nothing but steps. If it `PASSES`, it emits the tuple itself for each item that comes through them.
pub struct Steps<const PASSES: bool>(Arc<Chain>, Reader, Buffer);

impl<const PASSES: bool> Steps<PASSES> {
    pub fn new(loaded: &Loaded) -> Self {
        Self(loaded.chain.clone(), loaded.chain.reader(PASSES), Buffer::default())
    }
}

impl<const PASSES: bool> Bolt for Steps<PASSES> {
    type In<'a> = Record<'a>;
    type Out<'a> = Values<'a>;
    type State = ();

    fn execute(&mut self, record: Record, (): &mut (), context: &mut Context<Self>) -> Result<()> {
        let Self(chain, reader, buffer) = self;
        enter(|py| {
            let (step, item) = chain.enter(py, record, reader)?;
            chain.run(step, item, &mut |item| {
                let tuple = if PASSES { record.values() } else { chain.tuple(&item, buffer)? };
                context.emit(Values(tuple))
            })
        })
    }
}

/// Gathers items, and gives them to a function that returns one result for each.
pub struct Batches {
    steps: Steps<false>,
    function: Py<PyAny>,
    size: usize,
    items: Vec<Py<PyAny>>,
    times: Vec<Timestamp>,
    /// Where tuples are acked.
    tickets: Option<Vec<Ticket>>,
}

impl Batches {
    pub fn new(loaded: &Loaded, (function, size): &(Py<PyAny>, usize), is_acked: bool) -> Self {
        let (function, tickets) =
            (Python::attach(|py| function.clone_ref(py)), is_acked.then(Vec::new));
        Self {
            // Its steps come after the function, which gets whole items.
            steps: Steps(loaded.chain.clone(), Reader::default(), Buffer::default()),
            function,
            size: *size,
            items: Vec::new(),
            times: Vec::new(),
            tickets,
        }
    }
}

impl Bolt for Batches {
    type In<'a> = Record<'a>;
    type Out<'a> = Values<'a>;
    type State = ();

    fn execute(&mut self, record: Record, (): &mut (), context: &mut Context<Self>) -> Result<()> {
        self.items.push(enter(|py| Ok(self.steps.1.item(py, record)?.unbind()))?);
        self.times.push(context.time());
        self.tickets.iter_mut().for_each(|it| it.push(context.hold()));
        if self.items.len() < self.size {
            return Ok(());
        }
        self.idle(context).inspect_err(|_| context.spare_tuple())
    }

    fn flush(&mut self, until: Timestamp, context: &mut Context<Self>) -> Result<()> {
        if self.times.iter().any(|&it| it < until) { self.idle(context) } else { Ok(()) }
    }

    fn idle(&mut self, context: &mut Context<Self>) -> Result<()> {
        let Self { steps: Steps(chain, _, buffer), function, items, times, tickets, .. } = self;
        if items.is_empty() {
            return Ok(());
        }
        let outcome = enter(|py| {
            let results = function.bind(py).call1((PyList::new(py, items.drain(..))?,))?;
            let results = results.try_iter()?.collect::<PyResult<Vec<_>>>()?;
            let (given, returned) = (times.len(), results.len());
            ensure!(
                given == returned,
                Fatal::error(format!(
                    "the function was given {given} items, and returned {returned}; it must return one for each"
                ))
            );
            let mut tickets = tickets.iter_mut().flat_map(std::mem::take);
            for (result, time) in results.into_iter().zip(times.drain(..)) {
                let ticket = tickets.next();
                context.output().set_time(time);
                chain.push(result, buffer, |tuple| match &ticket {
                    Some(ticket) => context.emit_anchored([ticket], Values(tuple)),
                    None => context.emit(Values(tuple)),
                })?;
                ticket.into_iter().for_each(Ticket::ack);
            }
            Ok(())
        });
        // No one record of a batch can be set aside for it.
        outcome.map_err(|it| {
            if it.is::<ardea_instance::BadRecord>() { Fatal::from_error(it) } else { it }
        })
    }
}

/// `()` or [`Object`].
pub trait State: Default + Serialize + DeserializeOwned + 'static {
    fn object(&mut self) -> Option<&mut Object>;
}

impl State for () {
    fn object(&mut self) -> Option<&mut Object> {
        None
    }
}

impl State for Object {
    fn object(&mut self) -> Option<&mut Object> {
        Some(self)
    }
}

/// A subclass of `ardea.Bolt`.
pub struct Class<S> {
    loaded: Loaded,
    opened: Option<(Caller, [Py<PyAny>; 7], Opened)>,
    reader: Reader,
    tried: usize,
    state: PhantomData<S>,
}

const METHODS: [&str; 7] = ["new_state", "_execute", "tick", "timer", "expired", "finish", "flush"];
const fn method(name: &str) -> usize {
    let mut at = 0;
    while !METHODS[at].eq_ignore_ascii_case(name) {
        at += 1;
    }
    at
}

impl<S: State> Class<S> {
    pub fn new(loaded: &Loaded) -> Self {
        Self {
            loaded: loaded.clone(),
            opened: None,
            reader: Reader::default(),
            tried: 0,
            state: PhantomData,
        }
    }

    /// Calls a method with the context, after any argument.
    #[inline]
    fn call(
        &mut self,
        method: usize,
        argument: impl for<'py> FnOnce(Python<'py>, &mut Reader) -> Result<Option<Bound<'py, PyAny>>>,
        mut state: Option<&mut Object>,
        context: &mut Context<Self>,
    ) -> Result<()> {
        let (caller, methods, _) = self.opened.as_mut().expect("a bolt that is open");
        enter(|py| {
            if let Some(Object(value @ None)) = &mut state {
                *value = Some(methods[const { self::method("new_state") }].call0(py)?);
            }
            let (method, argument) = (methods[method].bind(py), argument(py, &mut self.reader)?);
            caller.call(py, (context, state.as_deref_mut()), |context| match argument {
                Some(argument) => method.call1((argument, context)).map(drop),
                None => method.call1((context,)).map(drop),
            })
        })?;
        state.map_or(Ok(()), |it| it.try_out(&mut self.tried))
    }
}

impl<S: State> Bolt for Class<S> {
    type In<'a> = Record<'a>;
    type Out<'a> = Values<'a>;
    type State = S;

    fn open(&mut self, context: &mut Context<Self>) -> Result<()> {
        let (_, methods, _) = self.opened.insert(self.loaded.open(context, METHODS)?);
        self.reader = Reader::only_for([&methods[const { method("_execute") }]], 0);
        Ok(())
    }

    fn execute(
        &mut self,
        record: Record,
        state: &mut S,
        context: &mut Context<Self>,
    ) -> Result<()> {
        self.call(
            const { method("_execute") },
            |py, reader| reader.item(py, record).map(Some),
            state.object(),
            context,
        )
    }

    fn tick(&mut self, state: &mut S, context: &mut Context<Self>) -> Result<()> {
        self.call(const { method("tick") }, |_, _| Ok(None), state.object(), context)
    }

    fn timer(&mut self, timer: Timer, state: &mut S, context: &mut Context<Self>) -> Result<()> {
        let (Timer::EventTime(time) | Timer::Clock(time)) = timer;
        self.call(
            const { method("timer") },
            |py, _| Ok(Some(to_datetime(py, time)?)),
            state.object(),
            context,
        )
    }

    fn flush(&mut self, until: Timestamp, context: &mut Context<Self>) -> Result<()> {
        match until {
            Timestamp::MAX => self.call(const { method("flush") }, |_, _| Ok(None), None, context),
            _ => Ok(()),
        }
    }

    fn expired(&mut self, mut state: S, context: &mut Context<Self>) -> Result<()> {
        self.call(const { method("expired") }, |_, _| Ok(None), state.object(), context)
    }

    fn finish(&mut self, state: &mut S, context: &mut Context<Self>) -> Result<()> {
        self.call(const { method("finish") }, |_, _| Ok(None), state.object(), context)
    }
}

impl<S: State> Engine for Context<'_, Class<S>> {
    fn instance(&mut self) -> &mut Instance {
        self
    }

    fn emit(&mut self, tuple: &[u8], id: Option<Py<PyAny>>) -> Result<()> {
        ensure!(id.is_none(), Fatal::error("only a spout's records have an `id`"));
        Context::emit(self, Values(tuple))
    }

    fn key(&self) -> Option<&[u8]> {
        self.encoded_key()
    }

    fn clear(&mut self) {
        Context::clear(self);
    }

    fn timer(&mut self, timer: Timer, is_set: bool) -> Result<()> {
        if is_set { self.set_timer(timer) } else { self.cancel_timer(timer) }
    }

    fn hold(&mut self) -> Result<(Ticket, Emitter<()>)> {
        Ok((Context::hold(self), self.emitter().untyped()))
    }
}
