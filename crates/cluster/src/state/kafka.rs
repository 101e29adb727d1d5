//! Samza's coordinator stream: a state manager on a compacted Kafka topic.
//!
//! Kafka has no compare-and-set, so each change is appended with the version that it is meant to
//! follow. Of those that follow the newest version, the first counts, and its offset is the next. Each
//! has a key of its own, so that compaction takes only those that were cleared for being outdated.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use ardea_kafka::{Brokers, Log, Producer};
use rdkafka::producer::BaseRecord;
use serde::{Deserialize, Serialize};

use super::{StateManager, Version};

const TOPIC: &str = "ardea-coordinator";

/// A record's key, as JSON.
#[derive(Serialize, Deserialize)]
struct Change {
    key: String,
    follows: Version,
    deletes: bool,
    id: u64,
}

#[derive(Default)]
struct Entry {
    /// Of the change that counts: what it follows, its version, its record's key, and the value.
    follows: Option<Version>,
    version: Version,
    record: Vec<u8>,
    value: Option<Vec<u8>>,
    /// The keys of the other records.
    outdated: HashSet<Vec<u8>>,
}

/// A client of such a topic.
pub struct Kafka {
    brokers: Brokers,
    topic: String,
    log: Log,
    producer: Producer,
    entries: HashMap<String, Entry>,
}

impl Kafka {
    /// For `HOST:PORT[,…][/TOPIC]`, with settings of librdkafka's.
    pub fn new(
        address: &str,
        properties: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self> {
        let (address, topic) = address.split_once('/').unwrap_or((address, TOPIC));
        let own = [
            ("message.max.bytes", Log::MAX_RECORD),
            ("fetch.max.bytes", Log::MAX_RECORD),
            ("compression.type", "zstd"),
            ("linger.ms", "0"),
        ];
        let properties =
            own.into_iter().map(|it| (it.0.to_owned(), it.1.to_owned())).chain(properties);
        let brokers = Brokers { address: address.to_owned(), properties: properties.collect() };
        let (log, producer) = (Log::open(&brokers, topic)?, brokers.producer(None)?);
        Ok(Self { brokers, topic: topic.to_owned(), log, producer, entries: HashMap::new() })
    }

    /// Reads to the end, and says whether the record with this key was among them and counted.
    fn catch_up(&mut self, own: &[u8]) -> Result<bool> {
        let mut counted = false;
        self.log.catch_up(|offset, record, value| {
            let Ok(Change { key, follows, deletes, .. }) = serde_json::from_slice(record) else {
                return;
            };
            let entry = self.entries.entry(key).or_default();
            match value {
                None => _ = entry.outdated.remove(record),
                Some(value) if Some(follows) > entry.follows => {
                    let before = std::mem::replace(&mut entry.record, record.to_vec());
                    entry.outdated.extend(entry.follows.replace(follows).map(|_| before));
                    (entry.version, entry.value) =
                        (offset as u64 + 1, (!deletes).then(|| value.to_vec()));
                    counted |= record == own;
                }
                Some(_) => _ = entry.outdated.insert(record.to_vec()),
            }
        })?;
        Ok(counted)
    }

    /// Tries to follow the version that was last read.
    fn change(&mut self, key: &str, value: Option<&[u8]>) -> Result<bool> {
        let entry = self.entries.entry(key.to_owned()).or_default();
        let change = Change {
            key: key.to_owned(),
            follows: entry.version,
            deletes: value.is_none(),
            id: fastrand::u64(..),
        };
        let (own, to) = (serde_json::to_vec(&change)?, || BaseRecord::to(&self.topic).partition(0));
        let cleared = entry.outdated.iter().map(|it| to().key(&it[..]));
        let sent = cleared
            .chain([to().key(&own[..]).payload(value.unwrap_or_default())])
            .try_for_each(|it| self.brokers.send(&self.producer, it));
        if let Err(error) = sent.and_then(|()| self.brokers.flush(&self.producer)) {
            self.producer = self.brokers.producer(None)?;
            return Err(error);
        }
        self.catch_up(&own)
    }
}

impl StateManager for Kafka {
    fn get(&mut self, key: &str) -> Result<Option<(Version, Vec<u8>)>> {
        self.catch_up(&[])?;
        Ok(self.entries.get(key).and_then(|it| Some((it.version, it.value.clone()?))))
    }

    fn put(&mut self, key: &str, expected: Option<Version>, value: &[u8]) -> Result<bool> {
        Ok(self.get(key)?.map(|it| it.0) == expected && self.change(key, Some(value))?)
    }

    fn delete(&mut self, key: &str) -> Result<()> {
        while self.get(key)?.is_some() && !self.change(key, None)? {}
        Ok(())
    }

    fn list(&mut self, namespace: &str) -> Result<Vec<String>> {
        self.catch_up(&[])?;
        let keys = self.entries.iter().filter(|it| it.1.value.is_some()).map(|it| it.0);
        Ok(keys
            .filter_map(|it| Some(it.strip_prefix(namespace)?.strip_prefix('/')?.to_owned()))
            .collect())
    }
}
