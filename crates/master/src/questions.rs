//! What the master tells those who watch a topology.

use std::collections::BTreeMap;

use ardea_plan::{Kind, suggest};
use ardea_transport::Durations;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Checkpoint, Master, Reading, State, Status, Update};

/// How many of an instance's partitions are named.
const NAMED: usize = 100;
const TALLIES: [&str; 8] = [
    "containers_completed",
    "containers_failed",
    "containers_lost",
    "containers_released",
    "heartbeats_expired",
    "any_host_requests",
    "preferred_host_requests",
    "preferred_host_matches",
];

/// A question. But for the first two, `crates/dashboard/openapi.yaml` describes the answers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    /// What an update would do, as a [`Preview`](crate::Preview).
    Preview(Box<Update>),
    /// An [`Insight`].
    Insight,
    /// A component's readings: for hours, or for minutes.
    History(String, bool),
    /// Some of the tuples that a component emits.
    Tuples(String),
    /// Which instance reads which partitions.
    Partitions,
    /// The settings, without secrets.
    Configuration,
}

/// A status, with all that is measured.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Insight {
    /// The status.
    pub status: Status,
    /// By component.
    pub readings: Vec<Option<Reading>>,
    /// By component: its times to execute, and from the spouts.
    pub durations: Vec<[Durations; 2]>,
    /// For each of the status's instances: the cores and the bytes that its process uses.
    pub usages: Vec<Option<(f64, u64)>>,
    /// The latest.
    pub checkpoints: Vec<Checkpoint>,
    /// When the last few of the status's notices were, in seconds since 1970.
    pub notice_times: Vec<f64>,
    /// Of containers, as they are now.
    pub gauges: BTreeMap<String, f64>,
    /// Of containers, since this master started.
    pub tallies: BTreeMap<String, f64>,
}

impl Master {
    /// The answer, or the mistake in the question.
    pub fn answer(&mut self, question: &Question) -> Result<Value, String> {
        let plan = &self.stage.plan;
        let find = |name: &String| {
            plan.find(name).ok_or_else(|| {
                format!(
                    "there is no component `{name}`; {}",
                    suggest(name, plan.components.iter().map(|it| &it.name))
                )
            })
        };
        Ok(match question {
            Question::Preview(update) => json!(self.preview(update)?),
            Question::Insight => json!(self.insight()),
            Question::History(name, is_long) => {
                let histories = find(name).map(|_| self.observer.histories.get(name))?;
                histories.map_or(json!([]), |it| json!(it[usize::from(*is_long)].readings))
            }
            Question::Tuples(name) => match find(name)? {
                _ if plan.is_storm() => return Err(
                    "the tuples of a topology of Storm's stay in its JVMs, and can't be sampled"
                        .to_owned(),
                ),
                at if plan.components[at].kind == Kind::Sink => {
                    return Err(format!(
                        "`{name}` is a sink, and emits nothing; choose a component that it reads"
                    ));
                }
                at => json!(self.tuples(at)),
            },
            Question::Partitions => {
                let sources = plan
                    .instances()
                    .filter(|it| plan.components[it.component].kind == Kind::Source);
                Value::from_iter(sources.map(|it| {
                    let (shares, container) = (&self.stage.shares[it.component][it.index], self.stage.placement.container(it));
                    let (component, names) = (&plan.components[it.component].name, Vec::from_iter(shares.iter().take(NAMED).map(|it| &it.partition.name)));
                    json!({"component": component, "index": it.index, "container": container, "count": shares.len(), "names": names})
                }))
            }
            Question::Configuration => {
                let (settings, time) =
                    (&plan.settings, |it| humantime::format_duration(it).to_string());
                let own = json!({
                    "guarantee": settings.guarantee.name(),
                    "checkpoint_interval": time(settings.checkpoint_interval),
                    "checkpoint_timeout": time(settings.checkpoint_timeout),
                    "heartbeat_timeout": time(settings.heartbeat_timeout),
                    "max_pending": settings.max_pending.to_string(),
                    "retries": settings.retries.to_string(),
                    "retry_window": time(settings.retry_window),
                });
                let components = plan.components.iter().map(|it| {
                    let sizes = [
                        ("parallelism", it.parallelism.to_string()),
                        ("resources", it.resources.to_string()),
                    ];
                    let mut settings = it.written.clone();
                    settings.extend(sizes.map(|(key, value)| (key.to_owned(), value)));
                    json!({"component": it.name, "settings": settings})
                });
                Value::from_iter(
                    [json!({"component": null, "settings": own})].into_iter().chain(components),
                )
            }
        })
    }

    fn insight(&self) -> Insight {
        let (status, components) = (self.status(), 0..self.stage.plan.components.len());
        let instances = self.stage.containers().flat_map(|id| self.stage.placement.instances(id));
        let sizes = Vec::from_iter(
            self.record.containers.iter().filter_map(|it| Some(it.grant.as_ref()?.size)),
        );
        let is_healthy =
            matches!(status.state, State::Running | State::Paused) && status.blocked.is_empty();
        let gauges = [
            ("containers_planned", status.containers.len() as f64),
            (
                "containers_running",
                status.containers.iter().filter(|it| it.pid.is_some()).count() as f64,
            ),
            ("containers_needed", self.wanted.len() as f64),
            ("container_memory_bytes", sizes.iter().map(|it| it.memory as f64).sum()),
            ("container_cores", sizes.iter().map(|it| it.millicores as f64 / 1e3).sum()),
            ("healthy", f64::from(u8::from(is_healthy))),
        ];
        Insight {
            readings: components.clone().map(|at| self.reading(at)).collect(),
            durations: components.map(|at| self.durations(at)).collect(),
            usages: instances
                .map(|&it| {
                    self.current(it)
                        .filter(|it| it.load.is_some())
                        .map(|it| (it.vitals.cpu, it.vitals.memory))
                })
                .collect(),
            checkpoints: self.observer.checkpoints.clone().into(),
            notice_times: self.observer.notice_times.iter().map(|it| it.as_secs_f64()).collect(),
            gauges: gauges.map(|(name, it)| (name.to_owned(), it)).into(),
            tallies: TALLIES
                .map(|it| {
                    (it.to_owned(), self.observer.tallies.get(it).map_or(0.0, |&it| it as f64))
                })
                .into(),
            status,
        }
    }
}
