//! Comparisons and arithmetic. Decimals stay exact as far as 28 digits go, and null gives null.

use anyhow::{Result, anyhow};
use ardea_instance::Timestamp;
use bumpalo::Bump;
use cel::common::ast::operators as cel;

use super::Value;

/// A quotient with more places than this has no end, and becomes a float.
const PLACES: u32 = 18;

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Equals,
    Differs,
    Less,
    AtMost,
    Greater,
    AtLeast,
    In,
    Add,
    Subtract,
    Multiply,
    Divide,
    /// The same, but a remainder becomes a fraction.
    Quotient,
    Remainder,
}

use Operator::*;

pub const OPERATORS: [(&str, Operator); 13] = [
    (cel::EQUALS, Equals),
    (cel::NOT_EQUALS, Differs),
    (cel::LESS, Less),
    (cel::LESS_EQUALS, AtMost),
    (cel::GREATER, Greater),
    (cel::GREATER_EQUALS, AtLeast),
    (cel::IN, In),
    (cel::ADD, Add),
    (cel::SUBSTRACT, Subtract),
    (cel::MULTIPLY, Multiply),
    (cel::DIVIDE, Divide),
    (cel::DIVIDE, Quotient),
    (cel::MODULO, Remainder),
];

/// Works out an operator with the checked methods that whole numbers and decimals both have.
macro_rules! checked {
    ($operator:expr, $left:expr, $right:expr) => {
        match $operator {
            Add => $left.checked_add($right),
            Subtract => $left.checked_sub($right),
            Multiply => $left.checked_mul($right),
            Divide | Quotient => $left.checked_div($right),
            _ => $left.checked_rem($right),
        }
    };
}

impl Operator {
    #[inline(always)]
    pub fn apply<'a>(
        self,
        left: Value<'a>,
        right: Value<'a>,
        arena: &'a Bump,
    ) -> Result<Value<'a>> {
        match (self, left, right) {
            (
                Equals | Differs | Less | AtMost | Greater | AtLeast,
                Value::Integer(left),
                Value::Integer(right),
            ) => Ok(Value::Boolean(self.holds_for(left.cmp(&right)))),
            (Add | Subtract, Value::Integer(left), Value::Integer(right))
                if let Some(sum) =
                    Value::integer(if self == Add { left + right } else { left - right }) =>
            {
                Ok(sum)
            }
            _ => self.apply_to_any(left, right, arena),
        }
    }

    /// For a comparison.
    #[inline(always)]
    fn holds_for(self, order: std::cmp::Ordering) -> bool {
        match self {
            Equals => order.is_eq(),
            Differs => order.is_ne(),
            Less => order.is_lt(),
            AtMost => order.is_le(),
            Greater => order.is_gt(),
            _ => order.is_ge(),
        }
    }

    fn apply_to_any<'a>(
        self,
        left: Value<'a>,
        right: Value<'a>,
        arena: &'a Bump,
    ) -> Result<Value<'a>> {
        let result = match (self, left, right) {
            (Equals | Differs, ..) => Some(Value::Boolean(left.equals(right) == (self == Equals))),
            (_, Value::Null, _) | (_, _, Value::Null) => Some(Value::Null),
            (Less | AtMost | Greater | AtLeast, ..) => {
                left.compare(right).map(|it| Value::Boolean(self.holds_for(it)))
            }
            (In, ..) => {
                right.members()?.map(|mut all| Value::Boolean(all.any(|it| it.equals(left))))
            }
            _ => self.calculate(left, right, arena),
        };
        result.ok_or_else(|| {
            let sign =
                OPERATORS.iter().find(|it| it.1 == self).map_or("", |it| it.0.trim_matches('_'));
            let are_numbers = left.float().and(right.float()).is_some();
            let why = if are_numbers {
                "has no result in range"
            } else {
                "mixes types; convert one, as with `int` or `string`"
            };
            anyhow!("{left} {sign} {right} {why}")
        })
    }

    fn calculate<'a>(
        self,
        left: Value<'a>,
        right: Value<'a>,
        arena: &'a Bump,
    ) -> Option<Value<'a>> {
        let shift = |time: Value<'_>, by: i64| {
            Some(Value::Time(Timestamp::from_micros(time.time()?.micros().checked_add(by)?)))
        };
        match (self, left, right) {
            (_, Value::Integer(left), Value::Integer(right))
                if self != Quotient || left.checked_rem(right)? == 0 =>
            {
                Value::integer(checked!(self, left, right)?)
            }
            (Add, Value::Text(left), Value::Text(right)) => {
                Some(Value::Text(arena.alloc_str(&[left, right].concat())))
            }
            (Add | Subtract, Value::Duration(left), Value::Duration(right)) => {
                checked!(self, left, right).map(Value::Duration)
            }
            (Add, time, Value::Duration(by)) | (Add, Value::Duration(by), time) => shift(time, by),
            (Subtract, time, Value::Duration(by)) => shift(time, by.checked_neg()?),
            (Subtract, ..) if let Some((left, right)) = left.time().zip(right.time()) => {
                left.micros().checked_sub(right.micros()).map(Value::Duration)
            }
            (Add, ..) if let Some((left, right)) = left.list().zip(right.list()) => {
                Some(Value::pack(false, &Vec::from_iter(left.chain(right)), arena))
            }
            _ if let Some((left, right)) = left.decimal().zip(right.decimal())
                && let Some(exact) = checked!(self, left, right)
                    .filter(|it| !matches!(self, Divide | Quotient) || it.scale() <= PLACES) =>
            {
                Some(Value::Decimal(if self == Quotient && left.scale() == 0 {
                    exact.normalize()
                } else {
                    exact
                }))
            }
            _ => {
                let (left, right) = left.float().zip(right.float())?;
                let result = match self {
                    Add => left + right,
                    Subtract => left - right,
                    Multiply => left * right,
                    Divide | Quotient => left / right,
                    _ => left % right,
                };
                result.is_finite().then_some(Value::Float(result))
            }
        }
    }
}
