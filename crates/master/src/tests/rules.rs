//! One rule at a time.

use std::time::Duration;

use ardea_plan::{Grouping, Guarantee, InstanceId, LogicalPlan, Resources};

use super::{chain, master};
use crate::*;

const SECOND: Duration = Duration::from_secs(1);

struct Bench {
    master: Master,
    now: Duration,
    grants: u32,
}

impl Bench {
    fn new(plan: &LogicalPlan) -> Self {
        let mut bench = Self {
            master: master(
                plan,
                (1, Record::default(), Manifest { epoch: 1, ..Manifest::default() }),
                Vec::new(),
                SECOND,
            ),
            now: SECOND,
            grants: 0,
        };
        bench.wait(Duration::ZERO);
        bench
    }

    fn single() -> Self {
        Self::new(&chain(1, 1, &[(1, Grouping::Shuffle)], 1))
    }

    /// Lets time pass, and returns the actions on the way.
    fn wait(&mut self, time: Duration) -> Vec<Action> {
        let (end, mut actions) = (self.now + time, Vec::new());
        loop {
            actions.extend(std::iter::from_fn(|| self.master.poll_action(self.now)));
            if self.now == end {
                return actions;
            }
            self.now = self.master.deadline().min(end);
        }
    }

    fn send(&mut self, event: Event) -> Vec<Action> {
        self.master.handle(event, self.now);
        self.wait(Duration::ZERO)
    }

    fn grant(&mut self, container: usize, host: &str, size: Resources) -> Vec<Action> {
        self.grants += 1;
        self.send(Event::Granted(Grant {
            id: self.grants.to_string(),
            container,
            host: host.into(),
            size,
        }))
    }

    fn report(
        &mut self,
        container: usize,
        epoch: u64,
        instances: Vec<InstanceReport>,
    ) -> Vec<Action> {
        let peer =
            Peer { identity: self.master.identity(container), address: "10.0.0.1:40000".into() };
        self.send(Event::Report(Report {
            peer,
            epoch,
            stages: [(0, true)].into(),
            instances,
            ..Report::default()
        }))
    }

    /// Grants the only container, has it run, and ends it. It returns the next request.
    fn run_on(&mut self, host: &str, exit: Exit) -> Option<Request> {
        self.grant(0, host, Resources::UNLIMITED);
        self.report(0, 0, Vec::new());
        self.master.handle(Event::Exited(self.grants.to_string(), exit), self.now);
        requests(self.wait(2 * SECOND)).pop()
    }
}

fn requests(actions: Vec<Action>) -> Vec<Request> {
    actions
        .into_iter()
        .filter_map(|it| if let Action::Request(request) = it { Some(request) } else { None })
        .collect()
}

fn failed() -> Exit {
    Exit::Failed("boom".into())
}

#[test]
fn the_ninth_failure_in_a_row_fails_the_job_with_its_cause() {
    let mut bench = Bench::single();
    assert_eq!((1..20).find(|_| bench.run_on("a", failed()).is_none()), Some(9));
    let Status { state: State::Failed, outcome: Some(Outcome::Failed(cause)), .. } =
        bench.master.status()
    else {
        panic!()
    };
    assert_eq!(cause, "container 0 on a failed: boom\n  giving up after 9 failures in a row");
}

#[test]
fn failures_a_window_apart_preemptions_and_lost_hosts_never_add_up() {
    let mut bench = Bench::single();
    for _ in 0..20 {
        bench.run_on("a", failed()).unwrap();
        bench.wait(298 * SECOND);
    }
    for exit in [Exit::Preempted, Exit::HostLost("gone".into())] {
        (0..20).for_each(|_| drop(bench.run_on("a", exit.clone()).unwrap()));
    }
}

#[test]
fn an_instance_waits_longer_before_each_restart() {
    let (mut bench, instance) = (Bench::single(), InstanceId { component: 1, index: 0 });
    bench.grant(0, "a", Resources::UNLIMITED);
    let waits = (0..8).map(|incarnation| {
        let began = bench.now;
        let mut actions = bench.report(0, 1, vec![InstanceReport::new(instance, incarnation, Life::Crashed(Crash::default()))]);
        while !actions.iter().any(|it| matches!(it, Action::Order(_, orders) if orders.starts.iter().any(|it| it.instance == instance))) {
            actions = bench.wait(Duration::from_millis(25));
        }
        (bench.now - began).as_millis()
    });
    assert_eq!(Vec::from_iter(waits), [0, 25, 75, 175, 375, 775, 1575, 2000]);
}

#[test]
fn a_container_is_asked_for_on_its_last_host_and_then_on_any() {
    let mut bench = Bench::single();
    assert_eq!(bench.run_on("a", Exit::Preempted).unwrap().host.as_deref(), Some("a"));
    assert!(matches!(
        bench.grant(0, "b", Resources::UNLIMITED)[..],
        [Action::Save, Action::Release(_)]
    ));
    assert_eq!(requests(bench.wait(2 * SECOND)), []);
    assert_eq!(requests(bench.wait(SECOND))[0].host, None);
    assert!(matches!(
        bench.grant(0, "b", Resources::UNLIMITED)[..],
        [Action::Save, Action::Cancel(0), Action::Launch(..)]
    ));
}

#[test]
fn a_host_that_keeps_failing_is_avoided_for_a_while() {
    let mut bench = Bench::single();
    let third = (0..3).map(|_| bench.run_on("a", failed()).unwrap()).last().unwrap();
    assert_eq!((third.host, third.avoid), (None, vec!["a".to_owned()]));
    bench.wait(300 * SECOND);
    assert_eq!(bench.run_on("a", Exit::Preempted).unwrap().host.as_deref(), Some("a"));
}

#[test]
fn grants_that_are_too_small_or_too_many_go_back() {
    let mut bench = Bench::single();
    assert!(matches!(
        bench.grant(0, "a", Resources::default())[..],
        [Action::Save, Action::Release(_)]
    ));
    assert!(matches!(bench.grant(7, "a", Resources::UNLIMITED)[..], [.., Action::Launch(..)]));
    assert!(matches!(
        bench.grant(0, "a", Resources::UNLIMITED)[..],
        [Action::Save, Action::Release(_)]
    ));
}

/// A region's marks in the last of these orders.
fn marks(actions: &[Action], component: usize) -> Marks {
    let orders = actions
        .iter()
        .rev()
        .find_map(|it| if let Action::Order(_, orders) = it { Some(orders) } else { None });
    orders.unwrap().marks[component]
}

#[test]
fn unconnected_parts_commit_and_rewind_apart_and_an_idle_one_writes_nothing() {
    let mut plan = chain(1, 1, &[], 1);
    plan.components
        .push(ardea_plan::Component { name: "other".into(), ..plan.components[0].clone() });
    plan.settings.guarantee = Guarantee::ExactlyOnce;
    let mut bench = Bench::new(&plan);
    bench.grant(0, "a", Resources::UNLIMITED);
    bench.report(0, 0, Vec::new());
    let actions = bench.wait(SECOND);
    let [quick, stalled] = [0, 1].map(|it| marks(&actions, it));
    let report = |component, marks: Marks, life| InstanceReport {
        attempt: marks.attempt,
        snapshot: (component == 0).then(|| (marks.barrier, Box::default())),
        ..InstanceReport::new(InstanceId { component, index: 0 }, 0, life)
    };
    let is_commit = |it: &Action| matches!(it, Action::Commit(_));
    assert!(bench.report(0, 1, vec![report(0, quick, Life::Running(1))]).iter().any(is_commit));
    assert_eq!(marks(&bench.send(Event::Committed), 0).committed, quick.barrier);

    let next = marks(&bench.wait(SECOND), 0);
    let actions = bench.report(
        0,
        1,
        vec![
            report(0, next, Life::Running(1)),
            report(1, stalled, Life::Crashed(Crash::default())),
        ],
    );
    assert!(!actions.iter().any(is_commit));
    assert_eq!(marks(&actions, 0), Marks { committed: next.barrier, ..next });
    assert!(marks(&actions, 1).attempt > stalled.barrier);
}

#[test]
fn a_checkpoint_that_takes_too_long_gives_way_to_the_next() {
    let mut plan = chain(1, 1, &[], 1);
    (plan.settings.guarantee, plan.settings.checkpoint_timeout) =
        (Guarantee::ExactlyOnce, 5 * SECOND);
    let mut bench = Bench::new(&plan);
    bench.grant(0, "a", Resources::UNLIMITED);
    bench.report(0, 0, Vec::new());
    let first = marks(&bench.wait(SECOND), 0);
    assert!(marks(&bench.wait(5 * SECOND), 0).barrier > first.barrier);
    assert_eq!(bench.master.status().blocked, ["c0[0] has held up a checkpoint for 5s"]);
}

fn update(parallelism: usize) -> Update {
    Update::rescale(7, vec![("c1".to_owned(), parallelism)], 10 * SECOND)
}

#[test]
fn an_update_that_gets_no_container_says_so_and_is_given_up() {
    let mut bench = Bench::single();
    bench.master.is_elastic = false;
    bench.grant(0, "a", bench.master.size(0));
    bench.report(0, 0, Vec::new());
    let asked = requests(bench.send(Event::Command(Command::Update(update(3).into()))));
    assert_eq!(Vec::from_iter(asked.iter().map(|it| it.container)), [1]);
    let second = Command::Update(Update { id: 8, ..update(2) }.into());
    assert!(bench.master.refusal(&second).unwrap().contains("another change is under way"));
    bench.wait(5 * SECOND);
    let Finding { cause, evidence, .. } = bench.master.status().findings.remove(0);
    assert_eq!((cause, evidence.ends_with("for 5s")), (Cause::NoContainer, true), "{evidence}");
    assert!(bench.wait(6 * SECOND).iter().any(|it| matches!(it, Action::Cancel(1))));
    let status = bench.master.status();
    assert!(status.verdicts[0].1.as_ref().unwrap().contains("room on the cluster for container 1"));
    assert_eq!(
        (status.state, status.instances.len(), status.findings),
        (State::Running, 2, vec![])
    );
}

#[test]
fn a_master_that_was_held_up_blames_no_container() {
    let mut bench = Bench::single();
    bench.grant(0, "a", Resources::UNLIMITED);
    bench.report(0, 0, Vec::new());
    bench.now += 1000 * SECOND;
    assert_eq!(requests(bench.wait(10 * SECOND)), []);
    assert_eq!(requests(bench.wait(15 * SECOND)).len(), 1);
}

#[test]
fn control_traffic_grows_no_faster_than_the_containers() {
    let bytes = |containers: usize| {
        let mut plan = chain(
            containers as u64,
            containers,
            &[(containers, Grouping::LocalOrShuffle), (1, Grouping::Global)],
            containers,
        );
        plan.settings.guarantee = Guarantee::AtMostOnce;
        let (mut bench, mut actions) = (Bench::new(&plan), Vec::new());
        for id in 0..containers {
            bench.grants += 1;
            let grant = Grant {
                id: id.to_string(),
                container: id,
                host: "a".into(),
                size: Resources::UNLIMITED,
            };
            bench.master.handle(Event::Granted(grant), bench.now);
        }
        for id in 0..containers {
            let peer =
                Peer { identity: bench.master.identity(id), address: "10.0.0.1:40000".into() };
            bench.master.handle(
                Event::Report(Report { peer, stages: [(0, true)].into(), ..Report::default() }),
                bench.now,
            );
        }
        actions.extend(bench.wait(SECOND));
        assert_eq!(bench.master.state(), State::Running);
        let orders =
            Vec::from_iter(actions.iter().filter_map(|it| {
                if let Action::Order(_, orders) = it { Some(orders) } else { None }
            }));
        assert_eq!(orders.len(), containers);
        serde_json::to_vec(&orders).unwrap().len()
    };
    assert!(bytes(10_000) < bytes(100) * 103);
}

#[test]
fn a_container_that_must_leave_waits_for_a_checkpoint_but_not_for_long() {
    let mut plan = chain(1, 1, &[(1, Grouping::Shuffle)], 1);
    (plan.settings.guarantee, plan.settings.checkpoint_interval) =
        (Guarantee::ExactlyOnce, 60 * SECOND);
    let mut bench = Bench::new(&plan);
    bench.grant(0, "a", Resources::UNLIMITED);
    bench.report(0, 0, Vec::new());
    let last = |actions: Vec<Action>| {
        let mut orders = actions
            .into_iter()
            .filter_map(|it| if let Action::Order(_, it) = it { Some(it) } else { None });
        orders.next_back().map(|it| (it.marks[0].barrier > 0, it.stop))
    };
    assert_eq!(last(bench.send(Event::Leaving("1".into(), "it must".into()))), Some((true, false)));
    assert_eq!(last(bench.wait(6 * SECOND)), Some((true, true)));
    let actions = bench.send(Event::Exited("1".into(), Exit::Preempted));
    assert_eq!(requests(actions).pop().unwrap().host, None);
}
