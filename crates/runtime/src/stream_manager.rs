//! A container's stream manager: it owns the shared memory, follows the master's orders, and reports
//! back. Tuples between its own instances don't pass through it.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use ardea_master::{Life, Orders, Peer, Report};
use ardea_plan::InstanceId;
use ardea_transport::{Board, Bridge, Shared};

use crate::instances::Instances;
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
        launcher: Some(launcher),
        network,
        sender,
        report,
        version: (0, 0),
        stop_by: None,
        instances: None,
    };
    let (mut sent, mut sent_at) = (Report::default(), Instant::now());
    loop {
        this.look();
        let timeout = this.instances.as_ref().map(|it| it.part.plan.settings.heartbeat_timeout);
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
                Input::News(instance, news) => {
                    if let Some(instances) = &mut this.instances {
                        instances.hear(instance, news, &mut this.report);
                    }
                }
            }
            if this.report != sent || this.is_stopped() != sent.stopped {
                break;
            }
        }
    }
}

struct StreamManager {
    launcher: Option<Launcher>,
    network: Option<Box<dyn Network>>,
    sender: Sender<Input>,
    report: Report,
    /// Of the last orders.
    version: (u64, u64),
    stop_by: Option<Instant>,
    instances: Option<Instances>,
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
        if let Some(instances) = &mut self.instances {
            instances.look(&mut self.report);
        }
    }

    fn obey(&mut self, mut orders: Orders) -> io::Result<()> {
        if let (None, Some(part)) = (&self.instances, orders.plan.take()) {
            let (arena, wires, bridges) = rings::lay_out(&part)?;
            self.report.linked = bridges.is_empty();
            if let Some(network) = self.network.as_mut().filter(|_| !bridges.is_empty()) {
                network.start(bridges, arena.boards()[part.instances.len()].clone());
            }
            let launcher = self.launcher.take().expect("one plan");
            self.instances =
                Some(Instances::new((*part, arena, wires), &orders, launcher, self.sender.clone()));
        }
        let Some(instances) = &mut self.instances else { return Ok(()) };
        (self.version, self.report.epoch, self.report.paused) =
            (orders.version, orders.version.0, orders.paused);
        self.network.iter_mut().for_each(|network| network.meet(orders.peers.clone()));
        if orders.stop && self.stop_by.is_none() {
            instances.stop();
            self.stop_by = Some(Instant::now() + GRACE);
        }
        instances.obey(orders, &mut self.report.instances);
        Ok(())
    }
}
