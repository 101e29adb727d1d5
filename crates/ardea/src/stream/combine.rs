//! Sums up items before they change instance, so that a key crosses once and not once for each item.

use std::sync::Arc;

use anyhow::Result;
use ardea_instance::encoding::EncodeKey;
use ardea_instance::{Output, Timestamp};
use ardea_operators::{Grid, Span};
use ardea_state::Table;
use serde::Serialize;

use super::StreamKey;
use super::steps::{On, Pair, Step, encode_into};

/// How many items wait while their sums are fetched from memory.
const WAITING: usize = 16;
/// With this many sums or panes, all are sent on.
const MAX_SUMS: usize = 1 << 20;
const MAX_PANES: usize = 127;

struct Waiting<T> {
    item: Option<T>,
    hash: u64,
    /// Its key and then the number of its pane, and room for a longer one.
    key: Vec<u8>,
    len: usize,
}

impl<T> Waiting<T> {
    #[inline(always)]
    fn set_key(&mut self, key: &impl EncodeKey, pane: Option<u8>) {
        self.len = encode_into(
            &mut self.key,
            #[inline(always)]
            |encoder| {
                key.encode_key(encoder);
                pane.into_iter().for_each(|it| encoder.array_of([it]));
            },
        );
    }
}

pub struct Combiner<T, K, A, Key, Add> {
    stream: usize,
    key: Arc<Key>,
    add: Arc<Add>,
    /// The first key to come, with its hash and its pane, is likely to be a frequent one. Its sum is kept at hand.
    first: Option<(u64, K, Option<u8>, A)>,
    sums: Table<A>,
    waiting: [Waiting<T>; WAITING],
    next: usize,
    grid: Option<Grid>,
    /// Those that have sums, by their numbers.
    panes: Vec<Span>,
}

impl<T, K: StreamKey, A: Default + Serialize, Key, Add: Fn(&mut A, T)> Combiner<T, K, A, Key, Add> {
    pub fn new(stream: usize, key: Arc<Key>, add: Arc<Add>, grid: Option<Grid>) -> Self {
        let waiting =
            std::array::from_fn(|_| Waiting { item: None, hash: 0, key: vec![0; 64], len: 0 });
        let sums = Table::new(Timestamp::now().micros() as u64);
        Self { stream, key, add, first: None, sums, waiting, next: 0, grid, panes: Vec::new() }
    }

    #[inline(always)]
    fn settle(&mut self, at: usize) {
        let Waiting { item, hash, key, len } = &mut self.waiting[at % WAITING];
        if let Some(item) = item.take() {
            (self.add)(self.sums.entry(*hash, &key[..*len]), item);
        }
    }

    #[inline(never)]
    fn send(&mut self, output: &mut Output) -> Result<()> {
        (self.next..self.next + WAITING).for_each(|at| self.settle(at));
        if let Some((hash, key, pane, sum)) = self.first.take() {
            let slot = &mut self.waiting[0];
            slot.set_key(&key, pane);
            *self.sums.entry(hash, &slot.key[..slot.len]) = sum;
        }
        let (time, panes) = (output.time(), std::mem::take(&mut self.panes));
        self.sums.drain(|key, sum| {
            let (key, pane) = key.split_at(key.len() - usize::from(!panes.is_empty()));
            // No window that holds a pane can close before the pane's last moment.
            let last = pane
                .first()
                .map(|&it| Timestamp::from_micros(panes[usize::from(it)].end.micros() - 1));
            output.set_time(last.unwrap_or(Timestamp::MIN));
            output.emit(On(self.stream, Pair(key, &sum)))
        })?;
        output.set_time(time);
        Ok(())
    }

    #[inline(always)]
    fn pane(&mut self, output: &mut Output) -> Result<Option<u8>> {
        let (Some(grid), time) = (&self.grid, output.time()) else { return Ok(None) };
        if let Some(at) = self.panes.iter().rposition(|it| it.start <= time && time < it.end) {
            return Ok(Some(at as u8));
        }
        anyhow::ensure!(time > Timestamp::MIN, "an item with no event time has come to a window");
        let pane = grid.pane(time);
        if self.panes.len() == MAX_PANES {
            self.send(output)?;
        }
        self.panes.push(pane);
        Ok(Some(self.panes.len() as u8 - 1))
    }
}

impl<T, K: StreamKey, A: Default + Serialize, Key: Fn(&T) -> K, Add: Fn(&mut A, T)> Step<T>
    for Combiner<T, K, A, Key, Add>
{
    fn push(&mut self, item: T, output: &mut Output) -> Result<()> {
        if self.sums.count() >= MAX_SUMS {
            self.send(output)?;
        }
        let (pane, key) = (self.pane(output)?, (self.key)(&item));
        let hash = key.hash_all().wrapping_add(pane.map_or(0, |it| u64::from(it) << 8));
        match &mut self.first {
            None => (self.add)(&mut self.first.insert((hash, key, pane, A::default())).3, item),
            Some(first) if (first.0, &first.1, first.2) == (hash, &key, pane) => {
                (self.add)(&mut first.3, item);
            }
            Some(_) => {
                self.sums.prefetch(hash);
                self.settle(self.next);
                let slot = &mut self.waiting[self.next % WAITING];
                slot.set_key(&key, pane);
                (slot.item, slot.hash, self.next) = (Some(item), hash, self.next + 1);
            }
        }
        Ok(())
    }

    fn flush(&mut self, until: Timestamp, output: &mut Output) -> Result<()> {
        let is_due = until == Timestamp::MAX || self.panes.iter().any(|it| it.end <= until);
        if is_due { self.send(output) } else { Ok(()) }
    }
}
