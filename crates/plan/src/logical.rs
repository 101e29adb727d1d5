//! The logical plan: the graph as its author wrote it, in whichever language.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{EventTime, Owners, Packing, Place, Resources};

/// The name of the only stream of a component that has one.
pub const DEFAULT_STREAM: &str = "default";

/// A topology's components and how they are joined.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogicalPlan {
    /// The topology's name.
    pub name: String,
    /// Where it was defined.
    pub place: Place,
    /// Where some of its settings were, by their names.
    pub places: BTreeMap<String, Place>,
    /// What holds for all of its components.
    pub settings: Settings,
    /// How its instances go into containers.
    pub packing: Packing,
    /// The components, in their author's order.
    pub components: Vec<Component>,
}

/// The settings of a whole topology.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// How often a tuple takes effect when something fails.
    pub guarantee: Guarantee,
    /// Exactly-once: the time from the start of one checkpoint to that of the next.
    pub checkpoint_interval: Duration,
    /// Exactly-once: a checkpoint that takes longer than this is given up for the next.
    pub checkpoint_timeout: Duration,
    /// At-least-once: the most tuples that one spout instance keeps unacked.
    pub max_pending: usize,
    /// At-least-once: how long a tuple's tree may take before it is failed.
    pub message_timeout: Option<Duration>,
    /// How many failures of one instance or container in a row are forgiven.
    pub retries: u32,
    /// A gap this long between two failures starts that count again.
    pub retry_window: Duration,
    /// A container or a master that is silent for this long is replaced.
    pub heartbeat_timeout: Duration,
    /// Each source and sink is killed at every step of a commit, one after another.
    pub crash_test: bool,
    /// No sink runs. What each gets is written under this folder.
    #[serde(default)]
    pub capture: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            guarantee: Guarantee::ExactlyOnce,
            checkpoint_interval: Duration::from_secs(1),
            checkpoint_timeout: Duration::from_secs(60),
            max_pending: 1_000_000,
            message_timeout: None,
            retries: 8,
            retry_window: Duration::from_secs(300),
            heartbeat_timeout: Duration::from_secs(30),
            crash_test: false,
            capture: None,
        }
    }
}

/// How often a tuple takes effect when something fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Guarantee {
    /// A lost instance restarts, and the tuples that it held are gone.
    AtMostOnce,
    /// A lost instance restarts, and whatever was not acked is sent again.
    AtLeastOnce,
    /// Nothing is lost or repeated: all that is joined to a lost instance goes back to a checkpoint.
    ExactlyOnce,
}

impl Guarantee {
    /// Every guarantee, weakest first.
    pub const ALL: [Self; 3] = [Self::AtMostOnce, Self::AtLeastOnce, Self::ExactlyOnce];

    /// The name that users write.
    pub fn name(self) -> &'static str {
        match self {
            Self::AtMostOnce => "at-most-once",
            Self::AtLeastOnce => "at-least-once",
            Self::ExactlyOnce => "exactly-once",
        }
    }
}

/// One node of the graph.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Component {
    /// Unique in its topology.
    pub name: String,
    /// Where it was defined.
    pub place: Place,
    /// Which trait it implements.
    pub kind: Kind,
    /// The number of its instances.
    pub parallelism: usize,
    /// For a component of Storm's, its tasks, which its instances share out.
    pub tasks: Option<usize>,
    /// Who owns its keys, or reads its partitions.
    pub owners: Owners,
    /// The bounds within which the master sets its parallelism.
    pub autoscale: Option<Autoscale>,
    /// What each of its instances needs.
    pub resources: Resources,
    /// How much it emits, compared with the others, for [`Strategy::Traffic`](crate::Strategy::Traffic).
    pub traffic: u64,
    /// The streams that it reads.
    pub inputs: Vec<Input>,
    /// The streams that it writes.
    pub streams: Vec<Stream>,
    /// Whether the engine holds state for it.
    pub stateful: bool,
    /// In its keys, a whole number equals its digits as text.
    #[serde(default)]
    pub loose_keys: bool,
    /// A new state of a bolt of the user's, which shows the fields of its type.
    pub new_state: Option<serde_json::Value>,
    /// The time between its ticks.
    pub tick: Option<Duration>,
    /// What a source has to read.
    pub partitions: Vec<Partition>,
    /// For a built-in component, what its host needs to build it.
    pub builtin: Option<serde_json::Value>,
    /// How many partitions a source has, which stays when instances get the plan without them.
    pub partition_count: usize,
    /// Whether each of a source's partitions has an end.
    pub bounded: bool,
    /// Whether a source finds more partitions while it runs.
    pub grows: bool,
    /// What a source keeps in another system, for the command that purges the job to remove.
    pub leftover: Option<serde_json::Value>,
    /// Where a source's event time comes from.
    pub time: Option<EventTime>,
    /// The most records a second that a source reads, in all.
    pub rate: Option<f64>,
    /// The variants of its input that must have event time.
    pub needs_time: Vec<usize>,
    /// A state that gets no tuple for this long is forgotten.
    pub expiry: Option<Duration>,
    /// A tuple that makes its code fail becomes a dead letter.
    pub sets_aside: bool,
    /// The settings that give its state or its output their meaning, by name.
    pub definition: BTreeMap<String, String>,
    /// Its keys as they were written, to be shown: variables aren't filled in, and secrets are hidden.
    #[serde(default)]
    pub written: BTreeMap<String, String>,
    /// A sink whose output goes to stdout.
    #[serde(default)]
    pub prints: bool,
    /// How it weakens exactly-once, as words that follow its name.
    pub caveat: Option<String>,
}

impl Component {
    /// A component with one instance, joined to nothing.
    pub fn new(name: &str, kind: Kind, place: Place) -> Self {
        Self {
            name: name.to_owned(),
            place,
            kind,
            parallelism: 1,
            tasks: None,
            owners: Owners::default(),
            autoscale: None,
            resources: Resources::default(),
            traffic: 1,
            inputs: Vec::new(),
            streams: Vec::new(),
            stateful: false,
            loose_keys: false,
            new_state: None,
            tick: None,
            partitions: Vec::new(),
            builtin: None,
            partition_count: 0,
            bounded: false,
            grows: false,
            leftover: None,
            time: None,
            rate: None,
            needs_time: Vec::new(),
            expiry: None,
            sets_aside: false,
            definition: BTreeMap::new(),
            written: BTreeMap::new(),
            prints: false,
            caveat: None,
        }
    }

    /// Has the master set its parallelism, which is first brought within the bounds.
    pub fn scale(&mut self, autoscale: Autoscale) {
        self.parallelism = self.parallelism.min(autoscale.max).max(autoscale.min).max(1);
        self.autoscale = Some(autoscale);
    }

    /// Whether its state belongs to its instances, so that fewer of them would lose some.
    pub fn has_unkeyed_state(&self) -> bool {
        // Under a global grouping, only the first instance ever has anything.
        self.stateful
            && !self.is_keyed()
            && !self.inputs.iter().all(|it| it.grouping == Grouping::Global)
    }

    /// Gives a source its partitions.
    pub fn set_partitions(&mut self, partitions: Vec<Partition>) {
        self.bounded = !self.grows && partitions.iter().all(|it| it.size.is_some());
        (self.partition_count, self.partitions) = (partitions.len(), partitions);
    }

    /// Whether every input arrives by key, so that state is per key.
    pub fn is_keyed(&self) -> bool {
        !self.inputs.is_empty()
            && self.inputs.iter().all(|input| matches!(input.grouping, Grouping::Fields(_)))
    }
}

/// The bounds within which the master sets a component's parallelism, from how busy it is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Autoscale {
    /// The fewest instances.
    pub min: usize,
    /// The most.
    pub max: usize,
    /// It shrinks when it has had too many for this long, and grows when it has had too few for a fifth of that.
    pub window: Duration,
}

impl From<std::ops::RangeInclusive<usize>> for Autoscale {
    /// With a window of 30 s.
    fn from(bounds: std::ops::RangeInclusive<usize>) -> Self {
        Self { min: *bounds.start(), max: *bounds.end(), window: Duration::from_secs(30) }
    }
}

/// The four kinds of component.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Brings tuples in.
    Spout,
    /// A spout that reads rewindable partitions.
    Source,
    /// Processes tuples.
    Bolt,
    /// A bolt that writes outside.
    Sink,
}

impl Kind {
    /// Whether tuples enter the topology here.
    pub fn is_spout(self) -> bool {
        matches!(self, Self::Spout | Self::Source)
    }
}

/// A named output. Its tuples are the values of these fields, in this order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stream {
    /// Unique in its component.
    pub name: String,
    /// The field names.
    pub fields: Vec<String>,
}

impl Stream {
    /// A stream with these fields.
    pub fn new(name: &str, fields: &[impl AsRef<str>]) -> Self {
        let fields = fields.iter().map(|field| field.as_ref().to_owned()).collect();
        Self { name: name.to_owned(), fields }
    }

    /// The positions of the named fields that the stream has.
    pub fn positions(&self, names: &[String]) -> Vec<usize> {
        names.iter().filter_map(|name| self.fields.iter().position(|field| field == name)).collect()
    }
}

/// A component's subscription to another's stream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    /// The sending component.
    pub from: String,
    /// Which of its streams.
    pub stream: String,
    /// How tuples are spread over the receiver's instances.
    pub grouping: Grouping,
    /// Which variant of the receiver's input type the tuples become.
    pub variant: usize,
    /// Where it was defined.
    pub place: Place,
}

/// How a stream's tuples are spread over a receiver's instances.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grouping {
    /// Each instance in turn.
    Shuffle,
    /// Each instance of the sender's container in turn, or of any if it has none.
    LocalOrShuffle,
    /// One instance for each of the sender's, so that tuples keep their order.
    InOrder,
    /// The owner of the key that these fields make.
    Fields(Vec<String>),
    /// The less used of the key's two instances.
    PartialKey(Vec<String>),
    /// Every instance.
    All,
    /// The first instance.
    Global,
    /// The instance that the sender names.
    Direct,
    /// The instances that the user's code chooses.
    Custom,
}

impl Grouping {
    /// The fields that it routes by.
    pub fn key(&self) -> &[String] {
        match self {
            Self::Fields(fields) | Self::PartialKey(fields) => fields,
            _ => &[],
        }
    }
}

impl fmt::Display for Grouping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shuffle => f.write_str("shuffle"),
            Self::LocalOrShuffle => f.write_str("local or shuffle"),
            Self::Fields(fields) => write!(f, "by {}", fields.join(", ")),
            Self::PartialKey(fields) => write!(f, "partial key {}", fields.join(", ")),
            Self::InOrder => f.write_str("in order"),
            Self::All => f.write_str("all"),
            Self::Global => f.write_str("global"),
            Self::Direct => f.write_str("direct"),
            Self::Custom => f.write_str("custom"),
        }
    }
}

/// A part of a source's input that one instance reads in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    /// What users call it, and a later run knows it by.
    pub name: String,
    /// The source's own description of it.
    pub id: serde_json::Value,
    /// How much there is to read, if it has an end. The unit is the source's.
    pub size: Option<u64>,
    /// Its place, if that doesn't depend on which other partitions there are.
    pub seat: Option<Seat>,
    /// Where a new job begins, unless at the start.
    pub start: Option<serde_json::Value>,
}

/// What a partition is saved under, and who reads it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    /// The hash of its name.
    pub number: usize,
    /// Partitions of one group have one reader.
    pub group: usize,
}

/// How far a partition has been read. The default is not at all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// Up to here, in the source's own terms.
    pub at: Option<serde_json::Value>,
    /// That is its end.
    pub ended: bool,
    /// The newest event time in what has been read, in microseconds.
    pub newest: Option<i64>,
    /// The partition, if it has a seat, since the plan may not list it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub of: Option<Box<Partition>>,
}

/// A partition that an instance is to read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    /// Its position among its source's partitions, or the number of its seat.
    pub number: usize,
    /// What to read.
    pub partition: Partition,
    /// Where to begin.
    pub position: Position,
}

impl LogicalPlan {
    /// An empty plan.
    pub fn new(name: &str, place: Place) -> Self {
        Self {
            name: name.to_owned(),
            place,
            places: BTreeMap::new(),
            settings: Settings::default(),
            packing: Packing::default(),
            components: Vec::new(),
        }
    }

    /// Its guarantee.
    pub fn guarantee(&self) -> Guarantee {
        self.settings.guarantee
    }

    /// Whether it takes checkpoints.
    pub fn is_checkpointed(&self) -> bool {
        self.guarantee() == Guarantee::ExactlyOnce
    }

    /// Whether it is Storm's, so that each container is a worker whose instances start and end together.
    pub fn is_storm(&self) -> bool {
        self.components.first().is_some_and(|it| it.tasks.is_some())
    }

    /// For each component, the number of its region: the components that streams join it to, in
    /// either direction. Regions take checkpoints and rewind apart from each other.
    pub fn regions(&self) -> Vec<usize> {
        let mut first = Vec::from_iter(0..self.components.len());
        for (to, component) in self.components.iter().enumerate() {
            for from in component.inputs.iter().filter_map(|it| self.find(&it.from)) {
                let (kept, merged) = (first[from].min(first[to]), first[from].max(first[to]));
                first.iter_mut().filter(|it| **it == merged).for_each(|it| *it = kept);
            }
        }
        let firsts = Vec::from_iter((0..first.len()).filter(|&at| first[at] == at));
        first.iter().map(|it| firsts.partition_point(|other| other < it)).collect()
    }

    /// The position of the component with this name.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.components.iter().position(|component| component.name == name)
    }

    /// The position of the component that an input reads, and of the stream within it.
    pub fn origin(&self, input: &Input) -> Option<(usize, usize)> {
        let from = self.find(&input.from)?;
        let streams = &self.components[from].streams;
        Some((from, streams.iter().position(|stream| stream.name == input.stream)?))
    }

    /// The stream that an input reads.
    pub fn stream(&self, input: &Input) -> Option<&Stream> {
        self.origin(input).map(|(from, stream)| &self.components[from].streams[stream])
    }

    /// Every component from which tuples can reach this one, in the plan's order.
    pub fn upstream(&self, component: usize) -> Vec<usize> {
        let mut seen = vec![false; self.components.len()];
        let mut unvisited = vec![component];
        let places =
            HashMap::<_, usize>::from_iter(self.components.iter().map(|it| &it.name).zip(0..));
        while let Some(next) = unvisited.pop() {
            for &from in self.components[next].inputs.iter().filter_map(|it| places.get(&it.from)) {
                if !std::mem::replace(&mut seen[from], true) {
                    unvisited.push(from);
                }
            }
        }
        (0..seen.len()).filter(|&index| seen[index]).collect()
    }
}
