//! Event time, and how a source reads it from a field.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Error, Result, anyhow, bail};
use ardea_plan::{EventTime, TimeUnit};
use ardea_transport::{Decoder, Encoder, Item};
use jiff::fmt::rfc2822;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::value::{Encode, Value};

/// A moment, to the microsecond. It is written as RFC 3339 in UTC.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub(crate) i64);

/// A duration in microseconds, as far as they go.
pub fn micros(duration: Duration) -> i64 {
    duration.as_micros().min(1 << 60) as i64
}

impl Timestamp {
    /// Before every other. It is the time of a tuple that has none.
    pub const MIN: Self = Self(i64::MIN);
    /// After every other.
    pub const MAX: Self = Self(i64::MAX);

    /// What the clock says.
    pub fn now() -> Self {
        Self(micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()))
    }

    /// This many seconds after the start of 1970.
    pub const fn from_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1_000_000))
    }

    /// This many milliseconds after it.
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis.saturating_mul(1000))
    }

    /// This many microseconds after it.
    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    /// The whole seconds since the start of 1970.
    pub const fn seconds(self) -> i64 {
        self.0.div_euclid(1_000_000)
    }

    /// The whole milliseconds.
    pub const fn millis(self) -> i64 {
        self.0.div_euclid(1000)
    }

    /// The microseconds.
    pub const fn micros(self) -> i64 {
        self.0
    }

    /// Whether it lies within ten thousand years of the year 0, as an event's time must.
    #[inline]
    pub(crate) fn is_valid(self) -> bool {
        (-377_705_023_201_000_000..253_402_207_200_000_000).contains(&self.0)
    }

    /// Compares two texts, as times if both are. As text, a fraction or an offset would mislead.
    #[doc(hidden)]
    #[inline]
    pub fn compare_texts(one: &str, other: &str) -> std::cmp::Ordering {
        let time = |text: &str| {
            let is_like =
                matches!(text.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', ..]);
            is_like.then(|| Self::parse(text, &TimeZone::UTC)).flatten()
        };
        time(one).and_then(|one| Some(one.cmp(&time(other)?))).unwrap_or_else(|| one.cmp(other))
    }

    fn parse(text: &str, zone: &TimeZone) -> Option<Self> {
        let read = |text: &str| {
            let pieces = Pieces::parse(text).ok()?;
            let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
            let offset = pieces.to_numeric_offset();
            offset.map_or_else(|| zone.to_timestamp(local), |it| it.to_timestamp(local)).ok()
        };
        let tidied = || {
            let text =
                text.trim().to_uppercase().replace('/', "-").replace(" +", "+").replace(" -", "-");
            let named = text.strip_suffix("UTC").or(text.strip_suffix("GMT"));
            read(&named.map_or(text.clone(), |it| format!("{}Z", it.trim_end())))
        };
        let mail = || Some(rfc2822::parse(text).ok()?.timestamp());
        read(text).or_else(tidied).or_else(mail).map(|it| Self(it.as_microsecond()))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_microsecond(self.0) {
            Ok(time) => time.fmt(f),
            Err(_) => write!(f, "{} µs after 1970", self.0),
        }
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        TimeReader { unit: None, zone: TimeZone::UTC }.read_item(Item::Text(text))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        compact_str::CompactString::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

impl Encode for Timestamp {
    fn encode(&self, encoder: &mut Encoder<'_>) {
        encoder.text(&compact_str::format_compact!("{self}"));
    }
}

impl Value<'_> for Timestamp {
    fn decode(decoder: &mut Decoder<'_>) -> Result<Self> {
        <&str>::decode(decoder)?.parse()
    }
}

/// The zone with this name. The rules are built in, so that every host agrees on them.
pub fn zone(name: &str) -> Result<TimeZone> {
    jiff::tz::TimeZoneDatabase::bundled().get(name).map_err(|_| {
        anyhow!(
            "there is no time zone `{name}`; name one like `Europe/Berlin` or `America/New_York`"
        )
    })
}

/// Reads times as an [`EventTime`] says.
pub struct TimeReader {
    unit: Option<TimeUnit>,
    zone: TimeZone,
}

impl TimeReader {
    /// Fails if the zone is unknown.
    pub fn new(time: &EventTime) -> Result<Self> {
        Ok(Self { unit: time.unit, zone: time.zone.as_deref().map_or(Ok(TimeZone::UTC), zone)? })
    }

    /// The time in an encoded value.
    pub fn read(&self, value: &[u8]) -> Result<Timestamp> {
        self.read_item(Decoder::new(value).item()?)
    }

    fn read_item(&self, item: Item<'_>) -> Result<Timestamp> {
        let unit = || {
            let advice =
                "it is a number; say with `format` whether of `seconds`, `millis` or `micros`";
            self.unit.map(|unit| unit as i64).context(advice)
        };
        Ok(Timestamp(match item {
            Item::Unsigned(number) => (number.min(1 << 62) as i64).saturating_mul(unit()?),
            Item::Negative(number) => number.saturating_mul(unit()?),
            Item::Float(number) if number.is_finite() => (number * unit()? as f64).round() as i64,
            Item::Text(text) | Item::Decimal(text) => match text.trim().parse() {
                Ok(number) => return self.read_item(Item::Float(number)),
                Err(_) => {
                    let time = Timestamp::parse(text, &self.zone).map(|it| it.0);
                    time.with_context(|| format!("`{text:.60}` isn't like `2026-03-29T21:59:59Z`"))?
                }
            },
            Item::Nil => bail!("it is missing"),
            _ => bail!("it is neither text nor a number"),
        }))
    }
}
