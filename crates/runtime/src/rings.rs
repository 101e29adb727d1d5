//! Gives each channel of a container its ring.

use std::collections::HashMap;
use std::io;

use ardea_instance::hosting::Wire;
use ardea_plan::{Channel, Lane, LogicalPlan};
use ardea_transport::{Arena, Layout};

/// What an instance's rings on one side may take together, while each is within the bounds below.
const BUDGET: usize = 2 << 20;
const MIN_RING: usize = 16 << 10;
const MAX_RING: usize = 1 << 20;

/// The shared memory, with a board for each instance by ordinal, and every channel in the plan's order.
pub fn lay_out(plan: &LogicalPlan) -> io::Result<(Arena, Vec<Wire>)> {
    let sides =
        |it: Channel| [(it.from, true), (it.to, false)].map(|end| (end, it.lane == Lane::Acks));
    let mut fans = HashMap::<_, usize>::new();
    plan.channels().flat_map(sides).for_each(|side| *fans.entry(side).or_default() += 1);
    let mut layout = Layout::new(plan.instances().count());
    let wire = |channel: Channel| {
        let fan = sides(channel).map(|side| fans[&side]).into_iter().fold(1, usize::max);
        let capacity = 1 << (BUDGET / fan).clamp(MIN_RING, MAX_RING).ilog2();
        let slot = layout.ring(capacity, plan.ordinal(channel.from), plan.ordinal(channel.to));
        Wire { channel, slot, local: true }
    };
    let wires = plan.channels().map(wire).collect();
    Ok((layout.create()?, wires))
}
