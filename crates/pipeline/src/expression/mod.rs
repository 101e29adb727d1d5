//! Expressions in CEL. Its own library parses them, and they are evaluated here, straight on a tuple's bytes.

mod compile;
mod functions;
mod operators;
mod value;

use anyhow::{Context, Result, anyhow, bail};
use ardea_instance::Record;
use bumpalo::Bump;
use regex::Regex;
use smallvec::SmallVec;
pub use value::Value;

use self::functions::Function;
use self::operators::Operator;

enum Node {
    Constant(Value<'static>),
    Text(String),
    Field(String),
    /// By its position among the scope's.
    Local(usize),
    /// A list's member or a map's value.
    Index(Box<[Node; 2]>),
    Has(Box<Node>, String),
    /// `&&` or `||`, by the value that decides it.
    Logic(bool, Box<[Node; 2]>),
    If(Box<[Node; 3]>),
    Operation(Operator, Box<[Node; 2]>),
    Call(&'static Function, Vec<Node>),
    /// `matches`, or `extract`.
    Match(bool, Regex, Box<Node>),
    /// A list, or a map from keys and values in turns.
    Many(bool, Vec<Node>),
    /// A list, a condition and what each member becomes.
    Collect(Box<[Node; 3]>),
    /// A list, the first result, whether to go on, the next result, and what to make of the last.
    Fold(Box<[Node; 5]>),
}

/// An expression that has been checked.
pub struct Expression {
    text: String,
    root: Node,
    /// The fields that it reads.
    pub fields: Vec<String>,
}

/// What names stand for, while one record is in hand.
pub struct Scope<'a> {
    pub record: Option<Record<'a>>,
    pub locals: SmallVec<Value<'a>, 8>,
    /// Holds the text and the lists that are made on the way.
    pub arena: &'a Bump,
}

impl Expression {
    #[inline]
    pub fn evaluate<'a>(&'a self, scope: &mut Scope<'a>) -> Result<Value<'a>> {
        self.root
            .evaluate(scope)
            .map_err(|error| anyhow!("can't work out `{}`: {error}", self.text))
    }

    /// Whether it is true. Null isn't.
    #[inline]
    pub fn holds<'a>(&'a self, scope: &mut Scope<'a>) -> Result<bool> {
        let truth = self.evaluate(scope)?.truth();
        Ok(truth.with_context(|| format!("can't filter by `{}`", self.text))? == Some(true))
    }
}

impl Node {
    /// The commonest nodes are worked out here, without the large frame that the others need.
    #[inline(always)]
    fn evaluate<'a>(&'a self, scope: &mut Scope<'a>) -> Result<Value<'a>> {
        let Self::Operation(operator, sides) = self else { return self.operand(scope) };
        operator.apply(sides[0].operand(scope)?, sides[1].operand(scope)?, scope.arena)
    }

    #[inline(always)]
    fn operand<'a>(&'a self, scope: &mut Scope<'a>) -> Result<Value<'a>> {
        Ok(match self {
            Self::Constant(value) => *value,
            Self::Text(text) => Value::Text(text),
            Self::Field(name) => {
                scope.record.and_then(|it| it.field(name)).map_or(Value::Null, Value::decode)
            }
            Self::Local(at) => scope.locals[*at],
            _ => return self.work_out(scope),
        })
    }

    #[inline(never)]
    fn work_out<'a>(&'a self, scope: &mut Scope<'a>) -> Result<Value<'a>> {
        Ok(match self {
            Self::Constant(_)
            | Self::Text(_)
            | Self::Field(_)
            | Self::Local(_)
            | Self::Operation(..) => self.evaluate(scope)?,
            Self::Index(nodes) => nodes[0].evaluate(scope)?.index(nodes[1].evaluate(scope)?)?,
            Self::Has(map, key) => Value::Boolean(map.evaluate(scope)?.entry(key).is_some()),
            Self::Logic(decisive, sides) => {
                // Either side decides, even if the other fails.
                let mut truth = |at: usize| sides[at].evaluate(scope)?.truth();
                let left = truth(0);
                let right = if left.as_ref().is_ok_and(|it| *it == Some(*decisive)) {
                    Ok(Some(*decisive))
                } else {
                    truth(1)
                };
                match right {
                    Ok(Some(truth)) if truth == *decisive => Value::Boolean(truth),
                    right => left?.and(right?).map_or(Value::Null, Value::Boolean),
                }
            }
            Self::If(nodes) => {
                let holds = nodes[0].evaluate(scope)?.truth()? == Some(true);
                nodes[if holds { 1 } else { 2 }].evaluate(scope)?
            }
            Self::Call(function, nodes) => function.call(&Self::all(nodes, scope)?, scope.arena)?,
            Self::Match(extracts, pattern, text) => match text.evaluate(scope)? {
                Value::Null => Value::Null,
                Value::Text(text) if *extracts => {
                    let found = pattern.captures(text).and_then(|it| it.get(it.len().min(2) - 1));
                    found.map_or(Value::Null, |it| Value::Text(it.as_str()))
                }
                Value::Text(text) => Value::Boolean(pattern.is_match(text)),
                other => bail!("a pattern can't be matched in {other}"),
            },
            Self::Many(is_map, nodes) => {
                Value::pack(*is_map, &Self::all(nodes, scope)?, scope.arena)
            }
            Self::Collect(nodes) => Self::collect(nodes, scope)?,
            Self::Fold(nodes) => Self::fold(nodes, scope)?,
        })
    }

    fn all<'a>(nodes: &'a [Self], scope: &mut Scope<'a>) -> Result<SmallVec<Value<'a>, 4>> {
        nodes.iter().map(|it| it.evaluate(scope)).collect()
    }

    /// Evaluates with two more locals: the result so far, and a member.
    fn with<'a>(&'a self, more: [Value<'a>; 2], scope: &mut Scope<'a>) -> Result<Value<'a>> {
        scope.locals.extend(more);
        let value = self.evaluate(scope);
        scope.locals.truncate(scope.locals.len() - 2);
        value
    }

    fn collect<'a>(
        [list, condition, result]: &'a [Self; 3],
        scope: &mut Scope<'a>,
    ) -> Result<Value<'a>> {
        let (Some(members), mut results) = (list.evaluate(scope)?.members()?, Vec::new()) else {
            return Ok(Value::Null);
        };
        for member in members {
            if condition.with([Value::Null, member], scope)?.truth()? == Some(true) {
                results.push(result.with([Value::Null, member], scope)?);
            }
        }
        Ok(Value::pack(false, &results, scope.arena))
    }

    fn fold<'a>(
        [list, first, condition, step, last]: &'a [Self; 5],
        scope: &mut Scope<'a>,
    ) -> Result<Value<'a>> {
        let (Some(members), mut result) =
            (list.evaluate(scope)?.members()?, first.evaluate(scope)?)
        else {
            return Ok(Value::Null);
        };
        for member in members {
            if condition.with([result, member], scope)?.truth()? == Some(false) {
                break;
            }
            result = step.with([result, member], scope)?;
        }
        last.with([result, Value::Null], scope)
    }
}

#[cfg(test)]
mod tests;
