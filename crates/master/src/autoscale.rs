//! Sets the parallelism of the components that ask for it.
//!
//! Each step sizes them all for what the spouts would send. Where that is a guess, the first step is cautious
//! and a second bold, and a third takes back what was too much. An instance is full at 85%, sized for 70% and
//! spare below 50%, so a steady load causes no step back.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ardea_plan::Autoscale;

use crate::load::{Limit, SLACK};
use crate::{Master, Update};

const SAMPLE: Duration = Duration::from_millis(500);
/// The most that a guess multiplies the load by, at the first step up and at a later one.
pub(crate) const GUESSES: [f64; 2] = [4.0, 100.0];
/// The wait after a change that was given up.
const BACKOFF: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(crate) struct Scaler {
    due: Duration,
    /// By component: the sizes that it has lately wanted, newest first.
    wishes: BTreeMap<usize, VecDeque<usize>>,
    /// The last step was up, and there has been no relief since.
    has_grown: bool,
}

impl Scaler {
    /// Starts afresh after any change.
    pub fn rest(&mut self, now: Duration, has_failed: bool) {
        self.wishes.clear();
        self.due = now + if has_failed { BACKOFF } else { SAMPLE };
    }
}

impl Master {
    pub(crate) fn review_sizes(&mut self) {
        let components = self.stage.plan.components.iter().enumerate();
        let scaled = Vec::from_iter(components.filter_map(|(at, it)| Some((at, it.autoscale?))));
        if scaled.is_empty() || self.record.change.is_some() {
            return;
        }
        if self.scaler.due <= self.now {
            self.scaler.due = self.now + SAMPLE;
            self.sample(&scaled);
            self.step(&scaled);
        }
        self.review_by(self.scaler.due);
    }

    fn sample(&mut self, scaled: &[(usize, Autoscale)]) {
        let measures = scaled.iter().map(|it| self.measure(it.0).filter(|_| !self.record.paused));
        let (measures, guess) =
            (Vec::from_iter(measures), GUESSES[usize::from(self.scaler.has_grown)]);
        let is_short = |region: Option<usize>| {
            scaled.iter().zip(&measures).any(|(&(at, bounds), measure)| {
                region.is_none_or(|it| it == self.stage.region_of[at])
                    && self.stage.plan.components[at].parallelism < bounds.max
                    && measure.as_ref().is_some_and(|it| matches!(it.limit, Some(Limit::TooFew)))
            })
        };
        let wishes =
            Vec::from_iter(scaled.iter().zip(&measures).map(|(&(at, bounds), measure)| {
                let (measure, component) = (measure.as_ref()?, &self.stage.plan.components[at]);
                let (size, has) =
                    (measure.size(component, self.demand(at, guess)), component.parallelism);
                let wish = match measure.limit {
                    None | Some(Limit::TooFew) if is_short(Some(self.stage.region_of[at])) => {
                        size.max(has)
                    }
                    None if measure.work < SLACK * has as f64 => size.min(has),
                    _ => has,
                };
                Some(wish.clamp(bounds.min, bounds.max))
            }));
        let is_relieved = !is_short(None) && measures.iter().all(Option::is_some);
        self.scaler.has_grown &= !is_relieved;
        for (&(at, bounds), wish) in scaled.iter().zip(wishes) {
            let past = self.scaler.wishes.entry(at).or_default();
            past.push_front(wish.unwrap_or_default());
            past.truncate(wish.map_or(0, |_| samples(bounds.window)));
        }
    }

    fn step(&mut self, scaled: &[(usize, Autoscale)]) {
        let (mut parallelism, mut grows) = (Vec::new(), false);
        for &(at, Autoscale { window, .. }) in scaled {
            let (component, past) = (&self.stage.plan.components[at], &self.scaler.wishes[&at]);
            let last = |time| {
                Some(past.iter().copied().take(samples(time)))
                    .filter(|it| it.len() == samples(time))
            };
            let up =
                last(window / 5).and_then(Iterator::min).filter(|&it| it > component.parallelism);
            let down =
                last(window).and_then(Iterator::max).filter(|&it| it < component.parallelism);
            parallelism.extend(up.or(down).map(|it| (component.name.clone(), it)));
            grows |= up.is_some();
        }
        if !parallelism.is_empty() {
            let update = Update::rescale(self.next_number(false), parallelism, PATIENCE);
            self.scaler.has_grown = grows;
            self.begin_change(&update, "autoscaling");
        }
    }
}

/// How many samples span a time.
fn samples(time: Duration) -> usize {
    time.div_duration_f64(SAMPLE).ceil() as usize + 1
}
