//! A container's stream manager: it owns the shared memory, does what the master says, and reports
//! back. No tuple passes through it.

use std::collections::HashMap;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use ardea_instance::hosting::{Assignment, Wire, take_tuple_in_hand};
use ardea_linux::process;
use ardea_master::{Action, Crash, Event};
use ardea_plan::{InstanceId, LogicalPlan, Share};
use ardea_transport::{Arena, Board, Counts, Order};
use serde::{Deserialize, Serialize};

use crate::guest::Reply;
use crate::supervisor::{Launcher, News, reap};
use crate::{Host, Program, link, rings};

/// The time between two looks at the instances' counts.
const COUNTS_EVERY: Duration = Duration::from_millis(200);
/// How long instances have to stop by themselves.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
pub(crate) enum Command {
    /// The first: the plan, and what hosts its instances if they are processes.
    Launch(Box<LogicalPlan>, Option<Program>),
    Do(Action),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    Started(InstanceId, u32),
    Event(Event),
    /// For each component.
    Counts(Vec<Counts>),
    /// The last, if it can't go on.
    Broken(String),
}

enum Input {
    Command(Command),
    News(InstanceId, News),
    MasterGone,
}

/// Serves the master that started this process. Every descendant is dead when it returns.
pub fn main() -> io::Result<()> {
    let socket =
        process::parent_socket().ok_or(io::Error::other("only `ardea run` starts this"))?;
    process::set_name("stream-manager");
    process::adopt_orphans()?;
    process::raise_file_limit();
    let served = serve(&socket, None);
    process::kill_descendants();
    served
}

/// Serves a master until the job ends or the master is gone. Instances are threads if there is a host.
pub(crate) fn serve(master: &UnixStream, host: Option<Host>) -> io::Result<()> {
    let (sender, inputs) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for command in link::receive(master).map_while(Result::ok) {
                let _ = sender.send(Input::Command(command));
            }
            let _ = sender.send(Input::MasterGone);
        });
        let served = link::greet(master).and_then(|()| {
            let Ok(Input::Command(Command::Launch(plan, program))) = inputs.recv() else {
                return Ok(());
            };
            let launcher = program.map(Launcher::Processes).or(host.map(Launcher::Threads));
            let launcher = launcher.ok_or(io::ErrorKind::InvalidInput)?;
            let (arena, wires) = rings::lay_out(&plan)?;
            let (arena, sender, running) = (Arc::new(arena), sender.clone(), HashMap::new());
            StreamManager { master, plan: *plan, launcher, arena, wires, sender, running }
                .run(&inputs)
        });
        if let Err(error) = served {
            // If this fails too the master is gone, and there is nobody to tell.
            let _ = link::send(master, &Report::Broken(error.to_string()));
        }
        master.shutdown(Shutdown::Read)
    })
}

struct StreamManager<'a> {
    master: &'a UnixStream,
    plan: LogicalPlan,
    launcher: Launcher,
    arena: Arc<Arena>,
    /// By the number of their ring.
    wires: Vec<Wire>,
    sender: mpsc::Sender<Input>,
    running: HashMap<InstanceId, Option<Child>>,
}

impl StreamManager<'_> {
    fn run(&mut self, inputs: &mpsc::Receiver<Input>) -> io::Result<()> {
        let (mut reported, mut next_counts) = (Vec::new(), Instant::now() + COUNTS_EVERY);
        let mut stop_by = None;
        while stop_by.is_none_or(|it| Instant::now() < it && !self.running.is_empty()) {
            match inputs.recv_timeout(next_counts.saturating_duration_since(Instant::now())) {
                Ok(Input::Command(Command::Do(Action::Start {
                    instance,
                    incarnation,
                    shares,
                }))) => {
                    self.start(instance, incarnation, shares)?;
                }
                Ok(Input::Command(Command::Do(Action::FailPending(spout)))) => {
                    self.board(spout).give(Order::FailPending);
                }
                Ok(Input::Command(Command::Do(Action::End(_)))) => {
                    self.stop();
                    stop_by = Some(Instant::now() + GRACE);
                }
                Ok(Input::News(instance, News::Positions(positions))) => {
                    self.report(Event::Positions(instance, positions))?;
                }
                Ok(Input::News(instance, News::Gone(last_word))) => {
                    self.bury(instance, last_word)?
                }
                Ok(Input::MasterGone) => return Ok(()),
                Ok(Input::Command(_)) | Err(_) => {}
            }
            if Instant::now() >= next_counts {
                next_counts = Instant::now() + COUNTS_EVERY;
                let counts = self.counts();
                if counts != reported {
                    link::send(self.master, &Report::Counts(counts.clone()))?;
                    reported = counts;
                }
            }
        }
        link::send(self.master, &Report::Counts(self.counts()))
    }

    fn board(&self, instance: InstanceId) -> &Board {
        &self.arena.boards()[self.plan.ordinal(instance)]
    }

    fn report(&self, event: Event) -> io::Result<()> {
        link::send(self.master, &Report::Event(event))
    }

    fn counts(&self) -> Vec<Counts> {
        let mut sums = vec![Counts::default(); self.plan.components.len()];
        for (instance, board) in self.plan.instances().zip(self.arena.boards()) {
            sums[instance.component].add(&board.counts());
        }
        sums
    }

    fn start(
        &mut self,
        instance: InstanceId,
        incarnation: u32,
        shares: Vec<Share>,
    ) -> io::Result<()> {
        let own =
            self.wires.iter().filter(|it| [it.channel.from, it.channel.to].contains(&instance));
        let (plan, board, wires) =
            (self.plan.clone(), self.plan.ordinal(instance), own.copied().collect());
        let assignment = Assignment { plan, instance, incarnation, board, wires, shares };
        let sender = self.sender.clone();
        let tell = move |news| drop(sender.send(Input::News(instance, news)));
        match self.launcher.start(assignment, self.arena.clone(), tell) {
            Ok(child) => {
                let pid = child.as_ref().map(Child::id);
                self.running.insert(instance, child);
                pid.map_or(Ok(()), |pid| link::send(self.master, &Report::Started(instance, pid)))
            }
            Err(error) => {
                let cause = format!("it can't be started: {error}");
                self.report(Event::Crashed(instance, Crash { cause, tuple: None, fatal: false }))
            }
        }
    }

    fn bury(&mut self, instance: InstanceId, last_word: Option<Reply>) -> io::Result<()> {
        let death = self.running.remove(&instance).flatten().map(reap);
        let (cause, fatal) = match last_word {
            Some(Reply::Finished | Reply::Stopped) => {
                return self.report(Event::Finished(instance));
            }
            Some(Reply::Failed { cause, fatal }) => (cause, fatal),
            _ => (death.unwrap_or_else(|| "its thread ended".to_owned()), false),
        };
        let ring = self.board(instance).reading.swap(0, Relaxed).checked_sub(1);
        let wire = ring.and_then(|ring| self.wires.get(ring));
        let tuple = wire.and_then(|&wire| take_tuple_in_hand(&self.plan, &self.arena, wire));
        self.arena.boards().iter().for_each(|board| board.doorbell.force());
        self.report(Event::Crashed(instance, Crash { cause, tuple, fatal }))
    }

    fn stop(&self) {
        self.arena.boards().iter().for_each(|board| board.give(Order::Stop));
    }
}

impl Drop for StreamManager<'_> {
    fn drop(&mut self) {
        self.stop();
    }
}
