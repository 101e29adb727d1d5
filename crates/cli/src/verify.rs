//! `ardea verify`: a job runs cleanly and then under faults, and its sinks must get the same.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use ardea_cluster::{Client, Manner, Namespace, Started};
use ardea_master::{State, Status, Update};
use ardea_plan::{Kind, LogicalPlan, Problem, Problems};
use ardea_runtime::{Description, Program};

use crate::topology::{Loaded, Purpose, Topology};
use crate::{Start, leftovers, print, say};

/// The most faults in a run.
const FAULTS: u32 = 20;
/// A quicker job is slowed down to this, so that faults find it at work.
const SHORTEST: Duration = Duration::from_secs(3);
/// The most differences that are shown for a sink.
const SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Verify {
    #[command(flatten)]
    topology: Topology,
    /// Choose the same faults as the run that printed this
    #[arg(long)]
    seed: Option<u32>,
}

/// Why a job can't be verified.
fn obstacles(plan: &LogicalPlan) -> Vec<Problem> {
    let endless = plan.components.iter().filter(|it| it.kind == Kind::Source && !it.bounded);
    let mut all = Vec::from_iter(endless.map(|it| {
        let cure = "give it a file, a `count` or `follow: false`";
        it.place.problem(format!("`{}` never ends, so two runs can't be compared; {cure}", it.name))
    }));
    if !plan.is_checkpointed() {
        let guarantee = plan.guarantee().name();
        let words =
            format!("it is {guarantee}, so faults may change its output; make it exactly-once");
        all.push(plan.place.problem(words));
    } else if plan.components.iter().all(|it| it.kind != Kind::Sink) {
        all.push(plan.place.problem("it has no sink, so there is no output to compare"));
    }
    all
}

/// Runs a job to its end, with its sinks captured under `folder`, and leaves nothing else.
fn play(
    (description, program): (&mut Description, &Program),
    folder: &Path,
    disturb: impl FnOnce(&mut Client, &LogicalPlan) -> Result<()>,
) -> Result<Status> {
    description.plan.settings.capture = Some(folder.to_owned());
    let (namespace, start) = (
        Namespace::find("local").map_err(Problems::from)?,
        Start { fresh: true, ..Start::default() },
    );
    ensure!(
        namespace.is_local(),
        "`verify` is for this machine, and the cluster `local` is another"
    );
    let Started { mut client, leash: _leash, .. } = crate::topology::start(
        &namespace,
        description,
        program.clone(),
        (Manner::Foreground, &start),
    )?;
    let watched = disturb(&mut client, &description.plan)
        .and_then(|()| client.watch(None, Duration::MAX, |_| false));
    let purged = leftovers::purge(&namespace, &description.plan.name);
    let status = watched?.status;
    purged?;
    match status.error() {
        Some(cause) => bail!("{cause}"),
        None if status.state != State::Finished => bail!("it was stopped before its end"),
        None => Ok(status),
    }
}

struct Faults {
    random: fastrand::Rng,
    kills: u32,
    rescales: u32,
}

impl Faults {
    /// Strikes some time after each of a run's commits, with at most `pause` between two faults.
    fn strike(&mut self, client: &mut Client, plan: &LogicalPlan, pause: Duration) -> Result<()> {
        let mut status = Status::default();
        for turn in 0..FAULTS {
            let (since, due) =
                (status.checkpoints, Instant::now() + pause.mul_f64(self.random.f64()));
            let is_due = |it: &Status| it.checkpoints > since && Instant::now() > due;
            status = client.watch(None, Duration::MAX, is_due)?.status;
            if status.outcome.is_some() {
                break;
            } else if turn % 3 == 1 {
                self.rescales += u32::from(self.rescale(client, plan));
            } else if let Some(pid) = self.random.choice(&status.instances).and_then(|it| it.pid) {
                ardea_linux::process::kill(pid);
                self.kills += 1;
            }
        }
        Ok(())
    }

    /// Resizes the first that allows it, of the components in a random order.
    fn rescale(&mut self, client: &mut Client, plan: &LogicalPlan) -> bool {
        let mut all = Vec::from_iter(plan.components.iter().filter(|it| !it.has_unkeyed_state()));
        self.random.shuffle(&mut all);
        all.into_iter().any(|it| {
            let id = self.random.u64(..);
            let sizes = vec![(it.name.clone(), self.random.usize(1..it.parallelism + 3))];
            let update = Update::rescale(id, sizes, Duration::from_secs(60));
            client.preview(&update).is_ok_and(|it| it.refusal.is_none() && !it.changes.is_empty())
                && client.update(update, |_| ()).is_ok()
        })
    }
}

/// How often each row is in each of two folders.
fn tally(folders: [&Path; 2]) -> Result<BTreeMap<String, [u64; 2]>> {
    let mut rows = BTreeMap::<_, [u64; 2]>::new();
    for (run, folder) in folders.into_iter().enumerate().filter(|it| it.1.exists()) {
        for file in fs::read_dir(folder)? {
            for row in BufReader::new(File::open(file?.path())?).lines() {
                rows.entry(row?).or_default()[run] += 1;
            }
        }
    }
    Ok(rows)
}

/// Prints how a sink's rows differ, and says whether they don't.
fn compare(sink: &str, [clean, faulty]: [&Path; 2]) -> Result<bool> {
    let rows = tally([&clean.join(sink), &faulty.join(sink)])?;
    let total: u64 = rows.values().map(|it| it[0]).sum();
    let others = Vec::from_iter(rows.iter().filter(|(_, [clean, faulty])| clean != faulty));
    match others.len() {
        0 => print(format!("{sink}: the same {total} rows"))?,
        count => print(format!("{sink}: {count} rows differ, and the clean run has {total}"))?,
    }
    for (row, [clean, faulty]) in others.iter().take(SHOWN) {
        print(format!("  {clean} clean, {faulty} under faults: {row:.300}"))?;
    }
    Ok(others.is_empty())
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let Loaded { mut description, program, scratch, .. } = self.topology.load(Purpose::Run)?;
        Problems::check(obstacles(&description.plan))?;
        let name = description.plan.name.clone();
        description.plan.name = format!("verify-{name:.50}");
        let ([clean, faulty], started) =
            (["clean", "faulty"].map(|it| scratch.path().join(it)), Instant::now());
        let status = play((&mut description, &program), &clean, |_, _| Ok(()))?;
        say(&format!("{name} ran cleanly in {:.2} s", started.elapsed().as_secs_f64()));

        let (span, LogicalPlan { settings, components, .. }) =
            (started.elapsed().max(SHORTEST), &mut description.plan);
        let pause = 2 * span / FAULTS;
        settings.checkpoint_interval = settings.checkpoint_interval.min(pause / 4);
        settings.retries = settings.retries.saturating_add(FAULTS);
        for (source, (_, counts)) in components.iter_mut().zip(&status.components) {
            if source.kind == Kind::Source && span == SHORTEST {
                source.rate = Some(counts.received.max(1) as f64 / span.as_secs_f64());
            }
        }
        let seed = self.seed.unwrap_or_else(|| fastrand::u32(..));
        let mut faults =
            Faults { random: fastrand::Rng::with_seed(seed.into()), kills: 0, rescales: 0 };
        let played =
            play((&mut description, &program), &faulty, |it, plan| faults.strike(it, plan, pause));
        let Faults { kills, rescales, .. } = faults;
        say(&format!(
            "it ran again from `--seed {seed}`, with kills: {kills}, rescales: {rescales}"
        ));
        played?;

        let mut is_same = true;
        for sink in description.plan.components.iter().filter(|it| it.kind == Kind::Sink) {
            is_same &= compare(&sink.name, [&clean, &faulty])?;
        }
        ensure!(
            is_same,
            "its output depends on more than its input; look for state outside the engine's, the clock, chance, or the order of arrival"
        );
        ensure!(kills > 0, "it ended before any kill, which shows nothing; give it more input");
        Ok(())
    }
}
