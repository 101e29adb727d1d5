//! A bolt's state from one attempt to the next, and what it preloads for a change of plan.
//!
//! A preload is a second state, so that no timer or tick sees keys that are still another instance's. It is
//! read on the bolt's own thread, a slice at a time between its other work.

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ardea_state::{Load, Preload, State};
use ardea_transport::{Board, Order};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Fatal;
use crate::record::show_key;
use crate::wiring::{Assignment, Wiring, Word};

const SLICE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Memory<V> {
    /// Between two attempts.
    pub own: Option<State<V>>,
    preloaded: Option<State<V>>,
    /// What is left to read, for a stage and a checkpoint.
    loading: Option<(Load, u64, u64)>,
    asked: Option<Receiver<Option<Preload>>>,
}

/// The MiB that this process takes, if that is near its limit.
pub fn excess(assignment: &Assignment) -> Option<u64> {
    ardea_linux::memory::private_bytes()
        .filter(|&used| used > assignment.memory / 10 * 9)
        .map(|it| it >> 20)
}

impl<V: Default + Serialize + DeserializeOwned> Memory<V> {
    /// The state at an attempt's checkpoint.
    pub fn restore(&mut self, wiring: &Wiring) -> Result<State<V>> {
        let Assignment { plan, attempt, instance, folder, .. } = &wiring.assignment;
        let own = self.own.take().filter(|it| !plan.is_checkpointed() || it.is_saved());
        let (mut state, hashes) = (
            own.unwrap_or_else(|| State::new(wiring.salt())),
            wiring.component().hashes_of(instance.index),
        );
        let mut read = || {
            if let Some(mut more) = self.preloaded.take_if(|it| it.has_any(&hashes)) {
                if let Some((mut load, ..)) = self.loading.take() {
                    while more.load(&mut load, show_key)? {}
                }
                state.absorb(more);
            }
            let mut load = state.begin(
                &hashes,
                (attempt.checkpoint, &attempt.snapshot.state),
                folder.as_ref(),
            )?;
            while state.load(&mut load, show_key)? {}
            Ok(())
        };
        plan.is_checkpointed().then(&mut read).transpose().map_err(Fatal::from_error)?;
        Ok(state)
    }

    #[inline]
    pub fn is_wanted(&self, board: &Board) -> bool {
        self.loading.is_some() || self.asked.is_some() || board.preload.load(SeqCst)
    }

    /// Preloads for a moment, and says whether there is more to do at once.
    pub fn preload(&mut self, wiring: &Wiring) -> Result<bool> {
        let board = wiring.board();
        if self.loading.is_none() && self.asked.is_none() && board.preload.swap(false, SeqCst) {
            let ((answer, asked), link, board) =
                (mpsc::channel(), wiring.link.clone(), board.clone());
            std::thread::Builder::new().spawn(move || {
                answer.send(link.preload()).map(|()| board.give(Order::Checkpoint))
            })?;
            self.asked = Some(asked);
        }
        if let Some(preload) = self.asked.as_ref().and_then(|it| it.try_recv().ok()) {
            self.asked = None;
            self.begin(preload, wiring.assignment.folder.as_ref(), wiring.salt());
        }
        if let Some(((load, stage, checkpoint), state)) =
            self.loading.as_mut().zip(self.preloaded.as_mut())
        {
            let (until, stage) = (Instant::now() + SLICE, *stage);
            let outcome = match read_until(until, state, load, &wiring.assignment) {
                Ok(true) => return Ok(true),
                Ok(false) => Ok(*checkpoint),
                Err(error) => Err(format!("{error:#}")),
            };
            self.loading = None;
            self.preloaded.take_if(|_| outcome.is_err());
            wiring.link.tell(Word::Ready(stage, outcome))?;
        }
        Ok(self.asked.is_none() && board.preload.load(SeqCst))
    }

    fn begin(&mut self, preload: Option<Preload>, folder: &Path, salt: u64) {
        let Some(Preload { stage, hashes, checkpoint, files }) = preload else {
            self.preloaded = None;
            return;
        };
        // A file that is gone has been replaced in a later checkpoint, of which the master will tell.
        let state = self.preloaded.get_or_insert_with(|| State::new(!salt));
        self.loading = state
            .begin(&hashes, (checkpoint, &files), folder)
            .ok()
            .map(|it| (it, stage, checkpoint));
    }
}

fn read_until<V: Default + Serialize + DeserializeOwned>(
    until: Instant,
    state: &mut State<V>,
    load: &mut Load,
    assignment: &Assignment,
) -> Result<bool> {
    let mut has_more = true;
    while has_more && Instant::now() < until {
        has_more = state.load(load, show_key)?;
    }
    let limit = assignment.memory >> 20;
    ensure!(
        excess(assignment).is_none(),
        "its state would take more than its limit of {limit} MiB; raise its `memory`"
    );
    Ok(has_more)
}
