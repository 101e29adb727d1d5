//! The word count's input, and its answer.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::measure::Run;

pub const LINES: usize = 1_000_000;
pub const WORDS_PER_LINE: usize = 10;
const VOCABULARY: usize = 450_000;

/// Lines of words of 2 to 12 letters, drawn by Zipf's law. It is the same each time.
pub struct Corpus {
    pub path: PathBuf,
    text: String,
}

/// The numbers that every engine reports.
#[derive(Debug, PartialEq)]
struct Digest {
    distinct: u64,
    words: u64,
    /// The wrapping sum of each word's FNV-1a hash times its count.
    checksum: u64,
}

impl Corpus {
    pub fn write(path: PathBuf) -> Result<Self> {
        let (mut random, mut seen) = (fastrand::Rng::with_seed(1), HashSet::new());
        let word = || (0..random.usize(2..=12)).map(|_| random.lowercase()).collect::<String>();
        let distinct = std::iter::repeat_with(word).filter(|word| seen.insert(word.clone()));
        let vocabulary: Vec<_> = distinct.take(VOCABULARY).collect();
        let bounds = (1..=VOCABULARY).scan(0.0, |sum, rank| {
            *sum += 1.0 / rank as f64;
            Some(*sum)
        });
        let (bounds, mut text) = (Vec::from_iter(bounds), String::new());
        for count in 1..=LINES * WORDS_PER_LINE {
            let drawn = random.f64() * bounds[VOCABULARY - 1];
            text += &vocabulary[bounds.partition_point(|&bound| bound < drawn)];
            text.push(if count % WORDS_PER_LINE == 0 { '\n' } else { ' ' });
        }
        std::fs::write(&path, &text)?;
        Ok(Self { path, text })
    }

    /// Checks the answer that a run over this many lines gave.
    pub fn check(&self, run: &Run, lines: usize) -> Result<()> {
        let (distinct, words, checksum) =
            (run.number("distinct")?, run.number("words")?, run.number("checksum")?);
        let (found, right) = (Digest { distinct, words, checksum }, self.digest(lines));
        ensure!(found == right, "it gave {found:?}, and the answer is {right:?}");
        Ok(())
    }

    /// The right answer for this many lines, going round the corpus.
    fn digest(&self, lines: usize) -> Digest {
        let mut counts = HashMap::<_, u64>::new();
        for (number, line) in self.text.lines().take(lines).enumerate() {
            let rounds = (lines - number).div_ceil(LINES) as u64;
            line.split(' ').for_each(|word| *counts.entry(word).or_default() += rounds);
        }
        let terms = counts.iter().map(|(it, n)| crate::yaml::hash(it).wrapping_mul(*n));
        let checksum = terms.fold(0, u64::wrapping_add);
        Digest { distinct: counts.len() as u64, words: counts.values().sum(), checksum }
    }
}
