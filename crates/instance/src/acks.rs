//! A bolt's acks on their way to the spouts.
//!
//! An entry is a root and the XOR of some of its tree's edges, or 0 to fail the tree. Tuples of one
//! tree tend to arrive together, so each run of them is folded into one entry. A bolt never waits
//! for a spout, which may be waiting for it: what a ring can't take stays here.

use std::collections::VecDeque;
use std::hint::select_unpredictable;

use ardea_transport::{FrameKind, Writer};

use crate::inbox::{Inbox, Inlet};
use crate::trees::spout_of;

/// The bytes of an entry.
const ENTRY: usize = 16;
/// Frames of acks are limited only by their ring.
const WINDOW: u32 = 1 << 20;
const FOLDED: usize = 256;
/// In place of an entry's edges.
pub const RENEW: u64 = u64::MAX;

struct Lane {
    writer: Writer,
    backlog: VecDeque<[u8; ENTRY]>,
}

pub struct Acks {
    /// The run so far.
    root: u64,
    edges: u64,
    /// The runs before it.
    folded: Box<[(u64, u64); FOLDED]>,
    len: usize,
    /// By the spout instance's ordinal.
    lanes: Vec<Option<Lane>>,
}

impl Default for Acks {
    fn default() -> Self {
        Self { root: 0, edges: 0, folded: Box::new([(0, 0); FOLDED]), len: 0, lanes: Vec::new() }
    }
}

impl Acks {
    pub fn connect(&mut self, spout: usize, writer: Writer) {
        self.lanes.resize_with(self.lanes.len().max(spout + 1), || None);
        self.lanes[spout] = Some(Lane { writer, backlog: VecDeque::new() });
    }

    /// Toggles edges in a tree. No processor can guess where a run ends, so this has no branch on it.
    #[inline(always)]
    pub fn add(&mut self, root: u64, edges: u64) {
        let same = root == self.root;
        self.folded[self.len % FOLDED] = (self.root, self.edges);
        self.len += usize::from(!same);
        (self.root, self.edges) = (root, select_unpredictable(same, self.edges, 0) ^ edges);
        if self.len == FOLDED {
            self.sort();
        }
    }

    /// Fails a tree, ahead of any later entry that would complete it.
    pub fn fail(&mut self, root: u64) {
        self.queue(root, 0);
    }

    /// Has a tree's time start again. Only a port's spout understands that.
    pub fn renew(&mut self, root: u64) {
        self.queue(root, RENEW);
    }

    fn sort(&mut self) {
        for at in 0..std::mem::take(&mut self.len) {
            if let (root, edges @ 1..) = self.folded[at] {
                self.queue(root, edges);
            }
        }
    }

    #[inline]
    fn queue(&mut self, root: u64, edges: u64) {
        // A ticket from before a change of plan may be of a spout that is gone.
        if let Some(Some(lane)) = self.lanes.get_mut(spout_of(root)) {
            lane.backlog.push_back((u128::from(root) | u128::from(edges) << 64).to_le_bytes());
        }
    }

    /// Sends as much as the rings take.
    pub fn send(&mut self) {
        if self.lanes.is_empty() {
            return;
        }
        self.add(0, 0);
        self.sort();
        for Lane { writer, backlog } in self.lanes.iter_mut().flatten() {
            let mut sent = 0;
            let (parts, most) = (<[_; 2]>::from(backlog.as_slices()), writer.max_body() / ENTRY);
            for entries in parts.into_iter().flat_map(|part| part.chunks(most)) {
                let bytes = entries.as_flattened();
                if !writer.renew(bytes.len()) {
                    break;
                }
                let written = writer.try_send(FrameKind::Whole, |room| {
                    room[..bytes.len()].copy_from_slice(bytes);
                    bytes.len()
                });
                sent += written.map_or(0, |_| entries.len());
            }
            backlog.drain(..sent);
            writer.flush();
        }
    }

    /// Whether some entries are waiting for room in a ring.
    pub fn has_backlog(&self) -> bool {
        self.lanes.iter().flatten().any(|lane| !lane.backlog.is_empty())
    }
}

/// A spout's end. It empties its rings even while it is blocked in an emit, or the acks would pile
/// up in the bolts.
pub struct Returns {
    pub inbox: Inbox,
    /// Roots and edges that are yet to be applied.
    pub arrived: Vec<(u64, u64)>,
}

impl Returns {
    pub fn collect(&mut self) {
        for Inlet { reader, .. } in &mut self.inbox.inlets {
            if !reader.poll(true) {
                continue;
            }
            while let Some(frame) = reader.frame(0) {
                let entries = frame.body.as_chunks().0.iter().map(|&it| u128::from_le_bytes(it));
                self.arrived.extend(entries.map(|entry| (entry as u64, (entry >> 64) as u64)));
                reader.advance(frame.size());
            }
            reader.grant(WINDOW);
        }
    }
}
