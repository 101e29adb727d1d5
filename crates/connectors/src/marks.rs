//! How a sink knows a batch that it has published before.
//!
//! Each instance of a sink is a writer, whose batches have ever greater marks, also from one attempt to
//! the next. The other side keeps each writer's last mark, and changes it in one step with the data.

use anyhow::Result;
use ardea_instance::{Batch, Instance};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A batch's note.
#[derive(Serialize, Deserialize)]
pub struct Mark {
    pub writer: String,
    /// These are in order as text.
    pub mark: String,
}

impl Mark {
    /// There is none without checkpoints.
    pub fn of(batch: &Batch) -> Result<Option<Self>> {
        Ok(Deserialize::deserialize(batch.note)?)
    }
}

#[derive(Clone, Default)]
pub struct Marks {
    /// If there are checkpoints.
    pub writer: Option<String>,
    attempt: u64,
    batches: u64,
}

impl Marks {
    pub fn new(instance: &Instance) -> Self {
        let (topology, job, attempt) = (instance.topology(), instance.job(), instance.attempt());
        let writer = format!("ardea-{topology}-{job}-{}-{}", instance.name(), instance.index());
        Self { writer: (attempt > 0).then_some(writer), attempt, batches: 0 }
    }

    /// The note for a batch of these bytes.
    pub fn next(&mut self, staged: &[u8]) -> Result<Value> {
        self.batches += 1;
        let mark = format!("{:016x}-{:012x}", self.attempt, self.batches);
        let writer = self.writer.clone().filter(|_| !staged.is_empty());
        Ok(serde_json::to_value(writer.map(|writer| Mark { writer, mark }))?)
    }
}
