//! A container's stream manager: it owns the shared memory, follows the master's orders, and reports
//! back. Tuples between its own instances don't pass through it.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use ardea_instance::hosting::{Assignment, Wire, take_tuple_in_hand};
use ardea_linux::process;
use ardea_master::{ContainerPlan, Crash, InstanceReport, Life, Orders, Peer, Report, Start};
use ardea_plan::InstanceId;
use ardea_transport::{Arena, Board, Bridge, Counts, Order, Shared};

use crate::supervisor::News;
use crate::{Launcher, rings};

/// The time between two looks at the instances' counts.
const COUNTS_EVERY: Duration = Duration::from_millis(200);
/// How long instances have to stop by themselves.
const GRACE: Duration = Duration::from_secs(3);

/// The connections to other containers.
pub trait Network {
    /// Starts serving these bridges, by container. The board's doorbell rings when they have work.
    fn start(&mut self, bridges: BTreeMap<usize, Bridge>, board: Shared<Board>);
    /// Learns where some of the containers are.
    fn meet(&mut self, peers: Vec<Peer>);
}

/// What comes to a stream manager.
pub enum Input {
    /// From the master.
    Orders(Orders),
    /// Each bridge has now had a connection.
    Linked,
    /// From an instance.
    News(InstanceId, News),
    /// End now.
    Quit,
}

/// Serves until it is fenced or told to quit. Each report replaces the one before.
pub fn serve(
    peer: Peer,
    launcher: Launcher,
    network: Option<Box<dyn Network>>,
    (sender, inputs): (Sender<Input>, Receiver<Input>),
    send: &dyn Fn(Report),
) -> io::Result<()> {
    let report = Report { peer, pid: std::process::id(), ..Report::default() };
    let mut this = StreamManager {
        launcher,
        network,
        sender,
        report,
        version: (0, 0),
        stop_by: None,
        container: None,
    };
    let (mut sent, mut sent_at) = (Report::default(), Instant::now());
    loop {
        this.look();
        let timeout = this.container.as_ref().map(|it| it.part.plan.settings.heartbeat_timeout);
        let heartbeat =
            timeout.map_or(Duration::MAX, |it| it / 10).clamp(COUNTS_EVERY, Duration::from_secs(1));
        if this.report != sent || sent_at.elapsed() >= heartbeat {
            this.report.sequence += 1;
            (sent, sent_at) = (this.report.clone(), Instant::now());
            send(sent.clone());
        }
        // Orders come in answer to each report, so only news may bring the next one forward.
        let next_look = Instant::now() + COUNTS_EVERY;
        while let Ok(input) =
            inputs.recv_timeout(next_look.saturating_duration_since(Instant::now()))
        {
            match input {
                Input::Orders(orders) if orders.version <= this.version => {}
                Input::Orders(Orders { fenced: true, .. }) | Input::Quit => return Ok(()),
                Input::Orders(orders) => this.obey(orders)?,
                Input::Linked => this.report.linked = true,
                Input::News(instance, news) => this.hear(instance, news),
            }
            if this.report != sent || this.is_stopped() != sent.stopped {
                break;
            }
        }
    }
}

struct StreamManager {
    launcher: Launcher,
    network: Option<Box<dyn Network>>,
    sender: Sender<Input>,
    report: Report,
    /// Of the last orders.
    version: (u64, u64),
    stop_by: Option<Instant>,
    container: Option<Container>,
}

/// What a stream manager has once it knows its plan.
struct Container {
    part: ContainerPlan,
    arena: Arc<Arena>,
    /// By the number of their ring.
    wires: Vec<Wire>,
    losses: Vec<u64>,
    /// For each instance, the first report that has its finish, and the first with its last positions.
    reported: BTreeMap<InstanceId, (Option<u64>, u64)>,
    /// What to call when the report with this number is confirmed.
    waiting: Vec<(u64, Box<dyn FnOnce() + Send>)>,
}

impl Container {
    fn position(&self, instance: InstanceId) -> usize {
        self.part.instances.binary_search(&instance).expect("an instance of this container")
    }

    fn board(&self, instance: InstanceId) -> &Board {
        &self.arena.boards()[self.position(instance)]
    }

    fn stop(&self) {
        self.arena.boards().iter().for_each(|board| board.give(Order::Stop));
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        self.stop();
    }
}

impl StreamManager {
    fn is_stopped(&self) -> bool {
        let is_idle =
            || !self.report.instances.iter().any(|it| matches!(it.life, Life::Running(_)));
        self.stop_by.is_some_and(|by| is_idle() || by <= Instant::now())
    }

    /// Brings the report up to date with the boards.
    fn look(&mut self) {
        self.report.stopped = self.is_stopped();
        let Some(container) = &mut self.container else { return };
        // An instance's finish must never be reported without the finishes that led to it.
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for report in &mut self.report.instances {
                report.counts = container.board(report.instance).counts();
                if !report.finished && container.board(report.instance).finished.load(SeqCst) {
                    (report.finished, changed) = (true, true);
                    container.reported.entry(report.instance).or_default().0 =
                        Some(self.report.sequence + 1);
                }
            }
        }
    }

    fn obey(&mut self, orders: Orders) -> io::Result<()> {
        if let (None, Some(part)) = (&self.container, orders.plan) {
            let (arena, wires, bridges) = rings::lay_out(&part)?;
            self.report.linked = bridges.is_empty();
            if let Some(network) = self.network.as_mut().filter(|_| !bridges.is_empty()) {
                network.start(bridges, arena.boards()[part.instances.len()].clone());
            }
            let (arena, losses, reported) =
                (Arc::new(arena), orders.losses.clone(), BTreeMap::new());
            self.container = Some(Container {
                part: *part,
                arena,
                wires,
                losses,
                reported,
                waiting: Vec::new(),
            });
        }
        let Some(container) = &mut self.container else { return Ok(()) };
        (self.version, self.report.epoch, self.report.paused) =
            (orders.version, orders.version.0, orders.paused);
        self.network.iter_mut().for_each(|network| network.meet(orders.peers.clone()));
        for (instance, board) in container.part.instances.iter().zip(container.arena.boards()) {
            if orders.losses[instance.component] > container.losses[instance.component] {
                board.give(Order::FailPending);
            }
            if board.paused.swap(orders.paused, Relaxed) != orders.paused {
                board.give(Order::Wake);
            }
        }
        container.losses = orders.losses;
        for report in &mut self.report.instances {
            let (finish, positions) =
                container.reported.get(&report.instance).copied().unwrap_or_default();
            if positions <= orders.confirmed {
                report.positions.clear();
            }
            if finish.is_some_and(|it| it <= orders.confirmed)
                && !container.board(report.instance).finish_recorded.swap(true, SeqCst)
            {
                container.arena.boards()[container.part.instances.len()].doorbell.force();
            }
        }
        container
            .waiting
            .extract_if(.., |it| it.0 <= orders.confirmed)
            .for_each(|(_, confirm)| confirm());
        if orders.stop && self.stop_by.is_none() {
            container.stop();
            self.stop_by = Some(Instant::now() + GRACE);
        }
        orders.starts.into_iter().for_each(|start| self.start(start));
        Ok(())
    }

    fn start(&mut self, Start { instance, incarnation, finished, shares }: Start) {
        let (reports, Some(container)) = (&mut self.report.instances, &self.container) else {
            return;
        };
        let known = reports.binary_search_by_key(&instance, |it| it.instance);
        if known.is_ok_and(|at| reports[at].incarnation >= incarnation) {
            return;
        }
        container.board(instance).finished.fetch_or(finished, SeqCst);
        let own = container
            .wires
            .iter()
            .filter(|it| [it.channel.from, it.channel.to].contains(&instance));
        let (plan, board, wires) =
            (container.part.plan.clone(), container.position(instance), own.copied().collect());
        let (assignment, sender) =
            (Assignment { plan, instance, incarnation, board, wires, shares }, self.sender.clone());
        let tell = move |news| drop(sender.send(Input::News(instance, news)));
        let life = self.launcher.start(assignment, container.arena.clone(), tell).map_or_else(
            |error| {
                Life::Crashed(Crash {
                    cause: format!("it can't be started: {error}"),
                    ..Crash::default()
                })
            },
            Life::Running,
        );
        match known {
            Ok(at) => (reports[at].incarnation, reports[at].life) = (incarnation, life),
            Err(at) => {
                let (counts, positions) = (Counts::default(), BTreeMap::new());
                reports.insert(
                    at,
                    InstanceReport {
                        instance,
                        incarnation,
                        life,
                        finished: false,
                        counts,
                        positions,
                    },
                );
            }
        }
    }

    fn hear(&mut self, instance: InstanceId, news: News) {
        let report = self.report.instances.iter_mut().find(|it| it.instance == instance);
        let (Some(report), Some(container)) = (report, &mut self.container) else { return };
        match news {
            News::Positions(positions, confirm) => {
                report.positions.extend(positions);
                container.reported.entry(instance).or_default().1 = self.report.sequence + 1;
                container.waiting.extend(confirm.map(|it| (self.report.sequence + 1, it)));
            }
            News::Gone(None) => report.life = Life::Gone,
            News::Gone(Some(mut crash)) => {
                let ring = container.board(instance).reading.swap(0, Relaxed).checked_sub(1);
                let wire = ring.and_then(|ring| container.wires.get(ring));
                crash.tuple = wire
                    .and_then(|&it| take_tuple_in_hand(&container.part.plan, &container.arena, it));
                crash.output_closed =
                    crash.cause.contains("Broken pipe") && process::stdout_is_closed();
                container.arena.boards().iter().for_each(|board| board.doorbell.force());
                report.life = Life::Crashed(crash);
            }
        }
    }
}
