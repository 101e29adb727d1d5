//! `ardea run`: a submit to the local scheduler, kept in the foreground.

use std::collections::HashSet;
use std::fs::File;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use ardea_cluster::{Logs, Manner, Namespace, Started};
use ardea_linux::process;
use ardea_master::{Command, Outcome, State, Status};
use ardea_plan::{Place, Problems};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::progress::Progress;
use crate::report::{Notices, counts};
use crate::topology::{Loaded, Purpose, Topology};
use crate::{Start, say};

const INTERRUPTED: u8 = 130;

pub fn run(
    topology: &Topology,
    namespace: &Namespace,
    start: &Start,
    verbose: bool,
) -> Result<ExitCode> {
    if !namespace.is_local() {
        let mistake = "`run` is for this machine; use `ardea submit`, and then `ardea logs -f`";
        return Err(Problems::from(Place::named(namespace.to_string()).problem(mistake)).into());
    }
    let Loaded { description, program, mut main, scratch: _scratch } =
        topology.load(Purpose::Run)?;
    let started = Instant::now();
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    process::adopt_orphans()?;
    let mut begun =
        crate::topology::start(namespace, &description, program, (Manner::Foreground, start));
    // A Python script that was started by hand has no options but those of its call.
    if let Err(error) = &mut begun
        && let Some(Problems(problems)) = error.downcast_mut::<Problems>()
        && topology.path.extension().is_some_and(|it| it == "outline")
    {
        for problem in problems {
            let message = problem.message.replace("`--fresh`", "`run(fresh=True)`");
            problem.message = message.replace("add `--resume`", "call `run(resume=True)`");
        }
    }
    let Started { mut client, leash, .. } = begun?;
    let leash = Arc::new(Mutex::new(leash));
    let (held, take) = (leash.clone(), |it: &Mutex<Option<File>>| it.lock().ok()?.take());
    thread::spawn(move || {
        let mut signals = signals.forever();
        signals.next();
        drop(take(&held));
        signals.next();
        process::kill_descendants();
        std::process::exit(INTERRUPTED.into());
    });
    let (progress, logs) = (Progress::new(&description.plan), client.logs());
    let (mut notices, mut pids) = (Notices::default(), HashSet::new());
    let mut show = |status: &Status| {
        notices.fresh(status).for_each(|it| progress.say(&it));
        let containers =
            status.containers.iter().map(|it| (format!("container {}", it.id), it.pid));
        let instances =
            status.instances.iter().map(|it| (format!("{}[{}]", it.component, it.index), it.pid));
        for (label, pid) in containers.chain(instances).take_while(|_| verbose) {
            if let Some(pid) = pid.filter(|&pid| pids.insert((label.clone(), pid))) {
                progress.say(&format!("started {label} as process {pid}"));
            }
        }
        progress.show(status, started.elapsed());
        false
    };
    let ended = thread::scope(|scope| {
        let (_running, ended) = mpsc::channel();
        scope.spawn(|| relay(logs, &progress, ended));
        let pause = main.as_ref().filter(|it| it.is_inactive).map(|_| Command::Pause(true));
        let (mut is_released, mut has_failed) = (false, false);
        let ended = client.watch(pause, Duration::MAX, |status| {
            if let Some(main) = &mut main {
                if status.state != State::Starting && !std::mem::replace(&mut is_released, true) {
                    main.release(&namespace.to_string(), &description.plan.name);
                }
                has_failed |= main.has_failed() && take(&leash).is_some();
            }
            show(status)
        });
        let _ = client.tidy();
        // Unless a signal has ended the job, a main class has the last word.
        let is_stopped = ended.as_ref().is_ok_and(|it| it.status.outcome == Some(Outcome::Stopped));
        let is_due = is_stopped && is_released && (has_failed || take(&leash).is_some());
        let main = main.filter(|_| is_due).map(|mut it| it.wait());
        process::kill_descendants();
        (ended, main)
    });
    let (status, main) = (ended.0?.status, ended.1);
    show(&status);
    drop(progress);
    let (verb, exit) = match status.outcome.clone() {
        Some(Outcome::Finished) => ("finished in", Ok(ExitCode::SUCCESS)),
        Some(Outcome::Stopped) | None => (
            "stopped after",
            main.map_or(Ok(INTERRUPTED.into()), |it| it.map(|()| ExitCode::SUCCESS)),
        ),
        Some(Outcome::OutputClosed) => return Ok(ExitCode::SUCCESS),
        Some(Outcome::Failed(cause)) => ("failed after", Err(anyhow!(cause))),
    };
    let restarts = match status.instances.iter().map(|it| it.restarts).sum() {
        0 => String::new(),
        1 => ", with 1 restart".to_owned(),
        restarts => format!(", with {restarts} restarts"),
    };
    say(&format!(
        "{} {verb} {:.2} s{restarts}\n{}",
        description.plan.name,
        started.elapsed().as_secs_f64(),
        counts(&status)
    ));
    let aside: u64 = status.components.iter().map(|it| it.1.late + it.1.bad).sum();
    if aside > 0 && description.plan.is_checkpointed() {
        let records =
            if aside == 1 { "1 record was".to_owned() } else { format!("{aside} records were") };
        say(&format!(
            "{records} set aside; `ardea dead-letters {}` shows which and why",
            description.plan.name
        ));
    }
    exit
}

/// Shows what instances write to stderr, until the channel is closed.
fn relay(mut logs: Logs, progress: &Progress, ended: mpsc::Receiver<()>) {
    let mut is_last = false;
    while !is_last {
        is_last = ended.recv_timeout(Duration::from_millis(200)) != Err(RecvTimeoutError::Timeout);
        let is_instance = |name: &str| name.contains(['[', '.']);
        let _ = logs.read(is_instance, is_last, |_, line| {
            progress.say(&String::from_utf8_lossy(line));
            Ok(())
        });
    }
}
