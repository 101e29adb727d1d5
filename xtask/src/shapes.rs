//! Inputs of unusual shapes, through each language. Every time includes the start.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::bench::{Options, Results};
use crate::engines::{ardea_run, home};
use crate::measure::measure;
use crate::{sdk, target, yaml};

/// Its name, its files, its lines in a run of 30 seconds, and the word for a number.
type Shape = (&'static str, usize, usize, fn(usize) -> String);
/// Its name, and its command for a folder.
type Program<'a> = (&'a str, &'a dyn Fn(&Path) -> Command);

fn usual(n: usize) -> String {
    format!("w{}", n * 7919 % 100_003)
}

/// Writes the files, with a word in each line, and returns the sum of the words' digests.
fn write(
    folder: &Path,
    (_, files, lines, word): Shape,
    line: impl Fn(&str) -> String,
) -> Result<u64> {
    let _ = fs::remove_dir_all(folder);
    fs::create_dir_all(folder)?;
    let mut sum = 0u64;
    for at in 0..files {
        let mut file = BufWriter::new(File::create(folder.join(format!("{at}.txt")))?);
        for word in (at..lines).step_by(files).map(word) {
            sum = sum.wrapping_add(yaml::hash(&word));
            writeln!(file, "{}", line(&word))?;
        }
        file.flush()?;
    }
    Ok(sum)
}

pub fn run(options: &Options, results: &mut Results) -> Result<()> {
    sdk::build(true)?;
    let (built, folder) = (sdk::folder(true)?, std::path::absolute(target().join("shapes"))?);
    let mut time = |mut shape: Shape, line: &dyn Fn(&str) -> String, programs: &[Program<'_>]| {
        shape.2 = (shape.2 * options.seconds as usize / 30).max(3);
        let sum = write(&folder, shape, line)?;
        for (name, command) in (0..options.runs).flat_map(|_| programs) {
            let name = format!("{}: {name}", shape.0);
            let run =
                measure(&mut command(&folder)).and_then(yaml::digest).context(name.clone())?;
            ensure!(
                (run.number("words")?, run.number("checksum")?) == (shape.2, sum),
                "{name} is wrong"
            );
            results.add(&name, &[("seconds", run.seconds), ("MB", run.megabytes)]);
        }
        Ok(())
    };
    let run = |program: &Path, sizes: &str, input: &str, folder: &Path| {
        let mut command = ardea_run(program);
        command.env("ARDEA_PYTHON", built.join("python/bin/python")).env("ARDEA_HOME", home());
        command.args(sizes.split_whitespace().map(|it| format!("--parallelism={it}")));
        command.args(format!("{input}{}", folder.display()).splitn(2, ' '));
        command
    };

    let texts: [(Shape, &str); 7] = [
        (("three words", 1, 3, usual), ""),
        (("100 million words", 2, 100_000_000, usual), ""),
        (("one hot key", 2, 100_000_000, |n| usual(if n % 10 == 0 { n } else { 0 })), ""),
        (("keys of 1,000 bytes", 2, 1_000_000, |n| format!("{:x>1000}", usual(n))), ""),
        (("50 million keys", 2, 50_000_000, |n| format!("w{n}")), ""),
        (("10,000 files", 10_000, 1_000_000, usual), ""),
        (("64 instances", 2, 100_000_000, usual), "counts=64"),
    ];
    let (rust, cpp) = (target().join("release/examples"), built.join("cpp/examples/wordcount"));
    for (shape, sizes) in texts {
        let programs: [Program<'_>; 5] = [
            ("YAML", &|it| run("examples/wordcount.yaml".as_ref(), sizes, "--set INPUT=", it)),
            ("Rust", &|it| run(&rust.join("wordcount"), sizes, "-- ", it)),
            ("Stream API", &|it| run(&rust.join("template"), sizes, "-- ", it)),
            ("Python", &|it| run("examples/python/wordcount.py".as_ref(), sizes, "-- ", it)),
            ("C++", &|it| run(&cpp, sizes, "-- ", it)),
        ];
        time(shape, &str::to_owned, &programs)?;
    }

    let wide = String::from_iter((0..200).map(|it| format!(r#""field{it}":{it},"#)));
    let nested = format!(r#""deep":{}1{},"#, r#"{"a":["#.repeat(20), "]}".repeat(20));
    let records = [
        (("small records", 2, 5_000_000, usual as _), "", 1),
        (("200 fields", 2, 200_000, usual as _), &*wide, 1),
        (("40 levels", 2, 2_000_000, usual as _), &*nested, 1),
        (("20 bolts", 2, 5_000_000, usual as _), "", 20),
    ];
    for (shape, rest, bolts) in records {
        let steps = (1..=bolts)
            .map(|it| format!("  s{it}: {{use: map, from: s{}, set: {{n: n + 1}}}}\n", it - 1));
        let (source, path) =
            ("s0: {use: file.read, path: '${INPUT}', format: jsonl}", target().join("shapes.yaml"));
        let counts = format!(
            "counts: {{use: aggregate, from: s{bolts}, by: word, values: {{count: count()}}}}"
        );
        let steps = String::from_iter(steps);
        fs::write(
            &path,
            format!(
                "components:\n  {source}\n{steps}  {counts}\n  out: {{use: stdout, from: counts}}"
            ),
        )?;
        let script = format!("--set=bolts={bolts} --set=input=");
        let programs: [Program<'_>; 2] = [
            ("YAML", &|it| run(&path, "", "--set INPUT=", it)),
            ("Python", &|it| run("bench/python/chain.py".as_ref(), "", &script, it)),
        ];
        time(shape, &|word| format!(r#"{{{rest}"n":0,"word":"{word}"}}"#), &programs)?;
    }
    Ok(fs::remove_dir_all(folder)?)
}
