//! Hearing containers' reports, and giving them orders.

use std::collections::BTreeSet;
use std::time::Duration;

use ardea_plan::{Guarantee, InstanceId};
use ardea_state::Attempt;

use crate::{
    Action, ContainerPlan, Crash, Identity, InstanceReport, Life, Master, Orders, Outcome, Report,
    Start,
};

/// How long at-least-once's positions may go unrecorded.
const LAZY_SAVE: Duration = Duration::from_secs(1);

/// The most tuples that may be known to kill a component, between two of its checkpoints.
const MAX_CULPRITS: usize = 10_000;

impl Master {
    pub(crate) fn hear(&mut self, report: Report) {
        let identity @ Identity { container: id, generation } = report.peer.identity;
        let container = self.record.containers.get_mut(id);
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
        let recovered = report.linked && std::mem::take(&mut container.recovering);
        if is_new || recovered {
            self.save();
        }
        if recovered {
            self.review_by(self.now);
            self.count_loss(self.placement.packing.0[id].instances.clone());
        }
        for instance in &report.instances {
            self.hear_progress(instance);
            self.hear_instance(instance);
        }
        let stopped = report.stopped;
        self.slots[id].report = Some(report);
        self.owed.insert(id);
        if self.save_by.is_none() {
            self.slots[id].confirmed = self.record.containers[id].sequence;
        }
        match self.is_stopping(id) {
            true if stopped => self.lose(id, None),
            true => {}
            false => self.set_deadline(id, self.plan.settings.heartbeat_timeout),
        }
    }

    fn hear_instance(&mut self, report: &InstanceReport) {
        let (InstanceId { component, index }, guarantee) = (report.instance, self.plan.guarantee());
        let record = &mut self.record.instances[component][index];
        let moved =
            report.positions.iter().any(|(number, at)| record.positions.get(number) != Some(at));
        record.positions.extend(report.positions.clone());
        let finished = report.finished && !std::mem::replace(&mut record.finished, true);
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
                if is_current && !self.is_stopping(self.placement.container(report.instance)) =>
            {
                self.recover(report.instance, crash);
            }
            _ => {}
        }
    }

    fn recover(&mut self, instance: InstanceId, crash: &Crash) {
        let mut loss = format!("{} failed: {}", self.plan.label(instance), crash.cause);
        loss.extend(crash.tuple.iter().map(|(_, tuple)| format!("\n  on the tuple {tuple}")));
        if crash.output_closed || crash.fatal {
            return self.end(if crash.output_closed {
                Outcome::OutputClosed
            } else {
                Outcome::Failed(loss)
            });
        }
        let record = &mut self.record.instances[instance.component][instance.index];
        let mut retry = record.failures.retry(self.now, &self.plan.settings);
        let (culprits, wanted) = (
            &mut self.record.culprits[instance.component],
            self.plan.components[instance.component].sets_aside,
        );
        // One death may be chance, so a tuple is blamed at its second.
        if let Some(&(hash, _)) =
            crash.tuple.as_ref().filter(|_| wanted && culprits.len() < MAX_CULPRITS)
            && (culprits.insert(hash, None).is_some() || retry.is_err())
        {
            culprits.insert(hash, Some(format!("{:.300}", crash.cause)));
            self.record.instances[instance.component]
                .iter_mut()
                .for_each(|it| it.failures = Default::default());
            retry = Ok((Duration::ZERO, "setting that tuple aside".to_owned()));
        }
        if let Some(wait) = self.judge(loss, retry) {
            let record = &mut self.record.instances[instance.component][instance.index];
            (record.incarnation, record.due) = (record.incarnation + 1, self.now + wait);
            self.review_by(self.now + wait);
            self.count_loss(vec![instance]);
            self.interrupt(instance.component, self.now + wait);
        }
    }

    /// Has the spouts above these instances fail what they have pending.
    fn count_loss(&mut self, instances: Vec<InstanceId>) {
        let components = BTreeSet::from_iter(instances.iter().map(|it| it.component));
        let spouts =
            BTreeSet::from_iter(components.into_iter().flat_map(|it| self.plan.spouts_above(it)));
        for spout in spouts.into_iter().filter(|_| self.plan.guarantee() == Guarantee::AtLeastOnce)
        {
            self.record.losses[spout] += 1;
            self.owed.extend(self.plan.instances_of(spout).map(|it| self.placement.container(it)));
        }
    }

    /// Owes a container orders if an instance's back-off has passed since its last.
    pub(crate) fn review_backoffs(&mut self, id: usize) {
        for at in 0..self.placement.packing.0[id].instances.len() {
            let InstanceId { component, index } = self.placement.packing.0[id].instances[at];
            match self.record.instances[component][index].due {
                due if due > self.now => self.review_by(due),
                due if due > self.slots[id].ordered_at => self.owed.extend([id]),
                _ => {}
            }
        }
    }

    fn next_version(&mut self) -> (u64, u64) {
        self.orders_sent += 1;
        (self.epoch, self.orders_sent)
    }

    /// What a container lacks by its last report, if it has made one.
    pub(crate) fn orders(&mut self, id: usize) -> Option<Orders> {
        self.slots[id].ordered_at = self.now;
        let (version, stop) = (self.next_version(), self.is_stopping(id));
        let (report, instances) =
            (self.slots[id].report.as_ref()?, &self.placement.packing.0[id].instances);
        let channels =
            if report.epoch == self.epoch { Vec::new() } else { self.placement.channels(id) };
        let peers = BTreeSet::from_iter(channels.iter().map(|it| it.1).filter(|&peer| peer != id));
        let start = |&instance: &InstanceId| {
            let record = &self.record.instances[instance.component][instance.index];
            let known = report.instances.binary_search_by_key(&instance, |it| it.instance);
            let (component, number) =
                (&self.plan.components[instance.component], self.attempt(instance.component));
            let is_current =
                |it: &InstanceReport| (it.incarnation, it.attempt) == (record.incarnation, number);
            let waits = stop || record.due > self.now || number == 0 && self.plan.is_checkpointed();
            if waits || known.is_ok_and(|at| is_current(&report.instances[at])) {
                return None;
            }
            let saved = &self.manifest.components[&component.name];
            let mut positions = saved.positions();
            positions.extend(record.positions.clone());
            let listed = &self.shares[instance.component][instance.index];
            let culprits = self.record.culprits[instance.component].iter();
            let attempt = Attempt {
                number,
                job: self.manifest.job.clone(),
                checkpoint: saved.checkpoint,
                snapshot: saved.part(component, instance.index),
                shares: crate::assign::resume(
                    listed,
                    positions,
                    (instance.index, component.parallelism),
                ),
                poison: culprits
                    .filter_map(|(&hash, cause)| Some((hash, cause.clone()?)))
                    .collect(),
            };
            Some(Start {
                instance,
                incarnation: record.incarnation,
                finished: record.finished,
                attempt,
            })
        };
        Some(Orders {
            version,
            peers: peers
                .into_iter()
                .filter_map(|peer| Some(self.slots[peer].report.as_ref()?.peer.clone()))
                .collect(),
            plan: (report.epoch == 0).then(|| {
                Box::new(ContainerPlan {
                    plan: self.plan.clone(),
                    instances: instances.clone(),
                    channels,
                })
            }),
            starts: instances.iter().filter_map(start).collect(),
            losses: self.record.losses.clone(),
            marks: (0..self.plan.components.len())
                .filter(|_| self.plan.is_checkpointed())
                .map(|it| self.marks(it))
                .collect(),
            confirmed: self.slots[id].confirmed,
            paused: self.record.paused,
            stop,
            fenced: false,
        })
    }
}
