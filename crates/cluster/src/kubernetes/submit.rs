//! The commands' side of Kubernetes. All of it goes through the API server and the store.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ardea_master::{Identity, Outcome, Request};
use ardea_plan::{Kind, Partition, Problems};
use ardea_runtime::Description;
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use k8s_openapi::api::core::v1::Pod;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::AbortHandle;

use super::api::{self, Api, Life as Stage, RUNTIME, life};
use super::objects::{self, MASTER, VARIABLES};
use crate::package::{PLAN, Package, SETTINGS};
use crate::platform::{Life, Platform};
use crate::registry::Registry;
use crate::{Namespace, mistake};

const POLL: Duration = Duration::from_millis(100);
/// How long a run's Pods have to go, once its Deployment has.
const FAREWELL: Duration = Duration::from_secs(40);
/// The file in a run's folder that says where it was submitted.
const PLACE: &str = "place";

/// The key of a revision's file in the Secret.
pub fn key(revision: &str, file: &str) -> String {
    format!("{revision}.{file}.gz").trim_start_matches('.').to_owned()
}

fn pack(value: &impl Serialize) -> Result<String> {
    let mut packed = GzEncoder::new(Vec::new(), flate2::Compression::default());
    packed.write_all(&serde_json::to_vec(value)?)?;
    Ok(BASE64_STANDARD.encode(packed.finish()?))
}

pub fn unpack<T: DeserializeOwned>(packed: impl Read) -> Result<T> {
    let advice =
        "can't read the package; the image's `ardea` must be of the same version as the command";
    serde_json::from_reader(std::io::BufReader::new(GzDecoder::new(packed))).context(advice)
}

fn name_run(description: &Description) -> String {
    let name =
        description.plan.name.to_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    format!("ardea-{:.30}-{:08x}", name, fastrand::u32(..))
}

/// The Pods' template, unless they would lack a file or a folder of the topology's.
fn checked_template(namespace: &Namespace, run: &str, description: &Description) -> Result<Value> {
    let template =
        objects::template(namespace, run).map_err(|it| mistake(namespace, format!("{it:#}")))?;
    check_paths(namespace, &template, description).map(|()| template)
}

fn check_paths(namespace: &Namespace, template: &Value, description: &Description) -> Result<()> {
    let mounts = template["spec"]["containers"][0]["volumeMounts"].as_array();
    let mounts = mounts.into_iter().flatten().skip(2).filter_map(|it| it["mountPath"].as_str());
    let is_lost =
        |path: &PathBuf| path.is_absolute() && !mounts.clone().any(|it| path.starts_with(it));
    // Each section of a file has this.
    let file_of = |it: &Partition| OsString::deserialize(&it.id["path"]).ok().map(PathBuf::from);
    for component in &description.plan.components {
        let (path, fault) = match component.kind {
            Kind::Sink => (
                component.definition.get("path").map(PathBuf::from).filter(is_lost),
                "would be in a Pod, and lost with it",
            ),
            _ => (component.partitions.iter().filter_map(file_of).find(is_lost), "isn't in a Pod"),
        };
        if let Some(path) = path {
            let (path, store) = (path.display(), namespace.cluster.store.display());
            let message = format!(
                "`{path}` {fault}; use a path in `{store}`, or in a volume of the `pod_template`"
            );
            return Err(Problems::from(component.place.problem(message)).into());
        }
    }
    Ok(())
}

/// The objects that a submit and its master would create.
pub fn show(namespace: &Namespace, description: &Description) -> Result<Vec<Value>> {
    let run = name_run(description);
    let (template, owned) = (checked_template(namespace, &run, description)?, (&*run, "UID"));
    let mut deployment =
        objects::deployment(&template, &run, format!("{namespace}/{}", description.plan.name));
    deployment["spec"]["replicas"] = 1.into();
    let dependents =
        objects::dependents(&template, owned, json!({key("", SETTINGS): "", key("", PLAN): ""}));
    let workers = description.packing.0.iter().enumerate().map(|(container, it)| {
        let (request, identity) = (
            Request { container, size: it.size, host: None, avoid: Vec::new() },
            Identity { container, generation: 1 },
        );
        objects::worker(
            &template,
            owned,
            (&format!("{run}-{container}"), &request),
            (identity, "", "MASTER"),
        )
    });
    let all = [deployment].into_iter().chain(dependents).chain(workers);
    let all = all.map(|mut it| {
        if let Some(name) = &namespace.cluster.kubernetes.namespace {
            it["metadata"]["namespace"] = json!(name);
        }
        it
    });
    Ok(all.collect())
}

pub struct Kubernetes {
    api: Api,
    namespace: Namespace,
    /// A new run's, until its package has it.
    template: Option<Value>,
    /// What the Secret is to have, until there is one.
    data: Value,
    /// The master's address, and the one here that leads to it.
    tunnel: Option<(String, String, AbortHandle)>,
}

impl Drop for Kubernetes {
    fn drop(&mut self) {
        self.tunnel.iter().for_each(|it| it.2.abort());
    }
}

impl Kubernetes {
    pub fn new(namespace: &Namespace) -> Result<Self> {
        Ok(Self {
            api: Api::new(&namespace.cluster.kubernetes)?,
            namespace: namespace.clone(),
            template: None,
            data: json!({}),
            tunnel: None,
        })
    }

    /// That a run's objects aren't here means nothing if it was submitted elsewhere.
    fn check_place(&self, folder: &Path) -> Result<()> {
        let (path, here) = (folder.join(PLACE), &self.api.place);
        let there = ardea_volume::found(ardea_volume::of(&path)?.read(&path))?;
        let Some(there) = there.map(String::from_utf8_lossy_owned).filter(|it| it != here) else {
            return Ok(());
        };
        let message = format!(
            "the job was submitted to {there}, and this is {here}; set `context` and `namespace` \
             in `clusters.yaml`, or delete `{}` if the job is gone",
            path.display()
        );
        Err(mistake(&self.namespace, message))
    }

    /// Makes a mistake of a missing right, since no wait cures that.
    fn out_of_reach(&self, error: anyhow::Error) -> anyhow::Error {
        match api::refusal(&error) {
            Some(403) => mistake(&self.namespace, format!("the job is out of your reach. {error}")),
            _ => error,
        }
    }

    /// How a run's master is doing, unless there is no Deployment.
    async fn master(&self, run: &str) -> Result<Option<Stage>> {
        let Some(deployment) =
            self.api.get("Deployment", run).await?.filter(|it| it["spec"]["replicas"] != 0)
        else {
            return Ok(None);
        };
        let conditions = deployment["status"]["conditions"].as_array();
        let failure = conditions.and_then(|all| {
            all.iter().find(|it| it["type"] == "ReplicaFailure")?["message"].as_str()
        });
        let pod = self
            .api
            .pods(run, Some(MASTER))
            .await?
            .0
            .iter()
            .map(life)
            .find(|it| !matches!(it, Stage::Leaving | Stage::Evicted));
        Ok(pod.or(failure.map(|it| Stage::Stuck(it.to_owned()))).or(Some(Stage::Pending(None))))
    }

    async fn create(&mut self, package: &Package) -> Result<()> {
        let (run, settings) = (&package.run, &package.namespace.cluster.kubernetes);
        let mut deployment = objects::deployment(
            &settings.template,
            run,
            format!("{}/{}", package.namespace, package.name),
        );
        let owner = self.api.create(&deployment).await?["metadata"]["uid"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        for (name, value) in VARIABLES.iter().filter_map(|it| Some((it, std::env::var(it).ok()?))) {
            self.data[name] = BASE64_STANDARD.encode(value).into();
        }
        for object in objects::dependents(&settings.template, (run, &owner), self.data.take()) {
            self.api.create(&object).await?;
        }
        deployment["spec"]["replicas"] = 1.into();
        self.api.patch("Deployment", run, json!({"spec": deployment["spec"]})).await
    }

    /// Waits until the master has registered. A Pod that runs may yet fail before that.
    fn wait_for_master(&self, package: &Package) -> Result<()> {
        let (run, settings) = (&package.run, &package.namespace.cluster.kubernetes);
        let mut registry = Registry::open(&package.namespace, &package.name)?;
        let (deadline, mut told) = (Instant::now() + settings.start_timeout, None);
        loop {
            let poll = registry.read().and_then(|entry| {
                let has_begun = entry.is_none_or(|it| it.master.is_some() || it.status.has_ended());
                Ok(RUNTIME.block_on(self.master(run))?.filter(|_| !has_begun))
            });
            let stage = poll.or_else(|error| match api::refusal(&error) {
                Some(401 | 403) => Err(error),
                _ => Ok(Some(Stage::Pending(Some(format!("{error:#}"))))),
            });
            match stage? {
                None => return Ok(()),
                Some(Stage::Stuck(cause) | Stage::Ended(cause)) => {
                    bail!("the master can't start: {cause}")
                }
                Some(stage) if Instant::now() > deadline => {
                    let cause = if let Stage::Pending(cause) = stage { cause } else { None };
                    let cause = cause.unwrap_or(format!("see `kubectl get events | grep {run}`"));
                    bail!(
                        "the master hasn't started in its `start_timeout` of {}: {cause}",
                        humantime::format_duration(settings.start_timeout)
                    )
                }
                Some(Stage::Pending(Some(cause))) if told.as_ref() != Some(&cause) => {
                    eprintln!("the master waits: {}", told.insert(cause))
                }
                _ => {}
            }
            std::thread::sleep(POLL);
        }
    }
}

impl Platform for Kubernetes {
    fn name_run(&mut self, description: &Description) -> Result<String> {
        let run = name_run(description);
        self.template = Some(checked_template(&self.namespace, &run, description)?);
        Ok(run)
    }

    fn ship(&mut self, package: &mut Package) -> Result<()> {
        if let Some(template) = self.template.take() {
            let settings = &mut package.namespace.cluster.kubernetes;
            (settings.template, settings.context) = (template, None);
        }
        let mut program = package.program.clone();
        program.export(&package.ardea, "ardea", |path, name| {
            let to = package.file(name);
            let mut content =
                File::open(path).with_context(|| format!("can't read `{}`", path.display()))?;
            Ok(ardea_volume::of(&to)?.create(&to, &mut content).map(|_| to.into())?)
        })?;
        package.program = program;
        Ok(())
    }

    fn write(&mut self, package: &Package, description: &Description) -> Result<()> {
        self.data = json!({key(&package.revision, SETTINGS): pack(package)?, key(&package.revision, PLAN): pack(description)?});
        match &*package.revision {
            "" => {
                let path = package.folder().join(PLACE);
                Ok(ardea_volume::of(&path)?.replace(&path, self.api.place.as_bytes())?)
            }
            _ => {
                let template = &package.namespace.cluster.kubernetes.template;
                check_paths(&self.namespace, template, description)?;
                let change = json!({"data": self.data.take()});
                RUNTIME.block_on(self.api.patch("Secret", &package.run, change))
            }
        }
    }

    fn read(&mut self, folder: &Path) -> Result<Package> {
        let run = folder.file_name().unwrap_or_default().to_string_lossy();
        let secret = RUNTIME.block_on(self.api.get("Secret", &run));
        let Some(secret) = secret.map_err(|it| self.out_of_reach(it))? else {
            self.check_place(folder)?;
            bail!("its Secret is gone")
        };
        unpack(
            &BASE64_STANDARD
                .decode(secret["data"][key("", SETTINGS)].as_str().unwrap_or_default())?[..],
        )
    }

    fn reach(&mut self, run: &str, address: &str) -> Result<String> {
        if let Some((_, here, _)) =
            self.tunnel.as_ref().filter(|it| it.0 == address && !it.2.is_finished())
        {
            return Ok(here.clone());
        }
        let (master, (listener, here)) = (
            address.parse::<std::net::SocketAddr>()?,
            crate::connection::listen([127, 0, 0, 1].into())?,
        );
        let pods = RUNTIME.block_on(self.api.pods(run, Some(MASTER)));
        let pods = pods.map_err(|it| self.out_of_reach(it))?.0;
        let pod = pods
            .iter()
            .find(|it| it["status"]["podIP"] == master.ip().to_string())
            .context("its master's Pod is gone")?;
        let (pods, name) = (
            kube::Api::<Pod>::default_namespaced(self.api.client.clone()),
            pod["metadata"]["name"].as_str().unwrap_or_default().to_owned(),
        );
        // The first is opened here, so that a refusal is seen.
        let first = RUNTIME.block_on(api::ask(pods.portforward(&name, &[master.port()])));
        let mut first = Some(first.map_err(|it| self.out_of_reach(it))?);
        let forward = async move {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            loop {
                let mut ours = listener.accept().await?.0;
                let mut ports = if let Some(it) = first.take() {
                    it
                } else {
                    api::ask(pods.portforward(&name, &[master.port()])).await?
                };
                let mut theirs = ports.take_stream(master.port()).context("a port")?;
                ours.set_nodelay(true)?;
                tokio::spawn(async move {
                    let _ = tokio::io::copy_bidirectional(&mut ours, &mut theirs).await;
                    ports.abort();
                });
            }
        };
        let task = RUNTIME
            .spawn::<std::pin::Pin<Box<dyn Future<Output = Result<()>> + Send>>>(Box::pin(forward))
            .abort_handle();
        self.tunnel.replace((address.to_owned(), here.clone(), task)).inspect(|old| old.2.abort());
        Ok(here)
    }

    fn start(&mut self, package: &Package) -> Result<()> {
        RUNTIME.block_on(self.create(package)).and_then(|()| self.wait_for_master(package))
    }

    fn probe(&mut self, run: &str, folder: &Path) -> Result<Life> {
        Ok(match RUNTIME.block_on(self.master(run))? {
            None => self.check_place(folder).map(|()| Life::Gone(Outcome::Stopped))?,
            Some(Stage::Pending(Some(cause)) | Stage::Stuck(cause) | Stage::Ended(cause)) => {
                Life::Waiting(format!("the master can't start: {cause}"))
            }
            Some(_) => Life::Alive,
        })
    }

    fn end(&mut self, run: &str) -> Result<()> {
        RUNTIME.block_on(async {
            self.api.delete("Deployment", run, 0).await?;
            let started = Instant::now();
            while self
                .api
                .pods(run, None)
                .await?
                .0
                .iter()
                .any(|it| it["status"]["phase"] == "Running")
                && started.elapsed() < FAREWELL
            {
                tokio::time::sleep(POLL).await;
            }
            Ok(())
        })
    }
}
