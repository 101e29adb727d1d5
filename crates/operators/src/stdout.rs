//! Prints tuples.

use anyhow::{Context, Result};
use ardea::{Batch, Fatal, Record, Sink, SinkContext};
use ardea_linux::process::write_stdout;

/// A sink that prints each tuple as a line of JSON, once it is committed. Lines of different
/// instances never mix. What it was printing when it was killed is printed again.
#[derive(Default)]
pub struct Stdout {}

/// Stages a tuple as a line of JSON.
pub fn stage_json(record: Record, context: &mut SinkContext) -> Result<()> {
    serde_json::to_writer(context.staged(), &record)
        .map_err(|error| Fatal::error(format!("can't write the tuple as JSON: {error}")))?;
    context.staged().push(b'\n');
    Ok(())
}

impl Sink for Stdout {
    type In<'a> = Record<'a>;

    fn write(&mut self, record: Record, context: &mut SinkContext) -> Result<()> {
        stage_json(record, context)
    }

    fn publish(&mut self, batch: Batch) -> Result<()> {
        write_stdout(batch.bytes).context("can't write to stdout")
    }
}
