use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ardea_plan::{ALL_HASHES, Hashes};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Keys of every length around the longest that fits in a slot, with hashes that often collide.
fn key(number: u16) -> (u64, Vec<u8>) {
    let bytes = number.to_le_bytes().into_iter().chain([0; 30]);
    (
        u64::from(number / 3).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 3,
        bytes.take(2 + usize::from(number) % 30).collect(),
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn a_table_agrees_with_a_tree(rounds in vec((vec((0..3000u16, 0..5u8), 0..3000), 0..4u64), 1..5), salt: u64) {
        let (mut table, mut tree) = (Table::<u64>::new(salt), BTreeMap::<Vec<u8>, u64>::new());
        for (steps, threshold) in rounds {
            for (number, step) in steps {
                let (hash, key) = key(number);
                if step == 0 {
                    table.remove(hash, &key);
                    tree.remove(&key);
                } else {
                    *table.entry(hash, &key) += 1;
                    *tree.entry(key).or_default() += 1;
                }
            }
            let mut visited = Vec::new();
            table.try_retain(|_, key, count| {
                visited.push((key.to_vec(), *count));
                Ok::<_, ()>(*count > threshold)
            }).unwrap();
            visited.sort();
            prop_assert_eq!(visited, tree.clone().into_iter().collect::<Vec<_>>());
            tree.retain(|_, count| *count > threshold);
        }
    }

    #[test]
    fn any_range_of_a_checkpoint_is_what_the_state_was(
        rounds in vec((vec((0..400u16, 0..5u8), 0..120), 0..9u8), 1..25), cut: u64,
    ) {
        let folder = tempfile::tempdir().unwrap();
        let (mut state, mut tree) = (State::<String>::new(1), BTreeMap::<(u64, Vec<u8>), String>::new());
        let mut chain = Chain::new(folder.path(), Vec::new());
        for (round, (steps, crash)) in rounds.into_iter().enumerate() {
            for (number, step) in steps {
                let (hash, key) = key(number);
                if step == 0 {
                    state.values.remove(hash, &key);
                    tree.remove(&(hash, key));
                } else {
                    let more = "x".repeat(if number % 40 == 0 { 100_000 } else { 3 });
                    *state.values.entry(hash, &key) += &more;
                    *tree.entry((hash, key)).or_default() += &more;
                }
            }
            if let Some((mut changes, whole)) = state.save(0).unwrap() {
                chain.append(&round.to_string(), &mut changes, whole).unwrap();
            }
            prop_assert!(state.save(0).unwrap().is_none(), "nothing has changed since");
            while chain.settle().unwrap().is_some() && round % 2 == 0 {
                std::thread::yield_now();
            }
            if crash == 0 {
                state = restored(folder.path(), &chain.files, ALL_HASHES).unwrap();
            }
        }
        for range in [[0, cut], [cut.saturating_add(1), u64::MAX]] {
            let (mut part, mut found) = (restored(folder.path(), &chain.files, range).unwrap(), BTreeMap::new());
            part.values.try_retain(|hash, key, value| Ok::<_, ()>(found.insert((hash, key.to_vec()), value.clone()).is_none())).unwrap();
            prop_assert!(found.iter().eq(tree.iter().filter(|it| (range[0]..=range[1]).contains(&it.0.0))));
        }
    }

    #[test]
    fn a_state_that_follows_some_checkpoints_has_just_its_keys_as_they_were(
        rounds in vec((vec((0..400u16, 0..3u8), 0..120), 0..4u8, any::<[u64; 3]>()), 1..25),
    ) {
        let (folder, mut tree) = (tempfile::tempdir().unwrap(), BTreeMap::<(u64, Vec<u8>), String>::new());
        let (mut owner, mut follower, mut chain) = (State::<String>::new(1), State::new(2), Chain::new(folder.path(), Vec::new()));
        let mut hashes = [[0, 1 << 62], [1 << 63, u64::MAX]];
        for (checkpoint, (steps, choice, mut cuts)) in (1..).zip(rounds) {
            for (number, step) in steps {
                let (hash, key) = key(number);
                if step == 0 {
                    owner.values.remove(hash, &key);
                    tree.remove(&(hash, key));
                } else {
                    *owner.values.entry(hash, &key) += "x";
                    *tree.entry((hash, key)).or_default() += "x";
                }
            }
            if let Some((mut changes, whole)) = owner.save(checkpoint).unwrap() {
                chain.append(&file_name(checkpoint, "c", 0, 1, "state"), &mut changes, whole).unwrap();
            }
            while chain.settle().unwrap().is_some() {
                std::thread::yield_now();
            }
            match choice {
                0 => continue,
                1 => {
                    cuts.sort_unstable();
                    hashes = [[0, cuts[0]], [cuts[1], cuts[2]]];
                    let mut more = State::new(3);
                    bring(&mut follower, &hashes[..1], (checkpoint, &chain.files), folder.path()).unwrap();
                    bring(&mut more, &hashes[1..], (checkpoint, &chain.files), folder.path()).unwrap();
                    follower.absorb(more);
                }
                _ => bring(&mut follower, &hashes, (checkpoint, &chain.files), folder.path()).unwrap(),
            }
            prop_assert!(follower.is_saved());
            let mut found = BTreeMap::new();
            follower.values.save(true, |hash, key, value| {
                found.insert((hash, key.to_vec()), value.clone());
                Ok::<_, ()>(())
            }).unwrap();
            prop_assert!(found.iter().eq(tree.iter().filter(|it| hashes.iter().any(|range| (range[0]..=range[1]).contains(&it.0.0)))));
        }
    }

    /// Its checksums are right, so only what they cover is wrong.
    #[test]
    fn a_forged_file_gives_entries_or_an_error(
        body in vec(prop_oneof![3 => Just(0), 1 => 0..20u8, 1 => any::<u8>()], 0..200),
        len in prop::option::weighted(0.2, any::<u64>()), range: [u64; 2], shift in 0..64,
    ) {
        use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
        let (folder, mut bytes) = (tempfile::tempdir().unwrap(), b"ARDEA\0\x01\0".to_vec());
        for (len, body) in [(len.map_or(body.len() as u64, |it| it >> shift), &body[..]), (0, &[])] {
            let seed = xxh3_64(b"forged") ^ bytes.len() as u64;
            let head = [len, range[0], range[1], xxh3_64_with_seed(body, seed)].map(u64::to_le_bytes).concat();
            bytes.extend([&head, &xxh3_64_with_seed(&head, seed).to_le_bytes()[..], body].concat());
        }
        std::fs::write(folder.path().join("forged"), &bytes).unwrap();
        let files = [StateFile { name: "forged".into(), bytes: 0, range: ALL_HASHES }];
        let mut size = 0;
        let merged = file::merge(folder.path(), &files, |it| {
 size += it.bytes.len();
 Ok(())
 });
        prop_assert!(size <= body.len() && merged.err().is_none_or(|it| it.to_string().contains("forged")));
        drop(restored(folder.path(), &files, ALL_HASHES));
    }

    #[test]
    fn timers_fire_once_and_in_order_through_a_restore(steps in vec((0..30u16, 0..40i64, 0..12u8), 0..300)) {
        let folder = tempfile::tempdir().unwrap();
        let (mut state, mut set) = (State::<String>::new(1), BTreeSet::new());
        let mut chain = Chain::new(folder.path(), Vec::new());
        for (at, (number, time, step)) in steps.into_iter().chain([(0, 40, 0)]).enumerate() {
            let (hash, mut key) = key(number);
            match step {
                0 => {
                    let pop = || state.timers[0].pop(time, &mut key, drop).map(|it| (it.0, key.clone()));
                    let fired = Vec::from_iter(std::iter::from_fn(pop));
                    prop_assert!(fired.is_sorted_by_key(|it| it.0));
                    let due = BTreeSet::from_iter(set.extract_if(.., |it: &(i64, Vec<u8>)| it.0 < time));
                    prop_assert_eq!((fired.len(), BTreeSet::from_iter(fired)), (due.len(), due));
                }
                1 => if let Some((mut changes, whole)) = state.save(0).unwrap() {
                    chain.append(&at.to_string(), &mut changes, whole).unwrap();
                    state = restored(folder.path(), &chain.files, ALL_HASHES).unwrap();
                },
                2..5 => {
                    state.timers[0].cancel(hash, &key, time);
                    set.remove(&(time, key));
                }
                _ => {
                    state.timers[0].set(hash, &key, time);
                    set.insert((time, key));
                }
            }
        }
    }
}

fn restored(folder: &Path, files: &[StateFile], range: [u64; 2]) -> anyhow::Result<State<String>> {
    let files = Vec::from_iter(files.iter().map(|it| StateFile { range, ..it.clone() }));
    let mut state = State::new(2);
    bring(&mut state, &[range], (0, &files), folder).map(|()| state)
}

fn bring(
    state: &mut State<String>,
    hashes: &[Hashes],
    to: (u64, &[StateFile]),
    folder: &Path,
) -> anyhow::Result<()> {
    let mut load = state.begin(hashes, to, folder)?;
    while state.load(&mut load, |_| String::new())? {}
    Ok(())
}

#[test]
fn a_checkpoint_costs_what_changed_and_files_stay_few() {
    let (folder, mut state) = (tempfile::tempdir().unwrap(), State::<u64>::new(1));
    let mut chain = Chain::new(folder.path(), Vec::new());
    for round in 0..300 {
        for number in if round == 0 { 0..30_000 } else { round * 10..round * 10 + 10 } {
            *state.values.entry(key(number).0, &key(number).1) += 1;
        }
        let (mut changes, whole) = state.save(0).unwrap().unwrap();
        assert_eq!(changes.count(), if round == 0 { 30_000 } else { 10 });
        chain.append(&round.to_string(), &mut changes, whole).unwrap();
        while chain.settle().unwrap().is_some() {
            std::thread::yield_now();
        }
        assert!(chain.files.len() < 16 && chain.files[0].name == "0");
    }
}

#[test]
fn the_stored_sample_opens_and_no_damage_to_it_goes_unseen() {
    let (sample, folder) = (include_bytes!("../samples/state-1"), tempfile::tempdir().unwrap());
    let read = |bytes: &[u8]| {
        std::fs::write(folder.path().join("state-1"), bytes).unwrap();
        let file = StateFile { name: "state-1".into(), bytes: 0, range: ALL_HASHES };
        restored(folder.path(), &[file], ALL_HASHES).map_err(|it| format!("{it:#}"))
    };
    let mut state = read(sample).unwrap();
    assert_eq!(state.values.entry(7, b"\xa5heron"), "wades");
    assert_eq!(state.timers[0].pop(i64::MAX, &mut Vec::new(), drop), Some((60, 7)));
    for at in 0..sample.len() {
        assert!(read(&sample[..at]).err().unwrap().ends_with("state-1`: it is cut off"));
        let mut flipped = sample.to_vec();
        flipped[at] ^= 0x10;
        let error = read(&flipped).err().unwrap();
        assert!(
            error.contains(if at == 6 || at == 7 { "newer Ardea" } else { "corrupt" }),
            "{error}"
        );
    }
}
