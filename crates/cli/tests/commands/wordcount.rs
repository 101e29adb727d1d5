//! The examples, on files as people save them.

use std::collections::BTreeMap;

use crate::harness::*;

fn counts(ended: Ended) -> BTreeMap<String, u64> {
    let rows = ended.expect(0, &["finished in"]).rows();
    let entry = |row: &serde_json::Value| {
        (row["word"].as_str().unwrap().to_owned(), row["count"].as_u64().unwrap())
    };
    let counts = BTreeMap::from_iter(rows.iter().map(entry));
    assert_eq!(counts.len(), rows.len(), "each word comes once");
    counts
}

fn expected(text: &str) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    text.split_whitespace().for_each(|word| *counts.entry(word.to_owned()).or_default() += 1);
    counts
}

#[test]
fn both_examples_count_a_file_that_is_read_in_parallel() {
    let (home, mut random) = (Home::new(), fastrand::Rng::with_seed(1));
    let mut word = |_| {
        let stem = random
            .choice(["a", "Größe", "\"quoted\"", "鷺", "a-word-that-is-rather-long"])
            .unwrap();
        format!(
            "{stem}{}{}",
            random.u16(..3000),
            random.choice([" ", " ", "\t", "\u{a0}", "\n", "\r\n"]).unwrap()
        )
    };
    let text: String = (0..1_500_000).map(&mut word).collect();
    home.write("book.txt", format!("\u{feff}{text}"));
    assert!(
        home.ardea("check @wordcount.yaml --set INPUT=book.txt").stdout.contains("3 partitions")
    );
    let expected = expected(&text);
    assert!(
        counts(home.ardea("run @wordcount.yaml --set INPUT=book.txt --parallelism counts=5"))
            == expected
    );
    assert!(counts(home.ardea("run @wordcount --containers 3 -- book.txt")) == expected);
}

#[test]
fn the_default_input_lies_beside_the_topology() {
    let sample = std::fs::read_to_string(example("sample.txt")).unwrap();
    assert_eq!(counts(Home::new().ardea("run @wordcount.yaml")), expected(&sample));
}

#[test]
fn a_path_is_a_file_a_folder_or_a_pattern() {
    let home = Home::new();
    let files = [
        ("in/a.txt", "a x"),
        ("in/deep/b.txt", "b x\n"),
        ("in/[c].log", "c"),
        ("in/.hidden", "no"),
        ("in/empty.txt", ""),
    ];
    files.iter().for_each(|(name, text)| home.write(name, text));
    let cases = [
        ("in", "a x b x c"),
        ("in/*.txt", "a x"),
        ("in/**/*.txt", "a x b x"),
        ("in/[c].log", "c"),
        ("in/empty.txt", ""),
    ];
    for (path, text) in cases {
        assert_eq!(
            counts(home.ardea(&format!("run @wordcount.yaml --set INPUT={path}"))),
            expected(text)
        );
    }
}

#[test]
fn text_in_another_encoding_fails_with_its_line_and_prints_no_count() {
    let home = Home::new();
    home.write("old.txt", b"fine\ncaf\xe9\n");
    let ended = home
        .ardea("run @wordcount.yaml --set INPUT=old.txt")
        .expect(1, &["old.txt:2", "UTF-8", "`encoding`"]);
    assert_eq!(ended.stdout, "");
    home.write("wide.txt", b"a\0 \0b\0");
    home.ardea("run @wordcount.yaml --set INPUT=wide.txt").expect(1, &["wide.txt:1", "UTF-16"]);
}

#[test]
fn an_input_may_grow_during_a_run_but_not_change() {
    for (text, is_same) in
        [("a b\n\u{feff}c\n", true), ("", false), ("a c\n", false), ("x y z\n", false)]
    {
        let home = Home::new();
        home.write("in.txt", "a b\n");
        let file = std::fs::File::open(home.path("in.txt")).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
        home.ardea("submit @wordcount.yaml --set INPUT=in.txt --deactivated").expect(0, &[]);
        home.write("in.txt", text);
        home.ardea("activate wordcount");
        let rows = home.ardea("logs wordcount out -f").stdout;
        assert_eq!(rows.contains(r#"{"word":"b","count":1}"#), is_same);
        assert_eq!(
            home.ardea("status wordcount").stdout.contains("rewritten while the job read it"),
            !is_same
        );
    }
}

#[test]
fn a_line_may_be_far_longer_than_a_ring() {
    let (home, text) = (Home::new(), "heron egret ".repeat(2 << 20));
    home.write("line.txt", &text);
    assert_eq!(counts(home.ardea("run @wordcount.yaml --set INPUT=line.txt")), expected(&text));
}
