//! The bolt that aggregates over windows. It keeps a sum for each pane or session, and no tuples.

use anyhow::Result;
use ardea::{BadRecord, Bolt, Context, Timer, Timestamp};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Fold, Grid, Span, Window};

/// A bolt that emits each window of each key once, when the watermark has passed its end.
pub struct Windows<F> {
    fold: F,
    window: Window,
    grid: Grid,
}

/// One key's open windows.
#[derive(Default, Serialize, Deserialize)]
pub struct Open<S> {
    /// In order. Most keys never have a second, and one takes no trip to memory of its own.
    panes: SmallVec<Pane<S>, 1>,
    /// The end of the last window that was emitted, or for count windows the tuples so far.
    mark: Option<i64>,
}

/// A start, an end and a sum.
type Pane<S> = (i64, i64, S);
/// A key's panes while the first are taken from them.
type Closing<S> = smallvec::IntoIter<Pane<S>, 1>;

fn last_moment(end: Timestamp) -> Timestamp {
    Timestamp::from_micros(end.micros() - 1)
}

impl<F: Fold> Windows<F> {
    /// Of this fold. The window must be a valid one.
    pub fn new(fold: F, window: &Window) -> Self {
        Self {
            fold,
            grid: window.grid().expect("a window that was checked"),
            window: window.clone(),
        }
    }

    /// Adds a tuple to the pane with this start, and says whether that is a new first one.
    #[inline(always)]
    fn add_to_pane(
        &mut self,
        start: i64,
        tuple: F::In<'_>,
        open: &mut Open<F::Sum>,
    ) -> Result<bool> {
        let found = match open.panes.last() {
            Some(last) if last.0 == start => Ok(open.panes.len() - 1),
            _ => open.panes.binary_search_by_key(&start, |it| it.0),
        };
        let at = match found {
            Ok(at) => return self.fold.add(&mut open.panes[at].2, tuple).map(|()| false),
            Err(at) => at,
        };
        let mut sum = F::Sum::default();
        self.fold.add(&mut sum, tuple)?;
        open.panes.insert(at, (start, start + self.grid.pane, sum));
        Ok(at == 0)
    }

    /// Adds a tuple to the session that it falls in, and says whether that is a new first one.
    #[inline(always)]
    fn add_to_session(
        &mut self,
        start: i64,
        tuple: F::In<'_>,
        open: &mut Open<F::Sum>,
    ) -> Result<bool> {
        let (end, at) = (start + self.grid.size, open.panes.partition_point(|it| it.1 <= start));
        let Some(session) = open.panes.get_mut(at).filter(|it| it.0 < end) else {
            let mut sum = F::Sum::default();
            self.fold.add(&mut sum, tuple)?;
            open.panes.insert(at, (start, end, sum));
            return Ok(at == 0);
        };
        self.fold.add(&mut session.2, tuple)?;
        (session.0, session.1) = (session.0.min(start), session.1.max(end));
        if open.panes.get(at + 1).is_some_and(|next| next.0 < end) {
            let (_, end, sum) = open.panes.remove(at + 1);
            open.panes[at].1 = end;
            self.fold.merge(&mut open.panes[at].2, &sum)?;
        }
        Ok(false)
    }

    /// The sum of the window with this end. The panes that no later window holds are dropped.
    fn close(&mut self, end: i64, panes: &mut Closing<F::Sum>) -> Result<F::Sum> {
        let (mut sum, next_start) = (None, end + self.grid.every - self.grid.size);
        let done = panes.as_slice().iter().take_while(|it| it.0 < next_start).count();
        for (.., pane) in panes.take(done) {
            match &mut sum {
                Some(sum) => self.fold.merge(sum, &pane)?,
                None => sum = Some(pane),
            }
        }
        for (.., pane) in panes.as_slice().iter().take_while(|it| it.0 < end) {
            match &mut sum {
                Some(sum) => self.fold.merge(sum, pane)?,
                None => sum = Some(pane.clone()),
            }
        }
        Ok(sum.unwrap_or_default())
    }

    /// The start and the end of the next window that has anything, on the grid.
    fn next(&self, panes: &[Pane<F::Sum>], mark: Option<i64>) -> Option<(i64, i64)> {
        let &(start, end, _) = panes.first()?;
        if let Window::Session(_) = self.window {
            return Some((start, end));
        }
        let end = self.grid.first_end(start).max(mark.map_or(i64::MIN, |it| it + self.grid.every));
        Some((end - self.grid.size, end))
    }

    fn time_at(&self, edge: i64) -> Timestamp {
        if let Window::Session(_) = self.window {
            Timestamp::from_micros(edge)
        } else {
            self.grid.time_at(edge)
        }
    }

    #[inline(always)]
    fn add(
        &mut self,
        tuple: F::In<'_>,
        open: &mut Open<F::Sum>,
        context: &mut Context<Self>,
    ) -> Result<()> {
        let is_first = match (&self.window, context.time()) {
            (Window::Count { .. }, _) => {
                let seen = open.mark.unwrap_or_default();
                self.add_to_pane(seen - seen % self.grid.pane, tuple, open)?;
                open.mark = Some(seen + 1);
                if (seen + 1) % self.grid.every != 0 {
                    return Ok(());
                }
                let mut panes = std::mem::take(&mut open.panes).into_iter();
                let (sum, key) =
                    (self.close(seen + 1, &mut panes), context.encoded_key().unwrap_or_default());
                open.panes = panes.collect();
                return self.fold.emit(key, None, sum?, &mut context.output());
            }
            (_, Timestamp::MIN) => return Err(BadRecord::error("it has no event time")),
            (Window::Session(_), time) => self.add_to_session(time.micros(), tuple, open)?,
            (Window::Time { .. }, time) => {
                self.add_to_pane(self.grid.pane_at(time), tuple, open)?
            }
        };
        match is_first.then(|| self.next(&open.panes, open.mark)).flatten() {
            Some((_, end)) => context.set_timer(Timer::EventTime(last_moment(self.time_at(end)))),
            None => Ok(()),
        }
    }
}

impl<F: Fold> Bolt for Windows<F> {
    type In<'a> = F::In<'a>;
    type Out<'a> = ();
    type State = Open<F::Sum>;

    #[inline(always)]
    fn execute(
        &mut self,
        tuple: F::In<'_>,
        open: &mut Self::State,
        context: &mut Context<Self>,
    ) -> Result<()> {
        let added = self.add(tuple, open, context);
        if open.panes.is_empty() {
            context.clear();
        }
        added
    }

    fn timer(
        &mut self,
        _: Timer,
        open: &mut Self::State,
        context: &mut Context<Self>,
    ) -> Result<()> {
        let mut panes = std::mem::take(&mut open.panes).into_iter();
        while let Some((start, end)) = self.next(panes.as_slice(), open.mark) {
            let span = Span { start: self.time_at(start), end: self.time_at(end) };
            if span.end > context.watermark() {
                open.panes = panes.collect();
                return context.set_timer(Timer::EventTime(last_moment(span.end)));
            }
            let sum = match self.window {
                Window::Session(_) => panes.next().expect("the next session").2,
                _ => self.close(end, &mut panes)?,
            };
            open.mark = Some(end);
            let (key, mut output) = (context.encoded_key().unwrap_or_default(), context.output());
            output.set_time(last_moment(span.end));
            self.fold.emit(key, Some(span), sum, &mut output)?;
        }
        context.clear();
        Ok(())
    }

    fn flush(&mut self, until: Timestamp, context: &mut Context<Self>) -> Result<()> {
        self.fold.flush(until, &mut context.output())
    }
}
