//! `use: python` and `use: cpp`.

use ardea_plan::{Grouping, Kind};
use ardea_runtime::{Foreign, Part};

use crate::builtin::Builtin;
use crate::document::{Keys, Value};
use crate::draft::{Draft, Schema, cores};

pub const GROUPINGS: &str = "shuffle|local_or_shuffle|in_order|all|global|partial_key";

/// What a component's class says of itself. Its program is asked only once.
pub fn part(keys: &Keys<'_>) -> Option<Part> {
    let (class, Value { document, key: name, .. }) = (keys.require("class")?, keys.owner);
    let text = class.text()?;
    let mut foreign = match keys.get("program") {
        Some(program) => {
            let path = program.filled()?;
            let folder = if path.from_outside { "".as_ref() } else { document.variables.folder };
            Foreign::cpp(path.text, &text).folder(folder)
        }
        None if document.outline.is_none()
            && keys.get("use")?.text()?.eq_ignore_ascii_case("cpp") =>
        {
            return keys.require("program").and(None);
        }
        None => Foreign::python(&text).folder(document.variables.folder),
    };
    for entry in keys.get("arguments").map_or(Some(Vec::new()), Value::entries)? {
        foreign = foreign.argument(entry.key, entry.text()?);
    }
    let own = document
        .outline
        .filter(|_| keys.get("program").is_none())
        .and_then(|it| it.parts.get(&text));
    let ask = || {
        own.cloned()
            .map_or_else(|| foreign.inspect(document.site), Ok)
            .map_err(|it| format!("{it:#}"))
    };
    let part = document.parts.borrow_mut().entry(name.to_owned()).or_insert_with(ask).clone();
    part.map_or_else(|message| class.refuse(message), Some)
}

pub fn read(draft: &mut Draft<'_>) -> Option<Builtin> {
    let (keys, part, class) = (draft.keys, part(draft.keys)?, draft.keys.get("class")?);
    match (&part.fields, draft.inputs.first()) {
        _ if part.kind == Kind::Sink => {}
        (_, Some(input)) if part.passes => draft.schema = Some(input.schema.clone()),
        (Some(fields), _) => draft.emit(Schema::closed(fields.clone()), class)?,
        (None, _) => drop(draft.build(Vec::new(), false)),
    }
    if part.kind.is_spout() {
        draft.component.parallelism = part.partitions.len().clamp(1, cores());
        draft.check_time();
        let own = ["from", "by", "grouping"].into_iter().find_map(|it| keys.get(it));
        return own.map_or(Some(Builtin::Foreign(None)), |it| {
            it.refuse_key("this is for a bolt or a sink, and the class brings tuples in")
        });
    }
    part.reads.into_iter().for_each(|name| drop(draft.check_field(name, class)));
    let by = keys.get("by").map(Value::each).unwrap_or_default();
    let by = Vec::from_iter(by.into_iter().map(|it| draft.field(it)))
        .into_iter()
        .collect::<Option<Vec<_>>>()?;
    let names = Vec::from_iter(GROUPINGS.split('|'));
    let chosen = keys
        .get("grouping")
        .map_or(Some(None), |it| it.choice(&names).map(|it| Some(names[it])))?;
    let grouping = match (chosen, by.is_empty()) {
        (Some("partial_key"), _) => Some(Grouping::PartialKey(by)),
        (Some(_), false) => {
            return keys
                .get("grouping")?
                .refuse("with `by`, the only other grouping is `partial_key`");
        }
        (None, false) => Some(Grouping::Fields(by)),
        (Some("shuffle"), _) => Some(Grouping::Shuffle),
        (Some("in_order"), _) => Some(Grouping::InOrder),
        (Some("all"), _) => Some(Grouping::All),
        (Some("global"), _) => Some(Grouping::Global),
        (Some(_), _) => Some(Grouping::LocalOrShuffle),
        (None, _) => part.stateful.then_some(Grouping::Global),
    };
    if grouping == Some(Grouping::Global) {
        draft.component.parallelism = 1;
    }
    // The plan would repeat the mistake of an input whose fields are unknown.
    if let Some(grouping) = grouping.filter(|_| draft.inputs.len() == draft.component.inputs.len())
    {
        draft.component.inputs.iter_mut().for_each(|it| it.grouping = grouping.clone());
    }
    draft.component.tick = keys.get("tick").and_then(Value::duration);
    draft.component.expiry = keys.get("expire_after").and_then(Value::duration);
    let window = keys.get("window").and_then(crate::aggregate::window);
    window.iter().for_each(|it| it.describe(draft.component));
    Some(Builtin::Foreign(window))
}
