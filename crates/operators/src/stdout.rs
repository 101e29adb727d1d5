//! Prints tuples.

use anyhow::{Context, Result};
use ardea::{Fatal, Instance, Record, Sink};
use ardea_linux::process::write_stdout;

const BUFFER: usize = 64 << 10;

/// A sink that prints each tuple as a line of JSON. Lines of different instances never mix.
#[derive(Default)]
pub struct Stdout {
    lines: Vec<u8>,
}

impl Sink for Stdout {
    type In<'a> = Record<'a>;

    fn write(&mut self, record: Record, _: &mut Instance) -> Result<()> {
        serde_json::to_writer(&mut self.lines, &record)
            .map_err(|error| Fatal::error(format!("can't print the tuple as JSON: {error}")))?;
        self.lines.push(b'\n');
        if self.lines.len() < BUFFER { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<()> {
        write_stdout(&self.lines).context("can't write to stdout")?;
        self.lines.clear();
        Ok(())
    }
}
