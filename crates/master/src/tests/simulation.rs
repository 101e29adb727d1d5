//! The real master, in a seeded world where messages are lost, late and repeated, and where
//! instances, containers and the master itself die at any step, of a rescale or an upgrade too.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::catch_unwind;
use std::time::Duration;

use ardea_plan::{Grouping, Guarantee, InstanceId, LogicalPlan, Resources, Strategy};
use ardea_state::Attempt;

use super::worker::{Worker, offset};
use super::{chain, master};
use crate::*;

const SECOND: Duration = Duration::from_secs(1);
const PARTITIONS: usize = 5;

#[derive(Clone)]
enum Message {
    Master(Event),
    Committed(u64),
    Container(Identity, Orders),
}

#[derive(Default)]
struct World {
    random: fastrand::Rng,
    now: Duration,
    /// The chance of each mishap, in hundredths.
    chaos: u8,
    inputs_ended: bool,
    mail: BTreeMap<(Duration, u64), Message>,
    serial: u64,
    stored: (u64, Record),
    /// The newest. Only the master with its epoch can commit the next.
    manifest: Manifest,
    /// The newest is last. The others are yet to learn that they have been replaced.
    masters: Vec<Master>,
    requests: BTreeMap<usize, Request>,
    grants: BTreeMap<String, Option<Worker>>,
    started: BTreeSet<(InstanceId, u64, u32)>,
    is_elastic: bool,
    /// For each partition: how far it has been read, and how far the master has confirmed.
    progress: [(u64, u64); PARTITIONS],
}

impl World {
    fn mishap(&mut self) -> bool {
        self.random.u8(..100) < self.chaos
    }

    fn post(&mut self, message: Message) {
        for _ in 0..usize::from(!self.mishap()) + usize::from(self.mishap()) {
            let most = if self.mishap() { 8000 } else { 20 };
            self.serial += 1;
            self.mail.insert(
                (self.now + Duration::from_millis(self.random.u64(1..most)), self.serial),
                message.clone(),
            );
        }
    }

    /// The answer may be late, but the master's own thread neither loses nor repeats it.
    fn post_committed(&mut self, epoch: u64) {
        self.serial += 1;
        let due = self.now + Duration::from_millis(if self.mishap() { 3000 } else { 5 });
        self.mail.insert((due, self.serial), Message::Committed(epoch));
    }

    fn start_master(&mut self, plan: &LogicalPlan) {
        self.stored.0 += 1;
        self.manifest.epoch += 1;
        self.requests.clear();
        self.masters.push(master(
            plan,
            (self.stored.0, self.stored.1.clone(), self.manifest.clone()),
            self.grants.keys().cloned().collect(),
            self.now,
        ));
        self.masters.last_mut().unwrap().is_elastic = self.is_elastic;
    }

    /// Does what a master says, and returns false if it dies on the way.
    fn follow(&mut self, master: &mut Master) -> bool {
        while let Some(action) = master.poll_action(self.now) {
            if self.mishap() && self.random.u8(..8) == 0 {
                return false;
            }
            let is_current = master.epoch == self.stored.0;
            match action {
                Action::Save if !is_current => return false,
                Action::Save => self.stored.1 = master.record().clone(),
                Action::Commit(manifest) if manifest.epoch < self.manifest.epoch => return false,
                Action::Commit(manifest) => {
                    for (number, at) in manifest.components["c0"].positions() {
                        assert!(offset(&at) >= self.progress[number].1, "a commit went back");
                        self.progress[number].1 = offset(&at);
                    }
                    self.manifest = *manifest;
                    self.post_committed(master.epoch);
                }
                Action::Request(request) if is_current && !self.mishap() => {
                    drop(self.requests.insert(request.container, request))
                }
                Action::Request(_) => {}
                Action::Cancel(container) => drop(self.requests.remove(&container)),
                Action::Launch(grant, identity, _) => {
                    let recorded = &self.stored.1.containers[identity.container];
                    assert_eq!(
                        (recorded.generation, &recorded.grant.as_ref().unwrap().id),
                        (identity.generation, &grant)
                    );
                    let worker = Worker::new(Peer { identity, address: grant.clone() });
                    if let (false, Some(slot)) = (self.mishap(), self.grants.get_mut(&grant)) {
                        assert!(slot.replace(worker).is_none(), "launched twice");
                    }
                }
                Action::Release(grant) => {
                    assert!(
                        !self
                            .stored
                            .1
                            .containers
                            .iter()
                            .flat_map(|it| &it.grant)
                            .any(|it| it.id == grant),
                        "released in use"
                    );
                    if !self.mishap() {
                        self.exit(&grant, Exit::Failed("released".into()));
                    }
                }
                Action::TakeInventory => self
                    .post(Message::Master(Event::Inventory(self.grants.keys().cloned().collect()))),
                Action::Order(identity, orders) => self.post(Message::Container(identity, orders)),
            }
        }
        true
    }

    fn exit(&mut self, grant: &str, exit: Exit) {
        if self.grants.remove(grant).is_some() {
            self.post(Message::Master(Event::Exited(grant.to_owned(), exit)));
        }
    }

    fn obey(&mut self, identity: Identity, orders: Orders) {
        let mut workers = self.grants.values_mut().flatten();
        let worker =
            workers.find(|it| it.report.peer.identity == identity && it.cut_off_until <= self.now);
        let Some(worker) = worker.filter(|it| it.version < orders.version) else { return };
        if orders.fenced {
            let grant = worker.report.peer.address.clone();
            return self.exit(&grant, Exit::Failed("fenced".into()));
        }
        for instance in worker
            .report
            .instances
            .iter_mut()
            .filter(|_| orders.confirmed == worker.report.sequence)
        {
            std::mem::take(&mut instance.positions).iter().for_each(|(&number, at)| {
                self.progress[number].1 = self.progress[number].1.max(offset(at))
            });
        }
        let (record, before) = (&self.stored.1, worker.report.clone());
        for Start { instance, incarnation, stage, attempt, .. } in worker.obey(orders) {
            let Attempt { number, shares, .. } = attempt.unwrap();
            assert!(self.started.insert((instance, number, incarnation)), "begun twice");
            let book = Some(&record.book).filter(|it| it.shape.number == stage);
            assert!(
                book.is_none_or(|it| it.instances[instance.component][instance.index].incarnation
                    >= incarnation),
                "not recorded"
            );
            let is_current = record.containers[identity.container].generation
                == identity.generation
                && book.is_some_and(|it| {
                    it.attempts.first().map_or(record.attempt, |it| it.0) == number
                });
            for (share, (read, confirmed)) in
                shares.iter().map(|it| (offset(&it.position), self.progress[it.number]))
            {
                assert!(share <= read && (share >= confirmed || !is_current), "a position moved");
            }
        }
        // News goes to the master at once.
        if worker.report != before {
            worker.report.sequence += 1;
            let report = worker.report.clone();
            self.post(Message::Master(Event::Report(report)));
        }
    }

    fn update(&mut self, plan: &LogicalPlan) -> Command {
        let parallelism =
            Vec::from_iter((0..2).map(|it| (format!("c{it}"), self.random.usize(1..5))));
        let (id, containers) =
            (self.random.u64(..), self.random.bool().then(|| self.random.usize(1..4)));
        let to = (self.random.u8(..3) == 0).then(|| {
            (id.to_string(), plan.clone(), plan.pack(&Strategy::RoundRobin, &[]).unwrap())
        });
        Command::Update(
            Update { id, parallelism, containers, to, allowed: Vec::new(), patience: 20 * SECOND }
                .into(),
        )
    }

    /// A second of the scheduler's, the containers' and the user's lives.
    fn tick(&mut self, plan: &LogicalPlan) {
        for (container, Request { size, host, .. }) in self.requests.clone() {
            // A request stands until it is cancelled, so there may be more grants than were wanted.
            self.serial += 1;
            let host = host
                .filter(|_| !self.mishap())
                .unwrap_or_else(|| self.random.char('a'..'d').to_string());
            let size = if self.mishap() { Resources::STREAM_MANAGER } else { size };
            self.grants.insert(self.serial.to_string(), None);
            self.post(Message::Master(Event::Granted(Grant {
                id: self.serial.to_string(),
                container,
                host,
                size,
            })));
        }
        for grant in Vec::from_iter(self.grants.keys().cloned()) {
            match (self.mishap(), self.random.u8(..8)) {
                (true, 0) => self.exit(&grant, Exit::Failed("boom".into())),
                (true, 1) => self.exit(&grant, Exit::Preempted),
                (mishap, roll) => self.work(&grant, mishap && roll == 2, mishap && roll > 5),
            }
        }
        let commands = [
            Command::Pause(true),
            Command::Pause(false),
            Command::Restart(None),
            Command::Restart(Some(0)),
        ];
        if let (true, Some(command)) = (self.mishap(), commands.get(self.random.usize(..12))) {
            self.post(Message::Master(Event::Command(command.clone())));
        }
        if self.chaos > 0 && self.random.u8(..4) == 0 {
            let update = self.update(plan);
            self.post(Message::Master(Event::Command(update)));
        }
        if self.masters.last().is_none_or(|it| it.epoch < self.stored.0)
            || self.mishap() && self.mishap()
        {
            self.start_master(plan);
        }
    }

    fn work(&mut self, grant: &str, cut_off: bool, crash: bool) {
        let Some(Some(worker)) = self.grants.get_mut(grant) else { return };
        for (number, at) in worker.work(self.inputs_ended, || crash && self.random.bool()) {
            self.progress[number].0 = self.progress[number].0.max(at);
        }
        let Worker { report, cut_off_until, .. } = worker;
        report.sequence += 1;
        *cut_off_until =
            if cut_off { self.now + SECOND * self.random.u32(..12) } else { *cut_off_until };
        if *cut_off_until <= self.now {
            let report = report.clone();
            self.post(Message::Master(Event::Report(report)));
        }
    }

    /// The owners of each partition, among the containers that haven't been given up.
    fn owners(&self) -> [usize; PARTITIONS] {
        let current = self
            .stored
            .1
            .containers
            .iter()
            .flat_map(|it| self.grants.get(&it.grant.as_ref()?.id)?.as_ref());
        let mut owners = [0; PARTITIONS];
        current
            .flat_map(|it| it.reading.values())
            .flatten()
            .for_each(|(&number, _)| owners[number] += 1);
        owners
    }

    fn run(&mut self, plan: &LogicalPlan, seconds: u32) {
        for _ in 0..seconds {
            self.tick(plan);
            let end = self.now + SECOND;
            while self.now < end {
                let next_mail = self.mail.first_key_value().map(|it| it.0.0);
                self.now = self
                    .masters
                    .iter()
                    .map(Master::deadline)
                    .chain(next_mail)
                    .fold(end, Duration::min)
                    .max(self.now);
                match self
                    .mail
                    .first_entry()
                    .filter(|it| it.key().0 <= self.now)
                    .map(|it| it.remove())
                {
                    Some(Message::Container(identity, orders)) => self.obey(identity, orders),
                    Some(Message::Master(event)) => {
                        self.masters.iter_mut().for_each(|it| it.handle(event.clone(), self.now))
                    }
                    Some(Message::Committed(epoch)) => self
                        .masters
                        .iter_mut()
                        .filter(|it| it.epoch == epoch)
                        .for_each(|it| it.handle(Event::Committed, self.now)),
                    None => {}
                }
                let mut masters = std::mem::take(&mut self.masters);
                masters.retain_mut(|master| self.follow(master));
                self.masters = masters;
                assert!(
                    self.owners().iter().all(|&owners| owners <= 1),
                    "a partition has two owners"
                );
            }
        }
    }

    fn state(&self) -> State {
        self.masters.last().unwrap().state()
    }
}

/// Runs one world to its end. It returns a number that any difference on the way would change, and how many of
/// the last updates were made and given up.
fn simulate(seed: u64) -> (u64, [usize; 2]) {
    let mut random = fastrand::Rng::with_seed(seed);
    let containers = random.usize(1..=4);
    let mut plan = chain(
        PARTITIONS as u64,
        random.usize(1..=3),
        &[(2, Grouping::Fields(vec!["n".to_owned()])), (1, Grouping::Global)],
        containers,
    );
    plan.settings.guarantee = Guarantee::ALL[[0, 1, 1, 2, 2][random.usize(..5)]];
    (plan.settings.retries, plan.settings.heartbeat_timeout) =
        (if random.u8(..5) == 0 { 2 } else { 1000 }, 5 * SECOND);
    plan.components[1].stateful = plan.is_checkpointed();
    let mut world =
        World { chaos: random.u8(1..30), is_elastic: random.bool(), random, ..World::default() };
    world.run(&plan, 30);
    world.chaos = 0;
    world.run(&plan, 75);
    if world.stored.1.outcome.is_none() {
        assert!(matches!(world.state(), State::Running | State::Paused), "it didn't converge");
        let status = world.masters.last().unwrap().status();
        assert_eq!(
            (world.owners(), world.grants.len(), world.requests.len(), status.change),
            ([1; PARTITIONS], status.containers.len(), 0, None)
        );
        (world.inputs_ended, world.chaos) = (true, 10);
        world.run(&plan, 3);
        world.chaos = 0;
        world.run(&plan, 45);
    }
    let may_fail = plan.settings.retries == 2;
    assert!(
        world.state() == State::Finished || world.state() == State::Failed && may_fail,
        "it ended as {:?}",
        world.state()
    );
    assert_eq!((world.grants.len(), world.requests.len()), (0, 0), "something leaked");
    (
        world.random.u64(..),
        [true, false]
            .map(|made| world.stored.1.verdicts.iter().filter(|it| it.1.is_none() == made).count()),
    )
}

/// `ARDEA_SEEDS=100000` tries more.
#[test]
fn the_master_converges_whatever_happens() {
    let (seeds, mut updates) =
        (std::env::var("ARDEA_SEEDS").map_or(3000, |it| it.parse().unwrap()), [0; 2]);
    for seed in 0..seeds {
        let (_, [made, given_up]) =
            catch_unwind(|| simulate(seed)).unwrap_or_else(|_| panic!("seed {seed} failed"));
        updates = [updates[0] + made, updates[1] + given_up];
    }
    assert!(updates.iter().all(|&it| it as u64 > seeds / 4), "{updates:?}");
}

#[test]
fn a_seed_repeats_itself() {
    (0..20).for_each(|seed| assert_eq!(simulate(seed), simulate(seed)));
}
