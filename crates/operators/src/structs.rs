//! Reads a JSON object as a struct. The scanner gives it names, plain text and whole numbers, and passes over
//! what it doesn't want. Serde reads all other values, and the whole again if anything is amiss.

use serde::de::{Deserialize, DeserializeSeed, Error, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use serde_json::Result;

use crate::scan::Scanner;

/// The same as [`serde_json::from_str`] gives, sooner.
#[inline]
pub fn read<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T> {
    let mut object = Object { scanner: Scanner::new(json), is_new: true };
    match T::deserialize(&mut object) {
        Ok(read) if object.scanner.take(b'}').is_some() && object.scanner.peek().is_none() => {
            Ok(read)
        }
        _ => serde_json::from_str(json),
    }
}

#[inline(always)]
fn need<T>(found: Option<T>) -> Result<T> {
    found.ok_or_else(|| Error::custom(""))
}

struct Object<'a> {
    scanner: Scanner<'a>,
    is_new: bool,
}

impl<'a> Deserializer<'a> for &mut Object<'a> {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> Result<V::Value> {
        need(None)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        need(self.scanner.take(b'{'))?;
        visitor.visit_map(self)
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'a> MapAccess<'a> for Object<'a> {
    type Error = serde_json::Error;

    #[inline(always)]
    fn next_key_seed<K: DeserializeSeed<'a>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        if self.scanner.peek() == Some(b'}') {
            return Ok(None);
        }
        if !std::mem::take(&mut self.is_new) {
            need(self.scanner.take(b','))?;
        }
        seed.deserialize(need(self.scanner.plain())?.into_deserializer()).map(Some)
    }

    #[inline(always)]
    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value> {
        need(self.scanner.take(b':'))?;
        seed.deserialize(&mut self.scanner)
    }
}

/// Methods that leave the value to serde, unless the scanner's method in brackets has it for the visitor's.
macro_rules! methods {
    ($($name:ident $([$scan:ident, $visit:ident])? $(($($argument:ident: $type:ty),*))?)*) => {$(
        #[inline(always)]
        fn $name<V: Visitor<'a>>(self, $($($argument: $type,)*)? visitor: V) -> Result<V::Value> {
            $(if let Some(found) = self.$scan() {
                return visitor.$visit(found);
            })?
            self.with_serde(|it| it.$name($($($argument,)*)? visitor))
        }
    )*};
}

impl<'a> Deserializer<'a> for &mut Scanner<'a> {
    type Error = serde_json::Error;

    #[inline(always)]
    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        need(self.value())?;
        visitor.visit_unit()
    }

    methods! {
        deserialize_str[plain, visit_borrowed_str] deserialize_string[plain, visit_borrowed_str]
        deserialize_u32[whole, visit_u64] deserialize_u64[whole, visit_u64]
        deserialize_i32[whole, visit_u64] deserialize_i64[whole, visit_u64]
        deserialize_any deserialize_bool deserialize_char deserialize_f32 deserialize_f64
        deserialize_i8 deserialize_i16 deserialize_i128 deserialize_u8 deserialize_u16 deserialize_u128
        deserialize_bytes deserialize_byte_buf deserialize_option deserialize_unit deserialize_seq
        deserialize_map deserialize_identifier deserialize_tuple(len: usize)
        deserialize_unit_struct(name: &'static str) deserialize_newtype_struct(name: &'static str)
        deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}
