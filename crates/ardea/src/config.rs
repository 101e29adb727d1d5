//! Typed configuration from `--set`.

use std::collections::BTreeSet;

use ardea_plan::{Place, Problem, suggest};
use ardea_runtime::Values;
use serde::de::{self, DeserializeOwned, Visitor};

/// The values that a topology was given, and the names that it has asked for.
#[derive(Default)]
pub struct Config {
    /// From [`Topology::set`](crate::Topology::set).
    pub defaults: Values,
    pub given: Values,
    known: BTreeSet<&'static str>,
}

impl Config {
    pub fn read<T: DeserializeOwned>(&mut self) -> Result<T, String> {
        let mut fields = Fields(&[]);
        let _ = T::deserialize(&mut fields);
        self.known.extend(fields.0);
        let field = |name: &String| fields.0.iter().find(|it| it.eq_ignore_ascii_case(name));
        let values = self.defaults.iter().chain(&self.given);
        let values =
            values.filter_map(|(name, value)| Some((field(name)?.to_string(), value.clone())));
        envy::from_iter(values.collect::<Values>()).map_err(|error| match error {
            envy::Error::MissingValue(name) => format!("`{name}` isn't set; add `--set {name}=…`"),
            envy::Error::Custom(error) => format!("a value from `--set` is wrong: {error}"),
        })
    }

    /// A problem for each given name that nothing has asked for.
    pub fn unused(&self) -> impl Iterator<Item = Problem> {
        let is_known = |name: &str| self.known.iter().any(|it| it.eq_ignore_ascii_case(name));
        self.given.keys().filter(move |name| !is_known(name)).map(|name| {
            let hint = suggest(name, &self.known);
            Place::named("--set").problem(format!("the topology has no setting `{name}`; {hint}"))
        })
    }
}

/// Learns the names of a struct's fields.
struct Fields(&'static [&'static str]);

impl<'de> de::Deserializer<'de> for &mut Fields {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("only the names are wanted"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        self.0 = fields;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
