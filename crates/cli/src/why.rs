//! `ardea why`.

use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_master::{Finding, Status};
use serde_json::json;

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
    let (summary, status) = (snapshot.verdict(name, &topology.target.cluster), &snapshot.status);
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
    print(Vec::from_iter([summary].into_iter().chain(findings).chain(status.update())).join("\n\n"))
}
