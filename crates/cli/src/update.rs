//! `ardea update`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_master::{Preview, Status};
use ardea_plan::{Overrides, Place, Problems};
use serde_json::json;

use crate::report::table;
use crate::topology::{Options, Purpose, Topology};
use crate::{Named, leftovers, manage, print, say};

/// A wait that is shorter than this isn't mentioned.
const QUIET: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Update {
    #[command(flatten)]
    topology: Named,
    /// Run this .yaml or .py file, executable or jar in its place
    #[arg(long, value_name = "TOPOLOGY")]
    to: Option<PathBuf>,
    /// That jar's main class
    #[arg(requires = "to")]
    class: Option<String>,
    #[command(flatten)]
    options: Options,
    /// Let this component lose its state, or its place in its input
    #[arg(long, value_name = "COMPONENT")]
    allow_loss: Vec<String>,
    /// Give up if containers and new instances take longer than this
    #[arg(long, default_value = "2m")]
    timeout: humantime::Duration,
    /// Print what would change and move, and change nothing
    #[arg(long)]
    dry_run: bool,
}

fn describe(Preview { changes, state, moves, .. }: &Preview) -> String {
    let lines = |title: &str, all: &[String]| {
        (!all.is_empty()).then(|| {
            format!("{title}:{}", String::from_iter(all.iter().map(|it| format!("\n  {it}"))))
        })
    };
    let rows =
        state.iter().map(|(name, (fate, how))| vec![name.clone(), fate.clone(), how.clone()]);
    let state =
        (!state.is_empty()).then(|| format!("state:\n{}", table(&["component", "is", ""], rows)));
    Vec::from_iter([lines("changes", changes), state, lines("moves", moves)].into_iter().flatten())
        .join("\n")
}

impl Update {
    pub fn run(self) -> Result<()> {
        let Self { topology: named, to, class, options, allow_loss: allowed, timeout, dry_run } =
            self;
        let (name, Overrides { parallelism, containers, .. }) = (&named.name, options.overrides());
        let mistake =
            |message: &str| Err(Problems::from(Place::named(name).problem(message)).into());
        if to.is_none() && (!options.set.is_empty() || !options.arguments.is_empty()) {
            return mistake("`--set` and arguments are for a topology; name it with `--to`");
        } else if to.is_none() && parallelism.is_empty() && containers.is_none() {
            return mistake("say what to change, with `--parallelism`, `--containers` or `--to`");
        }
        let (namespace, mut client) = (named.target.namespace()?, named.client()?);
        let new = to
            .map(|path| {
                Topology { path, class, name: Some(name.clone()), crash_test: false, options }
                    .load(Purpose::Ship(false))
            })
            .transpose()?
            .map(|it| ((it.description, it.program), it.scratch));
        let (new, _scratch) = new.unzip();
        let to = new
            .as_ref()
            .map(|(it, _)| (client.name_revision(), it.plan.clone(), it.packing.clone()));
        let update = ardea_master::Update {
            id: fastrand::u64(..),
            parallelism,
            containers,
            to,
            allowed,
            patience: *timeout,
        };
        let preview = client.preview(&update)?;
        let is_idle = preview.changes.is_empty() && preview.moves.is_empty();
        let words =
            if is_idle { format!("{name} is like that already") } else { describe(&preview) };
        match (dry_run, named.json) {
            (true, true) => {
                let state = preview
                    .state
                    .iter()
                    .map(|(name, (fate, how))| (name.clone(), json!({"is": fate, "how": how})));
                let Preview { changes, moves, refusal, .. } = &preview;
                let state = serde_json::Map::from_iter(state);
                print(format!(
                    "{:#}",
                    json!({"changes": changes, "state": state, "moves": moves, "refusal": refusal})
                ))?;
            }
            (true, false) => print(words)?,
            (false, _) => say(&words),
        }
        match &preview.refusal {
            Some(refusal) => return mistake(refusal),
            None if dry_run => return Ok(()),
            None if is_idle => return manage::conclude(name, &client.status()?, named.json),
            None => {}
        }
        let job = client.job()?;
        if let Some(((description, program), (revision, ..))) = new.clone().zip(update.to.as_ref())
        {
            Problems::check(ardea_pipeline::check_outputs(&description.plan, &job))?;
            leftovers::expect(&namespace, &description.plan, &job)?;
            // The package goes when the job ends.
            let shipped = client.ship(revision, &description, program);
            shipped.or_else(|error| client.preview(&update).and(Err(error)))?;
        }
        let mut wait = (None, Instant::now(), false);
        let snapshot = client.update(update, |status: &Status| {
            match status.change.clone().and_then(|it| it.1) {
                awaited if awaited != wait.0 => wait = (awaited, Instant::now(), false),
                Some(awaited)
                    if wait.1.elapsed() > QUIET && !std::mem::replace(&mut wait.2, true) =>
                {
                    say(&format!("waiting for {awaited}"));
                }
                _ => {}
            }
        })?;
        new.map_or(Ok(()), |(it, _)| leftovers::tidy(&namespace, &it.plan, &job))?;
        manage::conclude(name, &snapshot, named.json)
    }
}
