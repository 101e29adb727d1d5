//! The Stream API, with the cases of Heron's Streamlet and window tests.

use std::time::Duration;

use ardea::testing::{Capture, Value, Values, json};
use ardea::{Bolt, Context, EventTime, Result, Serde, Stream, Timestamp, Topology, Window};
use serde::Serialize;

use crate::parts::*;

fn items<T: Serialize + Clone + Send + Sync + 'static>(
    topology: &mut Topology,
    name: &str,
    all: impl IntoIterator<Item = T>,
) -> Stream<T> {
    topology.stream(name, Values::new(all.into_iter().map(Serde))).map(|it| it.0)
}

fn run(build: impl FnOnce(&mut Topology) -> Capture) -> Capture {
    let mut topology = Topology::new("test");
    let out = build(&mut topology);
    finish(topology);
    out
}

fn texts(out: &Capture) -> String {
    Vec::from_iter(out.sorted().iter().map(|it| it.as_str().unwrap())).join(" ")
}

/// Lets the first of each value through.
fn first_sight(stream: Stream<String>) -> Stream<String> {
    stream.key_by(String::clone).scan("seen", |seen: &mut bool, it, out| {
        if std::mem::replace(seen, true) { Ok(()) } else { out.emit(it) }
    })
}

#[test]
fn filter_and_transform() {
    let out = run(|it| {
        let kept = items(it, "numbers", 0..100u8).filter(|&n| n <= 7).repartition("letters", 3);
        kept.transform(|n, out| out.emit(format!("{}-{n}", char::from(b'A' + n)))).capture("out")
    });
    assert_eq!(texts(&out), "A-0 B-1 C-2 D-3 E-4 F-5 G-6 H-7");
}

#[test]
fn flat_map_filter_and_clone() {
    let out = run(|it| {
        let months = items(it, "text", ["may june july", "june august september july"])
            .flat_map(|it| it.split(' '));
        let summer = months
            .filter(|it| ["june", "july", "august"].contains(it))
            .map(|it| it[..3].to_owned());
        let short = first_sight(summer);
        short.clone().map(|it| it.to_uppercase()).union(short.map(|it| it + "_2018")).capture("out")
    });
    assert_eq!(texts(&out), "AUG JUL JUN aug_2018 jul_2018 jun_2018");
}

#[test]
fn split_into_streams() {
    let out = run(|it| {
        let all = items(it, "numbers", -3..100).filter(|&n| n <= 4);
        let (positive, others) = all.clone().split(|&n| n > 0);
        let named = |stream: Stream<i32>, name| stream.map(move |n| format!("{name}_{n}"));
        named(all, "all")
            .union(named(positive, "pos"))
            .union(named(others.filter(|&n| n < 0), "neg"))
            .capture("out")
    });
    assert_eq!(
        texts(&out),
        "all_-1 all_-2 all_-3 all_0 all_1 all_2 all_3 all_4 neg_-1 neg_-2 neg_-3 pos_1 pos_2 pos_3 pos_4"
    );
}

#[test]
fn running_and_final_reductions_by_key() {
    let out = run(|it| {
        let months = items(
            it,
            "months",
            (1..=12u8).zip([31u32, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]),
        );
        let season = |it: &(u8, u32)| {
            ["winter", "spring", "summer", "fall"][usize::from(it.0 % 12 / 3)].to_owned()
        };
        let running = months.clone().key_by(season).scan(
            "running",
            move |sums: &mut (u8, u32), month, out| {
                *sums = (sums.0 + 1, sums.1 + month.1);
                out.emit(format!("{}:{}:{}", season(&month), sums.0, sums.1))
            },
        );
        let total = months
            .key_by(season)
            .reduce("total", |one, other| (one.0, one.1 + other.1))
            .parallelism(3);
        running.union(total.map(|(season, sum)| format!("{season}={}", sum.1))).capture("out")
    });
    let expected = "fall:1:30 fall:2:61 fall:3:91 fall=91 spring:1:31 spring:2:61 spring:3:92 spring=92 \
                    summer:1:30 summer:2:61 summer:3:92 summer=92 winter:1:31 winter:2:59 winter:3:90 winter=90";
    assert_eq!(texts(&out), expected);
}

#[test]
fn union_of_two_sources() {
    let out = run(|it| {
        let upper =
            items(it, "one", [("Bach", 1717), ("Bach", 1723), ("Bizet", 1875), ("Bach", 1717)])
                .map(|it| (it.0.to_uppercase(), it.1));
        let plain = items(it, "other", [("Bach", 1723), ("Handel", 1717), ("Handel", 1717)])
            .map(|it| (it.0.to_owned(), it.1));
        first_sight(upper.union(plain).map(|(composer, year)| format!("{composer}-{year}")))
            .capture("out")
    });
    assert_eq!(texts(&out), "BACH-1717 BACH-1723 BIZET-1875 Bach-1723 Handel-1717");
}

#[test]
fn counts_are_combined_before_they_change_instance() {
    let mut topology = Topology::new("test");
    let one = items(
        &mut topology,
        "one",
        ["a heron in a stream", "reeds bend as wind moves on"].repeat(5),
    );
    let words = one
        .union(items(&mut topology, "other", ["six more words come from here"; 10]))
        .flat_map(|it| it.split(' '));
    let out = words
        .key_by(|it| (it.len(), it.to_string()))
        .count("counts")
        .map(|((_, word), n)| (word, n))
        .capture("out");
    let summary = finish(topology);
    assert_eq!(out.rows().iter().map(|it| it[1].as_u64().unwrap()).sum::<u64>(), 115);
    assert!(
        [json!(["a", 10]), json!(["heron", 5]), json!(["six", 10])]
            .iter()
            .all(|it| out.rows().contains(it))
    );
    assert_eq!(summary["counts"].received, 16);
}

#[test]
fn count_windows() {
    let pairs = |step| Vec::from_iter((2..=10).step_by(step).map(|it| (it - 1, it)));
    for (size, every, expected) in [
        (10, 5, vec![(1, 5), (1, 10)]),
        (2, 1, [vec![(1, 1)], pairs(1)].concat()),
        (7, 3, vec![(1, 3), (1, 6), (3, 9)]),
        (10, 10, vec![(1, 10)]),
        (2, 2, pairs(2)),
        (7, 7, vec![(1, 7)]),
    ] {
        let out = run(|it| {
            let windows = items(it, "numbers", 1..=10u8).key_by(|_| 0).count_window(size, every);
            windows.aggregate("lists", Vec::push, Vec::extend).map(|it| it.1).capture("out")
        });
        assert_eq!(
            out.rows(),
            Vec::from_iter(
                expected.into_iter().map(|(first, last)| Value::from_iter(first..=last))
            )
        );
    }
}

#[test]
fn windows_of_a_second_hold_one_number_each() {
    let second = Window::tumbling(Duration::from_secs(1));
    let out = run(|it| {
        let timed = items(it, "numbers", 1..=10)
            .event_time(|k| Timestamp::from_millis(1_504_573_536_000 + 1000 * k), Duration::ZERO);
        timed
            .key_by(|_| 0)
            .window(second)
            .aggregate("lists", Vec::push, Vec::extend)
            .map(|it| (it.1.start.seconds(), it.2))
            .capture("out")
    });
    assert_eq!(out.rows(), Vec::from_iter((1..=10).map(|k| json!([1_504_573_536 + k, [k]]))));
}

#[test]
fn windows_of_the_clock_hold_each_number_once() {
    let out = run(|it| {
        let timed = items(it, "numbers", 1..=10).rate(20.0).time(EventTime::clock()).key_by(|_| 0);
        let windows = timed.window(Window::tumbling(Duration::from_millis(50))).aggregate(
            "lists",
            Vec::push,
            Vec::extend,
        );
        windows.map(|it| it.2).capture("out")
    });
    assert_eq!(
        Vec::from_iter(out.rows().iter().flat_map(|it| it.as_array().unwrap().clone())),
        Vec::from_iter(1..=10)
    );
    assert!(out.rows().len() > 3);
}

#[test]
fn a_bolt_of_ones_own_keeps_state_in_a_chain() {
    struct Running;
    impl Bolt for Running {
        type In<'a> = Number;
        type Out<'a> = Number;
        type State = u64;

        fn execute(
            &mut self,
            input: Number,
            sum: &mut u64,
            context: &mut Context<Self>,
        ) -> Result<()> {
            *sum += input.n;
            context.emit(Number { n: *sum })
        }
    }
    let mut topology = Topology::new("test");
    let numbers = items(&mut topology, "texts", ["1", "5", "one", "1", "5"])
        .try_map(|it| it.parse().map(|n| Number { n }));
    let out = numbers.bolt("running", &["n"], || Running).map(|it| it.n).capture("out");
    assert_eq!(finish(topology)["texts"].bad, 1);
    assert_eq!(out.rows(), [1, 5, 2, 10]);
}

#[test]
fn a_capture_has_each_row_once_through_the_crash_test() {
    let mut topology = Topology::new("test");
    let out = items(&mut topology, "in", [1, 2, 2]).key_by(|it| *it).count("counts").capture("out");
    assert!(topology.start_crash_test().unwrap().wait().unwrap().restarts > 0);
    assert_eq!(out.sorted(), [json!([1, 1]), json!([2, 2])]);
}
