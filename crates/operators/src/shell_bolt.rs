//! Runs a multilang bolt. One thread writes to its process and another reads, so neither waits for the other.

use std::collections::HashMap;
use std::io::{BufWriter, Write};
use std::marker::PhantomData;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail};
use ardea::encoding::Emit;
use ardea::hosting::Values;
use ardea::{Bolt, Context, Emitter, Record, Ticket, Timestamp};
use serde::Serialize;
use serde_json::Value;

use crate::Shell;
use crate::multilang::{Child, Listener, NO_TASKS, Said, frame};

/// The most tuples that wait to be written.
const QUEUE: usize = 100;
const PULSE: Duration = Duration::from_secs(1);
/// The id of ticks and heartbeats, which no ticket has.
const SYSTEM: &str = "0";

#[derive(Serialize)]
struct Tuple<'a> {
    id: &'a str,
    comp: &'a str,
    stream: &'a str,
    task: i64,
    tuple: Vec<Values<'a>>,
}

fn system(stream: &str, tuple: Vec<Values<'_>>) -> Result<Vec<u8>> {
    frame(&Tuple { id: SYSTEM, comp: "__system", stream, task: -1, tuple })
}

#[derive(Default)]
struct Ledger {
    tickets: HashMap<String, Ticket>,
    /// Emits that wait for an answer.
    unanswered: usize,
    heartbeats: u64,
    syncs: u64,
    /// Why it has stopped listening.
    failure: Option<String>,
}

#[derive(Default)]
struct Shared {
    ledger: Mutex<Ledger>,
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().expect("no panic under this lock")
    }
}

/// What [`Shell::bolt`] makes.
pub struct ShellBolt<T> {
    shell: Shell,
    /// It is dropped before the child, whose end is then no failure.
    alive: Arc<()>,
    child: Option<(Child, SyncSender<Vec<u8>>)>,
    shared: Arc<Shared>,
    sent: u64,
    /// It has been sent something since it last caught up.
    is_behind: bool,
    out: PhantomData<fn() -> T>,
}

impl<T> ShellBolt<T> {
    pub(crate) fn new(shell: Shell) -> Self {
        let (alive, child, shared, sent, is_behind, out) = Default::default();
        Self { shell, alive, child, shared, sent, is_behind, out }
    }

    fn send(&mut self, message: Vec<u8>) {
        // If it has ended, the listener says why.
        let _ = self.child.as_ref().map(|it| it.1.send(message));
        self.is_behind = true;
    }

    /// Waits until it has answered a heartbeat, and so has said all that it has to of what came before.
    fn catch_up(&mut self) -> Result<()> {
        if self.is_behind {
            self.shared.lock().heartbeats += 1;
            self.send(system("__heartbeat", Vec::new())?);
        }
        self.is_behind = false;
        let is_waiting = |it: &mut Ledger| it.syncs < it.heartbeats && it.failure.is_none();
        let ledger =
            self.shared.changed.wait_while(self.shared.lock(), is_waiting).expect("no panic");
        ledger.failure.clone().map_or(Ok(()), |it| Err(anyhow!(it)))
    }
}

fn write(socket: UnixStream, queue: &Receiver<Vec<u8>>, shared: &Shared) -> Result<()> {
    let (mut out, mut pulse) = (BufWriter::new(socket), Instant::now() + PULSE);
    loop {
        let message = match queue.try_recv().or_else(|_| {
            out.flush().map_err(|_| RecvTimeoutError::Disconnected)?;
            queue.recv_timeout(pulse.saturating_duration_since(Instant::now()))
        }) {
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            message => message.unwrap_or_default(),
        };
        let unanswered = std::mem::take(&mut shared.lock().unanswered);
        out.write_all(&NO_TASKS.repeat(unanswered))?;
        out.write_all(&message)?;
        if pulse <= Instant::now() {
            shared.lock().heartbeats += 1;
            out.write_all(&system("__heartbeat", Vec::new())?)?;
            pulse = Instant::now() + PULSE;
        }
    }
}

fn listen<B: Bolt>(
    mut listener: Listener,
    (emitter, nudge): (&Emitter<B>, SyncSender<Vec<u8>>),
    shared: &Shared,
) -> Result<()> {
    let name = |id: &Value| id.as_str().map_or_else(|| id.to_string(), str::to_owned);
    let take = |id: &Value| match name(id) {
        id if id == SYSTEM => Ok(None),
        id => shared.lock().tickets.remove_entry(&id).map(Some).with_context(|| {
            format!("its program names the tuple {id}, which it has finished or never had")
        }),
    };
    loop {
        match listener.hear()? {
            Said::Emit { tuple, mut anchors, needs_tasks, .. } => {
                // An emit may wait, so the tickets are taken out of the lock meanwhile.
                anchors.sort_by_key(name);
                anchors.dedup();
                let held = anchors
                    .iter()
                    .filter_map(|it| take(it).transpose())
                    .collect::<Result<Vec<_>>>()?;
                emitter.emit_encoded(held.iter().map(|it| &it.1), tuple)?;
                let mut ledger = shared.lock();
                ledger.tickets.extend(held);
                ledger.unanswered += usize::from(needs_tasks);
                // A full queue keeps the writer awake by itself.
                needs_tasks.then(|| nudge.try_send(Vec::new()));
            }
            Said::Ack(id) => take(&id)?.into_iter().for_each(|it| it.1.ack()),
            Said::Fail(id) => take(&id)?.into_iter().for_each(|it| it.1.fail()),
            Said::Sync => {
                shared.lock().syncs += 1;
                shared.changed.notify_all();
            }
            Said::Pid => bail!("its program has given its `pid` twice"),
        }
    }
}

impl<T: Emit + 'static> Bolt for ShellBolt<T> {
    type In<'a> = Record<'a>;
    type Out<'a> = T;
    type State = ();

    fn open(&mut self, context: &mut Context<Self>) -> Result<()> {
        let ((child, listener), (sender, queue)) =
            (self.shell.start::<T>(context)?, mpsc::sync_channel(QUEUE));
        let (socket, shared) = (child.socket.try_clone()?, self.shared.clone());
        std::thread::Builder::new().spawn(move || write(socket, &queue, &shared))?;
        let (socket, shared) = (child.socket.try_clone()?, self.shared.clone());
        let (emitter, nudge, bolt) =
            (context.emitter(), sender.clone(), Arc::downgrade(&self.alive));
        std::thread::Builder::new().spawn(move || {
            let error =
                listen(listener, (&emitter, nudge), &shared).expect_err("a loop without an end");
            shared.lock().failure = Some(format!("{error:#}"));
            bolt.upgrade().inspect(|_| emitter.abort(anyhow!("{error:#}")));
            shared.changed.notify_all();
            socket.shutdown(std::net::Shutdown::Both)
        })?;
        self.child = Some((child, sender));
        Ok(())
    }

    fn execute(
        &mut self,
        record: Record<'_>,
        (): &mut (),
        context: &mut Context<Self>,
    ) -> Result<()> {
        let tuple = match &self.shell.input {
            Some(names) => {
                names.iter().map(|it| Values(record.field(it).unwrap_or_default())).collect()
            }
            None => record.entries().map(|it| Values(it.1)).collect(),
        };
        self.sent += 1;
        let id = self.sent.to_string();
        let message = frame(&Tuple {
            id: &id,
            comp: record.from(),
            stream: record.stream(),
            task: 0,
            tuple,
        })?;
        self.shared.lock().tickets.insert(id, context.hold());
        self.send(message);
        Ok(())
    }

    fn tick(&mut self, (): &mut (), _: &mut Context<Self>) -> Result<()> {
        system("__tick", vec![Values(&[1])]).map(|it| self.send(it))
    }

    fn flush(&mut self, until: Timestamp, _: &mut Context<Self>) -> Result<()> {
        if until == Timestamp::MAX { self.catch_up() } else { Ok(()) }
    }

    /// A program that works in batches gets ticks, and has until its timeout to ack the last.
    fn finish(&mut self, state: &mut (), context: &mut Context<Self>) -> Result<()> {
        let deadline = Instant::now() + self.shell.timeout;
        while self.catch_up().map(|()| !self.shared.lock().tickets.is_empty())? {
            if Instant::now() > deadline {
                bail!(
                    "its input has ended, and its program hasn't acked {} tuples",
                    self.shared.lock().tickets.len()
                );
            }
            std::thread::sleep(PULSE / 10);
            self.tick(state, context)?;
        }
        Ok(())
    }
}
