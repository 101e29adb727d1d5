//! A pipeline that parses JSON, filters, and sums over windows: from Kafka to Kafka, and from files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ardea_services::{Kafka, output};
use serde_json::{Deserializer, Value};

use crate::bench::{Options, Program, Results};
use crate::engines::{Engine, ardea, pipeline};
use crate::measure::{Run, measure};
use crate::target;

/// Events for each second of a run.
const PACE: u64 = 1_000_000;
const WARMUP: u64 = 3_000_000;
const START: u64 = 1_767_225_600_000;
/// Events in a millisecond, and the milliseconds in a window.
const DENSITY: u64 = 20;
const WINDOW: u64 = 10_000;

/// Each window's count and sum, by its start's text and its page.
type Totals = BTreeMap<(String, String), (u64, u64)>;

/// Writes events to two files by their pages, each with its key and a tab before it if `is_keyed`. It returns
/// the totals of all windows but the last, which Kafka Streams never closes.
pub fn write(folder: &Path, events: u64, is_keyed: bool) -> Result<Totals> {
    fs::create_dir_all(folder)?;
    let open = |name| File::create(folder.join(name)).map(BufWriter::new);
    let (mut files, mut random, mut totals) =
        ([open("0.jsonl")?, open("1.jsonl")?], fastrand::Rng::with_seed(1), BTreeMap::new());
    for n in 0..events {
        let (ts, page, amount, user) = (
            START + n / DENSITY,
            random.usize(..1000),
            random.u64(..5000).saturating_sub(1000),
            random.u32(..),
        );
        let country = ["DE", "US", "BR", "IN", "JP"][random.usize(..5)];
        let key = if is_keyed { format!("/p/{page}\t") } else { String::new() };
        let event = format_args!(
            r#""ts":{ts},"user":{user},"page":"/p/{page}","amount":{amount},"country":"{country}""#
        );
        writeln!(
            files[if is_keyed { 0 } else { page % 2 }],
            r#"{key}{{{event},"agent":"Mozilla/5.0 (X11; Linux x86_64)"}}"#
        )?;
        if amount > 0 && n / DENSITY / WINDOW < (events - 1) / DENSITY / WINDOW {
            let total: &mut (u64, u64) =
                totals.entry((n / DENSITY / WINDOW * WINDOW / 1000, page)).or_default();
            *total = (total.0 + 1, total.1 + amount);
        }
    }
    // Java's partitioner sends these keys to different partitions.
    for key in ["a", "d"].iter().filter(|_| is_keyed) {
        writeln!(
            files[0],
            "{key}\t{{\"ts\":{},\"page\":\"\",\"amount\":-1}}",
            START + events / DENSITY
        )?;
    }
    // Otherwise the kernel would write them out during a run.
    files.iter_mut().try_for_each(|it| it.flush().and_then(|()| it.get_ref().sync_all()))?;
    let time = |second: u64| {
        format!("2026-01-01T{:02}:{:02}:{:02}Z", second / 3600, second / 60 % 60, second % 60)
    };
    Ok(totals
        .into_iter()
        .map(|((second, page), total)| ((time(second), format!("/p/{page}")), total))
        .collect())
}

pub fn check(rows: &[u8], expected: &Totals) -> Result<()> {
    let (last, mut found) = (expected.keys().last().context("no window")?, Vec::new());
    for row in Deserializer::from_slice(rows).into_iter::<Value>() {
        let row = row?;
        let [start, page] =
            ["window_start", "page"].map(|it| row[it].as_str().unwrap_or_default().to_owned());
        let [clicks, revenue] =
            ["clicks", "revenue"].map(|it| row[it].as_u64().unwrap_or_default());
        found.extend((start <= last.0).then_some(((start, page), (clicks, revenue))));
    }
    found.sort();
    ensure!(
        found.iter().map(|it| (&it.0, &it.1)).eq(expected),
        "its {} rows aren't the {} that are right",
        found.len(),
        expected.len()
    );
    Ok(())
}

fn yaml(source: &str, sink: &str) -> Result<Run> {
    measure(&mut pipeline(&format!(
        "clicks: {{{source}, time: {{field: ts, format: millis, max_delay: 1s}}}}
         paid: {{use: filter, from: clicks, where: amount > 0}}
         totals: {{use: aggregate, from: paid, by: page, window: {{tumbling: 10s}}, values: {{clicks: count(), revenue: sum(amount)}}}}
         out: {{{sink}, from: totals}}"
    ))?)
}

pub fn values(run: &Run, events: u64) -> [(&'static str, f64); 4] {
    [
        ("million events a CPU s", events as f64 / run.cpu_seconds / 1e6),
        ("million events a second", events as f64 / run.seconds / 1e6),
        ("MB", run.megabytes),
        ("seconds", run.seconds),
    ]
}

pub fn on_kafka(programs: &[Program], options: &Options, results: &mut Results) -> Result<()> {
    let (server, folder, events) =
        (Kafka::start()?, target().join("clicks"), PACE * u64::from(options.seconds));
    let (brokers, mut expected) = (&server.address, Totals::new());
    server.create("scratch", 2)?;
    for (topic, events) in [("warmup", WARMUP), ("clicks", events)] {
        expected = write(&folder, events, true)?;
        server.create(topic, 2)?;
        let load = format!("--topic {topic} --reader-property parse.key=true --batch-size 500000");
        output(server.tool("ConsoleProducer", &load).stdin(File::open(folder.join("0.jsonl"))?))?;
    }
    fs::remove_dir_all(folder)?;
    let broker = || crate::measure::cpu_seconds(server.server.pid().unwrap_or_default());
    for (at, &(name, engine, workload)) in (0..options.runs).flat_map(|_| programs).enumerate() {
        let topic = format!("out-{at}");
        server.create(&topic, 2)?;
        let (before, source) = (broker(), |topic: &str| {
            format!("use: kafka.read, brokers: '{brokers}', topic: {topic}, follow: false")
        });
        let run = match (engine, workload) {
            (Engine::Ardea, "yaml") => yaml(
                &source("clicks"),
                &format!("use: kafka.write, brokers: '{brokers}', topic: {topic}, key: page"),
            ),
            (Engine::Ardea, _) => measure(&mut ardea(
                workload,
                &[
                    format!("brokers={brokers}"),
                    "input=clicks".to_owned(),
                    format!("output={topic}"),
                ],
            )),
            _ => measure(&mut engine.kafka(brokers, &topic)),
        }?;
        results.add(
            &format!("Kafka: {name}"),
            &[&values(&run, events)[..], &[("broker's CPU seconds", broker() - before)]].concat(),
        );
        let written = measure(&mut pipeline(&format!(
            "in: {{{}}}\nout: {{use: stdout, from: in}}",
            source(&topic)
        ))?)?;
        check(&written.stdout, &expected).context(name)?;
    }
    Ok(())
}

pub fn on_files(programs: &[Program], options: &Options, results: &mut Results) -> Result<()> {
    let (folder, events) =
        (std::path::absolute(target().join("clicks"))?, PACE * u64::from(options.seconds));
    let [input, parts] = ["in", "out"].map(|it| folder.join(it));
    let expected = write(&input, events, false)?;
    for &(name, _, workload) in (0..options.runs).flat_map(|_| programs) {
        let (from, to) = (input.display(), parts.display());
        let run = match workload {
            "yaml" => yaml(
                &format!("use: file.read, path: '{from}'"),
                &format!("use: file.write, path: '{to}'"),
            ),
            _ => measure(&mut ardea(workload, &[format!("input={from}"), format!("output={to}")])),
        }?;
        results.add(&format!("files: {name}"), &values(&run, events));
        let written =
            fs::read_dir(&parts)?.map(|it| fs::read(it?.path())).collect::<Result<Vec<_>, _>>()?;
        check(&written.concat(), &expected).context(name)?;
        fs::remove_dir_all(&parts)?;
    }
    Ok(fs::remove_dir_all(folder)?)
}
