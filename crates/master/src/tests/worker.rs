//! The simulation's container: what a stream manager and its instances do with orders.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ardea_plan::{Hashes, InstanceId, Position};
use ardea_state::{Attempt, Snapshot, StateFile};

use crate::*;

#[derive(Default)]
pub struct Worker {
    pub report: Report,
    pub version: (u64, u64),
    pub cut_off_until: Duration,
    stages: BTreeMap<u64, ContainerPlan>,
    /// The partitions that each instance at work reads, and how far it is in each.
    pub reading: BTreeMap<InstanceId, BTreeMap<usize, u64>>,
    /// The hashes of their state.
    keys: BTreeMap<InstanceId, Vec<Hashes>>,
    /// Those that have given a barrier after which they don't read.
    held: BTreeSet<InstanceId>,
}

pub fn offset(position: &Position) -> u64 {
    position.at.as_ref().map_or(0, |at| at.as_u64().unwrap())
}

fn position(at: u64) -> Position {
    Position { at: Some(at.into()), ..Position::default() }
}

impl Worker {
    pub fn new(peer: Peer) -> Self {
        Self { report: Report { peer, ..Report::default() }, ..Self::default() }
    }

    /// It returns the starts that it has followed.
    pub fn obey(&mut self, orders: Orders) -> Vec<Start> {
        (self.version, self.report.epoch, self.report.paused) =
            (orders.version, orders.version.0, orders.paused);
        self.report.stopped |= orders.stop;
        self.stages.retain(|it, _| orders.stages.contains_key(it));
        let is_own =
            |it: &InstanceId| self.stages.values().any(|stage| stage.instances.contains(it));
        self.report.instances.retain(|it| is_own(&it.instance));
        self.reading.retain(|it, _| is_own(it) && orders.leave.is_none());
        for (number, plan) in orders.stages {
            self.stages.entry(number).or_insert_with(|| *plan.expect("orders without a plan"));
        }
        self.report.stages = self.stages.keys().map(|&it| (it, true)).collect();
        self.report.left = orders.leave.map_or(0, |it| it.0);
        let started = orders.starts.into_iter().filter(|it| self.start(it.clone())).collect();
        for (instance, preload) in orders.preloads {
            let own = self.report.instances.iter_mut().filter(|it| it.instance == instance);
            own.for_each(|it| it.ready = Some((preload.stage, Ok(preload.checkpoint))));
        }
        for it in &mut self.report.instances {
            let marks =
                orders.marks.get(it.instance.component).filter(|marks| marks.attempt == it.attempt);
            let (Some(marks), Some(reading)) = (marks, self.reading.get(&it.instance)) else {
                continue;
            };
            let has_checkpoints = self.stages[&orders.stage].plan.is_checkpointed();
            let is_last = marks.barrier & 1 == 1;
            if is_last || !has_checkpoints && marks.barrier > marks.committed {
                self.held.insert(it.instance);
            } else if !has_checkpoints {
                self.held.remove(&it.instance);
            }
            if marks.barrier > it.snapshot.as_ref().map_or(0, |it| it.0) {
                let positions =
                    reading.iter().map(|(&number, &at)| (number, position(at))).collect();
                // A file's name tells whose keys are in it.
                let name = serde_json::to_string(&self.keys[&it.instance]).unwrap();
                let state = vec![StateFile { name, bytes: 1, range: ardea_plan::ALL_HASHES }];
                let (finished, settled) = (it.drained, it.drained || is_last);
                it.snapshot = Some((
                    marks.barrier,
                    Box::new(Snapshot {
                        positions,
                        state,
                        finished,
                        settled,
                        ..Snapshot::default()
                    }),
                ));
            }
        }
        started
    }

    fn start(&mut self, Start { instance, incarnation, finished, stage, attempt }: Start) -> bool {
        let (is_standby, Attempt { number, shares, snapshot, .. }) =
            (attempt.is_none(), attempt.unwrap_or_default());
        let known = self.report.of(instance);
        let is_crashed = known.is_some_and(|it| it.life != Life::Running(1));
        if known.is_some_and(|it| {
            it.incarnation > incarnation
                || it.incarnation == incarnation && (it.attempt >= number || is_crashed)
        }) {
            return false;
        }
        let component = &self.stages[&stage].plan.components[instance.component];
        let keys = component.hashes_of(instance.index);
        if component.is_keyed() && !snapshot.state.is_empty() {
            let size = |it: &Hashes| u128::from(it[1] - it[0]) + 1;
            for StateFile { name, range, .. } in &snapshot.state {
                let covers = |all: &[Hashes]| {
                    all.iter().any(|&it| ardea_plan::overlap(it, *range) == Some(*range))
                };
                assert!(
                    covers(&keys) && covers(&serde_json::from_str::<Vec<_>>(name).unwrap()),
                    "another's keys"
                );
            }
            assert_eq!(
                snapshot.state.iter().map(|it| size(&it.range)).sum::<u128>(),
                keys.iter().map(size).sum(),
                "keys are lost"
            );
        }
        if !is_standby {
            self.reading.insert(
                instance,
                shares.iter().map(|it| (it.number, offset(&it.position))).collect(),
            );
        }
        self.keys.insert(instance, keys);
        self.held.remove(&instance);
        self.report.instances.retain(|it| it.instance != instance);
        let (new, ready) = (
            InstanceReport::new(instance, incarnation, Life::Running(1)),
            is_standby.then_some((stage, Ok(0))),
        );
        self.report.instances.push(InstanceReport { finished, attempt: number, ready, ..new });
        self.report.instances.sort_by_key(|it| it.instance);
        !is_standby
    }

    /// Reads on, and returns how far in each partition.
    pub fn work(
        &mut self,
        inputs_ended: bool,
        mut crashes: impl FnMut() -> bool,
    ) -> Vec<(usize, u64)> {
        let (mut read, has_checkpoints) =
            (Vec::new(), self.stages.values().any(|it| it.plan.is_checkpointed()));
        for it in self.report.instances.iter_mut().filter(|it| it.life == Life::Running(1)) {
            if let Some(reading) =
                self.reading.get_mut(&it.instance).filter(|_| !self.held.contains(&it.instance))
            {
                for (&number, at) in reading {
                    *at += 1;
                    read.push((number, *at));
                    it.positions.extend((!has_checkpoints).then(|| (number, position(*at))));
                }
                *(if has_checkpoints { &mut it.drained } else { &mut it.finished }) |= inputs_ended;
            }
            if crashes() {
                it.life = Life::Crashed(Crash::default());
                self.reading.remove(&it.instance);
            }
        }
        read
    }
}
