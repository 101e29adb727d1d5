//! `ardea why`.

use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_master::{Finding, State, Status};
use serde_json::json;

use crate::report::{self, state};
use crate::{Named, manage, print};

/// How long instances that have just started get to measure themselves.
const SETTLE: Duration = Duration::from_secs(3);

pub fn why(topology: &Named) -> Result<()> {
    let (mut client, name, started) = (topology.client()?, &topology.name, Instant::now());
    let mut snapshot = client.status()?;
    if snapshot.master.is_some() {
        let is_known = |it: &Status| {
            it.instances.iter().all(|it| it.load.is_some()) || started.elapsed() > SETTLE
        };
        snapshot = client.watch(None, manage::PATIENCE, is_known)?;
    }
    let status = &mut snapshot.status;
    status.findings.retain(|_| snapshot.master.is_some());
    for finding in status.findings.iter_mut().filter(|_| topology.target.cluster != "local") {
        finding.command += &format!(" --cluster {}", topology.target.cluster);
    }
    let summary = match (&snapshot.waiting, report::error(status)) {
        (Some(waiting), _) => waiting.clone(),
        (_, Some(error)) => format!("{name} has failed: {error}"),
        _ if status.has_ended() => format!("{name} has {}", state(status)),
        _ if snapshot.master.is_none() => {
            format!("the master of {name} doesn't answer; see `ardea logs {name} master`")
        }
        _ if !status.findings.is_empty() => format!("{name} is {}, but:", state(status)),
        _ if status.state == State::Starting => format!("{name} is starting"),
        _ => {
            let loads = status.instances.iter().filter_map(|it| Some((it, it.load?.busy * 100.0)));
            let busiest = loads.max_by(|one, other| one.1.total_cmp(&other.1));
            let busiest = busiest.map(|(it, busy)| {
                format!("; its busiest instance is {}[{}], at {busy:.0}%", it.component, it.index)
            });
            format!("nothing holds {name} back{}", busiest.unwrap_or_default())
        }
    };
    if topology.json {
        return print(format!(
            "{:#}",
            json!({"name": name, "state": status.state, "summary": summary, "findings": status.findings})
        ));
    }
    let findings =
        status.findings.iter().map(|Finding { summary, evidence, advice, command, .. }| {
            format!("{summary}\n  evidence: {evidence}\n  to help: {advice}\n    {command}")
        });
    print(
        Vec::from_iter([summary].into_iter().chain(findings).chain(report::change(status)))
            .join("\n\n"),
    )
}
