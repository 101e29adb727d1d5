//! Topologies with components in Python and C++, for `commands/languages.rs`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ardea::testing::{Values, json};
use ardea::{
    Bolt, Context, Error, Foreign, Next, Parts, Record, Result, Source, SourceContext, Stdout,
    Timestamp, Topology, Tuple, Window,
};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct Config {
    job: String,
    #[serde(default)]
    by: Vec<String>,
    tumbling: Option<String>,
    sliding: Option<String>,
    every: Option<String>,
    session: Option<String>,
    zone: Option<String>,
}

/// Every kind of value.
#[derive(Clone, Debug, PartialEq, Tuple)]
struct Sample<'a> {
    n: u64,
    text: String,
    least: i64,
    most: u64,
    real: f64,
    flag: bool,
    bytes: &'a [u8],
    maybe: Option<String>,
    lists: Vec<Vec<i64>>,
    map: BTreeMap<String, f64>,
    time: Timestamp,
    /// How many tuples of its key each foreign bolt has seen, summed.
    seen: u64,
}

fn sample(n: u64) -> Sample<'static> {
    Sample {
        n,
        text: "größe 😀".repeat(n as usize % 5),
        least: i64::MIN + (n % 7) as i64,
        most: u64::MAX - n,
        real: [0.1, -0.0, f64::MAX, f64::INFINITY, 5e-324][n as usize % 5],
        flag: n % 2 == 1,
        bytes: &b"\0\xff\x80"[..n as usize % 4],
        maybe: n.is_multiple_of(3).then(|| n.to_string()),
        lists: vec![vec![-(n as i64); n as usize % 18]; n as usize % 3],
        map: BTreeMap::from_iter((0..n % 3).map(|it| (format!("${it}"), it as f64 / 3.0))),
        time: Timestamp::from_micros(n as i64 * 1_000_001),
        seen: 0,
    }
}

/// Gives 7,000 samples: slowly, and not the last, until there is a file `go`.
#[derive(Clone)]
struct Gated;

impl Source for Gated {
    type Out<'a> = Sample<'a>;
    type Partition = ();
    type Position = u64;

    fn partitions(&self) -> Result<Vec<()>> {
        Ok(vec![()])
    }

    fn size(&self, (): &()) -> Option<u64> {
        Some(7000)
    }

    fn read(&mut self, (): &(), n: &mut u64, context: &mut SourceContext<Self>) -> Result<Next> {
        match (*n, std::fs::exists("go")?) {
            (7000, _) => Ok(Next::Done),
            (6999, false) => Ok(Next::Idle),
            (_, is_free) => {
                context.emit(sample(*n))?;
                *n += 1;
                Ok(if is_free {
                    Next::More
                } else {
                    Next::At(Instant::now() + Duration::from_millis(2))
                })
            }
        }
    }
}

#[derive(Default, Serialize, Deserialize, Tuple)]
struct Met {
    tuples: u64,
    seen: u64,
}

struct Meet;

impl Bolt for Meet {
    type In<'a> = Sample<'a>;
    type Out<'a> = Met;
    type State = Met;

    fn execute(&mut self, got: Sample, met: &mut Met, _: &mut Context<Self>) -> Result<()> {
        assert_eq!(got, Sample { seen: got.seen, ..sample(got.n) });
        (met.tuples, met.seen) = (met.tuples + 1, met.seen + got.seen);
        Ok(())
    }

    fn finish(&mut self, met: &mut Met, context: &mut Context<Self>) -> Result<()> {
        context.emit(std::mem::take(met))
    }
}

/// The samples cross from each language to each other, by key, and the copies meet again.
fn crossings(topology: &mut Topology) {
    const KEY: [&str; 2] = ["text", "least"];
    let (python, cpp) = (|| Foreign::python("parts:Relay"), || Foreign::cpp("parts", "Relay"));
    let samples = topology.source("samples", Gated);
    let first = [("python", python()), ("cpp", cpp())];
    let [a, b] =
        first.map(|(name, class)| topology.foreign::<Sample>(name, samples.fields(KEY), class));
    let c = topology.foreign::<Sample>("python-cpp", a.fields(KEY), cpp());
    let d = topology.foreign::<Sample>("cpp-python", b.fields(KEY), python());
    let met =
        topology.bolt("met", [samples, c, d].map(|it| it.fields(KEY)), || Meet).parallelism(3);
    topology.sink("out", met.shuffle(), || Parts::new("out"));
}

#[derive(Clone, Deserialize, Tuple)]
struct Keys {
    n: u64,
    text: String,
    whole: i64,
    real: f64,
    flag: Option<bool>,
    list: Vec<String>,
}

#[derive(Tuple)]
struct Owner {
    n: u64,
    owner: usize,
}

struct Where;

impl Bolt for Where {
    type In<'a> = Record<'a>;
    type Out<'a> = Owner;
    type State = ();

    fn execute(&mut self, record: Record, (): &mut (), context: &mut Context<Self>) -> Result<()> {
        context.emit(Owner { n: record.get("n")?, owner: context.index() })
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Event {
    k: String,
    t: Timestamp,
}

fn main() -> Result<()> {
    let mut topology = Topology::new("mixed");
    let config: Config = topology.set("job", "threads").config()?;
    let seconds =
        |it: Option<String>| Some(Duration::from_secs(it?.trim_end_matches('s').parse().ok()?));
    match &*config.job {
        "crossings" => crossings(&mut topology),
        "threads" => {
            let numbers = topology.foreign_source::<Owner>(
                "numbers",
                Foreign::python("parts:Numbers").argument("count", 3),
            );
            topology.sink("out", numbers.shuffle(), Stdout::default);
        }
        "routing" => {
            let lines = std::fs::read_to_string("in.jsonl")?;
            let keys =
                lines.lines().map(serde_json::from_str::<Keys>).collect::<Result<Vec<_>, _>>()?;
            let keys = topology.source("keys", Values::new(keys));
            let owners = topology.bolt("where", keys.fields(config.by), || Where).parallelism(7);
            topology.sink("out", owners.shuffle(), Stdout::default);
        }
        _ => {
            let window = match [config.tumbling, config.sliding, config.every, config.session]
                .map(seconds)
            {
                _ if let Some(zone) = config.zone => Window::local_days(&zone),
                [Some(size), ..] => Window::tumbling(size),
                [_, Some(size), Some(every), _] => Window::sliding(size, every),
                [.., gap] => Window::Session(gap.ok_or(Error::msg("no window"))?),
            };
            topology
                .json_lines::<Event>("in", "in.jsonl")
                .event_time(|it| it.t, Duration::ZERO)
                .key_by(|it| it.k.clone())
                .window(window)
                .count("counts")
                .map(|(k, span, n)| json!({"k": k, "window_start": span.start, "window_end": span.end, "n": n}))
                .sink("out", Stdout::default);
        }
    }
    topology.run()
}
