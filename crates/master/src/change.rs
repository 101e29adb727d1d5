//! A change of plan, which is the next attempt with its instances started early.
//!
//! The new stage's containers and instances start and preload while the old ones work. The job then stops as
//! for a kill, and every instance leaves its attempt and waits. The next attempt is under the new plan, and its
//! first manifest commits the change. Until then the old instances wait with their state, and any failure
//! hands the job back to them. Each phase is recorded first, so a later master goes on with it.

use std::time::Duration;

use ardea_plan::{Grouping, InstanceId, Kind};
use ardea_state::Preload;
use serde::{Deserialize, Serialize};

use crate::master::Slot;
use crate::record::{Book, InstanceRecord};
use crate::stage::Stage;
use crate::{Action, Definition, Exit, Life, Master, Orders, Report, Start, Update};

/// How long a job has to stop. Its spouts are held meanwhile.
const STOP: Duration = Duration::from_secs(10);
/// How long a container has to see its instances out, by force if need be.
const LEAVE: Duration = Duration::from_secs(20);
const VERDICTS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    Preparing,
    Stopping,
    Leaving,
    Trying,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Change {
    /// That of its update.
    pub id: u64,
    /// What to call it.
    pub title: String,
    pub phase: Phase,
    /// New for each phase.
    number: u64,
    /// The new stage is in force, and the other is the old.
    is_crossed: bool,
    /// Why it is being given up.
    failure: Option<String>,
    patience: Duration,
    pub other: Book,
}

impl Master {
    pub(crate) fn phase(&self) -> Option<Phase> {
        self.record.change.as_ref().map(|it| it.phase)
    }

    /// Whether the new stage is in force, and can still be given up.
    pub(crate) fn is_trying(&self) -> bool {
        self.record.change.as_ref().is_some_and(|it| it.is_crossed) && self.committing.is_none()
    }

    /// Whether an update has been taken up before.
    pub(crate) fn knows(&self, id: u64) -> bool {
        self.record
            .change
            .iter()
            .map(|it| it.id)
            .chain(self.record.verdicts.iter().map(|it| it.0))
            .any(|it| it == id)
    }

    pub(crate) fn begin_change(&mut self, update: &Update, cause: &str) {
        let Some((stage, mut shape)) = self.draft(update).ok().filter(|_| !self.knows(update.id))
        else {
            return;
        };
        shape.number = self.next_number(false);
        let count = self.slots.len().max(stage.placement.packing.0.len());
        self.record.containers.resize_with(count, Default::default);
        self.slots.resize_with(count, Slot::default);
        stage
            .containers()
            .filter(|&id| !self.stage.uses(id))
            .for_each(|id| self.slots[id].deadline = self.now);
        let title = [cause.to_owned()].into_iter().chain(self.resizes(&stage));
        let (title, other) = (Vec::from_iter(title).join(", "), stage.book(shape, self.now));
        let (id, patience, phase) = (update.id, update.patience, Phase::Preparing);
        self.record.change = Some(Change {
            id,
            title,
            phase,
            number: 0,
            is_crossed: false,
            failure: None,
            patience,
            other,
        });
        self.other = Some((stage, self.manifest.clone()));
        self.translate();
        self.enter(phase);
    }

    /// Goes on with the change that an earlier master has recorded.
    pub(crate) fn resume_change(&mut self) {
        let Some(Change { is_crossed, .. }) = self.record.change else { return };
        if is_crossed && self.manifest.stage == self.record.book.shape.number {
            return self.conclude_change(None);
        }
        is_crossed.then(|| self.cross());
        self.translate();
        is_crossed.then(|| self.cross());
        self.set_patience();
    }

    pub(crate) fn enter(&mut self, phase: Phase) {
        let number = self.next_number(false);
        self.record.change.iter_mut().for_each(|it| (it.phase, it.number) = (phase, number));
        self.set_patience();
        self.owed.extend(0..self.slots.len());
        self.review_by(self.now);
        self.save();
    }

    fn set_patience(&mut self) {
        let Some(Change { phase, patience, .. }) = self.record.change else { return };
        self.change_by = self.after(match phase {
            Phase::Preparing | Phase::Trying => patience,
            Phase::Stopping => STOP,
            Phase::Leaving => LEAVE,
        });
    }

    /// Makes the old stage's manifest into the new one's.
    fn translate(&mut self) {
        let (Some((stage, next)), Some(Change { other, .. })) =
            (&mut self.other, &self.record.change)
        else {
            return;
        };
        let (plan, book) = (&self.stage.plan, &self.record.book);
        next.clone_from(&self.manifest);
        let (is_new, definition) = (other.shape.revision != book.shape.revision, || {
            Definition::of(&self.stage.whole_plan())
        });
        if !plan.is_checkpointed() {
            definition().catch_up(next, &self.record);
            let counts = plan.components.iter().zip(&book.counts);
            counts.for_each(|(it, counts)| {
                next.components.entry(it.name.clone()).or_default().counts = counts.clone()
            });
        }
        if is_new {
            definition().adapt(next, &stage.whole_plan());
            next.plan.clone_from(&other.shape.revision);
        }
        next.stage = other.shape.number;
    }

    /// Puts the other stage in force.
    fn cross(&mut self) {
        let (Some((stage, manifest)), Some(change)) = (&mut self.other, &mut self.record.change)
        else {
            return;
        };
        std::mem::swap(stage, &mut self.stage);
        std::mem::swap(manifest, &mut self.manifest);
        std::mem::swap(&mut change.other, &mut self.record.book);
        change.is_crossed ^= true;
    }

    /// Begins the next attempt, once all have left theirs: under the new plan, or after a failure the old.
    fn switch(&mut self) {
        let Some(Change { is_crossed, failure, .. }) = self.record.change.clone() else { return };
        for id in
            Vec::from_iter(self.stage.containers().filter(|_| !self.stage.plan.is_checkpointed()))
        {
            self.slots[id].report.clone().inspect(|it| self.keep_counts(id, it));
        }
        self.record.book.counts.iter_mut().for_each(crate::Counts::retire);
        failure.is_none().then(|| self.translate());
        if is_crossed || failure.is_none() {
            self.hand_over(failure.is_none());
            self.cross();
        }
        self.record.attempt = self.next_number(false);
        self.record.book.attempts.fill((0, self.now));
        self.enter_stage();
        if failure.is_some() { self.conclude_change(failure) } else { self.enter(Phase::Trying) }
    }

    /// Tells the other stage's book what its instances take over.
    fn hand_over(&mut self, is_new: bool) {
        let (Some((stage, manifest)), Some(Change { other, .. })) =
            (&self.other, &mut self.record.change)
        else {
            return;
        };
        let (old, book) = (&self.stage.plan, &self.record.book);
        let records = |at: usize| {
            old.find(&stage.plan.components[at].name).map_or(&[][..], |it| &book.instances[it])
        };
        let is_over =
            |at: usize| !records(at).is_empty() && records(at).iter().all(|it| it.finished);
        for (at, component) in stage.plan.components.iter().enumerate() {
            let is_over = !stage.plan.is_checkpointed()
                && is_over(at)
                && stage.plan.upstream(at).into_iter().all(is_over);
            let is_alike =
                component.kind == Kind::Spout && records(at).len() == component.parallelism;
            for (instance, record) in stage.plan.instances_of(at).zip(&mut other.instances[at]) {
                if stage.shares_with(&self.stage, instance) {
                    let InstanceRecord { incarnation, due, failures, .. } =
                        book.instances[at][instance.index].clone();
                    (record.incarnation, record.due, record.failures) =
                        (incarnation, due, failures);
                }
                let has_finished = is_alike
                    && !stage.plan.is_checkpointed()
                    && records(at)[instance.index].finished;
                record.finished |= is_new && (is_over || has_finished);
            }
            if let Some(saved) = manifest.components.get(&component.name).filter(|_| is_new) {
                other.counts[at] = saved.counts.clone();
            }
        }
    }

    /// Has the job go on as it was, unless the change is being committed.
    pub(crate) fn give_up(&mut self, cause: String) {
        match &mut self.record.change {
            Some(change) if change.phase == Phase::Preparing => self.conclude_change(Some(cause)),
            Some(change) if !change.is_crossed || self.committing.is_none() => {
                change.failure.get_or_insert(cause);
                if change.phase == Phase::Leaving {
                    self.save()
                } else {
                    self.enter(Phase::Leaving)
                }
            }
            _ => {}
        }
    }

    /// Forgets the change of a job that ends, unless it is being committed.
    pub(crate) fn drop_change(&mut self) {
        if self.is_trying() {
            self.cross();
            self.enter_stage();
        }
        if self.record.change.as_ref().is_some_and(|it| !it.is_crossed) {
            self.conclude_change(Some("the job has ended".to_owned()));
        }
    }

    pub(crate) fn after_commit(&mut self) {
        match self.record.change {
            Some(Change { is_crossed: true, .. }) => self.conclude_change(None),
            _ => self.translate(),
        }
    }

    fn conclude_change(&mut self, failure: Option<String>) {
        let Some(Change { id, title, .. }) = self.record.change.take() else { return };
        self.notice(
            failure.as_ref().map_or(format!("{title}: done"), |cause| {
                format!("{title}: given up, since {cause}")
            }),
        );
        self.scaler.rest(self.now, failure.is_some());
        self.record.verdicts.push_front((id, failure));
        self.record.verdicts.truncate(VERDICTS);
        self.other = None;
        self.vacate();
        self.owed.extend(0..self.slots.len());
        self.review_by(self.now);
    }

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
    fn stragglers(&self, order: u64) -> Vec<usize> {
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

    pub(crate) fn review_change(&mut self) {
        let Some(Change { phase, number, .. }) = self.record.change else { return };
        match (phase, self.awaited()) {
            _ if self.record.outcome.is_some() => {}
            (_, Some(_)) if self.now < self.change_by => self.review_by(self.change_by),
            // One more checkpoint leaves little for the pause, and shows that the job can take one.
            (Phase::Preparing, None) if self.hurry < number => self.hurry_checkpoint(),
            (Phase::Preparing, None) => self.enter(Phase::Stopping),
            (Phase::Stopping, None) => self.enter(Phase::Leaving),
            (Phase::Leaving, None) => self.switch(),
            (Phase::Trying, None) => {
                self.committing = Some(self.manifest.clone());
                self.actions.push_back(Action::Commit(Box::new(self.manifest.clone())));
            }
            (Phase::Leaving, Some(_)) => {
                let exit = || Some(Exit::HostLost("its instances didn't stop".to_owned()));
                self.stragglers(number).into_iter().for_each(|id| self.lose(id, exit()));
            }
            (_, Some(awaited)) => self.give_up(format!("it waited too long for {awaited}")),
        }
    }
}
