//! Kinds of window, and where their edges lie.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use ardea::Timestamp;
use ardea::hosting::{micros, zone};
use jiff::tz::{Offset, TimeZone};
use serde::{Deserialize, Serialize};

const DAY: i64 = 86_400_000_000;
/// The most panes in a window.
const MAX_PANES: i64 = 100_000;

/// How a key's tuples are grouped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Window {
    /// Stretches of event time, counted from the start of 1970, or from a Monday if `every` is whole weeks.
    Time {
        /// The length of each.
        size: Duration,
        /// The time from the start of one to that of the next.
        every: Duration,
        /// The time zone whose days they are.
        zone: Option<String>,
    },
    /// Runs of tuples that are less than this apart.
    Session(Duration),
    /// The last tuples, in the order of their arrival.
    Count {
        /// How many.
        size: u32,
        /// The tuples between one result and the next.
        every: u32,
    },
}

/// The stretch of event time that a window covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span {
    /// Its first moment.
    pub start: Timestamp,
    /// The first moment after it.
    pub end: Timestamp,
}

impl Window {
    /// Windows of this length, back to back.
    pub fn tumbling(size: Duration) -> Self {
        Self::sliding(size, size)
    }

    /// Windows of this length, of which a new one starts this often.
    pub fn sliding(size: Duration, every: Duration) -> Self {
        Self::Time { size, every, zone: None }
    }

    /// The days of a time zone such as `Europe/Berlin`, which may have 23 or 25 hours.
    pub fn local_days(zone: &str) -> Self {
        let day = Duration::from_micros(DAY as u64);
        Self::Time { size: day, every: day, zone: Some(zone.to_owned()) }
    }

    /// Whether it is of event time.
    pub fn needs_time(&self) -> bool {
        !matches!(self, Self::Count { .. })
    }

    /// Says in a component's plan that it has this window.
    pub fn describe(&self, component: &mut ardea_plan::Component) {
        component.definition.insert("window".to_owned(), self.to_string());
        match self.needs_time() {
            true => component.needs_time = vec![0],
            false => {
                component.caveat = Some(
                    "counts tuples in the order of their arrival, which can differ after a failure"
                        .to_owned(),
                )
            }
        }
    }

    /// Its edges, or what is wrong with it.
    pub fn grid(&self) -> Result<Grid> {
        let (size, every, zone) = match self {
            Self::Time { size, every, zone: name } => {
                (micros(*size), micros(*every), name.as_deref().map(zone).transpose()?)
            }
            Self::Session(gap) => (micros(*gap), micros(*gap), None),
            Self::Count { size, every } => ((*size).into(), (*every).into(), None),
        };
        ensure!(every > 0 && size > 0, "a window can't be empty; give it a size above 0");
        ensure!(size <= 36_600 * DAY, "a window can't be longer than 100 years");
        ensure!(
            every <= size,
            "`every` is more than the window's size, so tuples would fall between windows"
        );
        let pane =
            std::iter::successors(Some((size, every)), |&(a, b)| (b > 0).then(|| (b, a % b)))
                .last()
                .map_or(1, |it| it.0);
        ensure!(
            size / pane <= MAX_PANES,
            "the window has over {MAX_PANES} steps; make `every` larger, and divide the size by it"
        );
        ensure!(
            zone.is_none() || pane % DAY == 0,
            "`zone` is for windows of whole days, such as `1d`"
        );
        let monday = if self.needs_time() && every % (7 * DAY) == 0 { 4 * DAY } else { 0 };
        Ok(Grid {
            size,
            every,
            pane,
            phase: if self.needs_time() { size } else { 0 },
            monday,
            zone,
        })
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time { size, every, zone } => {
                write!(f, "{size:?} every {every:?} in {}", zone.as_deref().unwrap_or("UTC"))
            }
            Self::Session(gap) => write!(f, "sessions with a gap of {gap:?}"),
            Self::Count { size, every } => write!(f, "{size} tuples every {every}"),
        }
    }
}

/// Windows, cut into the largest panes that none of their edges crosses. Positions are local time,
/// or the numbers of tuples.
pub struct Grid {
    pub(crate) size: i64,
    pub(crate) every: i64,
    pub(crate) pane: i64,
    /// The end of some window.
    phase: i64,
    monday: i64,
    zone: Option<TimeZone>,
}

impl Grid {
    /// The start of the pane that holds a time.
    #[inline]
    pub(crate) fn pane_at(&self, time: Timestamp) -> i64 {
        let offset = |zone: &TimeZone| {
            Some(zone.to_offset(jiff::Timestamp::from_microsecond(time.micros()).ok()?))
        };
        let offset =
            self.zone.as_ref().and_then(offset).map_or(0, |it| i64::from(it.seconds()) * 1_000_000);
        let local = time.micros() + offset - self.monday;
        local - local.rem_euclid(self.pane)
    }

    /// The time at an edge.
    #[inline]
    pub(crate) fn time_at(&self, edge: i64) -> Timestamp {
        let resolve = |zone: &TimeZone| {
            let local = Offset::UTC
                .to_datetime(jiff::Timestamp::from_microsecond(edge + self.monday).ok()?);
            Some(zone.to_timestamp(local).ok()?.as_microsecond())
        };
        Timestamp::from_micros(self.zone.as_ref().and_then(resolve).unwrap_or(edge + self.monday))
    }

    /// The end of the first window that holds a pane.
    #[inline]
    pub(crate) fn first_end(&self, pane: i64) -> i64 {
        pane - (pane - self.phase).rem_euclid(self.every) + self.every
    }

    /// The pane that holds a time. Sums of one pane can be combined before they reach the window.
    pub fn pane(&self, time: Timestamp) -> Span {
        let start = self.pane_at(time);
        Span { start: self.time_at(start), end: self.time_at(start + self.pane) }
    }
}
