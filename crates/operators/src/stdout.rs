//! Prints tuples.

use anyhow::{Context, Result};
use ardea::{Batch, Record, Sink, SinkContext};
use ardea_linux::process::write_stdout;

use crate::Layout;

/// A sink that prints each tuple as a line, once it is committed. Lines of different instances never
/// mix. What it was printing when it was killed is printed again.
#[derive(Default)]
pub struct Stdout {
    layout: Layout,
    has_begun: bool,
}

impl Stdout {
    /// Prints in another way than as JSON.
    pub fn new(layout: Layout) -> Self {
        Self { layout, has_begun: false }
    }
}

impl Sink for Stdout {
    type In<'a> = Record<'a>;
    const PRINTS: bool = true;

    fn write(&mut self, record: Record, context: &mut SinkContext) -> Result<()> {
        self.layout.stage(record, context)
    }

    fn prepare(&mut self, staged: &mut Vec<u8>, _: bool) -> Result<serde_json::Value> {
        if !staged.is_empty() && !std::mem::replace(&mut self.has_begun, true) {
            staged.splice(..0, self.layout.header());
        }
        Ok(serde_json::Value::Null)
    }

    fn publish(&mut self, batch: Batch) -> Result<()> {
        write_stdout(batch.bytes).context("can't write to stdout")
    }
}
