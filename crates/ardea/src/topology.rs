//! Builds a topology, and runs it.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ardea_instance::encoding::Emit;
use ardea_instance::hosting::{self, Wiring};
use ardea_instance::{Bolt, Sink, Source, Spout};
use ardea_plan::{
    Component, Guarantee, Kind, LogicalPlan, Overrides, Packer, Packing, Partition, Place, Problem,
    Problems,
};
use ardea_runtime::{Description, Host, Parent, Threads};
use serde::de::DeserializeOwned;

use crate::config::Config;
use crate::handle::{BuildChooser, Handle, Input, Inputs};

type ListPartitions = Box<dyn Fn() -> Result<Vec<Partition>>>;

/// A graph of components, and the program's way into Ardea.
///
/// Under `ardea run`, the program is started once to learn the graph and once more for each
/// instance. So `main` should build the same graph each time, and do little else.
pub struct Topology {
    plan: Rc<RefCell<LogicalPlan>>,
    /// For each component.
    hosts: Vec<Host>,
    sources: Vec<(usize, ListPartitions)>,
    /// By reader and input.
    choosers: Vec<((usize, usize), BuildChooser)>,
    config: Config,
    packer: Option<Box<dyn Packer>>,
    parent: Option<Parent>,
}

impl Topology {
    /// An empty topology.
    #[track_caller]
    pub fn new(name: &str) -> Self {
        let (parent, mut config) = (Parent::find(), Config::default());
        config.given = parent.as_ref().map(|parent| parent.values().clone()).unwrap_or_default();
        let plan = Rc::new(RefCell::new(LogicalPlan::new(name, Place::caller())));
        Self {
            plan,
            hosts: Vec::new(),
            sources: Vec::new(),
            choosers: Vec::new(),
            config,
            packer: None,
            parent,
        }
    }

    /// Chooses the guarantee. Without this it is exactly-once if a bolt has state, and otherwise
    /// at-least-once.
    pub fn guarantee(&mut self, guarantee: Guarantee) -> &mut Self {
        self.plan.borrow_mut().settings.guarantee = Some(guarantee);
        self
    }

    /// At-least-once: a spout's instance isn't called while it has this many tuples pending. Back
    /// pressure needs no such cap, so the default is a million.
    pub fn max_pending(&mut self, tuples: usize) -> &mut Self {
        self.plan.borrow_mut().settings.max_pending = tuples;
        self
    }

    /// At-least-once: fails a tuple whose tree takes longer than this. Lost instances and dropped
    /// tickets fail their tuples at once, so by default there is no timeout.
    pub fn message_timeout(&mut self, timeout: Duration) -> &mut Self {
        self.plan.borrow_mut().settings.message_timeout = Some(timeout);
        self
    }

    /// Restarts an instance or a container this many times in a row, where failures less than `window` apart are
    /// in a row. The default is 8, within 5 minutes.
    pub fn retries(&mut self, count: u32, window: Duration) -> &mut Self {
        let mut plan = self.plan.borrow_mut();
        (plan.settings.retries, plan.settings.retry_window) = (count, window);
        drop(plan);
        self
    }

    /// Replaces a container or a master that is silent for this long. The default is 30 seconds.
    pub fn heartbeat_timeout(&mut self, timeout: Duration) -> &mut Self {
        self.plan.borrow_mut().settings.heartbeat_timeout = timeout;
        self
    }

    /// Says how instances go into containers. As threads, they are all in one.
    pub fn packing(&mut self, packing: Packing) -> &mut Self {
        self.plan.borrow_mut().packing = packing;
        self
    }

    /// Packs with your own rule, in place of [`Packing::strategy`].
    pub fn packer(&mut self, packer: impl Packer + 'static) -> &mut Self {
        self.packer = Some(Box::new(packer));
        self
    }

    /// Gives [`config`](Self::config) a value, unless `--set` gives one of that name.
    pub fn set(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.config.defaults.insert(name.to_owned(), value.to_string());
        self
    }

    /// Reads the values of `--set NAME=VALUE` into a struct, whose fields they name in any letter
    /// case. A name that no such struct has is a mistake.
    #[track_caller]
    pub fn config<T: DeserializeOwned>(&mut self) -> Result<T> {
        let place = Place::caller();
        self.config.read().map_err(|message| {
            let problems = self.config.unused().chain([place.problem(message)]).collect();
            match self.parent.take_if(|parent| parent.overrides().is_some()) {
                Some(parent) => parent.describe(Err(Problems(problems))),
                None => Problems(problems).into(),
            }
        })
    }

    /// Adds a source.
    #[track_caller]
    pub fn source<S: Source>(&mut self, name: &str, source: S) -> Handle<S::Out<'static>> {
        let listed = source.clone();
        let list = move || hosting::describe_partitions(&listed, listed.partitions()?);
        self.sources.push((self.hosts.len(), Box::new(list)));
        self.add(name, Kind::Source, move |wiring| hosting::run_source(source.clone(), wiring))
    }

    /// Adds a spout. Each instance calls `build` in its own process.
    #[track_caller]
    pub fn spout<S: Spout + 'static>(
        &mut self,
        name: &str,
        build: impl Fn() -> S + Send + Sync + 'static,
    ) -> Handle<S::Out<'static>> {
        self.add(name, Kind::Spout, move |wiring| hosting::run_spout(&build, wiring))
    }

    /// Adds a bolt. Each instance calls `build` in its own process.
    #[track_caller]
    pub fn bolt<B: Bolt + 'static>(
        &mut self,
        name: &str,
        inputs: impl Inputs<B::In<'static>>,
        build: impl Fn() -> B + Send + Sync + 'static,
    ) -> Handle<B::Out<'static>> {
        let bolt = self.add(name, Kind::Bolt, move |wiring| hosting::run_bolt(&build, wiring));
        self.connect(bolt.component, inputs.merge(), hosting::has_state::<B>());
        bolt
    }

    /// Adds a sink. Each instance calls `build` in its own process.
    #[track_caller]
    pub fn sink<S: Sink + 'static>(
        &mut self,
        name: &str,
        inputs: impl Inputs<S::In<'static>>,
        build: impl Fn() -> S + Send + Sync + 'static,
    ) -> Handle<()> {
        let sink = self.add(name, Kind::Sink, move |wiring| hosting::run_sink(&build, wiring));
        self.connect(sink.component, inputs.merge(), false);
        sink
    }

    #[track_caller]
    fn add<T: Emit>(
        &mut self,
        name: &str,
        kind: Kind,
        host: impl Fn(Wiring) -> Result<()> + Send + Sync + 'static,
    ) -> Handle<T> {
        let component =
            Component { streams: T::streams(), ..Component::new(name, kind, Place::caller()) };
        self.plan.borrow_mut().components.push(component);
        self.hosts.push(Arc::new(host));
        let component = self.hosts.len() - 1;
        Handle { plan: self.plan.clone(), component, stream: None, tuple: PhantomData }
    }

    fn connect<T>(&mut self, reader: usize, inputs: Input<T>, stateful: bool) {
        let component = &mut self.plan.borrow_mut().components[reader];
        component.stateful = stateful;
        for (position, (input, chooser)) in inputs.parts.into_iter().enumerate() {
            component.inputs.push(input);
            self.choosers.extend(chooser.map(|chooser| ((reader, position), chooser)));
        }
    }

    /// Runs the topology until its inputs end.
    ///
    /// If `ardea` started the program, this does what `ardea` asked and never returns. Otherwise
    /// it runs every instance as a thread, and returns the topology's mistakes or the job's failure.
    pub fn run(mut self) -> Result<()> {
        match self.parent.take() {
            Some(parent) => match parent.overrides() {
                Some(overrides) => {
                    let description =
                        Description::new(self.complete_plan(), overrides, self.packer.as_deref());
                    parent.describe(description)
                }
                None => parent.serve(&self.host()),
            },
            None => self.threads()?.run().map(drop),
        }
    }

    pub(crate) fn threads(self) -> Result<Threads> {
        let description =
            Description::new(self.complete_plan(), &Overrides::default(), self.packer.as_deref())?;
        Threads::new(description.plan, self.host())
    }

    /// The plan with its partitions, and the mistakes that it can't show itself.
    fn complete_plan(&self) -> (LogicalPlan, Vec<Problem>) {
        let (mut plan, mut problems) =
            (self.plan.borrow().clone(), Vec::from_iter(self.config.unused()));
        for (source, list) in &self.sources {
            let source = &mut plan.components[*source];
            match list() {
                Ok(partitions) => source.partitions = partitions,
                Err(error) => problems.push(source.place.problem(format!("{error:#}"))),
            }
        }
        (plan, problems)
    }

    fn host(self) -> Host {
        let (own, hosts, choosers) = (self.plan.borrow().clone(), self.hosts, self.choosers);
        Arc::new(move |mut wiring| {
            let (plan, at) = (&wiring.assignment.plan, wiring.assignment.instance.component);
            let graph = |plan: &LogicalPlan| {
                Vec::from_iter(
                    plan.components.iter().map(|it| (it.name.clone(), it.streams.clone())),
                )
            };
            if graph(plan) != graph(&own) {
                let message = "the program built another graph this time; it must not vary, or be \
                               replaced while it runs";
                return Err(crate::Fatal::error(message));
            }
            let read_here = |(reader, input): (usize, usize)| {
                own.components[reader].inputs[input].from == own.components[at].name
            };
            let choosers = choosers.iter().filter(|(input, _)| read_here(*input));
            wiring.choosers = choosers.map(|(input, build)| (*input, build())).collect();
            hosts[at](wiring)
        })
    }
}
