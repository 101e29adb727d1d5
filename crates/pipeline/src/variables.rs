//! `${NAME}`, `${NAME:-default}`, `${env.NAME}` and `${file.PATH}`.
//!
//! They are filled in after the YAML is parsed, and only once, so a value stays text whatever it holds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub struct Variables<'a> {
    /// What `--set` gave.
    pub given: &'a BTreeMap<String, String>,
    /// Where the YAML file is.
    pub folder: &'a Path,
}

/// Text with its variables filled in.
pub struct Filled {
    pub text: String,
    /// It starts with a value from the command line or the environment.
    pub from_outside: bool,
}

impl Variables<'_> {
    pub fn fill(&self, mut rest: &str) -> Result<Filled, String> {
        let mut filled = Filled { text: String::new(), from_outside: false };
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                filled.text.extend([before, "${"]);
                rest = after;
                continue;
            }
            let (inside, after) = after
                .split_once('}')
                .ok_or("a `${` is never closed; write `$${` to mean it as text")?;
            let (name, default) = split_default(inside);
            let value = self.value(name);
            filled.text.push_str(before);
            filled.from_outside |= filled.text.is_empty() && value.is_ok();
            filled.text.push_str(&value.or_else(|error| default.map(str::to_owned).ok_or(error))?);
            rest = after;
        }
        filled.text.push_str(rest);
        Ok(filled)
    }

    fn value(&self, name: &str) -> Result<String, String> {
        if let Some(name) = name.strip_prefix("env.") {
            std::env::var(name).map_err(|error| format!("can't read `{name}`: {error}"))
        } else if let Some(path) = name.strip_prefix("file.") {
            let path = self.folder.join(path);
            let text = std::fs::read_to_string(&path);
            let text = text.map_err(|error| format!("can't read `{}`: {error}", path.display()))?;
            Ok(text.trim_end_matches(['\r', '\n']).to_owned())
        } else {
            let value = self.given.get(name).cloned();
            value.ok_or_else(|| format!("`{name}` isn't set; add `--set {name}=…`"))
        }
    }
}

fn split_default(inside: &str) -> (&str, Option<&str>) {
    inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)))
}

/// The names that `--set` can fill in a file.
pub fn names(yaml: &str) -> BTreeSet<&str> {
    let insides = yaml.split("${").skip(1).filter_map(|after| Some(after.split_once('}')?.0));
    let names = insides.map(|inside| split_default(inside).0);
    names.filter(|name| !name.starts_with("env.") && !name.starts_with("file.")).collect()
}
