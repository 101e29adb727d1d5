//! What an instance is given when it starts.

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::Arc;

use anyhow::Result;
use ardea_plan::{Channel, Component, InstanceId, Lag, Lane, LogicalPlan, Position};
use ardea_state::{Attempt, Preload, Snapshot};
use ardea_transport::{Arena, Board, Order, Reason, RingSlot, Shared, key};
use serde::{Deserialize, Serialize};

use crate::grouping::Chooser;
use crate::instance::Stopped;

/// One instance's part in a topology.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    /// The topology, without its sources' partitions.
    pub plan: LogicalPlan,
    /// Which instance this is.
    pub instance: InstanceId,
    /// How often it has been started before.
    pub incarnation: u32,
    /// The position of its board in the arena.
    pub board: usize,
    /// The channels that it reads or writes, in the plan's order.
    pub wires: Vec<Wire>,
    /// In a worker of Storm's, all the instances.
    pub neighbours: Vec<InstanceId>,
    /// What it begins with.
    pub attempt: Attempt,
    /// The stage that it waits for, if it isn't to begin yet.
    pub awaits: Option<u64>,
    /// It has only to tell its readers that it has finished.
    pub finished: bool,
    /// Where its checkpoint files are.
    pub folder: OsString,
    /// The bytes of memory that its process may take.
    pub memory: u64,
    /// It has that process to itself.
    pub is_isolated: bool,
}

/// A channel and its ring.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Wire {
    /// The channel.
    pub channel: Channel,
    /// Its ring in this container.
    pub slot: RingSlot,
}

impl Wire {
    /// What makes this channel's edge ids its own.
    pub(crate) fn salt(&self) -> u64 {
        let Channel { from, to, lane } = self.channel;
        let lane = if let Lane::Tuples(input) = lane { input + 1 } else { 0 };
        let parts = [from.component, from.index, to.component, to.index, lane];
        parts.into_iter().fold(0, |salt, part| key::hash_integer(part as u64, salt))
    }
}

/// What an instance tells its stream manager.
#[derive(Debug, Serialize, Deserialize)]
pub enum Word {
    /// Its program has started and loaded its code.
    Begun,
    /// Without checkpoints: from where a successor would read these partitions, by their numbers.
    Positions(Vec<(usize, Position)>),
    /// Its part of a checkpoint. The files are whole, in its folder.
    Snapshot(u64, Box<Snapshot>),
    /// It has sent its last tuple, and waits for a checkpoint.
    Drained,
    /// What it waits for, or that it goes on.
    Blocked(Option<String>),
    /// It waits for a server that is down, for this reason.
    Down(String),
    /// For this stage it has preloaded up to a checkpoint, or stands by with 0, or else it can't.
    Ready(u64, Result<u64, String>),
    /// The key that most of its tuples have, and their percentage, if that is large.
    HotKey(Option<(String, u8)>),
    /// Where a source stands in event time.
    Lag(Lag),
    /// Some tuples that it has emitted, each as its stream and JSON.
    Samples(Vec<(String, String)>),
}

/// An instance's line to its stream manager.
pub trait Link: Send + Sync {
    /// Tells it something. Under at-most-once, positions are recorded when this returns.
    fn tell(&self, word: Word) -> std::io::Result<()>;
    /// Says that an attempt is over, and waits for the next, if there is one.
    fn next_attempt(&self) -> Option<Assignment>;
    /// Asks what there is to preload. The answer may take long.
    fn preload(&self) -> Option<Preload>;
}

/// Builds a custom grouping.
pub type BuildChooser = Arc<dyn Fn() -> Chooser + Send + Sync>;

/// An assignment, with the things that can't be sent in a message.
pub struct Wiring {
    /// The assignment.
    pub assignment: Assignment,
    /// The container's shared memory.
    pub arena: Arena,
    /// Its stream manager.
    pub link: Arc<dyn Link>,
    /// The custom groupings of the topology, by reader and input.
    pub choosers: HashMap<(usize, usize), BuildChooser>,
}

impl Wiring {
    /// Runs one attempt after another, in this thread, until one fails or is the last. Each may leave
    /// an object for the next, unless the master has it closed.
    pub(crate) fn attempts<T>(
        mut self,
        mut run: impl FnMut(&Self, &mut Option<T>) -> Result<()>,
    ) -> Result<()> {
        let (board, mut kept) = (self.board(), None);
        let close = |kept: &mut Option<T>| board.take(Order::Close).then(|| *kept = None);
        loop {
            close(&mut kept);
            self.link.tell(Word::Begun)?;
            match run(&self, &mut kept) {
                Err(error) if error.is::<Stopped>() => {
                    close(&mut kept);
                    self.assignment = self.link.next_attempt().ok_or(error)?;
                }
                ended => return ended,
            }
        }
    }

    /// Waits for its first attempt, unless this is one. Meanwhile it does `work`, which says if there is more.
    pub(crate) fn stand_by(&self, mut work: impl FnMut() -> Result<bool>) -> Result<()> {
        let (Some(stage), board) = (self.assignment.awaits, self.board()) else { return Ok(()) };
        self.link.tell(Word::Ready(stage, Ok(0)))?;
        while !board.has(Order::Stop) {
            board.take(Order::Checkpoint);
            if !work()? {
                board.doorbell.wait(Reason::CONTROL, None, || {
                    board.has(Order::Stop) || board.has(Order::Checkpoint)
                });
            }
        }
        Err(Stopped.into())
    }

    /// The component to run.
    pub fn component(&self) -> &Component {
        &self.assignment.plan.components[self.assignment.instance.component]
    }

    pub(crate) fn board(&self) -> Shared<Board> {
        self.arena.boards()[self.assignment.board].clone()
    }

    /// A number that no other instance or incarnation has.
    pub(crate) fn salt(&self) -> u64 {
        let Assignment { plan, instance, incarnation, .. } = &self.assignment;
        key::hash_integer(plan.ordinal(*instance) as u64, u64::from(*incarnation) + 1)
    }
}
