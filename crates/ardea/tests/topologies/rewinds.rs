//! Windows and joins against plain calculations, while instances fail at random; and watermarks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ardea::testing::{Value, json};
use ardea::{
    Bolt, Context, Error, EventTime, Failure, Next, Result, Serde, Source, SourceContext, Stream,
    Timestamp, Topology, Window,
};
use serde::Serialize;

use crate::parts::*;

/// A key, a time in seconds, and a number of its own.
type Event = (u8, i64, u32);

/// Partitions that a test can add to. They end if it says so.
#[derive(Clone)]
struct Feed(Watched<(Vec<Vec<Event>>, bool)>);

impl Source for Feed {
    type Out<'a> = Serde<Event>;
    type Partition = usize;
    type Position = usize;

    fn partitions(&self) -> Result<Vec<usize>> {
        Ok(self.0.with(|it| (0..it.0.len()).collect()))
    }

    fn read(
        &mut self,
        &number: &usize,
        at: &mut usize,
        context: &mut SourceContext<Self>,
    ) -> Result<Next> {
        match self.0.with(|it| (it.0[number].get(*at).copied(), it.1)) {
            (None, ends) => Ok(if ends { Next::Done } else { Next::Idle }),
            (Some(event), _) => {
                *at += 1;
                context.emit_at(Timestamp::from_seconds(event.1), Serde(event)).map(|()| Next::More)
            }
        }
    }
}

fn feed(
    topology: &mut Topology,
    name: &str,
    partitions: Vec<Vec<Event>>,
    ends: bool,
    time: EventTime,
) -> (Stream<Event>, Feed) {
    let feed = Feed(Watched::default());
    feed.0.with(|it| *it = (partitions, ends));
    let time = time.clone().max_delay(time.max_delay.unwrap_or_default());
    (topology.stream(name, feed.clone()).map(|it| it.0).time(time), feed)
}

fn quick() -> Topology {
    let mut topology = Topology::new("test");
    topology.checkpoint_interval(Duration::from_millis(10)).retries(1000, Duration::ZERO);
    topology
}

fn seconds(count: i64) -> Duration {
    Duration::from_secs(count as u64)
}

/// Fails once at every 400th item that it sees, up to five times.
fn fragile<T: 'static>(stream: Stream<T>) -> Stream<T> {
    let seen = Arc::new(AtomicU64::new(1));
    stream.transform(move |item, out| match seen.fetch_add(1, Relaxed) {
        seen @ ..=2000 if seen % 400 == 0 => Err(Error::msg("a fault")),
        _ => out.emit(item),
    })
}

/// Runs two random inputs through what `build` makes, and compares with what `expect` does.
fn check<T: Serialize + 'static>(
    build: impl Fn(Stream<Event>, Stream<Event>) -> Stream<T>,
    expect: impl Fn(&[Event], &[Event]) -> Vec<Value>,
) {
    for seed in 0..4 {
        let (mut random, mut topology, mut ids) = (fastrand::Rng::with_seed(seed), quick(), 0..);
        let [(left, lefts), (right, rights)] = ["left", "right"].map(|name| {
            let mut event =
                |at: i64| (random.u8(..12), at - 100 + random.i64(0..6), ids.next().unwrap());
            let partitions =
                Vec::from_iter((0..3).map(|_| Vec::from_iter((0..250).map(&mut event))));
            let stream = feed(
                &mut topology,
                name,
                partitions.clone(),
                true,
                EventTime::given().max_delay(seconds(5)),
            )
            .0;
            (fragile(stream.rate(4000.0).parallelism(random.usize(1..4))), partitions.concat())
        });
        let out = fragile(build(left, right).parallelism(random.usize(1..4))).capture("out");
        assert!(finish(topology).restarts > 0);
        let mut expected = expect(&lefts, &rights);
        expected.sort_by_cached_key(Value::to_string);
        assert!(
            out.sorted() == expected,
            "seed {seed}: {} rows and not {}",
            out.rows().len(),
            expected.len()
        );
    }
}

fn outer_join(
    left: &[Event],
    right: &[Event],
    matches: impl Fn(&Event, &Event) -> bool,
) -> Vec<Value> {
    let matches = |one: &Event, other: &Event| one.0 == other.0 && matches(one, other);
    let pairs = left.iter().flat_map(|one| {
        right.iter().filter(|other| matches(one, other)).map(move |other| json!([one, other]))
    });
    let lefts = left
        .iter()
        .filter(|one| !right.iter().any(|other| matches(one, other)))
        .map(|it| json!([it, null]));
    let rights = right
        .iter()
        .filter(|other| !left.iter().any(|one| matches(one, other)))
        .map(|it| json!([null, it]));
    pairs.chain(lefts).chain(rights).collect()
}

#[test]
fn interval_joins() {
    let join = |left: Stream<Event>, right: Stream<Event>| {
        left.key_by(|it| it.0).join_within(right.key_by(|it| it.0), seconds(2))
    };
    let expect = |left: &[Event], right: &[Event], wanted: fn(&Value) -> bool| {
        Vec::from_iter(
            outer_join(left, right, |one, other| (one.1 - other.1).abs() <= 2)
                .into_iter()
                .filter(wanted),
        )
    };
    check(
        |left, right| join(left, right).outer("join"),
        |left, right| expect(left, right, |_| true),
    );
    check(
        |left, right| join(left, right).left("join"),
        |left, right| expect(left, right, |it| !it[0].is_null()),
    );
    check(
        |left, right| join(left, right).right("join"),
        |left, right| expect(left, right, |it| !it[1].is_null()),
    );
    check(
        |left, right| join(left, right).inner("join"),
        |left, right| expect(left, right, |it| !it[0].is_null() && !it[1].is_null()),
    );
}

#[test]
fn window_joins() {
    check(
        |left, right| {
            left.key_by(|it| it.0)
                .join_window(right.key_by(|it| it.0), Window::tumbling(seconds(4)))
                .outer("join")
        },
        |left, right| {
            outer_join(left, right, |one, other| one.1.div_euclid(4) == other.1.div_euclid(4))
        },
    );
}

/// A row is its time, so that two versions with one time are equal.
#[test]
fn a_join_sees_a_table_as_it_was_at_each_time() {
    let row = |it: &Event| Some(it.1).filter(|time| time % 5 != 0);
    check(
        |left, right| {
            left.key_by(|it| it.0).join_table(right.map(move |it| (it.0, row(&it)))).left("join")
        },
        |left, right| {
            let newest = |one: &Event| {
                right.iter().filter(|it| it.0 == one.0 && it.1 <= one.1).max_by_key(|it| it.1)
            };
            left.iter().map(|one| json!([one, newest(one).and_then(row)])).collect()
        },
    );
}

#[test]
fn sliding_windows_and_windows_of_those() {
    let sliding = Window::sliding(seconds(10), seconds(4));
    check(
        |left, right| {
            let sums = left.union(right).key_by(|it| it.0).window(sliding.clone()).aggregate(
                "sums",
                |sum: &mut u32, it| *sum += it.2,
                |sum, more| *sum += more,
            );
            let most = sums
                .map(|it| it.2)
                .key_by(|_| true)
                .window(Window::tumbling(seconds(4)))
                .reduce("most", u32::max);
            most.map(|(_, span, most)| (span.start.seconds(), most))
        },
        |left, right| {
            let greatest = |start: i64| {
                let mut sums = BTreeMap::<_, u32>::new();
                left.iter()
                    .chain(right)
                    .filter(|it| (start..start + 10).contains(&it.1))
                    .for_each(|it| *sums.entry(it.0).or_default() += it.2);
                Some(json!([start + 8, sums.values().max()?]))
            };
            (-200..300).step_by(4).filter_map(greatest).collect()
        },
    );
}

#[test]
fn sessions() {
    check(
        |left, right| {
            left.union(right)
                .key_by(|it| it.0)
                .window(Window::Session(seconds(3)))
                .count("sessions")
                .map(|it| (it.0, it.1.start.seconds(), it.1.end.seconds(), it.2))
        },
        |left, right| {
            let mut all = [left, right].concat();
            all.sort_unstable();
            let sessions = all.chunk_by(|one, next| one.0 == next.0 && next.1 < one.1 + 3);
            sessions.map(|it| json!([it[0].0, it[0].1, it[it.len() - 1].1 + 3, it.len()])).collect()
        },
    );
}

fn at(times: &[i64]) -> Vec<Event> {
    times.iter().map(|&time| (0, time, 0)).collect()
}

fn minutes(stream: Stream<Event>) -> ardea::testing::Capture {
    stream
        .key_by(|it| it.0)
        .window(Window::tumbling(seconds(60)))
        .count("minutes")
        .map(|it| (it.1.start.seconds(), it.2))
        .capture("out")
}

#[test]
fn an_empty_partition_holds_a_window_only_until_it_is_idle() {
    let (mut topology, began, idle_after) =
        (quick(), std::time::Instant::now(), Duration::from_millis(300));
    let (stream, input) = feed(
        &mut topology,
        "in",
        vec![at(&[10, 70]), at(&[])],
        false,
        EventTime::given().idle_after(idle_after),
    );
    let (out, running) = (minutes(stream.parallelism(3)), topology.start().unwrap());
    assert_eq!(out.wait_for(1), [json!([0, 1])]);
    assert!(began.elapsed() >= idle_after);
    input.0.with(|it| *it = (vec![at(&[10, 70]), at(&[20, 80])], true));
    let summary = running.wait().unwrap();
    assert_eq!(
        (summary["in"].late + summary["minutes"].late, out.rows()),
        (1, vec![json!([0, 1]), json!([60, 2])])
    );
}

#[test]
fn a_partition_with_a_backlog_is_never_idle() {
    let (mut topology, idle_after) = (quick(), Duration::from_millis(100));
    let (stream, input) = feed(
        &mut topology,
        "in",
        vec![at(&[10, 200]), at(&[20, 30])],
        false,
        EventTime::given().idle_after(idle_after),
    );
    let slept = std::sync::Once::new();
    let out = minutes(stream.map(move |it| {
        Some(it).inspect(|_| slept.call_once(|| std::thread::sleep(idle_after * 3))).unwrap()
    }));
    let _running = topology.start().unwrap();
    assert_eq!(out.wait_for(1), [json!([0, 3])]);
    drop(input);
}

#[test]
fn after_a_rewind_one_partition_does_not_make_another_late() {
    let (mut topology, failed) = (quick(), Watched::<bool>::default());
    let (stream, input) =
        feed(&mut topology, "in", vec![at(&[10]), at(&[10])], false, EventTime::given());
    let (seen, fails) = (stream.clone().capture("seen"), failed.clone());
    let out = minutes(stream.transform(move |it, out| {
        if it.1 == 500 && !fails.with(|it| std::mem::replace(it, true)) {
            Err(Error::msg("a fault"))
        } else {
            out.emit(it)
        }
    }));
    let running = topology.start().unwrap();
    seen.wait_for(2);
    input.0.with(|it| it.0[0].extend(at(&[500])));
    seen.wait_for(3);
    input.0.with(|it| (it.0[1], it.1) = (at(&[10, 20]), true));
    assert_eq!(running.wait().unwrap().restarts, 1);
    assert_eq!(out.rows(), [json!([0, 3]), json!([480, 1])]);
}

#[test]
fn a_left_join_gives_no_lone_row_before_its_pair() {
    let mut topology = quick();
    let (left, _) = feed(&mut topology, "left", vec![at(&[0])], true, EventTime::given());
    let (right, input) = feed(&mut topology, "right", vec![at(&[])], false, EventTime::given());
    let seen = left.clone().capture("seen");
    let out = left
        .key_by(|it| it.0)
        .join_within(right.key_by(|it| it.0), seconds(5))
        .left("join")
        .capture("out");
    let running = topology.start().unwrap();
    seen.wait_for(1);
    input.0.with(|it| *it = (vec![at(&[2])], true));
    running.wait().unwrap();
    assert_eq!(out.rows(), [json!([[0, 0, 0], [0, 2, 0]])]);
}

#[test]
fn an_endless_reduction_gives_the_keys_that_changed_and_state_expires() {
    let mut topology = quick();
    let (stream, input) =
        feed(&mut topology, "in", vec![vec![(1, 0, 0), (2, 0, 0)]], false, EventTime::given());
    let totals = stream.clone().key_by(|it| it.0).count("totals").capture("out");
    let runs = stream
        .key_by(|it| it.0)
        .scan("runs", |run: &mut u32, _, out| out.emit(std::mem::replace(run, *run + 1)));
    let (runs, running) =
        (runs.expire_after(seconds(60)).capture("lengths"), topology.start().unwrap());
    totals.wait_for(2);
    input.0.with(|it| {
        *it = (vec![vec![(1, 0, 0), (2, 0, 0), (2, 59, 0), (2, 118, 0), (2, 178, 0)]], true)
    });
    running.wait().unwrap();
    assert_eq!(totals.rows().iter().filter(|it| it[0] == 1).count(), 1);
    assert_eq!(
        (totals.rows().last(), runs.rows()),
        (Some(&json!([2, 4])), [0, 0, 1, 2, 0].map(Value::from).to_vec())
    );
}

struct Sum;

impl Bolt for Sum {
    type In<'a> = Number;
    type Out<'a> = Number;
    type State = u64;

    fn execute(&mut self, input: Number, sum: &mut u64, context: &mut Context<Self>) -> Result<()> {
        *sum += input.n;
        if context.restarts() < 3 && input.n % 50_000 == 7 * u64::from(context.restarts() + 1) {
            Err(Error::msg("a fault"))
        } else {
            Ok(())
        }
    }

    fn finish(&mut self, sum: &mut u64, context: &mut Context<Self>) -> Result<()> {
        context.emit(Number { n: *sum })
    }
}

#[test]
fn a_plain_spout_hears_acks_on_commit_and_failures_on_a_rewind() {
    let mut topology = quick();
    let (numbers, log) = numbers(&mut topology, "numbers", 200_000);
    let sum = topology.bolt("sum", numbers.global(), || Sum);
    let out = topology.capture("out", sum.global());
    assert_eq!(finish(topology).restarts, 3);
    assert_eq!(column(&out.rows()), [199_999 * 100_000]);
    log.with(|log| {
        assert_eq!(sorted(log.acked.clone()), Vec::from_iter(0..200_000));
        assert!(
            !log.failed.is_empty() && log.failed.iter().all(|it| it.1 == Failure::InstanceLost)
        );
    });

    for (id, cause) in [(false, "a rewind has lost tuples"), (true, "has no `fail`")] {
        let mut topology = quick();
        let once = topology.spout("once", move || match id {
            true => Once(|context| context.emit_tracked(7, Number { n: 7 })),
            false => Once(|context| context.emit(Number { n: 7 })),
        });
        topology.bolt("sum", once.global(), || Sum);
        assert_has(&failure(topology), &[cause]);
    }
}

#[test]
fn a_checkpoint_waits_for_tickets_on_other_threads() {
    let mut topology = quick();
    let (numbers, _) = numbers(&mut topology, "numbers", 300);
    let replies = each(&mut topology, "replies", numbers.shuffle(), |n, context| {
        let (ticket, emitter) = (context.hold(), context.emitter());
        std::thread::sleep(Duration::from_micros(300));
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(20));
            emitter.emit_anchored([&ticket], Number { n }).map(|()| ticket.ack())
        });
        if n == 200 && context.restarts() == 0 { Err(Error::msg("a fault")) } else { Ok(()) }
    });
    let out = topology.capture("out", replies.global());
    finish(topology);
    assert_eq!(column(&out.rows()), Vec::from_iter(0..300));
}
