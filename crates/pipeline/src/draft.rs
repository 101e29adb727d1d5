//! A component while it is read, and what is known of its records.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use ardea_instance::encoding::Encode;
use ardea_instance::hosting::{REST, list_partitions};
use ardea_instance::{Source, Unavailable};
use ardea_operators::{Row, Type};
use ardea_plan::{Component, TimeSource, suggest};

use crate::document::{Keys, Value};

/// What a component emits.
#[derive(Clone, Default, PartialEq)]
pub struct Schema {
    /// If the last is [`REST`], its records may have any others too.
    pub fields: Vec<String>,
    /// All of its fields in their order, as far as a sample shows them.
    pub seen: Vec<String>,
    /// It has no others than those.
    pub is_sure: bool,
    /// The fields that the sample has only text or only numbers in.
    pub types: BTreeMap<String, Type>,
    /// In a table's changes, the fields that an update can change: those not from the primary key alone.
    pub changing: Vec<String>,
}

impl Schema {
    pub fn closed(fields: Vec<String>) -> Self {
        Self { seen: fields.clone(), fields, is_sure: true, ..Self::default() }
    }

    pub fn is_open(&self) -> bool {
        self.fields.last().is_some_and(|it| it == REST)
    }

    /// What to say if it lacks a field. One that a sample lacks may only be rare, unless it is
    /// `required` or close to another.
    pub fn lacks(&self, name: &String, required: bool) -> Option<String> {
        let hint = suggest(name, &self.seen);
        match name.split_once('.') {
            _ if self.seen.contains(name) || self.seen.is_empty() => None,
            Some((outer, _)) if self.seen.iter().any(|it| it == outer) => Some(format!(
                "has no field `{name}`; give one inside another its own name, with `map`"
            )),
            _ => (self.is_sure
                || required
                || hint.starts_with("did you mean") && !name.starts_with('_'))
            .then(|| format!("has no field `{name}`; {hint}")),
        }
    }
}

/// An input whose fields are known.
pub struct Feed {
    pub name: String,
    pub schema: Schema,
    pub is_timed: bool,
    pub is_bounded: bool,
}

/// What a component's readers need of it, which it learns from the readings before the last.
#[derive(Clone, Default, PartialEq)]
pub struct Needs {
    /// The fields that must have places of their own.
    pub placed: Vec<String>,
    /// For a source, every field that is named after it.
    pub named: Vec<String>,
}

/// What the sinks that a component's records go to need of them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Any,
    InOrder,
    /// One keeps the last record of each key.
    Mirrored,
}

pub struct Draft<'a> {
    pub keys: &'a Keys<'a>,
    /// Where the YAML file is.
    pub folder: &'a Path,
    pub inputs: Vec<Feed>,
    pub component: &'a mut Component,
    pub needs: Needs,
    /// This is the last reading, which alone does what takes long.
    pub is_final: bool,
    pub route: Route,
    /// What it emits, once that is known.
    pub schema: Option<Schema>,
    /// It lays its tuples out itself, and doesn't pass on its input's layout.
    pub builds: bool,
    /// The inputs, and the fields that it needs placed in them.
    pub placed: Vec<(String, String)>,
    pub named: RefCell<Vec<String>>,
}

impl Draft<'_> {
    /// Checks that some inputs have a field.
    pub fn check_in(&self, inputs: &[Feed], name: String, at: Value<'_>) -> Option<String> {
        self.named.borrow_mut().push(name.clone());
        let lacking = inputs
            .iter()
            .find_map(|it| Some(format!("`{}` {}", it.name, it.schema.lacks(&name, false)?)));
        let is_word = name.starts_with(char::is_uppercase)
            && at.key != "by"
            && at.text().as_ref() == Some(&name);
        let hint =
            if is_word { format!(". For text, write `\"'{name}'\"`") } else { String::new() };
        lacking.map_or(Some(name), |message| at.refuse(message + &hint))
    }

    /// Checks that every input has a field.
    pub fn check_field(&self, name: String, at: Value<'_>) -> Option<String> {
        self.check_in(&self.inputs, name, at)
    }

    /// Sees to it that a field has a place of its own in an input.
    pub fn place(&mut self, input: usize, name: &String) {
        let Feed { name: from, schema: Schema { fields, .. }, .. } = &mut self.inputs[input];
        if !fields.contains(name) {
            fields.insert(fields.len() - 1, name.clone());
            self.placed.push((from.clone(), name.clone()));
        }
    }

    /// The name of a field that has a place of its own in every input.
    pub fn field(&mut self, value: Value<'_>) -> Option<String> {
        let name = self.check_field(value.text()?, value)?;
        (0..self.inputs.len()).for_each(|input| self.place(input, &name));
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

    /// Emits records that it builds, with the fields that were `seen`, and any others unless `is_closed`.
    pub fn build(&mut self, seen: Vec<String>, is_closed: bool) -> Row {
        let fields = if is_closed {
            seen.clone()
        } else {
            [&self.needs.placed[..], &[REST.to_owned()]].concat()
        };
        self.builds = true;
        Row::new(
            &self
                .schema
                .insert(Schema { fields, seen, is_sure: is_closed, ..Schema::default() })
                .fields,
        )
    }

    /// Notes a setting that a resumed job must still have.
    pub fn define(&mut self, key: &str, value: impl ToString) {
        self.component.definition.insert(key.to_owned(), value.to_string());
    }

    /// The same for expressions, of which only a digest is kept if they may hold a secret.
    pub fn define_code(&mut self, key: &str, code: impl ToString) {
        let mut written = self.component.written.iter().filter(|it| it.0.starts_with(key));
        match written.any(|it| it.1.contains("${env.") || it.1.contains("${file.")) {
            true => self.define(key, format!("hidden {:08x}", code.to_string().hash_key(0) as u32)),
            false => self.define(key, code),
        }
    }

    /// Whether a key is `true`, if it is given.
    pub fn flag(&self, key: &str) -> Option<bool> {
        self.keys.get(key)?.choice(&["false", "true"]).map(|it| it == 1)
    }

    /// The field that a source's time is in.
    pub fn time_field(&self) -> Option<&String> {
        if let TimeSource::Field(name) = &self.component.time.as_ref()?.source {
            Some(name)
        } else {
            None
        }
    }

    /// Checks that field.
    pub fn check_time(&self) -> Option<()> {
        let (name, at) = self.time_field().zip(self.keys.get("time"))?;
        let lacking = self
            .schema
            .as_ref()?
            .lacks(name, true)
            .map(|it| format!("`{}` {it}", self.component.name));
        let is_unclear = self.schema.as_ref()?.types.get(name) == Some(&Type::Number)
            && self.component.time.as_ref()?.unit.is_none();
        let advice =
            "holds numbers; add `format: seconds`, `millis` or `micros` to say what they count";
        at.refuse(lacking.or_else(|| is_unclear.then(|| format!("`{name}` {advice}")))?)
    }

    /// What a server has said. One that is down is no mistake, since the job waits for it.
    #[cfg_attr(
        not(any(feature = "kafka", feature = "mysql", feature = "postgres", feature = "redis")),
        expect(dead_code)
    )]
    pub fn ask<T: Default>(&self, answer: Result<T>, at: Value<'_>) -> Option<T> {
        match answer {
            Err(error) if error.is::<Unavailable>() => {
                if self.is_final {
                    eprintln!(
                        "{}: `{}` can't be checked: {error:#}",
                        at.place(),
                        self.component.name
                    );
                }
                Some(T::default())
            }
            answer => at.accept(answer),
        }
    }

    /// Gives a source its partitions, in the last reading.
    pub fn list(&mut self, source: &impl Source, at: Value<'_>) -> Option<()> {
        if self.is_final { at.accept(list_partitions(source, self.component)) } else { Some(()) }
    }
}

/// How many cores this machine has.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
