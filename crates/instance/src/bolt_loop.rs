//! The loop around a bolt: a pass over each input in turn, with chores between the passes.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_plan::Lane;
use ardea_transport::{Assembler, Fragment, Frame, FrameKind, Reader, Throughput};

use crate::Bolt;
use crate::envelope::edge;
use crate::executor::Executor;
use crate::inbox::{Inbox, Inlet};
use crate::instance::Stopped;
use crate::outbox::Outbox;
use crate::pace::Pace;
use crate::tuple::Origin;
use crate::wiring::Wiring;

/// How many tuples ahead state is fetched: enough to cover a trip to main memory.
const LOOKAHEAD: usize = 48;
/// The longest that a busy sink goes without a flush.
const SINK_FLUSH: Duration = Duration::from_millis(100);
/// How soon acks that found no room are tried again.
const ACK_RETRY: Duration = Duration::from_millis(2);

type Flush<B> = fn(&mut B) -> Result<()>;

/// Runs one instance of a bolt to its end.
pub fn run_bolt<B: Bolt>(build: impl FnOnce() -> B, wiring: Wiring) -> Result<()> {
    BoltLoop::run(build, None, wiring)
}

pub struct BoltLoop<B: Bolt> {
    executor: Executor<B>,
    pace: Pace,
    throughput: Throughput,
    /// The period, and the next one's time.
    tick: Option<(Duration, Instant)>,
    /// What a sink must do before its acks may leave.
    flush: Option<Flush<B>>,
    unflushed_since: Option<Instant>,
}

impl<B: Bolt> BoltLoop<B> {
    pub fn run(
        build: impl FnOnce() -> B,
        flush: Option<Flush<B>>,
        mut wiring: Wiring,
    ) -> Result<()> {
        let mut outbox = Outbox::new(&mut wiring)?;
        if outbox.is_finished() {
            return outbox.end();
        }
        let (plan, component) = (&wiring.assignment.plan, wiring.component());
        let origins: Vec<_> =
            component.inputs.iter().map(|it| Origin::of_input(plan, it)).collect();
        let mut executor = Executor::new(build(), outbox, &wiring);
        executor.open()?;
        let tick = component.tick.and_then(|it| Some((it, Instant::now().checked_add(it)?)));
        let (pace, throughput) = (Pace::new(), Throughput::default());
        let mut this = Self { executor, pace, throughput, tick, flush, unflushed_since: None };
        if let Err(error) = this.serve(&mut Inbox::new(&wiring, false)?, &origins) {
            return if error.is::<Stopped>() { this.settle().and(Err(error)) } else { Err(error) };
        }
        this.executor.for_each_state(B::finish)?;
        this.executor.close()?.end()
    }

    fn serve(&mut self, inbox: &mut Inbox, origins: &[Origin]) -> Result<()> {
        let channels = inbox.inlets.len();
        loop {
            let now = Instant::now();
            self.chores(now)?;
            let (eager, mut idle) = (inbox.is_eager(now), true);
            for inlet in &mut inbox.inlets {
                if let Lane::Tuples(input) = inlet.wire.channel.lane
                    && inlet.reader.poll(eager)
                {
                    idle = false;
                    inbox.worked_at = self.pass(inlet, &origins[input])?;
                    inlet.reader.grant(self.throughput.window(channels));
                    self.chores(inbox.worked_at)?;
                }
            }
            if idle {
                self.settle()?;
                if inbox.has_ended() {
                    return Ok(());
                }
                let retry = self.executor.outbox.acks.has_backlog().then_some(now + ACK_RETRY);
                inbox.sleep(self.tick.map(|(_, due)| due).into_iter().chain(retry).min());
            }
        }
    }

    /// Works on one input until it is empty or has had its time, and returns when that was.
    #[inline(never)]
    fn pass(&mut self, inlet: &mut Inlet, origin: &Origin) -> Result<Instant> {
        let Inlet { reader, wire, assembler } = inlet;
        let (board, salt) = (self.executor.outbox.instance.board.clone(), wire.salt());
        let started = self.pace.begin();
        let (mut frames, mut others, mut outcome) = (0, 0, Ok(()));
        let mut ahead = (0..LOOKAHEAD).fold(0, |ahead, _| self.prefetch(reader, ahead));
        board.reading.store(wire.slot.number + 1, Relaxed);
        while let Some(frame) = reader.frame(0) {
            ahead = self.prefetch(reader, ahead);
            let (size, cursor) = (frame.size(), reader.cursor());
            outcome = if frame.kind == FrameKind::Whole {
                self.execute(origin, frame.body, salt, cursor)
            } else {
                let executed = self.take_other(reader, assembler, origin, salt);
                executed.map(|executed| others += usize::from(!executed))
            };
            if outcome.is_err() {
                break;
            }
            reader.advance(size);
            (frames, ahead) = (frames + 1, ahead.saturating_sub(size));
            if self.pace.step() {
                break;
            }
        }
        board.received.fetch_add((frames - others) as u64, Relaxed);
        outcome?;
        board.reading.store(0, Relaxed);
        let now = Instant::now();
        self.throughput.record(frames, now - started);
        self.unflushed_since.get_or_insert(started);
        Ok(now)
    }

    /// Fetches the state of the frame at an offset, and returns the next frame's offset.
    #[inline(always)]
    fn prefetch(&self, reader: &Reader, offset: usize) -> usize {
        if self.executor.shape().keyed
            && let Some((size, hash)) = reader.peek(offset)
        {
            self.executor.table.prefetch(hash);
            return offset + size;
        }
        offset
    }

    #[inline(always)]
    fn execute(&mut self, origin: &Origin, mut body: &[u8], salt: u64, cursor: u64) -> Result<()> {
        let envelope = self.executor.shape().read(&mut body)?;
        self.executor.execute(origin, envelope, body, || edge(salt, cursor))
    }

    /// Takes the next frame, a fragment or a marker, and says whether it completed a tuple.
    #[cold]
    fn take_other(
        &mut self,
        reader: &Reader,
        assembler: &mut Assembler,
        origin: &Origin,
        salt: u64,
    ) -> Result<bool> {
        let Some(Frame { kind: FrameKind::Fragment, body }) = reader.frame(0) else {
            reader.end();
            return Ok(false);
        };
        let Some(message) = assembler.add(&Fragment::decode(body)?) else { return Ok(false) };
        self.execute(origin, &message, salt, reader.cursor()).map(|()| true)
    }

    fn chores(&mut self, now: Instant) -> Result<()> {
        self.executor.outbox.instance.check_stop()?;
        self.executor.mailbox.deliver(&mut self.executor.outbox)?;
        if let Some((period, due)) = self.tick.filter(|&(_, due)| due <= now) {
            self.executor.for_each_state(B::tick)?;
            let (next, now) = (due + period, Instant::now());
            self.tick = Some((period, if next > now { next } else { now + period }));
        }
        let outbox = &mut self.executor.outbox;
        outbox.publish();
        match self.flush {
            Some(_) if self.unflushed_since.is_some_and(|it| now - it > SINK_FLUSH) => {
                self.settle()?
            }
            Some(_) => {}
            None if self.pace.is_slow() => outbox.flush(),
            None => outbox.acks.send(),
        }
        Ok(())
    }

    /// Leaves nothing waiting in this instance.
    fn settle(&mut self) -> Result<()> {
        if let (Some(flush), Some(_)) = (self.flush, self.unflushed_since.take()) {
            flush(&mut self.executor.bolt)?;
        }
        self.executor.outbox.flush();
        Ok(())
    }
}
