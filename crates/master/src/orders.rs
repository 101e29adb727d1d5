//! What a container lacks by its last report.

use std::collections::BTreeSet;

use ardea_plan::InstanceId;
use ardea_state::Attempt;

use crate::change::Phase;
use crate::{ContainerPlan, Master, Orders, Report, Start};

impl Master {
    pub(crate) fn next_version(&mut self) -> (u64, u64) {
        self.orders_sent += 1;
        (self.epoch, self.orders_sent)
    }

    /// There are none for a container that has made no report.
    pub(crate) fn orders(&mut self, id: usize) -> Option<Orders> {
        self.slots[id].ordered_at = self.now;
        let (version, stop) = (self.next_version(), self.is_stopping(id));
        let report = self.slots[id].report.as_ref()?;
        let mut orders = Orders {
            version,
            stage: self.record.book.shape.number,
            losses: self.record.book.losses.clone(),
            marks: (0..self.stage.plan.components.len()).map(|it| self.marks(it)).collect(),
            confirmed: self.slots[id].confirmed,
            sampled: self.sampled(id),
            paused: self.record.paused,
            stop,
            ..Orders::default()
        };
        let (is_new, mut peers) = (report.epoch != self.epoch, BTreeSet::new());
        for (stage, book) in self.stages().filter(|it| it.0.uses(id)) {
            let lacks = !report.stages.contains_key(&book.shape.number);
            let channels = if is_new || lacks { stage.placement.channels(id) } else { Vec::new() };
            // Of two that get a stage together, only one calls.
            peers.extend(
                channels.iter().map(|it| it.1).filter(|&peer| peer > id || is_new && peer != id),
            );
            let instances = stage.placement.instances(id).to_vec();
            let part = lacks
                .then(|| Box::new(ContainerPlan { plan: stage.plan.clone(), instances, channels }));
            orders.stages.insert(book.shape.number, part);
        }
        orders.peers.extend(
            peers.into_iter().filter_map(|it| Some(self.slots[it].report.as_ref()?.peer.clone())),
        );
        if !stop && self.phase() != Some(Phase::Leaving) {
            orders.starts.extend(
                self.stage.placement.instances(id).iter().filter_map(|&it| self.start(it, report)),
            );
        }
        self.order_change(id, report, &mut orders);
        Some(orders)
    }

    fn start(&self, instance: InstanceId, report: &Report) -> Option<Start> {
        let (InstanceId { component: at, index }, book) = (instance, &self.record.book);
        let (record, component, number) =
            (&book.instances[at][index], &self.stage.plan.components[at], self.attempt(at));
        let waits = record.due > self.now || number == 0 && self.stage.plan.is_checkpointed();
        if waits
            || report
                .of(instance)
                .is_some_and(|it| (it.incarnation, it.attempt) == (record.incarnation, number))
        {
            return None;
        }
        let saved = &self.manifest.components[&component.name];
        let mut positions = saved.positions();
        positions.extend(record.positions.clone());
        let attempt = Attempt {
            number,
            job: self.manifest.job.clone(),
            checkpoint: saved.checkpoint,
            snapshot: saved.part(component, index),
            has_emitted: saved.counts.emitted > 0,
            shares: crate::assign::resume(
                &self.stage.shares[at][index],
                positions,
                (component, index),
            ),
            poison: book.culprits[at]
                .iter()
                .filter_map(|(&hash, cause)| Some((hash, cause.clone()?)))
                .collect(),
        };
        let (incarnation, finished, stage) =
            (record.incarnation, record.finished, book.shape.number);
        Some(Start { instance, incarnation, finished, stage, attempt: Some(attempt) })
    }
}
