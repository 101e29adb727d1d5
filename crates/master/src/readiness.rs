//! What each phase of a change asks of the containers, and what their reports show that it still waits for.

use ardea_plan::{Grouping, InstanceId, Kind};
use ardea_state::Preload;

use crate::change::{Change, Phase};
use crate::stage::Stage;
use crate::{Life, Master, Orders, Report, Start};

impl Master {
    /// Without checkpoints, the barrier and what is committed. Spouts are held while the first is above the second.
    pub(crate) fn halt_marks(&self) -> (u64, u64) {
        match (&self.record.change, self.record.attempt) {
            (Some(Change { phase: Phase::Stopping, number, .. }), attempt) => (*number, attempt),
            (Some(Change { is_crossed: true, .. }), attempt) => (attempt, attempt - 1),
            (_, attempt) => (0, attempt),
        }
    }

    fn report_of(&self, stage: &Stage, instance: InstanceId) -> Option<&crate::InstanceReport> {
        self.slots[stage.placement.container(instance)].report.as_ref()?.of(instance)
    }

    /// What an instance of the coming stage has to preload, if anything.
    fn preload(&self, instance: InstanceId) -> Option<Preload> {
        let ((stage, manifest), change) = self.other.as_ref().zip(self.record.change.as_ref())?;
        let component =
            Some(&stage.plan.components[instance.component]).filter(|it| it.stateful)?;
        let (saved, hashes) =
            (manifest.components.get(&component.name)?, stage.gains(&self.stage, instance));
        let files = if component.is_keyed() {
            saved.files_of(&hashes)
        } else {
            saved.part(component, instance.index).state
        };
        let (stage, checkpoint) = (change.other.shape.number, saved.checkpoint);
        (!hashes.is_empty() && !files.is_empty()).then_some(Preload {
            stage,
            hashes,
            checkpoint,
            files,
        })
    }

    fn preloaded(&self, instance: InstanceId) -> Option<u64> {
        let ((stage, _), change) = self.other.as_ref().zip(self.record.change.as_ref())?;
        let ready = self.report_of(stage, instance)?.ready.as_ref();
        ready.filter(|it| it.0 == change.other.shape.number)?.1.clone().ok()
    }

    /// Adds what the change asks of a container.
    pub(crate) fn order_change(&self, id: usize, report: &Report, orders: &mut Orders) {
        let (Some((stage, _)), Some(change), false) =
            (&self.other, &self.record.change, orders.stop)
        else {
            return;
        };
        if change.phase == Phase::Leaving {
            let crosses = change.is_crossed || change.failure.is_none();
            let closing = self
                .stage
                .placement
                .instances(id)
                .iter()
                .filter(|&&it| crosses && self.closes(stage, it));
            orders.leave = Some((change.number, closing.copied().collect()));
        }
        for &instance in stage.placement.instances(id).iter().filter(|_| !change.is_crossed) {
            let has = report.stages.contains_key(&change.other.shape.number)
                && report.of(instance).is_some();
            if !has && !stage.shares_with(&self.stage, instance) {
                let stage = change.other.shape.number;
                orders.starts.push(Start {
                    instance,
                    incarnation: 0,
                    finished: false,
                    stage,
                    attempt: None,
                });
            }
            let preload =
                self.preload(instance).filter(|it| self.preloaded(instance) < Some(it.checkpoint));
            orders.preloads.extend(preload.map(|it| (instance, it)));
        }
    }

    /// Whether an instance's own object is dropped: it doesn't go on, or may have counted on a parallelism that changes.
    fn closes(&self, next: &Stage, instance: InstanceId) -> bool {
        let (old, own) =
            (&self.stage.plan.components, &self.stage.plan.components[instance.component]);
        let mut resized =
            old.iter().zip(&next.plan.components).filter(|it| it.0.parallelism != it.1.parallelism);
        !self.stage.shares_with(next, instance)
            || resized.any(|(it, _)| {
                it.name == own.name && own.kind == Kind::Spout
                    || it
                        .inputs
                        .iter()
                        .any(|it| it.from == own.name && it.grouping == Grouping::Direct)
            })
    }

    /// Gives the change up if an instance of the new stage can't start.
    pub(crate) fn hear_change(&mut self, report: &Report) {
        let Some((stage, book)) =
            self.stages().max_by_key(|it| it.1.shape.number).filter(|_| self.other.is_some())
        else {
            return;
        };
        let (id, number, is_crossed) =
            (report.peer.identity.container, book.shape.number, self.is_trying());
        let own = report.instances.iter().filter(|it| {
            report.stages.contains_key(&number) && stage.placement.holds(id, it.instance)
        });
        let failure = own.filter_map(|it| {
            let cause = match (&it.life, &it.ready, &it.blocked) {
                (Life::Crashed(crash), ..) if !self.stage.placement.holds(id, it.instance) => {
                    &crash.cause
                }
                (_, Some((stage, Err(cause))), _) if *stage == number => cause,
                (.., Some(cause))
                    if is_crossed
                        && it.is_down
                        && it.attempt == self.attempt(it.instance.component) =>
                {
                    cause
                }
                _ => return None,
            };
            Some(format!("{} can't start: {cause}", stage.plan.label(it.instance)))
        });
        failure.into_iter().next().into_iter().for_each(|it| self.give_up(it));
        self.review_by(self.now);
    }

    /// What the new stage still lacks. Its preloads must be as new as a number.
    fn lack(&self, fresh: u64) -> Option<String> {
        let ((stage, _), change) = self.other.as_ref().zip(self.record.change.as_ref())?;
        let is_linked = |id: usize| {
            self.slots[id].report.as_ref().is_some_and(|it| it.is_linked(change.other.shape.number))
        };
        let ungranted = stage.containers().find(|&id| self.record.containers[id].grant.is_none());
        let ungranted = ungranted
            .map(|id| format!("room on the cluster for container {id}, of {}", self.size(id)));
        let unlinked = || {
            stage
                .containers()
                .find(|&id| !is_linked(id))
                .map(|id| format!("container {id} to start"))
        };
        let unready = |instance| {
            let least = self.preload(instance).map(|it| it.checkpoint.min(fresh));
            let least = least.or((!stage.shares_with(&self.stage, instance)).then_some(0));
            let what = if least > Some(0) { "load its state" } else { "start" };
            (self.preloaded(instance) < least)
                .then(|| format!("{} to {what}", stage.plan.label(instance)))
        };
        ungranted.or_else(unlinked).or_else(|| stage.plan.instances().find_map(unready))
    }

    /// Without checkpoints, an instance that is yet to pass the barrier.
    fn unhalted(&self) -> Option<InstanceId> {
        self.stage.plan.instances().filter(|_| !self.stage.plan.is_checkpointed()).find(|&it| {
            let passed = self.report_of(&self.stage, it).and_then(|it| it.snapshot.as_ref());
            !self.record.book.instances[it.component][it.index].finished
                && passed.is_none_or(|it| it.0 != self.halt_marks().0)
        })
    }

    /// The containers that have instances yet to leave.
    pub(crate) fn stragglers(&self, order: u64) -> Vec<usize> {
        let has_left =
            |id: usize| self.slots[id].report.as_ref().is_some_and(|it| it.left == order);
        self.stage
            .containers()
            .filter(|&id| self.record.containers[id].begun && !has_left(id))
            .collect()
    }

    /// What the change waits for, unless it can go on.
    pub(crate) fn awaited(&self) -> Option<String> {
        let &Change { phase, number, .. } = self.record.change.as_ref()?;
        let checkpoint = || {
            let laggard = self
                .laggards()
                .next()
                .map(|it| format!("{} holds it up", self.stage.plan.label(it.0)));
            let cause = self.blocks().into_iter().next().or(laggard);
            format!("a checkpoint{}", cause.map(|it| format!(" ({it})")).unwrap_or_default())
        };
        let unhalted =
            || self.unhalted().map(|it| format!("{} to catch up", self.stage.plan.label(it)));
        match phase {
            Phase::Preparing => self
                .lack(self.hurry.max(number))
                .or_else(|| self.owes_checkpoint().then(checkpoint)),
            Phase::Stopping => unhalted().or_else(|| (!self.is_settled()).then(checkpoint)),
            Phase::Leaving => {
                let straggler = self
                    .stragglers(number)
                    .first()
                    .map(|id| format!("container {id} to stop its instances"));
                straggler.or_else(|| self.committing.is_some().then(checkpoint))
            }
            Phase::Trying => unhalted().or_else(|| {
                (!self.regions.is_empty() || self.committing.is_some()).then(checkpoint)
            }),
        }
    }
}
