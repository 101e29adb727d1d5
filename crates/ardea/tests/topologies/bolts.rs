//! State, ticks, streams, inputs and metrics.

use std::collections::BTreeMap;
use std::time::Duration;

use ardea::testing::{BoltTest, Values, json};
use ardea::{Bolt, Context, Result, Sink, Topology, Tuple};

use crate::parts::*;

#[derive(Clone, Tuple)]
struct Sale {
    shop: String,
    day: i32,
    amount: u64,
}

struct Sum;

impl Bolt for Sum {
    type In<'a> = Sale;
    type Out<'a> = Sale;
    type State = u64;

    fn execute(&mut self, sale: Sale, sum: &mut u64, context: &mut Context<Self>) -> Result<()> {
        assert!(sale.amount != u64::MAX, "too much");
        *sum += sale.amount;
        if sale.amount == 0 {
            context.clear();
        }
        Ok(())
    }

    fn tick(&mut self, sum: &mut u64, context: &mut Context<Self>) -> Result<()> {
        context.clear();
        self.finish(sum, context)
    }

    fn finish(&mut self, sum: &mut u64, context: &mut Context<Self>) -> Result<()> {
        let (day, shop) = context.key()?;
        context.emit(Sale { shop, day, amount: *sum })
    }
}

fn sums(sales: Vec<Sale>) -> (Topology, ardea::testing::Capture) {
    let mut topology = Topology::new("test");
    let sales = topology.source("sales", Values::new(sales));
    let sums = topology.bolt("sums", sales.fields(["day", "shop"]), || Sum).parallelism(3);
    let out = topology.capture("out", sums.global());
    (topology, out)
}

#[test]
fn keyed_state_agrees_with_a_plain_map() {
    let mut random = fastrand::Rng::with_seed(1);
    let sale = |_| Sale {
        shop: "é".repeat(random.usize(..20)),
        day: random.i32(-200..200),
        amount: random.u64(..9),
    };
    let (sales, mut expected) = (Vec::from_iter((0..100_000).map(sale)), BTreeMap::new());
    for Sale { shop, day, amount } in sales.clone() {
        match amount {
            0 => drop(expected.remove(&(shop, day))),
            _ => *expected.entry((shop, day)).or_insert(0) += amount,
        }
    }
    let row = |((shop, day), amount)| json!({"shop": shop, "day": day, "amount": amount});
    let mut expected = Vec::from_iter(expected.into_iter().map(row));
    expected.sort_by_cached_key(ToString::to_string);
    let (topology, out) = sums(sales);
    finish(topology);
    assert_eq!(out.sorted(), expected);
}

#[test]
fn a_job_with_state_that_loses_an_instance_fails_and_prints_nothing() {
    let (topology, out) =
        sums([1, u64::MAX].map(|amount| Sale { shop: "a".into(), day: 1, amount }).into());
    assert_has(&failure(topology), &["sums[", "too much", r#""amount":18446744073709551615"#]);
    assert_eq!(out.rows().len(), 0);
}

#[test]
fn ticks_come_without_input_and_a_stop_is_not_a_finish() {
    struct Clock;
    impl Bolt for Clock {
        type In<'a> = Number;
        type Out<'a> = Number;
        type State = u64;

        fn execute(&mut self, _: Number, _: &mut u64, _: &mut Context<Self>) -> Result<()> {
            Ok(())
        }

        fn tick(&mut self, ticks: &mut u64, context: &mut Context<Self>) -> Result<()> {
            *ticks += 1;
            context.emit(Number { n: *ticks })
        }

        fn finish(&mut self, _: &mut u64, context: &mut Context<Self>) -> Result<()> {
            context.emit(Number { n: 0 })
        }
    }
    struct Silent;
    impl ardea::Spout for Silent {
        type Out<'a> = Number;
        type Id = ();

        fn next(&mut self, _: &mut ardea::SpoutContext<Self>) -> Result<ardea::Next> {
            Ok(ardea::Next::Idle)
        }
    }
    let mut topology = Topology::new("test");
    let silent = topology.spout("silent", || Silent);
    let clock = topology.bolt("clock", silent.shuffle(), || Clock).tick(Duration::from_millis(5));
    let out = topology.capture("out", clock.global());
    let running = topology.start().unwrap();
    out.wait_for(3);
    running.stop().unwrap();
    let ticks = column(&out.rows());
    assert_eq!(ticks, Vec::from_iter(1..=ticks.len() as u64));
}

#[derive(Tuple)]
enum Parity {
    Even(Number),
    Odd(Number),
}

/// Sends each number to the stream of its parity, after adding 100 to those that came as odd.
struct Sort;

impl Bolt for Sort {
    type In<'a> = Parity;
    type Out<'a> = Parity;
    type State = ();

    fn execute(&mut self, input: Parity, _: &mut (), context: &mut Context<Self>) -> Result<()> {
        let n = match input {
            Parity::Even(number) => number.n,
            Parity::Odd(number) => number.n + 100,
        };
        context.count("sorted", 1)?;
        context.gauge("last", n as f64)?;
        context.emit([Parity::Even, Parity::Odd][n as usize % 2](Number { n }))
    }
}

#[test]
fn enums_give_a_bolt_several_inputs_and_streams() {
    let mut topology = Topology::new("test");
    let (one, other) = (numbers(&mut topology, "one", 4).0, numbers(&mut topology, "other", 2).0);
    let inputs = [one.shuffle().to(Parity::EVEN), other.shuffle().to(Parity::ODD)];
    let sorted = topology.bolt("sort", inputs, || Sort).parallelism(2);
    let odd = topology.capture("odd", sorted.stream(Parity::ODD).global());
    let both = topology.capture("both", sorted.global());
    assert_eq!(finish(topology)["sort"].metrics["sorted"], 6.0);
    assert_eq!(column(&odd.rows()), [1, 3, 101]);
    assert_eq!(column(&both.rows()), [0, 1, 2, 3, 100, 101]);
}

#[test]
fn a_sink_acks_only_what_it_has_flushed() {
    struct Fragile(Vec<u64>, Watched<Vec<u64>>);
    impl Sink for Fragile {
        type In<'a> = Number;

        fn write(&mut self, number: Number, instance: &mut ardea::SinkContext) -> Result<()> {
            assert!(number.n != 30_000 || instance.restarts() > 0);
            self.0.push(number.n);
            Ok(())
        }

        fn flush(&mut self) -> Result<()> {
            self.1.with(|durable| durable.append(&mut self.0));
            Ok(())
        }
    }
    let (mut topology, durable) = (Topology::new("test"), Watched::default());
    let (numbers, shared) = (numbers(&mut topology, "numbers", 50_000).0, durable.clone());
    topology.sink("out", numbers.shuffle(), move || Fragile(Vec::new(), shared.clone()));
    assert_eq!(finish(topology).restarts, 1);
    let mut durable = sorted(durable.with(std::mem::take));
    durable.dedup();
    assert_eq!(durable, Vec::from_iter(0..50_000));
}

#[test]
fn the_harness_drives_one_bolt() {
    let sale = |shop: &str, amount| Sale { shop: shop.into(), day: 1, amount };
    let mut test = BoltTest::new(|| Sum).keyed_by(["day", "shop"]);
    test.send(sale("a", 2)).unwrap().send(sale("a", 3)).unwrap().tick().unwrap();
    assert_eq!(test.output().unwrap().rows(), [json!({"shop": "a", "day": 1, "amount": 5})]);
    test.send(sale("b", 4)).unwrap();
    assert_eq!(test.finish().unwrap().rows(), [json!({"shop": "b", "day": 1, "amount": 4})]);

    let mut test = BoltTest::new(|| Sort);
    let output = test.send(Parity::Odd(Number { n: 1 })).unwrap().output().unwrap();
    assert_eq!((output.stream("odd"), output.stream("even")), (vec![json!({"n": 101})], vec![]));
    assert_eq!(output.counts.metrics["last"], 101.0);
}

#[test]
fn the_harness_forgets_what_a_bolt_keeps_in_its_own_fields() {
    struct Forgetful(u64);
    impl Bolt for Forgetful {
        type In<'a> = Number;
        type Out<'a> = Number;
        type State = ();

        fn execute(&mut self, _: Number, _: &mut (), context: &mut Context<Self>) -> Result<()> {
            self.0 += 1;
            context.emit(Number { n: self.0 })
        }
    }
    let mut test = BoltTest::new(|| Forgetful(0));
    test.send(Number { n: 0 }).unwrap().send(Number { n: 0 }).unwrap();
    assert_eq!(column(&test.finish().unwrap().rows()), [1, 1]);
}
