//! Python and C++ beside Rust and YAML. `cargo xtask test languages` builds what these need.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::clicks::written;
use crate::harness::*;

/// The owners are from another implementation of the hash that `transport/src/key.rs` defines.
const CASES: &str = include_str!("../cases.json");

/// Something in the folder of the installed wheel and the C++ programs.
pub fn built(path: &str) -> PathBuf {
    PathBuf::from(example("")).join("../../sdk").join(path)
}

/// With the Python module and the C++ program `parts`.
fn home() -> Home {
    let mut home = Home::new();
    home.wrapper = format!("env ARDEA_PYTHON={}", built("python/bin/python").display());
    home.write("parts.py", include_str!("../../../../sdk/python/tests/parts.py"));
    std::os::unix::fs::symlink(built("cpp/parts"), home.path("parts")).unwrap();
    home
}

fn write_lines(home: &Home, rows: impl IntoIterator<Item = Value>) {
    home.write("in.jsonl", String::from_iter(rows.into_iter().map(|it| format!("{it}\n"))));
}

fn sorted(mut rows: Vec<Value>) -> Vec<Value> {
    rows.sort_by_key(Value::to_string);
    rows
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

/// Runs one component between `in.jsonl` and stdout.
fn through(home: &Home, source: &str, component: &str) -> Ended {
    let yaml = format!(
        "config: {{retries: 1}}\ncomponents:\n  in: {{use: file.read, path: in.jsonl, {source}}}\n  \
         it: {{from: in, {component}}}\n  out: {{use: stdout, from: it}}"
    );
    home.write("job.yaml", yaml);
    home.ardea("run job.yaml --fresh")
}

#[test]
fn three_languages_are_exact_through_kills_and_a_rescale_with_sdks() {
    let home = home();
    home.ardea("submit @mixed --set job=crossings").expect(0, &[]);
    // A submitted job has its own copies.
    ["parts", "parts.py"].iter().for_each(|it| std::fs::remove_file(home.path(it)).unwrap());
    let after_commit = || {
        let before = home.status("mixed")["checkpoints"].as_u64();
        until(|| home.status("mixed")["checkpoints"].as_u64() > before);
    };
    let kill = |label: &str| {
        after_commit();
        let pid = || crate::update::pids(&home.status("mixed")).get(label).and_then(Value::as_u64);
        let old = pid().unwrap();
        signal(old as u32, Signal::KILL);
        until(|| pid().is_some_and(|it| it != old));
    };
    kill("python[0]");
    kill("cpp[0]");
    home.ardea(
        "update mixed --parallelism python=3 --parallelism python-cpp=2 --parallelism met=2",
    )
    .expect(0, &[]);
    kill("python-cpp[1]");
    home.write("go", "");
    until(|| home.status("mixed")["state"] != "running");
    assert_eq!(home.status("mixed")["state"], "finished", "{}", home.status("mixed"));
    // There are 35 keys of 200 tuples, and each of four bolts numbers those from 1.
    let row = json!({"tuples": 3 * 200, "seen": 4 * (1..=200).sum::<u64>()});
    assert_eq!(written(&home, "out"), vec![row.to_string(); 35]);
}

#[test]
fn every_language_sends_a_key_to_the_same_owner_with_sdks() {
    let (home, cases) = (home(), serde_json::from_str::<Value>(CASES).unwrap());
    write_lines(&home, each(&cases["routing"]).map(|it| it["record"].clone()));
    for (at, key) in each(&cases["keys"]).enumerate() {
        let right = |case: &Value| json!({"n": case["record"]["n"], "owner": case["owners"][at]});
        let right = sorted(each(&cases["routing"]).map(right).collect());
        let by = Vec::from_iter(each(key).map(|it| it.as_str().unwrap())).join(",");
        let rust = home.ardea(&format!("run @mixed --set job=routing --set by={by}"));
        assert_eq!(sorted(rust.expect(0, &[]).rows()), right, "Rust by {by}");
        for sender in [
            "use: map, set: {n: n}",
            "use: python, class: 'parts:Echo'",
            "use: cpp, program: parts, class: Echo",
        ] {
            let yaml = format!(
                "components:\n  in: {{use: file.read, path: in.jsonl}}\n  sender: {{{sender}, from: in}}\n  \
                 where: {{use: python, class: 'parts:Where', from: sender, by: {key}, parallelism: {}}}\n  \
                 out: {{use: stdout, from: where}}",
                cases["instances"]
            );
            home.write("job.yaml", yaml);
            assert_eq!(
                sorted(home.ardea("run job.yaml").expect(0, &[]).rows()),
                right,
                "{sender} by {by}"
            );
        }
    }
}

#[test]
fn every_language_gives_the_same_windows_with_sdks() {
    let (home, cases) = (home(), serde_json::from_str::<Value>(CASES).unwrap());
    for case in each(&cases["windows"]) {
        write_lines(&home, each(&case["events"]).map(|it| json!({"k": it[0], "t": it[1]})));
        let row = |it: &Value| json!({"k": it[0], "window_start": it[1], "window_end": it[2], "n": it[3]});
        let window = case["window"].as_object().unwrap().iter();
        let settings = String::from_iter(
            window.map(|it| format!(" --set {}={}", it.0, it.1.as_str().unwrap())),
        );
        let components = json!({
            "in": {"use": "file.read", "path": "in.jsonl", "time": {"field": "t", "max_delay": "0s"}},
            "counts": {"use": "aggregate", "from": "in", "by": "k", "window": case["window"], "values": {"n": "count()"}},
            "out": {"use": "stdout", "from": "counts"},
        });
        home.write("mixed.yaml", json!({"components": components}).to_string());
        let programs = [
            "@mixed --set job=windows",
            "parts.py --set job=fold",
            "parts.py --set job=aggregate",
            "./parts",
        ];
        for words in programs
            .map(|it| format!("{it}{settings}"))
            .into_iter()
            .chain(["mixed.yaml".to_owned()])
        {
            let rows = home.ardea(&format!("run {words}")).expect(0, &[]).rows();
            assert_eq!(sorted(rows), sorted(each(&case["rows"]).map(row).collect()), "{words}");
            assert_eq!(home.status("mixed")["components"]["in"]["late"], case["late"], "{words}");
        }
    }
}

#[test]
fn a_rust_topology_that_runs_as_threads_starts_python_with_sdks() {
    let (home, mut command) = (home(), std::process::Command::new(example("mixed")));
    let output = command
        .current_dir(home.path(""))
        .env("ARDEA_PYTHON", built("python/bin/python"))
        .output()
        .unwrap();
    let rows = String::from_iter((0..3).map(|n| format!("{{\"n\":{n},\"owner\":0}}\n")));
    assert_eq!(String::from_utf8_lossy(&output.stdout), rows, "{output:?}");
}

#[test]
fn cpp_reports_what_goes_wrong_with_its_tuple_with_sdks() {
    let (home, obey) = (home(), "use: cpp, program: parts, class: Obey");
    for (n, text, said) in [
        (1, "throw", "threw std::out_of_range: far too far"),
        (1, "crash", "SIGSEGV"),
        (1, "latin", "can't encode the field `text`: it has text that isn't UTF-8"),
        (
            256,
            "",
            "can't read the field `n`: expected a whole number that fits its type, but it holds the number 256",
        ),
    ] {
        write_lines(&home, [json!({"n": n, "text": text, "price": 1})]);
        through(&home, "", obey).expect(1, &[said, &format!("\"text\":\"{text}\"")]);
    }
    let order =
        |text: &str| format!("{{\"n\":1,\"text\":\"{text}\",\"price\":12345678901234567890.10}}\n");
    home.write("in.jsonl", ["throw", "crash", "bad", "fine"].map(order).concat());
    let ended = through(&home, "", &format!("{obey}, on_error: set_aside"))
        .expect(0, &["3 records were set aside"]);
    assert_eq!(ended.stdout, order("fine"));
}

#[test]
fn cpp_has_timers_spouts_and_a_word_count_with_sdks() {
    let (home, time) = (home(), |second: u32| format!("1970-01-01T00:00:{second:02}Z"));
    write_lines(
        &home,
        [("a", 0), ("a", 5), ("b", 20), ("a", 30)].map(|(k, t)| json!({"k": k, "t": time(t)})),
    );
    let rows = through(&home, "time: {field: t}", "use: cpp, program: parts, class: Watch, by: k")
        .expect(0, &[])
        .rows();
    assert_eq!(rows, [("b", 30), ("a", 40)].map(|(k, at)| json!({"k": k, "at": time(at)})));

    home.write(
        "job.yaml",
        "guarantee: at-least-once\ncomponents:\n  in: {use: cpp, program: parts, class: Numbers, arguments: {count: 200000}}\n  \
         echo: {use: python, class: 'parts:Echo', from: in}\n  out: {use: stdout, from: echo}",
    );
    let mut run = home.start("job.yaml");
    let mut numbers = run.numbers(1000);
    run.kill("echo[0]");
    numbers.extend(run.numbers(usize::MAX));
    run.end().expect(0, &["1 restart"]);
    assert_covers(numbers, 200_000);
    home.job("in: {use: cpp, program: parts, class: Careless}\nout: {use: stdout, from: in}");
    for (victim, cause) in [("in[0]", "has no `resume`"), ("out[0]", "has no `fail`")] {
        let mut run = home.start("job.yaml --fresh");
        run.numbers(1);
        signal(run.pid(victim), Signal::KILL);
        run.end().expect(1, &[cause]);
    }

    home.write("book.txt", "größe a\u{2003}a\n".repeat(40) + &"b ".repeat(64));
    let path = format!("{}:/bin", built("python/bin").display());
    let mut by_hand = std::process::Command::new(built("cpp/examples/wordcount"));
    let output = by_hand
        .arg("book.txt")
        .current_dir(home.path(""))
        .env("PATH", path)
        .env("ARDEA_HOME", home.path(""))
        .output()
        .unwrap();
    let rows = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter()
        .map(Result::unwrap)
        .collect();
    assert_eq!(
        sorted(rows),
        sorted(
            [("größe", 40), ("a", 80), ("b", 64)]
                .map(|(word, count)| json!({"word": word, "count": count}))
                .into()
        )
    );
}

#[test]
fn mistakes_in_naming_a_class_have_their_place_with_sdks() {
    let home = home();
    write_lines(&home, [json!({"k": 1})]);
    for (component, said) in [
        ("use: python, class: 'nowhere:Echo'", "No module named 'nowhere'"),
        ("use: python, class: Echo", "as `MODULE:CLASS`"),
        ("use: python, class: 'parts:Sample'", "missing 12 required"),
        (
            "use: python, class: 'parts:Numbers', arguments: {cuont: 1}",
            "takes no `cuont`; did you mean `count`?",
        ),
        (
            "use: python, class: 'parts:Numbers', arguments: {count: 1}",
            "the class brings tuples in",
        ),
        ("use: cpp, program: parts, class: Ecko", "offers no `Ecko`; did you mean `Echo`?"),
        ("use: cpp, program: nothing, class: Echo", "No such file"),
        ("use: cpp, class: Echo", "needs `program`"),
    ] {
        through(&home, "", component).expect(2, &["job.yaml:4:", said]);
    }
}
