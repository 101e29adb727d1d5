//! `kafka.read` and `kafka.write`.

use ardea_connectors::kafka::{Brokers, FIELDS, Format, Reader, Start, Writer};

use crate::builtin::Builtin;
use crate::document::Value;
use crate::draft::{Draft, cores};

fn brokers(draft: &Draft<'_>) -> Option<Brokers> {
    let properties = draft.keys.get("properties").and_then(Value::entries).unwrap_or_default();
    let properties =
        properties.into_iter().filter_map(|it| Some((it.key.to_owned(), it.text()?))).collect();
    Some(Brokers { address: draft.keys.require("brokers")?.texts()?.join(","), properties })
}

fn format(draft: &Draft<'_>) -> Option<Format> {
    let chosen =
        draft.keys.get("format").map_or(Some(0), |it| it.choice(&["json", "jsonl", "text"]));
    chosen.map(|it| if it == 2 { Format::Text } else { Format::Json })
}

fn start(value: Value<'_>, brokers: Option<&Brokers>) -> Option<Start> {
    let text = value.text()?;
    match &*text.to_lowercase() {
        "earliest" => Some(Start::Earliest),
        "latest" => Some(Start::Latest),
        "committed" if brokers?.properties.contains_key("group.id") => Some(Start::Committed),
        "committed" => value.refuse("`committed` needs a `group.id` among the `properties`"),
        _ => text.parse().ok().map(Start::At).or_else(|| {
            value.refuse(format!("`start` is `earliest`, `latest`, `committed` or a time like `2026-03-29T21:59:59Z`, not `{text}`"))
        }),
    }
}

pub fn read(draft: &mut Draft<'_>) -> Option<Builtin> {
    let (brokers, format, key) =
        (brokers(draft), format(draft), draft.keys.get("key").and_then(Value::text));
    let start =
        draft.keys.get("start").map_or(Some(Start::Earliest), |it| start(it, brokers.as_ref()));
    let skips = draft.keys.get("on_gap").and_then(|it| it.choice(&["stop", "skip"])) == Some(1);
    let named = Vec::from_iter(draft.needs.named.iter().chain(draft.time_field()).cloned());
    // The key's field has a place, so that a value's own field of that name replaces it.
    let unplaced = key.clone().filter(|it| !draft.needs.placed.contains(it));
    draft.needs.placed.extend(unplaced);
    let (row, topic) = (draft.build(Vec::new(), false), draft.keys.require("topic")?);
    let topics = topic.texts()?;
    draft.define("topic", topics.join(", "));
    draft.define("brokers", &brokers.as_ref()?.address);
    let mut reader = Reader::new(brokers?, topics).read_as(row).format(format?).start(start?);
    reader = FIELDS
        .into_iter()
        .filter(|it| named.iter().any(|name| name == it))
        .fold(reader, Reader::with);
    reader = key.as_deref().into_iter().fold(reader, Reader::key);
    reader = if skips { reader.skip_gaps() } else { reader };
    if draft.flag("follow") == Some(false) {
        draft.define("follow", false);
        reader = reader.once();
    }
    draft.list(&reader, topic)?;
    draft.component.parallelism = draft.component.partition_count.clamp(1, cores());
    Some(Builtin::KafkaRead(reader))
}

pub fn write(draft: &mut Draft<'_>) -> Option<Builtin> {
    let (brokers, format) = (brokers(draft), format(draft));
    let key = draft.keys.get("key").and_then(|it| draft.check_field(it.text()?, it));
    let (progress, topic) =
        (draft.keys.get("progress_topic").and_then(Value::text), draft.keys.require("topic")?);
    let name = topic.text()?;
    draft.define("topic", &name);
    progress.iter().for_each(|it| draft.define("progress_topic", it));
    let writer =
        key.as_deref().into_iter().fold(Writer::new(brokers?, &name).format(format?), Writer::key);
    let writer = progress.as_deref().into_iter().fold(writer, Writer::progress_topic);
    draft.is_final.then(|| draft.ask(writer.check(), topic));
    Some(Builtin::KafkaWrite(writer))
}
