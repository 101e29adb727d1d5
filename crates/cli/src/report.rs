//! A topology's status, as tables and as JSON.

use ardea_cluster::Snapshot;
use ardea_master::Status;
use indicatif::HumanCount;
use serde_json::{Map, Value, json};

/// How many of the latest notices a status shows.
const SHOWN: usize = 5;

/// The number of the last notice that has been shown, and what was blocked then.
#[derive(Default)]
pub struct Notices(u64, Vec<String>);

impl Notices {
    pub fn fresh(&mut self, status: &Status) -> impl Iterator<Item = String> + use<> {
        let notices = status.notices.iter().filter(|it| it.0 > self.0).map(|it| it.1.clone());
        let mut fresh = Vec::from_iter(notices);
        // A cause's words may differ from one try to the next.
        if self.1.is_empty() != status.blocked.is_empty() && status.outcome.is_none() {
            fresh.push(status.blocked.first().map_or("it goes on again".to_owned(), blocked));
        }
        *self = Self(status.notices.last().map_or(self.0, |it| it.0), status.blocked.clone());
        fresh.into_iter()
    }
}

fn blocked(cause: &String) -> String {
    format!("it waits: {cause}")
}

pub fn to_json(
    name: &str,
    Snapshot { master, status, waiting, application }: &Snapshot,
    dashboard: Option<String>,
) -> Value {
    let components = status.components.iter().map(|(name, it)| {
        let counts = json!({"in": it.received, "out": it.emitted, "acked": it.acked, "failed": it.failed, "late": it.late, "bad": it.bad, "metrics": it.metrics});
        (name.clone(), counts)
    });
    json!({
        "name": name,
        "state": status.state,
        "error": status.error(),
        "master": {"pid": master},
        "application": application,
        "waiting": waiting,
        "dashboard": dashboard,
        "containers": status.containers,
        "instances": status.instances,
        "components": Map::from_iter(components),
        "checkpoints": status.checkpoints,
        "blocked": status.blocked,
        "update": status.update(),
        "notices": Vec::from_iter(status.notices.iter().map(|it| &it.1)),
    })
}

pub fn describe(name: &str, Snapshot { master, status, application, .. }: &Snapshot) -> String {
    let shown = |it: Option<u32>| it.map_or("-".to_owned(), |it| it.to_string());
    let mut instances = status.instances.iter().peekable();
    let mut processes =
        vec![vec!["master".to_owned(), String::new(), shown(*master), String::new()]];
    for it in &status.containers {
        processes.push(vec![
            format!("container {}", it.id),
            it.host.clone().unwrap_or_default(),
            shown(it.pid),
            it.restarts.to_string(),
        ]);
        while let Some(it) = instances.next_if(|instance| instance.container == it.id) {
            processes.push(vec![
                format!("  {}[{}]", it.component, it.index),
                String::new(),
                shown(it.pid),
                it.restarts.to_string(),
            ]);
        }
    }
    let application = application.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
    let head = format!("{name}: {}{application}", status.state);
    let parts = [
        head,
        counts(status),
        table(&["process", "host", "pid", "restarts"], processes.into_iter()),
    ];
    let notices = status
        .notices
        .iter()
        .skip(status.notices.len().saturating_sub(SHOWN))
        .map(|it| it.1.clone());
    Vec::from_iter(
        parts
            .into_iter()
            .chain(notices)
            .chain(status.update())
            .chain(status.blocked.iter().map(blocked))
            .chain(status.error().map(|it| format!("error: {it}"))),
    )
    .join("\n\n")
}

/// Each component's counts.
pub fn counts(Status { components, .. }: &Status) -> String {
    let numbers =
        |it: &ardea_master::Counts| [it.received, it.emitted, it.late, it.bad, it.acked, it.failed];
    // After the first two, a column is shown only if it has anything.
    let shown = Vec::from_iter(
        (0..6).filter(|&at| at < 2 || components.iter().any(|it| numbers(&it.1)[at] > 0)),
    );
    let metrics = if components.iter().any(|it| !it.1.metrics.is_empty()) { "metrics" } else { "" };
    let names = shown.iter().map(|&at| ["in", "out", "late", "bad", "acked", "failed"][at]);
    let rows = components.iter().map(|(name, it)| {
        let counts = shown.iter().map(|&at| HumanCount(numbers(it)[at]).to_string());
        let metrics =
            Vec::from_iter(it.metrics.iter().map(|(name, value)| format!("{name}={value}")));
        [name.clone()].into_iter().chain(counts).chain([metrics.join(" ")]).collect()
    });
    table(&Vec::from_iter(["component"].into_iter().chain(names).chain([metrics])), rows)
}

/// Indented rows under a heading, with columns of numbers aligned to the right.
pub fn table(heading: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let heading = heading.iter().map(ToString::to_string).collect();
    let rows: Vec<Vec<_>> = [heading].into_iter().chain(rows).collect();
    let mut lines = vec![String::new(); rows.len()];
    for column in 0..rows[0].len() {
        let cells = || rows.iter().map(|row| &row[column]);
        let width = cells().map(|cell| cell.chars().count()).fold(0, usize::max);
        let numbers = cells()
            .skip(1)
            .all(|cell| cell.chars().all(|c| c.is_ascii_digit() || ",-".contains(c)));
        for (line, cell) in lines.iter_mut().zip(cells()) {
            *line +=
                &if numbers { format!("  {cell:>width$}") } else { format!("  {cell:width$}") };
        }
    }
    Vec::from_iter(lines.iter().map(|line| line.trim_end())).join("\n")
}
