//! Clients of a Kafka cluster, whose errors say whether to try again, and a compacted topic as a log.

mod log;
mod queue;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use ardea_instance::{Fatal, Unavailable};
use ardea_plan::suggest;
pub use log::Log;
pub use queue::{Message, Queue};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};
use serde::{Deserialize, Serialize};

/// How long a request may take.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// A consumer that is watched.
pub type Consumer = BaseConsumer<Watch>;
/// A producer that is watched.
pub type Producer = BaseProducer<Watch>;

/// Keeps what a client's own threads have found wrong.
#[derive(Default)]
pub struct Watch {
    connection: Mutex<Option<(Code, String)>>,
    delivery: Mutex<Option<KafkaError>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic under this lock")
}

impl ClientContext for Watch {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        if let Some(code) =
            code.filter(|it| !matches!(it, Code::AllBrokersDown | Code::PartitionEOF))
        {
            *lock(&self.connection) = Some((code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for Watch {}

impl ProducerContext for Watch {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            lock(&self.delivery).get_or_insert(error.clone());
        }
    }
}

/// A cluster, and how to reach it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Brokers {
    /// `HOST:PORT`, or several with commas between.
    pub address: String,
    /// Settings of librdkafka's.
    pub properties: BTreeMap<String, String>,
}

impl Brokers {
    /// With no settings.
    pub fn new(address: &str) -> Self {
        Self { address: address.to_owned(), properties: BTreeMap::new() }
    }

    /// A client with defaults that the properties can change, and settings that they can't.
    pub fn client<T: FromClientConfigAndContext<Watch>>(
        &self,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<T> {
        let mut config = ClientConfig::new();
        let common = [
            ("client.id", "ardea"),
            ("reconnect.backoff.max.ms", "1000"),
            ("socket.keepalive.enable", "true"),
            ("socket.nagle.disable", "true"),
            ("enable.metrics.push", "false"),
        ];
        let given = self.properties.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let own = [("bootstrap.servers", &*self.address), ("allow.auto.create.topics", "false")];
        for (key, value) in
            common.iter().chain(defaults).copied().chain(given).chain(own).chain(fixed.to_vec())
        {
            config.set(key, value);
        }
        config.set_log_level(RDKafkaLogLevel::Emerg).create_with_context(Watch::default()).map_err(
            |error| {
                // The error's own text has the value, which may be a secret.
                let cause = match error {
                    KafkaError::ClientConfig(_, cause, key, _) => {
                        format!("the property `{key}`: {cause}")
                    }
                    other => other.to_string(),
                };
                let lacks_tls = !cfg!(feature = "tls")
                    && ["SSL", "SASL mechanism"].iter().any(|it| cause.contains(it));
                let cure = if lacks_tls {
                    "; TLS and SCRAM need Ardea built with `--features kafka-tls`"
                } else {
                    ""
                };
                Fatal::error(format!("Kafka's client refuses {cause}{cure}"))
            },
        )
    }

    /// A consumer of a group that is given its partitions, and commits only when told to.
    pub fn consumer(&self, group: &str, isolation: &str) -> Result<Consumer> {
        let defaults = [
            ("group.id", group),
            ("isolation.level", isolation),
            ("fetch.wait.max.ms", "100"),
            ("fetch.queue.backoff.ms", "5"),
            ("fetch.error.backoff.ms", "100"),
            ("queued.max.messages.kbytes", "2048"),
            ("fetch.max.bytes", "8388608"),
        ];
        let fixed = [
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
        ];
        self.client(&defaults, &fixed)
    }

    /// A producer that keeps order, repeats nothing, and chooses partitions as Java's does.
    pub fn producer(&self, transactions: Option<&str>) -> Result<Producer> {
        let fixed = [
            ("enable.idempotence", "true"),
            ("delivery.report.only.error", "true"),
            ("queue.buffering.max.messages", "0"),
        ];
        let fixed = Vec::from_iter(
            fixed.into_iter().chain(transactions.map(|it| ("transactional.id", it))),
        );
        self.client(&[("partitioner", "murmur2_random")], &fixed)
    }

    /// Makes an error [`Fatal`] or [`Unavailable`], with what the client knows of its cause.
    pub fn explain(&self, error: KafkaError, watch: &Watch) -> Error {
        let (connection, at) = (lock(&watch.connection).take(), &self.address);
        let error = lock(&watch.delivery).take().unwrap_or(error);
        let code = match &error {
            KafkaError::Transaction(error) => Some(error.code()),
            other => other.rdkafka_error_code(),
        };
        match (code, connection) {
            (_, Some((Code::Authentication | Code::SSL, reason)))
                if !reason.contains("transport") =>
            {
                Fatal::error(format!(
                    "Kafka at {at} doesn't let it in; check its `properties`: {reason}"
                ))
            }
            (
                Some(
                    Code::TopicAuthorizationFailed
                    | Code::GroupAuthorizationFailed
                    | Code::ClusterAuthorizationFailed
                    | Code::TransactionalIdAuthorizationFailed
                    | Code::MessageSizeTooLarge
                    | Code::InvalidRecord
                    | Code::InvalidTimestamp
                    | Code::InvalidTopic
                    | Code::InvalidTransactionTimeout
                    | Code::PolicyViolation,
                ),
                _,
            ) => Fatal::error(format!("Kafka at {at} refuses: {error}")),
            (_, Some((_, reason))) => {
                Unavailable::error(format!("can't reach Kafka at {at}: {reason}"))
            }
            (_, None) => Unavailable::error(format!("Kafka at {at} doesn't serve: {error}")),
        }
    }

    /// Whether a consumer has had trouble with a connection, since it was last asked for partitions.
    pub fn is_troubled(consumer: &Consumer) -> bool {
        while consumer.poll(Duration::ZERO).is_some() {}
        lock(&consumer.context().connection).is_some()
    }

    /// How many partitions a topic has, if there is one.
    pub fn try_partitions(&self, consumer: &Consumer, topic: &str) -> Result<Option<i32>> {
        let (started, watch) = (Instant::now(), consumer.context());
        let metadata = loop {
            match consumer
                .fetch_metadata(Some(topic), Duration::from_millis(500).max(started.elapsed()))
            {
                Ok(metadata) => break metadata,
                Err(error) if Self::is_troubled(consumer) || started.elapsed() > PATIENCE => {
                    return Err(self.explain(error, watch));
                }
                Err(_) => {}
            }
        };
        Self::is_troubled(consumer);
        lock(&watch.connection).take();
        let Some(topic) = metadata.topics().first() else { return Ok(None) };
        match topic.error().map(Code::from) {
            None => Ok(Some(topic.partitions().len() as i32)),
            Some(Code::UnknownTopicOrPartition) => Ok(None),
            Some(code) => Err(self.explain(KafkaError::MetadataFetch(code), watch)),
        }
    }

    /// The same, for a topic that must be there.
    pub fn partitions(&self, consumer: &Consumer, topic: &str) -> Result<i32> {
        self.try_partitions(consumer, topic)?.ok_or_else(|| {
            let all = consumer.fetch_metadata(None, PATIENCE);
            let names = all.iter().flat_map(|it| it.topics()).map(|it| it.name());
            let hint = suggest(topic, names.filter(|it| !it.starts_with("__")).take(1000));
            Fatal::error(format!("Kafka at {} has no topic `{topic}`; {hint}", self.address))
        })
    }

    /// Hands a producer a record.
    #[inline]
    pub fn send(&self, producer: &Producer, record: BaseRecord<'_, [u8], [u8]>) -> Result<()> {
        producer.send(record).map_err(|(error, _)| self.explain(error, producer.context()))
    }

    /// Waits until the brokers have all that a producer was handed.
    pub fn flush(&self, producer: &Producer) -> Result<()> {
        let started = Instant::now();
        let mut flushed = producer.flush(Duration::from_millis(2));
        while flushed.is_err() && started.elapsed() < PATIENCE {
            flushed = producer.flush(Duration::from_millis(2).max(started.elapsed() / 8));
        }
        let failed = lock(&producer.context().delivery).clone();
        failed.map_or(flushed, Err).map_err(|error| self.explain(error, producer.context()))
    }
}
