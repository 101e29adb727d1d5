//! A plan's instances, and the one-way channels between them.

use serde::{Deserialize, Serialize};

use crate::{Grouping, Guarantee, LogicalPlan};

/// One parallel copy of a component.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Lane {
    /// Tuples and markers for the reader's input at this position.
    Tuples(usize),
    /// Acks, from a bolt back to a spout.
    Acks,
}

/// The channels from one component to another.
#[derive(Clone, Copy)]
pub(crate) struct Bundle {
    pub from: usize,
    pub to: usize,
    /// How many of the reader's instances get anything.
    pub readers: usize,
    pub lane: Lane,
    /// A sender with readers in its own container writes to no others.
    pub prefers_local: bool,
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

    /// Whether there is such an instance.
    pub fn has(&self, instance: InstanceId) -> bool {
        self.components.get(instance.component).is_some_and(|it| instance.index < it.parallelism)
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

    /// For each component, the most channels that an instance writes and reads: of tuples, and of acks.
    pub fn fans(&self) -> Vec<[[usize; 2]; 2]> {
        let mut fans = vec![[[0; 2]; 2]; self.components.len()];
        for Bundle { from, to, readers, lane, .. } in self.bundles() {
            let lane = usize::from(lane == Lane::Acks);
            fans[from][lane][0] += readers;
            fans[to][lane][1] += self.components[from].parallelism;
        }
        fans
    }

    pub(crate) fn bundles(&self) -> impl Iterator<Item = Bundle> {
        let tracked = self.guarantee() == Guarantee::AtLeastOnce;
        self.components.iter().enumerate().flat_map(move |(bolt, component)| {
            let tuples =
                component.inputs.iter().enumerate().filter_map(move |(position, input)| {
                    Some(Bundle {
                        from: self.find(&input.from)?,
                        to: bolt,
                        readers: if input.grouping == Grouping::Global {
                            1
                        } else {
                            component.parallelism
                        },
                        lane: Lane::Tuples(position),
                        prefers_local: input.grouping == Grouping::LocalOrShuffle,
                    })
                });
            let spouts = if tracked { self.spouts_above(bolt) } else { Vec::new() };
            tuples.chain(spouts.into_iter().map(move |to| {
                let readers = self.components[to].parallelism;
                Bundle { from: bolt, to, readers, lane: Lane::Acks, prefers_local: false }
            }))
        })
    }
}
