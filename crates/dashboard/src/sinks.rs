//! Where metrics go.

use std::fmt::Write as _;
use std::fs::File;
use std::io::Write;
use std::net::{TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use ardea_cluster::log;
use ardea_cluster::watching::Run;
use ardea_runtime::clock;
use serde_json::{Value, json};

use crate::metrics::{self, Kind, Metric};

const PATIENCE: Duration = Duration::from_secs(5);

/// Takes metrics.
pub trait MetricsSink: Send {
    /// Takes all of them, as they are now. An error loses only these.
    fn write(&mut self, metrics: &[Metric]) -> Result<()>;
}

impl Metric {
    fn full_name(&self) -> String {
        format!(
            "ardea_{}{}",
            self.name,
            if let Kind::Histogram(ending) = self.kind { ending } else { "" }
        )
    }
}

/// The text that Prometheus scrapes.
#[derive(Default)]
pub struct Prometheus(pub String);

impl MetricsSink for Prometheus {
    fn write(&mut self, metrics: &[Metric]) -> Result<()> {
        let mut sorted = Vec::from_iter(metrics);
        sorted.sort_by_key(|it| &it.name);
        for family in sorted.chunk_by(|one, other| one.name == other.name) {
            let kind = match family[0].kind {
                Kind::Counter => "counter",
                Kind::Gauge => "gauge",
                Kind::Histogram(_) => "histogram",
            };
            writeln!(self.0, "# TYPE ardea_{} {kind}", family[0].name)?;
            for metric in family {
                let escape = |text: &str| {
                    text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
                };
                let labels = Vec::from_iter(
                    metric.labels.iter().map(|(name, it)| format!("{name}=\"{}\"", escape(it))),
                );
                writeln!(
                    self.0,
                    "{}{{{}}} {}",
                    metric.full_name(),
                    labels.join(","),
                    metric.value
                )?;
            }
        }
        Ok(())
    }
}

/// Carbon's address. A metric's labels are the parts of its path, and its name is the last.
struct Graphite(String);

impl MetricsSink for Graphite {
    fn write(&mut self, metrics: &[Metric]) -> Result<()> {
        let (mut text, now) = (String::new(), clock().as_secs());
        for metric in metrics {
            let part = |it: &(_, String)| {
                it.1.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "_")
            };
            let (mut parts, name) =
                (Vec::from_iter(metric.labels.iter().map(part)), metric.full_name());
            // A bucket's bound, and a user's own name, come after the metric's.
            parts.insert(parts.len().min(5), name.trim_start_matches("ardea_").to_owned());
            writeln!(text, "ardea.{} {} {now}", parts.join("."), metric.value)?;
        }
        let send = || {
            let (connect, mut addresses) =
                (|it| TcpStream::connect_timeout(&it, PATIENCE), self.0.to_socket_addrs()?);
            let first = connect(addresses.next().context("it has no address")?);
            let mut socket = addresses.fold(first, |got, it| got.or_else(|_| connect(it)))?;
            anyhow::Ok(
                socket
                    .set_write_timeout(Some(PATIENCE))
                    .and_then(|()| socket.write_all(text.as_bytes()))?,
            )
        };
        send().with_context(|| format!("can't send metrics to `{}`", self.0))
    }
}

/// A line for each metric. The file is opened each time, so it can be rotated.
struct JsonFile(PathBuf);

impl MetricsSink for JsonFile {
    fn write(&mut self, metrics: &[Metric]) -> Result<()> {
        let now = clock().as_secs();
        let line = |it: &Metric| {
            let labels = Value::from_iter(it.labels.iter().cloned());
            format!(
                "{}\n",
                json!({"time": now, "name": it.full_name(), "labels": labels, "value": it.value})
            )
        };
        let text = String::from_iter(metrics.iter().map(line));
        let written = File::options()
            .create(true)
            .append(true)
            .open(&self.0)
            .and_then(|mut it| it.write_all(text.as_bytes()));
        written.with_context(|| format!("can't write metrics to `{}`", self.0.display()))
    }
}

/// Has each sink of a run's cluster written to from now on, by a thread of its own.
pub fn start(run: &Run) -> Result<()> {
    let settings = run.topology().0.watching().1.clone();
    let graphite = settings.graphite.map(|it| Box::new(Graphite(it)) as Box<dyn MetricsSink>);
    for mut sink in graphite.into_iter().chain(settings.file.map(|it| Box::new(JsonFile(it)) as _))
    {
        let (run, mut client, mut has_failed) = (run.clone(), run.client()?, false);
        std::thread::Builder::new().spawn(move || {
            loop {
                std::thread::sleep(Duration::from_secs(settings.every.map_or(10, u64::from)));
                let written = client
                    .insight()
                    .and_then(|it| sink.write(&metrics::of(run.topology(), &it.0.status, &it.1)));
                if let (Err(error), false) =
                    (&written, std::mem::replace(&mut has_failed, written.is_err()))
                {
                    log(format!("{error:#}"));
                }
            }
        })?;
    }
    Ok(())
}
