//! A plan's instances, and the one-way channels between them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Grouping, Guarantee, LogicalPlan};

/// One parallel copy of a component.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct InstanceId {
    /// The component's position in the plan.
    pub component: usize,
    /// Which copy, from 0.
    pub index: usize,
}

/// An ordered path from one instance to another, with credits of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Channel {
    /// The writer.
    pub from: InstanceId,
    /// The reader.
    pub to: InstanceId,
    /// What it carries.
    pub lane: Lane,
}

/// What a channel carries. Acks have their own lane, so that they never wait behind tuples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lane {
    /// Tuples and markers for the reader's input at this position.
    Tuples(usize),
    /// Acks, from a bolt back to a spout.
    Acks,
}

/// The instance that owns a key. Each owns one range of hashes, so any parallelism divides them.
#[inline]
pub fn key_owner(hash: u64, parallelism: usize) -> usize {
    ((u128::from(hash) * parallelism as u128) >> 64) as usize
}

impl LogicalPlan {
    /// Every instance, in the order of [`ordinal`](Self::ordinal).
    pub fn instances(&self) -> impl Iterator<Item = InstanceId> {
        (0..self.components.len()).flat_map(|component| self.instances_of(component))
    }

    /// One component's instances.
    pub fn instances_of(&self, component: usize) -> impl Iterator<Item = InstanceId> + use<> {
        (0..self.components[component].parallelism)
            .map(move |index| InstanceId { component, index })
    }

    /// An instance's position among all of the topology's.
    pub fn ordinal(&self, instance: InstanceId) -> usize {
        let before = &self.components[..instance.component];
        before.iter().map(|component| component.parallelism).sum::<usize>() + instance.index
    }

    /// An instance as users see it: `counts[2]`.
    pub fn label(&self, instance: InstanceId) -> String {
        format!("{}[{}]", self.components[instance.component].name, instance.index)
    }

    /// The spouts whose tuples can reach a component.
    pub fn spouts_above(&self, component: usize) -> Vec<usize> {
        let mut above = self.upstream(component);
        above.retain(|&index| self.components[index].kind.is_spout());
        above
    }

    /// Every channel. Those of one sender to one input are adjacent, in the receivers' order.
    pub fn channels(&self) -> impl Iterator<Item = Channel> {
        self.bundles().flat_map(|(from, to, receivers, lane)| {
            self.instances_of(from).flat_map(move |from| {
                let to = move |index| InstanceId { component: to, index };
                receivers.clone().map(move |index| Channel { from, to: to(index), lane })
            })
        })
    }

    /// The channels between each pair of components: sender, receiver, its instances, and lane.
    fn bundles(&self) -> impl Iterator<Item = (usize, usize, Range<usize>, Lane)> {
        let tracked = self.guarantee() == Guarantee::AtLeastOnce;
        self.components.iter().enumerate().flat_map(move |(bolt, component)| {
            let tuples =
                component.inputs.iter().enumerate().filter_map(move |(position, input)| {
                    let global = input.grouping == Grouping::Global;
                    let receivers = 0..if global { 1 } else { component.parallelism };
                    Some((self.find(&input.from)?, bolt, receivers, Lane::Tuples(position)))
                });
            let spouts = if tracked { self.spouts_above(bolt) } else { Vec::new() };
            let acks = move |it: usize| (bolt, it, 0..self.components[it].parallelism, Lane::Acks);
            tuples.chain(spouts.into_iter().map(acks))
        })
    }
}
