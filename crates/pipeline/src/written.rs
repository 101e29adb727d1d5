//! A component's keys as they may be shown: as they were written, but for what may be a secret.

use std::collections::BTreeMap;

use crate::node::{Node, Shape};

const HIDDEN: &str = "(hidden)";
/// The keys whose values Ardea only passes on, and so can't judge.
const OPAQUE: [&str; 4] = ["properties", "arguments", "conf", "command"];

fn is_variable(text: &str) -> bool {
    let name = text.strip_prefix("${").and_then(|it| it.strip_suffix('}'));
    name.is_some_and(|it| it.chars().all(|it| it.is_alphanumeric() || "._-/".contains(it)))
}

/// Hides what is before a URL's host, and after its path.
fn hide_in_url(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text.to_owned() };
    let (user, rest) =
        rest.rsplit_once('@').map_or((String::new(), rest), |it| (format!("{HIDDEN}@"), it.1));
    // An `@` in the query leaves nothing that is known to be the host.
    let place = rest.split_once('?').map_or(rest.to_owned(), |it| format!("{}?{HIDDEN}", it.0));
    let is_unsure = text.find('?').is_some_and(|at| text[at..].contains('@'));
    if is_unsure { format!("{scheme}://{HIDDEN}") } else { format!("{scheme}://{user}{place}") }
}

pub fn collect(key: &str, node: &Node, all: &mut BTreeMap<String, String>) {
    match &node.value {
        Shape::Empty => {}
        Shape::Text(text) => {
            let is_opaque = OPAQUE.contains(&key.split('.').next().unwrap_or_default())
                || key == "url" && !text.contains("://");
            let text =
                if is_opaque && !is_variable(text) { HIDDEN.to_owned() } else { hide_in_url(text) };
            all.entry(key.to_owned()).and_modify(|it| *it += &format!(", {text}")).or_insert(text);
        }
        Shape::List(nodes) => nodes.iter().for_each(|it| collect(key, it, all)),
        Shape::Map(entries) => {
            for (name, node) in entries {
                collect(format!("{key}.{}", name.value).trim_start_matches('.'), node, all);
            }
        }
    }
}
