//! A change of plan, which is the next attempt with its instances started early.
//!
//! The new stage's containers and instances start and preload while the old ones work. The job then stops as
//! for a kill, and every instance leaves its attempt and waits. The next attempt is under the new plan, and its
//! first manifest commits the change. Until then the old instances wait with their state, and any failure
//! hands the job back to them. Each phase is recorded first, so a later master goes on with it.

use std::time::Duration;

use ardea_plan::Kind;
use serde::{Deserialize, Serialize};

use crate::master::Slot;
use crate::record::{Book, InstanceRecord};
use crate::{Action, Definition, Exit, Master, Update};

/// How long a job without checkpoints has to drain. Its spouts are held meanwhile.
const DRAIN: Duration = Duration::from_secs(10);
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
    pub number: u64,
    /// The new stage is in force, and the other is the old.
    pub is_crossed: bool,
    /// Why it is being given up.
    pub failure: Option<String>,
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
        for id in stage.containers().filter(|&id| !self.stage.uses(id)) {
            (self.slots[id].deadline, self.record.containers[id].recovering) = (self.now, false);
        }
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
            Phase::Stopping if !self.stage.plan.is_checkpointed() => DRAIN,
            Phase::Stopping => patience.min(self.stage.plan.settings.checkpoint_timeout),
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
