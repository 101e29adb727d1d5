//! Storm's multilang components, with no JVM.

use std::process::Command;

use serde_json::json;

use crate::harness::*;

/// A home with the components of `multilang.py`, and the real pystorm.
fn home() -> Home {
    let install = |folder: &std::path::Path| {
        let pip = ["-m", "pip", "install", "pystorm==3.1.4", "--target"];
        ardea_maven::run(Command::new("python3").args(pip).arg(folder))
    };
    let (mut home, library) = (Home::new(), ardea_maven::cached("pystorm-3.1.4", install).unwrap());
    home.wrapper = format!("env PYTHONPATH={}", library.display());
    home.write("multilang.py", include_str!("../multilang.py"));
    home
}

fn count(home: &Home, lines: &str, options: &str) -> Ended {
    home.write("in.txt", lines);
    home.write(
        "job.yaml",
        format!(
            "config: {{retries: 1}}
components:
  in: {{use: file.read, path: in.txt}}
  split: {{use: shell, from: in, command: python3 multilang.py Split, fields: word, {options}}}
  count: {{use: aggregate, from: split, by: word, values: {{n: count()}}}}
  out: {{use: file.write, from: count, path: out}}"
        ),
    );
    std::fs::remove_dir_all(home.path("out")).ok();
    home.ardea("run job.yaml --fresh")
}

fn has(home: &Home, word: &str, n: u64) -> bool {
    crate::clicks::written(home, "out").contains(&json!({"word": word, "n": n}).to_string())
}

#[test]
fn a_pystorm_bolt_is_exact_and_is_replaced_only_if_it_hangs() {
    let home = home();
    count(&home, &"a b größe a\n".repeat(3000), "parallelism: 2").expect(0, &[]);
    assert!(has(&home, "a", 6000) && has(&home, "b", 3000) && has(&home, "größe", 3000));

    // Its backlog is longer than its timeout.
    let ended = count(&home, &"a\n".repeat(200), "timeout: 2s, conf: {pause: 20}").expect(0, &[]);
    assert!(has(&home, "a", 200) && !ended.stderr.contains("restart"), "{}", ended.stderr);

    count(&home, "a\nhang\na\n", "timeout: 2s")
        .expect(0, &["has said nothing for 2s", "1 restart"]);
    let hung = std::fs::read_to_string(home.path("hung")).unwrap();
    assert!(
        has(&home, "a", 2)
            && has(&home, "hang", 1)
            && !home.processes().contains(&hung.parse().unwrap())
    );

    count(&home, "garbage\n", "").expect(1, &["it printed `Hello there`"]);
    count(&home, "raise\n", "").expect(1, &["ValueError: no such line"]);
    count(&home, "exit\n", "").expect(1, &["it has ended"]);
}

#[test]
fn the_multilang_example_in_the_docs_runs() {
    let (home, docs) = (home(), include_str!("../../../../docs/storm.md"));
    home.write("job.yaml", docs.split("```yaml\n").nth(1).unwrap().split_once("```").unwrap().0);
    home.write("sample.txt", "a b\n");
    assert_eq!(
        home.ardea("run job.yaml").expect(0, &[]).rows(),
        ["a", "b"].map(|it| json!({"word": it}))
    );
}

#[test]
fn a_pystorm_spout_gets_its_acks_and_a_batching_bolt_its_ticks() {
    let home = home();
    home.job(
        "numbers: {use: shell, command: [python3, multilang.py, Numbers], fields: n}
batches: {use: shell, from: numbers, command: python3 multilang.py Batches, fields: n, tick: 50ms}
out: {use: stdout, from: batches}",
    );
    let mut run = home.start("job.yaml");
    let mut total = 0;
    while total < 500 {
        total += run.numbers(1)[0];
    }
    until(|| home.path("acked").exists());
    assert_eq!(total, 500);
    signal(run.pid("numbers[0]"), Signal::KILL);
    run.end().expect(1, &["starts anew", "`resumes: true`"]);
    let yaml = std::fs::read_to_string(home.path("job.yaml")).unwrap();
    home.write("job.yaml", yaml.replace("Numbers],", "Numbers], resumes: true,"));
    assert_ne!(home.start("job.yaml").numbers(1), [0]);
    home.job("numbers: {use: shell, command: nowhere}");
    home.ardea("run job.yaml --name other").expect(1, &["can't start `nowhere`"]);
}
