//! The rings that an instance reads, and how it waits for them.

use std::io;
use std::time::{Duration, Instant};

use ardea_plan::Grouping::{Global, LocalOrShuffle};
use ardea_plan::{Lane, LogicalPlan};
use ardea_transport::{
    Arena, Assembler, Board, Fragment, FrameKind, Malformed, Reader, Reason, Shared,
};

use crate::envelope::Shape;
use crate::marker::Marker;
use crate::tuple::Origin;
use crate::wiring::{Wire, Wiring};
use crate::{Record, alignment};

/// The longest that a tuple waits in an open batch.
const DOZE: Duration = Duration::from_millis(2);
/// For this long after its last work, an instance expects more and dozes. Its writers then make no
/// system call to open a batch.
const EXPECTANT: Duration = Duration::from_millis(20);

pub struct Inlet {
    pub reader: Reader,
    pub wire: Wire,
    pub assembler: Assembler,
    /// It isn't to be read just now.
    pub is_held: bool,
}

impl Inlet {
    /// Drops what earlier attempts have left, up to the start of this one or of a later one.
    pub fn skip_to(&mut self, attempt: u64, lane: &mut alignment::Lane) -> Result<(), Malformed> {
        while let Some(frame) = self.reader.frame(0).filter(|_| !lane.begun) {
            if frame.kind == FrameKind::Marker
                && let Marker::Begin(number) = Marker::decode(frame.body)?
            {
                (lane.begun, lane.overtaken) = (number >= attempt, number > attempt);
            }
            if !lane.overtaken {
                self.reader.advance(frame.size());
            }
        }
        Ok(())
    }
}

pub struct Inbox {
    pub inlets: Vec<Inlet>,
    board: Shared<Board>,
    pub worked_at: Instant,
    looked_at: Instant,
}

impl Inbox {
    /// The rings that bring it acks, or else those that bring it tuples.
    pub fn new(wiring: &Wiring, acks: bool) -> io::Result<Self> {
        let wires =
            wiring.assignment.wires.iter().filter(|it| (it.channel.lane == Lane::Acks) == acks);
        let inlets = wires.filter(|it| it.channel.to == wiring.assignment.instance).map(|&wire| {
            let reader = wiring.arena.reader(wire.slot)?;
            Ok(Inlet { reader, wire, assembler: Assembler::default(), is_held: false })
        });
        let (inlets, now) = (inlets.collect::<io::Result<_>>()?, Instant::now());
        Ok(Self { inlets, board: wiring.board(), worked_at: now, looked_at: now })
    }

    /// Whether it is time to look into open batches too.
    pub fn is_eager(&mut self, now: Instant) -> bool {
        let eager = now - self.looked_at >= DOZE;
        if eager {
            self.looked_at = now;
        }
        eager
    }

    /// How its inputs stand at the start. One with neither event time nor an end would hold the
    /// watermark for ever, so it is idle.
    pub fn lanes(&self, plan: &LogicalPlan) -> Vec<alignment::Lane> {
        let (checkpointed, mut lanes) = (plan.is_checkpointed(), Vec::new());
        for inlets in self.inlets.chunk_by(|one, other| {
            one.wire.channel.from.component == other.wire.channel.from.component
        }) {
            let from = inlets[0].wire.channel.from.component;
            let idle = !plan.is_timed(from) && !plan.is_bounded(from);
            let inputs = &plan.components[from].inputs;
            let hears_all = !inputs.is_empty()
                && inputs.iter().all(|it| !matches!(it.grouping, LocalOrShuffle | Global));
            for (at, inlet) in inlets.iter().enumerate() {
                let ended = !checkpointed && inlet.reader.has_ended();
                let mut lane = alignment::Lane::new(!checkpointed, ended, idle);
                lane.is_twin = hears_all && at > 0;
                lanes.push(lane);
            }
        }
        lanes
    }

    /// Sleeps until there may be something to read or an order, or until the deadline.
    pub fn sleep(&mut self, deadline: Option<Instant>) {
        let now = Instant::now();
        let dozing = now - self.worked_at < EXPECTANT
            || self.inlets.iter().any(|it| !it.is_held && it.reader.is_open());
        let wanted = Reason::BATCH | Reason::CONTROL;
        let wanted = if dozing { wanted } else { wanted | Reason::OPENED };
        let left = deadline.map(|deadline| deadline.saturating_duration_since(now));
        let timeout = left.into_iter().chain(dozing.then_some(DOZE)).min();
        self.board.doorbell.wait(wanted, timeout, || {
            let ready = |Inlet { reader, .. }: &mut Inlet| {
                (!dozing && reader.is_open()) || reader.poll(!dozing)
            };
            timeout == Some(Duration::ZERO)
                || self.board.has_orders()
                || self.inlets.iter_mut().filter(|it| !it.is_held).any(ready)
        });
    }
}

/// Takes the tuple that a dead instance was working on out of its ring. It returns the hash of its
/// values, and words for it.
pub fn take_tuple_in_hand(
    plan: &LogicalPlan,
    arena: &Arena,
    wire: Wire,
    board: &Board,
) -> Option<(u64, String)> {
    let Lane::Tuples(position) = wire.channel.lane else { return None };
    let mut reader = arena.reader(wire.slot).ok()?;
    reader.poll(true);
    let frame = reader.frame(0).filter(|frame| frame.kind != FrameKind::Marker)?;
    let component = &plan.components[wire.channel.to.component];
    let origin = &Origin::of_input(plan, &component.inputs[position]);
    let start = match frame.kind {
        FrameKind::Fragment => {
            Fragment::decode(frame.body).ok().filter(|it| it.offset == 0).map(|it| it.bytes)
        }
        _ => Some(frame.body),
    };
    let description = start.and_then(|mut values| {
        Shape::of(plan, wire.channel.to.component).read(&mut values).ok()?;
        let hash = match frame.kind {
            FrameKind::Fragment => board.in_hand.load(std::sync::atomic::Ordering::Relaxed),
            _ => xxhash_rust::xxh3::xxh3_64(values),
        };
        Some((
            hash,
            format!("{} from {}", Record { origin, values }, plan.label(wire.channel.from)),
        ))
    });
    reader.advance(frame.size());
    description
}
