//! The API server, for one namespace. Objects are plain JSON.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
};
use kube::config::KubeConfigOptions;
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::Settings;
use super::objects::RUN;

/// How long a call may take.
const PATIENCE: Duration = Duration::from_secs(15);

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .expect("a thread")
});

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    /// Its namespace and its server, in words.
    pub place: String,
}

/// The HTTP status with which the server has refused a call.
pub fn refusal(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refused>().map(|it| it.0)
}

#[derive(Debug)]
struct Refused(u16, String);

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Kubernetes refused it: {}", self.1)
    }
}

impl std::error::Error for Refused {}

pub async fn ask<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let explain = |error| match error {
        kube::Error::Api(status) => Refused(status.code, status.message).into(),
        other => anyhow::Error::from(other).context("can't reach Kubernetes"),
    };
    crate::connection::within(PATIENCE, async { call.await.map_err(explain) }).await
}

/// Turns the refusal with this status into nothing.
pub fn unless<T>(status: u16, answer: Result<T>) -> Result<Option<T>> {
    answer.map(Some).or_else(|it| if refusal(&it) == Some(status) { Ok(None) } else { Err(it) })
}

impl Api {
    /// Through a kubeconfig, or else as the Pod's own account.
    pub fn new(Settings { context, namespace, .. }: &Settings) -> Result<Self> {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        RUNTIME.block_on(async {
            let mut config = match context.clone() {
                None => {
                    Config::infer().await.context("there is no kubeconfig; set `KUBECONFIG`")?
                }
                context => Config::from_kubeconfig(&KubeConfigOptions {
                    context,
                    ..Default::default()
                })
                .await
                .context(
                    "see the `context` in `clusters.yaml`, and `kubectl config get-contexts`",
                )?,
            };
            config.default_namespace = namespace.clone().unwrap_or(config.default_namespace);
            let place =
                format!("the namespace `{}` at {}", config.default_namespace, config.cluster_url);
            Ok(Self { client: Client::try_from(config)?, place })
        })
    }

    pub fn of(&self, kind: &str) -> kube::Api<DynamicObject> {
        let kind = GroupVersionKind::gvk(super::objects::group_of(kind), "v1", kind);
        kube::Api::default_namespaced_with(self.client.clone(), &ApiResource::from_gvk(&kind))
    }

    pub async fn create(&self, object: &Value) -> Result<Value> {
        let (api, object) = (
            self.of(object["kind"].as_str().unwrap_or_default()),
            serde_json::from_value(object.clone())?,
        );
        Ok(json!(ask(api.create(&Default::default(), &object)).await?))
    }

    pub async fn get(&self, kind: &str, name: &str) -> Result<Option<Value>> {
        Ok(ask(self.of(kind).get_opt(name)).await?.map(|it| json!(it)))
    }

    /// Unlike a create, this refuses a field that the server doesn't know.
    pub async fn patch(&self, kind: &str, name: &str, change: Value) -> Result<()> {
        let strictly = PatchParams::default().validation_strict();
        ask(self.of(kind).patch(name, &strictly, &Patch::Merge(change))).await.map(drop)
    }

    /// A Pod gets `grace` seconds, and what an object owns goes after it.
    pub async fn delete(&self, kind: &str, name: &str, grace: u32) -> Result<()> {
        unless(
            404,
            ask(self.of(kind).delete(name, &DeleteParams::background().grace_period(grace))).await,
        )
        .map(drop)
    }

    /// A run's Pods with a role, or all of them, and the version of that list.
    pub async fn pods(&self, run: &str, role: Option<&str>) -> Result<(Vec<Value>, String)> {
        let listed =
            ask(self.of("Pod").list(&ListParams::default().labels(&selector(run, role)))).await?;
        Ok((
            listed.items.iter().map(|it| json!(it)).collect(),
            listed.metadata.resource_version.unwrap_or_default(),
        ))
    }
}

pub fn selector(run: &str, role: Option<&str>) -> String {
    format!(
        "{RUN}={run}{}",
        role.map(|it| format!(",{}={it}", super::objects::ROLE)).unwrap_or_default()
    )
}

/// How a Pod is doing.
#[derive(Clone, Debug, PartialEq)]
pub enum Life {
    /// For this reason, if one is known.
    Pending(Option<String>),
    /// It won't start without a change, for this reason.
    Stuck(String),
    Running,
    /// It has been evicted or deleted, and has a little time left.
    Leaving,
    /// Its node has taken the room back.
    Evicted,
    Ended(String),
}

pub fn life(pod: &Value) -> Life {
    let (status, text) =
        (&pod["status"], |it: &Value| it.as_str().unwrap_or_default().trim().to_owned());
    let all = ["initContainerStatuses", "containerStatuses"].map(|it| status[it].as_array());
    let mut all = all.into_iter().flatten().flatten();
    let lacks_image = |it: &&Value| text(&it["state"]["waiting"]["reason"]).contains("Image");
    let own = all.clone().find(lacks_image).or_else(|| all.find(|it| it["name"] == "ardea"));
    let own = own.unwrap_or(&Value::Null);
    let (waiting, ended) = (&own["state"]["waiting"], &own["state"]["terminated"]);
    let explain = |ended: &Value| match ended["reason"].as_str() {
        Some("OOMKilled") => {
            "its Pod ran out of memory (OOMKilled); raise the `memory` of its components".to_owned()
        }
        _ => {
            format!("its Pod exited with status {}: {}", ended["exitCode"], text(&ended["message"]))
        }
    };
    let condition =
        |name: &str| status["conditions"].as_array()?.iter().find(|it| it["type"] == name);
    let is_going = !pod["metadata"]["deletionTimestamp"].is_null()
        || condition("DisruptionTarget").is_some_and(|it| it["status"] == "True");
    match waiting["reason"].as_str().unwrap_or_default() {
        _ if status["reason"] == "Evicted" || is_going && !ended.is_null() => Life::Evicted,
        _ if is_going => Life::Leaving,
        _ if !ended.is_null() => Life::Ended(explain(ended)),
        _ if status["phase"] == "Failed" => Life::Ended(text(&status["message"])),
        _ if !own["state"]["running"].is_null() => Life::Running,
        "CrashLoopBackOff" => Life::Ended(explain(&own["lastState"]["terminated"])),
        reason if reason.contains("Image") => Life::Stuck(format!(
            "the image `{}` can't be pulled; name one in `kubernetes: {{image: …}}`. {reason}: {}",
            text(&own["image"]),
            text(&waiting["message"])
        )),
        reason if reason.ends_with("Error") => {
            Life::Stuck(format!("{reason}: {}", text(&waiting["message"])))
        }
        _ => Life::Pending(
            condition("PodScheduled")
                .filter(|it| it["status"] == "False")
                .map(|it| format!("no node can take its Pod: {}", text(&it["message"]))),
        ),
    }
}
