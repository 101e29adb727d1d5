//! `file.read`, `file.write` and `stdout`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ardea_instance::hosting::describe_sink;
use ardea_operators::json::{each_field, is_number};
use ardea_operators::{
    Compression, Csv, File, Format, JsonLines, Layout, Parts, Row, Section, Stdout, Type,
};

use crate::builtin::Builtin;
use crate::document::Value;
use crate::draft::{Draft, Route, cores};

/// A source gets another instance, up to the cores, for each this many bytes.
const BYTES_PER_READER: u64 = 8 << 20;
const FORMATS: [&str; 4] = ["text", "jsonl", "csv", "json"];

/// The `path`, and the folder that it starts from.
fn path<'a>(draft: &Draft<'a>) -> Option<(Value<'a>, &'a Path, PathBuf)> {
    let value = draft.keys.require("path")?;
    let path = value.filled()?;
    if path.text.is_empty() {
        return value.refuse("`path` is empty; name a file, a folder or a pattern");
    }
    Some((value, if path.from_outside { Path::new("") } else { draft.folder }, path.text.into()))
}

fn chosen_format(draft: &Draft<'_>) -> Option<Option<&'static str>> {
    draft
        .keys
        .get("format")
        .map(|it| it.choice(&FORMATS).map(|it| if it == 3 { "jsonl" } else { FORMATS[it] }))
}

/// The format that a file's name suggests, before any ending that packing or rotation has added.
fn format_of(path: &Path) -> &'static str {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_added = |it: &&str| {
        ["gz", "gzip", "zst", "zstd"].contains(it) || it.starts_with(|it: char| it.is_ascii_digit())
    };
    match name.split('.').skip(1).filter(|it| !is_added(it)).last() {
        Some("jsonl" | "ndjson" | "json") => "jsonl",
        Some("csv" | "tsv") => "csv",
        _ => "text",
    }
}

/// Each field of a file's first records, and its type if that is always the same there, or ever padded.
fn sample(head: &str) -> Vec<(String, Option<Type>)> {
    let mut fields = BTreeMap::<String, (usize, Option<Type>)>::new();
    for line in head.lines() {
        let _ = each_field(line, |name, value| {
            let text = value.starts_with('"').then(|| Type::of(value.trim_matches('"')));
            let (next, own) = (fields.len(), text.or(is_number(value).then_some(Type::Number)));
            let known = &mut fields.entry(name.to_owned()).or_insert((next, own)).1;
            *known =
                [*known, own].into_iter().flatten().find(|it| *it == Type::Padded || *known == own);
            Ok(())
        });
    }
    BTreeMap::from_iter(fields.into_iter().map(|(name, (at, it))| (at, (name, it))))
        .into_values()
        .collect()
}

fn csv(
    draft: &mut Draft<'_>,
    mut files: impl Iterator<Item = Section>,
    at: Value<'_>,
) -> Option<Csv<Row>> {
    let mut csv = Csv::new(draft.build(Vec::new(), false));
    csv.given.header = draft.keys.get("columns").and_then(Value::texts).unwrap_or_default();
    csv.given.quotes = draft.flag("quotes");
    csv.given.point =
        draft.keys.get("decimal").and_then(|it| it.choice(&[".", ","])).map(|it| ['.', ','][it]);
    csv.given.separator =
        draft.keys.get("separator").and_then(|value| match value.text()?.as_bytes() {
            b"\\t" | b"tab" => Some(b'\t'),
            &[only] => Some(only),
            _ => value.refuse("`separator` is one character"),
        });
    let types = draft.keys.get("types").and_then(Value::entries).unwrap_or_default();
    let kind = |it: &Value<'_>| {
        Some((it.key.to_owned(), [Type::Text, Type::Number][it.choice(&["text", "number"])?]))
    };
    csv.types = types.iter().filter_map(kind).collect();
    csv.spellings = draft
        .needs
        .named
        .iter()
        .chain(draft.time_field())
        .chain(csv.types.keys())
        .cloned()
        .collect();
    if let Some(dialect) =
        at.accept(files.find_map(|it| csv.dialect(&it).transpose()).transpose())?
    {
        csv.parser = draft.build(dialect.header.iter().map(str::to_owned).collect(), true);
        let sampled = dialect
            .header
            .iter()
            .zip(dialect.sampled)
            .filter_map(|it| Some((it.0.to_owned(), it.1?)));
        let known = &mut draft.schema.as_mut()?.types;
        known.extend(sampled.chain(csv.types.clone()));
        // A column that is text in one file must be so in all, or equal cells would give different keys.
        csv.types.extend(known.clone().into_iter().filter(|it| it.1 == Type::Padded));
        draft.define("types", format!("{:?}", csv.types));
    }
    for entry in types {
        let lacking = draft.schema.as_ref()?.lacks(&entry.key.to_owned(), true);
        lacking.map(|it| entry.refuse_key::<()>(format!("`{}` {it}", draft.component.name)));
    }
    Some(csv)
}

fn listed<F: Format>(draft: &mut Draft<'_>, file: File<F>, at: Value<'_>) -> Option<File<F>> {
    draft.list(&file, at)?;
    let bytes: u64 = draft.component.partitions.iter().filter_map(|it| it.size).sum();
    let most =
        if draft.route > Route::Any { 1 } else { cores().min(draft.component.partition_count) };
    draft.component.parallelism = (bytes.div_ceil(BYTES_PER_READER) as usize).min(most).max(1);
    Some(file)
}

pub fn read(draft: &mut Draft<'_>) -> Option<Builtin> {
    let (chosen, follows) = (chosen_format(draft), draft.flag("follow") == Some(true));
    let (value, base, path) = path(draft)?;
    let mut file = File::lines(&path).relative_to(base);
    if let Some(encoding) = draft.keys.get("encoding").and_then(Value::text) {
        file = file.encoding(&encoding);
    }
    if follows {
        draft.define(
            "follow",
            ardea_volume::absolute(&ardea_volume::join(base, &path)).ok()?.display(),
        );
        file = file.follow();
    }
    let paths = value.accept(file.paths());
    let format = chosen
        .flatten()
        .unwrap_or_else(|| format_of(paths.iter().flatten().next().unwrap_or(&path)));
    if let Some(odd) = paths.iter().flatten().find(|it| chosen.is_none() && format_of(it) != format)
    {
        let (first, odd) = (paths.as_ref()?[0].display(), odd.display());
        return value.refuse(format!(
            "`{first}` and `{odd}` seem to differ in format; add `format`, or narrow the path"
        ));
    }
    for key in ["separator", "quotes", "decimal", "columns", "types"]
        .iter()
        .filter(|_| format != "csv")
        .filter_map(|it| draft.keys.get(it))
    {
        key.refuse_key::<()>(format!("`{}` is for `format: csv`", key.key));
    }
    draft.define("format", format);
    let mut files = paths.iter().flatten().filter_map(|it| file.sections(it, u64::MAX).ok()?.pop());
    match format {
        "jsonl" => {
            let head = files.next().and_then(|it| it.head().ok()).unwrap_or_default();
            let head = String::from_utf8_lossy(&head);
            let head = head.trim_start_matches('\u{feff}').trim_start();
            let is_list = head.strip_prefix('[').is_some_and(|it| it.trim_start().starts_with('{'));
            if is_list && !draft.component.sets_aside {
                return value.refuse(
                    "this is one JSON list, and it needs an object on each line; `jq -c '.[]'` makes that",
                );
            }
            let seen = sample(head);
            let row = draft.build(seen.iter().map(|it| it.0.clone()).collect(), false);
            draft
                .schema
                .as_mut()?
                .types
                .extend(seen.into_iter().filter_map(|it| Some((it.0, it.1?))));
            draft.check_time();
            paths
                .as_ref()
                .and_then(|_| listed(draft, file.clone().read_as(JsonLines(row)), value))
                .map(Builtin::Json)
        }
        "csv" => {
            let csv = csv(draft, files, value)?;
            draft.check_time();
            paths
                .as_ref()
                .and_then(|_| listed(draft, file.clone().read_as(csv), value))
                .map(Builtin::Csv)
        }
        _ => {
            draft.build(vec!["line".to_owned()], true);
            draft.check_time();
            paths.as_ref().and_then(|_| listed(draft, file.clone(), value)).map(Builtin::Text)
        }
    }
}

fn layout(draft: &mut Draft<'_>) -> Option<Layout> {
    let is_csv = draft
        .keys
        .get("path")
        .and_then(Value::text)
        .is_some_and(|it| format_of(it.as_ref()) == "csv");
    let (format, given) = (
        chosen_format(draft).unwrap_or(Some(if is_csv { "csv" } else { "jsonl" }))?,
        draft.keys.get("columns"),
    );
    let mut columns = Vec::from_iter(
        given.into_iter().flat_map(Value::each).filter_map(|it| draft.check_field(it.text()?, it)),
    );
    for name in draft.inputs.iter().filter(|_| given.is_none()).flat_map(|it| &it.schema.seen) {
        columns.extend((!columns.contains(name)).then(|| name.clone()));
    }
    match (format, given) {
        ("csv", _) => Some(Layout::Csv { columns, selects: given.is_some() }),
        (_, Some(given)) => {
            given.refuse_key("`columns` is for `format: csv`; elsewhere, use a `map` with `keep`")
        }
        ("text", _) if columns.len() > 1 => {
            draft.check_field("line".to_owned(), draft.keys.get("format")?).map(|_| Layout::Text)
        }
        ("text", _) => Some(Layout::Text),
        _ => Some(Layout::Json),
    }
}

pub fn stdout(draft: &mut Draft<'_>) -> Option<Builtin> {
    draft.component.parallelism = 1;
    describe_sink::<Stdout>(draft.component);
    layout(draft).map(Builtin::Stdout)
}

pub fn write(draft: &mut Draft<'_>) -> Option<Builtin> {
    let (layout, size, age) = (
        layout(draft),
        draft.keys.get("roll_size").and_then(Value::size),
        draft.keys.get("roll_age").and_then(Value::duration),
    );
    let compression = draft.keys.get("compression").and_then(|it| {
        [None, Some(Compression::Gzip), Some(Compression::Zstd)]
            [it.choice(&["none", "gzip", "zstd"])?]
    });
    let (value, base, path) = path(draft)?;
    let folder = ardea_volume::absolute(&ardea_volume::join(base, &path)).ok()?;
    if folder.exists() && !folder.is_dir() {
        return value.refuse(format!(
            "`{}` is a file, and `file.write` needs a folder for its parts",
            folder.display()
        ));
    }
    draft.define("path", folder.display());
    let parts =
        size.into_iter().fold(Parts::new(folder).prepared().layout(layout?), Parts::roll_size);
    Some(Builtin::Parts(
        compression
            .into_iter()
            .fold(age.into_iter().fold(parts, Parts::roll_age), Parts::compression),
    ))
}
