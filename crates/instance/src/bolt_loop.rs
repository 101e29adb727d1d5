//! The loop around a bolt: a pass over each input in turn, with chores between the passes.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_plan::Lane;
use ardea_state::{Alarm, State};
use ardea_transport::{Assembler, Fragment, Frame, FrameKind, Order, Reader, Throughput};
use xxhash_rust::xxh3::xxh3_64;

use crate::alignment::Alignment;
use crate::envelope::edge;
use crate::executor::Executor;
use crate::heat::Heat;
use crate::inbox::{Inbox, Inlet};
use crate::instance::Stopped;
use crate::marker::Marker;
use crate::memory::Memory;
use crate::outbox::Outbox;
use crate::pace::Pace;
use crate::sink::Publisher;
use crate::ticket::Mailbox;
use crate::tuple::Origin;
use crate::wiring::Wiring;
use crate::{Bolt, Timestamp};

/// How many tuples ahead state is fetched: enough to cover a trip to main memory.
const LOOKAHEAD: usize = 48;
/// The longest that a busy sink goes without a flush.
const SINK_FLUSH: Duration = Duration::from_millis(100);
/// How soon acks that found no room are tried again.
const ACK_RETRY: Duration = Duration::from_millis(2);

type AsPublisher<B> = fn(&mut B) -> &mut dyn Publisher;

/// Runs one instance of a bolt to its end.
pub fn run_bolt<B: Bolt>(build: impl Fn() -> B, wiring: Wiring) -> Result<()> {
    BoltLoop::run(build, None, wiring)
}

pub struct BoltLoop<'a, B: Bolt> {
    pub(crate) wiring: &'a Wiring,
    pub(crate) executor: Executor<B>,
    pub(crate) alignment: Alignment,
    memory: &'a mut Memory<B::State>,
    /// If its inputs come by key.
    heat: Option<Heat>,
    /// Until this checkpoint is committed it has no ticks or alarms, whose tuples would be left behind.
    pub(crate) halted_at: u64,
    pace: Pace,
    throughput: Throughput,
    /// The period, and the next one's time.
    tick: Option<(Duration, Instant)>,
    pub(crate) publisher: Option<AsPublisher<B>>,
    unflushed_since: Option<Instant>,
    /// A sink has too much to publish.
    pub(crate) is_full: bool,
    /// Its checkpoint files can't be written.
    pub(crate) is_blocked: bool,
    /// It has told its readers that it has ended.
    pub(crate) is_drained: bool,
    /// Since when it has kept a checkpoint waiting for its tickets, and whether it has said so.
    pub(crate) holding: Option<(Instant, bool)>,
    pub(crate) weighed_at: Instant,
}

impl<'a, B: Bolt> BoltLoop<'a, B> {
    pub fn run(
        build: impl Fn() -> B,
        publisher: Option<AsPublisher<B>>,
        wiring: Wiring,
    ) -> Result<()> {
        let mut memory = Memory::default();
        wiring.attempts(|wiring, kept| {
            wiring.stand_by(|| memory.preload(wiring))?;
            BoltLoop::attempt(&build, publisher, wiring, (&mut memory, kept))
        })
    }

    /// Without checkpoints an attempt ends only for a change of plan, and the bolt is `kept` with its tickets.
    fn attempt(
        build: impl FnOnce() -> B,
        publisher: Option<AsPublisher<B>>,
        wiring: &'a Wiring,
        (memory, kept): (&'a mut Memory<B::State>, &mut Option<(B, Mailbox)>),
    ) -> Result<()> {
        let mut outbox = Outbox::new(wiring)?;
        if outbox.is_finished() {
            return outbox.end(Timestamp::MIN);
        }
        let (plan, component) = (&wiring.assignment.plan, wiring.component());
        let origins = Vec::from_iter(component.inputs.iter().map(|it| Origin::of_input(plan, it)));
        let (mut inbox, weighed_at) = (Inbox::new(wiring, false)?, Instant::now());
        let (is_new, mailbox) = (kept.is_none(), || Mailbox::new(wiring.board(), wiring.salt()));
        let (bolt, state) =
            (kept.take().unwrap_or_else(|| (build(), mailbox())), memory.restore(wiring)?);
        let mut this = Self {
            wiring,
            executor: Executor::new(bolt, state, outbox, wiring),
            memory,
            heat: component.is_keyed().then(Heat::new),
            halted_at: 0,
            alignment: Alignment::new(inbox.lanes(plan)),
            pace: Pace::new(),
            throughput: Throughput::default(),
            tick: component.tick.and_then(|it| Some((it, Instant::now().checked_add(it)?))),
            publisher,
            unflushed_since: None,
            is_full: false,
            is_blocked: false,
            is_drained: false,
            holding: None,
            weighed_at,
        };
        this.open(is_new)?;
        let ended = this.serve(&mut inbox, &origins);
        if ended.as_ref().is_err_and(|it| it.is::<Stopped>()) {
            this.settle()?;
            let Executor { bolt, mailbox: used, state, .. } = &mut this.executor;
            *kept = bolt
                .take_if(|_| !plan.is_checkpointed())
                .map(|it| (it, std::mem::replace(used, mailbox())));
            this.memory.own = Some(std::mem::replace(state, State::new(0)));
        }
        ended
    }

    fn serve(&mut self, inbox: &mut Inbox, origins: &[Origin]) -> Result<()> {
        let (channels, attempt) = (inbox.inlets.len(), self.wiring.assignment.attempt.number);
        let board = self.wiring.board();
        loop {
            let mut now = Instant::now();
            self.chores(now)?;
            self.follow_markers()?;
            if self.is_drained && !self.wiring.assignment.plan.is_checkpointed() {
                return Ok(());
            }
            let preloads = self.memory.is_wanted(&board) && self.memory.preload(self.wiring)?;
            let (eager, mut idle) = (inbox.is_eager(now), true);
            for (at, inlet) in inbox.inlets.iter_mut().enumerate() {
                let watermark = self.executor.outbox.instance.watermark;
                inlet.is_held =
                    self.is_blocked || !self.alignment.is_open(at, watermark, self.is_full);
                if let Lane::Tuples(input) = inlet.wire.channel.lane
                    && !inlet.is_held
                    && inlet.reader.poll(eager)
                {
                    idle = false;
                    if self.alignment.lanes[at].begun {
                        now = self.pass(inlet, at, &origins[input])?;
                        // A marker alone is no sign that tuples will follow.
                        self.unflushed_since.inspect(|_| inbox.worked_at = now);
                    } else {
                        inlet.skip_to(attempt, &mut self.alignment.lanes[at])?;
                    }
                    inlet.reader.grant(self.throughput.window(channels));
                    self.chores(now)?;
                }
            }
            if idle {
                self.unflushed_since.map(|_| self.executor.call(B::idle)).transpose()?;
                self.settle()?;
                let retry = self.executor.outbox.acks.has_backlog().then_some(now + ACK_RETRY);
                let wait =
                    |due: Timestamp| due.0.saturating_sub(Timestamp::now().0).clamp(0, 1_000_000);
                let alarm = self
                    .executor
                    .next_alarm()
                    .map(|it| now + Duration::from_micros(wait(it) as u64));
                let held = self.holding.map(|_| now + SINK_FLUSH);
                let timers =
                    [self.tick.map(|it| it.1), alarm].into_iter().filter(|_| !self.is_halted());
                let deadline = timers.chain([retry, held, preloads.then_some(now)]).flatten().min();
                board.idle.time(|| inbox.sleep(deadline));
            }
        }
    }

    /// Works on one input until it is empty, gives a marker or has had its time, and returns when that was.
    #[inline(never)]
    fn pass(&mut self, inlet: &mut Inlet, at: usize, origin: &Origin) -> Result<Instant> {
        let Inlet { reader, wire, assembler, .. } = inlet;
        let (board, salt) = (self.executor.outbox.instance.board.clone(), wire.salt());
        let (started, stalled) = (self.pace.begin(), board.stalled.read());
        if let Some(heat) = self.heat.as_mut().filter(|it| it.due <= started) {
            heat.sample(reader, (self.executor.shape, origin), &*self.wiring.link)?;
        }
        let (mut frames, mut others, mut outcome) = (0, 0, Ok(()));
        let mut ahead = (0..LOOKAHEAD).fold(0, |ahead, _| self.prefetch(reader, ahead));
        board.reading.store(wire.slot.number + 1, Relaxed);
        while let Some(frame) = reader.frame(0) {
            ahead = self.prefetch(reader, ahead);
            let (size, cursor) = (frame.size(), reader.cursor());
            outcome = match frame.kind {
                FrameKind::Whole => {
                    self.executor.execute(origin, frame.body, || edge(salt, cursor))
                }
                FrameKind::Fragment => {
                    let executed = self.take_fragment(reader, assembler, origin, salt);
                    executed.map(|executed| others += usize::from(!executed))
                }
                FrameKind::Marker => break,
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
        self.alignment.count(at, frames, self.executor.outbox.instance.watermark);
        if let Some(frame @ Frame { kind: FrameKind::Marker, body }) = reader.frame(0) {
            match Marker::decode(body)? {
                Marker::Begin(_) => self.alignment.lanes[at].overtaken = true,
                Marker::Probe(sent_at) => {
                    reader.advance(frame.size());
                    self.executor.outbox.hear_probe(sent_at);
                }
                marker => {
                    self.alignment.hear(at, marker);
                    if matches!(marker, Marker::End(_)) {
                        reader.end();
                    }
                    reader.advance(frame.size());
                }
            }
        }
        let now = Instant::now();
        if frames > 0 {
            let own = (now - started).saturating_sub(board.stalled.read().saturating_sub(stalled));
            board.execute.record(frames as u64, own);
            self.throughput.record(frames, now - started);
            self.unflushed_since.get_or_insert(started);
        }
        Ok(now)
    }

    /// Fetches the state of the frame at an offset, and returns the next frame's offset.
    #[inline(always)]
    fn prefetch(&self, reader: &Reader, offset: usize) -> usize {
        if self.executor.shape().keyed
            && let Some((size, hash)) = reader.peek(offset)
        {
            self.executor.state.values.prefetch(hash);
            if self.executor.shape.timed {
                self.executor.state.timers[Alarm::EventTime as usize].prefetch(hash);
            }
            return offset + size;
        }
        offset
    }

    /// Takes the next frame, a fragment, and says whether it completed a tuple.
    #[cold]
    fn take_fragment(
        &mut self,
        reader: &Reader,
        assembler: &mut Assembler,
        origin: &Origin,
        salt: u64,
    ) -> Result<bool> {
        let fragment = Fragment::decode(reader.frame(0).expect("a fragment").body)?;
        let Some(message) = assembler.add(&fragment) else { return Ok(false) };
        let mut values = &message[..];
        self.executor.shape().read(&mut values)?;
        self.executor.outbox.instance.board.in_hand.store(xxh3_64(values), Relaxed);
        self.executor.execute(origin, &message, || edge(salt, reader.cursor())).map(|()| true)
    }

    fn is_halted(&self) -> bool {
        self.halted_at > self.executor.outbox.instance.board.committed.load(Relaxed)
    }

    fn chores(&mut self, now: Instant) -> Result<()> {
        self.executor.outbox.instance.check_stop()?;
        self.alignment.stirred |= self.executor.mailbox.deliver(&mut self.executor.outbox)?;
        if self.executor.outbox.instance.board.take(Order::Checkpoint) {
            self.follow_master()?;
        }
        if let Some((period, due)) = self.tick.filter(|&(_, due)| due <= now && !self.is_halted()) {
            self.executor.for_each_state(B::tick)?;
            let (next, now) = (due + period, Instant::now());
            self.tick = Some((period, if next > now { next } else { now + period }));
        }
        if self.executor.next_alarm().is_some() && !self.is_halted() {
            self.executor.fire(true, Timestamp::now())?;
        }
        // A preload that takes too much is given up, and doesn't fail the job.
        if !self.memory.is_wanted(&self.executor.outbox.instance.board) {
            self.weigh(now)?;
        }
        self.executor.outbox.instance.place(String::new)?;
        let outbox = &mut self.executor.outbox;
        outbox.publish();
        outbox.show(now)?;
        match self.publisher {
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
    pub(crate) fn settle(&mut self) -> Result<()> {
        if self.unflushed_since.take().is_some() {
            self.with_publisher(|publisher, instance| publisher.flush(instance))?;
        }
        self.executor.outbox.flush();
        Ok(())
    }
}
