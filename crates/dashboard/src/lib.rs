//! The dashboard, its JSON API and the metrics, as one master serves them or the tracker does for many.

mod access;
mod api;
mod kerberos;
mod metrics;
mod server;
mod sinks;
mod site;
mod token;
mod view;

pub use metrics::{Kind, Metric};
pub use sinks::MetricsSink;
pub use site::{serve, track};
pub use token::{Claims, Key};
