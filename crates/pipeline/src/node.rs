//! YAML as a tree in which everything has its place, so that one pass can report every mistake.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

pub type Node = Spanned<Shape>;
pub type Entry = (Spanned<String>, Node);

pub enum Shape {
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
