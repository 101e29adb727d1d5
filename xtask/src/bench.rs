//! `cargo xtask bench`: each workload's engines in turn, round after round, with every answer checked.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::json;

use crate::corpus::{Corpus, LINES, WORDS_PER_LINE};
use crate::engines::Engine::{self, Ardea, Flink, Renoir, Storm, Streams, Timely};
use crate::engines::{ardea, ardea_run};
use crate::measure::{self, Run, measure};
use crate::{
    bulk, clicks, containers, jar, languages, nexmark, recovery, shapes, target, watching, yaml,
    yarn,
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Workload {
    Wordcount,
    Acked,
    Stream,
    Latency,
    Jar,
    Python,
    Cpp,
    Shapes,
    Containers,
    Nexmark,
    Kafka,
    Pipeline,
    Bulk,
    Recovery,
    Rescale,
    Footprint,
    Dashboard,
    Yarn,
    Kubernetes,
}

#[derive(clap::Args)]
pub struct Options {
    /// Only this workload
    workload: Option<Workload>,
    /// The length of a run
    #[arg(long, default_value_t = 30)]
    pub seconds: u32,
    /// The runs of each engine
    #[arg(long, default_value_t = 3)]
    pub runs: usize,
    /// Only this Nexmark query
    #[arg(long, value_parser = nexmark::QUERIES)]
    pub query: Option<String>,
    /// Leave out the peers
    #[arg(long)]
    pub alone: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Every value of each measure of each program, in the order in which they first came.
#[derive(Default)]
pub struct Results(Vec<(String, &'static str, Vec<f64>)>);

impl Results {
    pub fn add(&mut self, program: &str, values: &[(&'static str, f64)]) {
        eprintln!("{program}: {values:.2?}");
        for &(measure, value) in values {
            match self.0.iter_mut().find(|it| (it.0.as_str(), it.1) == (program, measure)) {
                Some((.., values)) => values.push(value),
                None => self.0.push((program.to_owned(), measure, vec![value])),
            }
        }
    }

    fn print(self, as_json: bool) {
        let mut rows = Vec::new();
        for (program, measure, mut values) in self.0 {
            values.sort_by(f64::total_cmp);
            let (min, max) = (values[0], values[values.len() - 1]);
            let median = values[values.len() / 2].midpoint(values[(values.len() - 1) / 2]);
            if as_json {
                rows.push(json!({"program": program, "measure": measure, "median": median, "min": min, "max": max}));
            } else {
                println!("{program:44} {measure:24} {median:10.2}  ({min:.2} to {max:.2})");
            }
        }
        if as_json {
            println!("{:#}", json!(rows));
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    Ardea.build()?;
    let (corpus, mut results) = (Corpus::write(target().join("corpus.txt"))?, Results::default());
    let chosen = |it: &&Workload| options.workload.is_none_or(|only| only == **it);
    for workload in Workload::value_variants().iter().filter(chosen) {
        let programs: &[_] = match workload {
            Workload::Wordcount => &[
                ("word count: Ardea", Ardea, "wordcount"),
                ("word count: Timely", Timely, "wordcount"),
                ("word count: Timely, specialised", Timely, "specialised"),
                ("word count: Flink", Flink, "wordcount"),
                ("word count: Storm", Storm, "wordcount"),
                ("word count: Ardea's spout alone", Ardea, "generator"),
            ],
            Workload::Acked => &[
                ("acked: Ardea", Ardea, "wordcount-acked"),
                ("acked: Ardea, without acks", Ardea, "wordcount-unacked"),
                ("acked: Storm", Storm, "wordcount-acked"),
            ],
            Workload::Stream => &[
                ("stream: Ardea", Ardea, "stream"),
                ("stream: Ardea, YAML", Ardea, "yaml"),
                ("stream: Renoir", Renoir, "wordcount"),
            ],
            Workload::Nexmark | Workload::Recovery => &[("Ardea", Ardea, ""), ("Flink", Flink, "")],
            Workload::Jar => &[("Ardea", Ardea, ""), ("Storm", Storm, "")],
            Workload::Rescale => &[
                ("Ardea", Ardea, ""),
                ("Flink, stop and restore", Flink, "restore"),
                ("Flink, adaptive", Flink, "adapt"),
            ],
            Workload::Latency => &[
                ("Ardea", Ardea, ""),
                ("Storm for latency", Storm, "latency"),
                ("Storm for throughput", Storm, "throughput"),
            ],
            Workload::Kafka | Workload::Pipeline => &[
                ("Ardea, Rust", Ardea, "clicks"),
                ("Ardea, YAML", Ardea, "yaml"),
                ("Flink", Flink, ""),
                ("Kafka Streams", Streams, ""),
            ][..if *workload == Workload::Kafka { 4 } else { 2 }],
            _ => &[],
        };
        let programs =
            Vec::from_iter(programs.iter().copied().filter(|it| it.1 == Ardea || !options.alone));
        programs.iter().try_for_each(|(_, engine, _)| engine.build())?;
        match workload {
            Workload::Wordcount | Workload::Acked | Workload::Stream => {
                wordcount(&programs, &corpus, options, &mut results)?
            }
            Workload::Latency => latency(&programs, options, &mut results)?,
            Workload::Nexmark => nexmark::run(&programs, options, &mut results)?,
            Workload::Recovery => recovery::run(&programs, options, &mut results)?,
            Workload::Rescale => recovery::rescale(&programs, options, &mut results)?,
            Workload::Kafka => clicks::on_kafka(&programs, options, &mut results)?,
            Workload::Pipeline => clicks::on_files(&programs, options, &mut results)?,
            Workload::Jar => jar::run(&programs, &corpus, options, &mut results)?,
            Workload::Python => languages::python(&corpus, options, &mut results)?,
            Workload::Cpp => languages::cpp(&corpus, options, &mut results)?,
            Workload::Shapes => shapes::run(options, &mut results)?,
            Workload::Dashboard => watching::dashboard(&corpus, options, &mut results)?,
            // It starts this program again, so it runs only when it is named.
            Workload::Kubernetes if options.workload.is_none() => {}
            Workload::Kubernetes => watching::kubernetes(options, &mut results)?,
            Workload::Bulk => bulk::run(options, &mut results)?,
            Workload::Yarn => yarn::run(options, &mut results)?,
            Workload::Containers => containers::run(&corpus, options, &mut results)?,
            Workload::Footprint => {
                (0..options.runs).try_for_each(|_| footprint(&corpus, &mut results))?
            }
        }
    }
    results.print(options.json);
    Ok(())
}

/// Its name in the table, its engine, and its workload or profile.
pub type Program = (&'static str, Engine, &'static str);

fn wordcount(
    programs: &[Program],
    corpus: &Corpus,
    options: &Options,
    results: &mut Results,
) -> Result<()> {
    let run = |&(name, engine, workload): &Program, lines: usize| -> Result<Run> {
        let run = match workload {
            "yaml" => yaml::wordcount(corpus, lines / LINES)?,
            _ => measure(&mut engine.wordcount(workload, &corpus.path, lines))?,
        };
        if workload != "generator" {
            corpus.check(&run, lines).context(name)?;
        }
        Ok(run)
    };
    // A short run finds how many lines keep each program busy for long enough.
    let calibrate = |program: &Program| {
        let lines =
            if matches!(program.1, Flink | Storm | Renoir) { 6_000_000 } else { 40_000_000 };
        let lines = lines as f64 / run(program, lines)?.seconds * f64::from(options.seconds) * 1.25;
        Ok((lines as usize).next_multiple_of(LINES))
    };
    let lengths = programs.iter().map(calibrate).collect::<Result<Vec<_>>>()?;
    for (program, lines) in (0..options.runs).flat_map(|_| programs.iter().zip(&lengths)) {
        results.add(program.0, &word_rates(&run(program, *lines)?, *lines));
    }
    Ok(())
}

pub fn word_rates(run: &Run, lines: usize) -> [(&'static str, f64); 4] {
    let words = (lines * WORDS_PER_LINE) as f64;
    [
        ("million words a second", words / run.seconds / 1e6),
        ("CPU ns a word", run.cpu_seconds / words * 1e9),
        ("MB", run.megabytes),
        ("seconds", run.seconds),
    ]
}

fn latency(programs: &[Program], options: &Options, results: &mut Results) -> Result<()> {
    for rate in (0..options.runs).flat_map(|_| [1000, 100_000]) {
        for (name, engine, profile) in programs {
            let run = measure(&mut engine.latency(profile, rate, options.seconds))?;
            ensure!(run.number::<u32>("tuples")? == rate * options.seconds, "{name} lost tuples");
            let values = [
                ("p50 µs", run.number("p50_us")?),
                ("p99 µs", run.number("p99_us")?),
                ("% of a core", run.cpu_seconds / run.seconds * 100.0),
            ];
            results.add(&format!("latency at {rate}/s: {name}"), &values);
        }
    }
    Ok(())
}

/// The word count's seven instances, idle after a burst that has touched every page of their rings.
fn footprint(corpus: &Corpus, results: &mut Results) -> Result<()> {
    const WATCHED: Duration = Duration::from_secs(10);
    let small = measure(&mut ardea_run("examples/wordcount.yaml".as_ref()))?;
    let mut whole = ardea_run("examples/wordcount.yaml".as_ref());
    let whole = measure(whole.arg(format!("--set=INPUT={}", corpus.path.display())))?;
    let mut job = ardea("idle", &[]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut stdout = BufReader::new(job.stdout.take().context("a pipe")?);
    ensure!(stdout.read_line(&mut String::new())? > 0, "the idle topology ended");
    std::thread::sleep(Duration::from_secs(1));
    let family = measure::family(job.id());
    let cpu = || family.iter().copied().map(measure::cpu_seconds).sum::<f64>();
    let before = cpu();
    std::thread::sleep(WATCHED);
    let (used, sizes) =
        (cpu() - before, Vec::from_iter(family.iter().copied().map(measure::megabytes)));
    job.kill()?;
    job.wait()?;
    let [master, stream_manager, instances @ ..] = &sizes[..] else {
        anyhow::bail!("no instances")
    };
    let values = [
        ("MB, master", *master),
        ("MB, stream manager", *stream_manager),
        ("MB, largest instance", instances.iter().copied().fold(0.0, f64::max)),
        ("% of a core in all", used / WATCHED.as_secs_f64() * 100.0),
    ];
    results.add("footprint: idle", &values);
    results.add(
        "footprint: YAML word count",
        &[("ms, three lines", small.seconds * 1e3), ("ms, the corpus", whole.seconds * 1e3)],
    );
    Ok(())
}
