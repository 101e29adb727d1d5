//! What the master keeps only to show it: readings, checkpoints, tallies and samples. A successor starts afresh.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::Duration;

use ardea_plan::InstanceId;
use ardea_transport::Durations;
use serde::{Deserialize, Serialize};

use crate::{InstanceReport, Life, Master, Report};

/// The time between two readings and how many are kept, for the short history and the long.
const HISTORIES: [(Duration, usize); 2] =
    [(Duration::from_millis(1950), 300), (Duration::from_secs(60), 720)];
/// How many checkpoints, and how many samples of a component, are kept.
const KEPT: usize = 100;
/// How long a component is sampled after a question, and how many of its instances are.
const SAMPLING: (Duration, usize) = (Duration::from_secs(5), 16);

/// What a component's instances have lately done. `crates/dashboard/openapi.yaml` explains each field.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Reading {
    pub time: f64,
    pub r#in: f32,
    pub out: f32,
    pub set_aside: f32,
    pub busy: f32,
    pub blocked: f32,
    pub execute_p50: Option<f32>,
    pub execute_p99: Option<f32>,
    pub latency_p50: Option<f32>,
    pub latency_p99: Option<f32>,
    pub watermark: Option<f64>,
    pub backlog: Option<u64>,
    pub cpu: f32,
    pub memory: u64,
}

/// A checkpoint that has been committed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Its place among the job's.
    pub number: u64,
    /// When it was, in seconds since 1970.
    pub time: f64,
    /// From its barrier to its commit.
    pub seconds: f64,
    /// Of all the state.
    pub bytes: u64,
}

/// A tuple that an instance has emitted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    /// Grows with each.
    pub number: u64,
    /// The instance.
    pub index: usize,
    /// Its stream.
    pub stream: String,
    /// As JSON, which may be cut off.
    pub record: String,
}

#[derive(Default)]
pub(crate) struct History {
    pub readings: VecDeque<Reading>,
    /// The times to execute and from the spouts, up to the last reading.
    durations: [Durations; 2],
}

#[derive(Default)]
struct Sampling {
    until: Duration,
    samples: VecDeque<Sample>,
    /// The number of each instance's last.
    seen: HashMap<usize, u64>,
}

#[derive(Default)]
pub(crate) struct Observer {
    /// By component: the short one and the long.
    pub histories: HashMap<String, [History; 2]>,
    read_at: [Duration; 2],
    pub checkpoints: VecDeque<Checkpoint>,
    /// Of the latest notices.
    pub notice_times: VecDeque<Duration>,
    pub tallies: BTreeMap<&'static str, u64>,
    sampling: HashMap<String, Sampling>,
    samples: u64,
}

/// Adds to a list that keeps only its latest.
pub(crate) fn keep<T>(list: &mut VecDeque<T>, new: T, most: usize) {
    list.drain(..(list.len() + 1).saturating_sub(most));
    list.push_back(new);
}

impl Master {
    pub(crate) fn tally(&mut self, name: &'static str) {
        *self.observer.tallies.entry(name).or_default() += 1;
    }

    pub(crate) fn reports(&self, component: usize) -> impl Iterator<Item = &InstanceReport> {
        self.stage.plan.instances_of(component).filter_map(|it| self.current(it))
    }

    /// A component's times to execute and from the spouts.
    pub(crate) fn durations(&self, component: usize) -> [Durations; 2] {
        let [mut execute, mut latency] = <[Durations; 2]>::default();
        for report in self.reports(component) {
            execute.add(&report.vitals.execute);
            latency.add(&report.vitals.latency);
        }
        [execute, latency]
    }

    /// A reading without its quantiles, once an instance has measured itself.
    fn read(&self, at: usize) -> Option<Reading> {
        let (mut all, mut processes) = (None::<Reading>, HashSet::new());
        let (mut left, component) = (
            self.stage.partitions[at].iter().filter_map(|it| it.size).sum::<u64>(),
            &self.stage.plan.components[at],
        );
        left = left.saturating_sub(self.record.book.counts[at].progress);
        for InstanceReport { instance, load, vitals, life, counts, .. } in self.reports(at) {
            left = left.saturating_sub(counts.progress);
            let (Some(load), &Life::Running(pid)) = (load, life) else { continue };
            let it =
                all.get_or_insert(Reading { time: self.now.as_secs_f64(), ..Reading::default() });
            it.r#in += load.rate as f32;
            it.out += vitals.out as f32;
            it.set_aside += vitals.set_aside as f32;
            (it.busy, it.blocked) =
                (it.busy.max(load.busy as f32), it.blocked.max(load.stalled as f32));
            it.watermark = [it.watermark, vitals.watermark.map(|it| it as f64 / 1e6)]
                .into_iter()
                .flatten()
                .reduce(f64::min);
            it.backlog =
                [it.backlog, vitals.backlog].into_iter().flatten().reduce(u64::saturating_add);
            // Instances may share a process.
            if processes.insert((self.stage.placement.container(*instance), pid)) {
                (it.cpu, it.memory) = (it.cpu + vitals.cpu as f32, it.memory + vitals.memory);
            }
        }
        // Only a source that tells of its progress knows what is left.
        let has_progress = component.bounded && self.reports(at).any(|it| it.counts.progress > 0);
        all.map(|it| Reading { backlog: it.backlog.or(has_progress.then_some(left)), ..it })
    }

    pub(crate) fn observe(&mut self, report: &Report) {
        for instance in report.instances.iter().filter(|it| !it.samples.is_empty()) {
            let (component, index) = (
                self.stage.plan.components.get(instance.instance.component),
                instance.instance.index,
            );
            let Some(sampling) = component.and_then(|it| self.observer.sampling.get_mut(&it.name))
            else {
                continue;
            };
            let seen = sampling.seen.insert(index, instance.samples[instance.samples.len() - 1].0);
            for (_, (stream, record)) in
                instance.samples.iter().filter(|it| Some(it.0) > seen).cloned()
            {
                self.observer.samples += 1;
                let number = self.epoch << 32 | self.observer.samples;
                keep(&mut sampling.samples, Sample { number, index, stream, record }, KEPT);
            }
        }
        for (which, (period, most)) in HISTORIES.into_iter().enumerate() {
            if self.now < self.observer.read_at[which] + period {
                continue;
            }
            self.observer.read_at[which] = self.now;
            self.observer.sampling.retain(|_, it| it.until > self.now);
            for at in 0..self.stage.plan.components.len() {
                let (Some(mut reading), durations) = (self.read(at), self.durations(at)) else {
                    continue;
                };
                let history = &mut self
                    .observer
                    .histories
                    .entry(self.stage.plan.components[at].name.clone())
                    .or_default()[which];
                let quantiles = |it: usize| {
                    [0.5, 0.99].map(|part| {
                        Some(durations[it].since(&history.durations[it]).quantile(part)? as f32)
                    })
                };
                [
                    [reading.execute_p50, reading.execute_p99],
                    [reading.latency_p50, reading.latency_p99],
                ] = [0, 1].map(quantiles);
                history.durations = durations;
                keep(&mut history.readings, reading, most);
            }
        }
    }

    /// A component's reading as it is now, with the quantiles of the last one that was kept.
    pub(crate) fn reading(&self, at: usize) -> Option<Reading> {
        let last = self
            .observer
            .histories
            .get(&self.stage.plan.components[at].name)
            .and_then(|it| it[0].readings.back());
        let Reading { execute_p50, execute_p99, latency_p50, latency_p99, .. } =
            last.copied().unwrap_or_default();
        Some(Reading { execute_p50, execute_p99, latency_p50, latency_p99, ..self.read(at)? })
    }

    pub(crate) fn observe_checkpoint(&mut self, began: Duration) {
        let files =
            self.manifest.components.values().flat_map(|it| &it.instances).flat_map(|it| &it.state);
        let bytes =
            HashMap::<_, _>::from_iter(files.map(|it| (&it.name, it.bytes))).into_values().sum();
        let [time, seconds] = [self.now, self.now.saturating_sub(began)].map(|it| it.as_secs_f64());
        keep(
            &mut self.observer.checkpoints,
            Checkpoint { number: self.manifest.checkpoints, time, seconds, bytes },
            KEPT,
        );
    }

    /// A component's latest samples. It is sampled for a few seconds from now.
    pub(crate) fn tuples(&mut self, at: usize) -> &VecDeque<Sample> {
        self.owed.extend(
            self.stage
                .plan
                .instances_of(at)
                .take(SAMPLING.1)
                .map(|it| self.stage.placement.container(it)),
        );
        let sampling =
            self.observer.sampling.entry(self.stage.plan.components[at].name.clone()).or_default();
        sampling.until = self.now + SAMPLING.0;
        &sampling.samples
    }

    /// A container's instances that are to tell of their tuples.
    pub(crate) fn sampled(&self, container: usize) -> Vec<InstanceId> {
        let is_wanted = |it: &InstanceId| {
            it.index < SAMPLING.1
                && self
                    .observer
                    .sampling
                    .contains_key(&self.stage.plan.components[it.component].name)
        };
        self.stage.placement.instances(container).iter().copied().filter(is_wanted).collect()
    }
}
