//! Aggregation, apart from where it begins and ends, and its simplest use: one total for each key.

use anyhow::Result;
use ardea::{Bolt, Context, Output, Timestamp, Tuple};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Span;

/// How tuples are summed up, one at a time.
pub trait Fold {
    /// What it takes.
    type In<'a>: Tuple<'a>;
    /// What it keeps.
    type Sum: Default + Clone + Serialize + DeserializeOwned;

    /// Adds a tuple. If it fails, the sum is as it was.
    fn add(&mut self, sum: &mut Self::Sum, tuple: Self::In<'_>) -> Result<()>;

    /// Adds another sum.
    fn merge(&mut self, sum: &mut Self::Sum, other: &Self::Sum) -> Result<()>;

    /// Emits the result for an encoded key.
    fn emit(
        &mut self,
        key: &[u8],
        span: Option<Span>,
        sum: Self::Sum,
        output: &mut Output,
    ) -> Result<()>;

    /// As [`Bolt::flush`].
    fn flush(&mut self, _until: Timestamp, _output: &mut Output) -> Result<()> {
        Ok(())
    }
}

/// A bolt with one sum for each key. It emits each once at the end of a bounded input, and on any
/// other emits those that have changed, at each checkpoint.
pub struct Totals<F> {
    fold: F,
    is_bounded: bool,
}

impl<F: Fold> Totals<F> {
    /// Of this fold.
    pub fn new(fold: F) -> Self {
        Self { fold, is_bounded: true }
    }
}

impl<F: Fold> Bolt for Totals<F> {
    type In<'a> = F::In<'a>;
    type Out<'a> = ();
    type State = F::Sum;

    fn open(&mut self, context: &mut Context<Self>) -> Result<()> {
        self.is_bounded = context.is_bounded();
        Ok(())
    }

    #[inline(always)]
    fn execute(&mut self, tuple: F::In<'_>, sum: &mut F::Sum, _: &mut Context<Self>) -> Result<()> {
        self.fold.add(sum, tuple)
    }

    fn flush(&mut self, until: Timestamp, context: &mut Context<Self>) -> Result<()> {
        self.fold.flush(until, &mut context.output())
    }

    fn wants_changes(&self) -> bool {
        !self.is_bounded
    }

    fn changed(&mut self, sum: &F::Sum, context: &mut Context<Self>) -> Result<()> {
        self.fold.emit(
            context.encoded_key().unwrap_or_default(),
            None,
            sum.clone(),
            &mut context.output(),
        )
    }

    fn expired(&mut self, sum: F::Sum, context: &mut Context<Self>) -> Result<()> {
        self.changed(&sum, context)
    }

    fn finish(&mut self, sum: &mut F::Sum, context: &mut Context<Self>) -> Result<()> {
        // Without a key, the first instance gets every tuple.
        let is_own = context.encoded_key().is_some() || context.index() == 0;
        if self.is_bounded && is_own { self.changed(sum, context) } else { Ok(()) }
    }
}
