//! Reads topics. The job keeps the offsets, and tells the group of them only so that its lag can be seen.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_instance::{Fatal, Instance, Next, Source, SourceContext, Timestamp, Unavailable};
use ardea_kafka::{Brokers, Consumer, PATIENCE, Queue};
use ardea_operators::{Parse, Row, Typed};

use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::message::{Format, Reading};
use crate::Live;

/// How many messages of one partition are read before another has its turn.
const TURN: usize = 1000;
/// The time between two looks for new partitions.
const DISCOVERY: Duration = Duration::from_secs(5);

/// Where a new job begins.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Start {
    /// At the oldest message.
    Earliest,
    /// After the newest.
    Latest,
    /// Where the property `group.id` has come to, or else at the oldest.
    Committed,
    /// At the first message of this time or later.
    At(Timestamp),
}

/// A partition of a topic.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Partition {
    topic: String,
    number: i32,
    #[serde(skip)]
    start: Position,
}

/// The next offset, unless that is the oldest, and the one to end at.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Position {
    next: Option<i64>,
    end: Option<i64>,
}

struct Session {
    /// With whether each has been read to its end.
    queues: HashMap<Partition, (Queue, bool)>,
    consumer: Arc<Consumer>,
    told: Vec<(Partition, Position)>,
    json: Vec<u8>,
}

/// A source of what has been committed to topics.
#[derive(Clone, Serialize, Deserialize)]
pub struct Reader<P = Row> {
    brokers: Brokers,
    topics: Vec<String>,
    start: Start,
    follows: bool,
    skips_gaps: bool,
    reading: Reading,
    parser: P,
    #[serde(skip, default = "Live::default")]
    session: Live<Session>,
}

impl Reader {
    /// Of JSON objects, from the oldest on. Partition N of each topic goes to the same instance.
    pub fn new(brokers: Brokers, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            brokers,
            topics: topics.into_iter().map(Into::into).collect(),
            start: Start::Earliest,
            follows: true,
            skips_gaps: false,
            reading: Reading { format: Format::Json, key: None, fields: Vec::new() },
            parser: Row::new(&[ardea_instance::hosting::REST]),
            session: Live(None),
        }
    }

    /// Reads each message as a `T`.
    pub fn rows<T>(self) -> Reader<Typed<T>> {
        self.read_as(Typed::default())
    }

    /// Reads each message with a parser.
    pub fn read_as<P>(self, parser: P) -> Reader<P> {
        let Self { brokers, topics, start, follows, skips_gaps, reading, .. } = self;
        Reader { brokers, topics, start, follows, skips_gaps, reading, parser, session: Live(None) }
    }
}

fn one(Partition { topic, number, .. }: &Partition, offset: Offset) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    Ok(list.add_partition_offset(topic, *number, offset).map(|()| list)?)
}

fn offset_of(list: &TopicPartitionList, partition: &Partition) -> Option<i64> {
    list.find_partition(&partition.topic, partition.number)?.offset().to_raw().filter(|&it| it >= 0)
}

impl<P> Reader<P> {
    /// Has a new job begin elsewhere than at the oldest message.
    #[must_use]
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Ends where the topics ended when the job began.
    #[must_use]
    pub fn once(self) -> Self {
        Self { follows: false, ..self }
    }

    /// Goes on, with a dead letter, where messages have been deleted before they were read.
    #[must_use]
    pub fn skip_gaps(self) -> Self {
        Self { skips_gaps: true, ..self }
    }

    /// Reads values in another format.
    #[must_use]
    pub fn format(mut self, format: Format) -> Self {
        self.reading.format = format;
        self
    }

    /// Gives a message's key to this field.
    #[must_use]
    pub fn key(mut self, field: &str) -> Self {
        self.reading.key = Some(field.to_owned());
        self
    }

    /// Adds one of [`FIELDS`](super::FIELDS) to each record.
    #[must_use]
    pub fn with(mut self, field: &str) -> Self {
        self.reading.fields.push(field.to_owned());
        self
    }

    fn list(&self, consumer: &Consumer) -> Result<Vec<Partition>> {
        let mut all = Vec::new();
        for topic in &self.topics {
            let numbers = 0..self.brokers.partitions(consumer, topic)?;
            all.extend(numbers.map(|number| Partition {
                topic: topic.clone(),
                number,
                start: Position::default(),
            }));
        }
        Ok(all)
    }

    fn locate(&self, consumer: &Consumer, partition: &Partition) -> Result<Position> {
        let explain = |error| self.brokers.explain(error, consumer.context());
        let end = || {
            consumer
                .fetch_watermarks(&partition.topic, partition.number, PATIENCE)
                .map(|it| it.1)
                .map_err(explain)
        };
        let next = match self.start {
            Start::Earliest => None,
            Start::Latest => Some(end()?),
            Start::Committed => offset_of(
                &consumer
                    .committed_offsets(one(partition, Offset::Invalid)?, PATIENCE)
                    .map_err(explain)?,
                partition,
            ),
            Start::At(time) => {
                let (end, wanted) = (end()?, one(partition, Offset::Offset(time.millis().max(0)))?);
                offset_of(
                    &consumer.offsets_for_times(wanted, PATIENCE).map_err(explain)?,
                    partition,
                )
                .or(Some(end))
            }
        };
        Ok(Position { next, end: (!self.follows).then(end).transpose()? })
    }

    fn connect(&mut self, instance: &Instance) -> Result<()> {
        if self.session.0.is_none() {
            // A program that this job replaces may have a group of the same name.
            let group = format!("ardea.{}", instance.topology());
            let (consumer, (queues, told, json)) =
                (self.brokers.consumer(&group, "read_committed")?, Default::default());
            self.session.0 = Some(Session { queues, consumer: consumer.into(), told, json });
        }
        Ok(())
    }
}

impl Session {
    fn assign(
        &mut self,
        partition: &Partition,
        position: Position,
        instance: &Instance,
    ) -> Result<()> {
        let queue =
            Queue::new(&self.consumer, &partition.topic, partition.number, instance.waker());
        let queue = queue.ok_or_else(|| Unavailable::error("a partition has no queue"))?;
        self.consumer.incremental_assign(&one(
            partition,
            position.next.map_or(Offset::Beginning, Offset::Offset),
        )?)?;
        self.queues.insert(partition.clone(), (queue, false));
        Ok(())
    }

    /// What to say of an offset that the partition doesn't have, and where it can go on.
    fn gap(
        &mut self,
        brokers: &Brokers,
        partition: &Partition,
        next: Option<i64>,
    ) -> Result<(Option<String>, i64)> {
        let range = self.consumer.fetch_watermarks(&partition.topic, partition.number, PATIENCE);
        let (oldest, end) =
            range.map_err(|error| brokers.explain(error, self.consumer.context()))?;
        self.consumer.incremental_unassign(&one(partition, Offset::Invalid)?)?;
        self.queues.remove(partition);
        Ok(match next.unwrap_or(oldest) {
            next if next < oldest => (
                Some(format!("offsets {next} to {} are gone, and were never read", oldest - 1)),
                oldest,
            ),
            next if next > end => (
                Some(format!(
                    "it ends at {end}, before the job's offset {next}, so it has been made anew"
                )),
                oldest,
            ),
            next => (None, next),
        })
    }
}

impl<P: Parse> Source for Reader<P> {
    type Out<'a> = P::Out<'a>;
    type Partition = Partition;
    type Position = Position;

    fn partitions(&self) -> Result<Vec<Partition>> {
        let consumer = self.brokers.consumer("ardea", "read_committed")?;
        let mut all = match self.list(&consumer) {
            Err(error)
                if error.is::<Unavailable>() && self.follows && self.start == Start::Earliest =>
            {
                Vec::new()
            }
            listed => listed?,
        };
        all.iter_mut()
            .try_for_each(|it| self.locate(&consumer, it).map(|start| it.start = start))?;
        Ok(all)
    }

    fn name(&self, Partition { topic, number, .. }: &Partition) -> String {
        format!("partition {number} of `{topic}`")
    }

    fn size(&self, Partition { start, .. }: &Partition) -> Option<u64> {
        Some((start.end? - start.next.unwrap_or_default()).max(0) as u64)
    }

    fn group(&self, partition: &Partition) -> Option<usize> {
        Some(partition.number as usize)
    }

    fn start(&self, partition: &Partition) -> Option<Position> {
        Some(partition.start)
    }

    fn backlog(&self, partition: &Partition, position: &Position) -> Option<u64> {
        let (queue, is_at_end) = self.session.0.as_ref()?.queues.get(partition)?;
        if *is_at_end {
            Some(0)
        } else {
            u64::try_from(queue.end(&partition.topic, partition.number)? - position.next?).ok()
        }
    }

    fn grows(&self) -> bool {
        self.follows
    }

    fn discover(
        &mut self,
        _: &[(&Partition, &Position)],
        instance: &Instance,
    ) -> Result<(Vec<Partition>, Duration)> {
        self.connect(instance)?;
        let listed = self.session.0.as_ref().map(|it| self.list(&it.consumer)).transpose()?;
        Ok((listed.unwrap_or_default(), DISCOVERY))
    }

    fn commit(&mut self, positions: &[(Partition, Position)]) -> Result<()> {
        let Some(session) = self.session.0.as_mut().filter(|it| it.told != positions) else {
            return Ok(());
        };
        let mut offsets = TopicPartitionList::new();
        for (partition, next) in positions.iter().filter_map(|it| Some((&it.0, it.1.next?))) {
            offsets.add_partition_offset(
                &partition.topic,
                partition.number,
                Offset::Offset(next),
            )?;
        }
        // No result depends on this, so it isn't waited for.
        if session.consumer.commit(&offsets, CommitMode::Async).is_ok() {
            session.told = positions.to_vec();
        }
        Ok(())
    }

    fn read(
        &mut self,
        partition: &Partition,
        position: &mut Position,
        context: &mut SourceContext<Self>,
    ) -> Result<Next> {
        self.connect(context)?;
        let Self {
            brokers, topics, skips_gaps, reading, parser, session: Live(Some(session)), ..
        } = self
        else {
            return Ok(Next::More);
        };
        let is_past = |offset: Option<i64>, end: Option<i64>| {
            end.is_some_and(|it| offset.unwrap_or_default() >= it)
        };
        if is_past(position.next, position.end) || !topics.contains(&partition.topic) {
            return Ok(Next::Done);
        }
        let Some((queue, is_at_end)) = session.queues.get_mut(partition) else {
            return session.assign(partition, *position, context).map(|()| Next::More);
        };
        let (place, first) = (
            |at| format!("partition {} of `{}`, offset {at}", partition.number, partition.topic),
            position.next,
        );
        let mut polled = 0;
        let end = loop {
            let Some(message) = queue.poll() else { break Some(None) };
            if let Some(error) = message.error() {
                break Some(Some((error, message.offset())));
            }
            if is_past(Some(message.offset()), position.end) {
                return Ok(Next::Done);
            }
            let json =
                reading.json(&message, (&partition.topic, partition.number), &mut session.json);
            match json.and_then(|it| parser.json(it)) {
                Ok(tuple) => tuple.map_or(Ok(()), |it| context.emit(it))?,
                Err(error) => context.set_aside(message.value().unwrap_or_default(), error),
            }
            context.place(|| place(message.offset()))?;
            (position.next, *is_at_end, polled) = (Some(message.offset() + 1), false, polled + 1);
            if polled == TURN || context.is_interrupted() {
                break None;
            }
        };
        context.advance((position.next.unwrap_or_default() - first.unwrap_or_default()) as u64);
        match end {
            None => {}
            Some(Some((Code::PartitionEOF, end))) => {
                // This passes the markers of transactions too.
                position.next = position.next.max(Some(end));
                *is_at_end = true;
                return Ok(if position.end.is_some() { Next::Done } else { Next::More });
            }
            Some(Some((Code::AutoOffsetReset | Code::OffsetOutOfRange, _))) => {
                let ((gap, next), at) = (
                    session.gap(brokers, partition, position.next)?,
                    place(position.next.unwrap_or_default()),
                );
                match gap {
                    Some(gap) if *skips_gaps => context.set_aside(b"", gap),
                    Some(gap) => {
                        return Err(Fatal::error(format!(
                            "{at}: {gap}; add `on_gap: skip` to go on without them"
                        )));
                    }
                    None => {}
                }
                context.place(|| at)?;
                position.next = Some(next);
            }
            Some(_) if polled > 0 => {}
            Some(Some((error, _))) => {
                return Err(brokers
                    .explain(KafkaError::MessageConsumption(error), session.consumer.context()));
            }
            Some(None) => {
                if Brokers::is_troubled(&session.consumer) {
                    brokers.partitions(&session.consumer, &partition.topic)?;
                }
                let wait = Next::At(Instant::now() + Duration::from_secs(1));
                return Ok(if *is_at_end { wait } else { context.lag(wait) });
            }
        }
        Ok(Next::More)
    }
}
