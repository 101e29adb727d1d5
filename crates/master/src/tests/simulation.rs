//! The real master, in a seeded world where messages are lost, late and repeated, and where
//! instances, containers and the master itself die at any step.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::catch_unwind;
use std::time::Duration;

use ardea_plan::{Grouping, Guarantee, InstanceId, LogicalPlan, Position, Resources};
use ardea_state::Snapshot;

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
struct Container {
    report: Report,
    version: (u64, u64),
    /// The partitions that each running instance reads, and how far it is in each.
    reading: BTreeMap<InstanceId, BTreeMap<usize, u64>>,
    cut_off_until: Duration,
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
    grants: BTreeMap<String, Option<Container>>,
    started: BTreeSet<(InstanceId, u64)>,
    /// For each partition: how far it has been read, and how far the master has confirmed.
    progress: [(u64, u64); PARTITIONS],
}

fn offset(position: &Position) -> u64 {
    position.at.as_ref().map_or(0, |at| at.as_u64().unwrap())
}

fn position(at: u64) -> Position {
    Position { at: Some(at.into()), ..Position::default() }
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
                Action::Launch(grant, identity) => {
                    let recorded = &self.stored.1.containers[identity.container];
                    assert_eq!(
                        (recorded.generation, &recorded.grant.as_ref().unwrap().id),
                        (identity.generation, &grant)
                    );
                    let report = Report {
                        peer: Peer { identity, address: grant.clone() },
                        ..Report::default()
                    };
                    if let (false, Some(slot)) = (self.mishap(), self.grants.get_mut(&grant)) {
                        assert!(
                            slot.replace(Container { report, ..Container::default() }).is_none(),
                            "launched twice"
                        );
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

    /// What a stream manager does with orders.
    fn obey(&mut self, identity: Identity, orders: Orders) {
        let mut containers = self.grants.values_mut().flatten();
        let container = containers
            .find(|it| it.report.peer.identity == identity && it.cut_off_until <= self.now);
        let Some(Container { report, version, reading, .. }) =
            container.filter(|it| it.version < orders.version)
        else {
            return;
        };
        if orders.fenced {
            let grant = report.peer.address.clone();
            return self.exit(&grant, Exit::Failed("fenced".into()));
        }
        assert!(report.epoch > 0 || orders.plan.is_some(), "orders without a plan");
        (*version, report.epoch, report.linked, report.paused) =
            (orders.version, orders.version.0, true, orders.paused);
        report.stopped |= orders.stop;
        for instance in report.instances.iter_mut().filter(|_| orders.confirmed == report.sequence)
        {
            std::mem::take(&mut instance.positions).iter().for_each(|(&number, at)| {
                self.progress[number].1 = self.progress[number].1.max(offset(at))
            });
        }
        for Start { instance, incarnation, finished, attempt } in orders.starts {
            let (shares, known) =
                (attempt.shares, report.instances.iter().find(|it| it.instance == instance));
            let rewinds = known.is_some_and(|it| {
                it.incarnation == incarnation
                    && it.attempt < attempt.number
                    && it.life == Life::Running(1)
            });
            if !rewinds && known.is_some_and(|it| it.incarnation >= incarnation) {
                continue;
            }
            assert!(
                self.started.insert((
                    instance,
                    if attempt.number > 0 { attempt.number } else { incarnation.into() }
                )),
                "begun twice"
            );
            assert!(
                self.stored.1.instances[instance.component][instance.index].incarnation
                    >= incarnation,
                "not recorded"
            );
            let is_current = self.stored.1.containers[identity.container].generation
                == identity.generation
                && self.stored.1.attempts.iter().all(|it| it.0 == attempt.number);
            for (share, (read, confirmed)) in
                shares.iter().map(|it| (offset(&it.position), self.progress[it.number]))
            {
                assert!(share <= read && (share >= confirmed || !is_current), "a position moved");
            }
            let shares = shares.iter().map(|it| (it.number, offset(&it.position))).collect();
            assert!(reading.insert(instance, shares).is_none() || rewinds, "started while it runs");
            report.instances.retain(|it| it.instance != instance);
            let new = InstanceReport::new(instance, incarnation, Life::Running(1));
            report.instances.push(InstanceReport { finished, attempt: attempt.number, ..new });
            report.instances.sort_by_key(|it| it.instance);
        }
        for instance in report.instances.iter_mut().filter(|it| it.life == Life::Running(1)) {
            let marks = orders
                .marks
                .get(instance.instance.component)
                .filter(|it| it.attempt == instance.attempt);
            if let Some(marks) = marks
                .filter(|marks| marks.barrier > instance.snapshot.as_ref().map_or(0, |it| it.0))
            {
                let positions = reading[&instance.instance]
                    .iter()
                    .map(|(&number, &at)| (number, position(at)))
                    .collect();
                let (finished, settled) = (instance.drained, instance.drained);
                instance.snapshot = Some((
                    marks.barrier,
                    Box::new(Snapshot { positions, finished, settled, ..Snapshot::default() }),
                ));
            }
        }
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
        if self.masters.last().is_none_or(|it| it.epoch < self.stored.0)
            || self.mishap() && self.mishap()
        {
            self.start_master(plan);
        }
    }

    fn work(&mut self, grant: &str, cut_off: bool, crash: bool) {
        let Some(Some(Container { report, reading, cut_off_until, .. })) =
            self.grants.get_mut(grant)
        else {
            return;
        };
        for instance in report.instances.iter_mut().filter(|it| it.life == Life::Running(1)) {
            for (&number, at) in reading.get_mut(&instance.instance).unwrap() {
                *at += 1;
                self.progress[number].0 = self.progress[number].0.max(*at);
                instance.positions.extend((instance.attempt == 0).then(|| (number, position(*at))));
            }
            *(if instance.attempt == 0 {
                &mut instance.finished
            } else {
                &mut instance.drained
            }) |= self.inputs_ended;
            if crash && self.random.bool() {
                instance.life = Life::Crashed(Crash::default());
                reading.remove(&instance.instance);
            }
        }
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

/// Runs one world to its end, and returns a number that any difference on the way would change.
fn simulate(seed: u64) -> u64 {
    let mut random = fastrand::Rng::with_seed(seed);
    let containers = random.usize(1..=4);
    let mut plan = chain(
        PARTITIONS as u64,
        random.usize(1..=3),
        &[(2, Grouping::Shuffle), (1, Grouping::Global)],
        containers,
    );
    plan.settings.guarantee = Guarantee::ALL[[0, 1, 1, 2, 2][random.usize(..5)]];
    (plan.settings.retries, plan.settings.heartbeat_timeout) =
        (if random.u8(..5) == 0 { 2 } else { 1000 }, 5 * SECOND);
    let mut world = World { chaos: random.u8(1..30), random, ..World::default() };
    world.run(&plan, 30);
    world.chaos = 0;
    world.run(&plan, 75);
    if world.stored.1.outcome.is_none() {
        assert!(matches!(world.state(), State::Running | State::Paused), "it didn't converge");
        assert_eq!(
            (world.owners(), world.grants.len(), world.requests.len()),
            ([1; PARTITIONS], containers, 0)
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
    world.random.u64(..)
}

/// `ARDEA_SEEDS=100000` tries more.
#[test]
fn the_master_converges_whatever_happens() {
    for seed in 0..std::env::var("ARDEA_SEEDS").map_or(3000, |it| it.parse().unwrap()) {
        assert!(catch_unwind(|| simulate(seed)).is_ok(), "seed {seed} failed");
    }
}

#[test]
fn a_seed_repeats_itself() {
    (0..20).for_each(|seed| assert_eq!(simulate(seed), simulate(seed)));
}
