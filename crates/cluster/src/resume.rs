//! Whether a run resumes its name's job or begins a new one, and what has changed since.

use anyhow::Result;
use ardea_master::{Definition, Manifest, Outcome};
use ardea_plan::LogicalPlan;
use ardea_runtime::clock;

use crate::checkpoints::{Checkpoints, PLANS, seal};
use crate::registry::Registration;
use crate::{Origin, mistake};

/// How many changes a refusal lists.
const SHOWN: usize = 10;

/// What the user has said to do with an interrupted job.
#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    /// Resume it, unless it has changed.
    Unchanged,
    /// Resume it anyway.
    Resume,
    /// Discard it.
    Fresh,
}

/// The manifest for a run to begin with, and if that resumes a job, what has changed. Nothing is stored.
fn decide(
    store: &Checkpoints,
    mut old: Manifest,
    earlier: Option<&Registration>,
    plan: &LogicalPlan,
    choice: Choice,
) -> Result<(Manifest, Option<Vec<String>>)> {
    let fresh =
        Manifest { job: Manifest::job_name(clock()), epoch: old.epoch, ..Manifest::default() };
    let earlier =
        earlier.filter(|it| old.plan.split('.').next() == Some(&it.run) || old.plan.is_empty());
    let is_over = match earlier.and_then(|it| it.status.outcome.as_ref()) {
        Some(Outcome::Finished) => true,
        // The state of a job with no end couldn't be made again.
        Some(Outcome::OutputClosed) if choice != Choice::Resume => {
            (0..plan.components.len()).all(|it| plan.is_bounded(it))
        }
        _ => old.checkpoints > 0 && old.is_finished(),
    };
    if choice == Choice::Fresh || is_over {
        return Ok((fresh, None));
    }
    let advice = "put it back to resume the job, or discard the job with `--fresh`";
    let is_whole = earlier.is_none_or(|it| it.status.checkpoints <= old.checkpoints);
    anyhow::ensure!(is_whole, "the newest manifest is missing from `{}`; {advice}", store.place);
    if old.plan.is_empty() {
        return Ok((fresh, None));
    }
    let definition: Definition =
        store.read(PLANS, &old.plan)?.map_err(|it| anyhow::anyhow!("{it:#}; {advice}"))?;
    earlier.inspect(|it| definition.catch_up(&mut old, &it.record));
    if old.components.values().all(|it| it.instances.is_empty()) {
        return Ok((Manifest { job: old.job, ..fresh }, None));
    }
    let mut changes =
        Vec::from_iter(definition.adapt(&mut old, plan).into_iter().map(|it| it.text));
    let more = changes.drain(changes.len().min(SHOWN)..).count();
    changes.extend((more > 0).then(|| format!("and {more} more")));
    if changes.is_empty() || choice == Choice::Resume {
        return Ok((old, Some(changes)));
    }
    let message = format!(
        "it was interrupted, and has changed since:\n  {}\nadd `--resume` to go on from where it was anyway, or \
         `--fresh` to discard its state and start again",
        changes.join("\n  ")
    );
    Err(mistake(&plan.name, message))
}

/// Stores the manifest that a new run begins with, if `check` finds no fault with its job. If that
/// resumes a job, it says what has changed.
pub(crate) fn begin(
    store: &Checkpoints,
    (run, earlier): (&str, Option<&Registration>),
    plan: &LogicalPlan,
    (choice, origin): (Choice, Option<&Origin>),
    check: &dyn Fn(&str) -> Result<()>,
) -> Result<Option<Vec<String>>> {
    let (number, old) = store.latest()?;
    let is_lost = old.is_err();
    let old = match old {
        Err(_) if choice == Choice::Fresh => Manifest::default(),
        old => old.map_err(|it| {
            anyhow::anyhow!(
                "{it:#}; put it right to resume the job, or discard the job with `--fresh`"
            )
        })?,
    };
    let choice = if origin.is_some() && choice != Choice::Fresh { Choice::Resume } else { choice };
    let (mut manifest, resumes) = decide(store, old, earlier, plan, choice)?;
    if origin.is_some() && resumes.is_some() {
        let message =
            "it has an interrupted job; discard that with `--fresh`, or choose another `--name`";
        return Err(mistake(&plan.name, message.to_owned()));
    }
    let files = origin.map(|it| it.fill(&mut manifest, plan)).transpose()?;
    check(&manifest.job)?;
    // A savepoint's files may have the names of an earlier job's.
    if is_lost || number == 0 || files.is_some() {
        store.purge()?;
    }
    files.map(|it| store.adopt(it.path())).transpose()?;
    (manifest.plan, manifest.stage) = (run.to_owned(), 0);
    store.create(PLANS, run, &seal(&Definition::of(plan))?)?;
    anyhow::ensure!(
        store.commit(number + 1, &seal(&manifest)?)?,
        "`{}` is in use by another job",
        store.place
    );
    store.keep_plan(run).map(|()| resumes)
}
