//! `ardea update`, autoscaling and savepoints.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::clicks::written;
use crate::harness::*;
use crate::job::*;

/// By label.
pub fn pids(status: &Value) -> BTreeMap<String, Value> {
    let label = |it: &Value| format!("{}[{}]", it["component"].as_str().unwrap(), it["index"]);
    status["instances"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (label(it), it["pid"].clone()))
        .collect()
}

fn width(status: &Value, name: &str) -> usize {
    pids(status).keys().filter(|it| it.starts_with(&format!("{name}["))).count()
}

pub fn lines(numbers: impl IntoIterator<Item = u64>) -> String {
    numbers.into_iter().map(|it| format!("{it}\n")).collect()
}

fn state(home: &Home, name: &str) -> Vec<Value> {
    home.ardea(&format!("state {name} work")).rows().iter().map(|it| it["state"].clone()).collect()
}

/// Heron's cases of scaling up, down and both at once, and then of containers.
#[test]
fn a_rescale_loses_and_repeats_nothing_under_any_guarantee() {
    for settings in
        ["exactly-once", "at-least-once", "at-most-once", "at-least-once --set shared_process=true"]
    {
        let home = Home::new();
        let job =
            Job::submit(&home, "", &format!("--parallelism numbers=1 --set guarantee={settings}"));
        let mut before = job.flows();
        for (numbers, relay, containers) in
            [(2, 3, 1), (1, 2, 1), (1, 3, 1), (2, 2, 1), (3, 2, 3), (2, 4, 3), (2, 4, 2)]
        {
            let is_moved = before["containers"].as_array().unwrap().len() != containers;
            let more = if is_moved { format!("--containers {containers}") } else { String::new() };
            job.ardea(
                "update",
                &format!("--parallelism numbers={numbers} --parallelism relay={relay} {more}"),
            );
            let after = job.flows();
            let sizes = [
                width(&after, "numbers"),
                width(&after, "relay"),
                after["containers"].as_array().unwrap().len(),
            ];
            assert_eq!(
                (sizes, &after["containers"][0]),
                ([numbers, relay, containers], &before["containers"][0])
            );
            let kept = pids(&before)
                .into_iter()
                .filter(|it| !is_moved && pids(&after).contains_key(&it.0));
            kept.for_each(|(label, pid)| assert_eq!(pids(&after)[&label], pid, "{label}"));
            before = after;
        }
        until(|| home.processes().len() == if settings.contains("shared") { 5 } else { 10 });
        job.ardea(
            "update",
            &format!("--to @scenarios --set fault=slow --set guarantee={settings}"),
        );
        job.flows();
        let numbers = job.finish();
        assert_eq!(
            std::collections::BTreeSet::from_iter(&numbers).len(),
            numbers.len(),
            "{settings}"
        );
        assert_eq!(job.status()["components"]["out"]["in"], numbers.len());
    }
}

#[test]
fn an_update_can_change_the_guarantee() {
    let home = Home::new();
    let job = Job::submit(&home, "", "");
    for guarantee in ["exactly-once", "at-most-once", "at-least-once"] {
        job.flows();
        job.ardea(
            "update",
            &format!("--to @scenarios --set fault=slow --set guarantee={guarantee}"),
        );
    }
    job.flows();
    job.ardea("kill", "");
    home.ardea("submit @scenarios --set fault=slow").expect(0, &["resumes"]);
    assert!(job.flows()["instances"].is_array() && job.numbers().into_iter().min() > Some(1000));
}

#[test]
fn a_rescale_does_not_wait_for_a_slow_bolts_backlog() {
    let home = Home::new();
    home.write("in.txt", lines(1..=10_000));
    home.ardea("submit @stateful --set job=slow").expect(0, &[]);
    home.until(|it| it["components"]["out"]["in"].as_u64() > Some(100));
    let moves = home.ardea("update job --parallelism work=4 --dry-run").expect(0, &[]).stdout;
    assert_eq!(moves.matches("25% of the keys, from work[0]").count(), 3, "{moves}");
    assert_eq!(width(&home.status("job"), "work"), 1);
    home.ardea("update job --parallelism work=4").expect(0, &["from 1 to 4"]);
    assert!(home.status("job")["components"]["out"]["in"].as_u64() < Some(2000));
    home.ardea("update job --parallelism work=40").expect(0, &[]);
    home.write("end", "");
    home.until(|it| it["state"] == "finished");
    assert_eq!(
        state(&home, "job").iter().map(|it| it["sum"].as_u64().unwrap()).sum::<u64>(),
        50_005_000
    );
    assert_eq!(written(&home, "out").len(), 10_000);
}

/// With its files gone, an instance could only go on from its memory.
#[test]
fn instances_keep_the_state_that_they_still_own_in_memory() {
    let home = Home::new();
    home.write("in.txt", lines(0..1000));
    home.ardea("submit @stateful --set job=plain --parallelism work=2").expect(0, &[]);
    until(|| state(&home, "job").len() == 1000);
    for file in glob::glob(&format!("{}/**/*.work.*.state", home.path("").display())).unwrap() {
        std::fs::write(file.unwrap(), "damaged").unwrap();
    }
    home.ardea("update job --parallelism out=2").expect(0, &[]);
    home.ardea("update job --parallelism work=3").expect(1, &["work[2] can't start", "cut off"]);
    home.append("in.txt", &lines(0..1000));
    until(|| state(&home, "job").iter().filter(|it| it["n"] == 2).count() == 1000);
}

#[test]
fn new_code_takes_over_state_and_code_that_cannot_leaves_the_old_running() {
    let home = Home::new();
    home.write("in.txt", "4\n5\n");
    home.ardea("submit @stateful --set job=totals").expect(0, &[]);
    until(|| state(&home, "job") == [json!({"n": 2, "sum": 9})]);
    let before = home.status("job");
    let update = |job: &str| home.ardea(&format!("update job --to @stateful --set job={job}"));
    update("totals-less").expect(2, &["no longer has `sum`", "--allow-loss work"]);
    update("totals-text").expect(1, &["runs on as it was", "doesn't fit the bolt's `State`"]);
    update("totals-broken").expect(1, &["runs on as it was", "no such database"]);
    home.ardea("update job --to /bin/false").expect(2, &["exited with status 1"]);
    let after = home.until(|_| home.processes().len() == 5);
    assert_eq!((workers(&after), &after["state"]), (workers(&before), &json!("running")));

    let plan = update("totals-new --dry-run --json").expect(0, &[]).stdout;
    assert_eq!(
        serde_json::from_str::<Value>(&plan).unwrap()["state"],
        json!({"work": {"is": "migrated", "how": "it gains `max`"}})
    );
    update("totals-new").expect(0, &[]);
    home.append("in.txt", "4\n");
    until(|| state(&home, "job") == [json!({"n": 3, "sum": 13, "max": 4})]);

    // A new master and a new container both find the new code, and a new run finds its definition.
    signal(pid(&home.status("job")["master"]), Signal::KILL);
    home.ardea("restart job").expect(0, &[]);
    home.append("in.txt", "7\n");
    until(|| state(&home, "job") == [json!({"n": 4, "sum": 20, "max": 7})]);
    home.ardea("kill job").expect(0, &[]);
    home.ardea("submit @stateful --set job=totals-new").expect(0, &["resumes"]);
}

const COUNTS: &str = "in: {use: file.read, path: in.txt, follow: true}
    counts: {use: aggregate, from: in, by: line, values: {n: count()}}
    out: {use: file.write, from: counts, path: out, roll_age: 0s}";

fn counts(home: &Home, name: &str, component: &str) -> Vec<Value> {
    home.ardea(&format!("state {name} {component}"))
        .rows()
        .iter()
        .map(|it| it["state"].clone())
        .collect()
}

#[test]
fn a_new_graph_keeps_what_it_can_and_loses_nothing_unasked() {
    let home = Home::new();
    home.write("in.txt", "a\na\n");
    home.job(COUNTS);
    let run = home.start("job.yaml");
    until(|| counts(&home, "job", "counts") == [2]);
    for (words, status, said) in [
        ("", 2, "say what to change"),
        ("--parallelism cuonts=2", 2, "did you mean `counts`"),
        ("--parallelism counts=0", 2, "at least 1"),
        ("--parallelism counts=100000", 2, "the limit is"),
        ("--containers 9", 2, "ask for 1 to 3"),
        ("--parallelism counts=1", 0, "like that already"),
    ] {
        home.ardea(&format!("update job {words}")).expect(status, &[said]);
    }
    home.job(&COUNTS.replace("counts", "tally"));
    home.ardea("update job --to job.yaml")
        .expect(2, &["`counts` is gone, and its state would be orphaned"]);
    home.job(&COUNTS.replace("from: in", "from: lines").replace("in: ", "lines: "));
    home.ardea("update job --to job.yaml").expect(2, &["`in` is gone, and its place in its input"]);

    home.job(&format!(
        "{COUNTS}\nall: {{use: aggregate, from: in, by: line, values: {{n: count()}}}}"
    ));
    home.ardea("update job --to job.yaml --containers 2").expect(0, &["`all` is new", "kept"]);
    home.append("in.txt", "a\n");
    until(|| counts(&home, "job", "counts") == [3] && counts(&home, "job", "all") == [1]);
    home.job(COUNTS);
    home.ardea("update job --to job.yaml --allow-loss all").expect(0, &["orphaned"]);
    home.append("in.txt", "a\n");
    until(|| {
        written(&home, "out").len() == 3
            && glob::glob(&format!("{}/**/*.all.*.state", home.path("").display())).unwrap().count()
                == 0
    });
    signal(run.child.id(), Signal::INT);
    run.end().expect(130, &["an update: done"]);
    assert_eq!(written(&home, "out"), [2, 3, 4].map(|n| json!({"line": "a", "n": n}).to_string()));
}

#[test]
fn a_savepoint_outlives_its_job_and_starts_another() {
    let home = Home::new();
    home.write("in.txt", "a\na\n");
    home.job(COUNTS);
    home.ardea("submit job.yaml --parallelism counts=2").expect(0, &[]);
    home.until(|it| it["components"]["counts"]["in"] == 2);
    home.ardea("update job --parallelism counts=3").expect(0, &[]);
    home.ardea("savepoint job monday").expect(0, &[]);
    home.ardea("savepoint job monday").expect(2, &["already"]);
    home.ardea("savepoint job ../x").expect(2, &["can't name a savepoint"]);
    home.append("in.txt", "a\n");
    until(|| counts(&home, "job", "counts") == [3]);
    home.ardea("kill job").expect(0, &[]);
    home.ardea("submit job.yaml --from-savepoint monday").expect(2, &["--fresh"]);
    home.ardea("kill job --purge").expect(0, &[]);
    let listed: Value = serde_json::from_str(&home.ardea("savepoints --json").stdout).unwrap();
    assert_eq!([&listed[0]["name"], &listed[0]["topology"]], ["monday", "job"]);

    let submit =
        |words: &str| home.ardea(&format!("submit job.yaml --name other --from-savepoint {words}"));
    submit("mondey").expect(2, &["did you mean `monday`"]);
    home.job(&COUNTS.replace("counts", "tally").replace("path: out", "path: again"));
    submit("monday").expect(2, &["--allow-loss counts"]);
    home.job(&COUNTS.replace("path: out", "path: again"));
    submit("monday --parallelism counts=2").expect(0, &[]);
    assert!(!home.ardea("savepoints --delete monday").expect(0, &[]).stdout.contains("monday"));
    home.ardea("restart other").expect(0, &[]);
    until(|| written(&home, "again") == [json!({"line": "a", "n": 3}).to_string()]);
}

/// At 200 tuples a second, of 15 ms each, it has work for three instances and is sized for five.
#[test]
fn autoscaling_follows_the_load_up_and_down_and_then_rests() {
    let home = Home::new();
    home.write("in.txt", lines(0..30_000));
    home.write("delay", "15");
    home.ardea("submit @stateful --set job=moody --set rate=200 --set most=12").expect(0, &[]);
    let steps = |it: &Value| it["notices"].as_array().unwrap().len();
    for (delay, sizes) in [("15", 5..=7), ("1", 1..=1)] {
        home.write("delay", delay);
        let before = steps(&home.status("job"));
        let sized = home.until(|it| sizes.contains(&width(it, "work")) && it["update"].is_null());
        let read = |it: &Value| it["components"]["rows"]["in"].as_u64().unwrap();
        let later = home.until(|it| read(it) > read(&sized) + 1500);
        assert!(steps(&later) - before <= 3 && sizes.contains(&width(&later, "work")), "{later:#}");
        // The job may be taking a step of its own.
        until(|| {
            let ended = home
                .ardea("update job --to @stateful --set job=moody --set rate=200 --set most=12");
            !ended.stderr.contains("another change is under way")
                && ended.expect(0, &[]).status.is_some()
        });
        assert!(sizes.contains(&width(&home.status("job"), "work")));
    }
    home.ardea("update job --parallelism work=13").expect(2, &["autoscales from 1 to 12"]);
}

#[test]
fn swapping_a_joins_sides_or_dropping_an_unread_file_is_a_loss() {
    let home = Home::new();
    ["one", "two"].iter().for_each(|it| home.write(&format!("{it}.txt"), "a\n".repeat(1000)));
    let job = "left: {use: file.read, path: one.txt, rate: 10}
right: {use: generate, count: 1000, rate: 10, fields: {line: string(n)}}
pairs: {use: join, from: [left, right], by: line}
out: {use: stdout, from: pairs}";
    home.job(job);
    home.ardea("submit job.yaml").expect(0, &[]);
    for (old, new, said) in [
        ("[left, right]", "[right, left]", "`pairs` has its sides swapped"),
        ("one.txt", "two.txt", "hasn't been read to its end"),
    ] {
        home.job(&job.replace(old, new));
        home.ardea("update job --to job.yaml").expect(2, &[said, "add `--allow-loss"]);
    }
    home.ardea("update job --to job.yaml --allow-loss lfet").expect(2, &["did you mean `left`"]);
}
