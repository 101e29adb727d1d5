//! What a plan says about a built-in component, so that no instance reads the YAML again.

use anyhow::Result;
use ardea_instance::hosting::{Wiring, run_bolt, run_sink, run_source, run_spout};
use ardea_operators::{
    Aggregate, Count, Cross, Csv, File, Fold, Function, Interval, JsonLines, Layout, Lookup, Merge,
    Parts, Row, Shell, Split, Stdout, Totals, Window, Windows,
};
use ardea_plan::{LogicalPlan, Problem};
use serde::{Deserialize, Serialize};

use crate::generate::Generate;
use crate::join::Rule;
use crate::transform::Transform;

#[derive(Serialize, Deserialize)]
pub enum Builtin {
    Text(File),
    Json(File<JsonLines<Row>>),
    Csv(File<Csv<Row>>),
    Generate(Generate),
    Split(Split),
    Transform(Transform),
    Aggregate(Vec<(Function, Option<String>)>, Option<Window>),
    Join(Merge, Rule),
    Shell(Shell),
    /// Another program runs it, and reads this.
    Foreign(Option<Window>),
    Stdout(Layout),
    Parts(Parts),
    #[cfg(feature = "kafka")]
    KafkaRead(ardea_connectors::kafka::Reader),
    #[cfg(feature = "kafka")]
    KafkaWrite(ardea_connectors::kafka::Writer),
    #[cfg(feature = "mysql")]
    MysqlRead(ardea_connectors::Changes<ardea_connectors::mysql::Table>),
    #[cfg(feature = "postgres")]
    PostgresRead(ardea_connectors::Changes<ardea_connectors::postgres::Table>),
    #[cfg(feature = "postgres")]
    PostgresWrite(ardea_connectors::postgres::Writer),
    #[cfg(feature = "redis")]
    RedisWrite(ardea_connectors::redis::Writer),
}

/// Runs one instance of a built-in component to its end.
pub fn run(wiring: Wiring) -> Result<()> {
    match serde_json::from_value(wiring.component().builtin.clone().unwrap_or_default())? {
        Builtin::Text(file) => run_source(&file, None, wiring),
        Builtin::Json(file) => run_source(&file, None, wiring),
        Builtin::Csv(file) => run_source(&file, None, wiring),
        Builtin::Generate(source) => run_source(&source, None, wiring),
        Builtin::Transform(transform) => run_bolt(transform.bolts()?, wiring),
        Builtin::Join(merge, Rule::Within(within)) => {
            run_bolt(|| Interval(merge.clone(), within), wiring)
        }
        Builtin::Join(merge, Rule::Window(window)) => {
            run_fold(|| Cross(merge.clone()), Some(window), wiring)
        }
        Builtin::Join(merge, Rule::Whole) => run_fold(|| Cross(merge.clone()), None, wiring),
        Builtin::Join(merge, Rule::Table) => run_bolt(|| Lookup(merge.clone()), wiring),
        Builtin::Split(split) => run_bolt(|| split.clone(), wiring),
        Builtin::Aggregate(values, window) if values == [(Function::Count, None)] => {
            run_fold(Count::default, window, wiring)
        }
        Builtin::Aggregate(values, window) => {
            run_fold(|| Aggregate::new(values.clone()), window, wiring)
        }
        Builtin::Shell(shell) if wiring.component().kind.is_spout() => {
            run_spout(|| shell.spout::<()>(), wiring)
        }
        Builtin::Shell(shell) => run_bolt(|| shell.bolt::<()>(), wiring),
        Builtin::Foreign(_) => anyhow::bail!("the package has no program for it"),
        Builtin::Stdout(layout) => run_sink(|| Stdout::new(layout.clone()), wiring),
        Builtin::Parts(parts) => run_sink(|| parts.clone(), wiring),
        #[cfg(feature = "kafka")]
        Builtin::KafkaRead(source) => run_source(&source, None, wiring),
        #[cfg(feature = "kafka")]
        Builtin::KafkaWrite(sink) => run_sink(|| sink.clone(), wiring),
        #[cfg(feature = "mysql")]
        Builtin::MysqlRead(source) => run_source(&source, None, wiring),
        #[cfg(feature = "postgres")]
        Builtin::PostgresRead(source) => run_source(&source, None, wiring),
        #[cfg(feature = "postgres")]
        Builtin::PostgresWrite(sink) => run_sink(|| sink.clone(), wiring),
        #[cfg(feature = "redis")]
        Builtin::RedisWrite(sink) => run_sink(|| sink.clone(), wiring),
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
            Ok(Builtin::Parts(parts)) if plan.settings.capture.is_none() => {
                parts.prepare_folder(job).err().map(|error| it.place.problem(format!("{error:#}")))
            }
            _ => None,
        });
    problems.collect()
}
