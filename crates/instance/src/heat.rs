//! Finds a key that has a large share of an instance's tuples, from a few hundred samples a second.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_transport::{FrameKind, Reader, key};

use crate::envelope::Shape;
use crate::record::show_key;
use crate::tuple::Origin;
use crate::wiring::{Link, Word};

const PAUSE: Duration = Duration::from_millis(4);
/// A count ends when it has lasted this long, and has this many samples.
const COUNT: (Duration, usize) = (Duration::from_secs(1), 50);
/// The least percentage that is told.
const HOT: usize = 30;

pub struct Heat {
    pub due: Instant,
    since: Instant,
    /// By the hash of the key.
    counts: HashMap<u64, usize>,
    samples: usize,
    /// The key that has the most.
    top: (usize, u64, String),
    has_told: bool,
}

impl Heat {
    pub fn new() -> Self {
        let (now, (counts, samples, top, has_told)) = (Instant::now(), Default::default());
        Self { due: now, since: now, counts, samples, top, has_told }
    }

    /// Counts one of the tuples that are waiting. It is any of them, since keys often come in a cycle.
    #[cold]
    pub fn sample(
        &mut self,
        reader: &Reader,
        (shape, origin): (Shape, &Origin),
        link: &dyn Link,
    ) -> Result<()> {
        let (now, mut scratch) = (Instant::now(), Vec::new());
        self.due = now + PAUSE;
        let offsets = std::iter::successors(Some(0), |&at| Some(at + reader.frame(at)?.size()));
        let frames = offsets
            .map_while(|at| reader.frame(at))
            .take(61)
            .filter(|it| it.kind == FrameKind::Whole);
        let frames = Vec::from_iter(frames);
        let chance = key::hash_integer((now - self.since).as_nanos() as u64, 0) as usize;
        let Some(mut values) = chance.checked_rem(frames.len()).map(|at| frames[at].body) else {
            return Ok(());
        };
        shape.read(&mut values)?;
        let key = key::extract(values, &origin.key, &mut scratch)?;
        let hash = xxhash_rust::xxh3::xxh3_64(key);
        let count = self.counts.entry(hash).or_default();
        (*count, self.samples) = (*count + 1, self.samples + 1);
        if self.top.1 == hash {
            self.top.0 = *count;
        } else if *count > self.top.0 {
            self.top = (*count, hash, show_key(key));
        }
        if now - self.since >= COUNT.0 && self.samples >= COUNT.1 {
            let Self { top: (count, _, key), samples, has_told, .. } =
                std::mem::replace(self, Self::new());
            let hot =
                Some((key, (count * 100 / samples) as u8)).filter(|it| usize::from(it.1) >= HOT);
            self.has_told = hot.is_some();
            if has_told || self.has_told {
                link.tell(Word::HotKey(hot))?;
            }
        }
        Ok(())
    }
}
