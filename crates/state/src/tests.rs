use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Table;

/// Keys of every length around the longest that fits in a slot, with hashes that often collide.
fn key(number: u16) -> (u64, Vec<u8>) {
    let bytes = number.to_le_bytes().into_iter().chain([0; 30]);
    (u64::from(number / 3), bytes.take(2 + usize::from(number) % 30).collect())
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
            table.try_retain(|key, count| {
                visited.push((key.to_vec(), *count));
                Ok::<_, ()>(*count > threshold)
            }).unwrap();
            visited.sort();
            prop_assert_eq!(visited, tree.clone().into_iter().collect::<Vec<_>>());
            tree.retain(|_, count| *count > threshold);
        }
    }
}
