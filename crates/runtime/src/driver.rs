//! Runs the master: its clock, its scheduler, its record, and whoever talks to it.

use std::collections::HashMap;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use ardea_master::{
    Action, Command, Event, Identity, Manifest, Master, Orders, Record, Report, Request, State,
    Status,
};

/// The least time between two statuses of the same state.
const STATUS_EVERY: Duration = Duration::from_millis(100);

/// Whatever grants containers. No call may block for long: what comes of it is sent to the master's
/// inputs as an [`Event`], and may be lost, late or repeated.
pub trait Scheduler {
    /// Asks for a container, in place of any earlier request for it.
    fn request(&mut self, request: Request);
    /// Withdraws the request for a container, if there is one.
    fn cancel(&mut self, container: usize);
    /// Starts a stream manager in a grant, with the package of a revision.
    fn launch(&mut self, grant: &str, identity: Identity, revision: &str);
    /// Gives a grant back, and ends whatever runs in it.
    fn release(&mut self, grant: &str);
    /// The ids of the grants that it holds for the topology, also from earlier masters.
    fn grants(&mut self) -> Vec<String>;
    /// The longest that it takes to get a launched container's process started.
    fn launch_time(&self) -> Duration {
        Duration::ZERO
    }
    /// Whether a container may take more than it was granted.
    fn is_elastic(&self) -> bool {
        true
    }
}

/// Hears each new status, or why its command was refused, until it returns false.
pub type Watcher = Box<dyn FnMut(Result<Arc<Status>, String>) -> bool + Send>;

/// What comes to the master.
pub enum Input {
    /// From the scheduler, or a command that needs no answer.
    Event(Event),
    /// Another master has claimed the next manifest.
    Fenced,
    /// A container's report, and the way back to it.
    Report(Report, Box<dyn Fn(Orders) + Send>),
    /// A client, which hears nothing until its command is recorded.
    Watch(Option<Command>, Watcher),
    /// A client's question, which changes no decision.
    Ask(Box<dyn FnOnce(&mut Master) + Send>),
}

/// The time since 1970. It never goes back within a process.
pub fn clock() -> Duration {
    static START: LazyLock<(Duration, Instant)> =
        LazyLock::new(|| (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now()));
    START.0 + START.1.elapsed()
}

/// Runs a master until its job is over, or until `save` fails. What comes of `commit` is sent to its inputs.
pub fn drive(
    mut master: Master,
    scheduler: &mut dyn Scheduler,
    inputs: &Receiver<Input>,
    mut commit: impl FnMut(Manifest),
    mut save: impl FnMut(&Record, Status) -> Result<()>,
) -> Result<Status> {
    (master.launch_time, master.is_elastic) = (scheduler.launch_time(), scheduler.is_elastic());
    let mut save_all =
        |master: &Master| save(master.record(), master.status()).map(|()| master.state());
    let mut replies = HashMap::<Identity, Box<dyn Fn(Orders) + Send>>::new();
    let (mut watchers, mut told, mut tell_at) = (Vec::<Watcher>::new(), None, None);
    let mut saved = State::Starting;
    loop {
        while let Some(action) = master.poll_action(clock()) {
            match action {
                Action::Save => saved = save_all(&master)?,
                Action::Commit(manifest) => commit(*manifest),
                Action::Request(request) => scheduler.request(request),
                Action::Cancel(container) => scheduler.cancel(container),
                Action::Launch(grant, identity, revision) => {
                    replies.remove(&Identity { generation: identity.generation - 1, ..identity });
                    scheduler.launch(&grant, identity, &revision);
                }
                Action::Release(grant) => scheduler.release(&grant),
                Action::TakeInventory => {
                    master.handle(Event::Inventory(scheduler.grants()), clock())
                }
                Action::Order(identity, orders) => {
                    replies.get(&identity).into_iter().for_each(|send| send(orders.clone()))
                }
            }
        }
        if saved != master.state() {
            saved = save_all(&master)?;
        }
        if !watchers.is_empty()
            && (told != Some(master.state()) || tell_at.is_some_and(|it| it <= clock()))
        {
            let status = Arc::new(master.status());
            watchers.retain_mut(|tell| tell(Ok(status.clone())));
            (told, tell_at) = (Some(status.state), None);
        }
        if master.is_over() {
            return Ok(master.status());
        }
        let deadline = tell_at
            .filter(|_| !watchers.is_empty())
            .unwrap_or(Duration::MAX)
            .min(master.deadline());
        let first = inputs.recv_timeout(deadline.saturating_sub(clock()));
        // All that is waiting shares one save.
        for input in first.into_iter().chain(inputs.try_iter().take(10_000)) {
            tell_at.get_or_insert(clock() + STATUS_EVERY);
            let event = match input {
                Input::Event(event) => event,
                Input::Fenced => anyhow::bail!("this master has been replaced"),
                Input::Report(report, reply) => {
                    replies.insert(report.peer.identity, reply);
                    Event::Report(report)
                }
                Input::Ask(ask) => {
                    ask(&mut master);
                    continue;
                }
                Input::Watch(command, mut watcher) => {
                    match command.as_ref().and_then(|it| master.refusal(it)) {
                        Some(refusal) => _ = watcher(Err(refusal)),
                        None => watchers.push(watcher),
                    }
                    told = None;
                    let Some(command) = command else { continue };
                    Event::Command(command)
                }
            };
            master.handle(event, clock());
        }
    }
}
