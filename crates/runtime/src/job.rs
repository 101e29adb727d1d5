//! Drives the master: its clock, its socket, and the stream manager at the other end.

use std::collections::HashMap;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use ardea_linux::process::{self, Orphan};
use ardea_master::{Action, Event, Master, Outcome};
use ardea_plan::{InstanceId, LogicalPlan};
use ardea_transport::Counts;

use crate::stream_manager::{self, Command, Report};
use crate::supervisor::reap;
use crate::{Host, Program, link};

/// What a job's instances run in.
pub enum Hosting {
    /// Threads of this process.
    Threads(Host),
    /// A process each.
    Processes {
        /// What calls [`stream_manager::main`].
        stream_manager: Program,
        /// What calls [`Parent::serve`](crate::Parent::serve).
        instances: Program,
    },
}

/// What a job has to tell.
pub enum Update {
    /// A process has started, with this label and id.
    Started(String, u32),
    /// Something went wrong, and is being put right.
    Notice(String),
    /// The counts in its [`Summary`] have changed.
    Counted,
    /// It is over, and nothing of it runs.
    Ended(Outcome),
}

/// What a job has done so far.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// Each component's name, and the sum of its instances' counts.
    pub components: Vec<(String, Counts)>,
    /// How often an instance was restarted.
    pub restarts: u32,
    /// The time since it started.
    pub elapsed: Duration,
}

impl std::ops::Index<&str> for Summary {
    type Output = Counts;

    fn index(&self, component: &str) -> &Counts {
        let found = self.components.iter().find(|(name, _)| name == component);
        &found.unwrap_or_else(|| panic!("there is no component `{component}`")).1
    }
}

/// Stops a job from any thread.
#[derive(Clone)]
pub struct Stopper(mpsc::Sender<Option<Report>>);

impl Stopper {
    /// Stops it without finishing it, unless it is already over.
    pub fn stop(&self) {
        let _ = self.0.send(Some(Report::Event(Event::End(Outcome::Stopped))));
    }
}

/// A running topology. It makes decisions only inside [`next_update`](Self::next_update).
pub struct Job {
    plan: LogicalPlan,
    master: Master,
    started: Instant,
    socket: UnixStream,
    stream_manager: Option<Child>,
    /// None comes when the stream manager is gone.
    reports: mpsc::Receiver<Option<Report>>,
    stopper: Stopper,
    pids: HashMap<InstanceId, u32>,
    summary: Summary,
    outcome: Option<Outcome>,
}

impl Job {
    /// Starts a valid plan.
    pub fn start(mut plan: LogicalPlan, hosting: Hosting) -> io::Result<Self> {
        let (master, started) = (Master::new(&mut plan), Instant::now());
        let (stream_manager, socket, program) = match hosting {
            Hosting::Threads(host) => {
                let (ours, theirs) = UnixStream::pair()?;
                thread::Builder::new().spawn(move || stream_manager::serve(&theirs, Some(host)))?;
                (None, ours, None)
            }
            Hosting::Processes { stream_manager, instances } => {
                process::adopt_orphans()?;
                let (child, socket) = stream_manager.spawn(Orphan::Notified)?;
                (Some(child), socket, Some(instances))
            }
        };
        link::greet(&socket)?;
        link::send(&socket, &Command::Launch(Box::new(plan.clone()), program))?;
        let ((sender, reports), incoming) = (mpsc::channel(), socket.try_clone()?);
        let stopper = Stopper(sender.clone());
        thread::Builder::new().spawn(move || {
            let reports = link::receive(&incoming).map_while(Result::ok).map(Some);
            reports.chain([None]).try_for_each(|report| sender.send(report).map_err(drop))
        })?;
        let components = plan.components.iter().map(|it| (it.name.clone(), Counts::default()));
        let summary = Summary { components: components.collect(), ..Summary::default() };
        let (pids, outcome) = (HashMap::new(), None);
        Ok(Self {
            plan,
            master,
            started,
            socket,
            stream_manager,
            reports,
            stopper,
            pids,
            summary,
            outcome,
        })
    }

    /// A handle that stops it.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// What it has done so far.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// The id of the stream manager's process, if it has one.
    pub fn stream_manager(&self) -> Option<u32> {
        self.stream_manager.as_ref().map(Child::id)
    }

    /// Runs it until there is something to tell. Don't call this again after [`Update::Ended`].
    pub fn next_update(&mut self) -> Update {
        loop {
            while let Some(action) = self.master.poll_action(self.started.elapsed()) {
                match &action {
                    Action::Notice(notice) => return Update::Notice(notice.clone()),
                    Action::Start { incarnation: 1.., .. } => self.summary.restarts += 1,
                    Action::End(outcome) => self.outcome = Some(outcome.clone()),
                    _ => {}
                }
                // If the stream manager is gone, the reports say so.
                let _ = link::send(&self.socket, &Command::Do(action));
            }
            let wait = self.master.deadline().unwrap_or(Duration::MAX);
            if let Ok(report) =
                self.reports.recv_timeout(wait.saturating_sub(self.started.elapsed()))
                && let Some(update) = self.handle(report)
            {
                return update;
            }
        }
    }

    fn handle(&mut self, report: Option<Report>) -> Option<Update> {
        self.summary.elapsed = self.started.elapsed();
        let event = match report {
            Some(Report::Started(instance, pid)) => {
                self.pids.insert(instance, pid);
                return Some(Update::Started(self.plan.label(instance), pid));
            }
            Some(Report::Counts(counts)) => {
                self.summary.components.iter_mut().zip(counts).for_each(|(it, new)| it.1 = new);
                return Some(Update::Counted);
            }
            Some(Report::Broken(cause)) => Event::End(lost(&cause)),
            Some(Report::Event(event)) => event,
            None => {
                let death = self.tidy().unwrap_or_else(|| "its thread ended".to_owned());
                return Some(Update::Ended(self.outcome.take().unwrap_or_else(|| lost(&death))));
            }
        };
        if let Event::Finished(instance) | Event::Crashed(instance, _) = &event {
            self.pids.remove(instance);
        }
        let closed = matches!(&event, Event::Crashed(_, crash) if crash.cause.contains("Broken pipe"))
            && process::stdout_is_closed();
        let event = if closed { Event::End(Outcome::OutputClosed) } else { event };
        self.master.handle(event, self.summary.elapsed);
        None
    }

    /// Waits for the stream manager's process, and says how it ended. If it was killed, this
    /// process has inherited the instances, and does away with whatever they started.
    fn tidy(&mut self) -> Option<String> {
        let _ = self.socket.shutdown(Shutdown::Both);
        let death = reap(self.stream_manager.take()?);
        self.pids.drain().for_each(|(_, pid)| process::end_adopted_group(pid));
        Some(death)
    }
}

fn lost(cause: &str) -> Outcome {
    Outcome::Failed(format!("the stream manager failed: {cause}"))
}

impl Drop for Job {
    fn drop(&mut self) {
        self.tidy();
    }
}
