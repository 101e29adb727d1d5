//! The channels of one container, found in time that follows their number and not the topology's size.

use std::collections::HashSet;

use crate::channels::Bundle;
use crate::{Channel, InstanceId, LogicalPlan, PackingPlan};

/// Where each instance is, and what it is joined to.
pub struct Placement {
    /// The containers.
    pub packing: PackingPlan,
    /// By component and index.
    containers: Vec<Vec<usize>>,
    /// Each with the senders that write to all of its readers. The others have one beside them.
    bundles: Vec<(Bundle, Vec<usize>)>,
}

impl Placement {
    /// For a valid plan and its packing.
    pub fn new(plan: &LogicalPlan, packing: PackingPlan) -> Self {
        let mut containers =
            Vec::from_iter(plan.components.iter().map(|it| vec![0; it.parallelism]));
        for (id, container) in packing.0.iter().enumerate() {
            container.instances.iter().for_each(|it| containers[it.component][it.index] = id);
        }
        let bundles = plan.bundles().map(|bundle| {
            let served = HashSet::<_>::from_iter(
                containers[bundle.to].iter().filter(|_| bundle.prefers_local),
            );
            let senders = containers[bundle.from].iter().enumerate();
            (
                bundle,
                senders.filter(|(_, id)| !served.contains(id)).map(|(index, _)| index).collect(),
            )
        });
        Self { bundles: bundles.collect(), packing, containers }
    }

    /// The container that an instance is in.
    pub fn container(&self, instance: InstanceId) -> usize {
        self.containers[instance.component][instance.index]
    }

    /// The instances in a container, which may have none.
    pub fn instances(&self, container: usize) -> &[InstanceId] {
        self.packing.0.get(container).map_or(&[], |it| &it.instances)
    }

    /// Whether an instance is in a container.
    pub fn holds(&self, container: usize, instance: InstanceId) -> bool {
        self.instances(container).binary_search(&instance).is_ok()
    }

    /// Every channel with an end in a container, with the container of its other end. Those of one
    /// sender to one input are adjacent, in the readers' order.
    pub fn channels(&self, container: usize) -> Vec<(Channel, usize)> {
        let (own, mut channels) = (&self.packing.0[container].instances, Vec::new());
        let indexes =
            |component| own.iter().filter(move |it| it.component == component).map(|it| it.index);
        for (bundle, spreaders) in &self.bundles {
            let mut add = |from, to| {
                let from = InstanceId { component: bundle.from, index: from };
                let to = InstanceId { component: bundle.to, index: to };
                let other = if self.container(from) == container { to } else { from };
                channels.push((Channel { from, to, lane: bundle.lane }, self.container(other)));
            };
            for from in indexes(bundle.from) {
                match spreaders.binary_search(&from) {
                    Ok(_) => (0..bundle.readers).for_each(|to| add(from, to)),
                    Err(_) => indexes(bundle.to).for_each(|to| add(from, to)),
                }
            }
            for to in indexes(bundle.to).filter(|&to| to < bundle.readers) {
                let remote = spreaders
                    .iter()
                    .filter(|&&from| self.containers[bundle.from][from] != container);
                remote.for_each(|&from| add(from, to));
            }
        }
        channels.sort_unstable_by_key(|(it, _)| (it.from, it.to.component, it.lane, it.to.index));
        channels
    }
}
