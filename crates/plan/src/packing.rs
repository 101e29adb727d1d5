//! Which container each instance goes in. A [`Packer`] chooses, and [`Bins`] keeps it honest.

use std::cmp::Reverse;
use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::validate::{MAX_CHANNELS, MAX_NEIGHBOURS};
use crate::{InstanceId, LogicalPlan, Problem, Resources, Strategy};

/// How a topology is to be packed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Packing {
    /// The built-in packer to use.
    pub strategy: Strategy,
    /// The number of containers. By default, as few as will do.
    pub containers: Option<usize>,
    /// The most that a container may take.
    pub container: Option<Resources>,
    /// Ask for containers of one size, and not each of the size of its contents.
    pub equal_sizes: bool,
    /// Run each container's instances as threads of one process.
    pub shared_process: bool,
    /// The bytes that each container needs besides those of its instances, as for a JVM.
    #[serde(default)]
    pub shared_memory: u64,
}

/// The containers of a topology, by their ids.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PackingPlan(pub Vec<Container>);

/// One container of a packing plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Container {
    /// Its instances, in order.
    pub instances: Vec<InstanceId>,
    /// What to ask the scheduler for.
    pub size: Resources,
}

/// A rule for putting instances into containers.
pub trait Packer {
    /// Puts each of these instances into a bin. After a change of plan, the others are already there.
    fn place(&self, plan: &LogicalPlan, instances: Vec<InstanceId>, bins: &mut Bins<'_>);

    /// Whether it evens out the containers. A change of plan then moves those over their share.
    fn balances(&self) -> bool {
        true
    }
}

/// Containers while they are being filled.
pub struct Bins<'a> {
    plan: &'a LogicalPlan,
    bins: Vec<Container>,
    /// The instances that each would have if all were even.
    shares: Vec<usize>,
}

impl Bins<'_> {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.bins.len()
    }

    /// The instances in a bin.
    pub fn instances(&self, bin: usize) -> &[InstanceId] {
        self.bins.get(bin).map_or(&[], |it| &it.instances)
    }

    /// How many instances a bin lacks of an even share.
    pub fn lacks(&self, bin: usize) -> usize {
        self.shares.get(bin).map_or(0, |share| share.saturating_sub(self.bins[bin].instances.len()))
    }

    /// Puts an instance into a bin, unless there is no such bin or no room in it.
    pub fn put(&mut self, bin: usize, instance: InstanceId) -> bool {
        let (limit, Some(bin)) = (self.plan.container_limit(), self.bins.get_mut(bin)) else {
            return false;
        };
        let size = bin.size.plus(self.plan.components[instance.component].resources);
        if limit.holds(size) {
            bin.size = size;
            bin.instances.push(instance);
        }
        limit.holds(size)
    }

    /// Puts an instance into the first bin from `from` that has room, or else into a new one if the
    /// number of containers is free. It returns that bin.
    pub fn put_first(&mut self, from: usize, instance: InstanceId) -> Option<usize> {
        (from..self.count()).find(|&bin| self.put(bin, instance)).or_else(|| {
            self.plan.packing.containers.is_none().then(|| self.bins.push(Container::EMPTY))?;
            Some(self.count() - 1).filter(|&bin| self.put(bin, instance))
        })
    }
}

impl Container {
    /// One with no instances, whose id is free.
    pub const EMPTY: Self = Self { instances: Vec::new(), size: Resources::STREAM_MANAGER };
}

impl LogicalPlan {
    /// The most that a container may take.
    pub(crate) fn container_limit(&self) -> Resources {
        self.packing.container.unwrap_or(Resources::UNLIMITED)
    }

    /// Packs a valid plan. Instances stay where an earlier packing had them, as far as they can.
    pub fn pack(&self, packer: &dyn Packer, earlier: &[Container]) -> Result<PackingPlan, Problem> {
        let (total, count) = (self.instances().count(), self.first_count(earlier));
        let exists = |it: &&InstanceId| self.has(**it);
        let stayers = |bin| {
            earlier.get(bin).into_iter().flat_map(|it: &Container| &it.instances).filter(exists)
        };
        let mut fullest = Vec::from_iter(0..count);
        fullest.sort_by_cached_key(|&bin| Reverse(stayers(bin).count()));
        let mut shares = vec![total / count; count];
        fullest[..total % count].iter().for_each(|&bin| shares[bin] += 1);
        let (mut bins, mut kept) =
            (Bins { plan: self, bins: vec![Container::EMPTY; count], shares }, HashSet::new());
        for bin in 0..count {
            let most = if packer.balances() { bins.lacks(bin) } else { total };
            kept.extend(stayers(bin).copied().filter(|&it| bins.put(bin, it)).take(most));
        }
        packer.place(self, self.instances().filter(|it| !kept.contains(it)).collect(), &mut bins);
        self.seal(bins.bins)
    }

    /// Packs a valid plan with every instance where it was. Each new one goes to the emptiest container that
    /// has room, of those whose sizes are given, or else to a new one.
    pub fn extend(
        &self,
        earlier: &[Container],
        rooms: &[Resources],
    ) -> Result<PackingPlan, Problem> {
        let mut containers = earlier.to_vec();
        containers.iter_mut().for_each(|it| it.size = self.size_of(&it.instances));
        let placed = HashSet::<_>::from_iter(earlier.iter().flat_map(|it| &it.instances));
        for instance in self.instances().filter(|it| !placed.contains(it)) {
            let needs = self.components[instance.component].resources;
            let has_room = |&id: &usize| {
                let limits = rooms.get(id).copied().into_iter().chain([self.container_limit()]);
                containers[id].instances.len() < MAX_NEIGHBOURS
                    && limits.into_iter().all(|it| it.holds(containers[id].size.plus(needs)))
            };
            let emptiest = (0..containers.len())
                .filter(has_room)
                .min_by_key(|&id| containers[id].instances.len());
            let container = match emptiest {
                Some(id) => &mut containers[id],
                None => containers.push_mut(Container::EMPTY),
            };
            container.size = container.size.plus(needs);
            container.instances.push(instance);
        }
        // Those that go have taken room until here, since they work on while the new ones start.
        for container in &mut containers {
            container.instances.retain(|&it| self.has(it));
        }
        self.seal(containers)
    }

    /// What a container of these instances needs.
    pub fn size_of(&self, instances: &[InstanceId]) -> Resources {
        let needs = instances.iter().map(|it| self.components[it.component].resources);
        let shared = Resources { millicores: 0, memory: self.packing.shared_memory, disk: 0 };
        needs.fold(Resources::STREAM_MANAGER.plus(shared), Resources::plus)
    }

    fn seal(&self, mut containers: Vec<Container>) -> Result<PackingPlan, Problem> {
        while containers.pop_if(|it| it.instances.is_empty()).is_some() {}
        for container in &mut containers {
            container.instances.sort_unstable();
            container.size = self.size_of(&container.instances);
        }
        self.check_packing(&containers).map_err(|message| self.problem("containers", message))?;
        if self.packing.equal_sizes {
            let largest = containers
                .iter()
                .fold(Resources::STREAM_MANAGER, |all, it| all.zip(it.size, u64::max));
            containers.iter_mut().for_each(|it| it.size = largest);
        }
        Ok(PackingPlan(containers))
    }

    /// The number of containers to start with.
    fn first_count(&self, earlier: &[Container]) -> usize {
        let room = self.container_limit().zip(Resources::STREAM_MANAGER, u64::saturating_sub);
        let needs = self.instances().map(|it| self.components[it.component].resources);
        let least = needs
            .reduce(Resources::plus)
            .unwrap_or_default()
            .zip(room, |all, each| all.div_ceil(each.max(1)));
        let least = least.millicores.max(least.memory).max(least.disk) as usize;
        self.packing
            .containers
            .unwrap_or(least.max(earlier.len()).clamp(1, self.instances().count()))
    }

    fn check_packing(&self, containers: &[Container]) -> Result<(), String> {
        let placed = Vec::from_iter(containers.iter().flat_map(|it| &it.instances));
        let distinct = HashSet::<&InstanceId>::from_iter(placed.iter().copied());
        if let Some(left) = self.instances().find(|it| !distinct.contains(it)) {
            let left = self.label(left);
            return Err(format!(
                "the packer found no room for `{left}`; allow more containers, or larger ones"
            ));
        }
        if placed.len() != self.instances().count() {
            return Err("the packer placed an instance twice, or one that doesn't exist".to_owned());
        }
        let fans = self.fans();
        for (id, Container { instances, .. }) in containers.iter().enumerate() {
            let channels: usize = instances
                .iter()
                .map(|it| fans[it.component].as_flattened().iter().sum::<usize>())
                .sum();
            if instances.len() > MAX_NEIGHBOURS || channels > MAX_CHANNELS {
                return Err(format!(
                    "container {id} would have {} instances and {channels} ends of channels, and the \
                     limit is {MAX_NEIGHBOURS} and {MAX_CHANNELS}; use more containers, or lower a parallelism",
                    instances.len()
                ));
            }
        }
        Ok(())
    }
}
