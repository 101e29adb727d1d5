//! The built-in aggregate functions. Each gives the same result in any order of its input.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use anyhow::Result;
use ardea::encoding::{Decoder, Encode, Encoded, Encoder, Item};
use ardea::{BadRecord, Fatal, Output, Record};
use ardea_transport::key;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::total::Total;
use crate::{Fold, Span};

/// What is calculated of a field. Nulls are passed over.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Function {
    /// How many there are.
    Count,
    /// Their exact sum, rounded once.
    Sum,
    /// That, divided by their number.
    Avg,
    /// The least. Text counts only where there is no number.
    Min,
    /// The greatest.
    Max,
    /// How many differ.
    CountDistinct,
}

/// Emits a key's fields, the edges of its window, and then its values.
fn emit_row(
    row: &mut Encoded,
    key: &[u8],
    span: Option<Span>,
    values: impl Fn(&mut Encoder<'_>),
    output: &mut Output,
) -> Result<()> {
    row.values.clear();
    Encoder::append(&mut row.values, |encoder| {
        encoder.raw(key);
        span.iter().flat_map(|it| [it.start, it.end]).for_each(|it| it.encode(encoder));
        values(encoder);
    });
    output.emit(&*row)
}

/// The fold that only counts tuples, which is the commonest and needs the least room.
#[derive(Default)]
pub struct Count(Encoded);

impl Fold for Count {
    type In<'a> = Record<'a>;
    type Sum = u64;

    #[inline(always)]
    fn add(&mut self, count: &mut u64, _: Record) -> Result<()> {
        self.merge(count, &1)
    }

    #[inline(always)]
    fn merge(&mut self, count: &mut u64, more: &u64) -> Result<()> {
        *count += more;
        Ok(())
    }

    fn emit(
        &mut self,
        key: &[u8],
        span: Option<Span>,
        count: u64,
        output: &mut Output,
    ) -> Result<()> {
        emit_row(&mut self.0, key, span, |it| it.unsigned(count), output)
    }
}

/// The fold that calculates any functions, each of a field. `Count` may have none.
pub struct Aggregate {
    /// Sorted, so that saved state doesn't depend on the order in which they were written.
    functions: Vec<(Function, Option<String>)>,
    /// Where each column of a row is among them.
    columns: Vec<usize>,
    row: Encoded,
    scratch: Vec<u8>,
}

/// What one function keeps.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// For `Count`.
    Count(u64),
    /// For `Sum` and `Avg`.
    Total(Total),
    /// For `Min` and `Max`: the value, encoded.
    Extreme(Option<ByteBuf>),
    /// For `CountDistinct`: each value, encoded.
    Distinct(BTreeSet<ByteBuf>),
}

/// A number as a whole part and a fraction, or else text. Equal numbers go by their bytes.
fn compare(one: &[u8], other: &[u8]) -> Ordering {
    fn rank(value: &[u8]) -> (Option<&str>, i128, f64, &[u8]) {
        match Decoder::new(value).item() {
            Ok(Item::Text(text)) => (Some(text), 0, 0.0, value),
            Ok(Item::Unsigned(number)) => (None, number.into(), number as f64, value),
            Ok(Item::Negative(number)) => (None, number.into(), number as f64, value),
            Ok(Item::Float(number)) => (None, number as i128, number, value),
            Ok(Item::Decimal(digits)) if let Ok(number) = digits.parse::<f64>() => {
                let whole = digits.split('.').next().filter(|_| !digits.contains(['e', 'E']));
                (
                    None,
                    whole.and_then(|it| it.parse().ok()).unwrap_or(number as i128),
                    number,
                    value,
                )
            }
            _ => (None, 0, 0.0, value),
        }
    }
    let (one, other) = (rank(one), rank(other));
    let texts = one
        .0
        .zip(other.0)
        .map_or(Ordering::Equal, |it| ardea::Timestamp::compare_texts(it.0, it.1));
    texts.then(one.partial_cmp(&other).unwrap_or(Ordering::Equal))
}

fn improve(function: Function, best: &mut Option<ByteBuf>, value: &[u8]) {
    let wanted = if function == Function::Min { Ordering::Less } else { Ordering::Greater };
    let is_text = |value| Decoder::new(value).text().is_some();
    let is_better = |best| match (is_text(value), is_text(best)) {
        (new, old) if new != old => old,
        _ => compare(value, best) == wanted,
    };
    if best.as_ref().is_none_or(|best| is_better(best)) {
        value.clone_into(best.get_or_insert_default());
    }
}

fn changed() -> anyhow::Error {
    Fatal::error(
        "its saved state is of other `values`; put those back, or start again with `--fresh`",
    )
}

impl Aggregate {
    /// Of these functions and fields.
    pub fn new(written: Vec<(Function, Option<String>)>) -> Self {
        let mut functions = written.clone();
        functions.sort();
        let columns =
            written.iter().map(|it| functions.partition_point(|other| other < it)).collect();
        Self { functions, columns, row: Encoded::default(), scratch: Vec::new() }
    }

    fn begin(&self, parts: &mut Vec<Part>) -> Result<()> {
        if parts.is_empty() {
            *parts = Vec::from_iter(self.functions.iter().map(|it| match it.0 {
                Function::Count => Part::Count(0),
                Function::Sum | Function::Avg => Part::Total(Total::default()),
                Function::Min | Function::Max => Part::Extreme(None),
                Function::CountDistinct => Part::Distinct(BTreeSet::new()),
            }));
        }
        (parts.len() == self.functions.len()).then_some(()).ok_or_else(changed)
    }
}

impl Fold for Aggregate {
    type In<'a> = Record<'a>;
    type Sum = Vec<Part>;

    fn add(&mut self, parts: &mut Vec<Part>, record: Record) -> Result<()> {
        let mut values = smallvec::SmallVec::<_, 8>::new();
        for (function, field) in &self.functions {
            let value =
                field.as_ref().map_or(Some(&[0][..]), |it| record.field(it)).unwrap_or(&[0xc0]);
            let item = Decoder::new(value).item()?;
            let wanted = match (function, item) {
                (Function::Count | Function::CountDistinct, _)
                | (_, Item::Nil | Item::Unsigned(_) | Item::Negative(_)) => "",
                (_, Item::Float(number)) if number.abs() < 1e290 => "",
                (_, Item::Decimal(digits))
                    if digits.len() < 290 && !digits.contains(['e', 'E'])
                        || digits.parse().is_ok_and(|it: f64| it.abs() < 1e290) =>
                {
                    ""
                }
                (_, Item::Float(_) | Item::Decimal(_)) => "a number below 1e290",
                (Function::Min | Function::Max, Item::Text(_)) => "",
                (Function::Min | Function::Max, _) => "a number or text",
                _ => "a number",
            };
            if !wanted.is_empty() {
                return Err(BadRecord::error(format!(
                    "`{}` isn't {wanted}",
                    field.as_deref().unwrap_or_default()
                )));
            }
            values.push((*function, item, value));
        }
        self.begin(parts)?;
        for (part, (function, item, value)) in parts.iter_mut().zip(values) {
            match (part, item) {
                (_, Item::Nil) => {}
                (Part::Count(count), _) => *count += 1,
                (Part::Total(total), _) => total.add(item),
                (Part::Extreme(best), _) => improve(function, best, value),
                (Part::Distinct(seen), _) => {
                    let value =
                        serde_bytes::Bytes::new(key::extract(value, &[0], &mut self.scratch)?);
                    if !seen.contains(value) {
                        seen.insert(value.to_owned());
                    }
                }
            }
        }
        Ok(())
    }

    fn merge(&mut self, parts: &mut Vec<Part>, others: &Vec<Part>) -> Result<()> {
        self.begin(parts)?;
        for ((part, other), (function, _)) in parts.iter_mut().zip(others).zip(&self.functions) {
            match (part, other) {
                (Part::Count(count), Part::Count(more)) => *count += more,
                (Part::Total(total), Part::Total(more)) => total.merge(more),
                (Part::Extreme(best), Part::Extreme(other)) => {
                    other.iter().for_each(|it| improve(*function, best, it))
                }
                (Part::Distinct(seen), Part::Distinct(more)) => seen.extend(more.iter().cloned()),
                _ => return Err(changed()),
            }
        }
        Ok(())
    }

    fn emit(
        &mut self,
        key: &[u8],
        span: Option<Span>,
        mut parts: Vec<Part>,
        output: &mut Output,
    ) -> Result<()> {
        // All of this key's records were set aside.
        if parts.is_empty() && !key.is_empty() {
            return Ok(());
        }
        self.begin(&mut parts)?;
        let values = |encoder: &mut Encoder<'_>| {
            for &at in &self.columns {
                match &parts[at] {
                    Part::Count(count) => encoder.unsigned(*count),
                    Part::Total(total) => {
                        total.encode(self.functions[at].0 == Function::Avg, encoder)
                    }
                    Part::Extreme(best) => encoder.raw(best.as_ref().map_or(&[0xc0], |it| it)),
                    Part::Distinct(seen) => encoder.unsigned(seen.len() as u64),
                }
            }
        };
        emit_row(&mut self.row, key, span, values, output)
    }
}
