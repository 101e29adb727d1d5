//! Sinks: bolts that write outside, and whose acks wait until that is durable.

use anyhow::Result;

use crate::bolt_loop::BoltLoop;
use crate::wiring::Wiring;
use crate::{Bolt, Context, Instance, Tuple};

/// A component that writes tuples to the world outside.
pub trait Sink {
    /// What it takes: a struct, an enum for several kinds of input, or a [`Record`](crate::Record).
    type In<'a>: Tuple<'a>;

    /// Called once, before any tuple.
    fn open(&mut self, _instance: &mut Instance) -> Result<()> {
        Ok(())
    }

    /// Called for each tuple. It may buffer.
    fn write(&mut self, tuple: Self::In<'_>, instance: &mut Instance) -> Result<()>;

    /// Makes everything written so far durable. Only then are those tuples acked. It is called when
    /// no tuple is waiting, ten times a second under load, and before the sink ends or stops.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

struct Writing<S>(S);

impl<S: Sink> Bolt for Writing<S> {
    type In<'a> = S::In<'a>;
    type Out<'a> = ();
    type State = ();

    fn open(&mut self, context: &mut Context<Self>) -> Result<()> {
        self.0.open(context)
    }

    #[inline(always)]
    fn execute(
        &mut self,
        tuple: S::In<'_>,
        (): &mut (),
        context: &mut Context<Self>,
    ) -> Result<()> {
        self.0.write(tuple, context)
    }
}

/// Runs one instance of a sink to its end.
pub fn run_sink<S: Sink>(build: impl FnOnce() -> S, wiring: Wiring) -> Result<()> {
    BoltLoop::<Writing<S>>::run(|| Writing(build()), Some(|sink| sink.0.flush()), wiring)
}
