//! `filter`, `map` and `join`, and the examples that use them.

use serde_json::{Value, json};

use crate::harness::*;

fn sorted(mut rows: Vec<Value>) -> Vec<Value> {
    rows.sort_by_key(Value::to_string);
    rows
}

#[test]
fn records_keep_their_fields_and_their_digits() {
    let home = Home::new();
    home.write("in.jsonl", r#"{"id": 18446744073709551615, "code": "007", "price": 19.90, "n": 3, "user": {"name": " Ann "}, "secret": 1}
        {"id": 123456789012345678901234567890, "price": 0.10, "n": 3, "unit price": 1e3}
        {"id": 3, "price": null, "n": 1}
        {"id": 4, "price": "free", "n": 1}"#);
    home.job(r#"in: {use: file.read, path: in.jsonl}
        paid: {use: filter, from: in, where: price > 0}
        clean: {use: map, from: paid, set: {n: n + 1, total: price * n, user: user.name.trim(), each: 'record["unit price"]'}, drop: [secret, unit price]}
        out: {use: stdout, from: clean}"#);
    assert_eq!(
        home.ardea("run job.yaml").expect(0, &[]).stdout,
        "{\"id\":18446744073709551615,\"code\":\"007\",\"price\":19.90,\"n\":4,\"user\":\"Ann\",\"total\":79.60,\"each\":null}\n\
         {\"id\":123456789012345678901234567890,\"price\":0.10,\"n\":4,\"total\":0.40,\"user\":null,\"each\":1e3}\n"
    );
    assert!(home.dead_letters()[0]["reason"].as_str().unwrap().contains("the text \"free\" > 0"));
    home.refuses(
        "in: {use: file.read, path: in.jsonl}
        a: {use: filter, from: in, where: prise > 0}
        b: {use: map, from: in, set: {x: n = 1, y: uper(code)}}
        out: {use: stdout, from: [a, b]}",
        &["did you mean `price`", "`==`", "did you mean `upper`"],
    );
}

#[test]
fn a_step_that_can_take_no_record_fails_the_job() {
    let home = Home::new();
    home.write("in.jsonl", "{\"n\": \"one\"}\n{\"n\": \"two\"}");
    for (more, code, said) in
        [("", 1, "`next` has set aside all of its 2"), (", on_error: set_aside", 0, "2 records")]
    {
        home.job(&format!(
            "in: {{use: file.read, path: in.jsonl}}
            next: {{use: map, from: in, set: {{n: n * 2}}{more}}}
            out: {{use: stdout, from: next}}"
        ));
        home.ardea("run job.yaml").expect(code, &[said]);
        assert_eq!(home.dead_letters().len(), 2);
    }
}

#[test]
fn each_kind_of_join_gives_what_a_plain_calculation_does() {
    let (home, random) = (Home::new(), &mut fastrand::Rng::with_seed(1));
    let sides = ["a", "b"].map(|name| {
        let rows = Vec::from_iter(
            (0..150).map(|at| (random.u64(..40).checked_sub(3), at * 2 + random.u64(..3), at)),
        );
        let line = |it: &(Option<u64>, u64, u64)| {
            json!({name: it.0, "t": it.1, "v": it.2}).to_string() + "\n"
        };
        home.write(&format!("{name}.jsonl"), String::from_iter(rows.iter().map(line)));
        rows
    });
    let timed = ", time: {field: t, format: seconds, max_delay: 5s}";
    type Rule = (&'static str, fn(u64, u64) -> bool);
    let rules: [Rule; 3] = [
        (", within: 20s", |a, b| a.abs_diff(b) <= 20),
        (", window: {tumbling: 1m}", |a, b| a / 60 == b / 60),
        ("", |_, _| true),
    ];
    for ((rule, is_near), (at, kind)) in rules.into_iter().flat_map(|it| {
        ["inner", "left", "right", "outer"].into_iter().enumerate().map(move |kind| (it, kind))
    }) {
        let time = if rule.is_empty() { "" } else { timed };
        home.job(&format!(
            "a: {{use: file.read, path: a.jsonl{time}}}
            b: {{use: file.read, path: b.jsonl{time}}}
            both: {{use: join, from: [a, b], by: {{a: b}}, kind: {kind}, parallelism: 2{rule}}}
            few: {{use: map, from: both, keep: [a, v, b_v]}}
            out: {{use: stdout, from: few}}"
        ));
        let pairs = |a: &(Option<u64>, u64, u64), b: &(Option<u64>, u64, u64)| {
            a.0.is_some() && a.0 == b.0 && is_near(a.1, b.1)
        };
        let [left, right] = &sides;
        let both = left.iter().flat_map(|a| {
            right.iter().filter(|b| pairs(a, b)).map(|b| json!({"a": a.0, "v": a.2, "b_v": b.2}))
        });
        let lefts = left
            .iter()
            .filter(|a| at & 1 == 1 && !right.iter().any(|b| pairs(a, b)))
            .map(|a| json!({"a": a.0, "v": a.2, "b_v": null}));
        let rights = right
            .iter()
            .filter(|b| at & 2 == 2 && !left.iter().any(|a| pairs(a, b)))
            .map(|b| json!({"a": b.0, "v": null, "b_v": b.2}));
        assert_eq!(
            sorted(home.ardea("run job.yaml").expect(0, &[]).rows()),
            sorted(both.chain(lefts).chain(rights).collect()),
            "{kind}{rule}"
        );
    }
}

#[test]
fn the_examples_find_the_trend_and_the_hot_machine() {
    let home = Home::new();
    let trends = home.ardea("run @trending.yaml").expect(0, &[]).rows();
    assert_eq!(
        trends,
        [json!({"word": "heron", "minute": "2026-03-01T12:01:00Z", "count": 4, "before": 1})]
    );
    let alerts = home.ardea("run @alert.yaml").expect(0, &[]).stdout;
    assert_eq!(
        alerts,
        "web-2 has been at 93% CPU or more from 00:03 to 00:04\nweb-2 has been at 93% CPU or more from 00:04 to 00:05\n"
    );
}

#[test]
fn the_published_schema_is_current() {
    assert_eq!(
        Home::new().ardea("schema").stdout,
        include_str!("../../../../docs/topology.schema.json"),
        "run `ardea schema > docs/topology.schema.json`"
    );
}

#[test]
fn fields_divide_exactly_and_times_compare_as_times() {
    let home = Home::new();
    home.write(
        "in.csv",
        "t,p\n2026-01-01T11:00:00Z,5\n2026-01-01T11:00:00.5Z,5.00\n2026-01-01T12:00:00+02:00,4\n",
    );
    home.job("in: {use: file.read, path: in.csv}
        half: {use: map, from: in, set: {exact: p / 2, whole: int(p) / 2}}
        all: {use: aggregate, from: half, values: {first: min(t), last: max(t), exact: sum(exact), whole: sum(whole)}}
        out: {use: stdout, from: all}");
    let expected = json!({"first": "2026-01-01T12:00:00+02:00", "last": "2026-01-01T11:00:00.5Z", "exact": 7.0, "whole": 6});
    assert_eq!(home.ardea("run job.yaml").expect(0, &[]).rows(), [expected]);
}

#[test]
fn what_would_give_a_wrong_total_is_refused() {
    let home = Home::new();
    home.refuses(
        "in: {use: generate, time: clock}
        all: {use: aggregate, from: in, by: n, window: {tumbling: 1m}, expire_after: 1s, values: {all: count()}}",
        &["would lose the open windows"],
    );
    home.write("in.json", "[\n  {\"a\": 1},\n  {\"a\": 2}\n]\n");
    home.refuses("in: {use: file.read, path: in.json}", &["one JSON list"]);
}

#[test]
fn an_endless_job_outlives_its_reader_and_hides_a_secret_that_has_changed() {
    let home = Home::new();
    home.write("secret", "planted");
    home.job(
        "in: {use: generate, rate: 100}
        kept: {use: filter, from: in, where: \"string(n) != '${file.secret}'\"}
        out: {use: stdout, from: kept}",
    );
    let mut run = home.start("job.yaml");
    assert_eq!(run.numbers(2), [0, 1]);
    run.stdout = None;
    run.end();
    home.write("secret", "planted too");
    let said = home.ardea("run job.yaml").expect(2, &["it was interrupted", "hidden"]).stderr;
    assert!(!said.contains("planted"), "{said}");
}
