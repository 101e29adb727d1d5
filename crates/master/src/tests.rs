use std::time::Duration;

use ardea_plan::{Component, InstanceId, Kind, LogicalPlan, Partition, Place};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::assign::assign;
use crate::{Action, Crash, Event, Master, Outcome};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn partitions_have_one_owner_and_the_loads_are_near(sizes in vec(0..1000u64, 0..50), instances in 1..9usize) {
        let partitions = sizes.iter().map(|&size| Partition { id: size.into(), size: Some(size) });
        let shares = assign(partitions.collect(), instances);
        let mut numbers = Vec::from_iter(shares.iter().flatten().map(|share| share.number));
        numbers.sort_unstable();
        prop_assert_eq!(numbers, Vec::from_iter(0..sizes.len()));
        let loads = shares.iter().map(|own| own.iter().map(|it| sizes[it.number] + 1).sum::<u64>());
        prop_assert!(loads.clone().max().unwrap() - loads.min().unwrap() <= 1000);
    }
}

/// How many crashes, this far apart, it takes to end the job.
fn crashes_to_fail(gap: Duration) -> Option<u32> {
    let mut plan = LogicalPlan::new("test", Place::default());
    plan.components.push(Component::new("spout", Kind::Spout, Place::default()));
    let mut master = Master::new(&mut plan);
    (1..100).find(|&count| {
        let crash = Crash { cause: "boom".into(), tuple: None, fatal: false };
        master.handle(Event::Crashed(InstanceId { component: 0, index: 0 }, crash), gap * count);
        let mut actions = std::iter::from_fn(|| master.poll_action(gap * (count + 1)));
        actions.any(|action| matches!(action, Action::End(Outcome::Failed(_))))
    })
}

#[test]
fn only_failures_within_the_window_add_up() {
    assert_eq!(crashes_to_fail(Duration::from_secs(299)), Some(9));
    assert_eq!(crashes_to_fail(Duration::from_secs(300)), None);
}
