//! Writes each batch in one transaction, with its mark, which goes to a compacted topic.
//!
//! A writer's name is also the id of its transactions. So whoever takes a writer over first ends what
//! it had begun and shuts it out, and only then reads its mark.

use anyhow::Result;
use ardea_instance::encoding::{Decoder, Encoder, Entries, Value as _};
use ardea_instance::hosting::Values;
use ardea_instance::{BadRecord, Batch, Instance, Record, Sink, SinkContext, Timestamp};
use ardea_kafka::{Brokers, Log, PATIENCE, Producer};
use ardea_operators::json::plain;
use ardea_operators::{Layout, NIL};
use rdkafka::message::Header;
use rdkafka::producer::{BaseRecord, Producer as _};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use super::message::{Format, HEADERS, KEY, TIMESTAMP, bytes_of};
use crate::marks::{Mark, Marks};
use crate::{Live, is_delete};

/// librdkafka's default for `message.max.bytes`, and what it adds to a message.
const MAX_MESSAGE: (usize, usize) = (1_000_000, 100);

/// A sink that writes to a topic.
#[derive(Clone, Serialize, Deserialize)]
pub struct Writer {
    brokers: Brokers,
    topic: String,
    format: Format,
    key: String,
    progress: String,
    #[serde(skip)]
    marks: Marks,
    /// With the writer that it is, and that one's last mark if it is known.
    #[serde(skip)]
    producer: Live<(Producer, Option<String>, Option<String>)>,
    #[serde(skip)]
    value: Vec<u8>,
}

impl Writer {
    /// Of JSON objects, with the field `_key` as their key.
    pub fn new(brokers: Brokers, topic: &str) -> Self {
        let (topic, key, progress) =
            (topic.to_owned(), KEY.to_owned(), "ardea-progress".to_owned());
        let (marks, producer, value) = Default::default();
        Self { brokers, topic, format: Format::Json, key, progress, marks, producer, value }
    }

    /// Writes values in another format.
    #[must_use]
    pub fn format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// Takes the key from this field.
    #[must_use]
    pub fn key(self, field: &str) -> Self {
        Self { key: field.to_owned(), ..self }
    }

    /// Keeps its marks in another topic than `ardea-progress`.
    #[must_use]
    pub fn progress_topic(self, topic: &str) -> Self {
        Self { progress: topic.to_owned(), ..self }
    }

    /// Asks the brokers whether the topic is there.
    pub fn check(&self) -> Result<()> {
        self.brokers
            .partitions(&self.brokers.consumer("ardea", "read_committed")?, &self.topic)
            .map(drop)
    }

    fn connect(&self, writer: Option<&str>) -> Result<Producer> {
        self.check()?;
        let producer = self.brokers.producer(writer)?;
        if writer.is_some() {
            producer
                .init_transactions(PATIENCE)
                .map_err(|it| self.brokers.explain(it, producer.context()))?;
        }
        Ok(producer)
    }

    fn last_mark(&self, writer: &str) -> Result<String> {
        let mut last = String::new();
        Log::open(&self.brokers, &self.progress)?.catch_up(|_, key, mark| {
            if key == writer.as_bytes() {
                last = String::from_utf8_lossy(mark.unwrap_or_default()).into_owned();
            }
        })?;
        Ok(last)
    }

    fn send(&self, producer: &Producer, batch: &Batch) -> Result<()> {
        let staged = &mut Decoder::new(batch.bytes);
        while !staged.is_empty() {
            let mut record = BaseRecord::to(&self.topic);
            (record.key, record.payload, record.timestamp) =
                (Option::decode(staged)?, Option::decode(staged)?, Option::decode(staged)?);
            for (key, value) in Entries::of_map(staged.value()?).into_iter().flatten() {
                let text = (value != NIL).then(|| plain(value)).transpose()?;
                let (value, headers) =
                    (text.as_deref().map(bytes_of), record.headers.unwrap_or_default());
                record.headers = Some(headers.insert(Header { key, value: value.as_deref() }));
            }
            self.brokers.send(producer, record)?;
        }
        Ok(())
    }
}

impl Sink for Writer {
    type In<'a> = Record<'a>;

    const EXACTLY_ONCE: bool = true;

    fn open(&mut self, instance: &mut Instance) -> Result<()> {
        self.marks = Marks::new(instance);
        let writer = self.marks.writer.clone();
        let producer = self.connect(writer.as_deref())?;
        writer.as_ref().map(|_| Log::open(&self.brokers, &self.progress)).transpose()?;
        // No one can have had this attempt's batches, unless they have shut this producer out since.
        self.producer.0 = Some((producer, writer, None));
        Ok(())
    }

    fn write(&mut self, record: Record, context: &mut SinkContext) -> Result<()> {
        let given = |name: &str| record.field(name).filter(|it| *it != NIL);
        let key = given(&self.key).map(plain).transpose()?;
        let (key, headers) = (key.as_deref().map(bytes_of), given(HEADERS).unwrap_or(NIL));
        let time = given(TIMESTAMP).map(|it| Timestamp::decode(&mut Decoder::new(it))).transpose();
        let time =
            time.map_err(|error| BadRecord::error(format!("can't read `{TIMESTAMP}`: {error}")))?;
        let (is_tombstone, value) = (key.is_some() && is_delete(record), &mut self.value);
        value.clear();
        match self.format {
            _ if is_tombstone => {}
            Format::Text => value.extend(Layout::text(record)?.as_bytes()),
            Format::Json => {
                let fields =
                    record.entries().filter(|it| ![KEY, HEADERS, TIMESTAMP].contains(&it.0));
                serde_json::Serializer::new(&mut *value)
                    .collect_map(fields.map(|it| (it.0, Values(it.1))))?;
            }
        }
        let size =
            key.as_ref().map_or(0, |it| it.len()) + value.len() + headers.len() + MAX_MESSAGE.1;
        let most = self.brokers.properties.get("message.max.bytes").and_then(|it| it.parse().ok());
        if size > most.unwrap_or(MAX_MESSAGE.0) {
            return Err(BadRecord::error(format!(
                "it takes {size} bytes; raise the property `message.max.bytes`, and the topic's limit"
            )));
        }
        Encoder::append(context.staged(), |staged| {
            use ardea_instance::encoding::Encode;
            [key.as_deref(), (!is_tombstone).then_some(&value[..])]
                .iter()
                .for_each(|it| it.encode(staged));
            time.map(Timestamp::millis).encode(staged);
            staged.raw(headers);
        });
        Ok(())
    }

    fn prepare(&mut self, staged: &mut Vec<u8>, _: bool) -> Result<Value> {
        self.marks.next(staged)
    }

    fn publish(&mut self, batch: Batch) -> Result<()> {
        let note = Mark::of(&batch)?;
        let (writer, mark) = note.map(|it| (it.writer, it.mark)).unzip();
        let kept = self.producer.0.take().filter(|it| it.1 == writer);
        let (is_sure, last) =
            (kept.is_some() && !batch.recovered, kept.as_ref().and_then(|it| it.2.clone()));
        let producer = kept.map_or_else(|| self.connect(writer.as_deref()), |it| Ok(it.0))?;
        let explain = |error| self.brokers.explain(error, producer.context());
        let last = match &writer {
            Some(writer) if last.is_none() && !is_sure => Some(self.last_mark(writer)?),
            _ => last,
        };
        match writer.as_ref().zip(mark.as_ref()) {
            None => self.send(&producer, &batch).and_then(|()| self.brokers.flush(&producer))?,
            Some(_) if last >= mark => {}
            Some((writer, mark)) => {
                producer.begin_transaction().map_err(explain)?;
                let record = BaseRecord::to(&self.progress).partition(0).key(writer.as_bytes());
                self.brokers.send(&producer, record.payload(mark.as_bytes()))?;
                self.send(&producer, &batch).and_then(|()| self.brokers.flush(&producer))?;
                batch.written()?;
                producer.commit_transaction(PATIENCE).map_err(explain)?;
            }
        }
        self.producer.0 = Some((producer, writer, last.max(mark)));
        Ok(())
    }
}
