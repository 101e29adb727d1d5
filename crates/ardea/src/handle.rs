//! Wiring: a component's output, and the ways in which another can read it.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use ardea_instance::hosting::{BuildChooser, Chooser};
use ardea_instance::{Feeds, Grouping, Variant};
use ardea_plan::{self as plan, DEFAULT_STREAM, EventTime, Place};

use crate::graph::Graph;

/// Inputs, each with its custom grouping if it has one.
pub(crate) type Wires = Vec<(plan::Input, Option<BuildChooser>)>;

/// A component that emits `T`.
pub struct Handle<T> {
    pub(crate) graph: Graph,
    pub(crate) component: usize,
    /// One of its streams, or else all of them.
    pub(crate) stream: Option<&'static str>,
    pub(crate) tuple: PhantomData<T>,
}

impl<T> Handle<T> {
    /// Sets the number of its instances. It has one by default.
    pub fn parallelism(self, instances: usize) -> Self {
        self.graph.component(self.component).parallelism = instances;
        self
    }

    /// Has the master set that number within bounds such as `1..=8`, from how busy they are.
    pub fn autoscale(self, bounds: impl Into<plan::Autoscale>) -> Self {
        self.graph.component(self.component).scale(bounds.into());
        self
    }

    /// Says what each of its instances needs.
    pub fn resources(self, resources: plan::Resources) -> Self {
        self.graph.component(self.component).resources = resources;
        self
    }

    /// Says how much it emits, compared with the others, for [`Strategy::Traffic`](crate::Strategy).
    /// The default is 1.
    pub fn traffic(self, weight: u64) -> Self {
        self.graph.component(self.component).traffic = weight;
        self
    }

    /// Has a bolt's [`tick`](crate::Bolt::tick) called this often.
    pub fn tick(self, period: Duration) -> Self {
        self.graph.component(self.component).tick = Some(period);
        self
    }

    /// Gives a source's tuples event time.
    pub fn time(self, time: EventTime) -> Self {
        self.graph.component(self.component).time = Some(time);
        self
    }

    /// Has a source read at most this many records a second, in all.
    pub fn rate(self, records: f64) -> Self {
        self.graph.component(self.component).rate = Some(records);
        self
    }

    /// Has a bolt forget a state that has had no tuple for this long: in event time if its input has
    /// that, and otherwise by the clock.
    pub fn expire_after(self, idle: Duration) -> Self {
        self.graph.component(self.component).expiry = Some(idle);
        self
    }

    /// Has a tuple that makes this component fail become a dead letter, where it would otherwise
    /// fail the job.
    pub fn set_aside_on_error(self) -> Self {
        self.graph.component(self.component).sets_aside = true;
        self
    }

    /// One stream of a component that emits an enum.
    pub fn stream<U>(&self, variant: Variant<T, U>) -> Handle<U> {
        let (graph, component) = (self.graph.clone(), self.component);
        Handle { graph, component, stream: Some(variant.name), tuple: PhantomData }
    }

    /// Each of the reader's instances in turn.
    #[track_caller]
    pub fn shuffle(&self) -> Input<T> {
        self.input(plan::Grouping::Shuffle, None)
    }

    /// Each of the reader's instances in the sender's container in turn, or any if there is none.
    #[track_caller]
    pub fn local_or_shuffle(&self) -> Input<T> {
        self.input(plan::Grouping::LocalOrShuffle, None)
    }

    /// One of the reader's instances for each of the sender's, so that tuples keep their order.
    #[track_caller]
    pub fn in_order(&self) -> Input<T> {
        self.input(plan::Grouping::InOrder, None)
    }

    /// The same instance for equal values of these fields. The reader's state is then per key.
    #[track_caller]
    pub fn fields(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Input<T> {
        self.input(plan::Grouping::Fields(names.into_iter().map(Into::into).collect()), None)
    }

    /// The less used of two instances for equal values of these fields, which spreads a hot key.
    #[track_caller]
    pub fn partial_key(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Input<T> {
        self.input(plan::Grouping::PartialKey(names.into_iter().map(Into::into).collect()), None)
    }

    /// Every instance.
    #[track_caller]
    pub fn all(&self) -> Input<T> {
        self.input(plan::Grouping::All, None)
    }

    /// The first instance.
    #[track_caller]
    pub fn global(&self) -> Input<T> {
        self.input(plan::Grouping::Global, None)
    }

    /// The instance that the sender names in `emit_direct`.
    #[track_caller]
    pub fn direct(&self) -> Input<T> {
        self.input(plan::Grouping::Direct, None)
    }

    /// The instances that your own grouping chooses.
    #[track_caller]
    pub fn custom<G: Grouping>(&self, build: impl Fn() -> G + Send + Sync + 'static) -> Input<T>
    where
        T: Feeds<G::In<'static>>,
    {
        self.input(plan::Grouping::Custom, Some(Arc::new(move || Chooser::new(build()))))
    }

    #[track_caller]
    fn input(&self, grouping: plan::Grouping, chooser: Option<BuildChooser>) -> Input<T> {
        let (component, place) = (self.graph.component(self.component), Place::caller());
        let streams = match self.stream {
            None if !component.streams.is_empty() => {
                component.streams.iter().map(|stream| stream.name.as_str()).collect()
            }
            one => vec![one.unwrap_or(DEFAULT_STREAM)],
        };
        let part = |(variant, stream): (usize, &str)| {
            let (from, stream) = (component.name.clone(), stream.to_owned());
            let (grouping, place) = (grouping.clone(), place.clone());
            (plan::Input { from, stream, grouping, variant, place }, chooser.clone())
        };
        Input { parts: streams.into_iter().enumerate().map(part).collect(), tuple: PhantomData }
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        Self { graph: self.graph.clone(), ..*self }
    }
}

/// A stream of `T` with its grouping, ready to be given to a bolt or a sink.
#[must_use = "give it to `Topology::bolt` or `Topology::sink`"]
pub struct Input<T> {
    pub(crate) parts: Wires,
    tuple: PhantomData<T>,
}

impl<T> Input<T> {
    /// Has its tuples arrive as one variant of the reader's enum.
    pub fn to<E>(mut self, variant: Variant<E, T>) -> Input<E> {
        self.parts.iter_mut().for_each(|(input, _)| input.variant = variant.position);
        Input { parts: self.parts, tuple: PhantomData }
    }
}

/// What a component that takes `In` can read: one [`Input`], or a tuple, array or vector of them.
pub trait Inputs<In> {
    /// Makes them one.
    fn merge(self) -> Input<In>;
}

impl<In, T: Feeds<In>> Inputs<In> for Input<T> {
    fn merge(self) -> Input<In> {
        Input { parts: self.parts, tuple: PhantomData }
    }
}

impl<In, I: Inputs<In>> Inputs<In> for Vec<I> {
    fn merge(self) -> Input<In> {
        let parts = self.into_iter().flat_map(|input| input.merge().parts).collect();
        Input { parts, tuple: PhantomData }
    }
}

impl<In, I: Inputs<In>, const N: usize> Inputs<In> for [I; N] {
    fn merge(self) -> Input<In> {
        Vec::from(self).merge()
    }
}

macro_rules! tuples {
    ($(($($type:ident $position:tt),*))*) => {$(
        impl<In, $($type: Inputs<In>),*> Inputs<In> for ($($type,)*) {
            fn merge(self) -> Input<In> {
                let parts = [$(self.$position.merge().parts),*].into_iter().flatten().collect();
                Input { parts, tuple: PhantomData }
            }
        }
    )*};
}
tuples!((A 0, B 1)(A 0, B 1, C 2)(A 0, B 1, C 2, D 3));
