//! Which instance of a source reads which partitions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use ardea_plan::{Component, Owners, Position, Share};

/// Gives the largest partition left to the instance with the least to do, unless a group or a rescale has
/// chosen its reader. Each instance gets its shares in the source's order, and partitions with no size go round in turn.
pub fn assign(Component { partitions, parallelism, owners, .. }: &Component) -> Vec<Vec<Share>> {
    let mut partitions: Vec<_> = partitions.iter().cloned().enumerate().collect();
    partitions.sort_by_key(|(_, partition)| Reverse(partition.size.unwrap_or(u64::MAX)));
    let mut loads: BinaryHeap<_> = (0..*parallelism).map(|index| Reverse((0, index))).collect();
    let mut shares = vec![Vec::new(); *parallelism];
    for (number, partition) in partitions {
        let position = Position { at: partition.start.clone(), ..Position::default() };
        let share =
            Share { number: partition.seat.map_or(number, |it| it.number), partition, position };
        if share.partition.seat.is_some() || !owners.0.is_empty() {
            shares[owners.reader(group(&share), *parallelism)].push(share);
            continue;
        }
        let Reverse((load, index)) = &mut *loads.peek_mut().expect("an instance");
        *load += u128::from(share.partition.size.unwrap_or(u64::MAX)) + 1;
        shares[*index].push(share);
    }
    shares.iter_mut().for_each(|shares| shares.sort_by_key(|share| share.number));
    shares
}

fn group(share: &Share) -> usize {
    share.partition.seat.map_or(share.number, |it| it.group)
}

/// The readers at another parallelism, with as few partitions moved as will do. Groups that aren't numbered in
/// a row go round in turn.
pub fn reassign(shares: &[Vec<Share>], parallelism: usize) -> Owners {
    let readers =
        (0..).zip(shares).flat_map(|(index, own)| own.iter().map(move |it| (group(it), index)));
    let readers = BTreeMap::from_iter(readers).into_iter().enumerate();
    Owners(readers.map_while(|(at, (group, reader))| (at == group).then_some(reader)).collect())
        .shared(parallelism)
}

/// An instance's shares at their saved positions, and then those that it has found for itself.
pub fn resume(
    listed: &[Share],
    mut positions: BTreeMap<usize, Position>,
    (component, index): (&Component, usize),
) -> Vec<Share> {
    let mut shares = listed.to_vec();
    for share in &mut shares {
        share.position = positions.remove(&share.number).unwrap_or(share.position.clone());
    }
    shares.extend(positions.into_iter().filter_map(|(number, position)| {
        let partition = *position.of.clone()?;
        let is_own = component.owners.reader(partition.seat?.group, component.parallelism) == index;
        is_own.then_some(Share { number, partition, position })
    }));
    shares
}
