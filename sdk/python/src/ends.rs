//! The classes at a topology's ends: spouts, sources and sinks.

use std::collections::HashMap;

use anyhow::{Context as _, Result};
use ardea_instance::encoding::Decoder;
use ardea_instance::hosting::Values;
use ardea_instance::{
    Batch, Failure, Instance, Next, Record, Sink, SinkContext, Source, SourceContext, Spout,
    SpoutContext,
};
use pyo3::prelude::*;
use pyo3::types::PyIterator;

use crate::bolts::{Loaded, Opened};
use crate::context::{Caller, Engine};
use crate::decode::{Reader, decode};
use crate::encode::{Buffer, Form, encode};
use crate::errors::enter;
use crate::object::Object;

/// The most records of one partition in a row.
const TURN: usize = 256;

/// A component's object, once it has been opened, with `N` of its methods.
pub struct End<const N: usize>(Loaded, Option<(Caller, [Py<PyAny>; N], Opened)>);

impl<const N: usize> End<N> {
    pub fn new(loaded: &Loaded) -> Self {
        Self(loaded.clone(), None)
    }

    fn opened(&mut self) -> (&mut Caller, &[Py<PyAny>; N]) {
        let (caller, methods, _) = self.1.as_mut().expect("a component that is open");
        (caller, methods)
    }
}

pub type Spouting = End<4>;

impl Spout for Spouting {
    type Out<'a> = Values<'a>;
    type Id = Py<PyAny>;

    fn open(&mut self, instance: &mut Instance) -> Result<()> {
        self.0.open(instance, ["next", "ack", "fail", "resume"]).map(|it| self.1 = Some(it))
    }

    fn resume(&mut self, context: &mut SpoutContext<Self>) -> Result<()> {
        let (caller, [.., resume]) = self.opened();
        enter(|py| caller.call(py, (context, None), |it| resume.call1(py, (it,)).map(drop)))
    }

    fn next(&mut self, context: &mut SpoutContext<Self>) -> Result<Next> {
        let (caller, [next, ..]) = self.opened();
        let before = caller.emitted;
        let is_done = enter(|py| {
            caller.call(py, (context, None), |it| next.call1(py, (it,))?.is_truthy(py))
        })?;
        Ok(match caller.emitted > before {
            _ if is_done => Next::Done,
            true => Next::More,
            false => Next::Idle,
        })
    }

    fn ack(&mut self, id: Py<PyAny>) -> Result<()> {
        enter(|py| Ok(self.opened().1[1].call1(py, (id,)).map(drop)?))
    }

    fn fail(&mut self, id: Py<PyAny>, _: Failure) -> Result<()> {
        enter(|py| Ok(self.opened().1[2].call1(py, (id,)).map(drop)?))
    }
}

impl Engine for SpoutContext<Spouting> {
    fn instance(&mut self) -> &mut Instance {
        self
    }

    fn emit(&mut self, tuple: &[u8], id: Option<Py<PyAny>>) -> Result<()> {
        match id {
            Some(id) => self.emit_tracked(id, Values(tuple)),
            None => SpoutContext::emit(self, Values(tuple)),
        }
    }
}

/// With the iterator of each partition that it has begun, by the partition's address.
pub struct Reading(pub End<1>, HashMap<usize, Py<PyIterator>>);

impl Reading {
    pub fn new(loaded: &Loaded) -> Self {
        Self(End::new(loaded), HashMap::new())
    }
}

impl Clone for Reading {
    fn clone(&self) -> Self {
        Self::new(&self.0.0)
    }
}

impl Source for Reading {
    type Out<'a> = Values<'a>;
    type Partition = Object;
    type Position = Object;

    fn partitions(&self) -> Result<Vec<Object>> {
        anyhow::bail!("only the script lists them")
    }

    fn read(
        &mut self,
        partition: &Object,
        position: &mut Object,
        context: &mut SourceContext<Self>,
    ) -> Result<Next> {
        if self.0.1.is_none() {
            self.0.1 = Some(self.0.0.open(&mut **context, ["read"])?);
        }
        let (partition, (caller, [read])) =
            (partition.0.as_ref().context("a partition")?, self.0.opened());
        let address = partition.as_ptr().addr();
        enter(|py| {
            // One that has raised is over, so it is put back only on success.
            let mut records = match self.1.remove(&address) {
                Some(records) => records.into_bound(py),
                None => read.bind(py).call1((partition, &position.copy()?.0))?.try_iter()?,
            };
            let mut next = Next::More;
            for _ in 0..TURN {
                let Some(read) = records.next() else { return Ok(Next::Done) };
                let Some((item, after)) =
                    read?.extract::<Option<(Bound<'_, PyAny>, Py<PyAny>)>>()?
                else {
                    next = Next::Idle;
                    break;
                };
                caller.chain.push(item, &mut caller.buffer, |tuple| context.emit(Values(tuple)))?;
                position.0 = Some(after);
                if context.is_interrupted() {
                    break;
                }
            }
            // The iterator may go on to change what it has yielded.
            *position = position.copy()?;
            self.1.insert(address, records.unbind());
            Ok(next)
        })
    }
}

/// One that `STAGES` has its items published after each commit.
pub struct Writing<const STAGES: bool>(End<2>, Reader, Buffer);

impl<const STAGES: bool> Writing<STAGES> {
    pub fn new(loaded: &Loaded) -> Self {
        Self(End::new(loaded), Reader::default(), Buffer::default())
    }
}

impl<const STAGES: bool> Sink for Writing<STAGES> {
    type In<'a> = Record<'a>;

    fn open(&mut self, instance: &mut Instance) -> Result<()> {
        let names = if STAGES { ["_publish"; 2] } else { ["_write", "flush"] };
        self.0.0.open(instance, names).map(|it| self.0.1 = Some(it))
    }

    fn write(&mut self, record: Record, context: &mut SinkContext) -> Result<()> {
        enter(|py| {
            let item = self.1.item(py, record)?;
            if STAGES {
                context.staged().extend(
                    self.2
                        .fill(|it| encode(&item, Form::Exact, it))
                        .map_err(|it| it.of(py, "a record"))?,
                );
            } else {
                self.0.opened().1[0].call1(py, (item,))?;
            }
            Ok(())
        })
    }

    fn flush(&mut self) -> Result<()> {
        if STAGES { Ok(()) } else { enter(|py| Ok(self.0.opened().1[1].call0(py).map(drop)?)) }
    }

    fn publish(&mut self, batch: Batch) -> Result<()> {
        enter(|py| {
            let (mut decoder, mut items) = (Decoder::new(batch.bytes), Vec::new());
            while !decoder.is_empty() {
                items.push(decode(py, &mut decoder, Form::Exact)?);
            }
            let id = Some(batch.id).filter(|it| !it.is_empty());
            Ok(self.0.opened().1[0].call1(py, (items, id)).map(drop)?)
        })
    }
}
