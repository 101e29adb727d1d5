//! `generate`: records that are worked out from their numbers.

use std::sync::Arc;

use anyhow::Result;
use ardea_instance::encoding::{Encoded, Encoder};
use ardea_instance::{Next, Source, SourceContext};
use ardea_operators::Row;
use bumpalo::Bump;
use serde::{Deserialize, Serialize};

use crate::builtin::Builtin;
use crate::draft::Draft;
use crate::expression::{Expression, Scope, Value};
use crate::transform::{Assignments, assign};

const NUMBER: &str = "n";
/// How many records one call makes.
const BATCH: u64 = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Generate {
    count: Option<u64>,
    /// Without any, the number is the only field.
    fields: Assignments,
    row: Row,
    #[serde(skip)]
    expressions: Option<Arc<[Expression]>>,
}

pub fn read(draft: &mut Draft<'_>) -> Option<Builtin> {
    let count = draft.keys.get("count").map(|it| it.number());
    let unknown = |name, at: crate::document::Value<'_>| {
        at.refuse(format!("there is no `{name}` here, only `n` and earlier fields; text needs quotes inside YAML's, as in `\"'{name}'\"`"))
    };
    let fields = draft.keys.get("fields").map_or(Some(Assignments::default()), |it| {
        Assignments::read(it, &[NUMBER.to_owned()], unknown)
    })?;
    let row = draft.build(
        if fields.names.is_empty() { vec![NUMBER.to_owned()] } else { fields.names.clone() },
        true,
    );
    draft.check_time();
    draft.define_code("fields", fields.describe());
    let source = Generate {
        count: count.map_or(Some(None), |it| it.map(Some))?,
        fields,
        row,
        expressions: None,
    };
    source.count.iter().for_each(|it| draft.define("count", it));
    draft.list(&source, draft.keys.get("use")?).map(|()| Builtin::Generate(source))
}

impl Source for Generate {
    type Out<'a> = &'a Encoded;
    type Partition = ();
    type Position = u64;

    fn partitions(&self) -> Result<Vec<()>> {
        Ok(vec![()])
    }

    fn name(&self, (): &()) -> String {
        "the sequence".to_owned()
    }

    fn size(&self, (): &()) -> Option<u64> {
        self.count
    }

    fn read(&mut self, (): &(), next: &mut u64, context: &mut SourceContext<Self>) -> Result<Next> {
        if self.expressions.is_none() {
            self.expressions = Some(self.fields.compile(&[NUMBER.to_owned()])?.into());
        }
        let (arena, end, first) = (&Bump::new(), self.count.unwrap_or(u64::MAX), *next);
        while *next < end.min(first + BATCH) && (*next == first || !context.is_interrupted()) {
            let scope = &mut Scope {
                record: None,
                locals: [Value::Integer((*next).into())].into_iter().collect(),
                arena,
            };
            match assign(self.expressions.as_deref().unwrap_or_default(), scope) {
                Err(error) => context.set_aside(next.to_string().as_bytes(), error),
                Ok(()) => {
                    self.row.clear();
                    for (name, value) in [NUMBER]
                        .into_iter()
                        .chain(self.fields.names.iter().map(String::as_str))
                        .zip(&scope.locals)
                    {
                        self.row.put(name, |bytes| Encoder::append(bytes, |it| value.encode(it)));
                    }
                    context.emit(self.row.finish())?;
                }
            }
            context.place(|| format!("n = {next}"))?;
            *next += 1;
        }
        context.advance(*next - first);
        Ok(if *next < end { Next::More } else { Next::Done })
    }
}
