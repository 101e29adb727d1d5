//! Groupings. The cases with A and B have the shapes of Heron's integration tests.

use std::collections::{BTreeMap, BTreeSet};

use ardea::testing::{Values, json};
use ardea::{
    Bolt, Context, Grouping, Handle, Input, Next, Result, Serde, Spout, SpoutContext, Topology,
    Tuple,
};
use serde::{Deserialize, Serialize};

use crate::parts::*;

#[derive(Tuple)]
struct Word<'a> {
    word: &'a str,
}

struct Ab {
    words: std::ops::Range<usize>,
    numbered: bool,
}

impl Spout for Ab {
    type Out<'a> = Word<'a>;
    type Id = ();

    fn next(&mut self, context: &mut SpoutContext<Self>) -> Result<Next> {
        let Some(number) = self.words.next() else { return Ok(Next::Done) };
        let letter = ["A", "B"][number % 2];
        let word = if self.numbered { &format!("{letter}_{number}") } else { letter };
        context.emit_tracked((), Word { word }).map(|()| Next::More)
    }
}

fn ab(topology: &mut Topology, name: &str, count: usize) -> Handle<Word<'static>> {
    topology.spout(name, move || Ab { words: 0..count, numbered: false })
}

struct Repeat(usize);

impl Bolt for Repeat {
    type In<'a> = Word<'a>;
    type Out<'a> = Word<'a>;
    type State = ();

    fn execute(&mut self, input: Word, _: &mut (), context: &mut Context<Self>) -> Result<()> {
        (0..self.0).try_for_each(|_| context.emit(Word { word: input.word }))
    }
}

#[derive(Default)]
struct Distinct(BTreeSet<String>);

impl Bolt for Distinct {
    type In<'a> = Word<'a>;
    type Out<'a> = Number;
    type State = ();

    fn execute(&mut self, input: Word, _: &mut (), _: &mut Context<Self>) -> Result<()> {
        self.0.insert(input.word.to_owned());
        Ok(())
    }

    fn finish(&mut self, _: &mut (), context: &mut Context<Self>) -> Result<()> {
        context.emit(Number { n: self.0.len() as u64 })
    }
}

#[test]
fn letters_arrive_as_often_as_the_shape_says() {
    type Group = fn(&Handle<Word<'static>>) -> Input<Word<'static>>;
    // The instances of each spout, the grouping, the instances of each bolt, its emits, and the result.
    type Case = (&'static [usize], Group, &'static [usize], usize, usize);
    let cases: [Case; 8] = [
        (&[1], Handle::local_or_shuffle, &[3], 1, 5),
        (&[1], Handle::shuffle, &[3], 1, 5),
        (&[1], Handle::all, &[2], 1, 10),
        (&[3], Handle::shuffle, &[1], 1, 15),
        (&[3], Handle::shuffle, &[3], 1, 15),
        (&[1], Handle::shuffle, &[1, 1], 1, 10),
        (&[3, 3], Handle::shuffle, &[1], 1, 30),
        (&[1], Handle::shuffle, &[1], 2, 10),
    ];
    for (case, (spouts, group, bolts, emits, expected)) in cases.into_iter().enumerate() {
        let mut topology = Topology::new("test");
        let spout = |(at, &size)| ab(&mut topology, &format!("ab{at}"), 10).parallelism(size);
        let spouts: Vec<_> = spouts.iter().enumerate().map(spout).collect();
        let bolts = bolts.iter().enumerate().map(|(at, &size)| {
            let inputs = Vec::from_iter(spouts.iter().map(group));
            topology
                .bolt(&format!("bolt{at}"), inputs, move || Repeat(emits))
                .parallelism(size)
                .global()
        });
        let bolts: Vec<_> = bolts.collect();
        let out = topology.capture("out", bolts);
        let summary = finish(topology);
        let letters = ["A", "B"].map(|word| vec![json!({"word": word}); expected]);
        assert_eq!(out.sorted(), letters.concat(), "case {case}");
        assert_eq!(summary["ab0"].acked, summary["ab0"].emitted, "case {case}");
    }
}

#[test]
fn numbered_letters_arrive_once_each() {
    let mut topology = Topology::new("test");
    let words = topology.spout("ab", || Ab { words: 0..10, numbered: true });
    let words = topology.bolt("identity", words.shuffle(), || Repeat(1)).parallelism(2);
    let out = topology.capture("out", words.global());
    finish(topology);
    let expected = "A_0 A_2 A_4 A_6 A_8 B_1 B_3 B_5 B_7 B_9".split(' ');
    assert_eq!(out.sorted(), Vec::from_iter(expected.map(|word| json!({"word": word}))));
}

#[test]
fn global_uses_one_instance_and_fields_keep_a_word_together() {
    let mut topology = Topology::new("test");
    let words = ab(&mut topology, "ab", 400);
    let global = topology.bolt("global", words.global(), Distinct::default).parallelism(3);
    let fields = topology.bolt("fields", words.fields(["word"]), Distinct::default).parallelism(2);
    let (global, fields) =
        (topology.capture("g", global.global()), topology.capture("f", fields.global()));
    finish(topology);
    assert_eq!(column(&global.rows()), [0, 0, 2]);
    assert_eq!(column(&fields.rows()).iter().sum::<u64>(), 2);
}

#[test]
fn a_users_own_type_crosses_a_stream() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Item {
        name: String,
        size: u32,
    }
    #[derive(Clone, Tuple)]
    struct Parcel {
        item: Serde<Item>,
    }
    struct Open;
    impl Bolt for Open {
        type In<'a> = Parcel;
        type Out<'a> = Parcel;
        type State = ();

        fn execute(
            &mut self,
            parcel: Parcel,
            _: &mut (),
            context: &mut Context<Self>,
        ) -> Result<()> {
            context.emit(parcel)
        }
    }
    let items = || [("A", 10), ("B", 20), ("C", 30)].into_iter().cycle().take(10);
    let parcels =
        items().map(|(name, size)| Parcel { item: Serde(Item { name: name.into(), size }) });
    let mut topology = Topology::new("test");
    let parcels = topology.source("parcels", Values::new(parcels));
    let opened = topology.bolt("open", parcels.shuffle(), || Open);
    let out = topology.capture("out", opened.global());
    finish(topology);
    let expected = items().map(|(name, size)| json!({"item": {"name": name, "size": size}}));
    assert_eq!(out.rows(), Vec::from_iter(expected));
}

/// What each of four instances got, in order.
fn spread(input: Input<Number>, mut topology: Topology) -> Vec<Vec<u64>> {
    let got = Watched::<[Vec<u64>; 4]>::default();
    let shared = got.clone();
    let note = move |n, context: &mut Context<Each>| {
        shared.with(|got| got[context.index()].push(n));
        Ok(())
    };
    each(&mut topology, "reader", input, note).parallelism(4);
    finish(topology);
    got.with(|got| got.to_vec())
}

fn spread_of(numbers: Vec<u64>, group: fn(&Handle<Number>) -> Input<Number>) -> Vec<Vec<u64>> {
    let mut topology = Topology::new("test");
    let numbers =
        topology.source("numbers", Values::new(numbers.into_iter().map(|n| Number { n })));
    spread(group(&numbers), topology)
}

#[test]
fn shuffle_is_even_and_keeps_each_channels_order() {
    for got in spread_of((0..100_000).collect(), Handle::shuffle) {
        assert_eq!(got.len(), 25_000);
        assert!(got.is_sorted());
    }
}

#[test]
fn fields_give_each_key_one_owner_and_each_instance_its_share() {
    let got = spread_of((0..40_000).map(|n| n % 4000).collect(), |it| it.fields(["n"]));
    let keys = got.iter().map(|got| BTreeSet::from_iter(got).len());
    assert_eq!(keys.clone().sum::<usize>(), 4000);
    assert!(keys.into_iter().all(|keys| (900..1100).contains(&keys)));
}

#[test]
fn partial_key_halves_a_hot_key() {
    let mut sizes =
        Vec::from_iter(spread_of(vec![7; 1000], |it| it.partial_key(["n"])).iter().map(Vec::len));
    sizes.sort_unstable();
    assert_eq!(sizes, [0, 0, 500, 500]);
    let mut owners = BTreeMap::<_, BTreeSet<_>>::new();
    let got = spread_of((0..10_000).map(|n| n % 100).collect(), |it| it.partial_key(["n"]));
    for (index, got) in got.into_iter().enumerate() {
        got.into_iter().for_each(|n| owners.entry(n).or_default().extend([index]));
    }
    assert!(owners.len() == 100 && owners.values().all(|owners| owners.len() <= 2));
}

#[test]
fn a_custom_grouping_may_choose_none_or_several() {
    struct Bits;
    impl Grouping for Bits {
        type In<'a> = Number;

        fn choose(
            &mut self,
            tuple: Number,
            instances: usize,
            chosen: &mut Vec<usize>,
        ) -> Result<()> {
            chosen.extend((0..instances).filter(|bit| tuple.n >> bit & 1 == 1));
            Ok(())
        }
    }
    let got = spread_of(vec![0, 1, 6, 15], |it| it.custom(|| Bits));
    assert_eq!(got, [vec![1, 15], vec![6, 15], vec![6, 15], vec![15]]);
}

#[test]
fn direct_goes_where_the_sender_says() {
    let mut topology = Topology::new("test");
    let spout = topology.spout("numbers", || {
        Once(|context| {
            let last = context.instances_of("reader")? - 1;
            (0..6)
                .try_for_each(|n| context.emit_direct(last - n as usize % 3, Some(n), Number { n }))
        })
    });
    assert_eq!(spread(spout.direct(), topology), [vec![], vec![2, 5], vec![1, 4], vec![0, 3]]);
}
