use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::{ProptestConfig, prop_assert, prop_assert_eq, proptest};
use proptest::test_runner::RngSeed;

use crate::*;

const GIB: u64 = 1 << 30;

/// A component's parallelism, its memory in GiB, and which component it reads from and how.
type Sketch = (usize, u64, Option<(usize, Grouping)>);

fn plan(components: &[Sketch], containers: Option<usize>) -> LogicalPlan {
    let mut plan = LogicalPlan::new("test", Place::default());
    (plan.packing.containers, plan.settings.guarantee) = (containers, Guarantee::AtLeastOnce);
    for (at, (parallelism, memory, input)) in components.iter().cloned().enumerate() {
        let kind = if input.is_some() { Kind::Bolt } else { Kind::Spout };
        let input = input.map(|(from, grouping)| Input {
            from: format!("c{from}"),
            stream: DEFAULT_STREAM.into(),
            grouping,
            variant: 0,
            place: Place::default(),
        });
        plan.components.push(Component {
            parallelism,
            resources: Resources { memory: memory * GIB, ..Resources::default() },
            inputs: input.into_iter().collect(),
            streams: vec![Stream::new(DEFAULT_STREAM, &["n"])],
            ..Component::new(&format!("c{at}"), kind, Place::default())
        });
    }
    plan
}

fn chain(sizes: &[(usize, u64, usize)], containers: Option<usize>) -> LogicalPlan {
    let groupings = [Grouping::Shuffle, Grouping::LocalOrShuffle, Grouping::Global];
    let component = |(at, it): (usize, &(_, _, usize))| {
        (it.0, it.1, at.checked_sub(1).map(|from| (from, groupings[it.2].clone())))
    };
    plan(&Vec::from_iter(sizes.iter().enumerate().map(component)), containers)
}

fn limit(plan: &mut LogicalPlan, memory: u64) {
    plan.packing.container = Some(Resources {
        memory: memory * GIB + Resources::STREAM_MANAGER.memory,
        ..Resources::UNLIMITED
    });
}

fn labels(plan: &LogicalPlan, strategy: Strategy) -> Vec<String> {
    let PackingPlan(containers) = plan.pack(&strategy, &[]).unwrap();
    containers
        .iter()
        .map(|it| Vec::from_iter(it.instances.iter().map(|&it| plan.label(it))).join(" "))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_instance_is_placed_once_within_the_limit(sizes in vec((1..9usize, 1..5u64, 0..3usize), 1..6), most in 4..20u64, strategy in 0..3usize, equal: bool) {
        let mut plan = chain(&sizes, None);
        limit(&mut plan, most);
        plan.packing.equal_sizes = equal;
        let PackingPlan(containers) = plan.pack(&Strategy::ALL[strategy].0, &[]).unwrap();
        let mut placed = Vec::from_iter(containers.iter().flat_map(|it| it.instances.clone()));
        placed.sort();
        prop_assert_eq!(placed, Vec::from_iter(plan.instances()));
        let needs = Vec::from_iter(containers.iter().map(|it| it.instances.iter().map(|it| sizes[it.component].1).sum::<u64>()));
        for (container, &need) in containers.iter().zip(&needs) {
            prop_assert!((1..=most).contains(&need));
            prop_assert_eq!(container.size.memory / GIB, if equal { *needs.iter().max().unwrap() } else { need });
        }
    }

    #[test]
    fn a_repack_is_even_and_moves_as_few_as_that_allows(
        sizes in vec((4..9usize, 4..9usize), 2..5), counts in (1..9usize, 1..9usize), strategy in proptest::sample::select(&[Strategy::RoundRobin, Strategy::Traffic][..]),
    ) {
        let before = chain(&Vec::from_iter(sizes.iter().map(|it| (it.0, 1, 0))), Some(counts.0)).pack(&strategy, &[]).unwrap().0;
        let plan = chain(&Vec::from_iter(sizes.iter().map(|it| (it.1, 1, 0))), Some(counts.1));
        let (after, total) = (plan.pack(&strategy, &before).unwrap().0, plan.instances().count());
        let (least, extra) = (total / counts.1, total % counts.1);
        prop_assert!(after.len() == counts.1 && after.iter().all(|it| (least..=least + 1).contains(&it.instances.len())));
        let left = Vec::from_iter(before.iter().take(counts.1).map(|it| it.instances.iter().filter(|it| it.index < sizes[it.component].1).count()));
        let can_stay = left.iter().map(|&it| it.min(least)).sum::<usize>() + left.iter().filter(|&&it| it > least).count().min(extra);
        let stayed = before.iter().zip(&after).map(|(old, new)| old.instances.iter().filter(|it| new.instances.contains(it)).count());
        prop_assert_eq!(stayed.sum::<usize>(), can_stay);
    }

    #[test]
    fn a_containers_channels_are_those_of_the_whole_graph_that_touch_it(sizes in vec((2..6usize, 1..2u64, 0..3usize), 2..5), count in 1..5usize) {
        let plan = chain(&sizes, Some(count));
        let placement = Placement::new(&plan, plan.pack(&Strategy::RoundRobin, &[]).unwrap());
        let mut all = Vec::new();
        for (from, to) in plan.instances().flat_map(|from| plan.instances().map(move |to| (from, to))) {
            let is_beside = |it| placement.container(it) == placement.container(from);
            let is_read = [true, is_beside(to) || !plan.instances_of(to.component).any(is_beside), to.index == 0][sizes[to.component].2];
            all.extend((to.component == from.component + 1 && is_read).then_some((from, to, Lane::Tuples(0))));
            all.extend((to.component == 0 && from.component > 0).then_some((from, to, Lane::Acks)));
        }
        for id in 0..count {
            let found = placement.channels(id);
            let expected = BTreeSet::from_iter(all.iter().copied().filter(|it| [it.0, it.1].iter().any(|&end| placement.container(end) == id)));
            prop_assert_eq!(found.len(), expected.len());
            prop_assert_eq!(BTreeSet::from_iter(found.iter().map(|(it, _)| (it.from, it.to, it.lane))), expected);
        }
    }
}

#[test]
fn round_robin_deals_in_turn() {
    assert_eq!(
        labels(&chain(&[(1, 1, 0), (4, 1, 0)], Some(2)), Strategy::RoundRobin),
        ["c0[0] c1[1] c1[3]", "c1[0] c1[2]"]
    );
}

#[test]
fn first_fit_decreasing_fills_the_gaps_that_large_instances_leave() {
    let mut plan = chain(&[(3, 1, 0), (3, 3, 0)], None);
    limit(&mut plan, 4);
    assert_eq!(
        labels(&plan, Strategy::FirstFitDecreasing),
        ["c0[0] c1[0]", "c0[1] c1[1]", "c0[2] c1[2]"]
    );
    plan.packing.containers = Some(2);
    assert!(
        plan.pack(&Strategy::FirstFitDecreasing, &[]).unwrap_err().message.contains("no room for")
    );
    limit(&mut plan, 2);
    assert!(plan.problems()[0].message.contains("can't hold one instance of `c1`"));
}

#[test]
fn traffic_cuts_the_lightest_stream() {
    let mut plan = chain(&[(1, 1, 0); 4], Some(2));
    (plan.components[0].traffic, plan.components[2].traffic) = (9, 9);
    assert_eq!(labels(&plan, Strategy::Traffic), ["c0[0] c1[0]", "c2[0] c3[0]"]);
    plan.components[1].traffic = 99;
    assert_eq!(labels(&plan, Strategy::Traffic), ["c1[0] c2[0]", "c0[0] c3[0]"]);
    let local = chain(&[(2, 1, 0), (4, 1, 1)], Some(2));
    assert_eq!(labels(&local, Strategy::Traffic), ["c0[0] c1[0] c1[1]", "c0[1] c1[2] c1[3]"]);
}
