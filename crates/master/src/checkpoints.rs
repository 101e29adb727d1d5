//! Attempts and checkpoints. Each region has its own, and one manifest at a time commits them.
//!
//! Both take their numbers from one sequence, which never repeats in a job. A checkpoint's is odd if
//! the job is to stop there. A region has ended when it has committed a checkpoint at which every
//! instance was settled, which takes one more after the last output.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ardea_plan::{InstanceId, LogicalPlan, Placement};
use ardea_state::Snapshot;
use ardea_transport::Counts;

use crate::change::Phase as Step;
use crate::manifest::Saved;
use crate::{Action, InstanceReport, Manifest, Marks, Master, Outcome};

/// How long a job may take to stop at a checkpoint of its own.
pub(crate) const STOP: Duration = Duration::from_secs(10);
/// The least time from a rewind to the next checkpoint, unless the interval is shorter.
const REPLAY: Duration = Duration::from_millis(100);
/// How long a new plan runs before the checkpoint that commits it, unless the interval is shorter.
const TRIAL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Resting,
    Taking,
    /// Every snapshot has come.
    Taken,
    Committing,
    Settled,
}

/// What isn't recorded of a region.
#[derive(Default)]
pub(crate) struct Region {
    components: Vec<usize>,
    containers: BTreeSet<usize>,
    instances: usize,
    phase: Phase,
    barrier: u64,
    committed: u64,
    /// When the last checkpoint, or else the attempt, began.
    began: Duration,
    snapshots: BTreeMap<InstanceId, Snapshot>,
    drained: BTreeSet<InstanceId>,
    /// Why its last checkpoint was given up.
    pub overdue: Option<String>,
}

pub(crate) fn regions(
    plan: &LogicalPlan,
    placement: &Placement,
    manifest: &Manifest,
) -> Vec<Region> {
    let mut regions = Vec::<Region>::new();
    for (at, number) in plan.regions().into_iter().enumerate().filter(|_| plan.is_checkpointed()) {
        regions.resize_with(regions.len().max(number + 1), Region::default);
        let (region, component) = (&mut regions[number], &plan.components[at]);
        region.components.push(at);
        region.containers.extend(plan.instances_of(at).map(|it| placement.container(it)));
        region.instances += component.parallelism;
        region.committed = region.committed.max(manifest.components[&component.name].checkpoint);
    }
    regions
}

impl Master {
    pub(crate) fn next_number(&mut self, last: bool) -> u64 {
        self.numbers += 2;
        self.manifest.first_number() + self.numbers + u64::from(last)
    }

    /// Whether a container that is to move waits for a region's next checkpoint.
    pub(crate) fn holds_up(&self, region: &Region, container: usize) -> bool {
        self.slots[container].leaving.is_some_and(|(number, _)| region.committed <= number)
            && region.phase != Phase::Settled
            && region.containers.contains(&container)
    }

    pub(crate) fn hurry_checkpoint(&mut self) {
        self.hurry = self.next_number(false);
        self.review_by(self.now);
    }

    fn is_behind(&self, region: &Region) -> bool {
        region.committed < self.hurry && region.phase != Phase::Settled
    }

    /// Whether a checkpoint that was wanted at once is yet to commit.
    pub(crate) fn owes_checkpoint(&self) -> bool {
        self.regions.iter().any(|it| self.is_behind(it))
    }

    /// Whether every region has ended or stopped, with all of its output published.
    pub(crate) fn is_settled(&self) -> bool {
        self.regions.iter().all(|it| it.phase == Phase::Settled)
    }

    /// For each checkpoint that is being taken: an instance that it waits for, and how long it has.
    pub(crate) fn laggards(&self) -> impl Iterator<Item = (InstanceId, Duration)> {
        self.regions.iter().filter(|it| it.phase == Phase::Taking).filter_map(|region| {
            let instances =
                region.components.iter().flat_map(|&it| self.stage.plan.instances_of(it));
            let late = instances.filter(|it| !region.snapshots.contains_key(it));
            // Those above it wait for credit, and those below for its barrier.
            let busy =
                |it| self.current(it).and_then(|it| it.load).map_or(0, |it| (it.busy * 10.0) as u8);
            let first = late.min_by_key(|&it| std::cmp::Reverse(busy(it)))?;
            Some((first, self.now.saturating_sub(region.began)))
        })
    }

    /// The attempt that a component is in. With checkpoints it is 0 between two.
    pub(crate) fn attempt(&self, component: usize) -> u64 {
        self.record
            .book
            .attempts
            .get(self.stage.region_of[component])
            .map_or(self.record.attempt, |it| it.0)
    }

    pub(crate) fn marks(&self, component: usize) -> Marks {
        let region = self.regions.get(self.stage.region_of[component]);
        let (barrier, committed) =
            region.map_or_else(|| self.halt_marks(), |it| (it.barrier, it.committed));
        Marks { attempt: self.attempt(component), barrier, committed }
    }

    /// Ends the attempt of a component's region. The next begins no sooner than `due`.
    pub(crate) fn interrupt(&mut self, component: usize, due: Duration) {
        let number = self.stage.region_of[component];
        let Some(region) = self.regions.get_mut(number) else { return };
        self.record.book.attempts[number] = (0, due.max(self.record.book.attempts[number].1));
        if region.phase != Phase::Committing {
            region.phase = Phase::Resting;
        }
        self.review_by(self.now);
        self.save();
    }

    pub(crate) fn hear_progress(&mut self, report: &InstanceReport) {
        let (instance, number) = (report.instance, self.stage.region_of[report.instance.component]);
        let is_current = report.attempt != 0 && report.attempt == self.attempt(instance.component);
        let Some(region) = self.regions.get_mut(number).filter(|_| is_current) else { return };
        let mut is_news = report.drained
            && region.drained.insert(instance)
            && region.drained.len() == region.instances;
        if let Some((checkpoint, snapshot)) = &report.snapshot
            && (region.phase, region.barrier) == (Phase::Taking, *checkpoint)
        {
            region.snapshots.entry(instance).or_insert_with(|| (**snapshot).clone());
            if region.snapshots.len() == region.instances {
                (region.phase, region.overdue, is_news) = (Phase::Taken, None, true);
            }
        }
        if is_news {
            self.review_by(self.now);
        }
    }

    pub(crate) fn review_regions(&mut self) {
        if self.regions.is_empty()
            || self.record.outcome.is_some()
            || self.phase() == Some(Step::Leaving)
        {
            return;
        }
        if self.committing.is_none() {
            self.commit();
        }
        (0..self.regions.len()).for_each(|number| self.review_region(number));
        let is_over = |(region, attempt): (&Region, &(u64, Duration))| match attempt.0 {
            0 => self.record.stopping && region.phase != Phase::Committing,
            _ => region.phase == Phase::Settled,
        };
        let may_end = self.committing.is_none() && self.manifest.is_finished()
            || self.record.change.is_none();
        if may_end && self.regions.iter().zip(&self.record.book.attempts).all(is_over)
            || self.stop_by <= self.now
        {
            self.end(if self.manifest.is_finished() { self.verdict() } else { Outcome::Stopped });
        }
        self.review_by(self.stop_by);
    }

    /// A job that has run to its end has failed if a component could take none of its records.
    fn verdict(&self) -> Outcome {
        let mut judged = self.stage.plan.components.iter().filter(|it| !it.sets_aside);
        let failure = judged.find_map(|ardea_plan::Component { name, kind, .. }| {
            let counts = &self.manifest.components.get(name).filter(|_| !kind.is_spout())?.counts;
            (counts.bad > 1 && counts.bad == counts.received && counts.emitted == 0).then(|| {
                format!(
                    "`{name}` has set aside all of its {} records, so its settings may not fit its input; \
                     `ardea dead-letters {}` says why\nput that right, or add `on_error: set_aside` to accept it",
                    counts.bad, self.stage.plan.name
                )
            })
        });
        failure.map_or(Outcome::Finished, Outcome::Failed)
    }

    fn review_region(&mut self, number: usize) {
        let (region, (attempt, due)) = (&self.regions[number], self.record.book.attempts[number]);
        let (settings, stopping) = (
            &self.stage.plan.settings,
            self.record.stopping || self.phase() == Some(Step::Stopping),
        );
        let due = match region.phase {
            Phase::Resting if attempt == 0 => {
                // Until a new container has reached its peers, a marker could go to the one before it.
                let waits = self.record.stopping
                    || region.containers.iter().any(|&id| self.record.containers[id].recovering);
                if waits { Duration::MAX } else { due }
            }
            Phase::Resting if stopping || region.drained.len() == region.instances => self.now,
            Phase::Resting if region.containers.iter().any(|&id| self.holds_up(region, id)) => {
                self.now
            }
            Phase::Resting if self.phase() == Some(Step::Trying) => {
                region.began + settings.checkpoint_interval.min(TRIAL)
            }
            Phase::Resting if self.is_behind(region) => self.now,
            Phase::Resting => region.began.saturating_add(settings.checkpoint_interval),
            Phase::Taking if stopping && region.barrier & 1 == 0 => self.now,
            Phase::Taking => region.began.saturating_add(settings.checkpoint_timeout),
            Phase::Taken | Phase::Committing | Phase::Settled => Duration::MAX,
        };
        if due > self.now {
            return self.review_by(due);
        }
        let (next, region) =
            (self.next_number(stopping && attempt != 0), &mut self.regions[number]);
        if attempt == 0 {
            (self.record.book.attempts[number].0, region.drained, region.barrier) =
                (next, BTreeSet::new(), 0);
            for &at in &region.components {
                self.record.book.counts[at] =
                    self.manifest.components[&self.stage.plan.components[at].name].counts.clone();
                self.record.book.counts[at].retire();
            }
        } else {
            let mut instances =
                region.components.iter().flat_map(|&it| self.stage.plan.instances_of(it));
            let waited = instances.find(|it| {
                region.phase == Phase::Taking && !stopping && !region.snapshots.contains_key(it)
            });
            let timeout = self.stage.plan.settings.checkpoint_timeout;
            region.overdue = waited.map(|it| {
                format!("{} has held up a checkpoint for {timeout:?}", self.stage.plan.label(it))
            });
            (region.phase, region.barrier) = (Phase::Taking, next);
        }
        // A rewind doesn't put off the next checkpoint, for which output is waiting.
        let is_rewind = attempt == 0 && !region.began.is_zero();
        let soonest =
            (self.now + REPLAY).saturating_sub(self.stage.plan.settings.checkpoint_interval);
        region.began = if is_rewind { region.began.max(soonest).min(self.now) } else { self.now };
        region.snapshots.clear();
        self.owed.extend(&region.containers);
        if attempt == 0 {
            self.save();
        }
        self.review_region(number);
    }

    /// Puts the checkpoints that have been taken into the next manifest. One that changes nothing
    /// is committed already.
    fn commit(&mut self) {
        let (mut next, is_new) = (None::<Manifest>, self.phase() == Some(Step::Trying));
        // A new plan is committed for all regions at once.
        if is_new && self.regions.iter().any(|it| it.phase != Phase::Taken) {
            return;
        }
        for number in 0..self.regions.len() {
            let region = &mut self.regions[number];
            if region.phase != Phase::Taken {
                continue;
            }
            let mut snapshots = region.snapshots.values().cloned();
            let components = region.components.iter().map(|&at| {
                let (component, mut counts) =
                    (&self.stage.plan.components[at], self.record.book.counts[at].clone());
                let mut instances = Vec::from_iter(snapshots.by_ref().take(component.parallelism));
                instances
                    .iter_mut()
                    .for_each(|it| counts.add(&std::mem::take::<Counts>(&mut it.counts)));
                let owners = if component.is_keyed() {
                    component.owners.clone()
                } else {
                    Default::default()
                };
                (
                    component.name.clone(),
                    Saved { checkpoint: region.barrier, counts, instances, owners },
                )
            });
            let components = Vec::from_iter(components);
            let is_same = |(name, new): &(String, Saved)| {
                let old = &self.manifest.components[name];
                old.counts == new.counts && old.instances == new.instances
            };
            if !is_new && components.iter().all(is_same) {
                self.conclude(number);
            } else {
                region.phase = Phase::Committing;
                let next = next.get_or_insert_with(|| self.manifest.clone());
                next.checkpoints += 1;
                next.components.extend(components);
            }
        }
        self.actions.extend(next.clone().map(Box::new).map(Action::Commit));
        self.committing = next;
    }

    pub(crate) fn committed(&mut self) {
        let Some(manifest) = self.committing.take() else { return };
        (self.manifest, self.blocked) = (manifest, None);
        for number in 0..self.regions.len() {
            if self.regions[number].phase == Phase::Committing {
                self.observe_checkpoint(self.regions[number].began);
                self.conclude(number);
            }
        }
        self.after_commit();
        self.review_by(self.now);
    }

    fn conclude(&mut self, number: usize) {
        let region = &mut self.regions[number];
        let is_settled = self.record.book.attempts[number].0 != 0
            && region.snapshots.values().all(|it| it.settled);
        (region.phase, region.committed) =
            (if is_settled { Phase::Settled } else { Phase::Resting }, region.barrier);
        self.owed.extend(&region.containers);
        if self.record.book.attempts[number].0 != 0 {
            region.components.iter().for_each(|&at| self.record.book.culprits[at].clear());
        }
    }
}
