//! Each `use`: its keys, and what it makes of them.

use std::path::Path;

use ardea_instance::Source;
use ardea_instance::hosting::describe_partitions;
use ardea_operators::{Count, File, Split};
use ardea_plan::{Component, Grouping, Kind, suggest};

use crate::builtin::Builtin;
use crate::document::{Keys, Value};

/// A source gets another instance, up to the cores, for each this many bytes.
const BYTES_PER_READER: u64 = 8 << 20;

pub struct Use {
    pub name: &'static str,
    pub kind: Kind,
    pub keys: &'static [&'static str],
    /// Fills in the component. It returns nothing after a mistake.
    pub read: fn(&mut Draft<'_>) -> Option<Builtin>,
}

pub const USES: [Use; 4] = [
    Use { name: "file.read", kind: Kind::Source, keys: &["path", "format"], read: file },
    Use { name: "split", kind: Kind::Bolt, keys: &["field", "into", "on"], read: split },
    Use { name: "aggregate", kind: Kind::Bolt, keys: &["by", "values"], read: aggregate },
    Use { name: "stdout", kind: Kind::Sink, keys: &["format"], read: stdout },
];

/// A component while it is read.
pub struct Draft<'a> {
    pub keys: &'a Keys<'a>,
    /// Where the YAML file is.
    pub folder: &'a Path,
    /// The name and fields of each input whose fields are known.
    pub inputs: Vec<(String, Vec<String>)>,
    pub component: &'a mut Component,
    /// The fields that it emits, once they are known.
    pub fields: Option<Vec<String>>,
}

impl Draft<'_> {
    /// The name of a field that every input has.
    fn field(&self, value: Value<'_>) -> Option<String> {
        let name = value.text()?;
        match self.inputs.iter().find(|(_, fields)| !fields.contains(&name)) {
            Some((from, fields)) => {
                value.refuse(format!("`{from}` has no field `{name}`; {}", suggest(&name, fields)))
            }
            None => Some(name),
        }
    }

    fn emit(&mut self, fields: Vec<String>, named_at: Value<'_>) -> Option<()> {
        let repeated = fields.iter().enumerate().find(|(at, name)| fields[..*at].contains(name));
        if let Some((_, name)) = repeated {
            return named_at
                .refuse(format!("there would be two fields named `{name}`; rename one"));
        }
        self.fields = Some(fields);
        Some(())
    }
}

fn file(draft: &mut Draft<'_>) -> Option<Builtin> {
    draft.fields = Some(vec!["line".to_owned()]);
    let format = draft.keys.get("format").map(|format| format.choice(&["text"]));
    let value = draft.keys.require("path")?;
    let path = value.filled()?;
    if path.text.is_empty() {
        return value.refuse("`path` is empty; name a file, a folder or a pattern");
    }
    let file = File::lines(path.text);
    let file = if path.from_outside { file } else { file.relative_to(draft.folder) };
    let sections = file.partitions().map_or_else(|it| value.refuse(format!("{it:#}")), Some)?;
    let has_records = |path: &&Path| {
        let extension = path.extension().unwrap_or_default();
        ["csv", "jsonl"].iter().any(|it| extension.eq_ignore_ascii_case(it))
    };
    if let (None, Some(path)) = (format, sections.iter().map(|it| it.path()).find(has_records)) {
        return value.refuse(format!(
            "`{}` holds records, and `file.read` reads only text; add `format: text` for its lines",
            path.display()
        ));
    }
    let bytes: u64 = sections.iter().filter_map(|section| file.size(section)).sum();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    draft.component.parallelism = (bytes.div_ceil(BYTES_PER_READER) as usize).clamp(1, cores);
    draft.component.partitions = describe_partitions(&file, sections).ok()?;
    Some(Builtin::File(file))
}

fn split(draft: &mut Draft<'_>) -> Option<Builtin> {
    let on = draft.keys.get("on").and_then(|value| match value.text()? {
        on if on.is_empty() => value.refuse("`on` is empty; leave it out to split at white space"),
        on => Some(on),
    });
    let into = draft.keys.get("into").map(|value| (value, value.text()));
    let value = draft.keys.require("field")?;
    let (name, (first, mut fields)) = (draft.field(value)?, draft.inputs.first()?.clone());
    if let Some((other, _)) = draft.inputs.iter().find(|(_, others)| *others != fields) {
        return value
            .refuse(format!("`{first}` and `{other}` have different fields; split each apart"));
    }
    let field = fields.iter().position(|it| *it == name)?;
    let (named_at, into) = into.unwrap_or((value, Some(name)));
    fields[field] = into?;
    draft.emit(fields, named_at)?;
    draft.component.traffic = 4;
    Some(Builtin::Split(Split { field, on }))
}

fn aggregate(draft: &mut Draft<'_>) -> Option<Builtin> {
    let by = draft.keys.get("by").map(Value::each).unwrap_or_default();
    let by: Vec<_> = by.into_iter().map(|value| draft.field(value)).collect();
    let named_at = draft.keys.require("values")?;
    let values = named_at.entries()?;
    if values.is_empty() {
        return named_at.refuse_key("`values` is empty; add one, as in `{count: count()}`");
    }
    let functions: Vec<_> = values.iter().map(|value| value.choice(&["count()"])).collect();
    let by: Vec<_> = by.into_iter().collect::<Option<_>>()?;
    let names = values.iter().map(|value| value.key.to_owned());
    draft.emit(by.iter().cloned().chain(names).collect(), named_at)?;
    let count = Count { key_fields: by.len(), values: functions.len() };
    if by.is_empty() {
        draft.component.parallelism = 1;
    }
    draft.component.stateful = true;
    // The plan would repeat the mistake of an input whose fields are unknown.
    if draft.inputs.len() == draft.component.inputs.len() {
        let grouping = if by.is_empty() { Grouping::Global } else { Grouping::Fields(by) };
        draft.component.inputs.iter_mut().for_each(|input| input.grouping = grouping.clone());
    }
    Some(Builtin::Count(count))
}

fn stdout(draft: &mut Draft<'_>) -> Option<Builtin> {
    draft.component.parallelism = 1;
    draft.keys.get("format").map_or(Some(0), |format| format.choice(&["jsonl"]))?;
    Some(Builtin::Stdout)
}
