mod packing;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Strategy, *};

fn component(name: &str, parallelism: usize, inputs: &[(&str, Grouping)]) -> Component {
    let kind = if inputs.is_empty() { Kind::Spout } else { Kind::Bolt };
    let input = |(from, grouping): &(&str, Grouping)| Input {
        from: from.to_string(),
        stream: DEFAULT_STREAM.into(),
        grouping: grouping.clone(),
        variant: 0,
        place: Place::named(name),
    };
    Component {
        parallelism,
        inputs: inputs.iter().map(input).collect(),
        streams: vec![Stream::new(DEFAULT_STREAM, &["word"])],
        ..Component::new(name, kind, Place::named(name))
    }
}

fn plan(components: Vec<Component>) -> LogicalPlan {
    LogicalPlan { components, ..LogicalPlan::new("test", Place::named("top")) }
}

fn report(plan: &LogicalPlan) -> String {
    Problems::check(plan.problems()).map_or_else(|it| it.to_string(), |()| String::new())
}

#[test]
fn every_mistake_is_reported_at_once() {
    let plan = plan(vec![
        component("lines", 0, &[]),
        component("a", 1, &[("c", Grouping::Shuffle)]),
        component("b", 1, &[("a", Grouping::Fields(vec!["wrod".into()]))]),
        component("c", 1, &[("b", Grouping::Shuffle), ("line", Grouping::All)]),
        component("d", 1, &[("d", Grouping::Direct), ("a", Grouping::Direct)]),
    ]);
    assert_eq!(
        report(&plan),
        "b: `a` has no field `wrod`; did you mean `word`?\n\
         b: the streams form a cycle: a -> b -> c -> a; remove one of them\n\
         c: unknown component `line`; did you mean `lines`?\n\
         d: a stream of `a` has both direct and other readers; give the direct ones a stream of their own\n\
         d: the streams form a cycle: d -> d; remove one of them\n\
         lines: `lines` has a parallelism of 0; it must be at least 1"
    );
}

#[test]
fn state_needs_exactly_once_and_inputs_keyed_alike() {
    let by_word = Grouping::Fields(vec!["word".into()]);
    let mut plan = plan(vec![component("in", 1, &[]), component("count", 2, &[("in", by_word)])]);

    plan.components[1].stateful = true;
    assert_eq!((plan.guarantee(), report(&plan).as_str()), (Guarantee::ExactlyOnce, ""));

    plan.settings.guarantee = Guarantee::AtLeastOnce;
    plan.components[1].inputs.extend(component("count", 1, &[("in", Grouping::All)]).inputs);
    let report = report(&plan);
    assert!(report.contains("which at-least-once would get wrong"), "{report}");
    assert!(report.contains("same number of fields"), "{report}");
}

#[test]
fn a_plan_past_the_limits_is_refused() {
    let sized =
        |a, b| plan(vec![component("a", a, &[]), component("b", b, &[("a", Grouping::Shuffle)])]);
    assert!(report(&sized(usize::MAX, 1)).contains("the limit is 60000"));
    let packed = |plan: LogicalPlan| plan.pack(&Strategy::RoundRobin, &[]);
    assert!(packed(sized(500, 500)).unwrap_err().message.contains("use more containers"));
    assert!(packed(sized(200, 200)).is_ok());
}

#[test]
fn acks_go_from_every_bolt_to_the_spouts_above_it() {
    let mut plan = plan(vec![
        component("a", 2, &[]),
        component("other", 5, &[]),
        component("b", 3, &[("a", Grouping::Shuffle)]),
        component("c", 4, &[("b", Grouping::Global)]),
    ]);
    assert_eq!(plan.regions(), [0, 1, 0, 0]);
    plan.settings.guarantee = Guarantee::AtLeastOnce;
    let channels =
        Placement::new(&plan, plan.pack(&Strategy::RoundRobin, &[]).unwrap()).channels(0);
    let (acks, tuples): (Vec<_>, Vec<_>) =
        channels.into_iter().partition(|it| it.0.lane == Lane::Acks);
    assert_eq!(acks.iter().map(|it| it.0.to.component).collect::<Vec<_>>(), [0; 3 * 2 + 4 * 2]);
    assert_eq!(tuples.len(), 2 * 3 + 3);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn instances_own_ordered_ranges_that_cover_every_hash(a: u64, b: u64, count in 1..2000usize) {
        prop_assert!(key_owner(a.min(b), count) <= key_owner(a.max(b), count));
        prop_assert_eq!((key_owner(0, count), key_owner(u64::MAX, count)), (0, count - 1));
        let (owner, [first, last]) = (key_owner(a, count), key_range(key_owner(a, count), count));
        prop_assert_eq!((key_owner(first, count), key_owner(last, count)), (owner, owner));
        prop_assert!(last == u64::MAX || key_range(owner + 1, count)[0] == last + 1);
    }

    #[test]
    fn a_rescale_evens_the_shares_and_moves_no_more_than_that_takes(sizes in proptest::collection::vec(1..40usize, 2..12), hash: u64) {
        let mut owners = Owners::default();
        for &[from, to] in sizes.array_windows() {
            let next = owners.rescaled(from, to);
            let (before, after) = (owners.ranges(from), next.ranges(to));
            let size = |range: Hashes| (range[1] - range[0]) as f64 / u64::MAX as f64;
            for index in 0..to {
                let share: f64 = after.iter().filter(|it| it.1 == index).map(|it| size(it.0)).sum();
                prop_assert!((share * to as f64 - 1.0).abs() < 0.04);
            }
            let pairs = before.iter().flat_map(|one| after.iter().map(move |other| (one, other)));
            let moved: f64 = pairs.filter(|it| it.0.1 != it.1.1).filter_map(|it| overlap(it.0.0, it.1.0)).map(size).sum();
            prop_assert!(moved < 1.0 - from.min(to) as f64 / from.max(to) as f64 + 0.04);
            let owner = after.iter().find(|it| overlap(it.0, [hash; 2]).is_some()).unwrap().1;
            prop_assert_eq!(owner, usize::from(next.0[key_owner(hash, next.0.len())]));
            prop_assert!(next.0.len() <= 64 * 40);
            owners = next;
        }
    }
}
