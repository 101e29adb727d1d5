//! One jar for Storm, with the same settings, on Storm and on Ardea.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::bench::{Options, Program, Results};
use crate::corpus::{Corpus, WORDS_PER_LINE};
use crate::engines::{Engine, ardea_run, storm};
use crate::measure::measure;
use crate::target;

/// The name, the workload, whether it is acked, and the workers.
const CASES: [(&str, &str, bool, u32); 8] = [
    ("word count, acked, 1 worker", "words", true, 1),
    ("word count, acked, 2 workers", "words", true, 2),
    ("pass-through, acked, 1 worker", "lines", true, 1),
    ("pass-through, acked, 2 workers", "lines", true, 2),
    ("word count, 1 worker", "words", false, 1),
    ("word count, 2 workers", "words", false, 2),
    ("pass-through, 1 worker", "lines", false, 1),
    ("pass-through, 2 workers", "lines", false, 2),
];

pub fn run(
    programs: &[Program],
    corpus: &Corpus,
    options: &Options,
    results: &mut Results,
) -> Result<()> {
    Engine::Storm.build()?;
    // Beside it are Storm's own jars, which Ardea brings itself.
    let folder = target().join("storm-jar");
    fs::create_dir_all(folder.join("lib"))?;
    for name in ["storm.jar", "lib/common-1.jar", "lib/snakeyaml-2.2.jar"] {
        fs::copy(format!("bench/jvm/storm/target/{name}"), folder.join(name))?;
    }
    for (case, workload, is_acked, workers) in (0..options.runs).flat_map(|_| CASES) {
        let (profile, each) = (
            if is_acked { "jar-acked" } else { "jar" },
            if workload == "words" { WORDS_PER_LINE } else { 1 },
        );
        let settings = format!(
            "{} profile={profile} topology.workers={workers} topology.max.spout.pending={}",
            options.seconds,
            20_000 / each
        );
        for &(name, engine, _) in programs {
            let (mut command, words) = match engine {
                Engine::Ardea => {
                    (ardea_run(&folder.join("storm.jar")), &["ardea.bench.JarTopology", "--"][..])
                }
                _ => (storm(), &["jar"][..]),
            };
            let run = measure(
                command.args(words).arg(workload).arg(&corpus.path).args(settings.split(' ')),
            )?;
            let lines = run.number("lines")?;
            match workload {
                "words" => corpus.check(&run, lines).context(name)?,
                _ => ensure!(run.number::<usize>("words")? == lines, "{name} lost lines"),
            }
            let rate = run.number::<f64>("timed")? * each as f64 / f64::from(options.seconds) / 1e6;
            results.add(&format!("{case}: {name}"), &[("million tuples a second", rate)]);
        }
    }
    Ok(())
}
