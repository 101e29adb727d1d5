//! The JSON Schema of a topology, for editors. `check` has the last word.

use ardea_plan::{Guarantee, Strategy};
use serde_json::{Map, Value, json};

use crate::aggregate::WINDOW_KEYS;
use crate::settings::{AUTOSCALE_KEYS, CONFIG_KEYS, PACKING_KEYS, RESOURCE_KEYS, TIME_KEYS};
use crate::uses::{Key, USES};

fn refer(name: &str) -> Value {
    json!({"$ref": format!("#/definitions/{name}")})
}

/// One of some words, or a variable.
fn choice<'a>(words: impl IntoIterator<Item = &'a str>) -> Value {
    let words = words.into_iter().map(|it| it.parse().map_or_else(|_| it.into(), Value::Bool));
    json!({"anyOf": [{"enum": Vec::from_iter(words)}, refer("variable")]})
}

fn object(keys: &[&str]) -> Value {
    let properties = Map::from_iter(keys.iter().map(|it| ((*it).to_owned(), json!({}))));
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

fn property([name, takes, meaning]: &Key) -> (String, Value) {
    let mut schema = if takes.contains('|') {
        choice(takes.split('|'))
    } else {
        json!({"allOf": [refer(takes)]})
    };
    schema["description"] = (*meaning).into();
    (name.trim_start_matches('!').to_owned(), schema)
}

/// The schema, in draft 7.
pub fn json_schema() -> Value {
    let cases = USES.iter().map(|it| {
        let required = Vec::from_iter(it.all_keys().filter_map(|key| key[0].strip_prefix('!')));
        let properties =
            Map::from_iter(it.all_keys().map(property).chain([("use".to_owned(), json!({}))]));
        json!({
            "if": {"properties": {"use": {"const": it.name}}, "required": ["use"]},
            "then": {"properties": properties, "required": required, "additionalProperties": false},
        })
    });
    let component = json!({
        "type": "object",
        "required": ["use"],
        "properties": {"use": choice(USES.iter().map(|it| it.name))},
        "allOf": Vec::from_iter(cases),
    });
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "An Ardea topology",
        "type": "object",
        "required": ["components"],
        "additionalProperties": false,
        "properties": {
            "name": refer("text"),
            "components": {"type": "object", "additionalProperties": component},
            "guarantee": choice(Guarantee::ALL.map(Guarantee::name)),
            "containers": refer("text"),
            "packing": {"anyOf": [choice(Strategy::ALL.map(|it| it.1)), object(&PACKING_KEYS)]},
            "config": object(&CONFIG_KEYS),
        },
        "definitions": {
            "variable": {"type": "string", "pattern": "\\$\\{"},
            "text": {"type": ["string", "number", "boolean"]},
            "list": {"anyOf": [refer("text"), {"type": "array", "items": refer("text")}]},
            "map": {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean", "null"]}},
            "pairs": {"anyOf": [refer("list"), refer("map")]},
            "autoscale": object(&AUTOSCALE_KEYS),
            "resources": object(&RESOURCE_KEYS),
            "time": {"anyOf": [choice(["clock"]), object(&TIME_KEYS)]},
            "window": object(&WINDOW_KEYS),
        },
    })
}
