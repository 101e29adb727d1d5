//! What holds on every scheduler. The tests of YARN and of Kubernetes run this too.

use serde_json::{Value, json};

use crate::harness::*;

const LINES: u64 = 101 * 500;

/// A word count of slow input, on the home's default cluster.
pub struct Count<'a>(pub &'a Home);

impl Count<'_> {
    #[track_caller]
    pub fn ardea(&self, verb: &str, rest: &str) -> Ended {
        self.0.ardea(&format!("{verb} conform {rest}")).expect(0, &[])
    }

    /// Waits until it is whole and satisfies a condition, and has committed since.
    #[track_caller]
    pub fn settle(&self, condition: impl Fn(&Value) -> bool) -> Value {
        let (mut status, mut since) = (Value::Null, None);
        until(|| {
            status = self.0.status("conform");
            assert!(status["state"] != "failed" && status["state"] != "stopped", "{status:#}");
            let is_sound = status["state"] == "running"
                && status["master"]["pid"].is_u64()
                && condition(&status);
            since = if is_sound { since.or(status["checkpoints"].as_u64()) } else { None };
            is_sound && status["checkpoints"].as_u64() > since
        });
        status
    }
}

pub fn restarts(status: &Value) -> Vec<u64> {
    status["containers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["restarts"].as_u64().unwrap())
        .collect()
}

pub fn kill_process(_: &str, process: &Value) {
    signal(crate::job::pid(process), Signal::KILL);
}

/// `kill` ends a master or container 0 without warning, and `more` does what else a scheduler allows.
pub fn conform(home: &Home, kill: impl Fn(&str, &Value), more: impl FnOnce(&Count)) {
    let yaml = format!(
        "config: {{checkpoint_interval: 300ms, retries: 1}}
components:
  lines: {{use: generate, count: {LINES}, rate: '${{RATE}}', fields: {{line: \"'größe w' + string(n % 101)\"}}}}
  words: {{use: split, from: lines, field: line, into: word}}
  counts: {{use: aggregate, from: words, by: word, values: {{n: count()}}, parallelism: 2}}
  out: {{use: stdout, from: counts}}"
    );
    home.write("conform.yaml", yaml);
    let (job, submit) = (Count(home), "submit conform.yaml --containers 2 --set RATE=100");
    home.ardea(submit).expect(0, &[]);
    home.ardea(submit).expect(2, &["already running"]);
    assert!(home.ardea("list").stdout.contains("conform"));
    assert_eq!(job.ardea("deactivate", "").stdout, "conform: paused\n");
    assert_eq!(job.ardea("activate", "").stdout, "conform: running\n");
    assert_eq!(job.ardea("tail", "words -n 2").rows().len(), 2);

    kill("container", &job.settle(|_| true)["containers"][0]);
    let before = job.settle(|it| restarts(it) == [1, 0]);
    kill("master", &before["master"]);
    until(|| job.ardea("logs", "master").stdout.contains("master 2 is process"));
    let after = job.settle(|_| true);
    assert_eq!(
        (restarts(&after), crate::update::pids(&after)),
        (restarts(&before), crate::update::pids(&before))
    );
    assert!(
        after["containers"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["host"].as_str().is_some_and(|it| !it.is_empty()))
    );
    more(&job);

    job.ardea("update", "--parallelism counts=3");
    assert!(crate::update::pids(&job.settle(|_| true)).contains_key("counts[2]"));
    assert!(job.ardea("state", "counts").stdout.contains("größe"));
    job.ardea("update", "--to conform.yaml --set RATE=200");
    assert_eq!(job.ardea("kill", "").stdout, "conform: stopped\n");
    home.ardea("submit conform.yaml --set RATE=1000000").expect(0, &["resumes where it was"]);
    until(|| home.status("conform")["state"] == "finished");
    let mut rows = job.ardea("logs", "out").rows();
    rows.sort_by_key(|it| it["word"].as_str().and_then(|it| it[1..].parse::<u64>().ok()));
    let words = (0..101).map(|it| json!({"word": format!("w{it}"), "n": LINES / 101}));
    assert_eq!(
        rows,
        Vec::from_iter([json!({"word": "größe", "n": LINES})].into_iter().chain(words))
    );
    job.ardea("kill", "--purge");
    assert!(!home.ardea("list").stdout.contains("conform"));
}

#[test]
fn the_local_scheduler_conforms() {
    conform(&Home::new(), kill_process, |_| ());
}
