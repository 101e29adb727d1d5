//! Partitions, positions and retries.

use ardea::testing::Values;
use ardea::{Error, Guarantee, Next, Result, Source, SourceContext, Topology};

use crate::parts::*;

/// Five partitions of 20,000 numbers. If it is fragile, each instance fails once, halfway through one.
#[derive(Clone)]
struct Ranges {
    fragile: bool,
}

impl Source for Ranges {
    type Out<'a> = Number;
    type Partition = u64;
    type Position = u64;

    fn partitions(&self) -> Result<Vec<u64>> {
        Ok((0..5).collect())
    }

    fn read(
        &mut self,
        range: &u64,
        at: &mut u64,
        context: &mut SourceContext<Self>,
    ) -> Result<Next> {
        if self.fragile && *at == 10_000 && context.restarts() == 0 {
            return Err(Error::msg("the connection was lost"));
        }
        context.emit(Number { n: range * 20_000 + *at })?;
        *at += 1;
        Ok(if *at == 20_000 { Next::Done } else { Next::More })
    }
}

fn read(guarantee: Guarantee, instances: usize, fragile: bool) -> Vec<u64> {
    let mut topology = Topology::new("test");
    topology.guarantee(guarantee);
    let ranges = topology.source("ranges", Ranges { fragile }).parallelism(instances);
    let out = topology.capture("out", ranges.global());
    assert_eq!(finish(topology).restarts as usize, if fragile { instances } else { 0 });
    column(&out.rows())
}

#[test]
fn each_partition_is_read_once_at_any_parallelism() {
    for (guarantee, instances) in Guarantee::ALL.into_iter().zip([1, 2, 7]) {
        assert_eq!(read(guarantee, instances, false), Vec::from_iter(0..100_000));
    }
}

#[test]
fn a_restarted_source_keeps_its_guarantee() {
    let mut at_least_once = read(Guarantee::AtLeastOnce, 2, true);
    at_least_once.dedup();
    assert_eq!(at_least_once, Vec::from_iter(0..100_000));
    let at_most_once = read(Guarantee::AtMostOnce, 2, true);
    assert!(at_most_once.is_sorted_by(|one, next| one < next) && at_most_once.len() > 50_000);
}

#[test]
fn a_source_sends_a_failed_tuple_again_and_no_other() {
    let mut topology = acking();
    let numbers = topology.source("numbers", Values::new((0..1000).map(|n| Number { n })));
    let mut refusals = 0..3;
    let passed = each(&mut topology, "picky", numbers.shuffle(), move |n, context| {
        if n == 500 && refusals.next().is_some() {
            context.fail()
        } else {
            context.emit(Number { n })
        }
    });
    let out = topology.capture("out", passed.global());
    assert_eq!(finish(topology)["numbers"].failed, 3);
    assert_eq!(column(&out.rows()), Vec::from_iter(0..1000));
}
