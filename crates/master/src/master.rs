//! The state machine that starts instances, restarts them, and says how the job ended.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use ardea_plan::{Guarantee, InstanceId, LogicalPlan, Position, Share};
use serde::{Deserialize, Serialize};

use crate::assign::assign;
use crate::retry::Failures;

/// How an instance was lost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crash {
    /// The error, the panic or the signal.
    pub cause: String,
    /// The tuple that it was working on.
    pub tuple: Option<String>,
    /// A restart can't cure it.
    pub fatal: bool,
}

/// Something that happened.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// An instance came to the end of its input, and is gone.
    Finished(InstanceId),
    /// An instance is gone, and didn't finish.
    Crashed(InstanceId, Crash),
    /// A source's instance has come this far in these partitions.
    Positions(InstanceId, Vec<(usize, Position)>),
    /// The job is to end now, in this way.
    End(Outcome),
}

/// Something to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// Start an instance.
    Start {
        /// Which one.
        instance: InstanceId,
        /// How often it has been started before.
        incarnation: u32,
        /// What it is to read, if it is a source.
        shares: Vec<Share>,
    },
    /// Have a spout's instance fail every tuple that it has pending.
    FailPending(InstanceId),
    /// Tell the user.
    Notice(String),
    /// Stop whatever still runs. No action follows.
    End(Outcome),
}

/// How a job ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// Every input ended, and every instance finished.
    Finished,
    /// It was told to stop.
    Stopped,
    /// Whoever read its standard output has had enough.
    OutputClosed,
    /// It failed, for this reason.
    Failed(String),
}

#[derive(Default)]
struct Unfinished {
    starts: u32,
    failures: Failures,
    /// In the order of their numbers.
    shares: Vec<Share>,
}

/// One topology's master. Times are measured from any fixed moment.
pub struct Master {
    plan: LogicalPlan,
    instances: BTreeMap<InstanceId, Unfinished>,
    to_start: BTreeSet<(Duration, InstanceId)>,
    actions: VecDeque<Action>,
    ended: bool,
}

impl Master {
    /// Takes over the partitions of a valid plan, which is left with none.
    pub fn new(plan: &mut LogicalPlan) -> Self {
        let mut instances = BTreeMap::new();
        for (component, it) in plan.components.iter_mut().enumerate() {
            let shares = assign(std::mem::take(&mut it.partitions), it.parallelism);
            for (index, shares) in shares.into_iter().enumerate() {
                let instance = Unfinished { shares, ..Unfinished::default() };
                instances.insert(InstanceId { component, index }, instance);
            }
        }
        let to_start = instances.keys().map(|&instance| (Duration::ZERO, instance)).collect();
        Self { plan: plan.clone(), instances, to_start, actions: VecDeque::new(), ended: false }
    }

    /// Takes an event.
    pub fn handle(&mut self, event: Event, now: Duration) {
        match event {
            _ if self.ended => {}
            Event::Finished(instance) => {
                self.instances.remove(&instance);
                if self.instances.is_empty() {
                    self.end(Outcome::Finished);
                }
            }
            Event::Crashed(instance, crash) => self.recover(instance, &crash, now),
            Event::Positions(instance, positions) => {
                let Some(Unfinished { shares, .. }) = self.instances.get_mut(&instance) else {
                    return;
                };
                for (number, position) in positions {
                    if let Ok(at) = shares.binary_search_by_key(&number, |share| share.number) {
                        shares[at].position = position;
                    }
                }
            }
            Event::End(outcome) => self.end(outcome),
        }
    }

    /// The next thing to do by now.
    pub fn poll_action(&mut self, now: Duration) -> Option<Action> {
        self.actions.pop_front().or_else(|| {
            self.deadline().filter(|&due| due <= now)?;
            let (_, instance) = self.to_start.pop_first()?;
            let Unfinished { starts, shares, .. } = self.instances.get_mut(&instance)?;
            *starts += 1;
            Some(Action::Start { instance, incarnation: *starts - 1, shares: shares.clone() })
        })
    }

    /// When there will be something to do, even if no event comes.
    pub fn deadline(&self) -> Option<Duration> {
        self.to_start.first().map(|&(due, _)| due)
    }

    fn recover(&mut self, instance: InstanceId, crash: &Crash, now: Duration) {
        let Some(Unfinished { failures, .. }) = self.instances.get_mut(&instance) else { return };
        let (backoff, count) = (failures.record(now, &self.plan.settings), failures.count);
        let mut report = format!("{} failed: {}", self.plan.label(instance), crash.cause);
        report.extend(crash.tuple.iter().map(|tuple| format!("\n  on the tuple {tuple}")));
        let verdict = match (self.plan.guarantee(), backoff) {
            _ if crash.fatal => String::new(),
            (Guarantee::ExactlyOnce, _) => {
                "\n  exactly-once can't go on without it, since the result could be wrong"
                    .to_owned()
            }
            (_, None) if count == 1 => "\n  `retries` is 0, so it isn't restarted".to_owned(),
            (_, None) => format!("\n  giving up after {count} failures in a row"),
            (guarantee, Some(backoff)) => {
                let retries = self.plan.settings.retries;
                let notice = format!("{report}\n  restarting it (retry {count} of {retries})");
                self.actions.push_back(Action::Notice(notice));
                if guarantee == Guarantee::AtLeastOnce {
                    let spouts = self.plan.spouts_above(instance.component).into_iter();
                    let spouts = spouts.flat_map(|spout| self.plan.instances_of(spout));
                    self.actions.extend(spouts.map(Action::FailPending));
                }
                self.to_start.insert((now + backoff, instance));
                return;
            }
        };
        self.end(Outcome::Failed(report + &verdict));
    }

    fn end(&mut self, outcome: Outcome) {
        self.ended = true;
        self.to_start.clear();
        self.actions.push_back(Action::End(outcome));
    }
}
