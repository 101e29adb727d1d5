//! The Stream API. It builds ordinary sources and bolts: steps run inside the component before them,
//! until a key or a `repartition` makes items change instance.
//!
#![doc = include_str!("../../docs/streams.md")]

mod combine;
mod join;
mod keyed;
mod steps;

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ardea_instance::encoding::{Emit, Fields};
use ardea_instance::hosting::REST;
use ardea_instance::{Bolt, Context, Feeds, Output, Serde, Sink, Source, Steps, Timestamp, Tuple};
use ardea_plan::{self as plan, Component, EventTime, Grouping, Place};
pub use join::Joining;
pub use keyed::{Keyed, StreamKey, Windowed};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use steps::Out;
use steps::{Apply, Fork, Next, Node, On, Step, Tail};

use crate::graph::Graph;
use crate::handle::{Handle, Wires};
use crate::{File, Inputs, Topology};

/// What can travel between instances, and be kept as state.
pub trait Data: Serialize + DeserializeOwned + 'static {}

impl<T: Serialize + DeserializeOwned + 'static> Data for T {}

/// A function that every instance can be given.
pub trait Shared: Send + Sync + 'static {}

impl<F: Send + Sync + 'static> Shared for F {}

/// A stream of owned values. Clone it to give it several readers.
#[must_use = "a stream does nothing until it reaches a sink"]
pub struct Stream<T> {
    graph: Graph,
    /// Each component that makes some of it, and where in that.
    parts: Vec<(usize, Node<T>)>,
}

impl<T: Clone + 'static> Clone for Stream<T> {
    fn clone(&self) -> Self {
        self.parts.iter().for_each(|it| it.1.readers().clone = Some(T::clone));
        Self { graph: self.graph.clone(), parts: self.parts.clone() }
    }
}

impl<S: Source, U, F: Fn(S::Out<'_>, &mut Out<U>) -> Result<()>> Steps<S> for Apply<F, U> {
    fn push(&mut self, tuple: S::Out<'_>, output: &mut Output) -> Result<()> {
        self.0(tuple, &mut Out { next: &mut *self.1, output })
    }

    fn flush(&mut self, until: Timestamp, output: &mut Output) -> Result<()> {
        self.1.flush(until, output)
    }
}

/// A bolt that only runs steps.
struct Relay<T>(Next<T>);

impl<T: for<'a> Tuple<'a>> Bolt for Relay<T> {
    type In<'a> = T;
    type Out<'a> = ();
    type State = ();

    fn execute(&mut self, item: T, (): &mut (), context: &mut Context<Self>) -> Result<()> {
        self.0.push(item, &mut context.output())
    }

    fn flush(&mut self, until: Timestamp, context: &mut Context<Self>) -> Result<()> {
        self.0.flush(until, &mut context.output())
    }
}

impl Topology {
    /// Starts a stream with a source whose tuples own their fields.
    #[track_caller]
    pub fn stream<T: 'static, S: for<'a> Source<Out<'a> = T>>(
        &mut self,
        name: &str,
        source: S,
    ) -> Stream<T> {
        self.stream_with(name, source, |tuple, out| out.emit(tuple))
    }

    /// Starts a stream with any source, and a first step that may borrow from its tuples.
    #[track_caller]
    pub fn stream_with<T: 'static, S: Source>(
        &mut self,
        name: &str,
        source: S,
        step: impl Fn(S::Out<'_>, &mut Out<T>) -> Result<()> + Shared,
    ) -> Stream<T> {
        let (node, step) = (Node::new(), Arc::new(step));
        let first = node.clone();
        let steps =
            Box::new(move || Box::new(Apply(step.clone(), first.build())) as Box<dyn Steps<S>>);
        let component = self.graph.source::<S, ()>(name, source, Some(steps)).component;
        Stream { graph: self.graph.clone(), parts: vec![(component, node)] }
    }

    /// Starts a stream with the lines of [files](File::lines).
    #[track_caller]
    pub fn lines(&mut self, name: &str, path: impl Into<std::path::PathBuf>) -> Stream<String> {
        self.stream_with(name, File::lines(path), |it, out| out.emit(it.line.to_owned()))
    }

    /// Starts a stream with files of JSON lines. A line that isn't a `T` becomes a dead letter.
    #[track_caller]
    pub fn json_lines<T: Data>(
        &mut self,
        name: &str,
        path: impl Into<std::path::PathBuf>,
    ) -> Stream<T> {
        self.stream(name, File::lines(path).json::<T>()).map(|it| it.0)
    }

    /// Starts a stream with the output of spouts or bolts. Its steps run in a new bolt.
    #[track_caller]
    pub fn stream_from<T: for<'a> Tuple<'a> + 'static>(
        &mut self,
        name: &str,
        inputs: impl Inputs<T>,
    ) -> Stream<T> {
        Stream::begin(&self.graph, name, inputs.merge().parts, Relay)
    }
}

impl<T: 'static> Stream<T> {
    /// Adds a bolt, as wide as its widest input, whose output goes to steps.
    #[track_caller]
    fn begin<B: Bolt + 'static>(
        graph: &Graph,
        name: &str,
        wires: Wires,
        build: impl Fn(Next<T>) -> B + Shared,
    ) -> Self {
        let node = Node::new();
        let (first, plan) = (node.clone(), graph.parts().plan.clone());
        let widths = wires
            .iter()
            .filter_map(|it| plan.find(&it.0.from))
            .map(|it| plan.components[it].parallelism);
        let width = widths.fold(1, usize::max);
        let component =
            graph.bolt(name, wires, move || build(first.build())).parallelism(width).component;
        Self { graph: graph.clone(), parts: vec![(component, node)] }
    }

    /// Ends each part in a stream of its component, with the step that `build` makes for its position.
    #[track_caller]
    fn end<S: Step<T> + 'static>(
        self,
        fields: &[impl AsRef<str>],
        grouping: &Grouping,
        build: impl Fn(usize) -> S + Shared,
    ) -> Wires {
        let (build, place) = (Arc::new(build), Place::caller());
        let wire = |(component, node): (usize, Node<T>)| {
            let (mut component, build) = (self.graph.component(component), build.clone());
            let (position, from) = (component.streams.len(), component.name.clone());
            let stream = if position == 0 {
                plan::DEFAULT_STREAM.to_owned()
            } else {
                (position + 1).to_string()
            };
            component.streams.push(plan::Stream::new(&stream, fields));
            node.attach(move || build(position));
            (
                plan::Input {
                    from,
                    stream,
                    grouping: grouping.clone(),
                    variant: 0,
                    place: place.clone(),
                },
                None,
            )
        };
        self.parts.into_iter().map(wire).collect()
    }

    fn change(self, change: impl Fn(&mut Component)) -> Self {
        self.parts.iter().for_each(|it| change(&mut self.graph.component(it.0)));
        self
    }

    /// Sets the number of instances of the component that makes it. A source has one by default, and
    /// any other as many as its widest input had when it was added.
    pub fn parallelism(self, instances: usize) -> Self {
        self.change(|it| it.parallelism = instances)
    }

    /// As [`Handle::autoscale`], for that component.
    pub fn autoscale(self, bounds: impl Into<plan::Autoscale>) -> Self {
        let bounds = bounds.into();
        self.change(|it| it.scale(bounds))
    }

    /// As [`Handle::resources`], for that component.
    pub fn resources(self, resources: plan::Resources) -> Self {
        self.change(|it| it.resources = resources)
    }

    /// As [`Handle::rate`].
    pub fn rate(self, records: f64) -> Self {
        self.change(|it| it.rate = Some(records))
    }

    /// As [`Handle::time`].
    pub fn time(self, time: EventTime) -> Self {
        self.change(|it| it.time = Some(time.clone()))
    }

    /// As [`Handle::expire_after`].
    pub fn expire_after(self, idle: Duration) -> Self {
        self.change(|it| it.expiry = Some(idle))
    }

    /// As [`Handle::set_aside_on_error`].
    pub fn set_aside_on_error(self) -> Self {
        self.change(|it| it.sets_aside = true)
    }

    /// Gives each item its event time, with an [`EventTime::max_delay`](EventTime#structfield.max_delay) or
    /// `None`. It must come before any key or `repartition`. Late items become dead letters.
    pub fn event_time(
        self,
        time: impl Fn(&T) -> Timestamp + Shared,
        max_delay: impl Into<Option<Duration>>,
    ) -> Self
    where
        T: Serialize,
    {
        let max_delay = max_delay.into();
        let this =
            self.change(|it| it.time.get_or_insert_with(EventTime::given).max_delay = max_delay);
        this.transform(
            move |item, out| {
                if out.output.admit(time(&item), &item) { out.emit(item) } else { Ok(()) }
            },
        )
    }

    /// Emits any number of items for each. Unlike an iterator, those can be cut from the input
    /// with no allocation, and the step can fail or keep metrics.
    pub fn transform<U: 'static>(
        self,
        step: impl Fn(T, &mut Out<U>) -> Result<()> + Shared,
    ) -> Stream<U> {
        let step = Arc::new(step);
        let parts = self.parts.into_iter().map(|(component, node)| {
            let (step, next) = (step.clone(), Node::new());
            let after = next.clone();
            node.attach(move || Apply(step.clone(), after.build()));
            (component, next)
        });
        Stream { parts: parts.collect(), graph: self.graph }
    }

    /// Replaces each item.
    pub fn map<U: 'static>(self, map: impl Fn(T) -> U + Shared) -> Stream<U> {
        self.transform(move |item, out| out.emit(map(item)))
    }

    /// The same, and an item that gives an error becomes a dead letter.
    pub fn try_map<U: 'static, E: std::fmt::Display>(
        self,
        map: impl Fn(&T) -> Result<U, E> + Shared,
    ) -> Stream<U>
    where
        T: Serialize,
    {
        self.transform(move |item, out| match map(&item) {
            Ok(mapped) => out.emit(mapped),
            Err(error) => Ok(()).inspect(|()| out.output.reject(&item, error)),
        })
    }

    /// Replaces each item with any number.
    pub fn flat_map<I: IntoIterator<Item: 'static>>(
        self,
        map: impl Fn(T) -> I + Shared,
    ) -> Stream<I::Item> {
        self.transform(move |item, out| map(item).into_iter().try_for_each(|it| out.emit(it)))
    }

    /// Keeps the items that pass a test.
    pub fn filter(self, keeps: impl Fn(&T) -> bool + Shared) -> Self {
        self.transform(move |item, out| if keeps(&item) { out.emit(item) } else { Ok(()) })
    }

    /// The items of both. Later steps run where each is made.
    pub fn union(mut self, other: Self) -> Self {
        self.parts.extend(other.parts);
        self
    }

    /// The items that pass a test, and the others.
    pub fn split(self, test: impl Fn(&T) -> bool + Shared) -> (Self, Self) {
        let test = Arc::new(test);
        let parts = self.parts.into_iter().map(|(component, node)| {
            let (test, sides) = (test.clone(), [Node::new(), Node::new()]);
            let [yes, no] = sides.clone();
            node.attach(move || Fork(test.clone(), sides.each_ref().map(Node::build)));
            ((component, yes), (component, no))
        });
        let (yes, no) = parts.unzip();
        (Self { graph: self.graph.clone(), parts: yes }, Self { graph: self.graph, parts: no })
    }

    #[track_caller]
    fn serialized(self, grouping: &Grouping) -> Wires
    where
        T: Serialize,
    {
        self.end(&[REST], grouping, |stream| {
            Tail(move |item, output: &mut Output| output.emit(On(stream, Serde(item))))
        })
    }

    /// Deals the items out to a new component with this many instances.
    #[track_caller]
    pub fn repartition(self, name: &str, instances: usize) -> Self
    where
        T: Data,
    {
        let graph = self.graph.clone();
        Stream::<Serde<T>>::begin(&graph, name, self.serialized(&Grouping::Shuffle), Relay)
            .parallelism(instances)
            .map(|it| it.0)
    }

    /// Gives the items, which must be tuples, to a bolt of your own. They are grouped by the fields
    /// in `key`, or shuffled if it has none. Later steps run in a bolt named `NAME-out`.
    #[track_caller]
    pub fn bolt<B, U>(self, name: &str, key: &[&str], build: impl Fn() -> B + Shared) -> Stream<U>
    where
        T: Emit + Fields + Feeds<B::In<'static>>,
        B: Bolt<Out<'static> = U> + 'static,
        U: for<'a> Tuple<'a> + 'static,
    {
        let (graph, key) =
            (self.graph.clone(), Vec::from_iter(key.iter().map(|&it| it.to_owned())));
        let width =
            self.parts.iter().map(|it| graph.component(it.0).parallelism).fold(1, usize::max);
        let grouping = if key.is_empty() { Grouping::Shuffle } else { Grouping::Fields(key) };
        let wires = self.end(T::NAMES, &grouping, |stream| {
            Tail(move |item, output: &mut Output| output.emit(On(stream, item)))
        });
        let bolt = graph.bolt(name, wires, build).parallelism(width);
        Stream::begin(&graph, &format!("{name}-out"), bolt.local_or_shuffle().parts, Relay)
    }

    /// Ends in a sink that takes a [`Record`](crate::Record) or a `Serde<T>`.
    #[track_caller]
    pub fn sink<S: Sink + 'static>(self, name: &str, build: impl Fn() -> S + Shared) -> Handle<()>
    where
        T: Serialize,
        Serde<T>: Feeds<S::In<'static>>,
    {
        self.graph.clone().sink(name, self.serialized(&Grouping::LocalOrShuffle), build)
    }

    /// Groups the items by a key: a number, text, or a Rust tuple of those.
    pub fn key_by<K: StreamKey, F: Fn(&T) -> K + Shared>(self, key: F) -> Keyed<T, K, F> {
        Keyed { stream: self, key: Arc::new(key), window: None, marker: PhantomData }
    }
}
