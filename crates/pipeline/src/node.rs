//! YAML as a tree in which everything has its place, so that one pass can report every mistake.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

/// A line and a column, or the number of one of an outline's places.
pub type Spot = (u64, u64);
pub type Entry = (Node<String>, Node);

#[derive(Default)]
pub struct Node<T = Shape> {
    pub value: T,
    pub at: Spot,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Node<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, referenced, .. } = Spanned::deserialize(deserializer)?;
        Ok(Self { value, at: (referenced.line(), referenced.column()) })
    }
}

impl Node {
    /// Puts text under these keys, beside any that is there.
    pub fn insert(&mut self, keys: &[String], text: &str, at: Spot) {
        let leaf = || Self { value: Shape::Text(text.to_owned()), at };
        match (keys, &mut self.value) {
            ([], Shape::Empty) => *self = leaf(),
            ([], Shape::List(nodes)) => nodes.push(leaf()),
            ([], _) => *self = Self { value: Shape::List(vec![std::mem::take(self), leaf()]), at },
            ([key, rest @ ..], Shape::Map(entries)) => {
                let known =
                    entries.iter().rposition(|it| it.0.value == *key).unwrap_or_else(|| {
                        entries.push((Node { value: key.clone(), at }, Self::default()));
                        entries.len() - 1
                    });
                entries[known].1.insert(rest, text, at);
            }
            _ => {
                *self = Self { value: Shape::Map(Vec::new()), at };
                self.insert(keys, text, at);
            }
        }
    }
}

#[derive(Default)]
pub enum Shape {
    #[default]
    Empty,
    /// Numbers and flags too: each key knows how to read its own.
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Shape::Empty)
    }
}

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E>(self, value: $type) -> Result<Self, E> {
            Ok(Self::Text(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for Shape {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    /// A whole one keeps its point, which matters in an expression.
    fn visit_f64<E>(self, value: f64) -> Result<Self, E> {
        Ok(Self::Text(format!("{value:?}")))
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(Self::Empty)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Self::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Self::Map)
    }
}
