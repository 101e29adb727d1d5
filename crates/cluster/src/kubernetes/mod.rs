//! Topologies on Kubernetes. A run is a Deployment of one master, which owns all else: a Secret with the
//! package and the plan, a Role, and a Pod for each container. Programs and logs go through the store.

mod api;
mod objects;
mod roles;
mod scheduler;
mod submit;

use std::path::PathBuf;
use std::time::Duration;

use ardea_volume::scheme;
pub use roles::{container, master, probe};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
pub(crate) use submit::Kubernetes;
pub use submit::show;

use crate::config::Cluster;
use crate::objects::bucket_of;

/// The key `kubernetes` of a cluster.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    /// Of the kubeconfig, if not its current one.
    context: Option<String>,
    /// If not the context's.
    pub namespace: Option<String>,
    image: String,
    /// The claim of the volume that this machine has at `store`.
    volume: Option<String>,
    /// A YAML file, which a submit reads into `template`.
    pub pod_template: Option<PathBuf>,
    /// How long a new Pod may wait for a node.
    #[serde(deserialize_with = "read_time", serialize_with = "write_time")]
    start_timeout: Duration,
    /// What every Pod of a run starts from, once that has been submitted.
    template: serde_json::Value,
}

impl Default for Settings {
    fn default() -> Self {
        let (context, namespace, volume, pod_template, template) = Default::default();
        Self {
            context,
            namespace,
            image: "localhost/ardea:latest".to_owned(),
            volume,
            pod_template,
            start_timeout: Duration::from_secs(300),
            template,
        }
    }
}

/// A bare number is seconds.
fn read_time<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let value = serde_json::Value::deserialize(from)?;
    let parse = || humantime::parse_duration(value.as_str()?).ok();
    let refuse = || D::Error::custom(format!("expected a time like `30s` or `5m`, not {value}"));
    value.as_u64().map(Duration::from_secs).or_else(parse).ok_or_else(refuse)
}

fn write_time<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&humantime::format_duration(*time))
}

/// What is wrong with a cluster's store, if anything.
pub(crate) fn mistake_in(cluster: &Cluster, has_store: bool) -> &'static str {
    let is_shared = cluster.kubernetes.volume.is_some() && scheme(&cluster.store).is_none();
    if !has_store || !is_shared && bucket_of(&cluster.store).is_none() {
        "needs a `store` that outlasts its Pods: `store: s3://BUCKET/PATH`, or else the folder where this machine \
         has a shared volume, with its claim in `kubernetes: {volume: CLAIM}`"
    } else if bucket_of(&cluster.checkpoints).is_none()
        && !cluster.checkpoints.starts_with(&cluster.store)
    {
        "must have its `checkpoints` in its `store`, or at `s3://BUCKET/PATH`"
    } else if !cluster.kubernetes.template.is_null() {
        "can't have a `template`; put that in a file, and name it as `pod_template`"
    } else {
        ""
    }
}
