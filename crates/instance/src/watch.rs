//! What an instance does so that it can be watched: latency probes, and samples of its tuples.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_plan::Component;

use crate::grouping::{Chooser, Route};
use crate::marker::Marker;
use crate::outbox::Outbox;
use crate::tuple::Origin;
use crate::wiring::Word;
use crate::{Record, Timestamp};

/// The time between two probes of a spout. A bolt passes them on up to twice as often.
const PROBES: Duration = Duration::from_millis(100);
/// The most tuples that are told of in a second, and the characters of each.
const SAMPLES: (usize, usize) = (10, 2000);

pub struct Watch {
    /// When it last sent a probe, how many it has sent, and how many tuples it had by then.
    probed: (Instant, usize, u64),
    origins: Vec<Origin>,
    /// Each tuple's stream and JSON.
    taken: Rc<RefCell<Vec<(String, String)>>>,
    /// Each stream has a last route that takes them.
    is_tapped: bool,
    /// When this second began, and how many more it may have.
    allowance: (Instant, usize),
}

impl Watch {
    pub fn new(component: &Component) -> Self {
        let (now, origins) = (
            Instant::now(),
            component.streams.iter().map(|it| Origin::of(&component.name, it.clone())),
        );
        Self {
            probed: (now, 0, 0),
            origins: origins.collect(),
            taken: Rc::default(),
            is_tapped: false,
            allowance: (now, SAMPLES.0),
        }
    }
}

impl Outbox {
    /// In a spout, sends a probe after the latest tuples, if it is time.
    pub fn send_probe(&mut self, now: Instant) {
        if now > self.watch.probed.0 + PROBES && self.sent() > self.watch.probed.2 {
            self.pass_probe(Timestamp::now(), now);
        }
    }

    /// In a bolt, takes a probe.
    #[cold]
    pub fn hear_probe(&mut self, sent_at: Timestamp) {
        let micros = Timestamp::now().0.saturating_sub(sent_at.0).max(0);
        self.instance.board.latency.record(1, Duration::from_micros(micros as u64));
        if self.watch.probed.0.elapsed() > PROBES / 2 {
            self.pass_probe(sent_at, Instant::now());
        }
    }

    /// One instance of each reader gets it, if there is room.
    fn pass_probe(&mut self, sent_at: Timestamp, now: Instant) {
        self.watch.probed = (now, self.watch.probed.1 + 1, self.sent());
        let turn = self.watch.probed.1 + self.instance.index();
        for route in self.routes.iter().flatten() {
            if let Some(index) = turn.checked_rem(route.reader().1) {
                self.outlets[route.first + index].writer.try_mark(&Marker::Probe(sent_at).encode());
            }
        }
    }

    /// Between two passes, shows its watermark, and takes samples while they are wanted.
    #[inline]
    pub fn show(&mut self, now: Instant) -> Result<()> {
        let board = &self.instance.board;
        board.watermark.store(self.instance.watermark.0.saturating_add(1).max(0) as u64, Relaxed);
        if self.watch.is_tapped || board.sampled.load(Relaxed) { self.sample(now) } else { Ok(()) }
    }

    #[cold]
    fn sample(&mut self, now: Instant) -> Result<()> {
        let Watch { origins, taken, is_tapped, allowance, .. } = &mut self.watch;
        let mut new = taken.take();
        new.truncate(allowance.1);
        *allowance = if now - allowance.0 > Duration::from_secs(1) {
            (now, SAMPLES.0)
        } else {
            (allowance.0, allowance.1 - new.len())
        };
        let is_wanted = allowance.1 > 0 && self.instance.board.sampled.load(Relaxed);
        for (routes, origin) in
            self.routes.iter_mut().zip(&*origins).filter(|_| *is_tapped != is_wanted)
        {
            let taken = taken.clone();
            let take = move |record: Record<'_>, _, _: &mut Vec<usize>| {
                if taken.borrow().len() < SAMPLES.0 {
                    let json =
                        serde_json::to_string(&record).unwrap_or_else(|_| record.to_string());
                    taken
                        .borrow_mut()
                        .push((record.stream().to_owned(), format!("{json:.0$}", SAMPLES.1)));
                }
                Ok(())
            };
            if is_wanted {
                routes.push(Route::tap(origin.clone(), Chooser(Box::new(take))))
            } else {
                drop(routes.pop())
            }
        }
        *is_tapped = is_wanted;
        Ok(if new.is_empty() { Ok(()) } else { self.link.tell(Word::Samples(new)) }?)
    }
}
