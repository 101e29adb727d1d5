//! YAML topologies, right and wrong.

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn every_mistake_is_reported_in_one_pass_with_its_place() {
    let home = Home::new();
    home.write(
        "bad.yaml",
        "\
name: bad
components:
  lines: {use: file.read, path: missing.txt, paralelism: 2}
  words: {use: split, from: lines, field: lien, parallelism: 0}
  counts: {use: aggregate, from: wrods, values: {n: count()}}
  ping: {use: split, from: pong, field: line}
  pong: {use: split, from: ping, field: line}
  out: {use: stdot, from: counts}
config: {max_pending: 0}
",
    );
    let expected = [
        ("bad.yaml:3:33", "missing.txt"),
        ("bad.yaml:3:46", "`parallelism`"),
        ("bad.yaml:4:43", "`line`"),
        ("bad.yaml:4:62", "at least 1"),
        ("bad.yaml:5:34", "`words`"),
        ("bad.yaml:7:28", "cycle"),
        ("bad.yaml:8:14", "`stdout`"),
        ("bad.yaml:9:23", "at least 1"),
    ];
    for command in ["check", "run -v"] {
        let report = home.ardea(&format!("{command} bad.yaml")).expect(2, &[]).stderr;
        assert_eq!(report.lines().count(), expected.len(), "{report}");
        for (line, (place, words)) in report.lines().zip(expected) {
            assert!(line.starts_with(place) && line.contains(words), "{report}");
        }
    }
    let report: Value =
        serde_json::from_str(&home.ardea("check bad.yaml --json").expect(2, &[]).stdout).unwrap();
    assert_eq!(report["problems"].as_array().unwrap().len(), expected.len());
}

#[test]
fn mistakes_in_the_call_exit_with_2() {
    let home = Home::new();
    home.write("cut.yaml", "components: {a: [");
    home.write("notes.txt", "");
    let cases = [
        ("run nothing.yaml", "can't read"),
        ("run cut.yaml", "isn't valid YAML"),
        ("run notes.txt", "a .yaml or .py file or an executable"),
        ("run @wordcount.yaml --set INPT=x", "`INPUT`"),
        ("run @wordcount.yaml --parallelism count=2", "`counts`"),
        ("run @wordcount.yaml --parallelism counts=0", "at least 1"),
        ("run @wordcount.yaml --parallelism counts=5000", "the limit is"),
        ("run @wordcount.yaml --python-env env.tgz", "--python-env: there is no file `env.tgz`"),
        ("run @wordcount", "without running a topology"),
        ("run @wordcount -- nothing.txt", "wordcount.rs:"),
        ("run @scenarios --set count=many", "many"),
        ("run @scenarios --set cuont=1", "`count`"),
    ];
    for (words, message) in cases {
        home.ardea(words).expect(2, &[message]);
    }
}

#[test]
fn variables_stay_text_and_fields_pass_through_a_split() {
    let home = Home::new();
    home.write("job/in.txt", "a,b\nb: [x],,a\n");
    home.write("job/separator", ",\n");
    home.write(
        "job/pipeline.yaml",
        "
components:
  lines: {use: file.read, path: in.txt}
  parts: {use: split, from: lines, field: line, into: '${FIELD}', on: '${file.separator}'}
  counts: {use: aggregate, from: parts, by: '${FIELD}', values: {n: count()}}
  again: {use: split, from: counts, field: '${FIELD}'}
  total: {use: aggregate, from: [parts, lines], values: {all: count()}}
  out: {use: stdout, from: [again, total]}
",
    );
    let mut rows = home.ardea("run job/pipeline.yaml --set FIELD={x:${y}").expect(0, &[]).rows();
    rows.sort_by_key(|row| (row["{x:${y}"].to_string(), row["n"].as_u64()));
    let row = |part, n| json!({"{x:${y}": part, "n": n});
    assert_eq!(rows, [row("[x]", 1), row("a", 2), row("b", 1), row("b:", 1), json!({"all": 6})]);
}

#[test]
fn check_prints_the_plan_and_the_guarantee() {
    let report = Home::new().ardea("check @wordcount.yaml").expect(0, &[]).stdout;
    assert!(
        ["words (by word)", "word, count", "exactly-once"].iter().all(|it| report.contains(it)),
        "{report}"
    );
}

#[test]
fn a_topology_with_no_sink_is_told_so_and_runs() {
    let home = Home::new();
    home.write("job.yaml", "components: {in: {use: generate, count: 1}}");
    for command in ["check", "run"] {
        home.ardea(&format!("{command} job.yaml")).expect(0, &["job has no sink"]);
    }
    assert!(!home.ardea("check @wordcount.yaml").stderr.contains("no sink"));
}

#[test]
fn the_examples_in_the_docs_run() {
    let docs = [
        include_str!("../../../../docs/yaml.md"),
        include_str!("../../../../docs/clusters.md"),
        include_str!("../../../../docs/time.md"),
        include_str!("../../../../docs/files.md"),
        include_str!("../../../../docs/updating.md"),
        include_str!("../../../../docs/dashboard.md"),
    ]
    .concat();
    let blocks = |fence| docs.split(fence).skip(1).map(|block| block.split_once("```").unwrap().0);
    let home = Home::new();
    home.write("sample.txt", "a,b\n");
    for name in ["clicks.jsonl", "orders.csv"] {
        home.write(name, std::fs::read(example(name)).unwrap());
    }
    for yaml in blocks("```yaml\n") {
        home.write("example.yaml", yaml);
        assert_ne!(home.ardea("run example.yaml").expect(0, &[]).stdout, "");
    }
    for line in blocks("```sh\n").flat_map(str::lines) {
        assert_ne!(
            home.ardea(&line.replace("ardea ", "").replace("examples/", "@")).expect(0, &[]).stdout,
            ""
        );
    }
    home.write("clusters.yaml", blocks("```text\n").next().unwrap());
    home.ardea("list").expect(0, &[]);
}
