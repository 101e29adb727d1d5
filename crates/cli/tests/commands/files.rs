//! Files in each format, as they are really saved, and as they grow.

use std::fs;
use std::process::Command;

use ardea_services::{S3, output};
use serde_json::json;

use crate::connectors::assert_exact;
use crate::harness::*;

fn shell(home: &Home, script: &str) -> String {
    output(Command::new("sh").args(["-ec", script]).current_dir(home.path(""))).unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn csv_as_people_save_it_gives_the_clean_result() {
    let home = Home::new();
    home.job(
        "in: {use: file.read, path: in.csv}
              all: {use: aggregate, from: in, by: [zip, name], values: {total: sum(amount)}}
              out: {use: stdout, from: all}",
    );
    let clean = "zip,name,amount\n01234,\"Zoë, \"\"Z\"\"\",1234.50\n01234,\"Zoë, \"\"Z\"\"\",0.25\n56789,\"two\nlines\",-3\n";
    let german = "zip;name;amount\n01234;\"Zoë, \"\"Z\"\"\";1.234,50\n01234;\"Zoë, \"\"Z\"\"\";0,25\n56789;\"two\nlines\";-3\n";
    let rows = |text: &str| {
        text.replace("lines\"", "LINES")
            .replace('\n', "\r\n")
            .replace("two\r\nLINES", "two\nlines\"")
    };
    let saved: [Vec<u8>; _] = [
        clean.into(),
        format!("\u{feff}{}", rows(clean)).into(),
        clean.trim_end().into(),
        clean.replace("zip,name,amount", "ZIP, Name ,Amount").into(),
        format!("Sales, 2026,\n\n,,\n{clean},,\n\n").replacen(", 2026", " 2026,", 1).into(),
        format!(
            "Report\n{}{}",
            &clean[..clean.find("56789").unwrap()],
            "zip,name,amount\n\"56789\",\"two\nlines\",\"-3\"\n"
        )
        .into(),
        clean.replace("1234.50", "\"1,234.50\"").into(),
        german.into(),
        format!("sep=;\n{german}").into(),
        utf16(&german.replace(';', "\t")),
    ];
    for text in saved {
        home.write("in.csv", &text);
        let ended = home.ardea("run job.yaml").expect(0, &[]);
        let mut lines = Vec::from_iter(ended.stdout.lines());
        lines.sort();
        let expected = [
            r#"{"zip":"01234","name":"Zoë, \"Z\"","total":1234.75}"#,
            r#"{"zip":"56789","name":"two\nlines","total":-3}"#,
        ];
        assert_eq!(
            (&lines[..], home.dead_letters()),
            (&expected[..], vec![]),
            "{}",
            text.escape_ascii()
        );
    }
    home.write("in.csv", b"zip,name,amount\n1,a,1\n2,b\n3,caf\xe9,1\n4,a,1\n5,\"open,1\n6,a,1\n");
    assert_eq!(home.ardea("run job.yaml").expect(0, &[]).rows().len(), 3);
    let letters = home.dead_letters();
    for (letter, (line, words)) in
        letters.iter().zip([(":3", "2 cells"), (":4", "`encoding`"), (":6", "never closed")])
    {
        assert!(
            letter["position"].as_str().unwrap().ends_with(line)
                && letter["reason"].as_str().unwrap().contains(words),
            "{letter}"
        );
    }
    home.job(
        "in: {use: file.read, path: in.csv, encoding: windows-1252}\nout: {use: stdout, from: in}",
    );
    assert_eq!(home.ardea("run job.yaml").expect(0, &[]).rows()[1]["name"], "café");
}

#[test]
fn an_input_that_is_nearly_all_bad_stops_the_job_with_its_likely_cause() {
    let home = Home::new();
    home.job("in: {use: file.read, path: in.json}\nout: {use: stdout, from: in}");
    for (text, words) in [
        ("a,b\n".repeat(500), "if it is CSV"),
        ("{\n  \"a\": {\n    \"b\": 1\n  }\n}\n".to_owned(), "one object on one line"),
    ] {
        home.write("in.json", text);
        home.ardea("run job.yaml --fresh").expect(1, &["are bad", "in.json:1", words]);
    }
    home.job(
        "in: {use: file.read, path: in.json, on_error: set_aside}\nout: {use: stdout, from: in}",
    );
    home.ardea("run job.yaml --fresh").expect(0, &["5 records were set aside"]);
}

#[test]
fn each_format_is_written_exactly_and_read_back() {
    for (format, compression, unpack) in
        [("csv", "gzip", "zcat"), ("jsonl", "zstd", "zstdcat"), ("csv", "none", "cat")]
    {
        let home = Home::new();
        home.job(&format!(
            r#"in: {{use: generate, count: 30000, rate: 20000, fields: {{n: n, price: n * 0.10, note: "n % 2 == 0 ? '=1+1,\"\\n' : null"}}}}
               out: {{use: file.write, from: in, path: parts, format: {format}, compression: {compression}, roll_size: 40KB}}"#
        ));
        home.ardea("run job.yaml --crash-test").expect(0, &["10 restarts", "by the test"]);
        let text = shell(&home, &format!("{unpack} parts/*"));
        assert!(
            text.starts_with(if format == "csv" {
                "n,price,note\n0,0,\"'=1+1,\"\"\n\"\n1,0.1,\n"
            } else {
                "{\"n\":0,"
            }),
            "{text:.80}"
        );
        home.job("in: {use: file.read, path: parts, rate: 40000}\nout: {use: stdout, from: in}\nkept: {use: file.write, from: in, path: out}");
        home.ardea("run job.yaml --crash-test").expect(0, &[]);
        let rows = home.collect(0);
        assert!(
            rows.iter().all(|it| it["note"]
                == json!((it["n"].as_u64().unwrap() % 2 == 0).then_some("=1+1,\"\n")))
        );
        assert_exact(rows.iter().map(|it| it["n"].as_u64().unwrap()), 30000);
    }
    let home = Home::new();
    shell(&home, "seq 100000 | gzip | head -c 100000 > in.txt.gz");
    home.ardea("run @wordcount.yaml --set INPUT=in.txt.gz").expect(1, &["in.txt.gz", "cut off"]);
}

#[test]
fn a_followed_file_gives_each_line_once_through_rotation() {
    let ways = [
        "mv app.jsonl app.jsonl.$R",
        "mkdir old; mv app.jsonl old/$R",
        "cp app.jsonl app.jsonl.$R; : > app.jsonl",
        "mv app.jsonl app.jsonl.$R; gzip app.jsonl.$R",
    ];
    for stops in [false, true] {
        let (home, mut count) = (Home::new(), 0);
        let mut add = |lines: u64| {
            home.append(
                "app.jsonl",
                &String::from_iter((count..count + lines).map(|n| format!("{{\"n\": {n}}}\n"))),
            );
            count += lines;
            count
        };
        shell(&home, "echo '{\"n\": 1000000}' > app.jsonl.99; touch -d yesterday app.jsonl.99");
        home.job("in: {use: file.read, path: app.jsonl, follow: true}\nout: {use: file.write, from: in, path: out}");
        home.ardea("submit job.yaml").expect(0, &[]);
        let mut has = add(3);
        for (round, way) in ways.iter().chain(&[": > app.jsonl"]).enumerate() {
            home.until(|it| it["components"]["out"]["in"] == has);
            if stops {
                home.ardea("kill job").expect(0, &[]);
            }
            // Only what a rotation keeps on disk can be read.
            add(if round < ways.len() { 2 } else { 0 });
            shell(&home, &format!("R={round}; {way}"));
            if stops && round == 0 {
                add(1);
                shell(&home, "mv app.jsonl app.jsonl-20260101");
            }
            has = add(10 << round);
            if stops {
                home.ardea("submit job.yaml").expect(0, &["resumes"]);
            }
        }
        assert_exact(home.collect(has as usize).iter().map(|it| it["n"].as_u64().unwrap()), has);
    }
}

#[test]
fn a_followed_line_counts_only_once_it_is_whole() {
    for (name, start, end) in
        [("in.jsonl", "{\"n\":0}\n{\"n\":1", "2}\n"), ("in.csv", "n\n0\n1", "2\n")]
    {
        let home = Home::new();
        home.write(&format!("logs/{name}"), start);
        home.job("in: {use: file.read, path: logs, follow: true}\nout: {use: file.write, from: in, path: out}");
        home.ardea("submit job.yaml").expect(0, &[]);
        home.until(|it| it["components"]["out"]["in"] == 1 && it["checkpoints"].as_u64() > Some(1));
        home.kill_all();
        home.ardea("submit job.yaml").expect(0, &["resumes"]);
        home.append(&format!("logs/{name}"), end);
        home.until(|it| it["components"]["out"]["in"] == 2);
        fs::copy(home.path(&format!("logs/{name}")), home.path(&format!("logs/new-{name}")))
            .unwrap();
        assert_eq!(home.collect(4), [0, 12, 0, 12].map(|n| json!({"n": n})));
    }
}

#[test]
fn files_are_written_exactly_and_read_on_s3() {
    let (server, mut home) = (S3::start().unwrap(), Home::new());
    home.wrapper = server
        .variables()
        .iter()
        .fold("env".to_owned(), |all, it| format!("{all} {}={}", it.0, it.1));
    let folder = format!("s3://{}/data", S3::BUCKET);
    home.job(&format!("in: {{use: generate, count: 300000, rate: 100000}}\nout: {{use: file.write, from: in, path: '{folder}/a', format: csv, compression: gzip}}"));
    home.ardea("run job.yaml --crash-test").expect(0, &["10 restarts"]);
    home.ardea("run job.yaml").expect(2, &["holds the output of an earlier job"]);
    home.job(&format!("in: {{use: file.read, path: '{folder}/*/part-*.gz'}}\nout: {{use: file.write, from: in, path: '{folder}/b'}}"));
    home.ardea("run job.yaml").expect(0, &[]);
    home.job(&format!(
        "in: {{use: file.read, path: '{folder}/b'}}\nout: {{use: stdout, from: in}}"
    ));
    assert_exact(
        home.ardea("run job.yaml").expect(0, &[]).rows().iter().map(|it| it["n"].as_u64().unwrap()),
        300000,
    );
}

#[test]
fn csv_that_could_be_misread_is_not_guessed_at() {
    let home = Home::new();
    let read = |text: &str, keys: &str, status, words: &[&str]| {
        home.write("in.csv", text);
        home.job(&format!("in: {{use: file.read, path: in.csv{keys}}}\nout: {{use: stdout, from: in, format: csv}}"));
        home.ardea("run job.yaml --fresh").expect(status, words).stdout
    };
    assert_eq!(read("n;m\n1.200;a\n950;b\n", "", 0, &["1 record was set aside"]), "n,m\n950,b\n");
    assert_eq!(read("n;m\n1.200;a\n", ", decimal: ','", 0, &[]), "n,m\n1200,a\n");
    assert_eq!(
        read("Report,2026\n\nn,m\n\"1,200\",TRUE\n2,no\n", "", 0, &[]),
        "n,m\n1200,TRUE\n2,no\n"
    );
    assert_eq!(
        read("n,m\n2,\"open\n3,x\n4,\"y\"\n", "", 0, &["1 record was set aside"]),
        "n,m\n3,x\n4,y\n"
    );
    let years = "region,2025,2026\nnorth,1,2\nwest,n/a,tbd\neast,5,6\n";
    assert_eq!(read(years, "", 0, &[]), years);
    assert_eq!(read("n\tm\n1,200\ta\n9\tb\n", "", 0, &["1 record was set aside"]), "n,m\n9,b\n");
    for ending in ["\n", "\r\n"] {
        let rows = ["n\tm", "1\t\"Hi\" she said", "2\t\"open", "", "3\t\"a\nb\"", "4\t\"last", ""];
        assert_eq!(
            read(&rows.join(ending), "", 0, &[]),
            "n,m\n1,\"\"\"Hi\"\" she said\"\n2,\"\"\"open\"\n3,\"a\nb\"\n4,\"\"\"last\"\n"
        );
    }
    let unclear = "n\tm\n1\t\"a\n2\t5\"\n3\tx\n";
    assert_eq!(read(unclear, "", 0, &["1 record was set aside"]), "n,m\n3,x\n");
    assert_eq!(read(unclear, ", quotes: true", 0, &[]), "n,m\n1,\"a\n2\t5\"\n3,x\n");
    assert_eq!(read(unclear, ", quotes: false", 0, &[]), "n,m\n1,\"\"\"a\"\n2,\"5\"\"\"\n3,x\n");
    assert_eq!(read("n,m\n5\" x,\"a\nb\"\n", "", 0, &[]), "n,m\n\"5\"\" x\",\"a\nb\"\n");
    read("n\t\"m\n1\ta\n2\tb\n", "", 2, &["a quote in its header"]);
    assert_eq!(read("n,m\n\"a,b\",\"Hi\" you\n", "", 0, &[]), "n,m\n\"a,b\",\"\"\"Hi\"\" you\"\n");
    let people = "name\nSmith, John\nDoe, Jane\n";
    read(people, "", 2, &["may be a title"]);
    assert_eq!(read(people, ", separator: tab", 0, &[]), "name\n\"Smith, John\"\n\"Doe, Jane\"\n");
    read("1,a\n2,b\n", "", 2, &["name its `columns`"]);
    read("1,a\n2,b\nx,c\n3,d\n", "", 2, &["name its `columns`"]);
    assert_eq!(read("1,a\n2,b\n", ", columns: [n, m]", 0, &[]), "n,m\n1,a\n2,b\n");

    home.write("zips/a.csv", "zip\n01067\n10115\n");
    home.write("zips/b.csv", "zip\n10115\n");
    home.job(
        "in: {use: file.read, path: zips}
              some: {use: filter, from: in, where: zip == 10115}
              all: {use: aggregate, from: some, by: zip, values: {n: count()}}
              out: {use: stdout, from: all}",
    );
    assert_eq!(
        home.ardea("run job.yaml --fresh").expect(0, &[]).rows(),
        [json!({"zip": "10115", "n": 2})]
    );
    let join = "a: {use: file.read, path: zips/a.csv}
                b: {use: file.read, path: zips/b.csv}
                both: {use: join, from: [a, b], by: zip}
                out: {use: stdout, from: both}";
    home.refuses(join, &["`zip` of `a` is text like `007`"]);
    home.write("zips/b.csv", "zip\n10115\nSW1\n");
    assert_eq!(home.ardea("run job.yaml").expect(0, &[]).rows(), [json!({"zip": "10115"})]);
}

#[test]
fn a_join_pairs_numbers_with_their_digits() {
    let home = Home::new();
    let lines = |line: fn(i32) -> String| String::from_iter((-50..50).map(line));
    home.write("a.jsonl", lines(|n| format!("{{\"id\": {n}}}\n")));
    home.write(
        "b.jsonl",
        lines(|n| format!("{{\"id\": \"{n}\", \"n\": {n}}}\n{{\"id\": \" {n}\"}}\n")),
    );
    home.job(
        "a: {use: file.read, path: a.jsonl}
         b: {use: file.read, path: b.jsonl}
         both: {use: join, from: [a, b], by: id, parallelism: 3}
         out: {use: stdout, from: both}",
    );
    let mut rows = home.ardea("run job.yaml").expect(0, &[]).rows();
    rows.sort_by_key(|it| it["n"].as_i64());
    assert_eq!(rows, Vec::from_iter((-50..50).map(|n| json!({"id": n, "n": n}))));
}
