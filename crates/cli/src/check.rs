//! `ardea check`.

use std::process::ExitCode;

use anyhow::Result;
use ardea_cluster::Namespace;
use ardea_plan::{
    Component, Container, DEFAULT_STREAM, Guarantee, Input, Kind, LogicalPlan, Problems, Resources,
};
use ardea_runtime::Description;
use serde_json::{Value, json};

use crate::MISTAKE;
use crate::report::table;
use crate::topology::{Purpose, Topology};

pub fn dry_run(topology: &Topology, namespace: &Namespace, json: bool) -> Result<ExitCode> {
    if !namespace.is_kubernetes() {
        return check(topology, json);
    }
    report(topology, json, |description| {
        let objects = ardea_cluster::kubernetes::show(namespace, description)?;
        Ok(if json {
            format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": objects}))
        } else {
            Vec::from_iter(objects.iter().map(|it| format!("{it:#}"))).join("\n---\n")
        })
    })
}

pub fn check(topology: &Topology, json: bool) -> Result<ExitCode> {
    report(topology, json, |it| Ok(if json { format!("{:#}", to_json(it)) } else { describe(it) }))
}

/// Prints what `show` makes of a topology, or else its mistakes.
fn report(
    topology: &Topology,
    json: bool,
    show: impl FnOnce(&Description) -> Result<String>,
) -> Result<ExitCode> {
    let loaded = topology.load(Purpose::Check).map(|it| it.description);
    let (report, status) = match loaded.map_err(anyhow::Error::from).and_then(|it| show(&it)) {
        Err(error) if json => {
            let Problems(problems) = error.downcast::<Problems>()?;
            (format!("{:#}", json!({"problems": problems})), MISTAKE.into())
        }
        shown => (shown?, ExitCode::SUCCESS),
    };
    crate::print(report).map(|()| status)
}

fn describe(Description { plan, packing }: &Description) -> String {
    let input = |Input { from, stream, grouping, .. }: &Input| match stream.as_str() {
        DEFAULT_STREAM => format!("{from} ({grouping})"),
        stream => format!("{from}.{stream} ({grouping})"),
    };
    let row = |component: &Component| {
        let reads = match (component.kind, component.partitions.len()) {
            (Kind::Source, 1) => "1 partition".to_owned(),
            (Kind::Source, partitions) => format!("{partitions} partitions"),
            _ => component.inputs.iter().map(input).collect::<Vec<_>>().join(", "),
        };
        let streams = component.streams.iter().map(|stream| match stream.name.as_str() {
            DEFAULT_STREAM => stream.fields.join(", "),
            name => format!("{name}: {}", stream.fields.join(", ")),
        });
        let kind = format!("{:?}", component.kind).to_lowercase();
        let instances = component.parallelism.to_string();
        vec![component.name.clone(), kind, instances, reads, streams.collect::<Vec<_>>().join("; ")]
    };
    let heading = ["component", "kind", "instances", "reads", "emits"];
    let promise = match plan.guarantee() {
        Guarantee::AtMostOnce => "a lost instance restarts, and the tuples that it held are gone",
        Guarantee::AtLeastOnce => "a lost instance restarts, and tuples may then be repeated",
        Guarantee::ExactlyOnce => {
            "a failure goes back to a checkpoint, and each record counts once"
        }
    };
    let (components, guarantee) =
        (table(&heading, plan.components.iter().map(row)), plan.guarantee().name());
    let caveats: String = caveats(plan).iter().map(|caveat| format!("\n  {caveat}")).collect();
    let containers = packing.0.iter().enumerate();
    let containers = containers
        .map(|(id, it)| vec![id.to_string(), it.size.to_string(), labels(plan, it).join(" ")]);
    let containers = table(&["container", "size", "instances"], containers);
    format!("{}\n{components}\n\n{containers}\n\n{guarantee}: {promise}{caveats}", plan.name)
}

fn labels(plan: &LogicalPlan, container: &Container) -> Vec<String> {
    container.instances.iter().map(|&it| plan.label(it)).collect()
}

/// What weakens the guarantee from end to end.
fn caveats(plan: &LogicalPlan) -> Vec<String> {
    let caveat = |Component { name, kind, caveat, .. }: &Component| match (plan.guarantee(), kind) {
        (Guarantee::AtLeastOnce, Kind::Spout) => {
            Some(format!("`{name}` is a plain spout, and must itself send failed tuples again"))
        }
        (Guarantee::ExactlyOnce, Kind::Spout) => Some(format!(
            "`{name}` is a plain spout, which can't rewind, and must itself send failed tuples again"
        )),
        (Guarantee::ExactlyOnce, _) => caveat.as_ref().map(|it| format!("`{name}` {it}")),
        _ => None,
    };
    plan.components.iter().filter_map(caveat).collect()
}

fn to_json(Description { plan, packing }: &Description) -> Value {
    let input = |it: &Input| json!({"from": it.from, "stream": it.stream, "grouping": it.grouping});
    let components = plan.components.iter().map(|it| {
        json!({
            "name": it.name,
            "kind": it.kind,
            "parallelism": it.parallelism,
            "partitions": it.partitions.len(),
            "inputs": Vec::from_iter(it.inputs.iter().map(input)),
            "streams": it.streams,
            "stateful": it.stateful,
        })
    });
    let containers = packing.0.iter().enumerate().map(|(id, it)| {
        let Resources { millicores, memory, disk } = it.size;
        json!({"id": id, "cpu": millicores as f64 / 1000.0, "memory": memory, "disk": disk, "instances": labels(plan, it)})
    });
    json!({
        "name": plan.name,
        "containers": Vec::from_iter(containers),
        "guarantee": plan.guarantee(),
        "caveats": caveats(plan),
        "components": Vec::from_iter(components),
        "problems": [],
    })
}
