//! One plan as the master runs it. During a change there are two.

use std::collections::BTreeMap;
use std::time::Duration;

use ardea_plan::{
    Hashes, InstanceId, LogicalPlan, Owners, PackingPlan, Partition, Placement, Share,
};
use serde::{Deserialize, Serialize};

use crate::assign::assign;
use crate::record::{Book, InstanceRecord};

/// How a stage differs from what was submitted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shape {
    /// Greater for each later stage of a run.
    pub number: u64,
    /// Names its code and its plan. It is empty for those of the submit.
    pub revision: String,
    /// Each component's parallelism and owners, and the containers, once there has been a change.
    pub sizes: Option<(Vec<(usize, Owners)>, PackingPlan)>,
}

pub(crate) struct Stage {
    /// Without its partitions.
    pub plan: LogicalPlan,
    /// By component.
    pub partitions: Vec<Vec<Partition>>,
    pub placement: Placement,
    /// The job model: by component and index, the partitions that each instance reads.
    pub shares: Vec<Vec<Vec<Share>>>,
    /// By component.
    pub region_of: Vec<usize>,
}

impl Stage {
    pub fn new((mut plan, mut packing): (LogicalPlan, PackingPlan), shape: &Shape) -> Self {
        if let Some((sizes, containers)) = shape.sizes.clone() {
            plan.components
                .iter_mut()
                .zip(sizes)
                .for_each(|(it, size)| (it.parallelism, it.owners) = size);
            packing = containers;
        }
        let shares = plan.components.iter().map(assign).collect();
        let partitions =
            plan.components.iter_mut().map(|it| std::mem::take(&mut it.partitions)).collect();
        Self {
            placement: Placement::new(&plan, packing),
            region_of: plan.regions(),
            partitions,
            shares,
            plan,
        }
    }

    /// The plan with its partitions.
    pub fn whole_plan(&self) -> LogicalPlan {
        let mut plan = self.plan.clone();
        plan.components
            .iter_mut()
            .zip(&self.partitions)
            .for_each(|(it, own)| it.partitions.clone_from(own));
        plan
    }

    /// The ids of its containers.
    pub fn containers(&self) -> impl Iterator<Item = usize> {
        (0..self.placement.packing.0.len()).filter(|&id| self.uses(id))
    }

    pub fn uses(&self, container: usize) -> bool {
        !self.placement.instances(container).is_empty()
    }

    /// Whether an instance of this stage has the same process in another. Two revisions share no container.
    pub fn shares_with(&self, other: &Self, instance: InstanceId) -> bool {
        other.placement.holds(self.placement.container(instance), instance)
    }

    /// The hashes whose state an instance of this stage doesn't have in memory in an earlier one.
    pub fn gains(&self, earlier: &Self, instance: InstanceId) -> Vec<Hashes> {
        let (component, index) = (&self.plan.components[instance.component], instance.index);
        if !self.shares_with(earlier, instance) {
            return component.hashes_of(index);
        }
        let old = &earlier.plan.components[instance.component];
        let (own, others) = (component.hashes_of(index), old.owners.ranges(old.parallelism));
        let others = others.into_iter().filter(|it| it.1 != index && component.is_keyed());
        others
            .flat_map(|(range, _)| own.iter().filter_map(move |&it| ardea_plan::overlap(it, range)))
            .collect()
    }

    /// What is recorded of it before it has run.
    pub fn book(&self, shape: Shape, now: Duration) -> Book {
        let (components, plan) = (self.plan.components.len(), &self.plan);
        let regions =
            self.region_of.iter().max().filter(|_| plan.is_checkpointed()).map_or(0, |it| it + 1);
        Book {
            shape,
            instances: plan
                .components
                .iter()
                .map(|it| vec![InstanceRecord::default(); it.parallelism])
                .collect(),
            losses: vec![0; components],
            attempts: vec![(0, now); regions],
            culprits: vec![BTreeMap::new(); components],
            counts: vec![Default::default(); components],
        }
    }
}
