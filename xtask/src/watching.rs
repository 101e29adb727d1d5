//! What it costs to be watched, how quickly the page draws, and how quickly Kubernetes starts and recovers.

use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ardea_services::S3;
use serde_json::Value;

use crate::bench::{Options, Results, word_rates};
use crate::corpus::{Corpus, LINES};
use crate::engines::{Engine, cli, home};
use crate::measure::measure;
use crate::{command, execute, target};

fn status(command: &mut Command) -> Value {
    command.output().ok().and_then(|it| serde_json::from_slice(&it.stdout).ok()).unwrap_or_default()
}

fn wait(mut condition: impl FnMut() -> bool) -> Result<()> {
    let started = Instant::now();
    while !condition() {
        ensure!(started.elapsed().as_secs() < 120, "the job didn't get that far");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// Asks for all that an open page and Prometheus would, every two seconds, until it is told to end.
fn watch(has_ended: &AtomicBool) -> Result<()> {
    let mut link = Value::Null;
    wait(|| {
        link = status(&mut cli("status bench --json"))["dashboard"].take();
        link.is_string()
    })?;
    let (address, token) = link.as_str().and_then(|it| it.split_once("/?")).context("a link")?;
    let paths = [
        "metrics?",
        "api/v1/topologies/bench?",
        "api/v1/topologies/bench/history?component=words&",
        "api/v1/topologies/bench/tuples?component=words&",
    ];
    while !has_ended.load(Relaxed) {
        command("curl -s --noproxy *")
            .args(paths.map(|it| format!("{address}/{it}{token}")))
            .output()?;
        std::thread::sleep(Duration::from_secs(2));
    }
    Ok(())
}

pub fn dashboard(corpus: &Corpus, options: &Options, results: &mut Results) -> Result<()> {
    let lines = 4 * LINES * options.seconds as usize;
    for is_watched in (0..options.runs).flat_map(|_| [false, true]) {
        let has_ended = &AtomicBool::new(!is_watched);
        let run = std::thread::scope(|threads| {
            is_watched.then(|| threads.spawn(|| watch(has_ended)));
            let run = measure(&mut Engine::Ardea.wordcount("wordcount", &corpus.path, lines));
            has_ended.store(true, Relaxed);
            run
        })?;
        corpus.check(&run, lines)?;
        results.add(
            if is_watched { "word count: watched" } else { "word count: unwatched" },
            &word_rates(&run, lines),
        );
    }
    let steps =
        (1..20).map(|it| format!("  s{it}: {{use: filter, from: s{}, where: n >= 0}}\n", it - 1));
    let (path, top) = (
        target().join("wide.yaml"),
        "guarantee: at-most-once\ncontainers: 20\npacking: {shared_process: true}",
    );
    let source = "s0: {use: generate, rate: 1, fields: {n: n}, parallelism: 100}";
    std::fs::write(&path, format!("{top}\ncomponents:\n  {source}\n{}", String::from_iter(steps)))?;
    execute(&mut command("npm ci --silent --prefix crates/dashboard"))?;
    execute(cli("submit").arg(path))?;
    let drawn = (0..options.runs).try_for_each(|_| {
        let link = status(&mut cli("status wide --json"))["dashboard"].take();
        let run = measure(
            command("node crates/dashboard/tests/draw.js").arg(link.as_str().context("a link")?),
        )?;
        results.add(
            "the page, with 2,000 instances",
            &[("ms", run.number("ms")?), ("requests", run.number("requests")?)],
        );
        anyhow::Ok(())
    });
    execute(&mut cli("kill wide --purge")).and(drawn)
}

pub fn kubernetes(options: &Options, results: &mut Results) -> Result<()> {
    crate::with::enter_kubernetes(&std::env::current_dir()?)?;
    let (s3, path) = (S3::start()?, target().join("pods.yaml"));
    std::fs::create_dir_all(home())?;
    std::fs::write(home().join("clusters.yaml"), "kubernetes: {store: 's3://checkpoints/bench'}")?;
    std::fs::write(
        &path,
        "components:\n  in: {use: generate, rate: 1000, fields: {n: n % 100}}\n  counts: {use: aggregate, from: in, by: n, values: {count: count()}}",
    )?;
    let ardea = |words: &str| {
        let mut command = cli(words);
        command.arg("--cluster=kubernetes").envs(s3.variables());
        command
    };
    // Tuples have flowed once a count is above that of the checkpoint from which the Pod has started.
    let flows = |restarts: u64| {
        let mut first = None;
        wait(|| {
            let status = status(&mut ardea("status pods --json"));
            let count = status["components"]["counts"]["in"]
                .as_u64()
                .filter(|_| status["containers"][0]["restarts"] == restarts);
            first = first.or(count.map(|it| it * restarts));
            count > first
        })
    };
    for _ in 0..options.runs {
        let started = Instant::now();
        execute(ardea("submit --fresh").arg(&path)).and_then(|()| flows(0))?;
        let (start, deleted) = (started.elapsed().as_secs_f64(), Instant::now());
        execute(&mut command(
            "kubectl delete pod --force --grace-period=0 -l app.kubernetes.io/component=container",
        ))
        .and_then(|()| flows(1))?;
        results.add(
            "Kubernetes",
            &[("seconds to start", start), ("seconds to recover", deleted.elapsed().as_secs_f64())],
        );
        execute(&mut ardea("kill pods --purge"))?;
    }
    Ok(())
}
