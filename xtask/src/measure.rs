//! Runs a command, and measures it and all that it starts from outside.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub struct Run {
    /// The last line that it printed, if that is JSON.
    pub report: Value,
    pub stdout: Vec<u8>,
    pub seconds: f64,
    pub cpu_seconds: f64,
    /// The peak of the summed proportional set sizes, sampled at most 5 s apart.
    pub megabytes: f64,
}

impl Run {
    /// A number from the report. Those of 64 bits may come as text.
    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Result<T> {
        let number = self.report[name].to_string().trim_matches('"').parse().ok();
        number.with_context(|| format!("no `{name}` in {}", self.report))
    }
}

/// Times come from the command's own report if it has them, which leaves out a peer's start and warm-up.
pub fn measure(command: &mut Command) -> Result<Run> {
    let (started, cpu_before) = (Instant::now(), children_cpu_seconds()?);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (pid, (running, ended)) = (child.id(), mpsc::channel::<()>());
    let sampler = std::thread::spawn(move || {
        let mut peak = 0.0f64;
        let pause =
            || (started.elapsed() / 2).clamp(Duration::from_millis(200), Duration::from_secs(5));
        while ended.recv_timeout(pause()) == Err(RecvTimeoutError::Timeout) {
            peak = peak.max(family(pid).into_iter().map(megabytes).sum());
        }
        peak
    });
    let output = child.wait_with_output()?;
    let (seconds, cpu_seconds) =
        (started.elapsed().as_secs_f64(), children_cpu_seconds()? - cpu_before);
    drop(running);
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    let last = output.stdout.trim_ascii_end().rsplit(|&byte| byte == b'\n').next();
    let report: Value = serde_json::from_slice(last.unwrap_or_default()).unwrap_or_default();
    Ok(Run {
        seconds: report["seconds"].as_f64().unwrap_or(seconds),
        cpu_seconds: report["cpu_seconds"].as_f64().unwrap_or(cpu_seconds),
        megabytes: sampler.join().unwrap_or_default(),
        report,
        stdout: output.stdout,
    })
}

fn children_cpu_seconds() -> Result<f64> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let ticks = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(13).take(2);
    Ok(ticks.map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}

/// One file of each thread of a process.
fn of_threads(pid: u32, file: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.filter_map(|thread| fs::read_to_string(thread.path().join(file)).ok()).collect()
}

/// A process, and then its descendants.
pub fn family(pid: u32) -> Vec<u32> {
    let children = of_threads(pid, "children").join(" ");
    let children = children.split_whitespace().filter_map(|child| child.parse().ok());
    [pid].into_iter().chain(children.flat_map(family)).collect()
}

/// A process's proportional set size.
pub fn megabytes(pid: u32) -> f64 {
    figure(pid, "smaps_rollup", "Pss:") / 1024.0
}

/// The number after a label in one of a process's files, or 0 if the process has ended.
pub fn figure(pid: u32, file: &str, label: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let number = text.split_whitespace().skip_while(|word| *word != label).nth(1);
    number.and_then(|it| it.parse().ok()).unwrap_or_default()
}

/// The CPU time of a process's living threads, to the nanosecond.
pub fn cpu_seconds(pid: u32) -> f64 {
    let nanoseconds = |stat: &String| stat.split(' ').next()?.parse::<f64>().ok();
    of_threads(pid, "schedstat").iter().filter_map(nanoseconds).sum::<f64>() / 1e9
}
