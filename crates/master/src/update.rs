//! What an update asks for, the stage that it would lead to, and what that would keep, move and lose.

use std::collections::BTreeMap;
use std::time::Duration;

use ardea_plan::{Component, Container, Kind, LogicalPlan, Overrides, PackingPlan, Resources};
use ardea_state::{Snapshot, StateFile};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::assign::reassign;
use crate::stage::{Shape, Stage};
use crate::{Definition, Difference, Master};

/// A wish for another plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Update {
    /// Tells it from others, also when it is sent again.
    pub id: u64,
    /// Components, and the number of instances of each.
    pub parallelism: Vec<(String, usize)>,
    /// The number of containers.
    pub containers: Option<usize>,
    /// The name of a new revision, and its valid plan, which has those two already.
    pub to: Option<(String, LogicalPlan, PackingPlan)>,
    /// The components that may lose something.
    pub allowed: Vec<String>,
    /// How long it may wait for containers and preloads, and again for its first checkpoint.
    pub patience: Duration,
}

impl Update {
    /// One that changes only these components' numbers of instances.
    pub fn rescale(id: u64, parallelism: Vec<(String, usize)>, patience: Duration) -> Self {
        Self { id, parallelism, containers: None, to: None, allowed: Vec::new(), patience }
    }
}

/// What an update would do, in words.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Preview {
    /// How the plan would differ.
    pub changes: Vec<String>,
    /// For each component with state: whether that is `kept`, `migrated`, `orphaned` or `new`, and how.
    pub state: BTreeMap<String, (String, String)>,
    /// The keys, partitions, instances and containers that would come, go or move.
    pub moves: Vec<String>,
    /// Why it wouldn't be made.
    pub refusal: Option<String>,
}

/// The paths of the fields that one value has and another lacks.
fn extra(one: &Value, other: &Value) -> Vec<String> {
    let (Value::Object(one), Value::Object(other)) = (one, other) else { return Vec::new() };
    let field = |(name, value): (&String, &Value)| match other.get(name) {
        None => vec![name.clone()],
        Some(other) => extra(value, other).into_iter().map(|it| format!("{name}.{it}")).collect(),
    };
    one.iter().flat_map(field).collect()
}

/// Up to a few names, and how many more there are.
fn list(names: impl IntoIterator<Item = String>) -> String {
    let mut names = Vec::from_iter(names);
    let more = names.drain(names.len().min(8)..).count();
    names.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

impl Master {
    /// The stage that an update asks for, but for its number.
    pub(crate) fn draft(&self, update: &Update) -> Result<(Stage, Shape), String> {
        if let Some(change) = &self.record.change {
            return Err(format!(
                "another change is under way ({}); try again when that has ended",
                change.title
            ));
        } else if self.record.stopping || self.record.outcome.is_some() {
            return Err("it is ending".to_owned());
        }
        let (revision, plan, containers, ids) = match update.to.clone() {
            Some((revision, mut plan, packing)) => {
                let packing = if self.keep_sizes(&mut plan, update) {
                    plan.extend(&packing.0, &[]).map_err(|it| it.message)?
                } else {
                    packing
                };
                (revision, plan, packing.0, Vec::new())
            }
            None => {
                let (plan, ids) = (self.rescale(update)?, Vec::from_iter(self.stage.containers()));
                (
                    self.record.book.shape.revision.clone(),
                    plan.clone(),
                    self.repack(&plan, &ids)?.0,
                    ids,
                )
            }
        };
        // A container stays if it has room for its old instances and its new ones together. A worker of
        // Storm's knows its tasks from its start.
        let stays = |id: &usize, container: &Container| {
            let arriving =
                container.instances.iter().filter(|&&it| !self.stage.placement.holds(*id, it));
            let both =
                Vec::from_iter(self.stage.placement.instances(*id).iter().chain(arriving).copied());
            self.room(*id).holds(plan.size_of(&both)) && !plan.is_storm()
        };
        let is_free = |&id: &usize| {
            !self.stage.uses(id)
                && self.record.containers.get(id).is_none_or(|it| it.grant.is_none())
        };
        let (mut free, mut packing) = ((0..usize::MAX).filter(is_free), Vec::new());
        for (at, container) in
            containers.into_iter().enumerate().filter(|it| !it.1.instances.is_empty())
        {
            let id = ids
                .get(at)
                .copied()
                .filter(|id| stays(id, &container))
                .or_else(|| free.next())
                .unwrap_or_default();
            packing.resize(packing.len().max(id + 1), Container::EMPTY);
            packing[id] = container;
        }
        let sizes = plan.components.iter().map(|it| (it.parallelism, it.owners.clone())).collect();
        let shape = Shape { number: 0, revision, sizes: Some((sizes, PackingPlan(packing))) };
        Ok((Stage::new((plan, PackingPlan(Vec::new())), &shape), shape))
    }

    /// Has a new version's components that autoscale begin at the sizes which they have come to, and says if any do.
    fn keep_sizes(&self, plan: &mut LogicalPlan, update: &Update) -> bool {
        let (old, mut is_changed) = (&self.stage.plan, false);
        for new in plan
            .components
            .iter_mut()
            .filter(|new| update.parallelism.iter().all(|it| it.0 != new.name))
        {
            if let Some((bounds, at)) = new.autoscale.zip(old.find(&new.name)) {
                (new.parallelism, is_changed) = (old.components[at].parallelism, true);
                new.scale(bounds);
            }
        }
        is_changed
    }

    fn rescale(
        &self,
        Update { parallelism, containers, .. }: &Update,
    ) -> Result<LogicalPlan, String> {
        let (mut plan, old) = (self.stage.whole_plan(), &self.stage.plan.components);
        plan.packing.containers = None;
        let overrides = Overrides {
            parallelism: parallelism.clone(),
            containers: *containers,
            ..Overrides::default()
        };
        if let Some(problem) =
            [overrides.apply(&mut plan), plan.problems()].concat().into_iter().next()
        {
            return Err(problem.message);
        }
        for (at, new) in plan
            .components
            .iter_mut()
            .enumerate()
            .filter(|it| it.1.parallelism != old[it.0].parallelism)
        {
            new.owners = match new.kind {
                Kind::Source => reassign(&self.stage.shares[at], new.parallelism),
                _ => new.owners.rescaled(old[at].parallelism, new.parallelism),
            };
        }
        Ok(plan)
    }

    /// The most that a container can hold.
    fn room(&self, id: usize) -> Resources {
        let granted = self.record.containers[id].grant.as_ref().map(|it| it.size);
        if self.is_elastic { Resources::UNLIMITED } else { granted.unwrap_or(self.size(id)) }
    }

    /// Packs from the containers with these ids, in their order.
    fn repack(&self, plan: &LogicalPlan, ids: &[usize]) -> Result<PackingPlan, String> {
        let earlier =
            Vec::from_iter(ids.iter().map(|&id| self.stage.placement.packing.0[id].clone()));
        let extended = plan.extend(&earlier, &Vec::from_iter(ids.iter().map(|&id| self.room(id))));
        let count = |it: &PackingPlan| it.0.iter().filter(|it| !it.instances.is_empty()).count();
        match plan.packing.containers {
            None if plan.is_storm() => {
                let mut plan = plan.clone();
                plan.packing.containers = Some(ids.len().min(plan.instances().count()));
                plan.pack(&plan.packing.strategy, &[])
            }
            Some(wanted) if extended.as_ref().map(count) != Ok(wanted) => {
                plan.pack(&plan.packing.strategy, &earlier)
            }
            _ => extended,
        }
        .map_err(|it| it.message)
    }

    /// Words for each parallelism that another stage changes.
    pub(crate) fn resizes(&self, next: &Stage) -> impl Iterator<Item = String> {
        next.plan.components.iter().filter_map(|Component { name, parallelism, .. }| {
            let old = self.stage.plan.components[self.stage.plan.find(name)?].parallelism;
            (old != *parallelism).then(|| format!("`{name}` from {old} to {parallelism} instances"))
        })
    }

    /// What an update would do, unless it can't be made at all.
    pub fn preview(&self, update: &Update) -> Result<Preview, String> {
        let (next, _) = self.draft(update)?;
        let (old, mut manifest) = (&self.stage.plan, self.manifest.clone());
        let definition = Definition::of(&self.stage.whole_plan());
        (!old.is_checkpointed()).then(|| definition.catch_up(&mut manifest, &self.record));
        if let Some(name) = update.allowed.iter().find(|it| old.find(it).is_none()) {
            let hint = ardea_plan::suggest(name, old.components.iter().map(|it| &it.name));
            return Err(format!("`--allow-loss` names an unknown component `{name}`; {hint}"));
        }
        // Whatever could have something to lose by then is taken to have it now.
        for component in &old.components {
            let file = StateFile { name: String::new(), bytes: 0, range: ardea_plan::ALL_HASHES };
            let instances =
                &mut manifest.components.entry(component.name.clone()).or_default().instances;
            instances.resize_with(component.parallelism.max(instances.len()), Snapshot::default);
            instances
                .iter_mut()
                .for_each(|it| it.state.extend(component.stateful.then(|| file.clone())));
            if component.kind == Kind::Source && instances.iter().all(|it| it.positions.is_empty())
            {
                instances[0].positions.entry(0).or_default();
            }
        }
        let mut differences = definition.adapt(&mut manifest, &next.whole_plan());
        let mut state = BTreeMap::new();
        for Component { name, new_state, .. } in old.components.iter().filter(|it| it.stateful) {
            let loss = differences
                .iter()
                .find(|it| it.loser.as_ref() == Some(name))
                .map(|it| it.text.clone());
            let new =
                next.plan.find(name).and_then(|it| next.plan.components[it].new_state.as_ref());
            let fate = match (loss, new_state.as_ref().zip(new)) {
                (Some(loss), _) => ("orphaned", loss),
                (_, Some((old, new))) if old != new => {
                    let [gained, lost] = [extra(new, old), extra(old, new)]
                        .map(|it| list(it.iter().map(|it| format!("`{it}`"))));
                    let text = format!("the state of `{name}` no longer has {lost}");
                    differences.extend((!lost.is_empty()).then(|| Difference::loss(name, text)));
                    let words = [("it gains", gained), ("it loses", lost)]
                        .into_iter()
                        .filter(|it| !it.1.is_empty());
                    let words = list(words.map(|(verb, fields)| format!("{verb} {fields}")));
                    (
                        "migrated",
                        if words.is_empty() {
                            "it is read as another type".to_owned()
                        } else {
                            words
                        },
                    )
                }
                _ => ("kept", String::new()),
            };
            state.insert(name.clone(), (fate.0.to_owned(), fate.1));
        }
        for component in next.plan.components.iter().filter(|it| it.stateful) {
            state
                .entry(component.name.clone())
                .or_insert(("new".to_owned(), "it starts empty".to_owned()));
        }
        let refusal = Difference::refusal(&differences, &update.allowed);
        let changes = self.resizes(&next).chain(differences.into_iter().map(|it| it.text));
        let changes = changes
            .chain(update.to.iter().map(|_| "every instance runs the new version".to_owned()));
        Ok(Preview {
            changes: changes.collect(),
            state,
            moves: self.moves(&next, update.to.is_none()),
            refusal,
        })
    }

    fn moves(&self, next: &Stage, is_rescale: bool) -> Vec<String> {
        let (old, mut moves) = (&self.stage, Vec::new());
        for (at, (was, new)) in
            old.plan.components.iter().zip(&next.plan.components).enumerate().filter(|_| is_rescale)
        {
            let ([before, after], name) =
                ([was, new].map(|it| it.owners.ranges(it.parallelism)), &new.name);
            let mut shares = BTreeMap::<_, f64>::new();
            for (one, other) in before
                .iter()
                .filter(|_| new.is_keyed())
                .flat_map(|one| after.iter().map(move |it| (one, it)))
            {
                if let Some([first, last]) =
                    ardea_plan::overlap(one.0, other.0).filter(|_| one.1 != other.1)
                {
                    *shares.entry((one.1, other.1)).or_default() +=
                        (last - first) as f64 / u64::MAX as f64 * 100.0;
                }
            }
            moves.extend(shares.iter().map(|((from, to), share)| {
                format!("{share:.0}% of the keys, from {name}[{from}] to {name}[{to}]")
            }));
            let readers = old.shares[at]
                .iter()
                .enumerate()
                .flat_map(|(index, own)| own.iter().map(move |it| (it.number, index)));
            let readers = BTreeMap::from_iter(readers);
            for (index, own) in next.shares[at].iter().enumerate() {
                let gained = list(
                    own.iter()
                        .filter(|it| readers[&it.number] != index)
                        .map(|it| it.partition.name.clone()),
                );
                moves.extend((!gained.is_empty()).then(|| format!("{gained}, to {name}[{index}]")));
            }
        }
        for id in 0..old.placement.packing.0.len().max(next.placement.packing.0.len()) {
            let only = |one: &Stage, other: &Stage| {
                let own = one
                    .placement
                    .instances(id)
                    .iter()
                    .filter(|&&it| !other.placement.holds(id, it));
                list(own.map(|&it| one.plan.label(it)))
            };
            let verbs = [("starts", only(next, old)), ("ends", only(old, next))];
            let verbs = verbs
                .into_iter()
                .filter(|it| !it.1.is_empty())
                .map(|(verb, names)| format!("{verb} {names}"));
            let what = match (old.uses(id), next.uses(id)) {
                (false, true) => {
                    format!(" is added, with {}, and", next.placement.packing.0[id].size)
                }
                (true, false) => " is released, and".to_owned(),
                _ => String::new(),
            };
            let verbs = Vec::from_iter(verbs).join(" and ");
            moves.extend((!verbs.is_empty()).then(|| format!("container {id}{what} {verbs}")));
        }
        moves
    }
}
