//! Builds a topology, and runs it.

use std::time::Duration;

use anyhow::Result;
use ardea_instance::encoding::Emit;
use ardea_instance::{Bolt, Record, Sink, Source, Spout, hosting};
use ardea_plan::{Guarantee, Kind, LogicalPlan, Overrides, Packer, Packing, Place, Problems};
use ardea_runtime::{Answer, Description, Foreign, Parent, Programs, Threads, scratch};
use serde::de::DeserializeOwned;

use crate::config::Config;
use crate::graph::Graph;
use crate::handle::{Handle, Inputs};

/// A graph of components, and the program's way into Ardea.
///
/// Under `ardea run`, the program is started once to learn the graph and once more for each
/// instance. So `main` should build the same graph each time, and do little else.
pub struct Topology {
    pub(crate) graph: Graph,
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
        Self {
            graph: Graph::new(LogicalPlan::new(name, Place::caller())),
            config,
            packer: None,
            parent,
        }
    }

    /// Chooses the guarantee. The default is exactly-once.
    pub fn guarantee(&mut self, guarantee: Guarantee) -> &mut Self {
        self.graph.parts().plan.settings.guarantee = guarantee;
        self
    }

    /// Exactly-once: takes a checkpoint this often, which is also how long output waits. The default
    /// is a second.
    pub fn checkpoint_interval(&mut self, interval: Duration) -> &mut Self {
        self.graph.parts().plan.settings.checkpoint_interval = interval;
        self
    }

    /// Exactly-once: gives up a checkpoint that takes longer than this, for the next. The default is
    /// a minute.
    pub fn checkpoint_timeout(&mut self, timeout: Duration) -> &mut Self {
        self.graph.parts().plan.settings.checkpoint_timeout = timeout;
        self
    }

    /// At-least-once: a spout's instance isn't called while it has this many tuples pending. Back
    /// pressure needs no such cap, so the default is a million.
    pub fn max_pending(&mut self, tuples: usize) -> &mut Self {
        self.graph.parts().plan.settings.max_pending = tuples;
        self
    }

    /// At-least-once: fails a tuple whose tree takes longer than this. Lost instances and dropped
    /// tickets fail their tuples at once, so by default there is no timeout.
    pub fn message_timeout(&mut self, timeout: Duration) -> &mut Self {
        self.graph.parts().plan.settings.message_timeout = Some(timeout);
        self
    }

    /// Restarts an instance or a container this many times in a row, where failures less than `window` apart are
    /// in a row. The default is 8, within 5 minutes.
    pub fn retries(&mut self, count: u32, window: Duration) -> &mut Self {
        self.graph.parts().plan.settings.retries = count;
        self.graph.parts().plan.settings.retry_window = window;
        self
    }

    /// Replaces a container or a master that is silent for this long. The default is 30 seconds.
    pub fn heartbeat_timeout(&mut self, timeout: Duration) -> &mut Self {
        self.graph.parts().plan.settings.heartbeat_timeout = timeout;
        self
    }

    /// Says how instances go into containers. As threads, they are all in one.
    pub fn packing(&mut self, packing: Packing) -> &mut Self {
        self.graph.parts().plan.packing = packing;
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
        self.graph.source(name, source, None)
    }

    /// Adds a spout. Each instance calls `build` in its own process.
    #[track_caller]
    pub fn spout<S: Spout + 'static>(
        &mut self,
        name: &str,
        build: impl Fn() -> S + Send + Sync + 'static,
    ) -> Handle<S::Out<'static>> {
        self.graph
            .add(name, Kind::Spout, Vec::new(), move |wiring| hosting::run_spout(&build, wiring))
    }

    /// Adds a bolt. Each instance calls `build` in its own process.
    #[track_caller]
    pub fn bolt<B: Bolt + 'static>(
        &mut self,
        name: &str,
        inputs: impl Inputs<B::In<'static>>,
        build: impl Fn() -> B + Send + Sync + 'static,
    ) -> Handle<B::Out<'static>> {
        self.graph.bolt(name, inputs.merge().parts, build)
    }

    /// Adds a sink. Each instance calls `build` in its own process.
    #[track_caller]
    pub fn sink<S: Sink + 'static>(
        &mut self,
        name: &str,
        inputs: impl Inputs<S::In<'static>>,
        build: impl Fn() -> S + Send + Sync + 'static,
    ) -> Handle<()> {
        self.graph.sink(name, inputs.merge().parts, build)
    }

    /// Adds a bolt or a sink in Python or C++, which emits `T`. Each instance has its own process.
    #[track_caller]
    pub fn foreign<T: Emit>(
        &mut self,
        name: &str,
        inputs: impl Inputs<Record<'static>>,
        class: Foreign,
    ) -> Handle<T> {
        self.graph.foreign(name, inputs.merge().parts, class)
    }

    /// The same for a spout or a source.
    #[track_caller]
    pub fn foreign_source<T: Emit>(&mut self, name: &str, class: Foreign) -> Handle<T> {
        self.graph.foreign(name, Vec::new(), class)
    }

    /// Runs the topology until its inputs end.
    ///
    /// If `ardea` started the program, this does what `ardea` asked and never returns. Otherwise
    /// it runs every instance as a thread, and returns the topology's mistakes or the job's failure.
    pub fn run(mut self) -> Result<()> {
        match self.parent.take() {
            Some(parent) => match parent.overrides() {
                Some(overrides) => {
                    let answer =
                        self.describe(overrides).map(|it| Answer::Plan(Box::new(it.0), it.1));
                    parent.describe(answer)
                }
                None => parent.serve(&self.graph.host()),
            },
            None => self.threads(&Overrides::default())?.run().map(drop),
        }
    }

    pub(crate) fn threads(self, overrides: &Overrides) -> Result<Threads> {
        let purges = self.graph.parts().purges.clone();
        let (scratch, mut overrides) = (scratch()?, overrides.clone());
        overrides.site.scratch = scratch.path().into();
        let (description, foreign) = self.describe(&overrides)?;
        let mut threads = Threads::new(description.plan, (self.graph.host(), foreign), purges)?;
        threads.scratch = Some(scratch);
        Ok(threads)
    }

    fn describe(&self, overrides: &Overrides) -> Result<(Description, Programs), Problems> {
        self.graph.parts().problems.extend(self.config.unused());
        let (plan, foreign) = self.graph.complete_plan(&overrides.site);
        Ok((Description::new(plan, overrides, self.packer.as_deref())?, foreign))
    }
}
