//! Reads values out of the tree. A mistake is noted and reading goes on.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use ardea_plan::{Place, Problem, Site, suggest};
use ardea_runtime::{Outline, Part};

use crate::node::{Entry, Node, Shape, Spot};
use crate::variables::{Filled, Variables};

pub struct Document<'a> {
    pub file: String,
    pub variables: Variables<'a>,
    pub problems: RefCell<Vec<Problem>>,
    /// What it was made from, unless from YAML.
    pub outline: Option<&'a Outline>,
    pub site: &'a Site,
    /// What the code of each foreign component has said of itself.
    pub parts: RefCell<BTreeMap<String, Result<Part, String>>>,
}

/// A key's value.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub document: &'a Document<'a>,
    pub key: &'a str,
    /// Where the key is.
    pub key_at: Spot,
    pub node: &'a Node,
}

/// A map whose keys have been checked.
pub struct Keys<'a> {
    pub owner: Value<'a>,
    entries: Vec<Value<'a>>,
}

impl Document<'_> {
    pub fn place(&self, (line, column): Spot) -> Place {
        let given = self.outline.and_then(|it| it.values.get(line as usize));
        given.map_or_else(|| Place { file: self.file.clone(), line, column }, |it| it.2.clone())
    }

    pub fn root<'a>(&'a self, node: &'a Node) -> Value<'a> {
        Value { document: self, key: &self.file, key_at: node.at, node }
    }
}

impl<'a> Value<'a> {
    pub fn place(self) -> Place {
        self.document.place(self.node.at)
    }

    pub fn key_place(self) -> Place {
        self.document.place(self.key_at)
    }

    /// Notes a mistake in the value.
    pub fn refuse<T>(self, message: impl Into<String>) -> Option<T> {
        self.document.problems.borrow_mut().push(self.place().problem(message));
        None
    }

    /// Notes an error as such a mistake.
    pub fn accept<T>(self, result: anyhow::Result<T>) -> Option<T> {
        result.map_or_else(|error| self.refuse(format!("{error:#}")), Some)
    }

    /// Notes a mistake at the key.
    pub fn refuse_key<T>(self, message: impl Into<String>) -> Option<T> {
        self.document.problems.borrow_mut().push(self.key_place().problem(message));
        None
    }

    pub fn filled(self) -> Option<Filled> {
        match &self.node.value {
            Shape::Text(text) if self.document.outline.is_some() => {
                Some(Filled { text: text.clone(), from_outside: true })
            }
            Shape::Text(text) => {
                self.document.variables.fill(text).map_or_else(|it| self.refuse(it), Some)
            }
            Shape::Empty => self.refuse_key(format!("`{}` has no value", self.key)),
            _ => self.refuse(format!("`{}` takes one value, not a list or a map", self.key)),
        }
    }

    pub fn text(self) -> Option<String> {
        self.filled().map(|filled| filled.text)
    }

    pub fn number<T: FromStr>(self) -> Option<T> {
        let (key, text) = (self.key, self.text()?);
        let refuse =
            || self.refuse(format!("`{key}` takes a whole number, 0 or more, not `{text}`"));
        text.trim().parse().ok().or_else(refuse)
    }

    pub fn integer(self) -> Option<i64> {
        let (key, text) = (self.key, self.text()?);
        text.trim()
            .parse()
            .ok()
            .or_else(|| self.refuse(format!("`{key}` takes a whole number, not `{text}`")))
    }

    pub fn duration(self) -> Option<Duration> {
        let (key, text) = (self.key, self.text()?);
        let refuse =
            || self.refuse(format!("`{key}` takes a time like `30s` or `5m`, not `{text}`"));
        humantime::parse_duration(&text).ok().or_else(refuse)
    }

    pub fn size(self) -> Option<u64> {
        let (key, text) = (self.key, self.text()?);
        let refuse =
            || self.refuse(format!("`{key}` takes a size like `512MiB` or `2GB`, not `{text}`"));
        let has_unit = text.ends_with(char::is_alphabetic);
        text.parse().ok().map(|it: bytesize::ByteSize| it.0).filter(|_| has_unit).or_else(refuse)
    }

    pub fn millicores(self) -> Option<u64> {
        let (key, text) = (self.key, self.text()?);
        let refuse =
            || self.refuse(format!("`{key}` takes a number of cores like `0.5`, not `{text}`"));
        let cores = text.parse().ok().filter(|it: &f64| (0.0..1e6).contains(it));
        cores.map(|it| (it * 1000.0).round() as u64).or_else(refuse)
    }

    pub fn is_map(self) -> bool {
        matches!(self.node.value, Shape::Map(_))
    }

    /// The position of the value among its choices.
    pub fn choice(self, choices: &[&str]) -> Option<usize> {
        let (key, text) = (self.key, self.text()?);
        let refuse =
            || self.refuse(format!("`{key}` can't be `{text}`; {}", suggest(&text, choices)));
        choices.iter().position(|choice| choice.eq_ignore_ascii_case(&text)).or_else(refuse)
    }

    /// The members of a list, or else the value alone.
    pub fn each(self) -> Vec<Self> {
        match &self.node.value {
            Shape::List(nodes) => nodes.iter().map(|node| Self { node, ..self }).collect(),
            _ => vec![self],
        }
    }

    /// The same as text.
    pub fn texts(self) -> Option<Vec<String>> {
        Vec::from_iter(self.each().into_iter().map(Self::text)).into_iter().collect()
    }

    /// Whether it is left blank, or says `null`.
    pub fn is_empty(self) -> bool {
        matches!(self.node.value, Shape::Empty)
    }

    /// The entries of a map with any keys.
    pub fn entries(self) -> Option<Vec<Self>> {
        let value =
            |(Node { value: key, at }, node): &'a Entry| Self { key, key_at: *at, node, ..self };
        match &self.node.value {
            Shape::Map(entries) => Some(entries.iter().map(value).collect()),
            Shape::Empty => Some(Vec::new()),
            _ => self.refuse(format!("`{}` should hold lines of `key: value`", self.key)),
        }
    }

    /// A map whose keys are to be checked later.
    pub fn map(self) -> Option<Keys<'a>> {
        Some(Keys { owner: self, entries: self.entries()? })
    }
}

impl<'a> Keys<'a> {
    /// Notes each key that isn't one of these.
    pub fn allow(&self, known: &[&str]) {
        for entry in self.entries.iter().filter(|entry| !known.contains(&entry.key)) {
            entry.refuse_key::<()>(format!(
                "unknown key `{}`; {}",
                entry.key,
                suggest(entry.key, known)
            ));
        }
    }

    /// Each key, and where its value is.
    pub fn places(&self) -> impl Iterator<Item = (String, Place)> {
        self.entries.iter().map(|entry| (entry.key.to_owned(), entry.place()))
    }

    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        self.entries.iter().find(|entry| entry.key == key).copied()
    }

    pub fn require(&self, key: &str) -> Option<Value<'a>> {
        self.get(key)
            .or_else(|| self.owner.refuse_key(format!("`{}` needs `{key}`", self.owner.key)))
    }
}
