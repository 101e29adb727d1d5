//! The objects of a run.

use std::fs;

use anyhow::{Context, Result, ensure};
use ardea_master::{Identity, Request};
use ardea_plan::Resources;
use serde_json::{Value, json};

use crate::Namespace;

pub const RUN: &str = "app.kubernetes.io/instance";
pub const ROLE: &str = "app.kubernetes.io/component";
pub const MASTER: &str = "master";
pub const WORKER: &str = "container";
/// Where a Pod has the run's Secret, and room of its own.
pub const SECRET: &str = "/etc/ardea";
pub const WORK: &str = "/tmp";
pub const DASHBOARD: u16 = 4100;
const MASTER_SIZE: Resources = Resources { millicores: 500, memory: 256 << 20, disk: 256 << 20 };
const USER: u32 = 10001;
/// The variables of S3's that Pods get, through the Secret.
pub const VARIABLES: [&str; 8] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT",
    "AWS_ENDPOINT_URL",
    "AWS_ALLOW_HTTP",
];

pub fn group_of(kind: &str) -> &'static str {
    match kind {
        "Deployment" => "apps",
        "Role" | "RoleBinding" => "rbac.authorization.k8s.io",
        _ => "",
    }
}

/// An object of a run, which that run's Deployment owns if its id is given.
fn object(kind: &str, run: &str, owner: Option<&str>, rest: Value) -> Value {
    let owners = Vec::from_iter(owner.map(
        |uid| json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": run, "uid": uid, "controller": true}),
    ));
    let labels = json!({"app.kubernetes.io/name": "ardea", RUN: run});
    let version = format!("{}/v1", group_of(kind));
    let mut head = json!({"apiVersion": version.trim_start_matches('/'), "kind": kind, "metadata": {"name": run, "labels": labels, "ownerReferences": owners}});
    merge(&mut head, rest);
    head
}

/// Adds to lists, merges maps, and merges the containers that have one name.
fn merge(into: &mut Value, more: Value) {
    match (into, more) {
        (Value::Object(into), Value::Object(more)) => {
            more.into_iter().for_each(|(key, it)| merge(into.entry(key).or_insert(Value::Null), it))
        }
        (Value::Array(into), Value::Array(more)) => {
            for new in more {
                match into.iter_mut().find(|it| it["name"].is_string() && it["name"] == new["name"])
                {
                    Some(old) => merge(old, new),
                    None => into.push(new),
                }
            }
        }
        (_, Value::Null) => {}
        (into, more) => *into = more,
    }
}

/// What all Pods of a run have in common, with the user's template.
pub fn template(namespace: &Namespace, run: &str) -> Result<Value> {
    let (cluster, settings) = (&namespace.cluster, &namespace.cluster.kubernetes);
    // Files on a shared volume are for their owner alone.
    let (user, group) =
        settings.volume.as_ref().map_or((USER, USER), |_| ardea_linux::process::owner());
    ensure!(user != 0, "with a `volume`, Pods run as the user who submits, and that can't be root");
    let from_secret = |name| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": run, "key": name, "optional": true}}});
    let own = json!({"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}});
    let probe = json!({"exec": {"command": ["ardea", "kubernetes-probe"]}, "periodSeconds": 10, "timeoutSeconds": 10});
    let mut pod = json!({
        "metadata": {"labels": {"app.kubernetes.io/name": "ardea", RUN: run}},
        "spec": {
            "serviceAccountName": run,
            "enableServiceLinks": false,
            "securityContext": {"runAsNonRoot": true, "runAsUser": user, "runAsGroup": group, "seccompProfile": {"type": "RuntimeDefault"}},
            "volumes": [{"name": "ardea-secret", "secret": {"secretName": run}}, {"name": "ardea-work", "emptyDir": {}}],
            "containers": [{
                "name": "ardea",
                "image": settings.image,
                "imagePullPolicy": "IfNotPresent",
                "workingDir": WORK,
                "env": Value::from_iter([own].into_iter().chain(VARIABLES.map(from_secret))),
                "volumeMounts": [{"name": "ardea-secret", "mountPath": SECRET, "readOnly": true}, {"name": "ardea-work", "mountPath": WORK}],
                "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "readinessProbe": probe,
                "livenessProbe": probe,
            }],
        },
    });
    if let Some(claim) = &settings.volume {
        let (volume, mount) = (
            json!({"name": "ardea-store", "persistentVolumeClaim": {"claimName": claim}}),
            json!({"name": "ardea-store", "mountPath": cluster.store}),
        );
        merge(
            &mut pod,
            json!({"spec": {"volumes": [volume], "containers": [{"name": "ardea", "volumeMounts": [mount]}]}}),
        );
    }
    if let Some(path) = &settings.pod_template {
        let read = || anyhow::Ok(serde_saphyr::from_str::<Value>(&fs::read_to_string(path)?)?);
        let mut own = read().with_context(|| format!("can't read `{}`", path.display()))?;
        ensure!(
            own["spec"].is_object() || own["metadata"].is_object(),
            "`{}` needs a Pod's `spec` or `metadata`",
            path.display()
        );
        ["metadata", "spec"]
            .into_iter()
            .filter_map(|key| Some((key, own.get_mut(key)?.take())))
            .for_each(|(key, it)| merge(&mut pod[key], it));
    }
    Ok(pod)
}

fn pod(template: &Value, role: &str, arguments: Value, size: Resources) -> Value {
    let limits = json!({"cpu": format!("{}m", size.millicores), "memory": size.memory.to_string()});
    let mut requests = limits.clone();
    requests["ephemeral-storage"] = size.disk.to_string().into();
    let container = json!({"name": "ardea", "command": ["ardea"], "args": arguments, "resources": {"requests": requests, "limits": limits}});
    let mut pod = json!({"metadata": {"labels": {ROLE: role}}, "spec": {"automountServiceAccountToken": role == MASTER, "containers": [container]}});
    merge(&mut pod, template.clone());
    pod
}

/// It has no replica until all that it needs is there.
pub fn deployment(template: &Value, run: &str, topology: String) -> Value {
    let pod = pod(template, MASTER, json!(["kubernetes-master"]), MASTER_SIZE);
    let spec = json!({"replicas": 0, "revisionHistoryLimit": 0, "selector": {"matchLabels": {RUN: run, ROLE: MASTER}}, "template": pod});
    object(
        "Deployment",
        run,
        None,
        json!({"metadata": {"annotations": {"ardea/topology": topology}}, "spec": spec}),
    )
}

/// The master's account and rights, and the Secret with this data.
pub fn dependents(template: &Value, (run, owner): (&str, &str), data: Value) -> [Value; 4] {
    let rules = json!([
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["create", "list", "watch", "delete"]},
        {"apiGroups": ["apps"], "resources": ["deployments"], "resourceNames": [run], "verbs": ["get", "delete"]},
    ]);
    let subject = json!({"kind": "ServiceAccount", "name": template["spec"]["serviceAccountName"]});
    let binding = json!({"roleRef": {"apiGroup": group_of("Role"), "kind": "Role", "name": run}, "subjects": [subject]});
    [
        ("ServiceAccount", json!({})),
        ("Role", json!({"rules": rules})),
        ("RoleBinding", binding),
        ("Secret", json!({"data": data})),
    ]
    .map(|(kind, rest)| object(kind, run, Some(owner), rest))
}

/// A container's Pod, which has the name of its grant.
pub fn worker(
    template: &Value,
    (run, owner): (&str, &str),
    (name, Request { size, host, avoid, .. }): (&str, &Request),
    (Identity { container, generation }, revision, master): (Identity, &str, &str),
) -> Value {
    let arguments = json!([
        "kubernetes-container",
        container.to_string(),
        generation.to_string(),
        master,
        revision
    ]);
    let prefer = |operator, node| json!({"weight": 100, "preference": {"matchFields": [{"key": "metadata.name", "operator": operator, "values": [node]}]}});
    let wishes = Vec::from_iter(
        host.iter()
            .filter(|it| !it.is_empty())
            .map(|it| prefer("In", it))
            .chain(avoid.iter().filter(|it| !it.is_empty()).map(|it| prefer("NotIn", it))),
    );
    let mut pod = object("Pod", run, Some(owner), pod(template, WORKER, arguments, *size));
    let affinity =
        json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wishes}});
    merge(
        &mut pod,
        json!({"metadata": {"name": name}, "spec": {"restartPolicy": "Never", "affinity": affinity}}),
    );
    pod
}
