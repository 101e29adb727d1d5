//! Word count on Timely Dataflow: `timely-peer WORKLOAD CORPUS LINES [key=value ...]`.
//!
//! Both programs split lines with Ardea's own function, so that only the engines differ.

mod general;
mod specialised;
#[path = "../../../crates/operators/src/words.rs"]
mod words;

use std::error::Error;
use std::sync::Barrier;
use std::time::Instant;

use timely::Container;
use timely::container::ContainerBuilder;
use timely::dataflow::{InputHandle, ProbeHandle};
use timely::worker::Worker;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const WORKERS: usize = 2;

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

/// The wall clock and the process's CPU seconds.
type Clocks = (Instant, f64);

/// The clocks at a worker's start and end, and the FNV-1a hash and the count of each of its words.
type Outcome = ([Clocks; 2], Vec<(u64, u64)>);

fn clocks() -> Clocks {
    let mut cpu = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `cpu` is valid for writes.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut cpu) };
    (Instant::now(), cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9)
}

fn fnv1a(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

impl Job {
    /// Sends this worker's share of the words, and waits until all are counted.
    fn feed<B: ContainerBuilder<Container: Container + Clone> + 'static>(
        &self,
        worker: &mut Worker,
        (mut input, probe): (InputHandle<usize, B>, ProbeHandle<usize>),
        send: impl Fn(&mut InputHandle<usize, B>, &str),
    ) -> [Clocks; 2] {
        self.ready.wait();
        let (start, mut left) = (clocks(), self.epoch);
        for line in (worker.index()..self.lines).step_by(WORKERS) {
            for word in words::words(self.corpus[line % self.corpus.len()]) {
                send(&mut input, word);
            }
            left -= 1;
            if left == 0 {
                left = self.epoch;
                let next = input.time() + 1;
                input.advance_to(next);
                worker.step();
                worker.step_while(|| probe.less_than(&next.saturating_sub(self.lag)));
            }
        }
        input.close();
        worker.step_while(|| !probe.done());
        [start, clocks()]
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    const USAGE: &str =
        "usage: timely-peer wordcount|specialised CORPUS LINES [batch=N] [epoch=N] [lag=N]";
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let [workload, path, lines, settings @ ..] = &args[..] else { return Err(USAGE.into()) };
    let (mut batch, mut epoch, mut lag) = (2048, 4096, 4);
    for setting in settings {
        match setting.split_once('=') {
            Some(("batch", value)) => batch = value.parse()?,
            Some(("epoch", value)) => epoch = value.parse::<std::num::NonZeroUsize>()?.get(),
            Some(("lag", value)) => lag = value.parse()?,
            _ => return Err(USAGE.into()),
        }
    }
    let count = match (*workload, batch) {
        ("wordcount", _) => general::count,
        ("specialised", 512) => specialised::count::<512>,
        ("specialised", 2048) => specialised::count::<2048>,
        ("specialised", 8192) => specialised::count::<8192>,
        _ => return Err(format!("{USAGE}; batch is 512, 2048 or 8192").into()),
    };

    let text = (std::fs::read_to_string(path)? + &" ".repeat(specialised::INLINE)).leak();
    let corpus = text[..text.len() - specialised::INLINE].lines().collect();
    let job = Job { text, corpus, lines: lines.parse()?, epoch, lag, ready: Barrier::new(WORKERS) };
    let workers =
        timely::execute(timely::Config::process(WORKERS), move |worker| count(worker, &job))?;
    let outcomes = workers.join().into_iter().collect::<Result<Vec<_>, _>>()?;

    let start = outcomes.iter().map(|it| it.0[0]).min_by_key(|at| at.0).expect("a worker ran");
    let end = outcomes.iter().map(|it| it.0[1]).max_by_key(|at| at.0).expect("a worker ran");
    let (seconds, cpu) = ((end.0 - start.0).as_secs_f64(), end.1 - start.1);
    let (mut distinct, mut words, mut checksum) = (0u64, 0u64, 0u64);
    for (hash, count) in outcomes.iter().flat_map(|outcome| &outcome.1) {
        distinct += 1;
        words += count;
        checksum = checksum.wrapping_add(count.wrapping_mul(*hash));
    }
    println!(
        r#"{{"seconds": {seconds:.6}, "cpu_seconds": {cpu:.6}, "distinct": {distinct}, "words": {words}, "checksum": "{checksum}"}}"#
    );
    Ok(())
}
