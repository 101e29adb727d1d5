//! What a plan says about a built-in component, so that no instance reads the YAML again.

use anyhow::Result;
use ardea_instance::hosting::{Wiring, run_bolt, run_sink, run_source};
use ardea_operators::{
    Aggregate, Count, File, Fold, Function, JsonLines, Named, Parts, Split, Stdout, Totals, Window,
    Windows,
};
use ardea_plan::{LogicalPlan, Problem};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Builtin {
    Text(File),
    Json(JsonLines<Named>),
    Split(Split),
    Aggregate(Vec<(Function, Option<String>)>, Option<Window>),
    Stdout,
    Parts(Parts),
}

/// Runs one instance of a built-in component to its end.
pub fn run(wiring: Wiring) -> Result<()> {
    match serde_json::from_value(wiring.component().builtin.clone().unwrap_or_default())? {
        Builtin::Text(file) => run_source(&file, None, wiring),
        Builtin::Json(file) => run_source(&file, None, wiring),
        Builtin::Split(split) => run_bolt(|| split.clone(), wiring),
        Builtin::Aggregate(values, window) if values == [(Function::Count, None)] => {
            run_fold(Count::default, window, wiring)
        }
        Builtin::Aggregate(values, window) => {
            run_fold(|| Aggregate::new(values.clone()), window, wiring)
        }
        Builtin::Stdout => run_sink(Stdout::default, wiring),
        Builtin::Parts(parts) => run_sink(|| parts.clone(), wiring),
    }
}

fn run_fold<F: Fold>(build: impl Fn() -> F, window: Option<Window>, wiring: Wiring) -> Result<()> {
    match window {
        Some(window) => run_bolt(|| Windows::new(build(), &window), wiring),
        None => run_bolt(|| Totals::new(build()), wiring),
    }
}

/// Makes the built-in sinks' folders, and returns those that would mix this job's output with another's.
pub fn check_outputs(plan: &LogicalPlan, job: &str) -> Vec<Problem> {
    let problems =
        plan.components.iter().filter_map(|it| match Builtin::deserialize(it.builtin.as_ref()?) {
            Ok(Builtin::Parts(parts)) => {
                parts.prepare_folder(job).err().map(|error| it.place.problem(format!("{error:#}")))
            }
            _ => None,
        });
    problems.collect()
}
