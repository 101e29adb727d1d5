//! What a main class has submitted, and the plan for that.

use std::time::Duration;

use ardea_plan::{
    Component, DEFAULT_STREAM, Grouping, Guarantee, Input, Kind, LogicalPlan, Place, Resources,
    Stream,
};
use ardea_runtime::Values;
use serde::Deserialize;

const MIB: u64 = 1 << 20;
/// What a JVM takes beyond its heap.
const OVERHEAD: u64 = 384 * MIB;
const EXECUTOR: Resources = Resources { millicores: 100, memory: 8 * MIB, disk: 64 * MIB };

/// The part of it that Rust reads. `Submission.java` writes it.
#[derive(Deserialize)]
pub struct Job {
    name: String,
    workers: usize,
    acked: bool,
    /// In seconds.
    timeout: Option<u64>,
    retries: Option<u32>,
    /// In MiB.
    heap: u64,
    components: Vec<Part>,
    pub inactive: bool,
    pub environment: Values,
    /// For the JVM.
    pub options: Vec<String>,
    /// What goes before the jars, and after them.
    pub class_path: [Vec<String>; 2],
}

#[derive(Deserialize)]
struct Part {
    name: String,
    spout: bool,
    executors: usize,
    tasks: usize,
    inputs: Vec<String>,
    fields: Vec<String>,
}

impl Job {
    /// All that one executor sends to another takes one channel, which keeps the order between streams.
    pub fn plan(&self, place: &Place) -> LogicalPlan {
        let component = |Part { name, spout, executors, tasks, inputs, fields }: &Part| {
            let input = |from: &String| Input {
                from: from.clone(),
                stream: DEFAULT_STREAM.to_owned(),
                grouping: Grouping::Custom,
                variant: 0,
                place: place.clone(),
            };
            Component {
                parallelism: *executors,
                tasks: Some(*tasks),
                resources: EXECUTOR,
                inputs: inputs.iter().map(input).collect(),
                streams: vec![Stream::new(DEFAULT_STREAM, fields)],
                ..Component::new(name, if *spout { Kind::Spout } else { Kind::Bolt }, place.clone())
            }
        };
        let mut plan = LogicalPlan::new(&self.name, place.clone());
        plan.components = self.components.iter().map(component).collect();
        plan.settings.guarantee =
            if self.acked { Guarantee::AtLeastOnce } else { Guarantee::AtMostOnce };
        plan.settings.message_timeout = self.timeout.map(Duration::from_secs);
        plan.settings.retries = self.retries.unwrap_or(plan.settings.retries);
        plan.packing.containers =
            Some(self.workers.min(self.components.iter().map(|it| it.executors).sum()));
        (plan.packing.shared_process, plan.packing.shared_memory) =
            (true, self.heap * MIB + OVERHEAD);
        plan
    }
}
