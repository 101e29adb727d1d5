//! Kills an instance under a running job or rescales it, as `Recovery.java` does, and finds the longest gaps that follow.

use std::fs;
use std::path::PathBuf;
use std::process::Child;
use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::bench::{Options, Program, Results};
use crate::engines::{Engine, FLINK, ardea, cli, home};
use crate::measure::{figure, measure};
use crate::{command, execute};

/// A key, a count and a value of 1,000 bytes, encoded.
const ENTRY_BYTES: f64 = 1010.0;
const RECORDS_PER_SECOND: f64 = 10_000.0;

pub fn run(programs: &[Program], options: &Options, results: &mut Results) -> Result<()> {
    for megabytes in (0..options.runs).flat_map(|_| [1, 1000]) {
        for &(name, engine, _) in programs {
            let name = format!("recovery of {megabytes} MB: {name}");
            if engine == Engine::Ardea {
                results.add(&name, &interrupt(megabytes * 1000, options)?);
            } else {
                let run = measure(&mut command(&format!("java {FLINK} recovery {megabytes}")))?;
                results.add(&name, &gaps(run.number("processing_gap")?, run.number("commit_gap")?));
            }
        }
    }
    Ok(())
}

pub fn rescale(programs: &[Program], options: &Options, results: &mut Results) -> Result<()> {
    for (load, pressed) in (0..options.runs).flat_map(|_| [("paced", false), ("pressed", true)]) {
        for &(name, engine, way) in programs {
            let values = if engine == Engine::Ardea {
                let mut job = Job::start(1_000_000, pressed)?;
                let (began, started) = (job.settle()?, Instant::now());
                measure(&mut cli("update bench --parallelism counts=3"))?;
                let took = started.elapsed().as_secs_f64() * 1e3;
                job.await_commits(micros(), 3)?;
                [job.gaps(began), vec![("ms for the command", took)]].concat()
            } else {
                let run = measure(&mut command(&format!("java {FLINK} {way} {load}")))?;
                gaps(run.number("processing_gap")?, run.number("commit_gap")?)
            };
            results.add(&format!("rescale, {load}: {name}"), &values);
        }
    }
    Ok(())
}

fn micros() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

fn gaps(processing: f64, commit: f64) -> Vec<(&'static str, f64)> {
    vec![("ms without processing", processing * 1e3), ("ms without a commit", commit * 1e3)]
}

fn interrupt(keys: u32, options: &Options) -> Result<Vec<(&'static str, f64)>> {
    let mut job = Job::start(keys, false)?;
    let killed = job.settle()?;
    let (_, pids) = status()?;
    let memory = ["VmRSS:", "VmHWM:"].map(|it| total(&pids, "status", it) / 1024.0);

    execute(command("sh -c").arg(format!("kill -KILL {}", pids[0])))?;
    job.await_commits(micros(), 3)?;
    let mut values = job.gaps(killed);
    if keys < 1_000_000 {
        return Ok(values);
    }
    // All that the instances write counts, so merged files do too.
    let ((first, pids), started) = (status()?, Instant::now());
    let before = total(&pids, "io", "wchar:");
    sleep(Duration::from_secs(options.seconds.into()));
    let written = total(&pids, "io", "wchar:") - before;
    let changed = started.elapsed().as_secs_f64() * RECORDS_PER_SECOND * ENTRY_BYTES;
    let (checkpoints, megabyte) = (status()?.0 - first, f64::from(1 << 20));
    values.extend([
        ("MB resident", memory[0]),
        ("MB resident at most", memory[1]),
        ("MB resident afterwards", total(&pids, "status", "VmRSS:") / 1024.0),
        ("MB allowed", f64::from(keys) * (2.0 * ENTRY_BYTES + 64.0) / megabyte),
        ("MB written a checkpoint", written / checkpoints / megabyte),
        ("MB changed a checkpoint", changed / checkpoints / megabyte),
    ]);
    Ok(values)
}

fn total(pids: &[u32], file: &str, label: &str) -> f64 {
    pids.iter().map(|&pid| figure(pid, file, label)).sum()
}

/// The checkpoints so far, and the processes of the stateful instances.
fn status() -> Result<(f64, [u32; 2])> {
    let status: Value = serde_json::from_slice(&measure(&mut cli("status bench --json"))?.stdout)?;
    let instances = status["instances"].as_array().into_iter().flatten();
    let pids =
        instances.filter(|it| it["component"] == "counts").filter_map(|it| it["pid"].as_u64());
    let pids = Vec::from_iter(pids.map(|it| it as u32)).try_into().ok();
    status["checkpoints"].as_f64().zip(pids).with_context(|| format!("it isn't running: {status}"))
}

/// It is purged when this is dropped.
struct Job {
    child: Child,
    notes: PathBuf,
}

impl Job {
    fn start(keys: u32, pressed: bool) -> Result<Self> {
        let notes = std::path::absolute(home().join("notes"))?;
        let _ = fs::remove_dir_all(&notes);
        fs::create_dir_all(&notes)?;
        let values = [
            format!("keys={keys}"),
            format!("pressed={pressed}"),
            format!("notes={}", notes.display()),
        ];
        Ok(Self { child: ardea("recovery", &values).spawn()?, notes })
    }

    /// Waits for a steady state, and then for any point of the checkpoint interval, which it returns.
    fn settle(&mut self) -> Result<u64> {
        self.await_commits(0, 5)?;
        sleep(Duration::from_millis(fastrand::u64(..1000)));
        Ok(micros())
    }

    fn gaps(&self, since: u64) -> Vec<(&'static str, f64)> {
        gaps(self.longest_gap("processed", since), self.longest_gap("committed", since))
    }

    /// Each instance's notes of one kind, in microseconds since 1970.
    fn notes(&self, kind: &str) -> [Vec<u64>; 2] {
        [0, 1].map(|instance| {
            let text = fs::read_to_string(self.notes.join(format!("{kind}{instance}")));
            text.unwrap_or_default().lines().filter_map(|it| it.parse().ok()).collect()
        })
    }

    /// Waits until each instance has made some commits after a moment.
    fn await_commits(&mut self, since: u64, commits: usize) -> Result<()> {
        let started = Instant::now();
        let is_behind = |notes: &Vec<u64>| notes.iter().filter(|&&it| it > since).count() < commits;
        while self.notes("committed").iter().any(is_behind) {
            ensure!(self.child.try_wait()?.is_none(), "the job ended");
            ensure!(started.elapsed().as_secs() < 300, "the job makes no commits");
            sleep(Duration::from_millis(200));
        }
        Ok(())
    }

    /// The longest time in seconds between two notes of an instance, the later one after a moment.
    fn longest_gap(&self, kind: &str, since: u64) -> f64 {
        let notes = self.notes(kind);
        let pairs = notes.iter().flat_map(|it| it.windows(2)).filter(|it| it[1] > since);
        pairs.map(|it| it[1].saturating_sub(it[0])).max().unwrap_or_default() as f64 / 1e6
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if execute(&mut cli("kill bench --purge")).is_err() {
            let _ = self.child.kill();
        }
        let _ = self.child.wait();
        let _ = fs::remove_dir_all(&self.notes);
    }
}
