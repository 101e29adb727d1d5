//! A container's part of one plan, with a ring for each channel.

use std::collections::BTreeMap;
use std::io;

use ardea_instance::hosting::Wire;
use ardea_master::ContainerPlan;
use ardea_plan::{InstanceId, Lane, LogicalPlan};
use ardea_transport::{Arena, Bridge, Layout};

/// A ring gets this, divided by the geometric mean of the number of rings at its two ends.
const BUDGET: usize = 2 << 20;
const MIN_RING: usize = 16 << 10;
const MAX_RING: usize = 1 << 20;

pub struct Stage {
    pub plan: LogicalPlan,
    /// Each with its board.
    pub instances: BTreeMap<InstanceId, usize>,
    /// In the plan's order, which is that of their rings' numbers.
    pub wires: Vec<Wire>,
    pub layout: Layout,
    /// The board of its bridges.
    pub board: usize,
    /// Each bridge has had a connection.
    pub is_linked: bool,
}

impl Stage {
    /// Makes the rings, and a bridge to each other container. A ring's size follows from the logical plan
    /// alone, so two containers agree on it.
    pub fn lay_out(
        (number, ContainerPlan { plan, channels, .. }): (u64, ContainerPlan),
        (instances, board): (BTreeMap<InstanceId, usize>, usize),
        (arena, mut layout): (&Arena, Layout),
    ) -> io::Result<(Self, BTreeMap<usize, Bridge>)> {
        let (fans, mut wires, mut remote) =
            (plan.fans(), Vec::new(), BTreeMap::<_, [Vec<_>; 2]>::new());
        for (channel, container) in channels {
            let lane = usize::from(channel.lane == Lane::Acks);
            let fan = (fans[channel.from.component][lane][0] * fans[channel.to.component][lane][1])
                .isqrt();
            let boards =
                [channel.from, channel.to].map(|it| instances.get(&it).copied().unwrap_or(board));
            let slot = layout.ring(
                1 << (BUDGET / fan).clamp(MIN_RING, MAX_RING).ilog2(),
                boards[0],
                boards[1],
            );
            wires.push(Wire { channel, slot });
            if boards.contains(&board) {
                remote.entry(container).or_default()[usize::from(boards[0] == board)].push(slot);
            }
        }
        arena.add(&layout)?;
        let is_linked = remote.is_empty();
        let bridges = remote.into_iter().map(|(container, [outgoing, incoming])| {
            Ok((container, arena.bridge(number, &outgoing, &incoming)?))
        });
        Ok((
            Self { plan, instances, wires, layout, board, is_linked },
            bridges.collect::<io::Result<_>>()?,
        ))
    }
}
