mod rules;
mod simulation;
mod worker;

use std::time::Duration;

use ardea_plan::{
    Component, DEFAULT_STREAM, Grouping, Guarantee, Input, Kind, LogicalPlan, Partition, Place,
    Strategy, Stream,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::assign::{assign, reassign};
use crate::{Manifest, Master, Record};

/// A source and a chain of bolts, each with its parallelism and the grouping of its input.
fn chain(
    partitions: u64,
    sources: usize,
    bolts: &[(usize, Grouping)],
    containers: usize,
) -> LogicalPlan {
    let mut plan = LogicalPlan::new("test", Place::default());
    (plan.packing.containers, plan.settings.guarantee) = (Some(containers), Guarantee::AtLeastOnce);
    let component = |at: usize, kind, parallelism| {
        let streams = vec![Stream::new(DEFAULT_STREAM, &["n"])];
        Component {
            parallelism,
            streams,
            ..Component::new(&format!("c{at}"), kind, Place::default())
        }
    };
    let partitions = (0..partitions)
        .map(|id| Partition { id: id.into(), name: format!("p{id}"), ..Partition::default() })
        .collect();
    plan.components.push(Component { partitions, ..component(0, Kind::Source, sources) });
    for (at, (parallelism, grouping)) in bolts.iter().cloned().enumerate() {
        let input = Input {
            from: format!("c{at}"),
            stream: DEFAULT_STREAM.into(),
            grouping,
            variant: 0,
            place: Place::default(),
        };
        plan.components
            .push(Component { inputs: vec![input], ..component(at + 1, Kind::Bolt, parallelism) });
    }
    assert_eq!(plan.problems(), []);
    plan
}

fn master(
    plan: &LogicalPlan,
    stored: (u64, Record, Manifest),
    survivors: Vec<String>,
    now: Duration,
) -> Master {
    Master::new(
        |_| (plan.clone(), plan.pack(&Strategy::RoundRobin, &[]).unwrap()),
        stored,
        survivors,
        now,
    )
}

/// `file.write` closes a part at a recovered batch that is empty, and would then pass over the rest.
#[test]
fn a_sink_recovers_the_bytes_of_two_checkpoints_before_it_hears_that_they_are_all() {
    let batch =
        |file: Option<&str>| ardea_state::Batch { file: file.map(Into::into), note: 1.into() };
    let output = [Some("a"), None, Some("b"), None].map(batch).into();
    let saved = crate::Saved {
        instances: vec![ardea_state::Snapshot { output, ..Default::default() }],
        ..Default::default()
    };
    let sink = &chain(1, 1, &[(1, Grouping::Shuffle)], 1).components[1];
    assert_eq!(saved.part(sink, 0).output, [Some("a"), Some("b"), None, None].map(batch));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn partitions_have_one_owner_and_the_loads_are_near(sizes in vec(0..1000u64, 0..50), instances in 1..9usize) {
        let partitions = sizes.iter().map(|&size| Partition { id: size.into(), size: Some(size), ..Partition::default() });
        let source = Component { partitions: partitions.collect(), parallelism: instances, ..chain(0, 1, &[], 1).components.remove(0) };
        let shares = assign(&source);
        let mut numbers = Vec::from_iter(shares.iter().flatten().map(|share| share.number));
        numbers.sort_unstable();
        prop_assert_eq!(numbers, Vec::from_iter(0..sizes.len()));
        let loads = shares.iter().map(|own| own.iter().map(|it| sizes[it.number] + 1).sum::<u64>());
        prop_assert!(loads.clone().max().unwrap() - loads.min().unwrap() <= 1000);
        let more = assign(&Component { parallelism: instances + 1, owners: reassign(&shares, instances + 1), ..source });
        let moved = more.iter().zip(&shares).map(|(now, before)| now.iter().filter(|it| !before.contains(it)).count());
        let lacking = shares.iter().map(|it| sizes.len().div_ceil(instances + 1).saturating_sub(it.len()));
        prop_assert!(moved.zip(lacking).all(|(moved, lacking)| moved <= lacking));
        prop_assert_eq!(more.iter().flatten().count(), sizes.len());
    }
}
