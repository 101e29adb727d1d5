//! `file.read`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use ardea_instance::Source;
use ardea_instance::hosting::{REST, list_partitions};
use ardea_operators::{File, JsonLines, Named, Section, text_of};
use ardea_plan::TimeSource;

use crate::builtin::Builtin;
use crate::components::{Draft, Schema};

/// A source gets another instance, up to the cores, for each this many bytes.
const BYTES_PER_READER: u64 = 8 << 20;
/// How much of a file shows which fields its records have.
const SAMPLE: u64 = 256 << 10;
const FORMATS: [&str; 2] = ["text", "jsonl"];

/// The format that a file's name suggests.
fn format_of(path: &Path) -> &'static str {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("jsonl" | "ndjson" | "json") => "jsonl",
        Some("csv") => "csv",
        _ => "text",
    }
}

/// Each field of a file's first records, and whether it is always a number there.
fn sample(section: &Section) -> BTreeMap<String, bool> {
    let mut fields = BTreeMap::new();
    let lines =
        section.open().into_iter().flat_map(|it| BufReader::new(it.take(SAMPLE)).split(b'\n'));
    for line in lines.map_while(Result::ok) {
        let record = text_of(&line)
            .ok()
            .flatten()
            .and_then(|it| serde_json::from_str::<serde_json::Map<_, _>>(it).ok());
        record
            .into_iter()
            .flatten()
            .for_each(|(name, it)| *fields.entry(name).or_insert(true) &= it.is_number());
    }
    fields
}

pub fn read(draft: &mut Draft<'_>) -> Option<Builtin> {
    let chosen = draft.keys.get("format").map(|it| it.choice(&FORMATS));
    let (value, base, path) = draft.path()?;
    let guess = chosen.flatten().map_or_else(|| format_of(&path), |it| FORMATS[it]);
    let file = File::lines(path).relative_to(base);
    let sections = file.partitions().map_err(|it| value.refuse::<()>(format!("{it:#}")));
    let paths = Vec::from_iter(sections.iter().flatten().map(|it| it.path()));
    let format = paths.first().filter(|_| chosen.is_none()).map_or(guess, |it| format_of(it));
    let odd =
        paths.iter().find(|it| chosen.is_none() && (format == "csv" || format_of(it) != format));
    if let Some(odd) = odd {
        return value.refuse(match format_of(odd) {
            "csv" => format!("`{}` is CSV, and `file.read` reads `text` and `jsonl`; add `format: text` for its lines", odd.display()),
            _ => format!("`{}` and `{}` seem to differ in format; add `format`, or narrow the path", paths[0].display(), odd.display()),
        });
    }
    let seen = sections
        .iter()
        .flatten()
        .next()
        .filter(|_| format == "jsonl")
        .map(sample)
        .unwrap_or_default();
    let fields = if format == "jsonl" {
        [&draft.wanted[..], &[REST.to_owned()]].concat()
    } else {
        vec!["line".to_owned()]
    };
    let schema = draft.schema.insert(Schema { fields, seen: seen.keys().cloned().collect() });
    if let Some((time, at)) = draft.component.time.as_ref().zip(draft.keys.get("time"))
        && let TimeSource::Field(name) = &time.source
    {
        let advice =
            "holds numbers; add `format: seconds`, `millis` or `micros` to say what they count";
        let unclear = (time.unit.is_none() && seen.get(name) == Some(&true))
            .then(|| format!("`{name}` {advice}"));
        let lacking = schema.lacks(name, true).map(|it| format!("`{}` {it}", draft.component.name));
        lacking.or(unclear).map(|it| at.refuse::<()>(it));
    }
    draft.define("format", format);
    sections.ok()?;
    list_partitions(&file, draft.component).ok()?;
    let bytes: u64 = draft.component.partitions.iter().filter_map(|it| it.size).sum();
    let most = std::thread::available_parallelism()
        .map_or(1, usize::from)
        .min(draft.component.partition_count);
    draft.component.parallelism = (bytes.div_ceil(BYTES_PER_READER) as usize).min(most).max(1);
    Some(if format == "jsonl" {
        Builtin::Json(JsonLines(file, Named::new(draft.wanted.clone())))
    } else {
        Builtin::Text(file)
    })
}
