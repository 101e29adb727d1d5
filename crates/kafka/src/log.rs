//! A compacted topic with one partition, which is read from where it was left to its end.

use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_instance::{Fatal, Unavailable};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::{Brokers, Consumer, PATIENCE, Watch};

/// A reader of such a topic.
pub struct Log {
    brokers: Brokers,
    topic: String,
    reader: Consumer,
    /// Sees past open transactions.
    probe: Consumer,
    next: Option<i64>,
}

impl Log {
    /// The size of the largest record.
    pub const MAX_RECORD: &str = "16777216";

    /// Makes the topic, unless it is there.
    pub fn open(brokers: &Brokers, topic: &str) -> Result<Self> {
        let mut brokers = brokers.clone();
        brokers.properties.remove("isolation.level");
        brokers.properties.insert("fetch.wait.max.ms".to_owned(), "10".to_owned());
        let probe = brokers.consumer("ardea", "read_uncommitted")?;
        if brokers.try_partitions(&probe, topic)?.is_none() {
            // Small segments are soon compacted, which keeps it quick to read.
            let new = NewTopic::new(topic, 1, TopicReplication::Fixed(-1))
                .set("cleanup.policy", "compact")
                .set("min.compaction.lag.ms", "600000")
                .set("segment.bytes", Self::MAX_RECORD)
                .set("max.message.bytes", Self::MAX_RECORD);
            let admin: AdminClient<Watch> = brokers.client(&[], &[])?;
            let options = AdminOptions::new().request_timeout(Some(PATIENCE));
            let made = futures_executor::block_on(admin.create_topics([&new], &options));
            let made = made.map_err(|error| brokers.explain(error, probe.context()))?;
            if let Some(Err((_, code))) =
                made.first().filter(|it| !matches!(it, Err((_, Code::TopicAlreadyExists))))
            {
                let cure = "have it made with one partition and `cleanup.policy=compact`";
                return Err(Fatal::error(format!(
                    "can't make the topic `{topic}`: {code}; {cure}"
                )));
            }
        }
        let reader = brokers.consumer("ardea", "read_committed")?;
        Ok(Self { brokers, topic: topic.to_owned(), reader, probe, next: None })
    }

    /// The offset after the last that a consumer can see. A new topic takes a moment to have a leader.
    fn end(&self, consumer: &Consumer, started: Instant) -> Result<i64> {
        loop {
            match consumer.fetch_watermarks(&self.topic, 0, PATIENCE) {
                Ok((_, end)) => return Ok(end),
                Err(_) if started.elapsed() < PATIENCE => {
                    std::thread::sleep(Duration::from_millis(20))
                }
                Err(error) => {
                    Brokers::is_troubled(consumer);
                    return Err(self.brokers.explain(error, consumer.context()));
                }
            }
        }
    }

    /// Visits the offset, the key and the value of each new record, at least of all that were written
    /// before this call. It waits for the transactions among those.
    pub fn catch_up(&mut self, mut visit: impl FnMut(i64, &[u8], Option<&[u8]>)) -> Result<()> {
        let started = Instant::now();
        let (end, explain) =
            (self.end(&self.probe, started)?, |it| self.brokers.explain(it, self.reader.context()));
        if end <= self.next.unwrap_or_default() {
            return Ok(());
        }
        while self.end(&self.reader, started)? < end {
            if started.elapsed() > PATIENCE {
                return Err(Unavailable::error(format!(
                    "a transaction is still open in `{}`",
                    self.topic
                )));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        let mut partition = TopicPartitionList::new();
        partition.add_partition_offset(
            &self.topic,
            0,
            self.next.map_or(Offset::Beginning, Offset::Offset),
        )?;
        self.reader.assign(&partition).map_err(explain)?;
        let read = loop {
            match self.reader.poll(PATIENCE).unwrap_or(Err(KafkaError::NoMessageReceived)) {
                Ok(record) => {
                    visit(record.offset(), record.key().unwrap_or_default(), record.payload());
                    self.next = Some(record.offset() + 1);
                }
                Err(KafkaError::PartitionEOF(_)) => break Ok(()),
                Err(error) => break Err(explain(error)),
            }
        };
        self.reader.unassign().map_err(explain)?;
        read.map(|()| self.next = self.next.max(Some(end)))
    }
}
