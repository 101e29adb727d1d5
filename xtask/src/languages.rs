//! Python beside Bytewax, and C++ beside Rust. Each reads files and prints JSON lines, and its time includes its start.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::bench::{Options, Results, word_rates};
use crate::corpus::{Corpus, LINES};
use crate::engines::{ardea_run, home};
use crate::measure::measure;
use crate::{clicks, command, execute, sdk, target, yaml};

/// Its name, the millions of items that it takes about a second for, and its command for a folder.
type Program<'a> = (&'a str, f64, &'a dyn Fn(&Path) -> Command);

fn wordcount(
    programs: &[Program<'_>],
    corpus: &Corpus,
    options: &Options,
    results: &mut Results,
) -> Result<()> {
    for (name, pace, command) in (0..options.runs).flat_map(|_| programs) {
        let copies =
            ((pace * f64::from(options.seconds) / 10.0).ceil() as usize).next_multiple_of(2);
        let run = yaml::digest(measure(&mut command(&yaml::links(corpus, copies)?))?)?;
        corpus.check(&run, copies * LINES).context(name.to_string())?;
        results.add(&format!("word count: {name}"), &word_rates(&run, copies * LINES));
    }
    Ok(())
}

pub fn cpp(corpus: &Corpus, options: &Options, results: &mut Results) -> Result<()> {
    sdk::build(true)?;
    let run = |program: std::path::PathBuf| {
        move |folder: &Path| {
            let mut command = ardea_run(&program);
            command.args(["--parallelism=lines=2", "--"]).arg(folder);
            command
        }
    };
    let (cpp, rust) = (
        sdk::folder(true)?.join("cpp/examples/wordcount"),
        target().join("release/examples/wordcount"),
    );
    wordcount(&[("C++", 40.0, &run(cpp)), ("Rust", 40.0, &run(rust))], corpus, options, results)
}

pub fn python(corpus: &Corpus, options: &Options, results: &mut Results) -> Result<()> {
    sdk::build(true)?;
    let (python, peer) = (sdk::folder(true)?.join("python/bin/python"), target().join("bytewax"));
    if !options.alone {
        // Bytewax has no build for a later Python.
        execute(command("python3.12 -m venv").arg(&peer))?;
        execute(Command::new(peer.join("bin/pip")).args([
            "install",
            "-q",
            "bytewax==0.21.1",
            "orjson",
        ]))?;
    }
    let ardea = |script: &'static str| {
        let python = &python;
        move |folder: &Path| {
            let mut command = Command::new(python);
            command.args(script.split(' ')).arg(folder).env("ARDEA_HOME", home());
            command
        }
    };
    let bytewax = |flow: &'static str, processes: &'static str| {
        let python = peer.join("bin/python");
        move |folder: &Path| {
            let mut command = Command::new(&python);
            command.args(["-B", "bench/python/on_bytewax.py", flow, processes]).arg(folder);
            command
        }
    };
    let programs: [Program<'_>; 4] = [
        ("Python", 12.0, &ardea("examples/python/wordcount.py")),
        ("Python, with a bolt that counts", 3.0, &ardea("bench/python/on_ardea.py bolt")),
        ("Bytewax, two processes", 0.8, &bytewax("wordcount", "2")),
        ("Bytewax, one process", 0.6, &bytewax("wordcount", "1")),
    ];
    wordcount(&programs[..if options.alone { 2 } else { 4 }], corpus, options, results)?;
    let programs: [Program<'_>; 3] = [
        ("Python", 1.0, &ardea("bench/python/on_ardea.py aggregate")),
        ("Python, with a fold", 0.6, &ardea("bench/python/on_ardea.py fold")),
        ("Bytewax, two processes", 0.1, &bytewax("clicks", "2")),
    ];
    let folder = std::path::absolute(target().join("clicks"))?;
    for (name, pace, command) in
        (0..options.runs).flat_map(|_| &programs[..if options.alone { 2 } else { 3 }])
    {
        let events = (pace * 1e6) as u64 * u64::from(options.seconds);
        let (expected, run) =
            (clicks::write(&folder, events, false)?, measure(&mut command(&folder))?);
        clicks::check(&run.stdout, &expected).context(name.to_string())?;
        results.add(&format!("clicks: {name}"), &clicks::values(&run, events));
    }
    Ok(std::fs::remove_dir_all(folder)?)
}
