mod bridge;

use std::collections::VecDeque;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rmpv::Value;

use super::*;

fn values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Nil),
        any::<bool>().prop_map(Value::from),
        (any::<u64>(), 0..64).prop_map(|(number, shift)| Value::from(number >> shift)),
        (any::<i64>(), 0..64).prop_map(|(number, shift)| Value::from(number >> shift)),
        (-1e300..1e300).prop_map(Value::F64),
        prop_oneof!["[a-z]{0,40}", ".{0,100}", "x{65530,65540}"].prop_map(Value::from),
        vec(any::<u8>(), 0..300).prop_map(Value::Binary),
    ];
    leaf.prop_recursive(3, 40, 20, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..20).prop_map(Value::Array),
            vec((inner.clone(), inner), 0..20).prop_map(Value::Map),
        ]
    })
}

fn encode(value: &Value, encoder: &mut Encoder<'_>) {
    match value {
        Value::Boolean(it) => encoder.boolean(*it),
        Value::Integer(it) => match it.as_i64() {
            Some(number) => encoder.signed(number),
            None => encoder.unsigned(it.as_u64().unwrap()),
        },
        Value::F64(it) => encoder.float(*it),
        Value::String(it) => encoder.text(it.as_str().unwrap()),
        Value::Binary(it) => encoder.binary(it),
        Value::Array(all) => {
            encoder.list(all.len());
            all.iter().for_each(|it| encode(it, encoder));
        }
        Value::Map(all) => {
            encoder.map(all.len());
            all.iter().flat_map(|(key, it)| [key, it]).for_each(|it| encode(it, encoder));
        }
        _ => encoder.nil(),
    }
}

fn decode(decoder: &mut Decoder<'_>) -> Value {
    match decoder.item().unwrap() {
        Item::Nil => Value::Nil,
        Item::Boolean(it) => it.into(),
        Item::Unsigned(it) => it.into(),
        Item::Negative(it) => it.into(),
        Item::Float(it) => it.into(),
        Item::Decimal(it) => Value::Ext(1, it.into()),
        Item::Text(it) => it.into(),
        Item::Binary(it) => it.into(),
        Item::List(len) => Value::Array((0..len).map(|_| decode(decoder)).collect()),
        Item::Map(len) => {
            Value::Map((0..len).map(|_| (decode(decoder), decode(decoder))).collect())
        }
    }
}

/// The bytes that another MessagePack library writes.
fn reference(values: &[Value]) -> Vec<u8> {
    let mut bytes = Vec::new();
    values.iter().for_each(|value| rmpv::encode::write_value(&mut bytes, value).unwrap());
    bytes
}

fn one_ring() -> (Arena, RingSlot) {
    let (arena, mut layout) = Arena::create(2).unwrap();
    let slot = layout.ring(4096, 0, 1);
    arena.add(&layout).unwrap();
    (arena, slot)
}

fn send(writer: &mut Writer, body: &[u8]) -> Option<u64> {
    let fill = |room: &mut [u8]| Encoder::fill(room, |encoder| encoder.raw(body));
    let sent = writer.try_send(FrameKind::Whole, fill).ok();
    sent.or_else(|| {
        writer.renew(body.len()).then(|| writer.try_send(FrameKind::Whole, fill).unwrap())
    })
}

#[derive(Clone, Debug)]
enum Step {
    Send(Vec<u8>),
    Read { eager: bool },
    Flush,
    Grant(u32),
    ReplaceWriter,
    ReplaceReader,
}

fn steps() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => vec(any::<u8>(), 0..1000).prop_map(Step::Send),
        8 => any::<bool>().prop_map(|eager| Step::Read { eager }),
        1 => Just(Step::Flush),
        1 => (2..50u32).prop_map(Step::Grant),
        1 => Just(Step::ReplaceWriter),
        1 => Just(Step::ReplaceReader),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn values_encode_and_decode_as_another_library_does(value in values()) {
        let mut bytes = Vec::new();
        Encoder::append(&mut bytes, |encoder| encode(&value, encoder));
        prop_assert_eq!(&bytes, &reference(std::slice::from_ref(&value)));
        let len = bytes.len();
        bytes.extend([0xff; 20]);
        prop_assert_eq!(decode(&mut Decoder::new(&bytes)), value);
        prop_assert_eq!(Decoder::new(&bytes).value().unwrap().len(), len);
        prop_assert!(Decoder::new(&bytes[..len - 1]).value().is_err());
    }

    #[test]
    fn any_bytes_give_a_value_or_an_error(bytes in vec(any::<u8>(), 0..40)) {
        if let Ok(value) = Decoder::new(&bytes).value() {
            let mut rest = &bytes[..];
            prop_assert!(rmpv::decode::read_value(&mut rest).is_ok());
            prop_assert_eq!(value.len(), bytes.len() - rest.len());
        }
    }

    #[test]
    fn text_is_checked_as_std_does(text in "[a-z]{0,40}", flaw in any::<Option<(usize, u8)>>(), before in 0..40usize) {
        let mut bytes = text.into_bytes();
        if let Some((at, byte)) = flaw {
            bytes.insert(at % (bytes.len() + 1), byte);
        }
        // It lies across the end of a page, or just before it, among bytes that aren't text.
        let mut pages = vec![0xff; 3 * 4096];
        let start = pages.as_ptr().align_offset(4096) + 4096 - before;
        pages[start..][..bytes.len()].copy_from_slice(&bytes);
        let placed = &pages[start..][..bytes.len()];
        prop_assert_eq!(bytes::text(placed), str::from_utf8(&bytes).ok());
        let number = || bytes.iter().rev().fold(0, |number, &byte| number << 8 | u128::from(byte));
        prop_assert_eq!(bytes::short(placed), (bytes.len() < 16).then(number));
        let mut twice = bytes.clone();
        bytes::append(placed, &mut twice);
        prop_assert_eq!(&twice, &bytes.repeat(2));
        for other in twice.windows(bytes.len().max(1)) {
            prop_assert_eq!(bytes::same(placed, other), placed == other);
        }
    }

    #[test]
    fn a_ring_is_a_queue_whoever_is_replaced(steps in vec(steps(), 0..200)) {
        let (arena, slot) = one_ring();
        let (mut writer, mut reader) = (arena.writer(slot).unwrap(), arena.reader(slot).unwrap());
        let (mut queue, mut widest) = (VecDeque::new(), 4);
        for step in steps {
            match step {
                Step::Send(body) => match send(&mut writer, &body) {
                    Some(cursor) => queue.push_back((cursor, body)),
                    None => prop_assert!(queue.len() >= 2, "refused with a window to spare"),
                },
                Step::Read { eager } if reader.poll(eager) => {
                    let frame = reader.frame(0).unwrap();
                    let found = (reader.cursor(), frame.body.to_vec());
                    prop_assert_eq!(Some(found), queue.pop_front());
                    reader.advance(frame.size());
                }
                Step::Read { eager } => prop_assert!(queue.is_empty() || !eager && reader.is_open()),
                Step::Flush => writer.flush(),
                Step::Grant(window) => {
                    widest = widest.max(window as usize);
                    reader.grant(window);
                }
                Step::ReplaceWriter => writer = arena.writer(slot).unwrap(),
                Step::ReplaceReader => reader = arena.reader(slot).unwrap(),
            }
            prop_assert!(queue.len() <= widest);
        }
    }

    #[test]
    fn a_message_that_lost_fragments_is_dropped_and_the_next_is_whole(
        first in vec(any::<u8>(), 100..400), second in vec(any::<u8>(), 1..400), cut in 1..3usize,
    ) {
        let parts = |message| Fragment::cut(message, 40).collect::<Vec<_>>();
        for torn in [&parts(&first)[..cut], &parts(&first)[cut..]] {
            let mut assembler = Assembler::default();
            let whole = parts(&second);
            let messages: Vec<_> = torn.iter().chain(&whole).filter_map(|fragment| {
                let mut body = Vec::new();
                Encoder::append(&mut body, |encoder| fragment.encode(encoder));
                assert!(body.len() <= 40);
                assembler.add(&Fragment::decode(&body).unwrap())
            }).collect();
            prop_assert_eq!(&messages[..], std::slice::from_ref(&second));
        }
    }
}

#[test]
fn a_marker_needs_no_credit_and_stays_behind_the_data() {
    let (arena, slot) = one_ring();
    let (mut writer, mut reader) = (arena.writer(slot).unwrap(), arena.reader(slot).unwrap());
    reader.grant(1000);
    let sent = std::iter::from_fn(|| send(&mut writer, &[7; 12])).count();
    assert!(writer.try_mark(b"end"));
    assert!(reader.poll(false));
    assert_eq!(reader.frame(16 * (sent - 1)).unwrap().kind, FrameKind::Whole);
    let marker = reader.frame(16 * sent).unwrap();
    assert_eq!((marker.kind, marker.body), (FrameKind::Marker, &b"end"[..]));
}

/// The expected numbers come from the `xxhash` package for Python.
#[test]
fn key_hashes_are_fixed_for_ever() {
    let hash = |values: &[Value]| {
        let add = |hash, value| key::hash_encoded(&reference(&[value]), hash);
        values.iter().cloned().fold(0, add)
    };
    assert_eq!(hash(&["heron".into()]), 0x4a12_ddf8_0fd0_451a);
    assert_eq!(hash(&["a heron in the reeds".into()]), 0xc70c_ee10_3031_21ca);
    assert_eq!(hash(&[(-7).into()]), 0x1625_67a9_5669_7757);
    assert_eq!(hash(&["a".into(), 1.into(), true.into()]), 0x7b40_84d4_9fdc_c0ec);
    assert_ne!(hash(&["a".into(), "b".into()]), hash(&["b".into(), "a".into()]));
}

#[test]
fn equal_values_are_one_key() {
    let key = |value: Value| {
        let bytes = reference(&["skipped".into(), value]);
        let values = &bytes;
        let hash = key::hash_encoded(key::field(values, 1).unwrap(), 0);
        (hash, key::extract(values, &[1], &mut Vec::new()).unwrap().to_vec())
    };
    assert_eq!(key(Value::F64(3.0)), key(3.into()));
    assert_eq!(key(Value::F64(-0.0)), key(0.into()));
    assert_eq!(key(Value::F32(0.5)), key(Value::F64(0.5)));
    assert_eq!(key(Value::F64(-f64::NAN)), key(Value::F64(f64::NAN)));
    assert_ne!(key(Value::F64(0.5)), key(0.into()));
    let map = |names: [&str; 2], number: Value| {
        Value::Map(
            names.map(|it| (it.into(), Value::Array(vec![it.into(), number.clone()]))).into(),
        )
    };
    assert_eq!(key(map(["a", "b"], Value::F64(1.0))), key(map(["b", "a"], 1.into())));
    assert_ne!(key(map(["a", "b"], 1.into())), key(map(["a", "b"], 2.into())));
}

#[test]
fn loosely_a_number_is_its_digits_and_other_texts_stay_apart() {
    let key = |value: Value| {
        key::extract_loosely(&reference(&[value]), &[0], &mut Vec::new()).unwrap().to_vec()
    };
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let (signed, unsigned) = (random.i64(..) >> random.u32(..64), random.u64(..));
        assert_eq!(key(signed.into()), key(signed.to_string().into()));
        assert_eq!(key(unsigned.into()), key(unsigned.to_string().into()));
    }
    let long = ["100000000000000000000000", "100000000000000000000001", "9007199254740993"];
    let texts = ["7", "07", "+7", "7.0", " 7", "-7", "0", "-0", "-", "", "7e0", "9007199254740992"];
    let keys = texts.iter().chain(&long).map(|&it| key(it.into()));
    assert_eq!(std::collections::BTreeSet::from_iter(keys).len(), texts.len() + long.len());
}

#[test]
fn credit_is_some_tens_of_milliseconds_of_work() {
    let mut pace = Throughput::default();
    pace.record(4, Duration::from_nanos(400));
    assert_eq!(pace.window(1), 64, "it starts small");
    (0..100).for_each(|_| pace.record(10_000, Duration::from_millis(1)));
    assert!((199_000..=200_000).contains(&pace.window(2)));
    (0..20).for_each(|_| pace.record(1, Duration::from_millis(10)));
    assert!((3..=5).contains(&pace.window(1)), "it follows a bolt that turns slow");
}

#[test]
fn a_histogram_knows_each_quantile_to_within_a_half() {
    let arena = crate::Arena::create(1).unwrap().0;
    for seed in 0..50 {
        let (histogram, mut random) = (&arena.boards()[0].execute, fastrand::Rng::with_seed(seed));
        let before = histogram.read();
        let mut all = Vec::from_iter((0..1000).map(|_| random.u64(2..1 << (5 + seed / 2))));
        all.iter().for_each(|&it| histogram.record(3, std::time::Duration::from_nanos(3 * it)));
        all.sort_unstable();
        let new = histogram.read().since(&before);
        assert_eq!(new.below(16), 3 * all.partition_point(|&it| it < 16) as u64);
        for (part, exact) in [(0.5, all[499]), (0.99, all[989])] {
            let ratio = new.quantile(part).unwrap() * 1e9 / exact as f64;
            assert!((0.66..=1.51).contains(&ratio), "{seed}: {ratio}");
        }
    }
}
