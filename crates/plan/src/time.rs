//! Event time: where a source finds it, and which components it reaches.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Component, Kind, LogicalPlan};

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
    /// input that ends has no late records, and any other is refused.
    pub max_delay: Option<Duration>,
    /// A partition that is caught up and silent for this long stops holding the watermark.
    pub idle_after: Duration,
    /// A record this far in the future is set aside, so that it can't move the watermark.
    pub max_ahead: Duration,
}

/// Where an [`EventTime`] comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TimeSource {
    /// Nowhere: its records are a table's, and come before all that have a time.
    Timeless,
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
        self.time.as_ref()?.max_delay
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

    /// Whether the job ends with a result on stdout.
    pub fn prints_result(&self) -> bool {
        self.components.iter().all(|it| it.bounded || !it.kind.is_spout())
            && self.components.iter().any(|it| it.prints)
    }

    /// A source without event time whose tuples decide the times of a component's.
    pub(crate) fn untimed_source(&self, component: usize) -> Option<&Component> {
        let (mut seen, mut left) = (vec![false; self.components.len()], vec![component]);
        while let Some(at) = left.pop() {
            let it @ Component { kind, time, inputs, needs_time, .. } = &self.components[at];
            if kind.is_spout() && time.as_ref().is_none_or(|it| it.source == TimeSource::Timeless) {
                return Some(it);
            }
            let deciding = inputs
                .iter()
                .filter(|it| needs_time.is_empty() || needs_time.contains(&it.variant));
            let senders = deciding.filter_map(|it| self.find(&it.from));
            left.extend(senders.filter(|&from| !std::mem::replace(&mut seen[from], true)));
        }
        None
    }

    /// Has each endless source of a table that lacks event time hold the watermark only while it is
    /// behind. A join then waits for the table's rows, and sees them as they are when its turn comes.
    pub fn bootstrap_tables(&mut self) {
        for at in (0..self.components.len())
            .filter(|&at| self.components[at].needs_time == [0])
            .collect::<Vec<_>>()
        {
            let tables = self.components[at]
                .inputs
                .iter()
                .filter(|it| it.variant == 1)
                .filter_map(|it| self.find(&it.from));
            for source in
                Vec::from_iter(tables.flat_map(|it| self.upstream(it).into_iter().chain([it])))
            {
                let Component { kind, time, bounded, name, .. } = &mut self.components[source];
                if *kind == Kind::Source && time.is_none() && !*bounded {
                    let timeless = EventTime { source: TimeSource::Timeless, ..EventTime::given() };
                    *time = Some(timeless.max_delay(Duration::ZERO).idle_after(Duration::ZERO));
                    let caveat = format!(
                        "sees `{name}` as it is when a record comes, since that has no `time`"
                    );
                    self.components[at].caveat = Some(caveat);
                }
            }
        }
    }
}

/// Where an instance of a source stands in event time, in microseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lag {
    /// The newest time in any of its partitions.
    pub newest: i64,
    /// The partition that holds its watermark, with the newest time in that.
    pub holder: Option<(String, i64)>,
    /// That has been read to its end, and has had nothing new for a while.
    pub is_silent: bool,
}
