//! Hearing containers' reports, and restarting the instances that they have lost.

use std::collections::BTreeSet;
use std::time::Duration;

use ardea_plan::{Guarantee, InstanceId};

use crate::change::Phase;
use crate::{Action, Crash, Identity, InstanceReport, Life, Master, Orders, Outcome, Report};

/// How long at-least-once's positions may go unrecorded.
const LAZY_SAVE: Duration = Duration::from_secs(1);

/// The most tuples that may be known to kill a component, between two of its checkpoints.
const MAX_CULPRITS: usize = 10_000;

impl Master {
    pub(crate) fn hear(&mut self, report: Report) {
        let identity @ Identity { container: id, generation } = report.peer.identity;
        let (is_linked, container) = (
            report.is_linked(self.record.book.shape.number) && self.phase() != Some(Phase::Leaving),
            self.record.containers.get_mut(id),
        );
        let Some(container) =
            container.filter(|it| it.generation == generation && it.grant.is_some())
        else {
            let orders = Orders { version: self.next_version(), fenced: true, ..Orders::default() };
            return self.actions.push_back(Action::Order(identity, orders));
        };
        if report.sequence < container.sequence {
            return;
        }
        container.sequence = report.sequence;
        let is_new = !std::mem::replace(&mut container.begun, true);
        // By now each peer has turned from the old generation, so no more tuples can go down with it.
        let recovered = is_linked && std::mem::take(&mut container.recovering);
        if is_new || recovered {
            self.save();
        }
        if recovered {
            self.review_by(self.now);
            self.count_loss(self.stage.placement.instances(id).to_vec());
        }
        for instance in &report.instances {
            if self.stage.placement.holds(id, instance.instance) {
                self.hear_progress(instance);
                self.hear_instance(instance);
            }
        }
        self.hear_change(&report);
        self.observe(&report);
        let stopped = report.stopped;
        self.slots[id].report = Some(report);
        self.owed.insert(id);
        if self.save_by.is_none() {
            self.slots[id].confirmed = self.record.containers[id].sequence;
        }
        match self.is_stopping(id) {
            true if stopped => self.lose(id, None),
            true => {}
            false => self.set_deadline(id, self.stage.plan.settings.heartbeat_timeout),
        }
    }

    fn hear_instance(&mut self, report: &InstanceReport) {
        let (InstanceId { component, index }, guarantee) =
            (report.instance, self.stage.plan.guarantee());
        let record = &mut self.record.book.instances[component][index];
        let counts = report.attempt == self.record.attempt;
        let moved = counts
            && report.positions.iter().any(|(number, at)| record.positions.get(number) != Some(at));
        record.positions.extend(report.positions.clone().into_iter().filter(|_| moved));
        let finished = counts && report.finished && !std::mem::replace(&mut record.finished, true);
        let is_current = report.incarnation == record.incarnation;
        if moved || finished {
            self.save_within(if finished || guarantee == Guarantee::AtMostOnce {
                Duration::ZERO
            } else {
                LAZY_SAVE
            });
        }
        self.unfinished -= usize::from(finished);
        match &report.life {
            _ if self.unfinished == 0 => self.end(Outcome::Finished),
            Life::Crashed(crash)
                if is_current
                    && !self.is_stopping(self.stage.placement.container(report.instance)) =>
            {
                self.recover(report.instance, crash);
            }
            _ => {}
        }
    }

    fn recover(&mut self, instance: InstanceId, crash: &Crash) {
        let loser = match self.stage.plan.is_storm() {
            true => format!("the worker in container {}", self.stage.placement.container(instance)),
            false => self.stage.plan.label(instance),
        };
        let mut loss = format!("{loser} failed: {}", crash.cause);
        loss.extend(crash.tuple.iter().map(|(_, tuple)| format!("\n  on the tuple {tuple}")));
        if self.is_trying() && !crash.output_closed {
            self.record.book.instances[instance.component][instance.index].incarnation += 1;
            self.save();
            return self.give_up(loss);
        }
        if crash.output_closed || crash.fatal {
            return self.end(if crash.output_closed {
                Outcome::OutputClosed
            } else {
                Outcome::Failed(loss)
            });
        }
        let record = &mut self.record.book.instances[instance.component][instance.index];
        let mut retry = record.failures.retry(self.now, &self.stage.plan.settings);
        let (culprits, wanted) = (
            &mut self.record.book.culprits[instance.component],
            self.stage.plan.components[instance.component].sets_aside,
        );
        // One death may be chance, so a tuple is blamed at its second.
        if let Some(&(hash, _)) =
            crash.tuple.as_ref().filter(|_| wanted && culprits.len() < MAX_CULPRITS)
            && (culprits.insert(hash, None).is_some() || retry.is_err())
        {
            culprits.insert(hash, Some(format!("{:.300}", crash.cause)));
            self.record.book.instances[instance.component]
                .iter_mut()
                .for_each(|it| it.failures = Default::default());
            retry = Ok((Duration::ZERO, "setting that tuple aside".to_owned()));
        }
        if let Some(wait) = self.judge(loss, retry) {
            let record = &mut self.record.book.instances[instance.component][instance.index];
            (record.incarnation, record.due) = (record.incarnation + 1, self.now + wait);
            self.review_by(self.now + wait);
            self.count_loss(vec![instance]);
            self.interrupt(instance.component, self.now + wait);
            // It may have taken a barrier with it.
            if self.phase() == Some(Phase::Stopping) {
                self.enter(Phase::Stopping);
            }
        }
    }

    /// Has the spouts above these instances fail what they have pending.
    fn count_loss(&mut self, instances: Vec<InstanceId>) {
        let components = BTreeSet::from_iter(instances.iter().map(|it| it.component));
        let spouts = BTreeSet::from_iter(
            components.into_iter().flat_map(|it| self.stage.plan.spouts_above(it)),
        );
        for spout in
            spouts.into_iter().filter(|_| self.stage.plan.guarantee() == Guarantee::AtLeastOnce)
        {
            self.record.book.losses[spout] += 1;
            self.owed.extend(
                self.stage.plan.instances_of(spout).map(|it| self.stage.placement.container(it)),
            );
        }
    }

    /// Owes a container orders if an instance's back-off has passed since its last.
    pub(crate) fn review_backoffs(&mut self, id: usize) {
        for at in 0..self.stage.placement.instances(id).len() {
            let InstanceId { component, index } = self.stage.placement.instances(id)[at];
            match self.record.book.instances[component][index].due {
                due if due > self.now => self.review_by(due),
                due if due > self.slots[id].ordered_at => self.owed.extend([id]),
                _ => {}
            }
        }
    }
}
