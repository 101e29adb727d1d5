//! Submitting, watching and killing applications.

use std::time::Duration;

use anyhow::{Result, anyhow};
use prost::Message;

use crate::channel::{Channel, Unreachable, without_trace};
use crate::{ApplicationId, Config, Launch, Outcome, Refusal, Size, proto};

const POLL: Duration = Duration::from_millis(20);

/// What to submit. Its containers outlive a failed ApplicationMaster.
#[derive(Clone, Debug, Default)]
pub struct Application {
    /// Its name in lists.
    pub name: String,
    /// Its type there.
    pub kind: String,
    /// Its queue, if not the one that the cluster chooses.
    pub queue: Option<String>,
    /// The label of the nodes that it runs on.
    pub label: Option<String>,
    /// Its tags.
    pub tags: Vec<String>,
    /// Its ApplicationMaster.
    pub master: Launch,
    /// The container for that.
    pub size: Size,
    /// The application fails when its master has failed this often within this time. The cluster
    /// has a lower limit of its own, by default 2.
    pub attempts: (u32, Duration),
}

/// How far an application has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    /// The ResourceManager is yet to accept it.
    Submitted,
    /// It has no registered master.
    Accepted,
    /// It has.
    Running,
    /// It is over.
    Ended(Outcome),
}

/// What the ResourceManager says of an application.
#[derive(Clone, Debug)]
pub struct Report {
    /// How far it has come.
    pub life: Life,
    /// Its queue.
    pub queue: String,
    /// Why it waits, or why it ended.
    pub diagnostics: String,
}

/// A NodeManager.
#[derive(Clone, Debug)]
pub struct Node {
    /// Its host.
    pub host: String,
    /// Its rack.
    pub rack: String,
    /// It takes containers.
    pub is_running: bool,
}

/// A connection to the active ResourceManager.
pub struct Client {
    channel: Channel,
    folder: String,
    /// How long a call goes on trying to reach one. It starts as 5 seconds.
    pub patience: Duration,
}

impl Client {
    /// It connects at its first call.
    pub fn new(config: &Config) -> Result<Self> {
        let channel =
            Channel::new(config, "ApplicationClient", config.resource_managers("address", 8032)?)?;
        Ok(Self {
            channel,
            folder: config.folder.display().to_string(),
            patience: Duration::from_secs(5),
        })
    }

    fn call<R: Message + Default>(&mut self, method: &str, request: &impl Message) -> Result<R> {
        crate::runtime().block_on(self.channel.call(method, request, self.patience)).map_err(|error| {
            if !error.is::<Unreachable>() {
                return error;
            }
            anyhow!(
                "the ResourceManager is away: {error:#}; check that it runs, and `yarn.resourcemanager.address` in `{}`",
                self.folder
            )
        })
    }

    /// An id to submit under, and the largest container that the cluster grants.
    pub fn new_application(&mut self) -> Result<(ApplicationId, Size)> {
        let proto::NewApplication { id, maximum } = self.call("getNewApplication", &())?;
        Ok((id, Size { megabytes: maximum.megabytes, cores: maximum.cores }))
    }

    /// Submits an application, and returns once it has been accepted or has ended.
    pub fn submit(&mut self, id: ApplicationId, application: &Application) -> Result<Report> {
        let Application { name, kind, queue, label, tags, master, size, attempts } =
            application.clone();
        let submission = proto::Submission {
            id,
            name,
            queue,
            master: master.encode()?,
            attempts: attempts.0,
            size: size.into(),
            kind,
            keeps_containers: true,
            tags,
            failures_count_for: attempts.1.as_millis() as u64,
            label,
        };
        let request = proto::SubmitRequest { submission };
        // A failover can lose a submission, and making it again does no harm.
        loop {
            self.call::<()>("submitApplication", &request)?;
            while let Some(report) = self.report(id)? {
                if report.life != Life::Submitted {
                    return Ok(report);
                }
                std::thread::sleep(POLL);
            }
        }
    }

    /// How an application is doing, unless the ResourceManager doesn't know it.
    pub fn report(&mut self, id: ApplicationId) -> Result<Option<Report>> {
        let proto::ReportReply { report } =
            match self.call("getApplicationReport", &proto::ApplicationRequest { id }) {
                Err(error) if Refusal::class_of(&error) == "ApplicationNotFoundException" => {
                    return Ok(None);
                }
                reply => reply?,
            };
        let life = match (report.state, report.final_status) {
            (..=3, _) => Life::Submitted,
            (4, _) => Life::Accepted,
            (5, _) => Life::Running,
            (6, 1) => Life::Ended(Outcome::Succeeded),
            (6, 3) | (8, _) => Life::Ended(Outcome::Killed),
            _ => Life::Ended(Outcome::Failed),
        };
        Ok(Some(Report {
            life,
            queue: report.queue,
            diagnostics: without_trace(&report.diagnostics),
        }))
    }

    /// Kills an application, if it runs, and returns once it is over.
    pub fn kill(&mut self, id: ApplicationId) -> Result<()> {
        loop {
            match self.call("forceKillApplication", &proto::ApplicationRequest { id }) {
                Ok(proto::IsDone { is_done: false }) => std::thread::sleep(POLL),
                Err(error) if Refusal::class_of(&error) != "ApplicationNotFoundException" => {
                    return Err(error);
                }
                _ => return Ok(()),
            }
        }
    }

    /// The cluster's nodes.
    pub fn nodes(&mut self) -> Result<Vec<Node>> {
        let proto::NodesReply { nodes } = self.call("getClusterNodes", &())?;
        let node = |it: proto::NodeReport| Node {
            host: it.node.host,
            rack: it.rack,
            is_running: it.state == 2,
        };
        Ok(nodes.into_iter().map(node).collect())
    }

    /// The names of the queues that take applications.
    pub fn queues(&mut self) -> Result<Vec<String>> {
        let request =
            proto::QueueRequest { name: "root".to_owned(), with_children: true, recursive: true };
        let proto::QueueReply { queue } = self.call("getQueueInfo", &request)?;
        let (mut open, mut leaves) = (vec![queue], Vec::new());
        while let Some(proto::Queue { name, children }) = open.pop() {
            leaves.extend(children.is_empty().then_some(name));
            open.extend(children);
        }
        leaves.sort();
        Ok(leaves)
    }
}
