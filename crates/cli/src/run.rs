//! `ardea run`.

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use ardea_runtime::{Hosting, Job, Outcome, Update};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::progress::{Progress, summarize};
use crate::say;
use crate::topology::{Topology, own_program};

const INTERRUPTED: u8 = 130;

pub fn run(topology: &Topology, verbose: bool) -> Result<ExitCode> {
    let (plan, instances) = topology.load()?;
    let (name, progress) = (plan.name.clone(), Progress::new(&plan));
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let stream_manager = own_program("stream-manager");
    let mut job = Job::start(plan, Hosting::Processes { stream_manager, instances })?;
    let stopper = job.stopper();
    std::thread::spawn(move || {
        let mut signals = signals.forever();
        signals.next();
        stopper.stop();
        signals.next();
        // The stream manager sees this process go, and kills everything.
        std::process::exit(INTERRUPTED.into());
    });
    let started = |label: &str, pid| {
        if verbose {
            progress.say(&format!("started {label} as process {pid}"));
        }
    };
    job.stream_manager().into_iter().for_each(|pid| started("the stream manager", pid));
    let outcome = loop {
        match job.next_update() {
            Update::Started(label, pid) => started(&label, pid),
            Update::Notice(notice) => progress.say(&notice),
            Update::Counted => progress.show(job.summary()),
            Update::Ended(outcome) => break outcome,
        }
    };
    drop(progress);
    let (verb, status) = match outcome {
        Outcome::Finished => ("finished in", Ok(ExitCode::SUCCESS)),
        Outcome::Stopped => ("stopped after", Ok(INTERRUPTED.into())),
        Outcome::OutputClosed => return Ok(ExitCode::SUCCESS),
        Outcome::Failed(cause) => ("failed after", Err(anyhow!(cause))),
    };
    say(&format!("{name} {verb} {}", summarize(job.summary())));
    status
}
