//! A whole topology in this process: one container, whose instances are threads.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use anyhow::{Result, anyhow};
use ardea_master::{
    Command, Event, Exit, Grant, Identity, Manifest, Master, Outcome, Peer, Record, Request, Status,
};
use ardea_plan::{LogicalPlan, Packing, Problems, Strategy};
use ardea_transport::Counts;

use crate::Programs;
use crate::store::Scratch;
use crate::stream_manager::{self, Input as Order};
use crate::{Host, Input, Launcher, Scheduler, clock, drive};

/// What a job has done.
#[derive(Clone, Debug)]
pub struct Summary {
    /// Each component's name, and the sum of its instances' counts.
    pub components: Vec<(String, Counts)>,
    /// How often an instance was restarted.
    pub restarts: u32,
}

impl From<&Status> for Summary {
    fn from(status: &Status) -> Self {
        Self {
            components: status.components.clone(),
            restarts: status.instances.iter().map(|it| it.restarts).sum(),
        }
    }
}

impl std::ops::Index<&str> for Summary {
    type Output = Counts;

    fn index(&self, component: &str) -> &Counts {
        let found = self.components.iter().find(|(name, _)| name == component);
        &found.unwrap_or_else(|| panic!("there is no component `{component}`")).1
    }
}

/// Stops a job from any thread.
#[derive(Clone)]
pub struct Stopper(Sender<Input>);

impl Stopper {
    /// Stops it at a checkpoint, without finishing it, unless it is already over.
    pub fn stop(&self) {
        let _ = self.0.send(Input::Event(Event::Command(Command::End(Outcome::Stopped))));
    }
}

/// A job that is ready to run as threads.
pub struct Threads {
    master: Master,
    scheduler: InProcess,
    inputs: Receiver<Input>,
    job: String,
    purges: Vec<Purge>,
    /// Has the code of the foreign components.
    pub scratch: Option<tempfile::TempDir>,
}

/// Removes what a source keeps outside for the job of this name.
pub type Purge = Arc<dyn Fn(&str) -> Result<()> + Send + Sync>;

impl Threads {
    /// Takes a valid plan. How it would be packed on a cluster makes no difference here.
    pub fn new(
        mut plan: LogicalPlan,
        (host, foreign): (Host, Programs),
        purges: Vec<Purge>,
    ) -> Result<Self> {
        plan.packing = Packing::default();
        let packing = plan.pack(&Strategy::default(), &[]).map_err(Problems::from)?;
        let job = Manifest::job_name(clock());
        let manifest = Manifest { job: job.clone(), epoch: 1, ..Manifest::default() };
        let master = Master::new(
            |_| (plan.clone(), packing.clone()),
            (1, Record::default(), manifest),
            Vec::new(),
            clock(),
        );
        let store = Arc::new(Scratch::new()?);
        let (sender, inputs) = mpsc::channel();
        Ok(Self {
            master,
            scheduler: InProcess {
                host,
                foreign,
                store,
                master: sender,
                granted: 0,
                container: None,
            },
            inputs,
            job,
            purges,
            scratch: None,
        })
    }

    /// A handle that stops it.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.scheduler.master.clone())
    }

    /// Runs it to its end, and says on stderr what goes wrong on the way.
    pub fn run(mut self) -> Result<Summary> {
        let mut told = 0;
        let (store, master) = (self.scheduler.store.clone(), self.scheduler.master.clone());
        let commit = |manifest: Manifest| {
            store.delete(manifest.garbage());
            let _ = master.send(Input::Event(Event::Committed));
        };
        let status = drive(self.master, &mut self.scheduler, &self.inputs, commit, |_, status| {
            for (number, notice) in status.notices {
                if number > told {
                    eprintln!("{notice}");
                    told = number;
                }
            }
            Ok(())
        })?;
        let _ = std::fs::remove_dir_all(store.0.path());
        let purged = self.purges.iter().try_for_each(|purge| purge(&self.job));
        match &status.outcome {
            Some(Outcome::Failed(cause)) => Err(anyhow!("{cause}")),
            _ => purged.map(|()| Summary::from(&status)),
        }
    }
}

struct InProcess {
    host: Host,
    foreign: Programs,
    store: Arc<Scratch>,
    master: Sender<Input>,
    granted: u32,
    container: Option<(String, Sender<Order>)>,
}

impl Scheduler for InProcess {
    fn request(&mut self, Request { container, size, .. }: Request) {
        self.granted += 1;
        let grant = Grant {
            id: self.granted.to_string(),
            container,
            host: "this process".to_owned(),
            size,
        };
        let _ = self.master.send(Input::Event(Event::Granted(grant)));
    }

    fn cancel(&mut self, _: usize) {}

    fn launch(&mut self, grant: &str, identity: Identity, _: &str) {
        let (orders, inputs) = mpsc::channel();
        self.container = Some((grant.to_owned(), orders.clone()));
        let (grant, master, launcher) = (
            grant.to_owned(),
            self.master.clone(),
            Launcher::threads(self.host.clone(), self.foreign.clone(), self.store.clone()),
        );
        thread::spawn(move || {
            let report = |report| {
                let orders = orders.clone();
                let _ = master.send(Input::Report(
                    report,
                    Box::new(move |it| drop(orders.send(Order::Orders(it)))),
                ));
            };
            let peer = Peer { identity, address: String::new() };
            if let Err(error) =
                stream_manager::serve(peer, launcher, None, (orders.clone(), inputs), &report)
            {
                let _ = master
                    .send(Input::Event(Event::Exited(grant, Exit::Failed(error.to_string()))));
            }
        });
    }

    fn release(&mut self, grant: &str) {
        if let Some((_, orders)) = self.container.take_if(|it| it.0 == grant) {
            let _ = orders.send(Order::Quit);
        }
    }

    fn grants(&mut self) -> Vec<String> {
        self.container.iter().map(|it| it.0.clone()).collect()
    }
}
