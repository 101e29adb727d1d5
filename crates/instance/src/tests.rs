use std::collections::{BTreeMap, BTreeSet};

use ardea_transport::{Decoder, Encoder, key};
use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::envelope::{Envelope, Roots, Shape, edge};
use crate::trees::Trees;
use crate::value::{Encode, Value};

const SALT: u64 = 0x5851_f42d_4c95_7f2d;

fn encoded(value: &impl Encode) -> Vec<u8> {
    let mut bytes = Vec::new();
    Encoder::append(&mut bytes, |encoder| value.encode(encoder));
    bytes
}

/// It reads back, serde reads it too, and it hashes as its bytes do.
fn check<T>(value: T)
where
    T: Encode + for<'a> Value<'a> + serde::de::DeserializeOwned + PartialEq + std::fmt::Debug,
{
    let bytes = encoded(&value);
    assert_eq!(T::decode(&mut Decoder::new(&bytes)).unwrap(), value);
    assert_eq!(rmp_serde::from_slice::<T>(&bytes).unwrap(), value);
    assert_eq!(value.hash_key(7), key::hash_encoded(&bytes, 7));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn fields_survive_their_encoding(
        (signed, unsigned, small, float) in any::<(i64, u64, i8, f32)>(), text in ".{0,40}",
        nested in btree_map(".{0,5}", vec(any::<Option<i32>>(), 0..20), 0..20),
    ) {
        check(signed);
        check(unsigned);
        check(small);
        check(float);
        check(text);
        check(nested);
    }

    #[test]
    fn any_bytes_give_a_tuple_or_an_error(
        bytes in vec(prop_oneof![0..4u8, 0x80..0xa4u8, 0xc0..=0xdfu8, any::<u8>()], 0..60),
        (keyed, tracked, timed) in any::<(bool, bool, bool)>(), depth in prop_oneof![4 => Just(0), 1 => 0..100_000usize],
    ) {
        let bytes = [vec![0x91; depth], bytes].concat();
        let (mut rest, is_whole) = (&bytes[..], Decoder::new(&bytes).value().is_ok());
        let shape = Shape { keyed, tracked, timed };
        prop_assert!(shape.read(&mut rest).is_err() || bytes.ends_with(rest));
        prop_assert!(is_whole || Vec::<Option<String>>::decode(&mut Decoder::new(&bytes)).is_err());
        prop_assert!(is_whole || BTreeMap::<String, Vec<f64>>::decode(&mut Decoder::new(&bytes)).is_err());
        prop_assert!(is_whole || crate::Serde::<serde_json::Value>::decode(&mut Decoder::new(&bytes)).is_err());
        let shown = serde_json::to_string(&crate::record::Values(&bytes));
        prop_assert!(shown.is_err() || depth <= crate::record::MAX_DEPTH || !is_whole);
        let fields = ["a".to_owned(), crate::record::REST.to_owned()];
        prop_assert!(crate::record::Entries::new(&fields, &bytes).count() <= bytes.len());
    }

    #[test]
    fn a_number_that_does_not_fit_is_refused(number in -300..300i64) {
        let read = u8::decode(&mut Decoder::new(&encoded(&number)));
        prop_assert_eq!(read.ok(), u8::try_from(number).ok());
    }

    #[test]
    fn an_envelope_keeps_its_roots(roots in btree_set(1u64 << 48.., 0..5), values in vec(any::<u8>(), 0..9)) {
        let singles = Vec::from_iter(roots.iter().chain(&roots).map(|&it| Roots::one(it).to_owned()));
        let (union, shape) = (Roots::union(&singles), Shape { keyed: false, tracked: true, timed: false });
        let mut message = Vec::new();
        Encoder::append(&mut message, |it| shape.write(Envelope { hash: 0, time: crate::Timestamp::MIN, roots: union.borrow() }, it));
        message.extend(&values);
        let (mut rest, mut found) = (&message[..], Vec::new());
        shape.read(&mut rest).unwrap().roots.for_each(|root| found.push(root));
        prop_assert_eq!((found, rest), (Vec::from_iter(roots), &values[..]));
    }

    #[test]
    fn a_tree_completes_at_its_last_ack_in_any_order(
        acks in vec(0..30u64, 1..200).prop_map(|it| Vec::from_iter(it.into_iter().zip(0..))).prop_shuffle(),
    ) {
        let (mut trees, mut open) = (Trees::new(0, 0, 0), BTreeMap::<_, (u64, BTreeSet<u64>)>::new());
        acks.iter().for_each(|&(tree, number)| open.entry(tree).or_default().1.extend([edge(SALT, number)]));
        for (&tree, (root, edges)) in &mut open {
            *root = trees.next_root();
            trees.insert(*root, edges.iter().fold(0, |all, it| all ^ it), tree);
        }
        for (tree, number) in acks {
            let (root, edges) = open.get_mut(&tree).unwrap();
            edges.remove(&edge(SALT, number));
            prop_assert_eq!(trees.apply(*root, edge(SALT, number)), edges.is_empty().then_some(tree));
        }
        prop_assert_eq!(trees.len(), 0);
    }
}

/// STORM-543.
#[test]
fn an_ack_for_an_earlier_incarnation_completes_nothing() {
    let (mut old, mut new) = (Trees::<u8>::new(3, 0, 0), Trees::new(3, 1, 0));
    let (old_root, new_root) = (old.next_root(), new.next_root());
    new.insert(new_root, 42, 7);
    assert_eq!((new.apply(old_root, 42), new.apply(old_root, 0)), (None, None));
    assert_eq!(new.apply(new_root, 42), Some(7));
}

#[test]
fn the_edges_of_equal_frames_never_cancel() {
    let edges = Vec::from_iter((0..1000u64).map(|frame| edge(SALT, frame * ((1 << 32) + 16))));
    let pairs = (0..1000).flat_map(|one| (0..one).map(move |other| (one, other)));
    let xors = BTreeSet::from_iter(pairs.map(|(one, other)| edges[one] ^ edges[other]));
    assert_eq!(xors.len(), 1000 * 999 / 2);
}

#[test]
fn an_idle_instance_of_a_bolt_holds_the_watermark_until_it_has_followed_the_others() {
    use crate::alignment::{Alignment, Lane};
    use crate::marker::Marker::{End, Idle, Watermark};
    let at = crate::Timestamp;
    let mut alignment = Alignment::new(vec![Lane::new(true, false, false); 3]);
    alignment.lanes[1].is_twin = true;
    for (lane, marker, expected) in [
        (0, Idle(at(5)), (i64::MIN, false)),
        (2, Idle(at(3)), (i64::MIN, false)),
        (1, Idle(at(5)), (5, true)),
        (0, Watermark(at(9)), (5, false)),
        (1, Idle(at(9)), (9, false)),
        (0, End(at(20)), (9, true)),
        (2, Watermark(at(12)), (12, false)),
    ] {
        alignment.hear(lane, marker);
        assert_eq!(alignment.watermark(), (at(expected.0), expected.1));
    }
}
