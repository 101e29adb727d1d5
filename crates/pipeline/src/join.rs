//! `join`.

use std::time::Duration;

use ardea_operators::{Merge, Type, Window};
use ardea_plan::Grouping;
use serde::{Deserialize, Serialize};

use crate::builtin::Builtin;
use crate::document::Value;
use crate::draft::Draft;

const KINDS: [&str; 5] = ["inner", "left", "right", "outer", "full"];

/// Which records of one key are partners.
#[derive(Serialize, Deserialize)]
pub enum Rule {
    Within(Duration),
    Window(Window),
    /// A left record and the right one that was newest at its time.
    Table,
    /// All, of inputs that end.
    Whole,
}

/// The names of the key's fields on each side, which a map gives where they differ.
fn key(draft: &mut Draft<'_>, by: Value<'_>) -> Option<Vec<[String; 2]>> {
    let values = if by.is_map() { by.entries()? } else { by.each() };
    let pair = |value: Value<'_>| {
        let right = value.text()?;
        let names = [if by.is_map() { value.key.to_owned() } else { right.clone() }, right];
        let checked = [0, 1].map(|side| {
            let name = draft.check_in(
                draft.inputs.get(side..=side).filter(|_| draft.inputs.len() == 2)?,
                names[side].clone(),
                value,
            )?;
            draft.place(side, &name);
            Some(())
        });
        checked[0].and(checked[1])?;
        let [padded, number] = match [0, 1].map(|it| draft.inputs[it].schema.types.get(&names[it]))
        {
            [Some(Type::Padded), Some(Type::Number)] => [0, 1],
            [Some(Type::Number), Some(Type::Padded)] => [1, 0],
            _ => return Some(names),
        }
        .map(|side| format!("`{}` of `{}`", names[side], draft.inputs[side].name));
        value.refuse(format!(
            "{padded} is text like `007` and {number} has numbers, which may have lost their zeros; convert one \
             in a `map`, or give a CSV file `types`"
        ))
    };
    let pairs =
        Vec::from_iter(values.into_iter().map(pair)).into_iter().collect::<Option<Vec<_>>>()?;
    if pairs.is_empty() {
        by.refuse("`by` is empty; name the fields that must be equal")
    } else {
        Some(pairs)
    }
}

pub fn read(draft: &mut Draft<'_>) -> Option<Builtin> {
    (draft.component.stateful, draft.component.loose_keys) = (true, true);
    let kind = draft.keys.get("kind").map_or(Some(0), |it| it.choice(&KINDS)).map(|it| it.min(3));
    let rule = match (draft.keys.get("within"), draft.keys.get("window")) {
        (Some(_), Some(both)) => both.refuse_key("a join has `within` or `window`, not both"),
        (Some(within), _) => within.duration().map(Rule::Within),
        (_, Some(window)) => crate::aggregate::window(window).map(Rule::Window),
        _ => Some(Rule::Table),
    };
    let from = draft.keys.require("from")?;
    if from.each().len() != 2 {
        return from.refuse("a join needs two inputs, as in `from: [orders, customers]`");
    }
    let key = draft.keys.require("by").and_then(|it| key(draft, it))?;
    let ([left, right], kind) = (draft.inputs.first_chunk()?, kind?);
    let rule = match rule? {
        Rule::Table if left.is_bounded && right.is_bounded && !right.is_timed => Rule::Whole,
        Rule::Table if kind > 1 => return draft.keys.get("kind")?.refuse("a table's rows can't come out alone; use `inner` or `left`, or add `within` or `window`"),
        rule => rule,
    };
    let (is_table, prefix, taken) =
        (matches!(rule, Rule::Table), format!("{}_", right.name), left.schema.seen.clone());
    let others = right.schema.seen.iter().filter(|it| {
        key.iter().all(|key| key[1] != **it) && !(is_table && *it == ardea_operators::OPERATION)
    });
    let others =
        others.map(|it| if taken.contains(it) { format!("{prefix}{it}") } else { it.clone() });
    let edges = ["window_start", "window_end"]
        .into_iter()
        .filter(|_| matches!(&rule, Rule::Window(it) if it.needs_time()));
    let mut seen =
        Vec::from_iter(taken.iter().cloned().chain(others).chain(edges.map(str::to_owned)));
    seen.retain(|_| !taken.is_empty() && !right.schema.seen.is_empty());
    let (fields, is_closed) = (
        [left, right].map(|it| it.schema.fields.clone()),
        !left.schema.is_open() && !right.schema.is_open(),
    );
    let row = draft.build(seen, is_closed);
    draft.emit(draft.schema.clone()?, from)?;
    for (side, input) in draft.component.inputs.iter_mut().enumerate() {
        (input.variant, input.grouping) =
            (side, Grouping::Fields(key.iter().map(|it| it[side].clone()).collect()));
    }
    let (how, needs_time) = match &rule {
        Rule::Within(within) => (format!("within {within:?}"), vec![0, 1]),
        Rule::Window(window) => {
            ("by window".to_owned(), Vec::from_iter((0..2).filter(|_| window.needs_time())))
        }
        Rule::Table => ("to a table".to_owned(), vec![0]),
        Rule::Whole => ("of whole inputs".to_owned(), Vec::new()),
    };
    if let Rule::Window(window) = &rule {
        window.describe(draft.component);
    }
    draft.component.needs_time = needs_time;
    // Its state is rows in these layouts.
    let layouts = fields.each_ref().map(|it| it.join(", ")).join(") and (");
    draft.define("join", format!("{} {how}, of ({layouts})", KINDS[kind]));
    let outer = [kind & 1 == 1, kind & 2 == 2];
    Some(Builtin::Join(
        Merge { fields, key, prefix, taken, outer, is_table, row, span: None },
        rule,
    ))
}
