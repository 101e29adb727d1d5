//! A column's values as text, alike from a query and from the binlog, which has less to say of them.

use anyhow::{Context, Result};
use ardea_instance::{Fatal, Timestamp};
use encoding_rs::{Encoding, UTF_8};
use mysql_async::Value;
use serde::{Deserialize, Serialize};

use crate::changes::{Column, Kind};

/// What the catalogue says of a column.
#[derive(Clone, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    /// As `int`.
    pub base: String,
    /// As `int(10) unsigned`.
    pub full: String,
    pub charset: Option<String>,
    /// Its place in the primary key.
    pub key: Option<u32>,
}

impl Field {
    fn bits(&self) -> Option<u32> {
        let sizes =
            [("tinyint", 8), ("smallint", 16), ("mediumint", 24), ("int", 32), ("bigint", 64)];
        sizes.into_iter().find(|it| it.0 == self.base).map(|it| it.1)
    }

    pub fn column(&self) -> Result<Column> {
        let kind = match &*self.base {
            _ if self.bits().is_some() => Kind::Integer,
            "year" | "bit" => Kind::Integer,
            "decimal" | "float" | "double" => Kind::Number,
            "json" => Kind::Json,
            "datetime" | "timestamp" => Kind::Time,
            _ => Kind::Text,
        };
        self.encoding().map(|_| Column { name: self.name.clone(), kind })
    }

    fn encoding(&self) -> Result<Option<&'static Encoding>> {
        let Some(charset) = self.charset.as_deref().filter(|&it| it != "binary") else {
            return Ok(None);
        };
        let known = if charset.starts_with("utf8") {
            Some(UTF_8)
        } else {
            Encoding::for_label(charset.as_bytes())
        };
        let cure = || {
            Fatal::error(format!(
                "`{}` is in {charset}, which it can't read; convert it to utf8mb4",
                self.name
            ))
        };
        known.filter(|it| it.is_ascii_compatible()).map(Some).ok_or_else(cure)
    }

    /// The number in its brackets.
    fn size(&self) -> usize {
        self.full.split(['(', ')', ',']).nth(1).and_then(|it| it.parse().ok()).unwrap_or_default()
    }

    /// The choices of an `enum` or a `set`.
    fn labels(&self) -> impl Iterator<Item = String> {
        let inside =
            self.full.split_once("('").and_then(|it| it.1.strip_suffix("')")).unwrap_or_default();
        inside.split("','").map(|it| it.replace("''", "'").replace("\\\\", "\\"))
    }

    fn fraction(&self, micros: u32) -> String {
        format!(".{micros:06}")[..if self.size() > 0 { 1 + self.size() } else { 0 }].to_owned()
    }

    fn bytes(&self, mut bytes: Vec<u8>, is_logged: bool) -> Result<String> {
        let number = |sum: u64, byte: &u8| sum << 8 | u64::from(*byte);
        Ok(match &*self.base {
            "bit" => bytes.iter().fold(0, number).to_string(),
            "year" if bytes == b"1900" => "0".to_owned(),
            "set" if is_logged => {
                let chosen = bytes.iter().rev().fold(0, number);
                Vec::from_iter(
                    self.labels().enumerate().filter(|it| chosen >> it.0 & 1 == 1).map(|it| it.1),
                )
                .join(",")
            }
            "timestamp" => {
                let text = String::from_utf8(bytes)?;
                let (seconds, micros) = text.split_once('.').unwrap_or((&text, "0"));
                let time = match seconds.parse()? {
                    0 => "0000-00-00T00:00:00".to_owned(),
                    seconds => Timestamp::from_seconds(seconds).to_string(),
                };
                format!("{} {}{}+00", &time[..10], &time[11..19], self.fraction(micros.parse()?))
            }
            "decimal" | "year" | "json" => {
                let digits = String::from_utf8(bytes)?;
                let zeros = digits
                    .bytes()
                    .zip(digits.bytes().skip(1))
                    .take_while(|it| it.0 == b'0' && it.1 != b'.')
                    .count();
                digits[zeros..].to_owned()
            }
            // The binlog drops the zeros at the end of a value of a fixed size.
            "uuid" | "inet6" if is_logged => {
                bytes.resize(16, 0);
                let (all, hex) = (<[u8; 16]>::try_from(&bytes[..])?, hex::encode(&bytes));
                match self.base == "uuid" {
                    true => [0..8, 8..12, 12..16, 16..20, 20..32].map(|it| &hex[it]).join("-"),
                    false => std::net::Ipv6Addr::from(all).to_string(),
                }
            }
            "uuid" | "inet6" => String::from_utf8(bytes)?,
            _ => match self.encoding()? {
                Some(encoding) => if is_logged { encoding } else { UTF_8 }
                    .decode_without_bom_handling(&bytes)
                    .0
                    .into_owned(),
                None => {
                    bytes.resize(if self.base == "binary" { self.size() } else { bytes.len() }, 0);
                    format!("\\x{}", hex::encode(bytes))
                }
            },
        })
    }

    pub fn text(&self, value: Value, is_logged: bool) -> Result<Option<String>> {
        let unsigned = self.bits().filter(|_| self.full.contains("unsigned"));
        Ok(Some(match value {
            Value::NULL => return Ok(None),
            Value::Int(number) if self.base == "enum" => {
                self.labels().nth((number as usize).wrapping_sub(1)).unwrap_or_default()
            }
            Value::Int(number) if self.base == "timestamp" => {
                self.bytes(number.to_string().into(), is_logged)?
            }
            Value::Int(number) if let Some(bits) = unsigned => {
                (number as u64 & u64::MAX >> (64 - bits)).to_string()
            }
            Value::Int(number) if let Some(bits) = self.bits() => {
                (number << (64 - bits) >> (64 - bits)).to_string()
            }
            Value::Int(number) => number.to_string(),
            Value::UInt(number) => number.to_string(),
            Value::Float(number) => format!("{number:?}"),
            Value::Double(number) => format!("{number:?}"),
            Value::Date(year, month, day, ..) if self.base == "date" => {
                format!("{year:04}-{month:02}-{day:02}")
            }
            Value::Date(year, month, day, hour, minute, second, micros) => {
                let (fraction, zone) =
                    (self.fraction(micros), if self.base == "timestamp" { "+00" } else { "" });
                format!(
                    "{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}{fraction}{zone}"
                )
            }
            Value::Time(is_negative, days, hours, minute, second, micros) => {
                let (sign, hours) =
                    (if is_negative { "-" } else { "" }, days * 24 + u32::from(hours));
                format!("{sign}{hours:02}:{minute:02}:{second:02}{}", self.fraction(micros))
            }
            Value::Bytes(bytes) => self
                .bytes(bytes, is_logged)
                .with_context(|| format!("can't read `{}`", self.name))?,
        }))
    }
}
