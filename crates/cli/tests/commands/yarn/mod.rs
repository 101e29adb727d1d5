//! Topologies on a real Hadoop cluster. Starting one is slow, so each test does much.

mod commands;
mod faults;
mod soak;

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::sync::{Mutex, MutexGuard};

use ardea_services::{Hadoop, Options, Tool};
use serde_json::{Value, json};

use crate::clicks::written;
use crate::harness::*;

const LINES: u64 = 30_000;

/// A cluster, and a home in which it is both `yarn` and the default.
struct Site {
    home: Home,
    hadoop: Hadoop,
    /// Two clusters on a small machine would starve each other's heartbeats.
    _alone: MutexGuard<'static, ()>,
}

fn text(line: u64) -> String {
    format!("w{} w{} größe", line % 1009, line * line % 97)
}

fn is_alive(pid: &Value) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|it| !it.contains(") Z "))
}

fn send(process: &Value, what: Signal) {
    signal(process["pid"].as_u64().unwrap() as u32, what);
}

fn pids(status: &Value) -> Vec<Value> {
    status["instances"].as_array().unwrap().iter().map(|it| it["pid"].clone()).collect()
}

impl Site {
    fn start(options: Options) -> Self {
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = ALONE.lock().unwrap_or_else(|it| it.into_inner());
        let (hadoop, mut home) = (Hadoop::start(options).unwrap(), Home::new());
        let variables =
            hadoop.variables().into_iter().map(|it| format!(" {}={}", it.0, it.1.display()));
        home.wrapper = format!("env{}", String::from_iter(variables));
        home.write("in/a.txt", String::from_iter((0..LINES).map(|it| text(it) + "\n")));
        home.write("in/_SUCCESS", "not input\n");
        home.write(
            "count.yaml",
            "config: {yarn.container.retry.count: -1}
components:
  lines: {use: file.read, path: 'hdfs:///in', rate: '${RATE}'}
  words: {use: split, from: lines, field: line, into: word, resources: {cpu: 1.5, memory: 301MiB}}
  counts: {use: aggregate, from: words, by: word, values: {n: count()}, parallelism: 2}
  out: {use: file.write, from: counts, path: 'hdfs:///${OUT}/counts'}
  copy: {use: file.write, from: lines, path: 'hdfs:///${OUT}/copy', roll_age: 20s}",
        );
        let site = Self { home, hadoop, _alone };
        site.configure("");
        site.tool(Tool::Fs, "-put in /in");
        site
    }

    fn configure(&self, settings: &str) {
        self.home.write("clusters.yaml", format!("local: {{scheduler: yarn, {settings}}}"));
    }

    #[track_caller]
    fn tool(&self, tool: Tool, words: &str) -> String {
        let mut command = self.hadoop.tool(tool);
        let output =
            command.args(words.split(' ')).current_dir(self.home.path("")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// What the ResourceManager says.
    fn ask(&self, path: &str) -> Value {
        let (mut socket, mut answer) =
            (std::net::TcpStream::connect(self.hadoop.web_address()).unwrap(), String::new());
        write!(socket, "GET /ws/v1/cluster/{path} HTTP/1.0\r\nAccept: application/json\r\n\r\n")
            .unwrap();
        socket.read_to_string(&mut answer).unwrap();
        serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    fn application(&self, name: &str) -> Value {
        self.ask(&format!("apps/{}", self.home.status(name)["application"].as_str().unwrap()))["app"].take()
    }

    /// Waits until the word count's status satisfies a condition, and it has committed since.
    #[track_caller]
    fn settle(&self, condition: impl Fn(&Value) -> bool) -> Value {
        let (mut status, mut since) = (Value::Null, None);
        until(|| {
            status = self.home.status("count");
            assert_ne!(status["state"], "failed", "{status:#}");
            let is_sound = status["state"] == "running"
                && status["master"]["pid"].is_u64()
                && condition(&status);
            let checkpoints = status["checkpoints"].as_u64();
            since = if is_sound { since.or(checkpoints) } else { None };
            is_sound && checkpoints > since.map(|it| it + 1)
        });
        status
    }

    /// Kills the word count's first container, and waits for its replacement.
    #[track_caller]
    fn kill_container(&self) -> Value {
        let old = self.settle(|_| true)["containers"][0].take();
        send(&old, Signal::KILL);
        self.settle(|it| it["containers"][0]["pid"] != old["pid"])
    }

    /// Runs the word count to its end, and compares its output with a plain count.
    #[track_caller]
    fn finish(&self, out: &str) {
        self.home
            .ardea(&format!("submit count.yaml --set RATE=1000000 --set OUT={out}"))
            .expect(0, &[]);
        until(|| self.home.status("count")["state"] == "finished");
        self.tool(Tool::Fs, &format!("-get /{out} ."));
        let (mut counts, lines) = (BTreeMap::<_, u64>::new(), Vec::from_iter((0..LINES).map(text)));
        lines
            .iter()
            .flat_map(|it| it.split(' '))
            .for_each(|it| *counts.entry(it).or_default() += 1);
        let counts = Vec::from_iter(
            counts.iter().map(|(word, n)| json!({"word": word, "n": n}).to_string()),
        );
        let copy = Vec::from_iter(lines.iter().map(|it| json!({"line": it}).to_string()));
        for (folder, mut rows) in [("counts", counts), ("copy", copy)] {
            rows.sort();
            let found = written(&self.home, &format!("{out}/{folder}"));
            assert!(
                found == rows,
                "`{folder}` has {} rows, and should have {}",
                found.len(),
                rows.len()
            );
        }
        until(|| self.application("count")["finalStatus"] == "SUCCEEDED");
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\n{}", self.home.status("count"), self.home.ardea("logs count").stdout);
        }
    }
}
