//! Which instance of a source reads which partitions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use ardea_plan::{Partition, Position, Seat, Share};

/// Gives the largest partition left to the instance with the least to do. Each instance gets its
/// shares in the source's order, and partitions with no size go round in turn.
pub fn assign(partitions: Vec<Partition>, parallelism: usize) -> Vec<Vec<Share>> {
    let mut partitions: Vec<_> = partitions.into_iter().enumerate().collect();
    partitions.sort_by_key(|(_, partition)| Reverse(partition.size.unwrap_or(u64::MAX)));
    let mut loads: BinaryHeap<_> = (0..parallelism).map(|index| Reverse((0, index))).collect();
    let mut shares = vec![Vec::new(); parallelism];
    for (number, partition) in partitions {
        let position = Position { at: partition.start.clone(), ..Position::default() };
        if let Some(Seat { number, group }) = partition.seat {
            shares[group % parallelism].push(Share { number, partition, position });
            continue;
        }
        let Reverse((load, index)) = &mut *loads.peek_mut().expect("an instance");
        *load += u128::from(partition.size.unwrap_or(u64::MAX)) + 1;
        shares[*index].push(Share { number, partition, position });
    }
    shares.iter_mut().for_each(|shares| shares.sort_by_key(|share| share.number));
    shares
}

/// An instance's shares at their saved positions, and then those that it has found for itself.
pub fn resume(
    listed: &[Share],
    mut positions: BTreeMap<usize, Position>,
    (index, parallelism): (usize, usize),
) -> Vec<Share> {
    let mut shares = listed.to_vec();
    for share in &mut shares {
        share.position = positions.remove(&share.number).unwrap_or(share.position.clone());
    }
    shares.extend(positions.into_iter().filter_map(|(number, position)| {
        let partition = *position.of.clone()?;
        let is_own = partition.seat?.group % parallelism == index;
        is_own.then_some(Share { number, partition, position })
    }));
    shares
}
