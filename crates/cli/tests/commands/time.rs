//! JSON lines, times and windows in YAML.

use serde_json::{Value, json};

use crate::harness::*;

/// Runs an aggregate over some lines, and returns its rows and the dead letters.
#[track_caller]
fn run(lines: impl AsRef<[u8]>, source: &str, aggregate: &str) -> (Vec<Value>, Vec<Value>) {
    let home = Home::new();
    home.write("in.jsonl", lines);
    let components = format!(
        "in: {{use: file.read, path: in.jsonl, {source}}}, sums: {{use: aggregate, from: in, {aggregate}}}"
    );
    home.write(
        "job.yaml",
        format!("components: {{{components}, out: {{use: stdout, from: sums}}}}"),
    );
    let mut rows = home.ardea("run job.yaml").expect(0, &[]).rows();
    rows.sort_by_key(|it| (it["window_start"].to_string(), it["k"].to_string()));
    (rows, home.ardea("dead-letters job").rows())
}

fn lines(field: &str, values: &[Value]) -> String {
    values.iter().map(|it| format!("{}\n", json!({field: it}))).collect()
}

#[test]
fn bad_lines_are_dead_letters_with_their_place_and_their_bytes() {
    let (rows, letters) = run(
        b"\xef\xbb\xbf{\"n\":1}\r\n\n{\"n\":\n{\"n\":\"\xff\"}\n[2]\n{\"n\":\"x\"}\n{\"n\":4}",
        "",
        "values: {sum: sum(n)}",
    );
    assert_eq!(rows, [json!({"sum": 5})]);
    let places = Vec::from_iter(
        letters.iter().map(|it| it["position"].as_str().unwrap().rsplit('/').next().unwrap()),
    );
    assert_eq!(places, ["in.jsonl:3", "in.jsonl:4", "in.jsonl:5", "from `in`"]);
    assert_eq!(
        (&letters[0]["record"], &letters[1]["bytes"]),
        (&json!("{\"n\":"), &json!("eyJuIjoi/yJ9"))
    );
    assert_eq!(
        (&letters[3]["reason"], &letters[3]["record"]),
        (&json!("`n` isn't a number"), &json!({"n": "x"}))
    );
}

#[test]
fn a_time_is_one_instant_however_it_is_written() {
    let times = json!([
        "1970-01-02T00:00:00Z",
        "1970-01-02T05:30:00+05:30",
        86_400_000,
        "86400000",
        "1970-01-02 00:00:00.000 UTC",
        "1970/01/02 01:00",
        "1970-01-01t19:00:00 -0500",
        "Fri, 02 Jan 1970 00:00:00 GMT",
        "soon",
        null,
        "2999-01-01T00:00:00Z",
    ]);
    let time = "time: {field: t, format: millis, zone: Europe/Berlin, max_delay: 0s}";
    let (rows, letters) = run(
        lines("t", times.as_array().unwrap()) + "{\"t\":86400001}",
        time,
        "window: {tumbling: 1s}, values: {n: count()}",
    );
    assert_eq!(
        rows,
        [
            json!({"window_start": "1970-01-02T00:00:00Z", "window_end": "1970-01-02T00:00:01Z", "n": 9})
        ]
    );
    let bad = Vec::from_iter(letters.iter().map(|it| it["record"]["t"].clone()));
    assert_eq!(bad, [json!("soon"), json!(null), json!("2999-01-01T00:00:00Z")]);
}

#[test]
fn a_local_day_can_have_23_hours() {
    let times =
        ["2026-03-28T23:00:00Z", "2026-03-29T21:59:59Z", "2026-03-29T22:00:00Z"].map(Value::from);
    let (rows, _) = run(
        lines("t", &times),
        "time: {field: t}",
        "window: {tumbling: 1d, zone: Europe/Berlin}, values: {n: count()}",
    );
    let day = |start, end, n| json!({"window_start": start, "window_end": end, "n": n});
    assert_eq!(
        rows,
        [
            day("2026-03-28T23:00:00Z", "2026-03-29T22:00:00Z", 2),
            day("2026-03-29T22:00:00Z", "2026-03-30T22:00:00Z", 1)
        ]
    );
}

#[test]
fn a_late_record_never_makes_a_second_session() {
    let input = r#"{"k":"a","t":100} {"k":"b","t":135} {"k":"a","t":120}"#.replace(' ', "\n");
    let (rows, letters) = run(
        input,
        "time: {field: t, format: seconds, max_delay: 0s}",
        "by: k, window: {session: 30s}, values: {n: count()}",
    );
    assert_eq!(
        rows[0],
        json!({"k": "a", "window_start": "1970-01-01T00:01:40Z", "window_end": "1970-01-01T00:02:10Z", "n": 1})
    );
    assert_eq!(
        (rows.len(), letters.len(), &letters[0]["kind"], &letters[0]["record"]["t"]),
        (2, 1, &json!("late"), &json!(120))
    );
}

/// The sum is that of Python's `math.fsum`.
#[test]
fn functions_pass_over_nulls_and_round_once() {
    let values = json!([1e100, 0.1, null, -1e100, 0.2, 0.3, 7, 7.0]);
    let calls = "values: {all: count(), n: count(x), kinds: count_distinct(x), sum: sum(x), avg: avg(x), min: min(x), max: max(x)}";
    let (rows, _) = run(lines("x", values.as_array().unwrap()), "", calls);
    assert_eq!(
        rows,
        [
            json!({"all": 8, "n": 7, "kinds": 6, "sum": 14.6, "avg": 14.6 / 7.0, "min": -1e100, "max": 1e100})
        ]
    );
    for values in [json!([5, "N/A", 100]), json!(["N/A", 100, 5])] {
        let calls = "values: {min: min(x), max: max(x)}";
        let (rows, _) = run(lines("x", values.as_array().unwrap()), "", calls);
        assert_eq!(rows, [json!({"min": 5, "max": 100})]);
    }
}

#[test]
fn mistakes_in_times_and_windows_are_reported_together() {
    let home = Home::new();
    home.write("in.jsonl", r#"{"ts": 5, "page": "/", "amount": 1}"#);
    let components = [
        "a: {use: file.read, path: in.jsonl, time: {field: ts, zone: Berlin}, rate: 0}",
        "b: {use: file.read, path: in.jsonl}",
        "c: {use: aggregate, from: b, window: {tumbling: 1m}, values: {n: summ(amount), m: max(amont)}}",
        "d: {use: aggregate, from: a, by: pgae, window: {sliding: 1m, every: 2m}, values: {n: count()}}",
    ];
    home.write("job.yaml", format!("components:\n  {}", components.join("\n  ")));
    let said = [
        "`ts` holds numbers",
        "no time zone `Berlin`",
        "`rate` takes",
        "`c` needs event time",
        "`sum`?",
        "`amount`?",
        "`page`?",
        "`every` is more",
    ];
    home.ardea("check job.yaml").expect(2, &said);
}

#[test]
fn an_input_with_no_end_must_say_how_late_its_records_may_be() {
    let home = Home::new();
    home.write("in.jsonl", "{\"ts\": 5}\n");
    home.refuses(
        "in: {use: file.read, path: in.jsonl, follow: true, time: {field: ts, format: seconds}}
        out: {use: stdout, from: in}",
        &["`in` has no end", "`max_delay`"],
    );
}

#[test]
fn a_total_comes_out_as_it_expires_and_what_cannot_be_split_is_set_aside() {
    let home = Home::new();
    let rows = [("a", 0), ("a", 1), ("b", 100), ("b", 200), ("c", 300)]
        .map(|(k, ts)| json!({"k": k, "ts": ts}).to_string());
    home.write("in.jsonl", rows.join("\n") + "\n{\"k\":5,\"ts\":300}");
    home.write(
        "job.yaml",
        "components:
  rows: {use: file.read, path: in.jsonl, time: {field: ts, format: seconds}}
  words: {use: split, from: rows, field: k}
  work: {use: aggregate, from: words, by: k, expire_after: 1m, values: {n: count()}}
  out: {use: stdout, from: work}",
    );
    let mut rows = home.ardea("run job.yaml").expect(0, &["1 record was set aside"]).rows();
    rows.sort_by_key(|it| it.to_string());
    assert_eq!(
        rows,
        [("a", 2), ("b", 1), ("b", 1), ("c", 1)].map(|(k, n)| json!({"k": k, "n": n}))
    );
}
