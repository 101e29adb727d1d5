//! Everything that an instance sends: tuples, acks and markers.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use anyhow::Result;
use ardea_plan::{Guarantee, Lane, key_owner};
use ardea_transport::{Encoder, Fragment, FrameKind, MAX_TUPLE, Order, Reason, Writer};

use crate::acks::{Acks, Returns};
use crate::envelope::{Envelope, Roots, Shape, edge};
use crate::grouping::Route;
use crate::inbox::Inbox;
use crate::marker::Marker;
use crate::tuple::{Emit, Origin};
use crate::watch::Watch;
use crate::wiring::{Assignment, Link, Wire, Wiring, Word};
use crate::{Fatal, Instance, Timestamp};

/// With this much room in a batch, a small tuple's fields need no checks of their own.
const AMPLE: usize = 64;

#[repr(align(128))]
pub struct Outlet {
    pub writer: Writer,
    salt: u64,
}

pub struct Outbox {
    pub instance: Instance,
    pub guarantee: Guarantee,
    pub acks: Acks,
    pub returns: Returns,
    /// For each stream, its readers.
    pub routes: Vec<Vec<Route>>,
    pub outlets: Vec<Outlet>,
    pub watch: Watch,
    chosen: Vec<usize>,
    emitted: u64,
    /// How many of those are on the board.
    published: u64,
    pub link: Arc<dyn Link>,
    /// The last watermark that it sent and whether it was idle, if its tuples have event time.
    watermark: Option<(Timestamp, bool)>,
}

impl Outbox {
    pub fn new(wiring: &Wiring) -> Result<Self> {
        let mut routes: Vec<_> = wiring.component().streams.iter().map(|_| Vec::new()).collect();
        let (mut outlets, mut acks) = (Vec::new(), Acks::default());
        let Assignment { plan, instance, wires, .. } = &wiring.assignment;
        let reader =
            |wire: &Wire| (wire.channel.from, wire.channel.to.component, wire.channel.lane);
        let bundles = wires.chunk_by(|one, other| reader(one) == reader(other));
        for wires in bundles.filter(|wires| wires[0].channel.from == *instance) {
            let (_, to, Lane::Tuples(position)) = reader(&wires[0]) else {
                for wire in wires {
                    acks.connect(plan.ordinal(wire.channel.to), wiring.arena.writer(wire.slot)?);
                }
                continue;
            };
            let input = &plan.components[to].inputs[position];
            let (_, stream) = plan.origin(input).expect("a valid plan");
            let (origin, chooser) = (
                Origin::of_input(plan, input),
                wiring.choosers.get(&(to, position)).map(|build| build()),
            );
            routes[stream].push(Route::new(plan, (input, origin), wires, outlets.len(), chooser)?);
            for wire in wires {
                outlets.push(Outlet { writer: wiring.arena.writer(wire.slot)?, salt: wire.salt() });
            }
        }
        let watermark = plan.is_timed(instance.component).then_some((Timestamp::MIN, false));
        let (instance, guarantee) = (Instance::new(wiring)?, plan.guarantee());
        let returns = Returns { inbox: Inbox::new(wiring, true)?, arrived: Vec::new() };
        let mut this = Self {
            instance,
            guarantee,
            acks,
            returns,
            routes,
            outlets,
            watch: Watch::new(wiring.component()),
            chosen: Vec::new(),
            emitted: 0,
            published: 0,
            link: wiring.link.clone(),
            watermark,
        };
        if plan.is_checkpointed() {
            this.mark(Marker::Begin(wiring.assignment.attempt.number))?;
        }
        Ok(this)
    }

    /// Sends a tuple to its stream's readers, and returns the XOR of the new edges.
    #[inline(always)]
    pub fn emit(&mut self, tuple: impl Emit, roots: &Roots<&[u8]>) -> Result<u64> {
        // The tuple moves into each rare path, so that the common one can keep it in registers.
        if let Some([route]) = self.routes.get_mut(tuple.stream()).map(Vec::as_mut_slice)
            && let Some(root) = roots.single()
            && let Some((index, hash)) = route.pick(&tuple)
        {
            self.emitted += 1;
            let (shape, outlet) = (route.shape, route.first + index);
            let envelope = Envelope { hash, time: self.instance.time, roots: Roots::one(root) };
            return match self.try_send(outlet, shape, envelope, &tuple) {
                Some(edge) => Ok(edge),
                None => self.send_waiting(outlet, shape, hash, roots, &{ tuple }),
            };
        }
        std::hint::cold_path();
        self.emit_any(&{ tuple }, *roots, None)
    }

    /// As [`emit`](Self::emit) for the tuple of each item, on the first stream, whose route is found once.
    #[inline(always)]
    pub fn emit_each<I, T: Emit>(
        &mut self,
        mut items: impl Iterator<Item = I>,
        make: impl Fn(I) -> T,
        roots: &Roots<&[u8]>,
    ) -> Result<u64> {
        if let Some([route]) = self.routes.first_mut().map(Vec::as_mut_slice)
            && let Shape { keyed: true, tracked: false, timed: false } = route.shape
            && let Some((position, instances)) = route.by_field()
        {
            let (first, shape) = (route.first, Shape { keyed: true, tracked: false, timed: false });
            for item in items {
                let tuple = make(item);
                let hash = tuple.hash_field(position, 0);
                let outlet = first + key_owner(hash, instances);
                self.emitted += 1;
                let envelope = Envelope { hash, time: Timestamp::MIN, roots: Roots::NONE };
                if self.try_send(outlet, shape, envelope, &tuple).is_none() {
                    self.send_waiting(outlet, shape, hash, roots, &{ tuple })?;
                }
            }
            return Ok(0);
        }
        items.try_fold(0, |edges, it| Ok(edges ^ self.emit(make(it), roots)?))
    }

    /// As [`emit`](Self::emit), for any number of readers and any grouping.
    #[inline(never)]
    pub fn emit_any(
        &mut self,
        tuple: &dyn Emit,
        roots: Roots<&[u8]>,
        direct: Option<usize>,
    ) -> Result<u64> {
        let (stream, mut edges) = (tuple.stream(), 0);
        self.emitted += 1;
        for reader in 0..self.routes.get(stream).map_or(0, Vec::len) {
            self.chosen.clear();
            let route = &mut self.routes[stream][reader];
            let hash = route.choose(tuple, direct, &mut self.chosen)?;
            let (shape, first) = (route.shape, route.first);
            for at in 0..self.chosen.len() {
                let outlet = first + self.chosen[at];
                edges ^= match self.try_send(
                    outlet,
                    shape,
                    Envelope { hash, time: self.instance.time, roots },
                    tuple,
                ) {
                    Some(edge) => edge,
                    None => self.send_waiting(outlet, shape, hash, &roots, tuple)?,
                };
            }
        }
        Ok(edges)
    }

    /// Adds a tuple to the current batch if that has room, and returns its edge.
    #[inline(always)]
    fn try_send(
        &mut self,
        outlet: usize,
        shape: Shape,
        envelope: Envelope<'_>,
        tuple: &(impl Emit + ?Sized),
    ) -> Option<u64> {
        let Outlet { writer, salt } = &mut self.outlets[outlet];
        let sent = writer.try_send(
            FrameKind::Whole,
            #[inline(always)]
            |room| {
                if room.len() < AMPLE {
                    return AMPLE;
                }
                Encoder::fill(
                    room,
                    #[inline(always)]
                    |encoder| {
                        shape.write(envelope, encoder);
                        tuple.encode(encoder);
                    },
                )
            },
        );
        sent.ok().map(|cursor| if shape.tracked { edge(*salt, cursor) } else { 0 })
    }

    /// Sends a tuple of any size, when there is credit for it, and returns its edge.
    #[cold]
    fn send_waiting(
        &mut self,
        outlet: usize,
        shape: Shape,
        hash: u64,
        &roots: &Roots<&[u8]>,
        tuple: &dyn Emit,
    ) -> Result<u64> {
        let time = self.instance.time;
        let encode = |encoder: &mut Encoder<'_>| {
            shape.write(Envelope { hash, time, roots }, encoder);
            tuple.encode(encoder);
        };
        let (len, max_body) =
            (Encoder::fill(&mut [], encode), self.outlets[outlet].writer.max_body());
        let cursor = if len <= max_body {
            self.send_frame(outlet, FrameKind::Whole, &encode)?
        } else if len <= MAX_TUPLE {
            let mut message = vec![0; len];
            Encoder::fill(&mut message, encode);
            Fragment::cut(&message, max_body).try_fold(0, |_, fragment| {
                self.send_frame(outlet, FrameKind::Fragment, &|encoder| fragment.encode(encoder))
            })?
        } else {
            return Err(Fatal::error(format!(
                "a tuple takes {len} bytes and the limit is {} MiB; emit it in smaller parts",
                MAX_TUPLE >> 20
            )));
        };
        Ok(if shape.tracked { edge(self.outlets[outlet].salt, cursor) } else { 0 })
    }

    fn send_frame(
        &mut self,
        outlet: usize,
        kind: FrameKind,
        encode: &dyn Fn(&mut Encoder<'_>),
    ) -> Result<u64> {
        loop {
            match self.outlets[outlet].writer.try_send(kind, |room| Encoder::fill(room, encode)) {
                Ok(cursor) => return Ok(cursor),
                Err(len) => self.wait_until(outlet, |writer| writer.renew(len))?,
            }
        }
    }

    /// Blocks until `attempt` succeeds. Nothing that others may be waiting for is held back.
    fn wait_until(&mut self, outlet: usize, attempt: impl Fn(&mut Writer) -> bool) -> Result<()> {
        self.instance.check_stop()?;
        let mut done = attempt(&mut self.outlets[outlet].writer);
        while !done {
            self.flush();
            let (board, writer) = (&self.instance.board, &mut self.outlets[outlet].writer);
            let wanted = Reason::CREDIT | Reason::CONTROL;
            let is_acked = !self.returns.inbox.inlets.is_empty();
            let ready = || {
                self.returns.collect();
                done = attempt(writer);
                done || board.has(Order::Stop)
            };
            let wanted = if is_acked { wanted | Reason::FULL } else { wanted };
            board.stalled.time(|| board.doorbell.wait(wanted, None, ready));
            done = done || attempt(writer);
            self.instance.check_stop()?;
        }
        Ok(())
    }

    /// Fails the trees of a tuple.
    pub fn fail(&mut self, roots: Roots<&[u8]>) -> Result<()> {
        self.instance.board.failed.fetch_add(1, Relaxed);
        roots.for_each(|root| self.acks.fail(root));
        match self.guarantee {
            // A bolt that unwinds for a rewind drops its tickets.
            Guarantee::ExactlyOnce => {
                self.instance.check_stop()?;
                anyhow::bail!("a tuple was failed, or its ticket dropped")
            }
            _ => Ok(()),
        }
    }

    /// The number of instances of a component that reads from this one.
    pub fn instances_of(&self, reader: &str) -> Result<usize> {
        let mut readers = self.routes.iter().flatten().map(Route::reader);
        let found = readers.find(|(name, _)| *name == reader).map(|(_, instances)| instances);
        found.ok_or_else(|| Fatal::error(format!("`{reader}` doesn't read from this component")))
    }

    /// Hands everything to its readers.
    pub fn flush(&mut self) {
        self.publish();
        self.outlets.iter_mut().for_each(|outlet| outlet.writer.flush());
        self.acks.send();
    }

    /// Brings the board's count up to date.
    pub fn publish(&mut self) {
        let new = self.emitted - std::mem::replace(&mut self.published, self.emitted);
        self.instance.board.emitted.fetch_add(new, Relaxed);
    }

    /// How many tuples it has emitted.
    #[inline(always)]
    pub fn sent(&self) -> u64 {
        self.emitted
    }

    /// Whether an earlier incarnation ran the component to its end.
    pub fn is_finished(&self) -> bool {
        self.instance.board.finished.load(SeqCst)
    }

    fn mark(&mut self, marker: Marker) -> Result<()> {
        let body = marker.encode();
        (0..self.outlets.len())
            .try_for_each(|it| self.wait_until(it, |writer| writer.try_mark(&body)))
    }

    pub fn sent_watermark(&self) -> Timestamp {
        self.watermark.map_or(Timestamp::MIN, |it| it.0)
    }

    /// Passes a watermark on, if it is news.
    pub fn send_watermark(&mut self, time: Timestamp, idle: bool) -> Result<()> {
        let time = time.max(self.sent_watermark());
        if self.watermark.is_none_or(|it| it == (time, idle)) {
            return Ok(());
        }
        self.watermark = Some((time, idle));
        self.mark(if idle { Marker::Idle(time) } else { Marker::Watermark(time) })
    }

    pub fn send_barrier(&mut self, checkpoint: u64) -> Result<()> {
        self.publish();
        self.mark(Marker::Barrier(checkpoint))
    }

    /// Tells every reader that no more tuples will come. Telling them twice does no harm.
    pub fn end(&mut self, newest: Timestamp) -> Result<()> {
        self.flush();
        self.watermark = None;
        if self.guarantee == Guarantee::ExactlyOnce {
            self.mark(Marker::End(newest))?;
            return Ok(self.link.tell(Word::Drained)?);
        }
        self.instance.board.finished.store(true, SeqCst);
        self.mark(Marker::End(newest))
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.publish();
    }
}
