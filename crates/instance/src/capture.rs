//! The sink that stands in for any other while a job is verified.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::{Batch, Record, Sink, SinkContext};

/// Writes each batch, as lines of JSON, to a file of its own in this folder.
pub struct Captured(pub PathBuf);

impl Sink for Captured {
    type In<'a> = Record<'a>;

    fn write(&mut self, record: Record, context: &mut SinkContext) -> Result<()> {
        context.stage_json(record)
    }

    fn publish(&mut self, batch: Batch) -> Result<()> {
        fs::create_dir_all(&self.0)?;
        Ok(fs::write(self.0.join(batch.id), batch.bytes)?)
    }
}
