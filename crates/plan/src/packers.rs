//! The built-in packers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use serde::{Deserialize, Serialize};

use crate::{Bins, Grouping, InstanceId, LogicalPlan, Packer};

/// A built-in [`Packer`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    /// Deals instances to the containers in turn.
    #[default]
    RoundRobin,
    /// Fills as few containers as it can, with the instances that need most memory first.
    FirstFitDecreasing,
    /// Evens out the containers, and keeps the heaviest streams inside them.
    Traffic,
}

impl Strategy {
    /// Each, with the name that users write.
    pub const ALL: [(Self, &str); 3] = [
        (Self::RoundRobin, "round-robin"),
        (Self::FirstFitDecreasing, "first-fit-decreasing"),
        (Self::Traffic, "traffic"),
    ];
}

impl Packer for Strategy {
    fn place(&self, plan: &LogicalPlan, instances: Vec<InstanceId>, bins: &mut Bins<'_>) {
        let left = match self {
            Self::RoundRobin => spread(instances.into_iter().map(|it| vec![it]), bins),
            Self::FirstFitDecreasing => instances,
            Self::Traffic => spread(groups(plan, instances, bins.count()), bins),
        };
        first_fit_decreasing(plan, left, bins);
    }

    fn balances(&self) -> bool {
        *self != Self::FirstFitDecreasing
    }
}

/// Pours each group into the emptiest bin, up to its share, and on into the next. It returns what
/// didn't fit.
fn spread(
    groups: impl IntoIterator<Item = Vec<InstanceId>>,
    bins: &mut Bins<'_>,
) -> Vec<InstanceId> {
    let rank =
        |bins: &Bins<'_>, bin| (bins.lacks(bin) > 0, Reverse((bins.instances(bin).len(), bin)));
    let (mut emptiest, mut left) =
        (BinaryHeap::from_iter((0..bins.count()).map(|bin| rank(bins, bin))), Vec::new());
    for group in groups {
        let mut rest = &group[..];
        while !rest.is_empty() {
            let mut top = emptiest.peek_mut().expect("a container");
            let (_, Reverse((_, bin))) = *top;
            let part =
                rest.split_off(..rest.len().min(bins.lacks(bin)).max(1)).expect("a part of it");
            left.extend(part.iter().filter(|&&instance| !bins.put(bin, instance)));
            *top = rank(bins, bin);
        }
    }
    left
}

fn first_fit_decreasing(plan: &LogicalPlan, mut instances: Vec<InstanceId>, bins: &mut Bins<'_>) {
    let needs = |it: &InstanceId| plan.components[it.component].resources;
    instances.sort_by_key(|it| Reverse((needs(it).memory, needs(it).millicores, needs(it).disk)));
    for equals in instances.chunk_by(|one, other| needs(one) == needs(other)) {
        // A bin with no room for one has none for the next.
        equals.iter().try_fold(0, |from, &instance| bins.put_first(from, instance));
    }
}

/// Joins components along their streams, heaviest first, where one container can hold both ends or
/// the grouping stays local by itself. Any stretch of a group has its components in proportion.
fn groups(
    plan: &LogicalPlan,
    instances: Vec<InstanceId>,
    containers: usize,
) -> Vec<Vec<InstanceId>> {
    let components = &plan.components;
    let mut streams = Vec::from_iter(components.iter().enumerate().flat_map(|(to, component)| {
        component.inputs.iter().filter_map(move |input| {
            let from = plan.find(&input.from)?;
            let copies = if input.grouping == Grouping::All { component.parallelism } else { 1 };
            let weight = components[from].traffic.saturating_mul(copies as u64);
            Some((Reverse(weight), input.grouping != Grouping::LocalOrShuffle, from, to))
        })
    }));
    streams.sort_unstable();
    let mut sizes = Vec::from_iter(components.iter().map(|it| it.parallelism));
    let (mut group_of, share) =
        (Vec::from_iter(0..components.len()), plan.instances().count().div_ceil(containers));
    for (_, crosses, from, to) in streams {
        let (kept, merged) = (group_of[from], group_of[to]);
        if kept != merged && (!crosses || sizes[kept] + sizes[merged] <= share) {
            sizes[kept] += sizes[merged];
            group_of.iter_mut().filter(|it| **it == merged).for_each(|it| *it = kept);
        }
    }
    let mut groups = vec![Vec::new(); components.len()];
    instances.into_iter().for_each(|it| groups[group_of[it.component]].push(it));
    let fraction =
        |it: &InstanceId| ((2 * it.index + 1) << 20) / components[it.component].parallelism;
    groups.iter_mut().for_each(|group| group.sort_by_key(fraction));
    groups.sort_by_key(|group| Reverse(group.len()));
    groups
}
