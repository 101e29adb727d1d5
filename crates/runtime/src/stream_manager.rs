//! A container's stream manager: it owns the shared memory, follows the master's orders, and reports
//! back. Tuples between its own instances don't pass through it.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use ardea_master::{Orders, Peer, Report};
use ardea_transport::{Board, Bridge, Shared};

use crate::Launcher;
use crate::instances::Instances;
use crate::supervisor::News;

/// The time between two looks at the instances' counts.
const COUNTS_EVERY: Duration = Duration::from_millis(200);
/// How long instances have to stop by themselves.
const GRACE: Duration = Duration::from_secs(3);

/// The connections to other containers.
pub trait Network {
    /// Starts serving a stage's bridges, by container. The board's doorbell rings when they have work.
    fn start(&mut self, stage: u64, bridges: BTreeMap<usize, Bridge>, board: Shared<Board>);
    /// Drops them.
    fn stop(&mut self, stage: u64);
    /// Learns where some of the containers are.
    fn meet(&mut self, peers: &[Peer]);
}

/// What comes to a stream manager.
pub enum Input {
    /// From the master.
    Orders(Orders),
    /// Each bridge of a stage has now had a connection.
    Linked(u64),
    /// From the instance at this board.
    News(usize, News),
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
    let mut instances = Instances::new(launcher, network, sender)?;
    let mut report = Report { peer, pid: std::process::id(), ..Report::default() };
    let (mut sent, mut sent_at, mut version, mut stop_by) =
        (Report::default(), Instant::now(), (0, 0), None);
    loop {
        instances.look(&mut report);
        report.stopped = stop_by.is_some_and(|by| instances.is_empty() || by <= Instant::now());
        let timeout = instances.stages.values().map(|it| it.plan.settings.heartbeat_timeout).min();
        let heartbeat =
            timeout.map_or(Duration::MAX, |it| it / 10).clamp(COUNTS_EVERY, Duration::from_secs(1));
        if report != sent || sent_at.elapsed() >= heartbeat {
            report.sequence += 1;
            (sent, sent_at) = (report.clone(), Instant::now());
            send(sent.clone());
        }
        // Orders come in answer to each report, so only news may bring the next one forward.
        let next_look = Instant::now() + COUNTS_EVERY;
        while let Ok(first) =
            inputs.recv_timeout(next_look.saturating_duration_since(Instant::now()))
        {
            let mut is_news = false;
            for input in [first].into_iter().chain(inputs.try_iter().take(1000)) {
                match input {
                    Input::Orders(orders) if orders.version <= version => {}
                    Input::Orders(Orders { fenced: true, .. }) | Input::Quit => return Ok(()),
                    Input::Orders(orders) => {
                        (version, report.epoch, report.paused) =
                            (orders.version, orders.version.0, orders.paused);
                        is_news |= report != sent || orders.stop && stop_by.is_none();
                        if orders.stop && stop_by.is_none() {
                            instances.stop();
                            stop_by = Some(Instant::now() + GRACE);
                        }
                        is_news |= instances.obey(orders)?;
                    }
                    Input::Linked(stage) => {
                        instances.stages.entry(stage).and_modify(|it| it.is_linked = true);
                        is_news = true;
                    }
                    Input::News(board, news) => {
                        instances.hear(board, news, report.sequence + 1);
                        is_news = true;
                    }
                }
            }
            if is_news {
                break;
            }
        }
    }
}
