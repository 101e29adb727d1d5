//! An ApplicationMaster's side of YARN: it says what it wants, and hears events.
//!
//! One task keeps up the heartbeat, and never waits for a NodeManager or for the user's code.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{env, fmt};

use anyhow::{Context, Result, bail};
use tokio::sync::Notify;

use crate::book::Book;
use crate::channel::{Channel, without_trace};
use crate::launch::MASTER_TOKEN;
use crate::{Config, ContainerId, Launch, Outcome, Refusal, Size, Token, proto};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// The first pause after a request. Each is then a little longer, up to the second.
const EAGER: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(250));
/// As long as Hadoop's own clients wait for a ResourceManager.
const PATIENCE: Duration = Duration::from_secs(15 * 60);
const NODE_PATIENCE: Duration = Duration::from_secs(5);
const DECOMMISSIONING: i32 = 7;

/// A wish for one container.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The least that it needs.
    pub size: Size,
    /// The only host that will do, and its rack.
    pub place: Option<(String, String)>,
}

/// Tells one [`Request`] from the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub(crate) i64);

/// A container that has been granted.
#[derive(Clone, Debug)]
pub struct Container {
    /// Its id.
    pub id: ContainerId,
    /// Its node's host.
    pub host: String,
    grant: proto::Container,
}

impl From<proto::Container> for Container {
    fn from(grant: proto::Container) -> Self {
        Self { id: (&grant.id).into(), host: grant.node.host.clone(), grant }
    }
}

/// How a container ended.
#[derive(Clone, Debug)]
pub struct Exit {
    /// Its process's exit code, or one of YARN's, which are negative.
    pub status: i32,
    /// What YARN says of it.
    pub diagnostics: String,
}

impl Exit {
    /// It was released, it couldn't be launched, or its node was lost.
    pub const ABORTED: i32 = -100;
    /// The scheduler wanted the room.
    pub const PREEMPTED: i32 = -102;

    /// Whether the cause lies with the application, and not with the cluster.
    pub fn is_own_fault(&self) -> bool {
        !matches!(self.status, -102..=-100 | -108..=-105)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit status {}: {}", self.status, self.diagnostics)
    }
}

/// Something that happened. After a ResourceManager's restart, a completion may be told again.
#[derive(Clone, Debug)]
pub enum Event {
    /// A request has been granted. The container is to be launched or released.
    Allocated(RequestId, Container),
    /// A container is over.
    Completed(ContainerId, Exit),
    /// A container will soon be taken away.
    Preempted(ContainerId),
    /// The node on this host is being taken out of service.
    Decommissioning(String),
    /// A container of an earlier attempt has been found late.
    Survived(Container),
    /// The requests of one heartbeat were refused, for this reason, and no longer stand.
    Rejected(Vec<RequestId>, String),
    /// The attempt is over, for this reason, and another may be running. The process should exit,
    /// and touch nothing that they share.
    WrittenOff(String),
}

struct Shared {
    book: Mutex<Book>,
    node_tokens: Mutex<HashMap<String, Token>>,
    /// Whoever holds it may call the ResourceManager. It is empty once the application has finished.
    manager: tokio::sync::Mutex<Option<Channel>>,
    nodes: Channel,
    registration: proto::RegisterRequest,
    news: Notify,
    tell: Box<dyn Fn(Event) + Send + Sync>,
}

/// A registered ApplicationMaster. Only [`finish`](Self::finish) waits for anything.
#[derive(Clone)]
pub struct Driver(Arc<Shared>);

impl Driver {
    /// Registers this process, which YARN has started as an ApplicationMaster. It returns the
    /// containers that earlier attempts left running. `tell` mustn't block.
    pub fn register(
        config: &Config,
        tracking_url: &str,
        tell: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<(Self, Vec<Container>)> {
        let mut manager = Channel::new(
            config,
            "ApplicationMaster",
            config.resource_managers("scheduler.address", 8030)?,
        )?;
        let token = Token::from_token_file_env().into_iter().find(|it| it.kind() == MASTER_TOKEN);
        manager.token = Some(token.context("only YARN can start an ApplicationMaster")?);
        let this = Self(Arc::new(Shared {
            book: Mutex::default(),
            node_tokens: Mutex::default(),
            manager: None.into(),
            nodes: Channel::new(config, "ContainerManagement", Vec::new())?,
            registration: proto::RegisterRequest {
                host: env::var("NM_HOST")?,
                port: -1,
                tracking_url: tracking_url.to_owned(),
            },
            news: Notify::new(),
            tell: Box::new(tell),
        }));
        let survivors = crate::runtime().block_on(this.introduce(&mut manager))?;
        *this.0.manager.blocking_lock() = Some(manager);
        let heart = this.clone();
        crate::runtime().spawn(async move {
            if let Err(error) = heart.beat().await {
                (heart.0.tell)(Event::WrittenOff(format!("{error:#}")));
            }
        });
        Ok((this, survivors))
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.0.book.lock().expect("no panic under the lock")
    }

    fn change<T>(&self, change: impl FnOnce(&mut Book) -> T) -> T {
        let result = change(&mut self.book());
        self.0.news.notify_one();
        result
    }

    /// Asks for a container.
    pub fn request(&self, request: Request) -> RequestId {
        self.change(|book| book.request(request))
    }

    /// Withdraws a request. A grant that is already under way is given back.
    pub fn cancel(&self, id: RequestId) {
        self.change(|book| book.close(id));
    }

    /// Gives a container back, which ends whatever runs in it.
    pub fn release(&self, id: ContainerId) {
        self.change(|book| book.release(id));
    }

    /// Takes no more containers on these hosts, unless they are all that there are.
    pub fn avoid(&self, hosts: BTreeSet<String>) {
        self.change(|book| book.avoided = hosts);
    }

    /// Starts a process in a container. If its node won't, the container completes as aborted.
    pub fn launch(&self, container: &Container, launch: &Launch) {
        let (this, Container { id, grant, .. }, context) =
            (self.clone(), container.clone(), launch.encode());
        let token = self
            .0
            .node_tokens
            .lock()
            .expect("no panic under the lock")
            .get(&grant.node.address())
            .cloned();
        let mut node = self.0.nodes.to(grant.node.address(), token);
        let start = async move {
            let request = proto::StartRequest {
                starts: vec![proto::Start { context: context?, token: grant.token }],
            };
            let proto::StartReply { failures } =
                node.call("startContainers", &request, NODE_PATIENCE).await?;
            // A call whose reply was lost has been made twice.
            let is_repeat = |it: &str| {
                it.contains("relaunch the same container") || it.contains("already is running")
            };
            match failures.first().map(|it| &it.exception.message).filter(|it| !is_repeat(it)) {
                Some(message) => bail!(without_trace(message)),
                None => Ok(()),
            }
        };
        crate::runtime().spawn(async move {
            if let Err(error) = start.await {
                this.release(id);
                let diagnostics = format!("it couldn't be launched: {error:#}");
                (this.0.tell)(Event::Completed(id, Exit { status: Exit::ABORTED, diagnostics }));
            }
        });
    }

    /// Ends the application for good, with its containers. Until this has returned, YARN may still
    /// need the files that it was submitted with.
    pub fn finish(&self, outcome: Outcome, diagnostics: &str) -> Result<()> {
        let request = proto::FinishRequest {
            diagnostics: diagnostics.to_owned(),
            final_status: outcome as i32,
        };
        crate::runtime().block_on(async {
            let mut manager =
                self.0.manager.lock().await.take().context("it has finished already")?;
            loop {
                match manager.call("finishApplicationMaster", &request, PATIENCE).await {
                    Ok(proto::IsDone { is_done: true }) => return Ok(()),
                    Ok(_) => tokio::time::sleep(EAGER.0).await,
                    Err(error) if is_forgotten(&error) => drop(self.introduce(&mut manager).await?),
                    Err(error) => return Err(error),
                }
            }
        })
    }

    async fn introduce(&self, manager: &mut Channel) -> Result<Vec<Container>> {
        let reply =
            match manager.call("registerApplicationMaster", &self.0.registration, PATIENCE).await {
                Err(error) if error.to_string().contains("already registered") => {
                    proto::RegisterReply::default()
                }
                reply => reply?,
            };
        self.keep(reply.node_tokens);
        self.book().repeat();
        Ok(reply.survivors.into_iter().map(Into::into).collect())
    }

    fn keep(&self, tokens: Vec<proto::NodeToken>) {
        let tokens = tokens.into_iter().map(|it| (it.node.address(), it.token.into()));
        self.0.node_tokens.lock().expect("no panic under the lock").extend(tokens);
    }

    /// A message whose reply is lost is sent again as it was, since the ResourceManager would pass
    /// over anything new in it.
    async fn beat(&self) -> Result<()> {
        let (mut response, mut pause) = (0, EAGER.0);
        loop {
            let mut guard = self.0.manager.lock().await;
            let Some(manager) = &mut *guard else { return Ok(()) };
            let request = self.book().message(response);
            match manager.call::<proto::AllocateReply>("allocate", &request, PATIENCE).await {
                Ok(mut reply) => {
                    manager.token = reply.token.take().map(Into::into).or(manager.token.take());
                    response = reply.response;
                    self.hear(reply);
                }
                Err(error) if is_forgotten(&error) => {
                    response = 0;
                    self.introduce(manager).await?;
                }
                Err(error) if Refusal::class_of(&error).ends_with("ResourceRequestException") => {
                    let asked = request.asks.iter().map(|it| RequestId(it.request));
                    let refused = asked.filter(|&it| self.book().withdraw(it)).collect();
                    self.book().repeat();
                    (self.0.tell)(Event::Rejected(refused, error.to_string()));
                }
                Err(error) => return Err(error),
            }
            drop(guard);
            pause =
                if request.asks.is_empty() { (pause + pause / 8).min(EAGER.1) } else { EAGER.0 };
            let wait = if self.book().is_waiting() { pause } else { HEARTBEAT };
            let _ = tokio::time::timeout(wait, self.0.news.notified()).await;
        }
    }

    fn hear(&self, reply: proto::AllocateReply) {
        self.keep(reply.node_tokens);
        let (mut book, mut events) = (self.book(), Vec::new());
        book.nodes = reply.nodes as usize;
        events.extend(reply.survivors.into_iter().map(|it| Event::Survived(it.into())));
        for grant in reply.allocated {
            match (RequestId(grant.request), Container::from(grant)) {
                (id, container) if book.close(id) => events.push(Event::Allocated(id, container)),
                (_, surplus) => book.release(surplus.id),
            }
        }
        for proto::ContainerStatus { id, diagnostics, exit_status } in &reply.completed {
            book.completed(id.into());
            let exit = Exit {
                status: exit_status.unwrap_or(-1000),
                diagnostics: without_trace(diagnostics),
            };
            events.push(Event::Completed(id.into(), exit));
        }
        let proto::Preemption { strict, negotiable } = &reply.preemption;
        events.extend(
            strict
                .containers
                .iter()
                .chain(&negotiable.containers)
                .map(|it| Event::Preempted((&it.id).into())),
        );
        let leaving = reply.updated_nodes.into_iter().filter(|it| it.state == DECOMMISSIONING);
        events.extend(leaving.map(|it| Event::Decommissioning(it.node.host)));
        drop(book);
        events.into_iter().for_each(&self.0.tell);
    }
}

/// A ResourceManager that has restarted or taken over wants to be told everything again.
fn is_forgotten(error: &anyhow::Error) -> bool {
    Refusal::class_of(error) == "ApplicationMasterNotRegisteredException"
}
