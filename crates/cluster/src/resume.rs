//! Whether a run resumes its name's job or begins a new one, and what has changed since.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use ardea_master::{Manifest, Outcome, Saved};
use ardea_plan::{Component, LogicalPlan, Place, Problems};
use ardea_runtime::clock;
use ardea_state::Snapshot;
use serde::{Deserialize, Serialize};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use crate::checkpoints::{Checkpoints, PLANS, seal};
use crate::registry::Registration;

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

/// All of a plan that its results depend on.
#[derive(Serialize, Deserialize)]
pub(crate) struct Definition {
    guarantee: String,
    components: Vec<Defined>,
}

#[derive(Serialize, Deserialize)]
struct Defined {
    name: String,
    /// The fields in its key if it has state, and 0 for state that isn't keyed.
    key: Option<usize>,
    settings: BTreeMap<String, String>,
    /// Each one's name, and the hash of its description.
    partitions: Vec<(String, u64)>,
}

impl Definition {
    fn of(plan: &LogicalPlan) -> Self {
        let define = |it: &Component| {
            let key =
                it.inputs.first().filter(|_| it.is_keyed()).map_or(&[][..], |it| it.grouping.key());
            let from = Vec::from_iter(it.inputs.iter().map(|it| it.from.as_str())).join(", ");
            let time = it.time.as_ref().map(|it| {
                let delay = it.max_delay.map(|it| humantime::format_duration(it).to_string());
                json!({"from": it.source, "format": it.unit, "zone": it.zone, "max_delay": delay})
                    .to_string()
            });
            let common = [
                ("from", Some(from).filter(|it| !it.is_empty())),
                ("by", Some(key.join(", ")).filter(|key| it.stateful && !key.is_empty())),
                ("time", time),
                ("expire_after", it.expiry.map(|it| humantime::format_duration(it).to_string())),
            ];
            let common =
                common.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
            Defined {
                name: it.name.clone(),
                key: it.stateful.then_some(key.len()),
                settings: common.chain(it.definition.clone()).collect(),
                partitions: it
                    .partitions
                    .iter()
                    .filter(|_| !it.grows)
                    .map(|it| (it.name.clone(), xxh3_64(it.id.to_string().as_bytes())))
                    .collect(),
            }
        };
        Self {
            guarantee: plan.guarantee().name().to_owned(),
            components: plan.components.iter().map(define).collect(),
        }
    }

    /// Fits a manifest of this definition to another plan, and says what differs.
    fn adapt(&self, manifest: &mut Manifest, plan: &LogicalPlan, new: &Self) -> Vec<String> {
        let (mut changes, mut saved) = (Vec::new(), std::mem::take(&mut manifest.components));
        if self.guarantee != new.guarantee {
            changes.push(format!("the guarantee was {}, and is {}", self.guarantee, new.guarantee));
        }
        for (component, new) in plan.components.iter().zip(&new.components) {
            let mut own = saved.remove(&new.name).unwrap_or_default();
            match self.components.iter().find(|it| it.name == new.name) {
                Some(old) => old.adapt(&mut own, component, new, &mut changes),
                None => changes
                    .push(format!("`{}` is new, and wouldn't see what came before", new.name)),
            }
            manifest.components.insert(new.name.clone(), own);
        }
        for Defined { name, key, .. } in
            self.components.iter().filter(|it| plan.find(&it.name).is_none())
        {
            let loss = if key.is_some() { ", and its state would be orphaned" } else { "" };
            changes.insert(0, format!("`{name}` is gone{loss}"));
        }
        changes
    }
}

impl Defined {
    fn adapt(
        &self,
        saved: &mut Saved,
        component: &Component,
        new: &Self,
        changes: &mut Vec<String>,
    ) {
        let (name, shown) = (&self.name, |it: Option<&String>| {
            it.map_or("unset".to_owned(), |it| format!("`{it}`"))
        });
        let keys =
            std::collections::BTreeSet::from_iter(self.settings.keys().chain(new.settings.keys()));
        for (key, [old, new]) in
            keys.into_iter().map(|key| (key, [self, new].map(|it| it.settings.get(key))))
        {
            // State that was summed up in another way would give wrong results.
            let is_shaping = key == "window"
                || component.builtin.is_some() && ["by", "values"].contains(&&**key);
            let spoiled = saved.instances.iter_mut().filter(|_| is_shaping && old != new);
            let loss = match spoiled.flat_map(|it| std::mem::take(&mut it.state)).count() {
                0 => "",
                _ => ", so its state would be dropped",
            };
            changes.extend((old != new).then(|| {
                format!("`{key}` of `{name}` was {}, and is {}{loss}", shown(old), shown(new))
            }));
        }
        let kept = match (self.key == new.key, new.key) {
            (true, Some(0)) => component.parallelism,
            (true, _) => usize::MAX,
            (false, _) => 0,
        };
        // Under a global grouping, only the first instance ever has anything.
        let is_global = kept > 0
            && component.inputs.iter().all(|it| it.grouping == ardea_plan::Grouping::Global);
        let dropped = saved
            .instances
            .iter_mut()
            .skip(kept)
            .flat_map(|it| std::mem::take(&mut it.state))
            .count();
        if dropped > 0 && !is_global {
            let why = if kept > 0 { "has fewer instances and no key" } else { "has another key" };
            changes.push(format!("`{name}` {why}, so state of its would be orphaned"));
        }
        let (mut positions, mut moved) = (saved.positions(), BTreeMap::new());
        moved.extend(positions.extract_if(.., |_, it| it.of.is_some()));
        // A partition that has appeared meanwhile is read from its start, wherever a new job would begin.
        for partition in component.partitions.iter().filter(|_| component.grows) {
            let Some(seat) = partition.seat else { continue };
            let of = Some(Box::new(partition.clone()));
            moved.entry(seat.number).or_insert(ardea_plan::Position { of, ..Default::default() });
        }
        let mut known = HashMap::<_, _>::from_iter(
            self.partitions.iter().enumerate().map(|(at, it)| (&it.0, (at, it.1))),
        );
        for (number, (partition, id)) in new.partitions.iter().enumerate() {
            let Some((at, old_id)) = known.remove(partition) else {
                changes.extend(
                    component
                        .bounded
                        .then(|| format!("{partition} is new in the input of `{name}`")),
                );
                continue;
            };
            changes.extend((old_id != *id).then(|| format!("{partition} has changed")));
            let position = positions.remove(&at);
            moved.extend(position.map(|it| {
                (number, ardea_plan::Position { ended: it.ended && old_id == *id, ..it })
            }));
        }
        let gone = self.partitions.iter().filter(|it| known.contains_key(&it.0));
        changes.extend(gone.map(|it| format!("{} is gone from the input of `{name}`", it.0)));
        saved.instances.iter_mut().for_each(|it| it.positions = std::mem::take(&mut moved));
    }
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
    let earlier = earlier.filter(|it| it.run == old.plan || old.plan.is_empty());
    let is_over = match earlier.and_then(|it| it.status.outcome.as_ref()) {
        Some(Outcome::Finished) => true,
        Some(Outcome::OutputClosed) if choice != Choice::Resume => true,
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
    for (at, component) in definition.components.iter().enumerate() {
        let (saved, reported) = (
            old.components.entry(component.name.clone()).or_default(),
            earlier.map(|it| it.record.positions(at)),
        );
        if let Some(reported) = reported.filter(|it| !it.is_empty()) {
            let positions = saved.positions().into_iter().chain(reported).collect();
            saved.instances = vec![Snapshot { positions, ..Snapshot::default() }];
        }
    }
    if old.components.values().all(|it| it.instances.is_empty()) {
        return Ok((Manifest { job: old.job, ..fresh }, None));
    }
    let mut changes = definition.adapt(&mut old, plan, &Definition::of(plan));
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
    Err(Problems::from(Place::named(&plan.name).problem(message)).into())
}

/// Stores the manifest that a new run begins with, if `check` finds no fault with its job. If that
/// resumes a job, it says what has changed.
pub(crate) fn begin(
    store: &Checkpoints,
    (run, earlier): (&str, Option<&Registration>),
    plan: &LogicalPlan,
    choice: Choice,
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
    let (mut manifest, resumes) = decide(store, old, earlier, plan, choice)?;
    check(&manifest.job)?;
    if is_lost || number == 0 {
        store.purge()?;
    }
    run.clone_into(&mut manifest.plan);
    store.create(PLANS, run, &seal(&Definition::of(plan))?)?;
    anyhow::ensure!(
        store.commit(number + 1, &seal(&manifest)?)?,
        "`{}` is in use by another job",
        store.place
    );
    store.keep_plan(run).map(|()| resumes)
}
