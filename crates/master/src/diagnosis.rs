//! Says what holds a job back, what shows it, and what would help.

use std::time::{Duration, UNIX_EPOCH};

use ardea_plan::{InstanceId, Kind, Lag, TimeSource};
use serde::{Deserialize, Serialize};

use crate::autoscale::GUESSES;
use crate::load::{Limit, Measure, usable};
use crate::{Master, State};

/// A checkpoint that has taken this long is reported.
const SLOW: Duration = Duration::from_secs(5);
/// A partition with a backlog is reported when it is this far behind the others, in microseconds.
const BEHIND: i64 = 60_000_000;

/// The kinds of [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// The scheduler is yet to grant a container.
    NoContainer,
    /// An instance has lately failed several times.
    Failing,
    /// A source's or a sink's server doesn't answer.
    Down,
    /// Checkpoints don't commit.
    BlockedCommit,
    /// The spouts are deactivated.
    Paused,
    /// An instance finishes no tuple.
    Stuck,
    /// Instances on one host are slower than the others.
    SlowHost,
    /// One key fills an instance.
    HotKey,
    /// One instance is full, and more wouldn't relieve it.
    Uneven,
    /// A component's instances are all full.
    TooFewInstances,
    /// A partition keeps windows from closing.
    Watermark,
    /// Every partition is idle, so the last windows stay open.
    Idle,
}

/// One thing that holds a job back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// Its kind.
    pub cause: Cause,
    /// Where it is, unless in the whole topology.
    pub component: Option<String>,
    /// What it is.
    pub summary: String,
    /// What shows it.
    pub evidence: String,
    /// What would help.
    pub advice: String,
    /// The command for that.
    pub command: String,
}

/// Rounded to what is worth reading.
fn span(time: Duration) -> String {
    let digits =
        [1, 1_000, 1_000_000, 1_000_000_000].into_iter().rfind(|&it| it * 10 <= time.as_nanos());
    format!(
        "{:?}",
        Duration::from_nanos_u128(time.as_nanos() - time.as_nanos() % digits.unwrap_or(1))
    )
}

fn moment(micros: i64) -> String {
    let time = UNIX_EPOCH + Duration::from_micros(micros.clamp(0, 250_000_000_000_000_000) as u64);
    humantime::format_rfc3339_seconds(time).to_string()
}

impl Master {
    /// `verb` and `rest` go before and after the topology's name, to make the command.
    fn finding(
        &self,
        cause: Cause,
        at: Option<usize>,
        [summary, evidence, advice]: [String; 3],
        (verb, rest): (&str, &str),
    ) -> Finding {
        let (plan, command) =
            (&self.stage.plan, format!("ardea {verb} {} {rest}", self.stage.plan.name));
        let component = at.map(|it| plan.components[it].name.clone());
        Finding {
            cause,
            component,
            summary,
            evidence,
            advice,
            command: command.trim_end().to_owned(),
        }
    }

    /// The worst first.
    pub(crate) fn diagnose(&self) -> Vec<Finding> {
        if self.record.outcome.is_some() {
            return Vec::new();
        }
        let (plan, mut all) = (&self.stage.plan, Vec::from_iter(self.waits()));
        let components = 0..plan.components.len();
        all.extend(
            components
                .clone()
                .filter_map(|at| plan.instances_of(at).find_map(|it| self.trouble(it))),
        );
        all.extend(self.blocked_commit(!all.is_empty()));
        if self.state() == State::Paused {
            let words = [
                "its spouts are deactivated",
                "every container has paused them",
                "let them emit again",
            ];
            all.push(self.finding(Cause::Paused, None, words.map(str::to_owned), ("activate", "")));
        }
        all.extend(components.clone().filter_map(|at| self.bottleneck(at, &self.measure(at)?)));
        all.extend(components.clone().filter_map(|at| self.watermark(at)));
        all.extend(components.filter_map(|at| self.idle(at)));
        all
    }

    fn waits(&self) -> Option<Finding> {
        let mut all = self.wanted.iter().copied().chain(self.unstarted().map(|it| it.0));
        let (id, others) = (all.next()?, all.count());
        let others = if others > 0 { format!(", and so do {others} more") } else { String::new() };
        let words = [
            format!("container {id} waits for room on the cluster{others}"),
            self.slots[id].waiting.clone().unwrap_or_else(|| {
                format!(
                    "it has asked for {} for {}",
                    self.size(id),
                    span(self.now.saturating_sub(self.slots[id].asked_at))
                )
            }),
            "make room in the cluster or its queue, or start again with fewer or smaller instances"
                .to_owned(),
        ];
        Some(self.finding(
            Cause::NoContainer,
            None,
            words,
            if self.stage.uses(id) { ("kill", "") } else { ("status", "") },
        ))
    }

    fn trouble(&self, instance: InstanceId) -> Option<Finding> {
        let (plan, at) = (&self.stage.plan, instance.component);
        let (label, name) = (plan.label(instance), &plan.components[at].name);
        let failures = self.record.book.instances[at][instance.index]
            .failures
            .count(self.now, Duration::from_secs(60));
        let (cause, words) = match self
            .current(instance)
            .filter(|it| it.is_down)
            .and_then(|it| it.blocked.clone())
        {
            Some(cause) => {
                let advice = "bring the server back, and the job goes on by itself";
                (
                    Cause::Down,
                    [
                        format!("the server of `{name}` is down"),
                        format!("{label}: {cause}"),
                        advice.to_owned(),
                    ],
                )
            }
            None if failures > 1 => {
                let last = self
                    .record
                    .notices
                    .iter()
                    .rfind(|it| it.1.starts_with(&label))
                    .map(|it| it.1.clone());
                let advice = "cure that, or have the tuple set aside with `on_error`".to_owned();
                (
                    Cause::Failing,
                    [
                        format!("{label} has failed {failures} times in a row"),
                        last.unwrap_or_default(),
                        advice,
                    ],
                )
            }
            None => return None,
        };
        Some(self.finding(cause, Some(at), words, ("logs", name)))
    }

    fn blocked_commit(&self, is_explained: bool) -> Option<Finding> {
        let (plan, summary) =
            (&self.stage.plan, "no checkpoint commits, so no output is published".to_owned());
        let blocked = |it| Some((it, self.current(it).filter(|it| !it.is_down)?.blocked.as_ref()?));
        let slow = || self.laggards().find(|it| it.1 > SLOW && !is_explained);
        let (instance, evidence) = match (&self.blocked, plan.instances().find_map(blocked)) {
            (Some(cause), _) => (None, cause.clone()),
            (_, Some((instance, cause))) => {
                (Some(instance), format!("{}: {cause}", plan.label(instance)))
            }
            _ => slow().map(|(it, time)| {
                (Some(it), format!("one has waited {} for {}", span(time), plan.label(it)))
            })?,
        };
        let (log, advice) = (
            instance.map_or("master".to_owned(), |it| plan.components[it.component].name.clone()),
            "cure that, and the job goes on by itself",
        );
        Some(self.finding(
            Cause::BlockedCommit,
            instance.map(|it| it.component),
            [summary, evidence, advice.to_owned()],
            ("logs", &log),
        ))
    }

    fn bottleneck(&self, at: usize, measure: &Measure<'_>) -> Option<Finding> {
        let (Measure { busiest, top, work, rate, limit }, component) =
            (measure, &self.stage.plan.components[at]);
        let (name, has, label) =
            (&component.name, component.parallelism, self.stage.plan.label(busiest.instance));
        let busy = format!(
            "{label} is busy {:.0}% of the time, at {:.0} tuples a second",
            top.busy * 100.0,
            top.rate
        );
        let others =
            format!(", and the others {:.0}%", (work - top.busy) / (has - 1).max(1) as f64 * 100.0);
        let others = if has > 1 { others } else { String::new() };
        let (container, cost) = (self.stage.placement.container(busiest.instance), |it| {
            span(Duration::from_secs_f64(it))
        });
        let (cause, words, verb, rest) = match limit.as_ref()? {
            Limit::Stuck => {
                let evidence = "it has been busy for 2s without finishing a tuple".to_owned();
                let advice = "see what it waits for, and give such calls a timeout".to_owned();
                (
                    Cause::Stuck,
                    [format!("{label} is stuck, or very slow"), evidence, advice],
                    "logs",
                    name.clone(),
                )
            }
            Limit::SlowHost(usual) => {
                let host = self.host_of(busiest.instance)?;
                let evidence = format!(
                    "{busy}; a tuple takes {} there and {} on other hosts",
                    cost(top.busy / top.rate),
                    cost(*usual)
                );
                let advice = "move its container to another host".to_owned();
                (
                    Cause::SlowHost,
                    [format!("the host {host} is slow"), evidence, advice],
                    "restart",
                    format!("{container} --elsewhere"),
                )
            }
            Limit::HotKey((key, share)) => {
                let evidence = format!("{busy}{others}; {share}% of its tuples have that key");
                let advice = "more instances can't share one key; filter it out, sum up before the grouping, or group by more fields";
                (
                    Cause::HotKey,
                    [format!("{key} is hot in `{name}`"), evidence, advice.to_owned()],
                    "update",
                    "--to TOPOLOGY".to_owned(),
                )
            }
            Limit::Uneven => {
                let advice = match (component.kind.is_spout(), usable(component)) {
                    (true, _) => "give its input more partitions, or more even ones",
                    (_, 1) => {
                        "under its grouping more instances wouldn't share the work; use another, or make each tuple cheaper"
                    }
                    _ => {
                        "spread its input more evenly, with another grouping or more instances above it"
                    }
                };
                (
                    Cause::Uneven,
                    [format!("{label} limits the job"), busy + &others, advice.to_owned()],
                    "update",
                    "--to TOPOLOGY".to_owned(),
                )
            }
            Limit::TooFew => {
                let (demand, is_scaled) =
                    (self.demand(at, GUESSES[0]), component.autoscale.is_some());
                let size = measure.size(component, demand).max(has + 1);
                let held = if demand > 1.0 { "; the spouts above it are held back" } else { "" };
                let evidence = format!(
                    "its {has} instances are busy {:.0}% of the time, at {rate:.0} tuples a second in all{held}",
                    work / has as f64 * 100.0
                );
                let evidence = if has == 1 { busy + held } else { evidence };
                let (advice, rest) = match is_scaled {
                    true => (
                        "it autoscales, so raise its `max` if it has come to that".to_owned(),
                        "--to TOPOLOGY".to_owned(),
                    ),
                    false => (
                        format!("give it about {size}, if the cluster has the cores"),
                        format!("--parallelism {name}={size}"),
                    ),
                };
                (
                    Cause::TooFewInstances,
                    [format!("`{name}` has too few instances"), evidence, advice],
                    "update",
                    rest,
                )
            }
        };
        Some(self.finding(cause, Some(at), words, (verb, &rest)))
    }

    /// Of a component with windows of time.
    fn idle(&self, at: usize) -> Option<Finding> {
        let (plan, component) = (&self.stage.plan, &self.stage.plan.components[at]);
        if component.needs_time.is_empty() || !component.definition.contains_key("window") {
            return None;
        }
        let follows_clock = |it: usize| {
            plan.components[it].time.as_ref().is_some_and(|it| it.source == TimeSource::Clock)
        };
        let sources = plan.spouts_above(at);
        let instances = sources.iter().flat_map(|&it| plan.instances_of(it));
        let lags = Vec::from_iter(instances.filter_map(|it| self.current(it)?.lag.as_ref()));
        let newest = lags.iter().map(|it| it.newest).max().filter(|&it| it > i64::MIN)?;
        let is_idle = lags.iter().all(|it| it.holder.is_none())
            && !sources.iter().copied().any(follows_clock);
        let words = [
            format!(
                "every partition is idle, so the last windows of `{}` stay open",
                component.name
            ),
            format!("the newest record is of {}, and the watermark stands still", moment(newest)),
            "only a later record closes them; have a quiet input send one now and then".to_owned(),
        ];
        (is_idle && !plan.is_bounded(at))
            .then(|| self.finding(Cause::Idle, Some(at), words, ("status", "")))
    }

    fn watermark(&self, at: usize) -> Option<Finding> {
        let (plan, component) = (&self.stage.plan, &self.stage.plan.components[at]);
        let time = component.time.as_ref().filter(|_| component.kind == Kind::Source)?;
        let lag = |instance| self.current(instance)?.lag.as_ref();
        let region = plan
            .instances()
            .filter(|it| self.stage.region_of[it.component] == self.stage.region_of[at]);
        let newest = region.filter_map(lag).map(|it| it.newest).max()?;
        let holders = plan
            .instances_of(at)
            .filter_map(lag)
            .filter_map(|Lag { holder, is_silent, .. }| Some((holder.as_ref()?, *is_silent)));
        let ((partition, own), is_silent) = holders.min_by_key(|it| it.0.1)?;
        let least = if is_silent {
            component.max_delay()?.as_micros() as i64
        } else if component.bounded {
            i64::MAX
        } else {
            BEHIND
        };
        let reached = if *own == i64::MIN {
            "has had no record".to_owned()
        } else {
            format!("has come to {}", moment(*own))
        };
        let (state, advice, rest) = match is_silent {
            true => {
                let wait = humantime::format_duration(time.idle_after);
                (
                    "has nothing more",
                    format!(
                        "it is passed over after {wait} of silence; feed it, or lower `idle_after`"
                    ),
                    "--to TOPOLOGY".to_owned(),
                )
            }
            false => {
                let rest =
                    format!("--parallelism {}={}", component.name, component.parallelism + 1);
                (
                    "has a backlog",
                    "let it catch up, or give it a reader of its own".to_owned(),
                    rest,
                )
            }
        };
        let summary =
            format!("{partition} holds the watermark of `{}`, so windows wait", component.name);
        let evidence =
            format!("it {reached} and {state}, while others have come to {}", moment(newest));
        (newest.saturating_sub(*own) > least).then(|| {
            self.finding(Cause::Watermark, Some(at), [summary, evidence, advice], ("update", &rest))
        })
    }
}
