//! The state machine: its events, its actions and its timers.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use ardea_plan::{LogicalPlan, PackingPlan};
use serde::{Deserialize, Serialize};

use crate::autoscale::Scaler;
use crate::checkpoints::{Region, STOP, regions};
use crate::observer::{Observer, keep};
use crate::record::Book;
use crate::stage::Stage;
use crate::{Exit, Grant, Identity, Manifest, Orders, Outcome, Record, Report, Request, Update};

/// Timers are rounded up to this, so that many of them share one look at the containers.
const TICK: Duration = Duration::from_millis(25);
/// The time between two inventories, which find grants that a lost message would leak.
const INVENTORY: Duration = Duration::from_secs(30);
/// How long a container has to stop by itself.
const GRACE: Duration = Duration::from_secs(5);
const NOTICES: usize = 100;

/// Something that happened.
#[derive(Clone, Debug)]
pub enum Event {
    /// The scheduler has granted a container.
    Granted(Grant),
    /// The grant with this id, which was given before it had a host, has this one.
    Placed(String, String),
    /// What was launched in the grant with this id is yet to start, for this reason.
    Waiting(String, String),
    /// The grant with this id is over.
    Exited(String, Exit),
    /// The grant with this id will soon be taken away, for this reason.
    Leaving(String, String),
    /// The scheduler will never grant this container, for this reason.
    Refused(usize, String),
    /// The scheduler holds these grants for the topology.
    Inventory(Vec<String>),
    /// A container's heartbeat.
    Report(Report),
    /// The manifest of the last [`Action::Commit`] is the store's newest.
    Committed,
    /// It can't be written just now, for this reason.
    Blocked(String),
    /// The user wants something.
    Command(Command),
}

/// What a user can ask for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Pause the spouts, or let them go on.
    Pause(bool),
    /// Stop one container or all, and launch them again.
    Restart(Option<usize>),
    /// Launch a container again on another host, after a checkpoint.
    Move(usize),
    /// Take a checkpoint now.
    Checkpoint,
    /// Change the plan.
    Update(Box<Update>),
    /// End the job in this way.
    End(Outcome),
}

/// Something to do.
#[derive(Clone, Debug)]
pub enum Action {
    /// Store [`Master::record`], and take no other action unless that worked.
    Save,
    /// Create the next manifest. There is no other until [`Event::Committed`].
    Commit(Box<Manifest>),
    /// Ask the scheduler for a container, in place of any earlier request for it.
    Request(Request),
    /// Withdraw the request for this container.
    Cancel(usize),
    /// Start a stream manager in the grant with this id, for the instances of this revision.
    Launch(String, Identity, String),
    /// Give back the grant with this id, and end whatever runs in it.
    Release(String),
    /// Ask the scheduler for an [`Event::Inventory`].
    TakeInventory,
    /// Send a container its orders.
    Order(Identity, Orders),
}

/// What isn't recorded of a container.
#[derive(Default)]
pub(crate) struct Slot {
    /// How often it has been asked for since it was last granted.
    pub requests: u32,
    /// When it was first asked for.
    pub asked_at: Duration,
    /// When to ask again, to give it up, or to stop waiting for it to stop.
    pub deadline: Duration,
    /// Why the scheduler is yet to start it.
    pub waiting: Option<String>,
    pub report: Option<Report>,
    pub confirmed: u64,
    /// Its instances' back-offs have been seen to up to this time.
    pub ordered_at: Duration,
    /// It is to move once a checkpoint above this number has committed, or else at this time.
    pub leaving: Option<(u64, Duration)>,
}

/// One topology's master. Times are measured from a moment that its successors share.
pub struct Master {
    /// What a container has for its start, beyond the heartbeat timeout.
    pub launch_time: Duration,
    /// A container can take more instances than it was asked for.
    pub is_elastic: bool,
    pub(crate) stage: Stage,
    /// During a change: the stage that isn't in force, with its manifest.
    pub(crate) other: Option<(Stage, Manifest)>,
    /// When the change's present phase has lasted too long.
    pub(crate) change_by: Duration,
    /// A checkpoint above this number is wanted now.
    pub(crate) hurry: u64,
    pub(crate) scaler: Scaler,
    pub(crate) observer: Observer,
    pub(crate) epoch: u64,
    pub(crate) record: Record,
    pub(crate) manifest: Manifest,
    pub(crate) committing: Option<Manifest>,
    /// Why that isn't written yet.
    pub(crate) blocked: Option<String>,
    /// There are none without checkpoints.
    pub(crate) regions: Vec<Region>,
    /// How far it has counted attempts and checkpoints.
    pub(crate) numbers: u64,
    pub(crate) stop_by: Duration,
    pub(crate) slots: Vec<Slot>,
    /// The container of each grant in use.
    pub(crate) grants: HashMap<String, usize>,
    /// When each of the others was given back.
    pub(crate) released: HashMap<String, Duration>,
    /// The containers that have been asked for.
    pub(crate) wanted: BTreeSet<usize>,
    /// The containers that are owed orders.
    pub(crate) owed: BTreeSet<usize>,
    pub(crate) orders_sent: u64,
    pub(crate) unfinished: usize,
    pub(crate) actions: VecDeque<Action>,
    pub(crate) now: Duration,
    pub(crate) save_by: Option<Duration>,
    review_at: Duration,
    inventory_at: Duration,
}

impl Master {
    /// Takes over from where the record and a claimed manifest leave a run. `epoch` is above that of every earlier
    /// master, `plans` has the valid plan of each of the record's revisions, and `survivors` are the grants that
    /// the scheduler still holds.
    pub fn new(
        plans: impl Fn(&str) -> (LogicalPlan, PackingPlan),
        (epoch, mut record, manifest): (u64, Record, Manifest),
        survivors: Vec<String>,
        now: Duration,
    ) -> Self {
        let stage_of = |shape: &crate::stage::Shape| Stage::new(plans(&shape.revision), shape);
        let stage = stage_of(&record.book.shape);
        if record.containers.is_empty() {
            record.book = stage.book(Default::default(), now);
            record.containers.resize_with(stage.placement.packing.0.len(), Default::default);
        }
        let held = record.containers.iter().enumerate();
        let grants = HashMap::from_iter(
            held.filter_map(|(id, it)| Some((it.grant.as_ref()?.id.clone(), id))),
        );
        let mut master = Self {
            launch_time: Duration::ZERO,
            is_elastic: true,
            stage,
            other: record.change.as_ref().map(|it| (stage_of(&it.other.shape), manifest.clone())),
            change_by: now,
            hurry: 0,
            scaler: Scaler::default(),
            observer: Observer::default(),
            regions: Vec::new(),
            manifest,
            committing: None,
            blocked: None,
            numbers: 0,
            stop_by: if record.stopping { now + STOP } else { Duration::MAX },
            slots: record
                .containers
                .iter()
                .map(|it| Slot { confirmed: it.sequence, deadline: now, ..Slot::default() })
                .collect(),
            unfinished: 0,
            released: HashMap::new(),
            wanted: BTreeSet::new(),
            owed: BTreeSet::new(),
            orders_sent: 0,
            actions: VecDeque::new(),
            save_by: None,
            review_at: now,
            inventory_at: now + INVENTORY,
            epoch,
            record,
            grants,
            now,
        };
        master.resume_change();
        master.enter_stage();
        master.adopt(survivors);
        master
    }

    /// Sets up what follows from the stage that is in force.
    pub(crate) fn enter_stage(&mut self) {
        for component in &self.stage.plan.components {
            self.manifest.components.entry(component.name.clone()).or_default();
        }
        self.regions = regions(&self.stage.plan, &self.stage.placement, &self.manifest);
        self.unfinished =
            self.record.book.instances.iter().flatten().filter(|it| !it.finished).count();
    }

    /// The one or two stages, each with what is recorded of it.
    pub(crate) fn stages(&self) -> impl Iterator<Item = (&Stage, &Book)> {
        let other =
            self.other.iter().zip(&self.record.change).map(|(it, change)| (&it.0, &change.other));
        [(&self.stage, &self.record.book)].into_iter().chain(other)
    }

    /// What [`Action::Save`] stores.
    pub fn record(&self) -> &Record {
        &self.record
    }

    /// Whether the job has ended, and every container has been given back.
    pub fn is_over(&self) -> bool {
        self.record.outcome.is_some()
            && self.grants.is_empty()
            && (self.committing.is_none() || self.blocked.is_some())
    }

    /// Why a command can't be obeyed, if it can't.
    pub fn refusal(&self, command: &Command) -> Option<String> {
        match command {
            Command::Restart(Some(id)) | Command::Move(id) if !self.stage.uses(*id) => {
                let ids = Vec::from_iter(self.stage.containers().map(|it| it.to_string()));
                Some(format!("there is no container {id}; the ids are {}", ids.join(", ")))
            }
            Command::Checkpoint if !self.stage.plan.is_checkpointed() => Some(format!(
                "it takes no checkpoints, since it is {}",
                self.stage.plan.guarantee().name()
            )),
            Command::Update(update) if !self.knows(update.id) => {
                self.preview(update).map_or_else(Some, |it| it.refusal)
            }
            _ => None,
        }
    }

    /// Takes an event.
    pub fn handle(&mut self, event: Event, now: Duration) {
        self.advance(now);
        match event {
            Event::Granted(grant) => self.granted(grant),
            Event::Placed(grant, host) => self.placed(&grant, host),
            Event::Waiting(grant, cause) => {
                self.grants
                    .get(&grant)
                    .into_iter()
                    .for_each(|&id| self.slots[id].waiting = Some(cause.clone()));
            }
            Event::Exited(grant, exit) => self.exited(grant, exit),
            Event::Leaving(grant, cause) => self.leave(&grant, &cause),
            Event::Refused(id, cause) => self.refused(id, cause),
            Event::Inventory(grants) => self.release_surplus(grants),
            Event::Report(report) => self.hear(report),
            Event::Command(command) if self.refusal(&command).is_some() => {}
            Event::Command(Command::Pause(paused)) => {
                self.record.paused = paused;
                self.owed.extend(0..self.slots.len());
                self.save();
            }
            Event::Command(Command::Restart(only)) => {
                for id in only.map_or(0..self.slots.len(), |id| id..id + 1) {
                    self.record.containers[id].restarting =
                        self.record.containers[id].grant.is_some();
                    self.stop(id);
                }
            }
            Event::Command(Command::Move(id)) => self.move_away(id),
            Event::Command(Command::Checkpoint) => self.hurry_checkpoint(),
            Event::Command(Command::Update(update)) => self.begin_change(&update, "an update"),
            Event::Committed => self.committed(),
            Event::Blocked(cause) => self.blocked = Some(cause),
            Event::Command(Command::End(Outcome::Stopped)) if self.stage.plan.is_checkpointed() => {
                (self.record.stopping, self.stop_by) = (true, self.stop_by.min(now + STOP));
                self.give_up("the job was stopped".to_owned());
                self.review_by(now);
                self.save();
            }
            Event::Command(Command::End(outcome)) => self.end(outcome),
        }
    }

    /// The next thing to do by now.
    pub fn poll_action(&mut self, now: Duration) -> Option<Action> {
        self.advance(now);
        if self.review_at <= now {
            self.review();
        }
        if self.save_by.take_if(|by| *by <= now).is_some() {
            for (id, (slot, container)) in
                self.slots.iter_mut().zip(&self.record.containers).enumerate()
            {
                if std::mem::replace(&mut slot.confirmed, container.sequence) != container.sequence
                    && slot.awaits_confirmation()
                {
                    self.owed.insert(id);
                }
            }
            return Some(Action::Save);
        }
        let is_outdated = |it: &Action| matches!(it, Action::Launch(grant, ..) if !self.grants.contains_key(grant));
        std::iter::from_fn(|| self.actions.pop_front()).find(|it| !is_outdated(it)).or_else(|| {
            loop {
                let id = self.owed.pop_first()?;
                if let Some(orders) = self.orders(id) {
                    return Some(Action::Order(self.identity(id), orders));
                }
            }
        })
    }

    /// When there may be something to do, even if no event comes.
    pub fn deadline(&self) -> Duration {
        self.save_by.map_or(self.review_at, |by| by.min(self.review_at))
    }

    /// A master that was itself held up has heard nothing, and mustn't blame its containers.
    fn advance(&mut self, now: Duration) {
        let late = now.saturating_sub(self.deadline().max(self.now));
        if late > self.stage.plan.settings.heartbeat_timeout / 4 {
            self.slots
                .iter_mut()
                .for_each(|slot| slot.deadline = slot.deadline.saturating_add(late));
        }
        self.now = now;
    }

    fn review(&mut self) {
        // Never so far ahead that being held up could pass for sleep.
        self.review_at =
            self.inventory_at.min(self.after(self.stage.plan.settings.heartbeat_timeout / 4));
        if self.inventory_at <= self.now {
            self.inventory_at = self.now + INVENTORY;
            self.released.retain(|_, at| self.now.saturating_sub(*at) < 20 * INVENTORY);
            self.actions.push_back(Action::TakeInventory);
        }
        for id in 0..self.slots.len() {
            if self.slots[id].deadline <= self.now {
                self.expire(id);
            }
            self.review_by(self.slots[id].deadline);
            self.review_backoffs(id);
        }
        self.review_regions();
        self.review_change();
        self.review_sizes();
        (0..self.slots.len()).for_each(|id| self.review_move(id));
    }

    pub(crate) fn after(&self, wait: Duration) -> Duration {
        self.now.saturating_add(wait)
    }

    pub(crate) fn review_by(&mut self, time: Duration) {
        self.review_at =
            self.review_at.min(if time <= self.now { time } else { time.max(self.now + TICK) });
    }

    pub(crate) fn set_deadline(&mut self, id: usize, wait: Duration) {
        self.slots[id].deadline = self.after(wait);
        self.review_by(self.slots[id].deadline);
    }

    /// Has the record stored before the next action.
    pub(crate) fn save(&mut self) {
        self.save_within(Duration::ZERO);
    }

    pub(crate) fn save_within(&mut self, wait: Duration) {
        self.save_by = Some(self.save_by.unwrap_or(Duration::MAX).min(self.after(wait)));
    }

    pub(crate) fn identity(&self, container: usize) -> Identity {
        Identity { container, generation: self.record.containers[container].generation }
    }

    pub(crate) fn notice(&mut self, text: String) {
        let notices = &mut self.record.notices;
        notices.push_back((notices.back().map_or(1, |last| last.0 + 1), text));
        notices.drain(..notices.len().saturating_sub(NOTICES));
        keep(&mut self.observer.notice_times, self.now, NOTICES);
        self.save();
    }

    pub(crate) fn is_stopping(&self, id: usize) -> bool {
        self.record.outcome.is_some() || self.record.containers[id].restarting
    }

    /// Gives a container that is to stop its time to do so, if anything can be running in it.
    pub(crate) fn stop(&mut self, id: usize) {
        self.save();
        if self.record.containers[id].grant.is_some() {
            let grace = match self.record.outcome {
                _ if !self.record.containers[id].begun => Duration::ZERO,
                // The last of its output may still be on its way to the store.
                Some(Outcome::Finished) => GRACE.max(self.stage.plan.settings.heartbeat_timeout),
                _ => GRACE,
            };
            self.set_deadline(id, grace);
            self.owed.insert(id);
        }
    }

    pub(crate) fn end(&mut self, outcome: Outcome) {
        if self.record.outcome.is_none() {
            self.drop_change();
            self.record.outcome = Some(outcome);
            self.actions.extend(std::mem::take(&mut self.wanted).into_iter().map(Action::Cancel));
            (0..self.slots.len()).for_each(|id| self.stop(id));
        }
    }
}
