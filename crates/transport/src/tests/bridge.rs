use std::sync::atomic::Ordering::SeqCst;

use super::*;

/// One container, with its end of a channel.
struct Side {
    arena: Arena,
    slot: RingSlot,
    bridge: Bridge,
    /// What it has sent, and the other is yet to get.
    wire: Vec<u8>,
}

impl Side {
    fn new(sends: bool) -> Self {
        let (arena, slot) = one_ring();
        let bridge =
            if sends { arena.bridge(0, &[slot], &[]) } else { arena.bridge(0, &[], &[slot]) };
        Self { bridge: bridge.unwrap(), arena, slot, wire: Vec::new() }
    }

    fn deliver(&mut self, other: &mut Self, most: usize, eager: bool) {
        let mut output = Vec::new();
        self.bridge.poll(eager);
        self.bridge.take_output(&mut output);
        self.wire.extend(output);
        other.bridge.receive(self.wire.drain(..most.min(self.wire.len())).as_slice()).unwrap();
    }
}

fn pair() -> (Side, Side) {
    let (mut near, mut far) = (Side::new(true), Side::new(false));
    connect(&mut near, &mut far, [false, false]);
    (near, far)
}

fn connect(near: &mut Side, far: &mut Side, peer_replaced: [bool; 2]) {
    for (side, replaced) in [near, far].into_iter().zip(peer_replaced) {
        side.wire.clear();
        side.bridge.connect(replaced);
    }
}

fn exchange(near: &mut Side, far: &mut Side) {
    for _ in 0..3 {
        far.deliver(near, usize::MAX, true);
        near.deliver(far, usize::MAX, true);
    }
}

fn read(reader: &mut Reader) -> Option<(u64, Vec<u8>)> {
    reader.poll(false);
    let frame = reader.frame(0)?;
    let (found, size) = ((reader.cursor(), frame.body.to_vec()), frame.size());
    reader.advance(size);
    Some(found)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Default::default() })]

    #[test]
    fn any_message_gives_frames_or_an_error(
        messages in vec((0..6u8, 0..2u32, [0..3u64, 0..3u64], [0..3u64, 0..80u64], prop::option::weighted(0.1, any::<u64>())), 1..8),
        filling in vec(prop_oneof![3 => Just(0), 1 => any::<u8>()], 80),
    ) {
        let (mut near, mut far) = pair();
        exchange(&mut near, &mut far);
        let (mut reader, mut sent) = (far.arena.reader(far.slot).unwrap(), 0);
        for (kind, channel, frames, bytes, wild) in messages {
            let cursors = [frames[0] << 32 | bytes[0], wild.unwrap_or(frames[1] << 32 | bytes[1])];
            let body = &filling[..if kind == 1 { bytes[1].saturating_sub(bytes[0]) as usize } else { 0 }];
            let message = [&[kind][..], &channel.to_le_bytes(), cursors.map(u64::to_le_bytes).as_flattened(), body].concat();
            sent += message.len();
            for side in [&mut near, &mut far] {
                if side.bridge.receive(&message).is_err() {
                    side.bridge.connect(false);
                }
                side.bridge.poll(true);
            }
            while let Some((_, body)) = read(&mut reader) {
                prop_assert!(body.len() < sent);
                let whole = Fragment::decode(&body).ok().and_then(|it| Assembler::default().add(&it));
                prop_assert!(whole.is_none_or(|it| it.len() < body.len()));
            }
        }
    }

    #[test]
    fn a_bridge_loses_frames_only_with_a_container_and_never_stalls(steps in vec((0..100u8, 0..900usize), 0..300), deaths: bool) {
        let (mut near, mut far) = pair();
        let (mut writer, mut reader) = (near.arena.writer(near.slot).unwrap(), far.arena.reader(far.slot).unwrap());
        let (mut sent, mut got, mut safe_from) = (Vec::new(), Vec::new(), 0);
        for (step, size) in steps {
            match step {
                0..35 => {
                    let body = [&(sent.len() as u32).to_le_bytes()[..], &vec![step; size]].concat();
                    sent.extend(send(&mut writer, &body).map(|cursor| (cursor, body)));
                }
                35..55 => near.deliver(&mut far, size * 3, size % 2 == 0),
                55..70 => far.deliver(&mut near, size / 10, false),
                70..90 => got.extend(read(&mut reader)),
                90..93 => reader.grant(2 + size as u32 / 20),
                93..95 => writer.flush(),
                98 if deaths => {
                    (near, safe_from) = (Side::new(true), sent.len());
                    writer = near.arena.writer(near.slot).unwrap();
                    connect(&mut near, &mut far, [false, true]);
                }
                99 if deaths => {
                    (far, safe_from) = (Side::new(false), sent.len());
                    reader = far.arena.reader(far.slot).unwrap();
                    connect(&mut near, &mut far, [true, false]);
                }
                _ => connect(&mut near, &mut far, [false, false]),
            }
        }
        for _ in 0..3 {
            exchange(&mut near, &mut far);
            got.extend(std::iter::from_fn(|| read(&mut reader)));
        }
        let mut unmatched = sent.iter();
        prop_assert!(got.iter().all(|it| unmatched.any(|sent| sent == it)), "in order, once, at the writer's cursor");
        prop_assert!(got.ends_with(&sent[safe_from..]));
        prop_assert!(writer.renew(900), "the credit has come back");
    }
}

#[test]
fn an_end_crosses_once_it_is_recorded_and_reaches_a_later_reader_too() {
    let (mut near, mut far) = pair();
    let (board, mut reader) = (near.arena.boards()[0].clone(), far.arena.reader(far.slot).unwrap());
    board.finished.store(true, SeqCst);
    assert!(near.arena.writer(near.slot).unwrap().try_mark(b"end"));
    exchange(&mut near, &mut far);
    assert_eq!(read(&mut reader), None);
    board.finish_recorded.store(true, SeqCst);
    exchange(&mut near, &mut far);
    assert_eq!(read(&mut reader), Some((0, b"end".to_vec())));
    far = Side::new(false);
    connect(&mut near, &mut far, [true, false]);
    exchange(&mut near, &mut far);
    assert!(far.arena.reader(far.slot).unwrap().has_ended());
}
