//! The Nexmark queries, and the ratios of Ardea's rates to Flink's.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::bench::{Options, Program, Results};
use crate::engines::Engine::{self, Ardea};
use crate::measure::{Run, measure};
use crate::target;

pub const QUERIES: [&str; 8] = ["q0", "q1", "q2", "q3", "q5", "q7", "q8", "q11"];
/// The state of q3 grows without bound. With this many events, it still fits Flink's heap.
const LONGEST_JOIN: u64 = 200_000_000;

/// One engine's runs of one query.
struct Trial<'a> {
    name: String,
    engine: Engine,
    query: &'a str,
    events: u64,
    answer: Option<[u64; 2]>,
}

fn answer(run: &Run) -> Result<[u64; 2]> {
    Ok([run.number("rows")?, run.number("checksum")?])
}

impl<'a> Trial<'a> {
    /// A short run finds how many events keep the engine busy for long enough.
    fn new(name: &str, engine: Engine, query: &'a str, options: &Options) -> Result<Self> {
        let short = if engine == Ardea { 150_000_000 } else { 30_000_000 };
        let rate = short as f64 / measure(&mut engine.nexmark(query, short))?.seconds;
        let events = (rate * f64::from(options.seconds) * 1.25) as u64;
        let events = if query == "q3" { events.min(LONGEST_JOIN) } else { events };
        let mut expected = Command::new(target().join("release/ardea-bench"));
        expected.args(["expected", query, &events.to_string()]);
        let answer =
            (query != "generator").then(|| answer(&measure(&mut expected)?)).transpose()?;
        Ok(Self { name: format!("nexmark {query}: {name}"), engine, query, events, answer })
    }

    /// Returns the rate.
    fn run(&self, results: &mut Results) -> Result<f64> {
        let (run, name) = (measure(&mut self.engine.nexmark(self.query, self.events))?, &self.name);
        if let Some(right) = self.answer {
            let found = answer(&run)?;
            ensure!(found == right, "{name} gave {found:?}, and the answer is {right:?}");
        }
        let events = self.events as f64;
        let values = [
            ("million events a second", events / run.seconds / 1e6),
            ("CPU ns an event", run.cpu_seconds / events * 1e9),
            ("MB", run.megabytes),
            ("seconds", run.seconds),
        ];
        results.add(name, &values);
        Ok(events / run.seconds)
    }
}

pub fn run(programs: &[Program], options: &Options, results: &mut Results) -> Result<()> {
    let generator = Trial::new("Ardea", Ardea, "generator", options)?;
    let is_chosen = |it: &&str| options.query.as_ref().is_none_or(|only| only == it);
    let trials = |query| programs.iter().map(|it| Trial::new(it.0, it.1, query, options)).collect();
    let queries: Vec<Vec<_>> =
        QUERIES.into_iter().filter(is_chosen).map(trials).collect::<Result<_>>()?;
    for _ in 0..options.runs {
        generator.run(results)?;
        let mut ratios = Vec::new();
        for trials in &queries {
            let rates = trials.iter().map(|it| it.run(results)).collect::<Result<Vec<_>>>()?;
            if let [ardea, flink] = rates[..] {
                results.add(
                    &format!("nexmark {}", trials[0].query),
                    &[("times Flink", ardea / flink)],
                );
                ratios.push(ardea / flink);
            }
        }
        if ratios.len() == QUERIES.len() {
            let mean = ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64);
            results.add("nexmark: geometric mean", &[("times Flink", mean)]);
        }
    }
    Ok(())
}
