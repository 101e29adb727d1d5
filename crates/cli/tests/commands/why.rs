//! `ardea why`, on topologies that are built to have each problem.

use serde_json::Value;

use crate::harness::*;
use crate::update::{lines, pids};

impl Home {
    /// Waits until a topology has a finding of this cause, with these words in it.
    #[track_caller]
    pub fn why(&self, name: &str, cause: &str, words: &[&str]) -> Value {
        let mut found = None;
        until(|| {
            let answer: Value = serde_json::from_str(
                &self.ardea(&format!("why {name} --json")).expect(0, &[]).stdout,
            )
            .unwrap();
            eprintln!("{answer}");
            found = answer["findings"]
                .as_array()
                .unwrap()
                .iter()
                .find(|it| it["cause"] == cause)
                .cloned();
            found.as_ref().is_some_and(|it| words.iter().all(|word| it.to_string().contains(word)))
        });
        found.unwrap()
    }

    /// Runs a finding's command, and waits until there is none.
    #[track_caller]
    fn cure(&self, finding: &Value) {
        self.ardea(finding["command"].as_str().unwrap().trim_start_matches("ardea")).expect(0, &[]);
        until(|| {
            self.ardea("why job")
                .stdout
                .starts_with("nothing holds job back; its busiest instance is work[")
        });
    }
}

fn start(input: String, delay: &str, words: &str) -> Home {
    let home = Home::new();
    home.write("in.txt", input);
    home.write("delay", delay);
    home.write(
        "clusters.yaml",
        "local: {hosts: [{name: a}, {name: b, wrapper: [env, DELAY=20]}, {name: c}]}",
    );
    home.ardea(&format!("submit @stateful --set job=moody {words}")).expect(0, &[]);
    home
}

#[test]
fn too_few_instances_are_named_with_the_number_that_would_do() {
    let home = start(lines(0..30_000), "10", "--set rate=200");
    home.cure(&home.why(
        "job",
        "too-few-instances",
        &["`work`", "held back", "--parallelism work="],
    ));
    home.ardea("deactivate job").expect(0, &[]);
    home.cure(&home.why("job", "paused", &[]));
}

#[test]
fn a_hot_key_is_named_and_autoscaling_leaves_it_alone() {
    let input = lines((0..30_000).map(|it| if it % 5 == 0 { it } else { 77 }));
    let home = start(input, "2", "--set most=8 --parallelism work=2");
    let before = home.status("job");
    home.why("job", "hot-key", &["the key 77 is hot in `work`"]);
    let after = home.until(|it| it["components"]["out"]["in"].as_u64() > Some(4000));
    assert_eq!(pids(&after), pids(&before));
}

#[test]
fn a_slow_host_is_named_and_can_be_left() {
    let home = start(lines(0..30_000), "1", "--set rate=200 --parallelism work=2 --containers 2");
    home.cure(&home.why("job", "slow-host", &["the host b is slow", "1 --elsewhere"]));
}

#[test]
fn a_bolt_that_hangs_is_named_and_an_update_waits_for_it_in_vain() {
    let home = start(lines(0..10), "1000000", "");
    home.why("job", "stuck", &["work[0]"]);
    let before = pids(&home.status("job"));
    let mut first = home
        .command("update job --parallelism out=2 --timeout 4s")
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    home.until(|it| it["update"].is_string() || first.try_wait().unwrap().is_some());
    home.ardea("update job --parallelism out=3").expect(2, &["another change is under way"]);
    let said = String::from_utf8(first.wait_with_output().unwrap().stderr).unwrap();
    assert!(said.contains("runs on as it was") && said.contains("work[0] holds it up"), "{said}");
    assert_eq!(pids(&home.status("job")), before);
    home.why("job", "blocked-commit", &["for work[0]"]);
}

#[test]
fn a_quiet_partition_holds_the_watermark_until_it_is_passed_over() {
    let home = Home::new();
    home.write("in/full.jsonl", "{\"ts\":10}\n{\"ts\":70}\n");
    home.write("in/quiet.jsonl", "{\"ts\":5}\n");
    home.job(
        "in: {use: file.read, path: in, follow: true, parallelism: 3, time: {field: ts, format: seconds, max_delay: 0s, idle_after: 8s}}
         counts: {use: aggregate, from: in, window: {tumbling: 1m}, values: {n: count()}}
         out: {use: file.write, from: counts, path: out}",
    );
    home.ardea("submit job.yaml").expect(0, &[]);
    home.why(
        "job",
        "watermark",
        &["quiet.jsonl", "00:00:05Z and has nothing more", "1970-01-01T00:01:10Z", "idle_after"],
    );
    home.why("job", "idle", &["windows of `counts` stay open", "1970-01-01T00:01:10Z"]);
    assert_eq!(home.collect(1)[0]["n"], 2);
}

#[test]
fn a_sink_that_is_down_is_named() {
    let (home, port) = (
        Home::new(),
        std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port(),
    );
    home.job(&format!(
        "in: {{use: generate, count: 1, fields: {{id: n}}}}
         out: {{use: postgres.write, from: in, url: 'postgres://ann@127.0.0.1:{port}/shop', table: rows}}"
    ));
    home.ardea("submit job.yaml").expect(0, &[]);
    home.why(
        "job",
        "down",
        &["the server of `out` is down", &port.to_string(), "ardea logs job out"],
    );
}
