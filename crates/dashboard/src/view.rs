//! A topology, as `openapi.yaml` describes it.

use std::collections::HashMap;

use ardea_cluster::{Namespace, Snapshot};
use ardea_master::Insight;
use serde_json::{Value, json};

pub fn summary(
    (namespace, name): (&Namespace, &str),
    Snapshot { status, master, .. }: Snapshot,
    insight: &Insight,
) -> Value {
    let ([_, role, environment], readings) =
        (namespace.parts(), status.graph.iter().zip(&insight.readings));
    let rate = readings
        .filter(|it| it.0.0.is_spout())
        .filter_map(|it| it.1.map(|it| it.r#in))
        .fold(0.0, |sum, it| sum + it);
    let silence = (master.is_none() && !status.has_ended()).then_some("its master doesn't answer");
    let finding = status.findings.first().filter(|_| master.is_some()).map(|it| &it.summary);
    json!({
        "name": name,
        "cluster": namespace.to_string(),
        "role": role,
        "environment": environment,
        "state": status.state,
        "containers": status.containers.len(),
        "instances": status.instances.len(),
        "rate": rate,
        "verdict": silence.or(status.error().or(finding).and_then(|it| it.lines().next())),
    })
}

pub fn topology(
    (namespace, name): (&Namespace, &str),
    (mut snapshot, insight): (Snapshot, Insight),
    may_operate: bool,
) -> Value {
    let cluster = namespace.to_string();
    let (summary, status) = (snapshot.verdict(name, &cluster), &snapshot.status);
    let readings = HashMap::<_, _>::from_iter(
        status.components.iter().zip(&insight.readings).filter_map(|it| Some((&it.0.0, (*it.1)?))),
    );
    let mut sizes = HashMap::<_, usize>::new();
    status.instances.iter().for_each(|it| *sizes.entry(&it.component).or_default() += 1);
    let components =
        status.components.iter().zip(&status.graph).map(|((name, counts), (kind, inputs))| {
            let rate = |from| {
                if inputs.len() == 1 {
                    readings.get(name).map(|it| it.r#in)
                } else {
                    readings.get(from).map(|it| it.out)
                }
            };
            let inputs = inputs.iter().map(
                |(from, grouping)| json!({"from": from, "grouping": grouping, "rate": rate(from)}),
            );
            json!({
                "name": name,
                "kind": kind,
                "parallelism": sizes.get(name).unwrap_or(&0),
                "inputs": Value::from_iter(inputs),
                "in": counts.received,
                "out": counts.emitted,
                "acked": counts.acked,
                "failed": counts.failed,
                "late": counts.late,
                "bad": counts.bad,
                "metrics": counts.metrics,
                "now": readings.get(name),
            })
        });
    let instances = status.instances.iter().enumerate().map(|(at, it)| {
        let (load, (cpu, memory)) = (
            it.load.filter(|_| snapshot.master.is_some()),
            insight.usages.get(at).copied().flatten().unzip(),
        );
        json!({
            "component": it.component,
            "index": it.index,
            "container": it.container,
            "pid": it.pid,
            "restarts": it.restarts,
            "busy": load.map(|it| it.busy),
            "blocked": load.map(|it| it.stalled),
            "rate": load.map(|it| it.rate),
            "cpu": cpu,
            "memory": memory,
        })
    });
    let untimed = status.notices.len().saturating_sub(insight.notice_times.len());
    let times = std::iter::repeat_n(None, untimed).chain(insight.notice_times.iter().map(Some));
    let failures = status
        .notices
        .iter()
        .zip(times)
        .map(|((number, text), time)| json!({"number": number, "time": time, "text": text}));
    json!({
        "name": name,
        "cluster": cluster,
        "state": status.state,
        "error": status.error(),
        "is_live": snapshot.master.is_some(),
        "may_operate": may_operate,
        "time": ardea_runtime::clock().as_secs_f64(),
        "update": status.update(),
        "verdict": {"summary": summary, "findings": status.findings},
        "components": Value::from_iter(components),
        "instances": Value::from_iter(instances),
        "containers": status.containers,
        "checkpoints": {"count": status.checkpoints, "latest": insight.checkpoints},
        "failures": Value::from_iter(failures),
        "gauges": Value::from_iter(insight.gauges.iter().chain(&insight.tallies).map(|(name, it)| (name.clone(), *it))),
    })
}
