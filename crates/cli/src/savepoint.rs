//! `ardea savepoint` and `ardea savepoints`.

use anyhow::Result;
use ardea_cluster::{Namespace, Savepoint};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::manage::PATIENCE;
use crate::report::table;
use crate::{Named, print};

fn to_json(Savepoint { name, topology, taken, bytes, .. }: &Savepoint) -> Value {
    json!({"name": name, "topology": topology, "taken": taken, "bytes": bytes})
}

pub fn take(topology: &Named, name: &str) -> Result<()> {
    let savepoint = Savepoint::take(&topology.target.namespace()?, &topology.name, name, PATIENCE)?;
    match topology.json {
        true => print(format!("{:#}", to_json(&savepoint))),
        false => print(format!(
            "{name}: {} of state from {}",
            HumanBytes(savepoint.bytes),
            topology.name
        )),
    }
}

pub fn list(namespace: &Namespace, doomed: Option<&str>, json: bool) -> Result<()> {
    doomed.map(|it| Savepoint::find(namespace, it)?.delete(namespace)).transpose()?;
    let all = Savepoint::all(namespace)?;
    if json {
        return print(format!("{:#}", Value::from_iter(all.iter().map(to_json))));
    }
    let rows = all
        .into_iter()
        .map(|it| vec![it.name, it.topology, it.taken, HumanBytes(it.bytes).to_string()]);
    print(table(&["savepoint", "topology", "taken", "state"], rows))
}
