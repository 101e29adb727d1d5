//! Each `use`: its keys, and what it makes of them.

use std::path::{Path, PathBuf};

use ardea_instance::hosting::{REST, caveat};
use ardea_operators::{Parts, Split, Stdout};
use ardea_plan::{Component, Kind, suggest};

use crate::builtin::Builtin;
use crate::document::{Keys, Value};
use crate::{aggregate, files};

pub struct Use {
    pub name: &'static str,
    pub kind: Kind,
    pub keys: &'static [&'static str],
    /// Fills in the component. It returns nothing after a mistake.
    pub read: fn(&mut Draft<'_>) -> Option<Builtin>,
}

pub const USES: [Use; 5] = [
    Use { name: "file.read", kind: Kind::Source, keys: &["path", "format"], read: files::read },
    Use { name: "split", kind: Kind::Bolt, keys: &["field", "into", "on"], read: split },
    Use {
        name: "aggregate",
        kind: Kind::Bolt,
        keys: &["by", "window", "values", "expire_after"],
        read: aggregate::read,
    },
    Use { name: "stdout", kind: Kind::Sink, keys: &["format"], read: stdout },
    Use {
        name: "file.write",
        kind: Kind::Sink,
        keys: &["path", "format", "roll_size", "roll_age"],
        read: write,
    },
];

/// What a component emits.
#[derive(Clone, Default, PartialEq)]
pub struct Schema {
    /// If the last is [`REST`], its records may have any others too.
    pub fields: Vec<String>,
    /// Those others, as far as a sample shows them.
    pub seen: Vec<String>,
}

impl Schema {
    pub fn is_open(&self) -> bool {
        self.fields.last().is_some_and(|it| it == REST)
    }

    /// What to say if it lacks a field. One that a sample lacks may only be rare, unless it is
    /// `required` or close to another.
    pub fn lacks(&self, name: &String, required: bool) -> Option<String> {
        let known = Vec::from_iter(self.fields.iter().chain(&self.seen).filter(|it| *it != REST));
        let hint = suggest(name, &known);
        if !known.contains(&name)
            && name.split_once('.').is_some_and(|it| self.seen.iter().any(|seen| seen == it.0))
        {
            return Some(format!("has no field `{name}`; a field inside another can't be named"));
        }
        let is_sure = !self.is_open()
            || !self.seen.is_empty() && (required || hint.starts_with("did you mean"));
        (is_sure && !known.contains(&name)).then(|| format!("has no field `{name}`; {hint}"))
    }
}

/// A component while it is read.
pub struct Draft<'a> {
    pub keys: &'a Keys<'a>,
    /// Where the YAML file is.
    pub folder: &'a Path,
    /// The name and schema of each input whose fields are known.
    pub inputs: Vec<(String, Schema)>,
    pub component: &'a mut Component,
    /// What it emits, once that is known.
    pub schema: Option<Schema>,
    /// For a source with no fixed schema, the fields that must have places of their own. Any other
    /// component adds here those that it needs so.
    pub wanted: &'a mut Vec<String>,
}

impl<'a> Draft<'a> {
    /// Checks that every input has a field.
    pub fn check_field(&self, name: String, at: Value<'_>) -> Option<String> {
        let lacking = self
            .inputs
            .iter()
            .find_map(|(from, it)| Some(format!("`{from}` {}", it.lacks(&name, false)?)));
        lacking.map_or(Some(name), |message| at.refuse(message))
    }

    /// The name of a field that has a place of its own in every input.
    pub fn field(&mut self, value: Value<'_>) -> Option<String> {
        let name = self.check_field(value.text()?, value)?;
        for (_, Schema { fields, .. }) in
            self.inputs.iter_mut().filter(|it| !it.1.fields.contains(&name))
        {
            fields.insert(fields.len() - 1, name.clone());
            self.wanted.push(name.clone());
        }
        Some(name)
    }

    pub fn emit(&mut self, schema: Schema, named_at: Value<'_>) -> Option<()> {
        let fields = &schema.fields;
        if let Some((_, name)) =
            fields.iter().enumerate().find(|(at, name)| fields[..*at].contains(name))
        {
            return named_at
                .refuse(format!("there would be two fields named `{name}`; rename one"));
        }
        self.schema = Some(schema);
        Some(())
    }

    /// Notes a setting that a resumed job must still have.
    pub fn define(&mut self, key: &str, value: impl ToString) {
        self.component.definition.insert(key.to_owned(), value.to_string());
    }

    /// The `path`, and the folder that it starts from.
    pub fn path(&self) -> Option<(Value<'a>, &'a Path, PathBuf)> {
        let value = self.keys.require("path")?;
        let path = value.filled()?;
        if path.text.is_empty() {
            return value.refuse("`path` is empty; name a file, a folder or a pattern");
        }
        Some((value, if path.from_outside { Path::new("") } else { self.folder }, path.text.into()))
    }
}

fn split(draft: &mut Draft<'_>) -> Option<Builtin> {
    let on = draft.keys.get("on").and_then(|value| match value.text()? {
        on if on.is_empty() => value.refuse("`on` is empty; leave it out to split at white space"),
        on => Some(on),
    });
    let into = draft.keys.get("into").map(|value| (value, value.text()));
    let value = draft.keys.require("field")?;
    let (name, (first, mut schema)) = (draft.field(value)?, draft.inputs.first()?.clone());
    if let Some((other, _)) = draft.inputs.iter().find(|(_, it)| it.fields != schema.fields) {
        return value
            .refuse(format!("`{first}` and `{other}` have different fields; split each apart"));
    }
    draft.define("field", &name);
    on.iter().for_each(|on| draft.define("on", on));
    let field = schema.fields.iter().position(|it| *it == name)?;
    schema.seen.retain(|it| *it != name);
    let (named_at, into) = into.unwrap_or((value, Some(name)));
    schema.fields[field] = into?;
    draft.emit(schema, named_at)?;
    draft.component.traffic = 4;
    Some(Builtin::Split(Split { field, on }))
}

fn stdout(draft: &mut Draft<'_>) -> Option<Builtin> {
    (draft.component.parallelism, draft.component.caveat) = (1, caveat::<Stdout>());
    draft.keys.get("format").map_or(Some(0), |format| format.choice(&["jsonl"]))?;
    Some(Builtin::Stdout)
}

fn write(draft: &mut Draft<'_>) -> Option<Builtin> {
    draft.keys.get("format").map(|format| format.choice(&["jsonl"]));
    let (size, age) = (
        draft.keys.get("roll_size").and_then(Value::size),
        draft.keys.get("roll_age").and_then(Value::duration),
    );
    let (value, base, path) = draft.path()?;
    let folder = ardea_volume::absolute(&ardea_volume::join(base, &path)).ok()?;
    if folder.exists() && !folder.is_dir() {
        return value.refuse(format!(
            "`{}` is a file, and `file.write` needs a folder for its parts",
            folder.display()
        ));
    }
    draft.define("path", folder.display());
    let parts = size.into_iter().fold(Parts::new(folder).prepared(), Parts::roll_size);
    Some(Builtin::Parts(age.into_iter().fold(parts, Parts::roll_age)))
}
