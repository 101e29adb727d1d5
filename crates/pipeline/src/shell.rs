//! `use: shell`.

use ardea_operators::Shell;
use ardea_plan::{DEFAULT_STREAM, Grouping, Stream};

use crate::builtin::Builtin;
use crate::document::Value;
use crate::draft::{Draft, Schema};

pub fn read(draft: &mut Draft<'_>) -> Option<Builtin> {
    let (keys, is_spout) = (draft.keys, draft.component.kind.is_spout());
    let command = keys.require("command")?;
    let mut shell = match command.texts()?.as_slice() {
        [] => return command.refuse("`command` is empty"),
        [line] => Shell::new(line.split_whitespace()),
        words => Shell::new(words),
    };
    let fields = keys.get("fields").map_or(Some(Vec::new()), Value::texts)?;
    draft.emit(Schema::closed(fields.clone()), command)?;
    (shell.streams, draft.builds) = (Some(vec![Stream::new(DEFAULT_STREAM, &fields)]), true);
    shell.folder = std::path::absolute(draft.folder.join(".")).ok()?;
    shell.timeout = keys.get("timeout").map_or(Some(shell.timeout), Value::duration)?;
    for entry in keys.get("conf").map_or(Some(Vec::new()), Value::entries)? {
        let text = entry.text()?;
        let is_plain = |it: &serde_json::Value| {
            it.is_boolean() || it.as_number().map(ToString::to_string).as_ref() == Some(&text)
        };
        let value = serde_json::from_str(&text).ok().filter(is_plain);
        shell.conf.insert(entry.key.to_owned(), value.unwrap_or_else(|| text.into()));
    }
    if is_spout {
        shell.resumes = draft.flag("resumes") == Some(true);
        let own = ["input", "by", "tick"].into_iter().find_map(|it| keys.get(it));
        return own.map_or(Some(Builtin::Shell(shell)), |it| {
            it.refuse_key("this is for a bolt; say what it reads with `from`")
        });
    }
    if let Some(own) = keys.get("resumes") {
        return own.refuse_key("this is for a spout, which has no `from`");
    }
    let mut names = |key| match keys.get(key) {
        Some(list) => {
            list.each().into_iter().map(|it| draft.field(it)).collect::<Option<Vec<_>>>().map(Some)
        }
        None => Some(None),
    };
    let (input, by) = (names("input")?, names("by")?);
    if let Some(open) = draft.inputs.iter().find(|it| it.schema.is_open() && input.is_none()) {
        let name = &open.name;
        return command.refuse_key(format!("a program gets values without names, and the fields of `{name}` can vary; list them in `input`"));
    }
    for input in &mut draft.component.inputs {
        input.grouping = by.clone().map_or(input.grouping.clone(), Grouping::Fields);
    }
    draft.component.tick = keys.get("tick").and_then(Value::duration);
    draft.component.caveat =
        Some("runs a program, and no checkpoint has what that remembers".to_owned());
    Some(Builtin::Shell(Shell { input, ..shell }))
}
