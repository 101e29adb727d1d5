//! Event time: where a source finds it, and which components it reaches.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Component, LogicalPlan};

/// How a source's records get their event time, and how its watermark follows them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventTime {
    /// Where the time comes from.
    pub source: TimeSource,
    /// What a number in the field counts. Without it, a number isn't taken for a time.
    pub unit: Option<TimeUnit>,
    /// The zone of text that has no offset, such as `Europe/Berlin`. By default, UTC.
    pub zone: Option<String>,
    /// How far a record may be behind the newest in its partition, and not be late. Without it, an
    /// input that ends has no late records, and any other allows no delay.
    pub max_delay: Option<Duration>,
    /// A partition that is caught up and silent for this long stops holding the watermark.
    pub idle_after: Duration,
    /// A record this far in the future is set aside, so that it can't move the watermark.
    pub max_ahead: Duration,
}

/// Where an [`EventTime`] comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TimeSource {
    /// The field with this name.
    Field(String),
    /// The code that emits the record.
    Given,
    /// The clock, when the record is read.
    Clock,
}

/// What a number counts since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TimeUnit {
    /// Seconds.
    Seconds = 1_000_000,
    /// Milliseconds.
    Millis = 1000,
    /// Microseconds.
    Micros = 1,
}

impl EventTime {
    fn new(source: TimeSource) -> Self {
        let (idle_after, max_ahead) = (Duration::from_secs(60), Duration::from_secs(3600));
        Self { source, unit: None, zone: None, max_delay: None, idle_after, max_ahead }
    }

    /// The time is in this field.
    pub fn field(name: &str) -> Self {
        Self::new(TimeSource::Field(name.to_owned()))
    }

    /// The time is given with each record.
    pub fn given() -> Self {
        Self::new(TimeSource::Given)
    }

    /// The time is that at which a record is read.
    pub fn clock() -> Self {
        Self::new(TimeSource::Clock).max_delay(Duration::ZERO)
    }

    /// Sets [`unit`](#structfield.unit).
    #[must_use]
    pub fn unit(self, unit: TimeUnit) -> Self {
        Self { unit: Some(unit), ..self }
    }

    /// Sets [`max_delay`](#structfield.max_delay).
    #[must_use]
    pub fn max_delay(self, delay: Duration) -> Self {
        Self { max_delay: Some(delay), ..self }
    }

    /// Sets [`idle_after`](#structfield.idle_after).
    #[must_use]
    pub fn idle_after(self, idle_after: Duration) -> Self {
        Self { idle_after, ..self }
    }
}

impl Component {
    /// The delay that a source allows, if it has a watermark before its end.
    pub fn max_delay(&self) -> Option<Duration> {
        self.time.as_ref()?.max_delay.or((!self.bounded).then_some(Duration::ZERO))
    }
}

impl LogicalPlan {
    /// The spouts whose tuples reach a component, or else the component itself.
    fn origins(&self, component: usize) -> impl Iterator<Item = &Component> {
        let all = self.upstream(component).into_iter().chain([component]);
        all.map(|it| &self.components[it]).filter(|it| it.kind.is_spout())
    }

    /// Whether event times and watermarks travel with a component's tuples.
    pub fn is_timed(&self, component: usize) -> bool {
        self.is_checkpointed() && self.origins(component).any(|it| it.time.is_some())
    }

    /// Whether a component's output is sure to end.
    pub fn is_bounded(&self, component: usize) -> bool {
        self.origins(component).all(|it| it.bounded)
    }

    pub(crate) fn untimed_source(&self, component: usize) -> Option<&Component> {
        self.origins(component).find(|it| it.time.is_none())
    }
}
