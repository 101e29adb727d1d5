//! Joins of two inputs with one key. Rows are kept encoded, and a row with no partner comes out only
//! when the watermark says that none can come.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use ardea::encoding::Origin;
use ardea::hosting::micros;
use ardea::{BadRecord, Bolt, Context, Output, Timer, Timestamp, Tuple};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::row::NIL;
use crate::{Fold, Span};

/// What a join makes of its matches.
pub trait Pairs {
    /// The part of a tuple's values that is kept as its row. In a table, a null deletes its key.
    fn row<'a>(&self, side: usize, values: &'a [u8]) -> Result<&'a [u8]>;
    /// Whether a row can have a partner, as in SQL one with a null in its key can't.
    fn matches(&self, _side: usize, _row: &[u8]) -> bool {
        true
    }
    /// For the left side and the right, whether a row with no partner is wanted.
    fn outer(&self) -> [bool; 2];
    /// Hears which window the next rows are in.
    fn enter(&mut self, _span: Option<Span>) {}
    /// Emits a left row, a right row or both.
    fn emit(&mut self, rows: [Option<&[u8]>; 2], output: &mut Output) -> Result<()>;
    /// As [`Bolt::flush`].
    fn flush(&mut self, until: Timestamp, output: &mut Output) -> Result<()>;
}

/// A tuple of the left input, which is variant 0, or of the right.
pub struct Sided<'a>(usize, &'a [u8]);

impl<'a> Tuple<'a> for Sided<'a> {
    fn decode(origin: &'a Origin, values: &'a [u8]) -> Result<Self> {
        Ok(Self(origin.variant(), values))
    }
}

fn ordered<'a>(side: usize, own: &'a [u8], other: Option<&'a [u8]>) -> [Option<&'a [u8]>; 2] {
    if side == 0 { [Some(own), other] } else { [other, Some(own)] }
}

/// The fold that pairs each left row of a window with each right row.
pub struct Cross<P>(pub P);

impl<P: Pairs> Fold for Cross<P> {
    type In<'a> = Sided<'a>;
    type Sum = [Vec<ByteBuf>; 2];

    fn add(&mut self, rows: &mut Self::Sum, Sided(side, values): Sided) -> Result<()> {
        rows[side].push(ByteBuf::from(self.0.row(side, values)?));
        Ok(())
    }

    fn merge(&mut self, rows: &mut Self::Sum, more: &Self::Sum) -> Result<()> {
        rows.iter_mut().zip(more).for_each(|(rows, more)| rows.extend_from_slice(more));
        Ok(())
    }

    fn emit(
        &mut self,
        _: &[u8],
        span: Option<Span>,
        rows: Self::Sum,
        output: &mut Output,
    ) -> Result<()> {
        self.0.enter(span);
        let are_paired =
            !rows[1].is_empty() && rows[0].first().is_some_and(|it| self.0.matches(0, it));
        for (side, is_wanted) in self.0.outer().into_iter().enumerate() {
            let mut alone = rows[side].iter().take_while(|_| is_wanted && !are_paired);
            alone.try_for_each(|row| self.0.emit(ordered(side, row, None), output))?;
        }
        let mut pairs = rows[0]
            .iter()
            .take_while(|_| are_paired)
            .flat_map(|left| rows[1].iter().map(move |right| (left, right)));
        pairs.try_for_each(|(left, right)| self.0.emit(ordered(0, left, Some(right)), output))
    }

    fn flush(&mut self, until: Timestamp, output: &mut Output) -> Result<()> {
        self.0.flush(until, output)
    }
}

/// Each row of one side with its time and whether it has had a partner, in the order of their times.
type Rows = VecDeque<(i64, bool, ByteBuf)>;

/// One key's rows, left and right.
#[derive(Default, Serialize, Deserialize)]
pub struct Sides([Rows; 2]);

/// Adds a row after those of its time, and returns its position.
fn insert(rows: &mut Rows, row: (i64, bool, ByteBuf)) -> usize {
    let at = rows.partition_point(|it| it.0 <= row.0);
    rows.reserve_exact(usize::from(rows.is_empty()));
    rows.insert(at, row);
    at
}

fn timer(time: i64) -> Timer {
    Timer::EventTime(Timestamp::from_micros(time))
}

fn time_of<B: Bolt>(context: &Context<B>) -> Result<i64> {
    let time = Some(context.time()).filter(|&it| it > Timestamp::MIN);
    time.map(Timestamp::micros).ok_or_else(|| BadRecord::error("it has no event time"))
}

/// A bolt that pairs rows whose times are at most this far apart.
pub struct Interval<P>(pub P, pub Duration);

impl<P: Pairs> Bolt for Interval<P> {
    type In<'a> = Sided<'a>;
    type Out<'a> = ();
    type State = Sides;

    fn execute(
        &mut self,
        Sided(side, values): Sided,
        Sides(rows): &mut Sides,
        context: &mut Context<Self>,
    ) -> Result<()> {
        let (time, within, row) = (time_of(context)?, micros(self.1), self.0.row(side, values)?);
        let (others, can_match, mut matched) =
            (&mut rows[1 - side], self.0.matches(side, row), false);
        let near = others.range_mut(others.partition_point(|it| it.0 < time - within)..);
        for (other_time, other_matched, other) in
            near.take_while(|it| can_match && it.0 <= time + within)
        {
            (matched, *other_matched) = (true, true);
            let mut output = context.output();
            output.set_time(Timestamp::from_micros(time.max(*other_time)));
            self.0.emit(ordered(side, row, Some(other)), &mut output)?;
        }
        match insert(&mut rows[side], (time, matched, ByteBuf::from(row))) {
            0 => context.set_timer(timer(time + within)),
            _ => Ok(()),
        }
    }

    fn timer(
        &mut self,
        _: Timer,
        Sides(sides): &mut Sides,
        context: &mut Context<Self>,
    ) -> Result<()> {
        let (within, watermark) = (micros(self.1), context.watermark().micros());
        for (side, rows) in sides.iter_mut().enumerate() {
            while let Some((time, matched, row)) = rows.pop_front_if(|it| it.0 + within < watermark)
            {
                if !matched && self.0.outer()[side] {
                    let mut output = context.output();
                    output.set_time(Timestamp::from_micros(time + within));
                    self.0.emit(ordered(side, &row, None), &mut output)?;
                }
            }
            rows.front().map_or(Ok(()), |first| context.set_timer(timer(first.0 + within)))?;
        }
        if sides.iter().all(Rows::is_empty) {
            context.clear();
        }
        Ok(())
    }

    fn flush(&mut self, until: Timestamp, context: &mut Context<Self>) -> Result<()> {
        self.0.flush(until, &mut context.output())
    }
}

/// A bolt that pairs each left row with the right row that was its key's newest at its time.
pub struct Lookup<P>(pub P);

impl<P: Pairs> Bolt for Lookup<P> {
    type In<'a> = Sided<'a>;
    type Out<'a> = ();
    type State = Sides;

    fn execute(
        &mut self,
        Sided(side, values): Sided,
        Sides(rows): &mut Sides,
        context: &mut Context<Self>,
    ) -> Result<()> {
        let time = if side == 0 { time_of(context)? } else { context.time().micros() };
        let row = self.0.row(side, values)?;
        // Of two versions with one time, only the later can ever be seen.
        rows[side].pop_back_if(|it| side == 1 && it.0 == time);
        let at = insert(&mut rows[side], (time, false, ByteBuf::from(row)));
        // A version's timer drops the one before it, or itself if it is a delete.
        let is_due = if side == 0 { at == 0 } else { rows[1].len() > 1 || row == NIL };
        if is_due {
            context.set_timer(timer(time.max(context.watermark().micros())))
        } else {
            Ok(())
        }
    }

    fn timer(
        &mut self,
        _: Timer,
        Sides([waiting, versions]): &mut Sides,
        context: &mut Context<Self>,
    ) -> Result<()> {
        let watermark = context.watermark().micros();
        while let Some((time, _, row)) = waiting.pop_front_if(|it| it.0 < watermark) {
            let version = versions.range(..versions.partition_point(|it| it.0 <= time)).next_back();
            let version = version
                .map(|it| it.2.as_slice())
                .filter(|&it| it != NIL && self.0.matches(0, &row));
            if version.is_some() || self.0.outer()[0] {
                let mut output = context.output();
                output.set_time(Timestamp::from_micros(time));
                self.0.emit(ordered(0, &row, version), &mut output)?;
            }
        }
        versions.drain(..versions.partition_point(|it| it.0 < watermark).saturating_sub(1));
        versions.pop_front_if(|it| it.0 < watermark && it.2 == NIL);
        if waiting.is_empty() && versions.is_empty() {
            context.clear();
        }
        waiting.front().map_or(Ok(()), |first| context.set_timer(timer(first.0)))
    }

    fn flush(&mut self, until: Timestamp, context: &mut Context<Self>) -> Result<()> {
        self.0.flush(until, &mut context.output())
    }
}
