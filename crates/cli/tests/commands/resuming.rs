//! State and timers through stops, kills and changes.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::clicks::{Clicks, written};
use crate::harness::*;

pub fn states(home: &Home) -> Vec<Value> {
    home.ardea("state job work")
        .expect(0, &[])
        .rows()
        .into_iter()
        .map(|it| it["state"].clone())
        .collect()
}

fn numbers(count: u64) -> String {
    (1..=count).map(|it| format!("{it}\n")).collect()
}

/// Has the job take in these lines, and stops it with Ctrl-C.
pub fn interrupt(home: &Home, words: &str, lines: &str) {
    home.write("in.txt", lines);
    let run = home.start(&format!("@stateful {words}"));
    until(|| home.status("job")["components"]["work"]["in"] == lines.lines().count());
    signal(run.child.id(), Signal::INT);
    run.end().expect(130, &[]);
}

#[test]
fn state_takes_new_and_reordered_fields_and_refuses_another_type() {
    let home = Home::new();
    interrupt(&home, "--set job=totals", "4\n5\n");
    home.write("in.txt", "4\n5\n4\n");
    home.write("end", "");
    home.ardea("run @stateful --set job=totals-text")
        .expect(1, &["the saved state of the key 0 doesn't fit"]);
    home.ardea("run @stateful --set job=totals-new").expect(0, &[]);
    assert_eq!(states(&home), [json!({"n": 3, "sum": 13, "max": 4})]);
}

#[test]
fn a_timer_fires_once_through_a_kill_and_with_no_input() {
    let home = Home::new();
    home.write("in.txt", "7\n");
    home.ardea("submit @stateful --set job=timer").expect(0, &[]);
    until(|| !states(&home).is_empty());
    home.kill_all();
    home.ardea("submit @stateful --set job=timer").expect(0, &["resumes"]);
    until(|| !written(&home, "out").is_empty());
    home.write("end", "");
    until(|| home.status("job")["state"] == "finished");
    assert_eq!(written(&home, "out"), [r#"{"key":7,"text":"rang"}"#]);
}

#[test]
fn a_stop_does_not_wait_for_a_slow_bolts_backlog() {
    let home = Home::new();
    home.write("in.txt", numbers(10_000));
    home.write("end", "");
    home.ardea("submit @stateful --set job=slow").expect(0, &[]);
    until(|| home.status("job")["components"]["work"]["in"].as_u64() > Some(100));
    home.ardea("kill job").expect(0, &[]);
    assert!((100..2000).contains(&states(&home).len()));
    home.ardea("run @stateful --set job=quick --parallelism work=4").expect(0, &[]);
    assert_eq!(states(&home).iter().map(|it| it["sum"].as_u64().unwrap()).sum::<u64>(), 50_005_000);
}

#[test]
fn a_restore_that_is_killed_halfway_is_made_again() {
    let home = Home::new();
    interrupt(&home, "--set job=count", &numbers(1000));
    // Reading from a pipe holds the restore just where its file is opened.
    let file = glob::glob(&format!("{}/**/*.state", home.path("").display()))
        .unwrap()
        .last()
        .unwrap()
        .unwrap();
    std::fs::rename(&file, home.path("kept")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &file, rustix::fs::Mode::RWXU).unwrap();
    home.write("in.txt", numbers(1000).repeat(2));
    home.write("end", "");
    let run = home.start("@stateful --set job=count");
    let (pid, deadline) = (run.pid("work[0]"), Instant::now() + Duration::from_secs(5));
    until(|| {
        std::fs::read_to_string(format!("/proc/{pid}/wchan")).unwrap().contains("partner")
            || Instant::now() > deadline
    });
    std::fs::rename(home.path("kept"), file).unwrap();
    signal(pid, Signal::KILL);
    run.end().expect(0, &["with 1 restart"]);
    assert_eq!(
        Vec::from_iter(states(&home).iter().map(|it| it["n"].clone())),
        vec![json!(2); 1000]
    );
}

#[test]
fn large_state_resumes_and_is_refused_near_its_memory_limit() {
    let home = Home::new();
    interrupt(&home, "--set job=large", &numbers(25));
    home.write("end", "");
    let ended = home
        .ardea("run @stateful --set job=large --set memory=400000000")
        .expect(1, &["25 keys", "its limit is 381 MiB"]);
    assert!(!ended.stderr.contains("restarting"));
    home.ardea("run @stateful --set job=large --parallelism work=2").expect(0, &["resumes"]);
    assert_eq!(written(&home, "out").len(), 25);
}

#[test]
fn a_tuple_that_kills_stops_the_job_or_is_set_aside() {
    let home = Home::new();
    home.write("in.txt", "1\nBOOM\n3\n");
    home.write("end", "");
    home.ardea("run @stateful --set job=totals").expect(1, &["BOOM", "after 4 failures"]);
    home.ardea("run @stateful --set job=totals --set set_aside=true")
        .expect(0, &["1 record was set aside"]);
    assert_eq!(written(&home, "out"), [r#"{"key":0,"text":"1"}"#, r#"{"key":0,"text":"3"}"#]);
    let letters = home.ardea("dead-letters job").rows();
    assert_eq!((letters.len(), &letters[0]["record"]["text"]), (1, &json!("BOOM")));
    assert_eq!(states(&home), [json!({"n": 2, "sum": 4})]);
}

#[test]
fn a_changed_job_is_neither_resumed_nor_discarded_silently() {
    let home = Home::new();
    let clicks = Clicks::write(&home, &mut fastrand::Rng::with_seed(2), 4);
    home.ardea("submit clicks.yaml").expect(0, &[]);
    until(|| home.status("clicks")["checkpoints"].as_u64() > Some(10));
    home.ardea("kill clicks").expect(0, &[]);
    let yaml = std::fs::read_to_string(home.path("clicks.yaml")).unwrap();
    for (old, new, said) in [
        ("pages", "sites", "`pages` is gone, and its state would be orphaned"),
        ("window: {", "window: {count: 5}, expire_after: 1s}#", "`window` of `pages` was"),
        (
            "sum(amount)",
            "max(amount)",
            "`values` of `pages` was `count(), sum(amount)`, and is `count(), max(amount)`",
        ),
    ] {
        let changed = yaml.replace(old, &new.replace("}#", ", values: {n: count()}} #"));
        home.write("clicks.yaml", changed);
        home.ardea("run clicks.yaml").expect(2, &[said, "--resume", "--fresh"]);
    }
    home.write("clicks.yaml", yaml);
    std::fs::File::open(home.path("in/0.jsonl"))
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH)
        .unwrap();
    home.ardea("run clicks.yaml").expect(2, &["0.jsonl` has changed"]);
    home.ardea("run clicks.yaml --fresh").expect(2, &["holds the output of an earlier job"]);
    home.ardea("run clicks.yaml --resume --parallelism pages=3").expect(0, &[]);
    clicks.check(&home);
    home.ardea("run clicks.yaml").expect(2, &["holds the output of an earlier job"]);
    clicks.check(&home);
}

#[test]
fn a_part_stays_open_across_checkpoints_and_a_kill() {
    for guarantee in ["exactly-once", "at-least-once"] {
        let home = Home::new();
        home.write("in.txt", numbers(3000));
        let components = "in: {use: file.read, path: in.txt, rate: 1000}, out: {use: file.write, from: in, path: out}";
        home.write("copy.yaml", format!("guarantee: {guarantee}\nconfig: {{checkpoint_interval: 50ms}}\ncomponents: {{{components}}}"));
        home.ardea("submit copy.yaml").expect(0, &[]);
        until(|| home.status("copy")["components"]["out"]["in"].as_u64() > Some(1600));
        home.kill_all();
        assert_eq!(std::fs::read_dir(home.path("out")).unwrap().count(), 1);
        home.ardea("run copy.yaml").expect(0, &["resumes"]);
        let mut rows = written(&home, "out");
        assert!(if guarantee == "exactly-once" { rows.len() == 3000 } else { rows.len() < 4600 });
        rows.dedup();
        assert_eq!((rows.len(), std::fs::read_dir(home.path("out")).unwrap().count()), (3000, 2));
    }
}

#[test]
fn resuming_despite_changes_gives_no_wrong_total() {
    let home = Home::new();
    let job = |rate, values: &str| {
        home.write(
            "job.yaml",
            format!(
                "config: {{checkpoint_interval: 10ms}}\ncomponents:
  rows: {{use: file.read, path: in.jsonl, rate: {rate}}}
  work: {{use: aggregate, from: rows, values: {{{values}}}}}
  out: {{use: stdout, from: work}}"
            ),
        );
    };
    let rows =
        |from: u64| String::from_iter((from..from + 600).map(|it| format!("{{\"i\":{it}}}\n")));
    let interrupt = || {
        home.write("in.jsonl", rows(0));
        job(10, "low: min(i), high: max(i)");
        home.ardea("submit job.yaml --fresh").expect(0, &[]);
        until(|| !states(&home).is_empty());
        home.ardea("kill job").expect(0, &[]);
    };
    interrupt();
    job(100_000, "high: max(i), low: min(i)");
    assert_eq!(
        home.ardea("run job.yaml").expect(0, &["resumes"]).rows(),
        [json!({"low": 0, "high": 599})]
    );

    interrupt();
    let read = home.status("job")["components"]["rows"]["out"].take();
    job(100_000, "high: min(i), low: min(i)");
    home.ardea("run job.yaml").expect(2, &["its state would be dropped"]);
    let ended = home.ardea("run job.yaml --resume").expect(0, &["its state is dropped"]);
    assert_eq!(ended.rows(), [json!({"low": read, "high": read})]);

    interrupt();
    home.write("in.jsonl", rows(1000));
    home.ardea("run job.yaml --resume").expect(1, &["in.jsonl` was replaced", "--fresh"]);
}
