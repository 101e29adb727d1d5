//! Back pressure, batching and large tuples.

use std::time::Duration;

use ardea::testing::{Values, json};
use ardea::{Bolt, Context, Guarantee, Result, Topology, Tuple};

use crate::parts::*;

#[test]
fn a_stalled_bolt_holds_back_its_own_branch_and_no_other() {
    let mut topology = Topology::new("test");
    let (stuck, stuck_log) = numbers(&mut topology, "stuck", 100_000);
    let (free, free_log) = numbers(&mut topology, "free", 100_000);
    let open = Watched::<bool>::default();
    let gate = open.clone();
    each(&mut topology, "stalled", stuck.shuffle(), move |_, _| {
        gate.until(|open| *open);
        Ok(())
    });
    each(&mut topology, "quick", free.shuffle(), |_, _| Ok(()));
    let running = topology.start().unwrap();
    free_log.until(|log| log.acked.len() == 100_000);
    assert!(stuck_log.with(|log| log.emitted) <= 4);
    open.with(|open| *open = true);
    assert_eq!(running.wait().unwrap()["stalled"].received, 100_000);
}

#[test]
fn the_queue_of_a_slow_bolt_is_short() {
    let mut topology = Topology::new("test");
    topology.guarantee(Guarantee::AtMostOnce);
    let (numbers, log) = numbers(&mut topology, "numbers", 100);
    each(&mut topology, "slow", numbers.shuffle(), move |n, context| {
        std::thread::sleep(Duration::from_millis(5));
        context.count("too far ahead", u64::from(log.with(|log| log.emitted) > n + 16))
    });
    assert_eq!(finish(topology)["slow"].metrics["too far ahead"], 0.0);
}

#[test]
fn a_tuple_leaves_although_its_sender_then_blocks() {
    let mut topology = acking();
    let (numbers, _) = numbers(&mut topology, "numbers", 1);
    let open = Watched::<bool>::default();
    let gate = open.clone();
    let blocked = each(&mut topology, "blocked", numbers.shuffle(), move |n, context| {
        context.emit(Number { n })?;
        gate.until(|open| *open);
        Ok(())
    });
    let out = topology.capture("out", blocked.global());
    let running = topology.start().unwrap();
    assert_eq!(out.wait_for(1), [json!({"n": 0})]);
    open.with(|open| *open = true);
    running.wait().unwrap();
}

#[derive(Tuple)]
struct Blob<'a> {
    bytes: &'a [u8],
}

struct Inflate;

impl Bolt for Inflate {
    type In<'a> = Number;
    type Out<'a> = Blob<'a>;
    type State = ();

    fn execute(&mut self, size: Number, _: &mut (), context: &mut Context<Self>) -> Result<()> {
        context.emit(Blob { bytes: &Vec::from_iter((0..size.n).map(|at| (at % 251) as u8)) })
    }
}

struct Measure;

impl Bolt for Measure {
    type In<'a> = Blob<'a>;
    type Out<'a> = Number;
    type State = ();

    fn execute(&mut self, blob: Blob, _: &mut (), context: &mut Context<Self>) -> Result<()> {
        let intact = blob.bytes.iter().enumerate().filter(|&(at, &byte)| byte == (at % 251) as u8);
        context.emit(Number { n: intact.count() as u64 })
    }
}

fn blobs(sizes: &[u64]) -> (Topology, ardea::testing::Capture) {
    let mut topology = acking();
    let sizes = topology.source("sizes", Values::new(sizes.iter().map(|&n| Number { n })));
    let blobs = topology.bolt("inflate", sizes.shuffle(), || Inflate);
    let measured = topology.bolt("measure", blobs.shuffle(), || Measure);
    let out = topology.capture("out", measured.global());
    (topology, out)
}

#[test]
fn tuples_of_any_size_up_to_the_limit_arrive_whole_and_in_order() {
    let around_a_frame = (1 << 18) - 24..(1 << 18) + 8;
    let sizes = Vec::from_iter([0, 20 << 20, 1, 64 << 20].into_iter().chain(around_a_frame));
    let (topology, out) = blobs(&sizes);
    assert_eq!(finish(topology)["sizes"].acked, sizes.len() as u64);
    assert_eq!(out.rows(), Vec::from_iter(sizes.iter().map(|n| json!({"n": n}))));
}

#[test]
fn a_tuple_past_the_limit_is_refused() {
    assert_has(&failure(blobs(&[129 << 20]).0), &["inflate[0]", "the limit is 128 MiB"]);
}
