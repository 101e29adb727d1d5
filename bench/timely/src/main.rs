//! Word count on Timely Dataflow: `timely-peer wordcount CORPUS LINES [key=value ...]`.

use std::cell::RefCell;
use std::error::Error;
use std::rc::Rc;
use std::sync::Barrier;
use std::time::Instant;

use hashbrown::HashTable;
use serde::{Deserialize, Serialize};
use timely::container::{ContainerBuilder, LengthPreservingContainerBuilder, PushInto};
use timely::dataflow::InputHandle;
use timely::dataflow::channels::pact::ExchangeCore;
use timely::dataflow::operators::{Operator, Probe};
use timely::worker::Worker;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const WORKERS: usize = 2;
const INLINE: usize = 16;

/// A zero-padded inline string.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Word([u64; 2]);

impl Word {
    /// `word` is a slice of `text`, whose padding lets one load and a mask replace a `memcpy`.
    fn within(text: &str, word: &str) -> Self {
        assert!(word.len() <= INLINE, "a word is longer than {INLINE} bytes");
        let start = word.as_ptr().addr() - text.as_ptr().addr();
        let bytes = text.as_bytes()[start..].first_chunk().expect("the text is padded");
        let bits = u128::from_le_bytes(*bytes) & (u128::MAX >> (8 * (INLINE - word.len())));
        Self([bits as u64, (bits >> 64) as u64])
    }

    /// One folded multiplication.
    fn hash(&self) -> u64 {
        let [low, high] = self.0;
        let wide =
            u128::from(low ^ 0x243f_6a88_85a3_08d3) * u128::from(high ^ 0x9e37_79b9_7f4a_7c15);
        wide as u64 ^ (wide >> 64) as u64
    }

    fn fnv1a(&self) -> u64 {
        let bytes = self.0.into_iter().flat_map(u64::to_le_bytes).take_while(|&byte| byte != 0);
        bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        })
    }
}

/// Builds containers of `N` words. The stock builder is fixed at 8 KB and does more per record.
#[derive(Default)]
struct Batcher<const N: usize> {
    open: Vec<Word>,
    sent: Vec<Word>,
}

impl<const N: usize> PushInto<Word> for Batcher<N> {
    #[inline]
    fn push_into(&mut self, word: Word) {
        self.open.push(word);
    }
}

impl<const N: usize> ContainerBuilder for Batcher<N> {
    type Container = Vec<Word>;

    #[inline]
    fn extract(&mut self) -> Option<&mut Vec<Word>> {
        if self.open.len() < N { None } else { self.finish() }
    }

    fn finish(&mut self) -> Option<&mut Vec<Word>> {
        if self.open.is_empty() {
            return None;
        }
        std::mem::swap(&mut self.open, &mut self.sent);
        self.open.clear();
        self.open.reserve(N);
        Some(&mut self.sent)
    }
}

impl<const N: usize> LengthPreservingContainerBuilder for Batcher<N> {}

struct Job {
    text: &'static str,
    corpus: Vec<&'static str>,
    lines: usize,
    /// Lines that a worker emits in an epoch.
    epoch: usize,
    /// Epochs that a worker may run ahead of the probe.
    lag: usize,
    ready: Barrier,
}

struct Outcome {
    start: (Instant, f64),
    end: (Instant, f64),
    counts: HashTable<(Word, u64)>,
}

/// The wall clock and the process's CPU seconds.
fn clocks() -> (Instant, f64) {
    let mut cpu = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `cpu` is valid for writes.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut cpu) };
    (Instant::now(), cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9)
}

fn count<const N: usize>(worker: &mut Worker, job: &Job) -> Outcome {
    let counts = Rc::new(RefCell::new(HashTable::<(Word, u64)>::new()));
    let mut input = InputHandle::<usize, Batcher<N>>::new_with_builder();
    let probe = worker.dataflow(|scope| {
        let counts = Rc::clone(&counts);
        // The table indexes by the hash's low bits and tags by its top ones, so route by others.
        let by_word = ExchangeCore::<Batcher<N>, _>::new_core(|word: &Word| word.hash() >> 40);
        let counted =
            input.to_stream(scope).unary::<Batcher<N>, _, _, _>(by_word, "Count", |_, _| {
                move |input, _| {
                    let mut counts = counts.borrow_mut();
                    input.for_each(|_, words| {
                        for word in words.drain(..) {
                            let hash = word.hash();
                            match counts.find_mut(hash, |entry| entry.0 == word) {
                                Some(entry) => entry.1 += 1,
                                None => drop(
                                    counts.insert_unique(hash, (word, 1), |entry| entry.0.hash()),
                                ),
                            }
                        }
                    });
                }
            });
        counted.probe().0
    });

    job.ready.wait();
    let start = clocks();
    let mut left = job.epoch;
    for line in (worker.index()..job.lines).step_by(WORKERS) {
        for word in job.corpus[line % job.corpus.len()].split_ascii_whitespace() {
            input.send(Word::within(job.text, word));
        }
        left -= 1;
        if left == 0 {
            left = job.epoch;
            let next = input.time() + 1;
            input.advance_to(next);
            worker.step();
            worker.step_while(|| probe.less_than(&next.saturating_sub(job.lag)));
        }
    }
    input.close();
    worker.step_while(|| !probe.done());
    Outcome { start, end: clocks(), counts: counts.take() }
}

fn main() -> Result<(), Box<dyn Error>> {
    const USAGE: &str = "usage: timely-peer wordcount CORPUS LINES [batch=N] [epoch=N] [lag=N]";
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let ["wordcount", path, lines, settings @ ..] = &args[..] else { return Err(USAGE.into()) };
    let (mut batch, mut epoch, mut lag) = (2048, 4096, 4);
    for setting in settings {
        match setting.split_once('=') {
            Some(("batch", value)) => batch = value.parse()?,
            Some(("epoch", value)) => epoch = value.parse::<std::num::NonZeroUsize>()?.get(),
            Some(("lag", value)) => lag = value.parse()?,
            _ => return Err(USAGE.into()),
        }
    }
    let count = match batch {
        512 => count::<512>,
        2048 => count::<2048>,
        8192 => count::<8192>,
        _ => return Err("batch must be 512, 2048 or 8192".into()),
    };

    let text = (std::fs::read_to_string(path)? + &" ".repeat(INLINE)).leak();
    let corpus = text[..text.len() - INLINE].lines().collect();
    let job = Job { text, corpus, lines: lines.parse()?, epoch, lag, ready: Barrier::new(WORKERS) };
    let workers =
        timely::execute(timely::Config::process(WORKERS), move |worker| count(worker, &job))?;
    let outcomes = workers.join().into_iter().collect::<Result<Vec<_>, _>>()?;

    let start = outcomes.iter().map(|o| o.start).min_by_key(|at| at.0).expect("a worker ran");
    let end = outcomes.iter().map(|o| o.end).max_by_key(|at| at.0).expect("a worker ran");
    let (seconds, cpu) = ((end.0 - start.0).as_secs_f64(), end.1 - start.1);
    let (mut distinct, mut words, mut checksum) = (0u64, 0u64, 0u64);
    for (word, count) in outcomes.iter().flat_map(|outcome| &outcome.counts) {
        distinct += 1;
        words += count;
        checksum = checksum.wrapping_add(count.wrapping_mul(word.fnv1a()));
    }
    println!(
        r#"{{"seconds": {seconds:.6}, "cpu_seconds": {cpu:.6}, "distinct": {distinct}, "words": {words}, "checksum": "{checksum}"}}"#
    );
    Ok(())
}
