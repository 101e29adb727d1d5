//! What a plan says about a built-in component, so that no instance reads the YAML again.

use anyhow::Result;
use ardea_instance::hosting::{Wiring, run_bolt, run_sink, run_source};
use ardea_operators::{Count, File, Split, Stdout};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Builtin {
    File(File),
    Split(Split),
    Count(Count),
    Stdout,
}

/// Runs one instance of a built-in component to its end.
pub fn run(wiring: Wiring) -> Result<()> {
    match serde_json::from_value(wiring.component().builtin.clone().unwrap_or_default())? {
        Builtin::File(file) => run_source(file, wiring),
        Builtin::Split(split) => run_bolt(|| split, wiring),
        Builtin::Count(count) => run_bolt(|| count, wiring),
        Builtin::Stdout => run_sink(Stdout::default, wiring),
    }
}
