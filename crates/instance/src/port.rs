//! An instance whose loop is its host's own, as an executor of Storm's is.
//!
//! The host routes and encodes tuples, and sends them in parcels that mean nothing here. The port has the
//! queues, the back pressure and the ack trees. Any thread may send, and the executor's own does the rest.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_transport::{Board, Fragment, FrameKind, Order, Reason, Shared, Throughput};

use crate::acks::Returns;
use crate::inbox::{Inbox, Inlet};
use crate::instance::Stopped;
use crate::port_output::{Output, Tally};
use crate::trees::SWEEPS;
use crate::wiring::{Assignment, Link, Wiring, Word};

/// The most parcels in flight on a channel. More would only outlive the caches and the young generation.
const WINDOW: u32 = 32;
/// There are no barriers, so before a change of plan an instance has drained when it has been quiet for the
/// first of these. It has the second to get there.
const DRAIN: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

/// One attempt's rings.
pub struct Port {
    output: Mutex<Output>,
    input: Mutex<Input>,
    board: Shared<Board>,
    link: Arc<dyn Link>,
}

struct Input {
    /// A spout's acks, or a bolt's parcels.
    returns: Returns,
    /// For each inlet, whether it is read even while the output is blocked: those of acks, and of a cycle.
    is_urgent: Vec<bool>,
    is_blocked: bool,
    next: usize,
    throughput: Throughput,
    /// Since when the host has had a parcel.
    in_hand: Option<Instant>,
    /// The time between two sweeps, and that of the next.
    sweep: Option<(Duration, Instant)>,
    /// The last barrier, and until when the instance may take to drain for it.
    halt: (u64, Option<Instant>),
}

/// Runs one instance. `host` is called for each attempt, and returns when [`Port::STOP`] tells it to.
pub fn run_port(host: impl Fn(&Assignment, Arc<Port>) -> Result<()>, wiring: Wiring) -> Result<()> {
    wiring.attempts(|wiring, _: &mut Option<()>| {
        wiring.stand_by(|| Ok(false))?;
        host(&wiring.assignment, Arc::new(Port::new(wiring)?))?;
        Err(Stopped.into())
    })
}

impl Input {
    fn is_readable(&mut self, at: usize) -> bool {
        (!self.is_blocked || self.is_urgent[at]) && self.returns.inbox.inlets[at].reader.poll(false)
    }
}

impl Port {
    /// The host is to close its tasks and return.
    pub const STOP: i32 = 1;
    /// The topology is deactivated.
    pub const PAUSED: i32 = 2;
    /// The topology drains for a change of plan.
    pub const HALTED: i32 = 4;
    /// Parcels wait for their readers, so no new work is to begin.
    pub const BLOCKED: i32 = 8;

    fn new(wiring: &Wiring) -> Result<Self> {
        let (Assignment { plan, instance, .. }, is_spout) =
            (&wiring.assignment, wiring.component().kind.is_spout());
        let inbox = Inbox::new(wiring, is_spout)?;
        let is_urgent = |it: &Inlet| {
            is_spout || plan.upstream(it.wire.channel.from.component).contains(&instance.component)
        };
        let period = plan.settings.message_timeout.filter(|_| is_spout).map(|it| it / SWEEPS);
        let input = Input {
            is_urgent: inbox.inlets.iter().map(is_urgent).collect(),
            returns: Returns { inbox, arrived: Vec::new() },
            is_blocked: false,
            next: 0,
            throughput: Throughput::default(),
            in_hand: None,
            sweep: period.map(|it| (it, Instant::now() + it)),
            halt: (0, None),
        };
        let (output, input) = (Mutex::new(Output::new(wiring)?), Mutex::new(input));
        Ok(Self { output, input, board: wiring.board(), link: wiring.link.clone() })
    }

    fn output(&self) -> MutexGuard<'_, Output> {
        self.output.lock().expect("no panic under this lock")
    }

    fn input(&self) -> MutexGuard<'_, Input> {
        self.input.lock().expect("no panic under this lock")
    }

    /// Sends a parcel on one of the instance's channels of tuples, which are numbered as in its assignment. It
    /// returns how many parcels the reader allows in flight, as a negative number if this one has to wait.
    pub fn send(&self, outlet: usize, parcel: &[u8]) -> Result<i32> {
        self.output().send(outlet, parcel)
    }

    /// Takes roots, each with edges: the trees that a spout has begun, or a bolt's acks. A bolt fails a tree with
    /// no edges, and starts its time again with all bits set. It says whether anything is left to send.
    pub fn flush(&self, tally: &Tally, entries: impl Iterator<Item = (u64, u64)>) -> Result<bool> {
        self.output().flush(tally, entries)
    }

    /// A root for a spout's tuple, whose tree the host will know by this number.
    pub fn reserve(&self, number: u32) -> u64 {
        self.output().trees.as_mut().map_or(0, |it| it.reserve(number))
    }

    /// For each tree that has ended: twice its number, plus 1 if it failed, and then the root for that number's next.
    pub fn settled(&self) -> Vec<i64> {
        let (mut input, now) = (self.input(), Instant::now());
        input.returns.collect();
        let mut output = self.output();
        input.returns.arrived.drain(..).for_each(|(root, edges)| output.apply(root, edges));
        if self.board.take(Order::FailPending) {
            output.sweep(0);
        }
        if let Some((period, due)) = input.sweep.as_mut().filter(|it| it.1 <= now) {
            output.sweep(SWEEPS);
            *due = now + *period;
        }
        std::mem::take(&mut output.settled)
    }

    /// A bolt's next parcel, if there is one.
    pub fn receive(&self) -> Result<Option<Vec<u8>>> {
        let input = &mut *self.input();
        let (channels, first) = (input.is_urgent.len(), input.next);
        for at in (0..channels).map(|it| (it + first) % channels) {
            while input.is_readable(at) {
                let Inlet { reader, assembler, .. } = &mut input.returns.inbox.inlets[at];
                let frame = reader.frame(0).expect("a frame that was seen");
                let parcel = match frame.kind {
                    FrameKind::Fragment => assembler.add(&Fragment::decode(frame.body)?),
                    _ => Some(frame.body.to_vec()),
                };
                reader.advance(frame.size());
                reader.grant(input.throughput.window(channels).min(WINDOW));
                if parcel.is_some() {
                    (input.next, input.in_hand) = (at + 1, Some(Instant::now()));
                    return Ok(parcel);
                }
            }
        }
        Ok(None)
    }

    /// Waits until there may be something to do, for at most this long, and returns the flags that hold.
    /// `is_held` says that a spout waits for acks, and not for input.
    pub fn poll(&self, wait: Duration, is_held: bool) -> Result<i32> {
        let (input, board, now) = (&mut *self.input(), &self.board, Instant::now());
        if let Some(since) = input.in_hand.take() {
            input.throughput.record(1, now - since);
            input.returns.inbox.worked_at = now;
        }
        // The host may be waiting for a block that has just ended.
        let was_blocked = std::mem::take(&mut self.output().has_blocked) || input.is_blocked;
        input.is_blocked = self.output().is_blocked();
        if !wait.is_zero() && (input.is_blocked || !was_blocked) {
            let due = input.sweep.map(|it| it.1.saturating_duration_since(now));
            let wait =
                due.into_iter().chain(input.halt.1.map(|_| DRAIN.0 / 4)).fold(wait, Duration::min);
            self.sleep(input, wait, is_held);
            input.is_blocked = self.output().is_blocked();
        }
        [Order::Wake, Order::Checkpoint, Order::Close]
            .into_iter()
            .for_each(|it| _ = board.take(it));
        let flags = [
            (board.has(Order::Stop), Self::STOP),
            (board.paused.load(Relaxed), Self::PAUSED),
            (self.drain(input, now)?, Self::HALTED),
            (input.is_blocked, Self::BLOCKED),
        ];
        Ok(flags.into_iter().filter(|it| it.0).map(|it| it.1).sum())
    }

    fn sleep(&self, input: &mut Input, wait: Duration, is_held: bool) {
        let (board, was_blocked) = (&self.board, input.is_blocked);
        let wanted = match (was_blocked, input.is_urgent.contains(&true)) {
            (false, _) => Reason::BATCH,
            (true, false) => Reason::CREDIT,
            (true, true) => Reason::CREDIT | Reason::BATCH,
        };
        let is_ready = || {
            let mut output = self.output();
            board.has_orders()
                || was_blocked && !output.is_blocked()
                || !output.settled.is_empty()
                || (0..input.is_urgent.len()).any(|at| input.is_readable(at))
        };
        let stopwatch = if was_blocked || is_held { &board.stalled } else { &board.idle };
        stopwatch.time(|| board.doorbell.wait(wanted | Reason::CONTROL, Some(wait), is_ready));
    }

    /// Tells the master when the instance has drained, and says whether it is to.
    fn drain(&self, input: &mut Input, now: Instant) -> Result<bool> {
        let barrier = self.board.barrier.load(Relaxed);
        let is_halted = barrier > self.board.committed.load(Relaxed);
        let worked_at = &mut input.returns.inbox.worked_at;
        if is_halted && barrier > input.halt.0 {
            (input.halt, *worked_at) = ((barrier, Some(now + DRAIN.1)), now);
        }
        let is_quiet =
            || *worked_at + DRAIN.0 < now && !input.is_blocked && self.output().open == 0;
        if input.halt.1.take_if(|until| *until <= now || is_quiet()).is_some() {
            self.link.tell(Word::Snapshot(input.halt.0, Box::default()))?;
        }
        Ok(is_halted)
    }
}
