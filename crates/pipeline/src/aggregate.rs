//! `aggregate`, with its `values` and its `window`.

use ardea_operators::{Function, OPERATION, Window};
use ardea_plan::{Grouping, suggest};

use crate::builtin::Builtin;
use crate::document::Value;
use crate::draft::{Draft, Schema};

const FUNCTIONS: [(Function, &str); 6] = [
    (Function::Count, "count"),
    (Function::Sum, "sum"),
    (Function::Avg, "avg"),
    (Function::Min, "min"),
    (Function::Max, "max"),
    (Function::CountDistinct, "count_distinct"),
];
/// The first four are the kinds.
pub const WINDOW_KEYS: [&str; 6] = ["tumbling", "sliding", "session", "count", "every", "zone"];

fn function(draft: &Draft<'_>, value: Value<'_>) -> Option<(Function, Option<String>)> {
    let text = value.text()?;
    let Some((name, field)) = text.trim().strip_suffix(')').and_then(|it| it.split_once('('))
    else {
        return value.refuse(format!(
            "`{}` can't be `{text}`; write a call such as `count()` or `sum(amount)`",
            value.key
        ));
    };
    let Some(&(function, name)) =
        FUNCTIONS.iter().find(|it| it.1.eq_ignore_ascii_case(name.trim()))
    else {
        return value.refuse(format!(
            "there is no function `{name}`; {}",
            suggest(name, FUNCTIONS.map(|it| it.1))
        ));
    };
    match field.trim() {
        "" | "*" if function == Function::Count => Some((function, None)),
        "" | "*" => value.refuse(format!("`{name}` needs a field, as in `{name}(amount)`")),
        field
            if field.contains(['*', '+', '('])
                && draft.inputs.iter().all(|it| !it.schema.seen.iter().any(|it| it == field)) =>
        {
            value.refuse(format!("`{name}` takes a field; give `{field}` a name first, with `map`"))
        }
        field => Some((function, Some(draft.check_field(field.to_owned(), value)?))),
    }
}

pub fn window(value: Value<'_>) -> Option<Window> {
    let keys = value.map()?;
    let [kind] =
        Vec::from_iter(WINDOW_KEYS.into_iter().take(4).filter(|it| keys.get(it).is_some()))[..]
    else {
        keys.allow(&WINDOW_KEYS);
        return value.refuse("`window` needs one of `tumbling`, `sliding`, `session` and `count`, as in `{tumbling: 1m}`");
    };
    let (size, zone) = (keys.get(kind)?, keys.get("zone").and_then(Value::text));
    keys.allow(match kind {
        "tumbling" => &["tumbling", "zone"],
        "sliding" => &["sliding", "every", "zone"],
        "count" => &["count", "every"],
        _ => &["session"],
    });
    let window = match kind {
        "tumbling" => size.duration().map(|size| Window::Time { size, every: size, zone }),
        "sliding" => size
            .duration()
            .zip(keys.require("every")?.duration())
            .map(|(size, every)| Window::Time { size, every, zone }),
        "count" => size.number().and_then(|size| {
            Some(Window::Count {
                size,
                every: keys.get("every").map_or(Some(size), Value::number)?,
            })
        }),
        _ => size.duration().map(Window::Session),
    }?;
    window.grid().map_or_else(|error| value.refuse(error.to_string()), |_| Some(window))
}

pub fn read(draft: &mut Draft<'_>) -> Option<Builtin> {
    draft.component.stateful = true;
    draft.component.expiry = draft.keys.get("expire_after").and_then(Value::duration);
    let by = draft.keys.get("by").map(Value::each).unwrap_or_default();
    let by: Vec<_> = by.into_iter().map(|value| draft.field(value)).collect();
    let window = draft.keys.get("window").map(window);
    window.iter().flatten().for_each(|it| it.describe(draft.component));
    let named_at = draft.keys.require("values")?;
    let values = named_at.entries()?;
    if values.is_empty() {
        return named_at.refuse_key("`values` is empty; add one, as in `{count: count()}`");
    }
    let functions: Vec<_> = values.iter().map(|&value| function(draft, value)).collect();
    let by: Vec<_> = by.into_iter().collect::<Option<_>>()?;
    let has_changes =
        |schema: &Schema| schema.is_sure && schema.seen.iter().any(|it| it == OPERATION);
    if let Some(input) = draft.inputs.iter().find(|it| !it.is_bounded && has_changes(&it.schema))
        && by.iter().all(|it| it != OPERATION)
    {
        return named_at.refuse_key(format!(
            "`{}` has a table's changes, and an update or a delete would count as one more row; add `_op` to \
             `by`, or `filter` the changes that count and drop `_op` with a `map`",
            input.name
        ));
    }
    let has_edges = window.as_ref().is_some_and(|it| it.as_ref().is_none_or(Window::needs_time));
    let names = ["window_start", "window_end"]
        .into_iter()
        .filter(|_| has_edges)
        .chain(values.iter().map(|it| it.key));
    draft.emit(
        Schema::closed(by.iter().cloned().chain(names.map(str::to_owned)).collect()),
        named_at,
    )?;
    if by.is_empty() {
        draft.component.parallelism = 1;
    }
    // The plan would repeat the mistake of an input whose fields are unknown.
    if draft.inputs.len() == draft.component.inputs.len() {
        let grouping = if by.is_empty() { Grouping::Global } else { Grouping::Fields(by) };
        draft.component.inputs.iter_mut().for_each(|input| input.grouping = grouping.clone());
    }
    let functions: Vec<_> = functions.into_iter().collect::<Option<_>>()?;
    let call = |(function, field): &(_, Option<String>)| {
        let name = FUNCTIONS.iter().find(|it| it.0 == *function).map_or("", |it| it.1);
        format!("{name}({})", field.as_deref().unwrap_or_default())
    };
    let mut calls = Vec::from_iter(functions.iter().map(call));
    calls.sort();
    draft.define("values", calls.join(", "));
    Some(Builtin::Aggregate(functions, window.map_or(Some(None), |it| it.map(Some))?))
}
