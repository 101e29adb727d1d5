//! Word counts that read files, over a folder of links to the corpus.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Deserializer, Value, json};

use crate::corpus::Corpus;
use crate::engines::ardea_run;
use crate::measure::{Run, measure};
use crate::target;

pub fn links(corpus: &Corpus, copies: usize) -> Result<PathBuf> {
    let (folder, original) = (target().join("corpus-links"), corpus.path.canonicalize()?);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder)?;
    for copy in 0..copies {
        std::os::unix::fs::symlink(&original, folder.join(format!("{copy}.txt")))?;
    }
    Ok(folder.canonicalize()?)
}

pub fn wordcount(corpus: &Corpus, copies: usize) -> Result<Run> {
    let mut command = ardea_run("examples/wordcount.yaml".as_ref());
    command.arg(format!("--set=INPUT={}", links(corpus, copies)?.display()));
    command.args(["lines", "words", "counts"].map(|it| format!("--parallelism={it}=2")));
    digest(measure(&mut command)?)
}

/// FNV-1a.
pub fn hash(word: &str) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    word.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}

/// Gives a run the digest of the counts that it printed as its report.
pub fn digest(run: Run) -> Result<Run> {
    let (mut distinct, mut words, mut checksum) = (0, 0, 0u64);
    for row in Deserializer::from_slice(&run.stdout).into_iter::<Value>() {
        let row = row?;
        let (word, count) =
            if row.is_array() { (&row[0], &row[1]) } else { (&row["word"], &row["count"]) };
        let (word, count) = word.as_str().zip(count.as_u64()).context("not a count")?;
        let term = hash(word).wrapping_mul(count);
        (distinct, words, checksum) = (distinct + 1, words + count, checksum.wrapping_add(term));
    }
    Ok(Run { report: json!({"distinct": distinct, "words": words, "checksum": checksum}), ..run })
}
