//! Getting containers from the scheduler, and replacing those that are lost.

use std::collections::HashSet;
use std::time::Duration;

use ardea_plan::Resources;
use serde::{Deserialize, Serialize};

use crate::change::Phase;
use crate::master::Slot;
use crate::{Action, Master, Outcome, Report};

/// How long a request for a container's last host stands.
const AFFINITY: Duration = Duration::from_secs(5);
/// How long any other stands before it is made again.
const PATIENCE: Duration = Duration::from_secs(30);
/// A host is avoided after this many faults in a row, until it has had none for this long.
const AVOID: (u32, Duration) = (3, Duration::from_secs(300));
/// How long a container that is to move waits for a checkpoint.
const LEAVE: Duration = Duration::from_secs(5);

/// A wish for one container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// Its id in the packing plan.
    pub container: usize,
    /// The least that it needs.
    pub size: Resources,
    /// Only this host will do.
    pub host: Option<String>,
    /// Hosts to pass over, if there are others.
    pub avoid: Vec<String>,
}

/// A container that a scheduler has granted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// The scheduler's name for it, which is never used again.
    pub id: String,
    /// The container that it was asked for, which it needn't be used for.
    pub container: usize,
    /// Where it is.
    pub host: String,
    /// How large it is.
    pub size: Resources,
}

/// Why a grant is over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Its process ended or couldn't be started, for this reason. Only this counts as a failure.
    Failed(String),
    /// The scheduler wanted the room.
    Preempted,
    /// Its host is gone or out of reach, as this says.
    HostLost(String),
}

impl Master {
    /// Waits for the recorded containers that have survived, and gives back the other grants.
    pub(crate) fn adopt(&mut self, survivors: Vec<String>) {
        let alive = HashSet::<&String>::from_iter(&survivors);
        for id in 0..self.slots.len() {
            match &self.record.containers[id].grant {
                Some(grant) if !alive.contains(&grant.id) => {
                    self.lose(
                        id,
                        Some(Exit::HostLost("it ended while there was no master".to_owned())),
                    );
                }
                Some(_) if self.is_stopping(id) => self.stop(id),
                Some(_) => self.set_deadline(id, self.stage.plan.settings.heartbeat_timeout),
                None => {}
            }
        }
        self.release_surplus(survivors);
    }

    pub(crate) fn release_surplus(&mut self, grants: Vec<String>) {
        for grant in grants {
            if !self.grants.contains_key(&grant) {
                self.release(grant);
            }
        }
    }

    fn release(&mut self, grant: String) {
        // It may be a successor's. The save is how this master would learn that it has one.
        self.save();
        self.released.insert(grant.clone(), self.now);
        self.tally("containers_released");
        self.actions.push_back(Action::Release(grant));
    }

    pub(crate) fn is_used(&self, id: usize) -> bool {
        self.stages().any(|it| it.0.uses(id))
    }

    /// What a container needs for either stage.
    pub(crate) fn size(&self, id: usize) -> Resources {
        let sizes =
            self.stages().filter(|it| it.0.uses(id)).map(|it| it.0.placement.packing.0[id].size);
        sizes.fold(Resources::STREAM_MANAGER, |all, it| all.zip(it, u64::max))
    }

    /// Gives back the containers that no stage uses any more.
    pub(crate) fn vacate(&mut self) {
        for id in Vec::from_iter((0..self.slots.len()).filter(|&id| !self.is_used(id))) {
            self.actions.extend(self.wanted.take(&id).map(Action::Cancel));
            let container = &mut self.record.containers[id];
            (container.freed_at, container.recovering) = (container.generation, false);
            self.slots[id].requests = 0;
            if container.grant.is_some() && !std::mem::replace(&mut container.restarting, true) {
                self.stop(id);
            }
        }
    }

    pub(crate) fn refused(&mut self, id: usize, cause: String) {
        let cause = format!("the cluster refused container {id}: {cause}");
        if self.stage.uses(id) { self.end(Outcome::Failed(cause)) } else { self.give_up(cause) }
    }

    pub(crate) fn move_away(&mut self, id: usize) {
        let Some(Grant { id: grant, host, .. }) = self.record.containers[id].grant.clone() else {
            return;
        };
        (0..AVOID.0).for_each(|_| {
            self.record.hosts.entry(host.clone()).or_default().add(self.now, AVOID.1)
        });
        self.leave(&grant, &format!("it is to leave {host}"));
    }

    /// Acts on a container whose deadline has come.
    pub(crate) fn expire(&mut self, id: usize) {
        let (container, timeout) =
            (&self.record.containers[id], self.stage.plan.settings.heartbeat_timeout);
        match container.grant {
            None if self.record.outcome.is_some() || !self.is_used(id) => {
                self.slots[id].deadline = Duration::MAX
            }
            None => self.request(id),
            Some(_) if self.is_stopping(id) => self.lose(id, None),
            Some(_) if container.begun => {
                self.tally("heartbeats_expired");
                self.lose(id, Some(Exit::HostLost(format!("it was silent for {timeout:?}"))))
            }
            Some(_) => {
                let cause =
                    format!("it didn't reach the master in {:?}", timeout + self.launch_time);
                self.lose(id, Some(Exit::Failed(cause)));
            }
        }
    }

    /// Asks for a container: first on its last host, then on any sound one, and then on any.
    fn request(&mut self, id: usize) {
        let faulty = self
            .record
            .hosts
            .iter()
            .filter(|(_, faults)| faults.count(self.now, AVOID.1) >= AVOID.0);
        let mut avoid = Vec::from_iter(faulty.map(|(host, _)| host.clone()));
        let Slot { requests, asked_at, .. } = &mut self.slots[id];
        *asked_at = if *requests == 0 { self.now } else { *asked_at };
        let host = self.record.containers[id]
            .host
            .clone()
            .filter(|it| *requests == 0 && !avoid.contains(it));
        *requests += if host.is_none() && *requests == 0 { 2 } else { 1 };
        if *requests > 2 {
            avoid.clear();
        }
        self.set_deadline(id, if host.is_some() { AFFINITY } else { PATIENCE });
        self.wanted.insert(id);
        self.tally(if host.is_some() { "preferred_host_requests" } else { "any_host_requests" });
        let size = self.size(id);
        if self.slots[id].requests == 3 {
            self.notice(format!("container {id} waits for room on the cluster, for {size}"));
        }
        self.actions.push_back(Action::Request(Request { container: id, size, host, avoid }));
    }

    pub(crate) fn granted(&mut self, grant: Grant) {
        if self.grants.contains_key(&grant.id) {
            return;
        }
        let suits = |&&id: &&usize| {
            let insists = self.slots[id].requests == 1
                && self.record.containers[id].host.as_ref() != Some(&grant.host);
            !insists && grant.size.holds(self.size(id))
        };
        let suited = self.wanted.get(&grant.container).into_iter().chain(&self.wanted).find(suits);
        let Some(&id) = suited.filter(|_| !self.released.contains_key(&grant.id)) else {
            return self.release(grant.id);
        };
        self.wanted.remove(&id);
        if self.slots[id].requests == 1 {
            self.tally("preferred_host_matches");
        }
        self.grants.insert(grant.id.clone(), id);
        self.record.containers[id].generation += 1;
        let revision = self.stages().find(|it| it.0.uses(id)).map(|it| it.1.shape.revision.clone());
        let launch =
            Action::Launch(grant.id.clone(), self.identity(id), revision.unwrap_or_default());
        self.actions.extend([Action::Cancel(id), launch]);
        self.record.containers[id].grant = Some(grant);
        self.set_deadline(
            id,
            self.stage.plan.settings.heartbeat_timeout.saturating_add(self.launch_time),
        );
        self.save();
    }

    pub(crate) fn placed(&mut self, grant: &str, host: String) {
        let granted =
            self.grants.get(grant).and_then(|&id| self.record.containers[id].grant.as_mut());
        if granted.is_some_and(|it| std::mem::replace(&mut it.host, host.clone()) != host) {
            self.save();
        }
    }

    /// The containers that the scheduler is yet to start, and why.
    pub(crate) fn unstarted(&self) -> impl Iterator<Item = (usize, &String)> {
        let slots = self.slots.iter().enumerate().filter(|it| it.1.report.is_none());
        slots.filter_map(|(id, it)| Some((id, it.waiting.as_ref()?)))
    }

    pub(crate) fn leave(&mut self, grant: &str, cause: &str) {
        let Some(&id) = self.grants.get(grant).filter(|&&id| self.slots[id].leaving.is_none())
        else {
            return;
        };
        self.slots[id].leaving =
            Some((self.manifest.first_number() + self.numbers + 1, self.after(LEAVE)));
        self.notice(format!("container {id} moves, since {cause}"));
        self.review_by(self.now);
    }

    pub(crate) fn review_move(&mut self, id: usize) {
        let Some((_, by)) = self.slots[id].leaving.filter(|_| !self.is_stopping(id)) else {
            return;
        };
        if by > self.now && self.regions.iter().any(|it| self.holds_up(it, id)) {
            return self.review_by(by);
        }
        self.record.containers[id].restarting = true;
        self.stop(id);
    }

    pub(crate) fn exited(&mut self, grant: String, exit: Exit) {
        match self.grants.get(&grant) {
            Some(&id) => self.lose(id, (!self.is_stopping(id)).then_some(exit)),
            None if self.released.contains_key(&grant) => {}
            // Its `Granted` may be yet to come.
            None => self.release(grant),
        }
    }

    /// Gives up a container's generation, and arranges for the next. With no exit, that was planned.
    pub(crate) fn lose(&mut self, id: usize, exit: Option<Exit>) {
        // Nothing has been sent to a container that is only being prepared.
        let is_new = self.phase() == Some(Phase::Preparing) && !self.stage.uses(id);
        let has_failed = matches!(exit, Some(Exit::Failed(_)));
        let Some(Grant { id: grant, host, .. }) = self.record.containers[id].grant.take() else {
            return;
        };
        self.tally(match exit {
            None => "containers_completed",
            Some(Exit::Failed(_)) => "containers_failed",
            Some(_) => "containers_lost",
        });
        let (now, container) = (self.now, &mut self.record.containers[id]);
        let begun = std::mem::take(&mut container.begun);
        container.recovering |= begun && !is_new;
        (container.restarting, container.sequence) = (false, 0);
        let replace = || Ok((Duration::ZERO, "replacing it".to_owned()));
        let verdict = exit.filter(|_| self.record.outcome.is_none()).map(|exit| {
            if exit != Exit::Preempted {
                self.record.hosts.entry(host.clone()).or_default().add(now, AVOID.1);
            }
            match exit {
                Exit::Failed(cause) => (
                    format!("failed: {cause}"),
                    container.failures.retry(now, &self.stage.plan.settings),
                ),
                Exit::HostLost(cause) => (format!("was lost: {cause}"), replace()),
                Exit::Preempted => ("was preempted".to_owned(), replace()),
            }
        });
        container.host = self.slots[id].leaving.is_none().then_some(host.clone());
        let report = std::mem::take(&mut self.slots[id])
            .report
            .filter(|_| !self.stage.plan.is_checkpointed());
        report.inspect(|it| self.keep_counts(id, it));
        if begun && self.record.outcome.is_none() {
            for instance in self.stage.placement.instances(id).to_vec() {
                self.record.book.instances[instance.component][instance.index].incarnation += 1;
                self.interrupt(instance.component, now);
            }
        }
        self.grants.remove(&grant);
        self.release(grant);
        let what = verdict.as_ref().map_or("was restarted", |it| &it.0);
        let loss = format!("container {id} on {host} {what}");
        if self.is_used(id) && (self.phase() != Some(Phase::Preparing) || has_failed && is_new) {
            self.give_up(loss.clone());
        }
        let is_needed = self.is_used(id) && (self.stage.uses(id) || !has_failed);
        let wait = verdict.filter(|_| is_needed).and_then(|(_, retry)| self.judge(loss, retry));
        self.set_deadline(id, wait.unwrap_or_default());
    }

    /// Without checkpoints, adds up what a container's instances have counted in an attempt that is over for them.
    pub(crate) fn keep_counts(&mut self, id: usize, report: &Report) {
        for it in report.instances.iter().filter(|it| self.stage.placement.holds(id, it.instance)) {
            if it.attempt == self.record.attempt {
                self.record.book.counts[it.instance.component].add(&it.counts);
            }
        }
    }

    /// Tells the user of a loss. It returns the wait before the next try, or else fails the job.
    pub(crate) fn judge(
        &mut self,
        loss: String,
        retry: Result<(Duration, String), String>,
    ) -> Option<Duration> {
        match retry {
            Ok((wait, next)) => {
                // Each instance of a worker of Storm's reports its end.
                let text = format!("{loss}\n  {next}");
                let is_known = self.record.notices.back().is_some_and(|it| it.1 == text);
                if is_known && self.stage.plan.is_storm() {
                    self.save()
                } else {
                    self.notice(text)
                }
                Some(wait)
            }
            Err(why) => {
                self.end(Outcome::Failed(format!("{loss}\n  {why}")));
                None
            }
        }
    }
}

impl Slot {
    /// Whether its last report holds something that it needs to know is recorded.
    pub fn awaits_confirmation(&self) -> bool {
        self.report
            .iter()
            .flat_map(|it| &it.instances)
            .any(|it| it.finished || !it.positions.is_empty())
    }
}
