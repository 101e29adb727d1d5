//! What an instance is given when it starts.

use std::collections::HashMap;

use ardea_plan::{Channel, Component, InstanceId, Lane, LogicalPlan, Position, Share};
use ardea_transport::{Arena, Board, RingSlot, Shared, key};
use serde::{Deserialize, Serialize};

use crate::grouping::Chooser;

/// One instance's part in a topology.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    /// The topology, without its sources' partitions.
    pub plan: LogicalPlan,
    /// Which instance this is.
    pub instance: InstanceId,
    /// How often it has been started before.
    pub incarnation: u32,
    /// The position of its board in the arena.
    pub board: usize,
    /// The channels that it reads or writes, in the plan's order.
    pub wires: Vec<Wire>,
    /// What it reads, if it is a source.
    pub shares: Vec<Share>,
}

/// A channel and its ring.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Wire {
    /// The channel.
    pub channel: Channel,
    /// Its ring in this container.
    pub slot: RingSlot,
}

impl Wire {
    /// What makes this channel's edge ids its own.
    pub(crate) fn salt(&self) -> u64 {
        let Channel { from, to, lane } = self.channel;
        let lane = if let Lane::Tuples(input) = lane { input + 1 } else { 0 };
        let parts = [from.component, from.index, to.component, to.index, lane];
        parts.into_iter().fold(0, |salt, part| key::hash_integer(part as u64, salt))
    }
}

/// Tells the master from where a successor would read these partitions, by their numbers.
/// Under at-most-once it returns when the master has recorded them.
pub type Reporter = Box<dyn FnMut(Vec<(usize, Position)>) -> std::io::Result<()>>;

/// An assignment, with the things that can't be sent in a message.
pub struct Wiring {
    /// The assignment.
    pub assignment: Assignment,
    /// The container's shared memory.
    pub arena: Arena,
    /// Where a source's positions go.
    pub reporter: Reporter,
    /// The custom groupings of this component's readers, by reader and input.
    pub choosers: HashMap<(usize, usize), Chooser>,
}

impl Wiring {
    /// The component to run.
    pub fn component(&self) -> &Component {
        &self.assignment.plan.components[self.assignment.instance.component]
    }

    pub(crate) fn board(&self) -> Shared<Board> {
        self.arena.boards()[self.assignment.board].clone()
    }

    /// A number that no other instance or incarnation has.
    pub(crate) fn salt(&self) -> u64 {
        let Assignment { plan, instance, incarnation, .. } = &self.assignment;
        key::hash_integer(plan.ordinal(*instance) as u64, u64::from(*incarnation) + 1)
    }
}
