//! `filter`, `map` and `split`.

use anyhow::Result;
use ardea_connectors::{DELETE, OPERATION};
use ardea_instance::encoding::Encoder;
use ardea_instance::hosting::Values;
use ardea_instance::{BadRecord, Bolt, Context, Record};
use ardea_operators::{Row, Split};
use bumpalo::Bump;
use serde::{Deserialize, Serialize};

use crate::builtin::Builtin;
use crate::document::Value;
use crate::draft::{Draft, Route};
use crate::expression::{Expression, Scope};

/// Fields and their expressions. Each can use those before it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Assignments {
    pub names: Vec<String>,
    texts: Vec<String>,
}

impl Assignments {
    /// `known` are the locals that come before them, and `check` sees each field that they read.
    pub fn read(
        value: Value<'_>,
        known: &[String],
        check: impl Fn(String, Value<'_>) -> Option<String>,
    ) -> Option<Self> {
        let (mut this, mut locals) = (Self::default(), known.to_vec());
        let texts = value.entries()?.into_iter().map(|entry| {
            let text = expression(entry, (&locals, known.is_empty()), &check);
            locals.push(entry.key.to_owned());
            this.names.push(entry.key.to_owned());
            text
        });
        this.texts = Vec::from_iter(texts).into_iter().collect::<Option<_>>()?;
        Some(this)
    }

    pub fn compile(&self, known: &[String]) -> Result<Vec<Expression>> {
        let compile = |(at, text): (usize, &String)| {
            Expression::new(text, &[known, &self.names[..at]].concat(), known.is_empty())
        };
        self.texts.iter().enumerate().map(compile).collect()
    }

    pub fn describe(&self) -> String {
        Vec::from_iter(
            self.names.iter().zip(&self.texts).map(|(name, text)| format!("{name}: {text}")),
        )
        .join(", ")
    }
}

/// Adds the value of each expression to a scope's locals.
#[inline]
pub fn assign<'a>(expressions: &'a [Expression], scope: &mut Scope<'a>) -> Result<()> {
    expressions.iter().try_for_each(|it| it.evaluate(scope).map(|value| scope.locals.push(value)))
}

/// The text of an expression that is sound.
fn expression(
    value: Value<'_>,
    (locals, has_record): (&[String], bool),
    check: impl Fn(String, Value<'_>) -> Option<String>,
) -> Option<String> {
    let text = if value.is_empty() { "null".to_owned() } else { value.text()? };
    let fields = value.accept(Expression::new(&text, locals, has_record))?.fields;
    let lacking = fields.into_iter().filter(|it| check(it.clone(), value).is_none()).count();
    (lacking == 0).then_some(text)
}

/// What a `filter` or a `map` does.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Transform {
    condition: Option<String>,
    set: Assignments,
    drop: Vec<String>,
    keep: Option<Vec<String>>,
    /// A table is kept in step with its records, so one that stops passing must be deleted there.
    mirrors: bool,
    /// Without one, tuples pass as they are.
    row: Option<Row>,
}

pub fn filter(draft: &mut Draft<'_>) -> Option<Builtin> {
    let condition = draft
        .keys
        .require("where")
        .and_then(|it| expression(it, (&[], true), |name, at| draft.check_field(name, at)));
    let mut transform =
        Transform { condition, mirrors: draft.route == Route::Mirrored, ..Transform::default() };
    match &draft.inputs[..] {
        [only] if draft.component.inputs.len() == 1 => draft.schema = Some(only.schema.clone()),
        _ => transform.lay_out(draft, None)?,
    }
    draft.define_code("where", transform.condition.as_ref()?);
    Some(Builtin::Transform(transform))
}

pub fn map(draft: &mut Draft<'_>) -> Option<Builtin> {
    let set = draft
        .keys
        .get("set")
        .map(|it| Assignments::read(it, &[], |name, at| draft.check_field(name, at)));
    let made = Vec::from_iter(
        draft.keys.get("set").and_then(Value::entries).into_iter().flatten().map(|it| it.key),
    );
    let [drop, keep] = ["drop", "keep"].map(|key| {
        let name = |it: Value<'_>| {
            it.text().and_then(|name| {
                if made.contains(&&*name) { Some(name) } else { draft.check_field(name, it) }
            })
        };
        Some(Vec::from_iter(draft.keys.get(key)?.each().into_iter().filter_map(name)))
    });
    if set.is_none() && drop.is_none() && keep.is_none() {
        draft.keys.require("set")?;
    }
    let mut transform = Transform {
        set: set.unwrap_or(Some(Assignments::default()))?,
        drop: drop.unwrap_or_default(),
        ..Transform::default()
    };
    draft.define_code("set", transform.set.describe());
    draft.define("drop", transform.drop.join(", "));
    keep.iter().for_each(|it| draft.define("keep", it.join(", ")));
    transform.lay_out(draft, keep).map(|()| Builtin::Transform(transform))
}

impl Transform {
    fn lay_out(&mut self, draft: &mut Draft<'_>, mut keep: Option<Vec<String>>) -> Option<()> {
        (!draft.inputs.is_empty() && draft.inputs.len() == draft.component.inputs.len())
            .then_some(())?;
        let schemas = || draft.inputs.iter().map(|it| &it.schema);
        // Without its operation, a delete would become an insert.
        let operation = OPERATION.to_owned();
        let (has_it, may_have_it) = (
            schemas().any(|it| it.seen.contains(&operation)),
            schemas().any(|it| it.seen.is_empty()),
        );
        self.keep =
            keep.clone().map(|it| [it, self.set.names.clone(), vec![operation.clone()]].concat());
        keep.iter_mut().for_each(|it| it.extend(has_it.then(|| operation.clone())));
        let is_closed = keep.is_some() && !may_have_it || schemas().all(|it| !it.is_open());
        let (is_known, is_sure) =
            (keep.is_some() || !may_have_it, is_closed || schemas().all(|it| it.is_sure));
        let mut seen = Vec::new();
        for name in keep
            .unwrap_or_else(|| schemas().flat_map(|it| it.seen.clone()).collect())
            .iter()
            .chain(&self.set.names)
        {
            seen.extend(
                (is_known && !seen.contains(name) && !self.drop.contains(name))
                    .then(|| name.clone()),
            );
        }
        let types = schemas()
            .flat_map(|it| it.types.clone())
            .filter(|it| !self.set.names.contains(&it.0))
            .collect();
        let mut changing = Vec::from_iter(schemas().flat_map(|it| it.changing.clone()));
        changing.retain(|_| !self.drop.contains(&operation));
        for (name, text) in self.set.names.iter().zip(&self.set.texts) {
            let changes = Expression::new(text, &[], true)
                .is_ok_and(|it| it.fields.iter().any(|it| changing.contains(it)));
            changing.retain(|it| it != name);
            changing.extend(changes.then(|| name.clone()));
        }
        self.row = Some(draft.build(seen, is_closed));
        draft
            .schema
            .as_mut()
            .map(|it| (it.is_sure, it.types, it.changing) = (is_sure, types, changing))
    }

    /// Checks it once, and gives what builds a bolt for each attempt.
    pub fn bolts(self) -> Result<impl Fn() -> Transformer> {
        let condition =
            self.condition.as_ref().map(|it| Expression::new(it, &[], true)).transpose()?;
        let expressions = std::rc::Rc::new((condition, self.set.compile(&[])?));
        Ok(move || Transformer {
            transform: self.clone(),
            expressions: expressions.clone(),
            arena: Bump::new(),
        })
    }
}

pub struct Transformer {
    transform: Transform,
    expressions: std::rc::Rc<(Option<Expression>, Vec<Expression>)>,
    arena: Bump,
}

impl Bolt for Transformer {
    type In<'a> = Record<'a>;
    type Out<'a> = Values<'a>;
    type State = ();

    #[inline]
    fn execute(&mut self, record: Record, (): &mut (), context: &mut Context<Self>) -> Result<()> {
        self.arena.reset();
        let (Transform { set, drop, keep, mirrors, row, .. }, (condition, values)) =
            (&mut self.transform, &*self.expressions);
        let (scope, bad) = (
            &mut Scope { record: Some(record), locals: Default::default(), arena: &self.arena },
            |it: anyhow::Error| BadRecord::error(format!("{it:#}")),
        );
        let operation = mirrors.then(|| record.field(OPERATION)).flatten();
        let passes = operation == Some(DELETE)
            || condition.as_ref().map_or(Ok(true), |it| it.holds(scope)).map_err(bad)?;
        let record = match operation {
            _ if passes => record,
            Some(update @ b"\xa6update") => {
                let (values, at) = (
                    self.arena.alloc_slice_copy(record.values()),
                    update.as_ptr().addr() - record.values().as_ptr().addr(),
                );
                values[at..][..DELETE.len()].copy_from_slice(DELETE);
                record.with_values(values)
            }
            _ => return Ok(()),
        };
        let Some(row) = row else { return context.emit(Values(record.values())) };
        assign(values, scope).map_err(bad)?;
        let mut made = smallvec::SmallVec::<_, 8>::from_iter(scope.locals.iter().map(Some));
        let put = |row: &mut Row, name: &str, value: &crate::expression::Value<'_>| {
            row.put(name, |bytes| Encoder::append(bytes, |it| value.encode(it)))
        };
        let is_kept = |name: &str| {
            drop.iter().all(|it| it != name)
                && keep.as_ref().is_none_or(|it| it.iter().any(|it| it == name))
        };
        row.clear();
        for (name, value) in record.entries().filter(|it| is_kept(it.0)) {
            match set.names.iter().position(|it| it == name) {
                Some(at) => made[at].take().into_iter().for_each(|it| put(row, name, it)),
                None => row.set(name, value),
            }
        }
        let added = set
            .names
            .iter()
            .zip(made)
            .filter_map(|(name, it)| Some((name, it.filter(|_| is_kept(name))?)));
        added.for_each(|(name, it)| put(row, name, it));
        context.emit(Values(&row.finish().values))
    }
}

pub fn split(draft: &mut Draft<'_>) -> Option<Builtin> {
    let on = draft.keys.get("on").and_then(|value| match value.text()? {
        on if on.is_empty() => value.refuse("`on` is empty; leave it out to split at white space"),
        on => Some(on),
    });
    let into = draft.keys.get("into").map(|value| (value, value.text()));
    let value = draft.keys.require("field")?;
    let (name, first) = (draft.field(value)?, draft.inputs.first()?);
    if let Some(other) = draft.inputs.iter().find(|it| it.schema.fields != first.schema.fields) {
        return value.refuse(format!(
            "`{}` and `{}` have different fields; split each apart",
            first.name, other.name
        ));
    }
    let (mut schema, (named_at, into)) =
        (first.schema.clone(), into.unwrap_or((value, Some(name.clone()))));
    let (field, into) = (schema.fields.iter().position(|it| *it == name)?, into?);
    schema
        .fields
        .iter_mut()
        .chain(&mut schema.seen)
        .chain(&mut schema.changing)
        .filter(|it| **it == name)
        .for_each(|it| it.clone_from(&into));
    draft.define("field", &name);
    on.iter().for_each(|on| draft.define("on", on));
    draft.emit(schema, named_at)?;
    draft.component.traffic = 4;
    Some(Builtin::Split(Split { field, on }))
}
