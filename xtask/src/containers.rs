//! The word count across containers, and the planning of very many.

use std::process::Command;

use anyhow::Result;

use crate::bench::{Options, Results};
use crate::corpus::{Corpus, WORDS_PER_LINE};
use crate::engines::Engine::Ardea;
use crate::measure::{Run, measure};
use crate::target;

const SIZES: [usize; 5] = [1, 2, 25, 100, 200];

/// One and two containers run the usual topology. More have one instance each of the spout, the
/// splitter and the counter.
fn spread(command: &mut Command, containers: usize) -> &mut Command {
    let parallelism =
        ["lines", "words", "counts"].map(|it| format!("--parallelism={it}={containers}"));
    command
        .arg(format!("--containers={containers}"))
        .args(parallelism.iter().filter(|_| containers > 2))
}

pub fn run(corpus: &Corpus, options: &Options, results: &mut Results) -> Result<()> {
    let run = |containers, lines| -> Result<Run> {
        let run =
            measure(spread(&mut Ardea.wordcount("wordcount", &corpus.path, lines), containers))?;
        corpus.check(&run, lines).map(|()| run)
    };
    // A run of a few lines gives the cost of starting and ending, which the rates leave out.
    let calibrate = |&containers: &usize| {
        let (empty, trial) =
            (run(containers, 1000)?, if containers > 2 { 3_000_000 } else { 40_000_000 });
        let seconds = (run(containers, trial)?.seconds - empty.seconds).max(0.1);
        Ok((
            containers,
            empty,
            (trial as f64 / seconds * f64::from(options.seconds) * 1.2) as usize,
        ))
    };
    let sizes = SIZES.iter().map(calibrate).collect::<Result<Vec<_>>>()?;
    for (containers, empty, lines) in (0..options.runs).flat_map(|_| &sizes) {
        let (run, words) = (run(*containers, *lines)?, (lines * WORDS_PER_LINE) as f64);
        let values = [
            ("million words a second", words / (run.seconds - empty.seconds) / 1e6),
            ("CPU ns a word", (run.cpu_seconds - empty.cpu_seconds) / words * 1e9),
            ("MB", run.megabytes),
            ("seconds", run.seconds - empty.seconds),
            ("seconds to start and end", empty.seconds),
        ];
        results.add(&format!("containers: {containers}"), &values);
        let mut check = Command::new(target().join("release/ardea"));
        let planned = measure(spread(check.args(["check", "examples/wordcount.yaml"]), 10_000))?;
        results.add("containers: 10,000", &[("ms to plan", planned.seconds * 1e3)]);
    }
    Ok(())
}
