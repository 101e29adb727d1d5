//! Gives each channel of a container its ring.

use std::collections::BTreeMap;
use std::io;

use ardea_instance::hosting::Wire;
use ardea_master::ContainerPlan;
use ardea_plan::Lane;
use ardea_transport::{Arena, Bridge, Layout};

/// A ring gets this, divided by the geometric mean of the number of rings at its two ends.
const BUDGET: usize = 2 << 20;
const MIN_RING: usize = 16 << 10;
const MAX_RING: usize = 1 << 20;

/// The shared memory, its wires in the plan's order, and a bridge to each other container. There is
/// a board for each instance, and then one for the bridges. A ring's size follows from the logical
/// plan alone, so two containers agree on it.
pub fn lay_out(part: &ContainerPlan) -> io::Result<(Arena, Vec<Wire>, BTreeMap<usize, Bridge>)> {
    let (fans, bridge_board) = (part.plan.fans(), part.instances.len());
    let (mut layout, mut wires, mut remote) =
        (Layout::new(bridge_board + 1), Vec::new(), BTreeMap::<_, [Vec<_>; 2]>::new());
    for &(channel, container) in &part.channels {
        let lane = usize::from(channel.lane == Lane::Acks);
        let fan =
            (fans[channel.from.component][lane][0] * fans[channel.to.component][lane][1]).isqrt();
        let boards = [channel.from, channel.to]
            .map(|it| part.instances.binary_search(&it).unwrap_or(bridge_board));
        let slot = layout.ring(
            1 << (BUDGET / fan).clamp(MIN_RING, MAX_RING).ilog2(),
            boards[0],
            boards[1],
        );
        wires.push(Wire { channel, slot });
        if boards.contains(&bridge_board) {
            remote.entry(container).or_default()[usize::from(boards[0] == bridge_board)].push(slot);
        }
    }
    let arena = layout.create()?;
    let bridges = remote.into_iter().map(|(container, [outgoing, incoming])| {
        Ok((container, arena.bridge(&outgoing, &incoming)?))
    });
    let bridges = bridges.collect::<io::Result<_>>()?;
    Ok((arena, wires, bridges))
}
