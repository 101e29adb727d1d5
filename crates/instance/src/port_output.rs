//! What a port sends: parcels and acks. It never waits, and keeps what its rings can't take.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use ardea_plan::Lane;
use ardea_transport::{Encoder, Fragment, FrameKind, MAX_TUPLE, Reason, Writer};

use crate::Instance;
use crate::acks::{Acks, RENEW};
use crate::trees::Trees;
use crate::wiring::{Assignment, Wiring};

/// What a host has done since it last said.
pub struct Tally {
    /// Tuples executed.
    pub received: u64,
    /// Tuples emitted.
    pub emitted: u64,
    /// Tuples that a bolt failed.
    pub failed: u64,
    /// Errors that its code reported.
    pub errors: u64,
    /// The sum of the times that acked tuples took.
    pub complete_ms: u64,
}

struct Outlet {
    writer: Writer,
    backlog: VecDeque<(FrameKind, Vec<u8>)>,
}

fn offer(writer: &mut Writer, kind: FrameKind, body: &[u8]) -> bool {
    let fill = |room: &mut [u8]| {
        room[..body.len()].copy_from_slice(body);
        body.len()
    };
    let is_sent = writer.renew(body.len()) && writer.try_send(kind, fill).is_ok();
    writer.flush();
    is_sent
}

pub struct Output {
    instance: Instance,
    outlets: Vec<Outlet>,
    /// The outlets that have a backlog.
    behind: Vec<usize>,
    /// A parcel has had to wait.
    pub has_blocked: bool,
    acks: Acks,
    /// A spout's trees, each with the number that its host knows it by.
    pub trees: Option<Trees<u32>>,
    /// For each that has ended: twice that number, plus 1 if it failed, and then the root for its next tuple.
    pub settled: Vec<i64>,
    /// How many have begun and not ended.
    pub open: i64,
}

impl Output {
    pub fn new(wiring: &Wiring) -> Result<Self> {
        let Assignment { plan, instance, incarnation, attempt, wires, .. } = &wiring.assignment;
        let (mut outlets, mut acks) = (Vec::new(), Acks::default());
        for wire in wires.iter().filter(|it| it.channel.from == *instance) {
            let writer = wiring.arena.writer(wire.slot)?;
            match wire.channel.lane {
                Lane::Acks => acks.connect(plan.ordinal(wire.channel.to), writer),
                Lane::Tuples(_) => outlets.push(Outlet { writer, backlog: VecDeque::new() }),
            }
        }
        let trees = || Trees::new(plan.ordinal(*instance), *incarnation, attempt.number);
        let (trees, (behind, settled, open)) =
            (wiring.component().kind.is_spout().then(trees), Default::default());
        Ok(Self {
            instance: Instance::new(wiring)?,
            outlets,
            behind,
            has_blocked: false,
            acks,
            trees,
            settled,
            open,
        })
    }

    /// Returns the parcels that the reader allows in flight, as a negative number if this one has to wait.
    pub fn send(&mut self, outlet: usize, parcel: &[u8]) -> Result<i32> {
        ensure!(
            parcel.len() <= MAX_TUPLE,
            "a tuple is larger than the limit of {} MiB",
            MAX_TUPLE >> 20
        );
        let Outlet { writer, backlog } = &mut self.outlets[outlet];
        let (window, was_behind) = (writer.window() as i32, !backlog.is_empty());
        if parcel.len() > writer.max_body() {
            backlog.extend(Fragment::cut(parcel, writer.max_body()).map(|it| {
                let mut body = Vec::new();
                Encoder::append(&mut body, |encoder| it.encode(encoder));
                (FrameKind::Fragment, body)
            }));
        } else if was_behind || !offer(writer, FrameKind::Whole, parcel) {
            backlog.push_back((FrameKind::Whole, parcel.to_vec()));
        } else {
            return Ok(window);
        }
        self.behind.extend((!was_behind).then_some(outlet));
        self.has_blocked = true;
        Ok(-window)
    }

    /// Sends what the rings now take, and says whether parcels are left.
    pub fn is_blocked(&mut self) -> bool {
        if self.behind.is_empty() {
            return false;
        }
        self.behind.retain(|&at| {
            let Outlet { writer, backlog } = &mut self.outlets[at];
            while backlog.pop_front_if(|(kind, body)| offer(writer, *kind, body)).is_some() {}
            !backlog.is_empty()
        });
        // Another thread may have used the credit for which the executor's waits.
        self.behind.is_empty().then(|| self.instance.board.doorbell.ring(Reason::CREDIT));
        !self.behind.is_empty()
    }

    /// Takes roots and edges: the trees that a spout has begun, or a bolt's acks. It says whether anything is left to send.
    pub fn flush(
        &mut self,
        tally: &Tally,
        entries: impl Iterator<Item = (u64, u64)>,
    ) -> Result<bool> {
        // A tuple that was kept in a store may have a root that isn't Ardea's.
        for (root, edges) in entries.filter(|it| it.0 >> 48 > 0) {
            match (&mut self.trees, edges) {
                (Some(trees), _) => {
                    trees.renew(root);
                    self.open += 1;
                    self.apply(root, root ^ edges);
                }
                (None, 0) => self.acks.fail(root),
                (None, RENEW) => self.acks.renew(root),
                (None, _) => self.acks.add(root, edges),
            }
        }
        self.acks.send();
        let board = &self.instance.board;
        board.received.fetch_add(tally.received, Relaxed);
        board.emitted.fetch_add(tally.emitted, Relaxed);
        board.failed.fetch_add(tally.failed, Relaxed);
        for (name, amount) in [("errors", tally.errors), ("complete_ms_sum", tally.complete_ms)] {
            (amount > 0).then(|| self.instance.count(name, amount)).transpose()?;
        }
        Ok(self.is_blocked() || self.acks.has_backlog())
    }

    pub fn apply(&mut self, root: u64, edges: u64) {
        let Some(trees) = &mut self.trees else { return };
        if edges == RENEW {
            trees.renew(root);
        } else if let Some(number) = trees.apply(root, edges) {
            self.settle(number, edges == 0);
        }
    }

    /// Fails the trees that have seen more than this many sweeps.
    pub fn sweep(&mut self, allowed: u32) {
        let expired = self.trees.as_mut().map(|it| it.sweep(allowed.into()));
        expired.into_iter().flatten().for_each(|it| self.settle(it, true));
    }

    fn settle(&mut self, number: u32, has_failed: bool) {
        let (Some(trees), board) = (&mut self.trees, &self.instance.board) else { return };
        self.settled
            .extend([i64::from(number) << 1 | i64::from(has_failed), trees.reserve(number) as i64]);
        self.open -= 1;
        // Only this instance writes them, under its lock.
        let count = if has_failed { &board.failed } else { &board.acked };
        count.store(count.load(Relaxed) + 1, Relaxed);
    }
}
