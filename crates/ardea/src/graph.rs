//! A topology while it is built: its plan, and the code behind each component.

use std::cell::{RefCell, RefMut};
use std::collections::HashMap;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use ardea_instance::encoding::Emit;
use ardea_instance::hosting::{self, BuildChooser, Wiring};
use ardea_instance::{Bolt, Fatal, Sink, Source, Steps};
use ardea_plan::{Component, DEFAULT_STREAM, Kind, LogicalPlan, Place, Problem, Site, Stream};
use ardea_runtime::{Foreign, Host, Part, Program, Programs, Purge};

use crate::handle::{Handle, Wires};

type ListPartitions = Box<dyn Fn(&mut Component) -> Result<()>>;
type BuildSteps<S> = Box<dyn Fn() -> Box<dyn Steps<S>> + Send + Sync>;

pub struct Parts {
    pub plan: LogicalPlan,
    /// For each component.
    hosts: Vec<Host>,
    sources: Vec<(usize, ListPartitions)>,
    foreign: Vec<(usize, Foreign)>,
    pub purges: Vec<Purge>,
    /// By reader and input.
    choosers: HashMap<(usize, usize), BuildChooser>,
    /// The mistakes that the plan can't show itself.
    pub problems: Vec<Problem>,
}

/// Shared by a topology and all of its handles and streams.
#[derive(Clone)]
pub struct Graph(Rc<RefCell<Parts>>);

impl Graph {
    pub fn new(plan: LogicalPlan) -> Self {
        let (hosts, sources, foreign, purges, choosers, problems) = Default::default();
        Self(Rc::new(RefCell::new(Parts {
            plan,
            hosts,
            sources,
            foreign,
            purges,
            choosers,
            problems,
        })))
    }

    pub fn parts(&self) -> RefMut<'_, Parts> {
        self.0.borrow_mut()
    }

    pub fn component(&self, at: usize) -> RefMut<'_, Component> {
        RefMut::map(self.parts(), |it| &mut it.plan.components[at])
    }

    #[track_caller]
    pub fn add<T: Emit>(
        &self,
        name: &str,
        kind: Kind,
        wires: Wires,
        host: impl Fn(Wiring) -> Result<()> + Send + Sync + 'static,
    ) -> Handle<T> {
        let (mut parts, mut new) = (self.parts(), Component::new(name, kind, Place::caller()));
        let component = parts.hosts.len();
        for (position, (input, chooser)) in wires.into_iter().enumerate() {
            new.inputs.push(input);
            parts.choosers.extend(chooser.map(|chooser| ((component, position), chooser)));
        }
        parts.plan.components.push(Component { streams: T::streams(), ..new });
        parts.hosts.push(Arc::new(host));
        Handle { graph: self.clone(), component, stream: None, tuple: PhantomData }
    }

    #[track_caller]
    pub fn source<S: Source, T: Emit>(
        &self,
        name: &str,
        source: S,
        steps: Option<BuildSteps<S>>,
    ) -> Handle<T> {
        let (listed, purged, component) = (source.clone(), source.clone(), name.to_owned());
        self.parts().purges.push(Arc::new(move |job| purged.purge(job, &component)));
        let is_bare = steps.is_none();
        let run =
            move |wiring| hosting::run_source(&source, steps.as_deref().map(|it| it as _), wiring);
        let handle = self.add(name, Kind::Source, Vec::new(), run);
        if is_bare && T::streams().is_empty() {
            // Its records name their own fields.
            self.component(handle.component)
                .streams
                .push(Stream::new(DEFAULT_STREAM, &[hosting::REST]));
        }
        self.parts()
            .sources
            .push((handle.component, Box::new(move |it| hosting::list_partitions(&listed, it))));
        handle
    }

    #[track_caller]
    pub fn bolt<B: Bolt + 'static>(
        &self,
        name: &str,
        wires: Wires,
        build: impl Fn() -> B + Send + Sync + 'static,
    ) -> Handle<B::Out<'static>> {
        let bolt =
            self.add(name, Kind::Bolt, wires, move |wiring| hosting::run_bolt(&build, wiring));
        let mut component = self.component(bolt.component);
        component.stateful = hosting::has_state::<B>();
        component.new_state = serde_json::to_value(B::State::default()).ok();
        drop(component);
        bolt
    }

    #[track_caller]
    pub fn sink<S: Sink + 'static>(
        &self,
        name: &str,
        wires: Wires,
        build: impl Fn() -> S + Send + Sync + 'static,
    ) -> Handle<()> {
        let sink =
            self.add(name, Kind::Sink, wires, move |wiring| hosting::run_sink(&build, wiring));
        hosting::describe_sink::<S>(&mut self.component(sink.component));
        sink
    }

    #[track_caller]
    pub fn foreign<T: Emit>(&self, name: &str, wires: Wires, class: Foreign) -> Handle<T> {
        let handle =
            self.add(name, Kind::Bolt, wires, |_| bail!("the package has no program for it"));
        self.parts().foreign.push((handle.component, class));
        handle
    }

    /// The plan with its partitions and the mistakes that it can't show itself, and its foreign programs.
    pub fn complete_plan(&self, site: &Site) -> ((LogicalPlan, Vec<Problem>), Programs) {
        let parts = self.parts();
        let (mut plan, mut problems) = (parts.plan.clone(), parts.problems.clone());
        for (source, list) in &parts.sources {
            let source = &mut plan.components[*source];
            problems
                .extend(list(source).err().map(|error| source.place.problem(format!("{error:#}"))));
        }
        let mut programs = Programs::new();
        for (at, class) in &parts.foreign {
            let component = &mut plan.components[*at];
            match class.inspect(site).and_then(|it| fit(it, component)) {
                Ok(program) => drop(programs.insert(component.name.clone(), program)),
                Err(error) => problems.push(component.place.problem(format!("{error:#}"))),
            }
        }
        ((plan, problems), programs)
    }

    pub fn host(&self) -> Host {
        let graph = |plan: &LogicalPlan| {
            Vec::from_iter(plan.components.iter().map(|it| (it.name.clone(), it.streams.clone())))
        };
        let Parts { plan, hosts, choosers, .. } = &*self.parts();
        let (own, hosts, choosers) = (graph(plan), hosts.clone(), choosers.clone());
        Arc::new(move |wiring| {
            if graph(&wiring.assignment.plan) != own {
                let message = "the program built another graph this time; it must not vary, or be \
                               replaced while it runs";
                return Err(Fatal::error(message));
            }
            hosts[wiring.assignment.instance.component](Wiring {
                choosers: choosers.clone(),
                ..wiring
            })
        })
    }
}

/// Checks that a class is what the topology takes it for, and returns its program.
fn fit(part: Part, component: &mut Component) -> Result<Program> {
    part.describe(component);
    ensure!(
        !part.kind.is_spout() || component.inputs.is_empty(),
        "the class brings tuples in, so it takes no input"
    );
    match (&component.streams[..], part.fields) {
        ([], _) => ensure!(
            part.kind == Kind::Sink,
            "the class emits tuples; name their type, as in `foreign::<Word>`"
        ),
        ([_], _) if part.kind == Kind::Sink => {
            bail!("the class is a sink, so its tuples' type is `()`")
        }
        ([Stream { fields: wanted, .. }], fields) => ensure!(
            fields.as_ref().is_none_or(|it| it == wanted),
            "the class emits ({}), and its tuples' type has ({})",
            fields.unwrap_or_default().join(", "),
            wanted.join(", ")
        ),
        _ => bail!("the class has one stream, so its tuples' type must be a struct"),
    }
    Ok(part.program)
}
