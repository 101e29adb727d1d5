//! Word count on Renoir: `renoir-peer wordcount CORPUS LINES [batch=N]`.
//!
//! It splits lines with Ardea's own function, so that only the engines differ.

#[path = "../../../crates/operators/src/words.rs"]
mod words;

use std::error::Error;
use std::time::Instant;

use compact_str::CompactString;
use renoir::{BatchMode, RuntimeConfig, StreamContext};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const CORES: u64 = 2;

fn cpu_seconds() -> f64 {
    let mut cpu = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `cpu` is valid for writes.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut cpu) };
    cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9
}

fn fnv1a(word: &str) -> u64 {
    word.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    const USAGE: &str = "usage: renoir-peer wordcount CORPUS LINES [batch=N]";
    let args: Vec<String> = std::env::args().skip(1).collect();
    let (path, lines, batch) = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["wordcount", path, lines] => (path, lines, "4096"),
        ["wordcount", path, lines, last] => {
            (path, lines, last.strip_prefix("batch=").ok_or(USAGE)?)
        }
        _ => return Err(USAGE.into()),
    };
    let lines: usize = lines.parse()?;
    let corpus: &[&str] = Vec::from_iter(std::fs::read_to_string(path)?.leak().lines()).leak();

    let context = StreamContext::new(RuntimeConfig::local(CORES)?);
    let counts = context
        .stream_par_iter(move |index, replicas| {
            let share = (index as usize..lines).step_by(replicas as usize);
            share.map(move |line| corpus[line % corpus.len()])
        })
        .batch_mode(BatchMode::Fixed(batch.parse()?))
        .flat_map(|line| words::words(line).map(CompactString::new))
        .group_by_count(CompactString::clone)
        .collect_vec();
    let (start, cpu_before) = (Instant::now(), cpu_seconds());
    context.execute_blocking();
    let (seconds, cpu) = (start.elapsed().as_secs_f64(), cpu_seconds() - cpu_before);

    let counts = counts.get().ok_or("the job gave no result")?;
    let (distinct, words) = (counts.len(), counts.iter().map(|it| it.1).sum::<usize>());
    let terms = counts.iter().map(|(word, count)| fnv1a(word).wrapping_mul(*count as u64));
    let checksum = terms.fold(0, u64::wrapping_add);
    println!(
        r#"{{"seconds": {seconds:.6}, "cpu_seconds": {cpu:.6}, "distinct": {distinct}, "words": {words}, "checksum": "{checksum}"}}"#
    );
    Ok(())
}
