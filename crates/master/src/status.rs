//! How a topology is doing, as users see it.

use std::fmt;

use ardea_plan::{Component, Kind, suggest};
use ardea_transport::Counts;
use serde::{Deserialize, Serialize};

use crate::{Finding, Life, Load, Master, Outcome};

/// Where a topology is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Some container is yet to join.
    #[default]
    Starting,
    /// Every container is at work.
    Running,
    /// The same, with the spouts deactivated.
    Paused,
    /// It was told to stop.
    Stopped,
    /// Its inputs ended.
    Finished,
    /// It failed.
    Failed,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A snapshot of a topology.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// Where it is in its life.
    pub state: State,
    /// How it ends, once that is decided. It has ended when `state` says so.
    pub outcome: Option<Outcome>,
    /// By their ids.
    pub containers: Vec<ContainerStatus>,
    /// Those of each container in turn.
    pub instances: Vec<InstanceStatus>,
    /// Each component's name, and the sum of its instances' counts.
    pub components: Vec<(String, Counts)>,
    /// For each component: its kind, and the name and the grouping of each that it reads.
    pub graph: Vec<(Kind, Vec<(String, String)>)>,
    /// How many checkpoints the job has committed.
    pub checkpoints: u64,
    /// What keeps it from the next.
    pub blocked: Vec<String>,
    /// The latest things that went wrong and were put right, each with its number.
    pub notices: Vec<(u64, String)>,
    /// What holds it back, worst first.
    pub findings: Vec<Finding>,
    /// The change of plan that is under way, and what that waits for.
    pub change: Option<(String, Option<String>)>,
    /// How the latest updates have ended, each with its id and perhaps why it was given up.
    pub verdicts: Vec<(u64, Option<String>)>,
    /// A checkpoint that was asked for is yet to commit.
    pub owes_checkpoint: bool,
    /// Names the code and the plan that it runs, if an update has given it those.
    pub revision: String,
}

/// One container in a [`Status`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContainerStatus {
    /// Its id in the packing plan.
    pub id: usize,
    /// Where it runs, or last ran.
    pub host: Option<String>,
    /// Its stream manager's process.
    pub pid: Option<u32>,
    /// How often it has been replaced.
    pub restarts: u32,
}

/// One instance in a [`Status`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstanceStatus {
    /// Its component.
    pub component: String,
    /// Which copy it is.
    pub index: usize,
    /// Where it runs.
    pub container: usize,
    /// Its process, while it has one.
    pub pid: Option<u32>,
    /// How often it has been restarted.
    pub restarts: u32,
    /// Its program has started and loaded its code.
    #[serde(default)]
    pub has_begun: bool,
    /// How hard it has lately worked.
    pub load: Option<Load>,
}

impl Status {
    /// Why it has failed, if it has.
    pub fn error(&self) -> Option<&String> {
        if let Some(Outcome::Failed(cause)) = &self.outcome { Some(cause) } else { None }
    }

    /// Words for the change of plan that is under way.
    pub fn update(&self) -> Option<String> {
        let (title, awaited) = self.change.as_ref()?;
        let awaited = awaited.as_ref().map(|it| format!(", and waits for {it}"));
        Some(format!("{title}: under way{}", awaited.unwrap_or_default()))
    }

    /// Refuses a name that is none of its components'. Until a master has listed those, any will do.
    pub fn check_component(&self, name: &str) -> Result<(), String> {
        let names = || self.components.iter().map(|it| &it.0);
        if self.components.is_empty() || names().any(|it| it == name) {
            return Ok(());
        }
        Err(format!("there is no component `{name}`; {}", suggest(name, names())))
    }

    /// Whether nothing of the topology runs any more.
    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Stopped | State::Finished | State::Failed)
    }
}

impl Master {
    /// Where the topology is in its life.
    pub fn state(&self) -> State {
        let is_ready = |id: usize| {
            self.slots[id].report.as_ref().is_some_and(|it| {
                it.is_linked(self.record.book.shape.number)
                    && !self.record.containers[id].restarting
            })
        };
        let paused =
            || self.stage.containers().flat_map(|id| &self.slots[id].report).map(|it| it.paused);
        match &self.record.outcome {
            Some(Outcome::Finished) if self.is_over() => State::Finished,
            Some(Outcome::Failed(_)) if self.is_over() => State::Failed,
            Some(_) if self.is_over() => State::Stopped,
            None if !self.stage.containers().all(is_ready) => State::Starting,
            // It is in the state that was asked for only once every container is.
            _ if paused().all(|it| it == self.record.paused) == self.record.paused => State::Paused,
            _ => State::Running,
        }
    }

    /// What keeps the job from its next checkpoint, or from its work.
    pub(crate) fn blocks(&self) -> Vec<String> {
        let (plan, regions) = (&self.stage.plan, self.regions.iter().map(|it| &it.overdue));
        let instances = plan.instances().filter(|_| self.record.outcome.is_none());
        let instances = instances.filter_map(|it| {
            Some(format!("{}: {}", plan.label(it), self.current(it)?.blocked.as_ref()?))
        });
        regions
            .chain([&self.blocked])
            .flatten()
            .cloned()
            .chain(
                self.unstarted().map(|(id, why)| format!("container {id} is yet to start: {why}")),
            )
            .chain(instances)
            .collect()
    }

    /// A snapshot.
    pub fn status(&self) -> Status {
        let names = self.stage.plan.components.iter().map(|it| it.name.clone());
        let node = |it: &Component| {
            (
                it.kind,
                it.inputs.iter().map(|it| (it.from.clone(), it.grouping.to_string())).collect(),
            )
        };
        let mut status = Status {
            graph: self.stage.plan.components.iter().map(node).collect(),
            state: self.state(),
            outcome: self.record.outcome.clone(),
            components: names.zip(self.record.book.counts.clone()).collect(),
            notices: self.record.notices.clone().into(),
            checkpoints: self.manifest.checkpoints,
            blocked: self.blocks(),
            findings: self.diagnose(),
            change: self.record.change.as_ref().map(|it| (it.title.clone(), self.awaited())),
            verdicts: self.record.verdicts.clone().into(),
            owes_checkpoint: self.owes_checkpoint(),
            revision: self.record.book.shape.revision.clone(),
            ..Status::default()
        };
        // What an attempt has counted stands only as long as the attempt does.
        let is_live = |at| {
            !self.stage.plan.is_checkpointed()
                || self.record.outcome.is_none() && self.attempt(at) != 0
        };
        for (_, (name, counts)) in
            status.components.iter_mut().enumerate().filter(|it| !is_live(it.0))
        {
            *counts = self.manifest.components[name].counts.clone();
        }
        for id in self.stage.containers() {
            let (slot, record) = (&self.slots[id], &self.record.containers[id]);
            let host = record.grant.as_ref().map(|it| &it.host).or(record.host.as_ref()).cloned();
            let (pid, restarts) = (
                slot.report.as_ref().map(|it| it.pid),
                record.generation.saturating_sub(record.freed_at + 1),
            );
            status.containers.push(ContainerStatus { id, host, pid, restarts });
            for &instance in self.stage.placement.instances(id) {
                let report = slot.report.as_ref().and_then(|it| it.of(instance));
                let (component, counts) = &mut status.components[instance.component];
                let current = self.current(instance).filter(|_| is_live(instance.component));
                current.iter().for_each(|it| counts.add(&it.counts));
                status.instances.push(InstanceStatus {
                    component: component.clone(),
                    index: instance.index,
                    container: id,
                    has_begun: report.is_some_and(|it| it.has_begun),
                    load: current.and_then(|it| it.load),
                    pid: report.and_then(|it| {
                        if let Life::Running(pid) = it.life { Some(pid) } else { None }
                    }),
                    restarts: self.record.book.instances[instance.component][instance.index]
                        .incarnation,
                });
            }
        }
        for (_, (_, it)) in self
            .stage
            .plan
            .components
            .iter()
            .zip(&mut status.components)
            .filter(|it| it.0.kind.is_spout())
        {
            it.received = it.emitted + it.late + it.bad;
        }
        status
    }
}
