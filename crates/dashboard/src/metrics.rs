//! A topology's metrics, as every sink gets them. `docs/dashboard.md` lists them.

use ardea_cluster::Namespace;
use ardea_master::{Durations, Insight, Status};

/// How a metric changes.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// It grows, but for a rewind or a new master.
    Counter,
    /// It goes up and down.
    Gauge,
    /// A part of a histogram, with the ending of its name.
    Histogram(&'static str),
}

/// One number.
pub struct Metric {
    /// Without `ardea_` before it.
    pub name: String,
    /// Its kind.
    pub kind: Kind,
    /// The cluster, the role, the environment and the topology, and then any others.
    pub labels: Vec<(&'static str, String)>,
    /// Its value.
    pub value: f64,
}

struct All {
    metrics: Vec<Metric>,
    labels: Vec<(&'static str, String)>,
}

impl All {
    fn add(&mut self, kind: Kind, name: &str, label: Option<(&'static str, String)>, value: f64) {
        let labels = self.labels.iter().cloned().chain(label).collect();
        self.metrics.push(Metric { name: name.to_owned(), kind, labels, value });
    }

    fn add_histogram(&mut self, name: &str, durations: &Durations) {
        // From 16 ns to 69 s.
        for nanos in (2..=18).map(|it| 1 << (2 * it)).chain([u64::MAX]) {
            let bound = if nanos == u64::MAX {
                "+Inf".to_owned()
            } else {
                (nanos as f64 / 1e9).to_string()
            };
            self.add(
                Kind::Histogram("_bucket"),
                name,
                Some(("le", bound)),
                durations.below(nanos) as f64,
            );
        }
        self.add(Kind::Histogram("_sum"), name, None, durations.seconds());
        self.add(Kind::Histogram("_count"), name, None, durations.below(u64::MAX) as f64);
    }
}

pub(crate) fn of(
    (namespace, name): (&Namespace, &str),
    status: &Status,
    insight: &Insight,
) -> Vec<Metric> {
    let values = namespace.parts().into_iter().chain([name]).map(str::to_owned);
    let mut all = All {
        metrics: Vec::new(),
        labels: ["cluster", "role", "environment", "topology"].into_iter().zip(values).collect(),
    };
    all.add(Kind::Gauge, "master_up", None, f64::from(u8::from(!insight.gauges.is_empty())));
    if insight.gauges.is_empty() {
        all.add(Kind::Gauge, "healthy", None, 0.0);
    }
    all.add(Kind::Counter, "checkpoints_total", None, status.checkpoints as f64);
    insight.gauges.iter().for_each(|(name, &it)| all.add(Kind::Gauge, name, None, it));
    insight
        .tallies
        .iter()
        .for_each(|(name, &it)| all.add(Kind::Counter, &format!("{name}_total"), None, it));
    if let Some(last) = insight.checkpoints.last() {
        all.add(Kind::Gauge, "checkpoint_seconds", None, last.seconds);
        all.add(Kind::Gauge, "checkpoint_bytes", None, last.bytes as f64);
    }
    for (((name, counts), reading), [execute, latency]) in
        status.components.iter().zip(&insight.readings).zip(&insight.durations)
    {
        all.labels.push(("component", name.clone()));
        let own = || status.instances.iter().filter(|it| it.component == *name);
        let totals = [
            ("executed_total", counts.received),
            ("emitted_total", counts.emitted),
            ("acked_total", counts.acked),
            ("failed_total", counts.failed),
            ("late_total", counts.late),
            ("bad_total", counts.bad),
            ("restarts_total", own().map(|it| u64::from(it.restarts)).sum()),
        ];
        totals.into_iter().for_each(|(name, it)| all.add(Kind::Counter, name, None, it as f64));
        all.add(Kind::Gauge, "instances", None, own().count() as f64);
        let gauges = reading.iter().flat_map(|it| {
            [
                ("busy_ratio", Some(it.busy.into())),
                ("blocked_ratio", Some(it.blocked.into())),
                ("cpu_cores", Some(it.cpu.into())),
                ("memory_bytes", Some(it.memory as f64)),
                ("watermark_seconds", it.watermark),
                ("backlog", it.backlog.map(|it| it as f64)),
            ]
        });
        gauges
            .filter_map(|(name, it)| Some((name, it?)))
            .for_each(|(name, it)| all.add(Kind::Gauge, name, None, it));
        for (name, durations) in [("execute_seconds", execute), ("latency_seconds", latency)] {
            (durations.below(u64::MAX) > 0).then(|| all.add_histogram(name, durations));
        }
        for (name, &value) in &counts.metrics {
            let (kind, family) = if counts.gauges.contains(name) {
                (Kind::Gauge, "user_gauge")
            } else {
                (Kind::Counter, "user_total")
            };
            all.add(kind, family, Some(("metric", name.clone())), value);
        }
        all.labels.pop();
    }
    all.metrics
}
