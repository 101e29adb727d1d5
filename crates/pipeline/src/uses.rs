//! Each `use`: its keys, and what reads them.

use ardea_plan::Kind;

use crate::builtin::Builtin;
use crate::draft::Draft;
use crate::{aggregate, files, foreign, generate, join, shell, transform};

/// A key's name with `!` if it is required, what it takes, and what it means. It takes `text`, a
/// `list` or one text, a `map`, a choice among words, or what the JSON Schema defines under that name.
pub type Key = [&'static str; 3];

pub struct Use {
    pub name: &'static str,
    pub kind: Kind,
    pub keys: &'static [Key],
    /// Fills in the component. It returns nothing after a mistake.
    pub read: fn(&mut Draft<'_>) -> Option<Builtin>,
}

/// A connector's reader, if it has been built.
macro_rules! built {
    ($feature:literal, $read:path) => {
        cfg_select! {
            feature = $feature => $read,
            _ => |draft| draft.keys.get("use")?.refuse(concat!("this needs Ardea built with `--features ", $feature, "`")),
        }
    };
}

const ANY: [Key; 4] = [
    ["parallelism", "text", "How many instances it has"],
    ["autoscale", "autoscale", "The bounds within which that follows the load"],
    ["resources", "resources", "What each instance needs"],
    ["traffic", "text", "How much it emits, compared with the others"],
];
const ON_ERROR: Key = [
    "on_error",
    "stop|set_aside",
    "Whether a record that keeps failing stops the job, or becomes a dead letter",
];
const SOURCE: [Key; 3] = [
    ["time", "time", "Where event time comes from"],
    ["rate", "text", "The most records a second, in all"],
    ON_ERROR,
];
const READER: [Key; 2] = [["!from", "list", "The components that it reads"], ON_ERROR];
const FOREIGN: [Key; 9] = [
    ["arguments", "map", "What the class is given"],
    ["from", "list", "For a bolt or a sink, the components that it reads"],
    ["by", "list", "Records that are equal in these fields go to one instance, and share a state"],
    ["grouping", foreign::GROUPINGS, "How else records are spread over its instances"],
    ["tick", "text", "The time between its ticks"],
    ["expire_after", "text", "How long a state is kept without a record"],
    SOURCE[0],
    SOURCE[1],
    ON_ERROR,
];

const BROKERS: Key = ["!brokers", "list", "HOST:PORT of one or more brokers"];
const MESSAGES: Key = ["format", "json|jsonl|text", "What a message's value is"];
const PROPERTIES: Key =
    ["properties", "map", "Settings of librdkafka's, such as security.protocol"];
const URL: Key = ["!url", "text", "SCHEME://USER:PASSWORD@HOST:PORT/DATABASE"];
const TABLE: Key = ["!table", "text", "The table"];
const FOLLOW: Key = ["follow", "true|false", "Whether it goes on with what comes later, or ends"];
const FORMAT: Key = ["format", "jsonl|json|csv|text", "How records are written"];
const COLUMNS: Key = ["columns", "list", "For CSV, the fields to write"];
const WINDOW: Key = ["window", "window", "Which records belong together"];

pub static USES: [Use; 18] = [
    Use {
        name: "file.read",
        kind: Kind::Source,
        keys: &[
            ["!path", "text", "A file, a folder or a pattern: here, at hdfs:// or at s3://"],
            FORMAT,
            FOLLOW,
            ["encoding", "text", "Such as windows-1252, if not UTF-8"],
            ["separator", "text", "For CSV, the character between cells"],
            ["quotes", "false|true", "For CSV, whether quotes enclose cells"],
            ["decimal", ".|,", "For CSV, what is before a number's fraction"],
            ["columns", "list", "For CSV with no header, the names"],
            ["types", "map", "For CSV, `text` or `number` by column"],
        ],
        read: files::read,
    },
    Use {
        name: "kafka.read",
        kind: Kind::Source,
        keys: &[
            BROKERS,
            ["!topic", "list", "One or more topics"],
            MESSAGES,
            ["key", "text", "The field that gets a message's key"],
            ["start", "text", "earliest, latest, committed or a time"],
            FOLLOW,
            ["on_gap", "stop|skip", "What to do where messages were deleted before they were read"],
            PROPERTIES,
        ],
        read: built!("kafka", crate::kafka::read),
    },
    Use {
        name: "postgres.read",
        kind: Kind::Source,
        keys: &[URL, TABLE, FOLLOW, ["publication", "text", "One that the table's owner has made"]],
        read: built!("postgres", crate::databases::postgres_read),
    },
    Use {
        name: "mysql.read",
        kind: Kind::Source,
        keys: &[URL, TABLE, FOLLOW],
        read: built!("mysql", crate::databases::mysql_read),
    },
    Use {
        name: "generate",
        kind: Kind::Source,
        keys: &[
            ["count", "text", "How many records; without it, there is no end"],
            ["fields", "map", "Expressions over the number n"],
        ],
        read: generate::read,
    },
    Use {
        name: "split",
        kind: Kind::Bolt,
        keys: &[
            ["!field", "text", "The text to cut"],
            ["into", "text", "Its new name"],
            ["on", "text", "The separator; by default white space"],
        ],
        read: transform::split,
    },
    Use {
        name: "filter",
        kind: Kind::Bolt,
        keys: &[["!where", "text", "An expression that is true of the records to keep"]],
        read: transform::filter,
    },
    Use {
        name: "map",
        kind: Kind::Bolt,
        keys: &[
            ["set", "map", "An expression for each field"],
            ["drop", "list", "Fields to remove"],
            ["keep", "list", "The only fields to keep, besides those that are set"],
        ],
        read: transform::map,
    },
    Use {
        name: "aggregate",
        kind: Kind::Bolt,
        keys: &[
            ["by", "list", "The key's fields"],
            WINDOW,
            ["!values", "map", "Calls of count, sum, min, max, avg and count_distinct"],
            ["expire_after", "text", "How long a key is kept without a record"],
        ],
        read: aggregate::read,
    },
    Use {
        name: "join",
        kind: Kind::Bolt,
        keys: &[
            [
                "!by",
                "pairs",
                "The fields that must be equal, or a map from the left's to the right's",
            ],
            ["within", "text", "How far apart partners' times may be"],
            WINDOW,
            ["kind", "inner|left|right|outer|full", "Which records come out without a partner"],
        ],
        read: join::read,
    },
    Use {
        name: "shell",
        kind: Kind::Spout,
        keys: &[
            ["!command", "list", "A program of Storm's multilang protocol, and its arguments"],
            ["from", "list", "The components that it reads; without them it is a spout"],
            ["fields", "list", "The names of the values that it emits"],
            ["input", "list", "The fields that it is sent, if not all"],
            ["by", "list", "Records that are equal in these fields go to one instance"],
            ["tick", "text", "The time between its tick tuples"],
            ["resumes", "false|true", "A spout that is started again goes on by itself"],
            ["timeout", "text", "How long it may be silent"],
            ["conf", "map", "What it is given as Storm's configuration"],
        ],
        read: shell::read,
    },
    Use {
        name: "python",
        kind: Kind::Spout,
        keys: &[["!class", "text", "A class of the Python API, as MODULE:CLASS"]],
        read: foreign::read,
    },
    Use {
        name: "cpp",
        kind: Kind::Spout,
        keys: &[
            ["!program", "text", "An executable that was built with the C++ API"],
            ["!class", "text", "A class that it offers"],
        ],
        read: foreign::read,
    },
    Use { name: "stdout", kind: Kind::Sink, keys: &[FORMAT, COLUMNS], read: files::stdout },
    Use {
        name: "file.write",
        kind: Kind::Sink,
        keys: &[
            ["!path", "text", "A folder for the parts: here, at hdfs:// or at s3://"],
            FORMAT,
            COLUMNS,
            ["compression", "none|gzip|zstd", "How parts are packed"],
            ["roll_size", "text", "The size at which a part is closed"],
            ["roll_age", "text", "The age at which a part is closed"],
        ],
        read: files::write,
    },
    Use {
        name: "kafka.write",
        kind: Kind::Sink,
        keys: &[
            BROKERS,
            ["!topic", "text", "The topic"],
            MESSAGES,
            ["key", "text", "The field that is a message's key"],
            ["progress_topic", "text", "The compacted topic that records what has been written"],
            PROPERTIES,
        ],
        read: built!("kafka", crate::kafka::write),
    },
    Use {
        name: "postgres.write",
        kind: Kind::Sink,
        keys: &[
            URL,
            TABLE,
            [
                "key",
                "list",
                "The columns by which rows are replaced and deleted; without it, they are added",
            ],
        ],
        read: built!("postgres", crate::databases::postgres_write),
    },
    Use {
        name: "redis.write",
        kind: Kind::Sink,
        keys: &[
            URL,
            ["!key", "text", "A field, or text with fields in braces"],
            ["type", "hash|string|list|stream", "What a record becomes"],
        ],
        read: built!("redis", crate::databases::redis_write),
    },
];

impl Use {
    pub fn is_foreign(&self) -> bool {
        ["python", "cpp"].contains(&self.name)
    }

    /// All of its keys but `use`.
    pub fn all_keys(&self) -> impl Iterator<Item = &'static Key> + use<> {
        let own: &[Key] = match self.kind {
            Kind::Source => &SOURCE,
            Kind::Spout if self.is_foreign() => &FOREIGN,
            Kind::Spout => &[],
            _ => &READER,
        };
        self.keys.iter().chain(own).chain(&ANY)
    }
}
