//! Pods as containers. A grant is given at once, and its Pod is made at the launch, so its node comes later.

use std::collections::{HashMap, HashSet};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use ardea_master::{Event, Exit, Grant, Identity, Request};
use ardea_runtime::{Input, Scheduler};
use futures_util::StreamExt;
use kube::api::{WatchEvent, WatchParams};
use serde_json::{Value, json};

use super::api::{self, Api, Life, RUNTIME, life, refusal, unless};
use super::objects::{self, WORKER};
use crate::package::Package;

const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Held {
    /// Its Pod has been listed.
    is_seen: bool,
    /// If it is a container's first, which one, and by when it must have started.
    first: Option<(usize, Instant)>,
    /// What the master has been told.
    told: Option<(Life, Value)>,
}

#[derive(Clone)]
pub struct Pods {
    api: Api,
    run: String,
    /// The id of the Deployment.
    owner: String,
    template: Value,
    patience: Duration,
    pub address: String,
    requests: HashMap<String, Request>,
    held: Arc<Mutex<HashMap<String, Held>>>,
    master: Sender<Input>,
}

impl Pods {
    /// Takes over the Pods of earlier masters.
    pub fn new(api: Api, package: &Package, owner: String, master: Sender<Input>) -> Result<Self> {
        let (settings, run) = (&package.namespace.cluster.kubernetes, package.run.clone());
        let pods = RUNTIME.block_on(api.pods(&run, Some(WORKER)))?.0;
        let held = Arc::new(Mutex::new(
            pods.iter()
                .map(|it| (name_of(it), Held { is_seen: true, ..Held::default() }))
                .collect(),
        ));
        let (template, patience) = (settings.template.clone(), settings.start_timeout);
        Ok(Self {
            api,
            run,
            owner,
            template,
            patience,
            address: String::new(),
            requests: HashMap::new(),
            held,
            master,
        })
    }

    fn held(&self) -> MutexGuard<'_, HashMap<String, Held>> {
        self.held.lock().expect("no panic under the lock")
    }

    fn tell(&self, event: Event) {
        let _ = self.master.send(Input::Event(event));
    }

    pub async fn watch(self) {
        loop {
            if let Err(error) = self.follow().await {
                crate::log(format!("can't watch the Pods: {error:#}"));
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    async fn follow(&self) -> Result<()> {
        let seen = HashSet::<String>::from_iter(
            self.held().iter().filter(|it| it.1.is_seen).map(|it| it.0.clone()),
        );
        let (pods, version) = self.api.pods(&self.run, Some(WORKER)).await?;
        (&seen - &pods.iter().map(name_of).collect())
            .into_iter()
            .for_each(|it| self.end(&it, Exit::Preempted));
        pods.iter().for_each(|it| self.hear(it));
        let wanted =
            WatchParams::default().labels(&api::selector(&self.run, Some(WORKER))).timeout(30);
        let mut events = api::ask(self.api.of("Pod").watch(&wanted, &version)).await?.boxed();
        let started = Instant::now();
        // A connection can die in silence.
        while started.elapsed() < Duration::from_secs(40) {
            match tokio::time::timeout(RETRY, events.next()).await.map(Option::transpose) {
                Ok(Ok(Some(WatchEvent::Added(pod) | WatchEvent::Modified(pod)))) => {
                    self.hear(&json!(pod))
                }
                Ok(Ok(Some(WatchEvent::Deleted(pod)))) => {
                    self.end(&name_of(&json!(pod)), Exit::Preempted)
                }
                Ok(Ok(Some(WatchEvent::Bookmark(_)))) | Err(_) => {}
                Ok(ended) => return Ok(ended.map(drop)?),
            }
            for held in self.held().values_mut() {
                if let (Some((Life::Pending(Some(cause)), _)), Some((container, _))) =
                    (&held.told, held.first.take_if(|it| it.1 < Instant::now()))
                {
                    self.tell(Event::Refused(container, cause.clone()));
                }
            }
        }
        Ok(())
    }

    fn end(&self, grant: &str, exit: Exit) {
        self.held().remove(grant).inspect(|_| self.tell(Event::Exited(grant.to_owned(), exit)));
    }

    fn hear(&self, pod: &Value) {
        let (grant, now, mut all) =
            (name_of(pod), (life(pod), pod["spec"]["nodeName"].clone()), self.held());
        // One that a replaced master has made is given back at the next inventory.
        let held = match all.get_mut(&grant) {
            Some(held) => held,
            None if pod["metadata"]["deletionTimestamp"].is_null() => {
                all.entry(grant.clone()).or_default()
            }
            None => return,
        };
        held.is_seen = true;
        if held.told.replace(now.clone()).as_ref() == Some(&now) {
            return;
        }
        now.1.as_str().inspect(|node| self.tell(Event::Placed(grant.clone(), (*node).to_owned())));
        self.tell(match (now.0, held.first) {
            (Life::Running | Life::Pending(None), _) => return,
            (Life::Stuck(cause), Some((container, _))) => Event::Refused(container, cause),
            (Life::Pending(Some(cause)) | Life::Stuck(cause), _) => Event::Waiting(grant, cause),
            (Life::Leaving, _) => {
                Event::Leaving(grant, "its Pod is being evicted or deleted".to_owned())
            }
            (Life::Evicted, _) => Event::Exited(grant, Exit::Preempted),
            (Life::Ended(cause), _) => Event::Exited(grant, Exit::Failed(cause)),
        });
    }

    async fn create(self, grant: String, pod: Value) {
        while let Err(error) = unless(409, self.api.create(&pod).await) {
            let (cause, Some(first)) =
                (format!("{error:#}"), self.held().get(&grant).map(|it| it.first))
            else {
                return;
            };
            match first.filter(|_| refusal(&error).is_some_and(|it| it < 429)) {
                Some((container, _)) => return self.tell(Event::Refused(container, cause)),
                None => self.tell(Event::Waiting(grant.clone(), cause)),
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}

fn name_of(pod: &Value) -> String {
    pod["metadata"]["name"].as_str().unwrap_or_default().to_owned()
}

impl Scheduler for Pods {
    fn request(&mut self, request: Request) {
        let Request { container, size, ref host, .. } = request;
        let id = format!("{}-{container}-{:06x}", self.run, fastrand::u32(..1 << 24));
        self.tell(Event::Granted(Grant {
            id: id.clone(),
            container,
            host: host.clone().unwrap_or_default(),
            size,
        }));
        self.requests.insert(id, request);
    }

    fn cancel(&mut self, _: usize) {}

    fn launch(&mut self, grant: &str, identity: Identity, revision: &str) {
        let Some(request) = self.requests.remove(grant) else { return };
        let pod = objects::worker(
            &self.template,
            (&self.run, &self.owner),
            (grant, &request),
            (identity, revision, &self.address),
        );
        let first = (identity.generation == 1)
            .then(|| (identity.container, Instant::now() + self.patience));
        self.held().insert(grant.to_owned(), Held { first, ..Held::default() });
        RUNTIME.spawn(self.clone().create(grant.to_owned(), pod));
    }

    fn release(&mut self, grant: &str) {
        self.requests.remove(grant);
        self.held().remove(grant);
        let (api, name) = (self.api.clone(), grant.to_owned());
        RUNTIME.spawn(async move {
            while api.delete("Pod", &name, 1).await.is_err() {
                tokio::time::sleep(RETRY).await;
            }
        });
    }

    fn grants(&mut self) -> Vec<String> {
        self.held().keys().cloned().collect()
    }

    fn launch_time(&self) -> Duration {
        self.patience
    }

    fn is_elastic(&self) -> bool {
        false
    }
}
