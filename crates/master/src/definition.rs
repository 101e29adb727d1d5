//! What a job's results depend on, and how its manifest fits a plan that differs in that.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ardea_plan::{Component, Input, LogicalPlan};
use ardea_state::Snapshot;
use serde::{Deserialize, Serialize};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Manifest, Record, Saved};

/// One way in which a plan differs from the one before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    /// In words.
    pub text: String,
    /// The component that would lose something by it.
    pub loser: Option<String>,
}

impl From<String> for Difference {
    fn from(text: String) -> Self {
        Self { text, loser: None }
    }
}

impl Difference {
    /// Something that a component would lose.
    pub fn loss(component: &str, text: String) -> Self {
        Self { text, loser: Some(component.to_owned()) }
    }

    /// The same as any of these, in words that say how to accept it, unless its loss is `allowed`.
    pub fn refusal(all: &[Self], allowed: &[String]) -> Option<String> {
        let losses = all.iter().filter_map(|it| {
            Some((it.loser.as_ref().filter(|it| !allowed.contains(it))?, &it.text))
        });
        let (losers, texts): (BTreeSet<_>, String) = losses
            .map(|(loser, text)| (format!("--allow-loss {loser}"), format!("\n  {text}")))
            .unzip();
        let options = Vec::from_iter(losers).join(" ");
        (!texts.is_empty())
            .then(|| format!("that would lose something:{texts}\nadd `{options}` if you mean it"))
    }
}

/// All of a plan that its results depend on.
#[derive(Serialize, Deserialize)]
pub struct Definition {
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
    /// For each side of a join, the components that feed it.
    #[serde(default)]
    sides: Vec<BTreeSet<String>>,
}

impl Definition {
    /// That of a plan with its partitions.
    pub fn of(plan: &LogicalPlan) -> Self {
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
            let side = |input: &Input| {
                let above = plan.find(&input.from).into_iter().flat_map(|it| plan.upstream(it));
                above
                    .map(|it| plan.components[it].name.clone())
                    .chain([input.from.clone()])
                    .collect()
            };
            let sides = it.inputs.iter().filter(|_| it.definition.contains_key("join"));
            Defined {
                sides: sides.map(side).collect(),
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

    /// Adds to a manifest the positions that its sources have since reported without checkpoints.
    pub fn catch_up(&self, manifest: &mut Manifest, record: &Record) {
        for (at, component) in self.components.iter().enumerate() {
            let reported = record.positions(at, manifest.stage);
            let saved = manifest.components.entry(component.name.clone()).or_default();
            if !reported.is_empty() {
                let positions = saved.positions().into_iter().chain(reported).collect();
                let letters = saved.instances.iter().flat_map(|it| it.letters.clone()).collect();
                saved.instances = vec![Snapshot { positions, letters, ..Snapshot::default() }];
            }
        }
    }

    /// Fits a manifest of this definition to another plan, and says what differs.
    pub fn adapt(&self, manifest: &mut Manifest, plan: &LogicalPlan) -> Vec<Difference> {
        let new = Self::of(plan);
        let (mut changes, mut saved) = (Vec::new(), std::mem::take(&mut manifest.components));
        if self.guarantee != new.guarantee {
            changes.push(
                format!("the guarantee was {}, and is {}", self.guarantee, new.guarantee).into(),
            );
        }
        for (component, new) in plan.components.iter().zip(&new.components) {
            let mut own = saved.remove(&new.name).unwrap_or_default();
            match self.components.iter().find(|it| it.name == new.name) {
                Some(old) => old.adapt(&mut own, component, new, &mut changes),
                None => changes.push(
                    format!("`{}` is new, and wouldn't see what came before", new.name).into(),
                ),
            }
            manifest.components.insert(new.name.clone(), own);
        }
        for Defined { name, key, .. } in
            self.components.iter().filter(|it| plan.find(&it.name).is_none())
        {
            let has = |any: fn(&Snapshot) -> bool| {
                saved.get(name).is_some_and(|it| it.instances.iter().any(any))
            };
            let lost = [
                (key.is_some(), "state"),
                (has(|it| !it.positions.is_empty()), "place in its input"),
                (has(|it| !it.letters.is_empty()), "dead letters"),
            ];
            changes.insert(
                0,
                match Vec::from_iter(lost.iter().filter(|it| it.0).map(|it| it.1)).join(" and ") {
                    lost if lost.is_empty() => format!("`{name}` is gone").into(),
                    lost => Difference::loss(
                        name,
                        format!("`{name}` is gone, and its {lost} would be orphaned"),
                    ),
                },
            );
        }
        changes
    }
}

impl Defined {
    /// Whether something that fed only one side of a join now feeds only the other.
    fn is_swapped(&self, new: &Self) -> bool {
        let ([left, right], [new_left, new_right]) = (&self.sides[..], &new.sides[..]) else {
            return false;
        };
        !(left - right).is_disjoint(&(new_right - new_left))
            || !(right - left).is_disjoint(&(new_left - new_right))
    }
    fn adapt(
        &self,
        saved: &mut Saved,
        component: &Component,
        new: &Self,
        changes: &mut Vec<Difference>,
    ) {
        let (name, shown) = (&self.name, |it: Option<&String>| {
            it.filter(|it| !it.is_empty()).map_or("unset".to_owned(), |it| format!("`{it}`"))
        });
        let keys = BTreeSet::from_iter(self.settings.keys().chain(new.settings.keys()));
        for (key, [old, new]) in
            keys.into_iter().map(|key| (key, [self, new].map(|it| it.settings.get(key))))
        {
            // State that was summed up in another way would give wrong results.
            let is_shaping = ["window", "join"].contains(&&**key)
                || component.builtin.is_some() && ["by", "values"].contains(&&**key);
            let spoiled = saved.instances.iter_mut().filter(|_| is_shaping && old != new);
            let text = format!("`{key}` of `{name}` was {}, and is {}", shown(old), shown(new));
            match spoiled.flat_map(|it| std::mem::take(&mut it.state)).count() {
                0 => changes.extend((old != new).then(|| text.into())),
                _ => changes.push(Difference::loss(name, text + ", so its state would be dropped")),
            }
        }
        let kept = match (self.key == new.key, new.key) {
            _ if self.is_swapped(new) => 0,
            (true, Some(0)) => component.parallelism,
            (true, _) => usize::MAX,
            (false, _) => 0,
        };

        let dropped = saved
            .instances
            .iter_mut()
            .skip(kept)
            .flat_map(|it| std::mem::take(&mut it.state))
            .count();
        if dropped > 0 && (kept == 0 || component.has_unkeyed_state()) {
            let why = match kept {
                0 if self.is_swapped(new) => "has its sides swapped",
                0 => "has another key",
                _ => "has fewer instances and no key",
            };
            changes.push(Difference::loss(
                name,
                format!("`{name}` {why}, so state of its would be orphaned"),
            ));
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
                        .then(|| format!("{partition} is new in the input of `{name}`").into()),
                );
                continue;
            };
            changes.extend((old_id != *id).then(|| format!("{partition} has changed").into()));
            let position = positions.remove(&at);
            let is_same = old_id == *id && self.settings.get("count") == new.settings.get("count");
            moved.extend(
                position
                    .map(|it| (number, ardea_plan::Position { ended: it.ended && is_same, ..it })),
            );
        }
        let gone = self.partitions.iter().enumerate().filter(|it| known.contains_key(&it.1.0));
        changes.extend(gone.map(|(at, it)| {
            let text = format!("{} is gone from the input of `{name}`", it.0);
            match positions.get(&at).is_some_and(|it| it.ended) {
                true => text.into(),
                false => Difference::loss(name, text + ", and hasn't been read to its end"),
            }
        }));
        saved.instances.iter_mut().for_each(|it| it.positions = std::mem::take(&mut moved));
    }
}
