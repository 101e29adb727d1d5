//! Streams with a key: reductions, over all time or over windows.

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::Result;
use ardea_instance::encoding::{Decoder, EncodeKey, Key};
use ardea_instance::hosting::REST;
use ardea_instance::{Bolt, Context, Output, Record, Timestamp};
use ardea_operators::{Fold, Span, Totals, Window, Windows};
use ardea_plan::{Grouping, Place};
use ardea_transport::key;

use super::combine::Combiner;
use super::steps::{Next, On, Pair, Step, Tail, encode_into};
use super::{Data, Out, Shared, Stream};
use crate::graph::Graph;
use crate::handle::Wires;

/// What a stream can be grouped by: a number, text, or a Rust tuple of those.
pub trait StreamKey: EncodeKey + for<'a> Key<'a> + PartialEq + 'static {}

impl<K: EncodeKey + for<'a> Key<'a> + PartialEq + 'static> StreamKey for K {}

/// A stream whose items are grouped by a key. What follows runs in a new component, and its name is
/// the name of its state.
#[must_use = "a stream does nothing until it reaches a sink"]
pub struct Keyed<T, K, F> {
    pub(super) stream: Stream<T>,
    pub(super) key: Arc<F>,
    pub(super) window: Option<Window>,
    pub(super) marker: PhantomData<K>,
}

/// The same, and by windows of event time.
#[must_use = "a stream does nothing until it reaches a sink"]
pub struct Windowed<T, K, F>(Keyed<T, K, F>);

/// The value that follows a key's fields.
pub(super) fn value_after<K: EncodeKey>(values: &[u8]) -> Result<&[u8]> {
    let mut decoder = Decoder::new(values);
    let len = (0..K::FIELDS).try_fold(0, |len, _| decoder.value().map(|it| len + it.len()))?;
    Ok(&values[len..])
}

/// Merges the partial sums that arrive, and passes each result to the steps after it.
struct Merging<K, A, U, M> {
    merge: Arc<M>,
    result: fn(K, Option<Span>, A) -> Option<U>,
    next: Next<U>,
}

impl<K: StreamKey, A: Data + Default + Clone, U, M: Fn(&mut A, A)> Fold for Merging<K, A, U, M> {
    type In<'a> = Record<'a>;
    type Sum = A;

    fn add(&mut self, sum: &mut A, record: Record) -> Result<()> {
        (self.merge)(sum, rmp_serde::from_slice(value_after::<K>(record.values())?)?);
        Ok(())
    }

    fn merge(&mut self, sum: &mut A, other: &A) -> Result<()> {
        (self.merge)(sum, other.clone());
        Ok(())
    }

    fn emit(&mut self, key: &[u8], span: Option<Span>, sum: A, output: &mut Output) -> Result<()> {
        let result = (self.result)(K::decode_key(&mut Decoder::new(key))?, span, sum);
        result.map_or(Ok(()), |it| self.next.push(it, output))
    }

    fn flush(&mut self, until: Timestamp, output: &mut Output) -> Result<()> {
        self.next.flush(until, output)
    }
}

struct Scan<K, T, S, U, G>(Arc<G>, Next<U>, PhantomData<(K, T, S)>);

impl<K: StreamKey, T: Data, S: Data + Default, U, G: Fn(&mut S, T, &mut Out<U>) -> Result<()>> Bolt
    for Scan<K, T, S, U, G>
{
    type In<'a> = Record<'a>;
    type Out<'a> = ();
    type State = S;

    fn execute(
        &mut self,
        record: Record,
        state: &mut S,
        context: &mut Context<Self>,
    ) -> Result<()> {
        let item = rmp_serde::from_slice(key::field(record.values(), K::FIELDS)?)?;
        self.0(state, item, &mut Out { next: &mut *self.1, output: &mut context.output() })
    }

    fn flush(&mut self, until: Timestamp, context: &mut Context<Self>) -> Result<()> {
        self.1.flush(until, &mut context.output())
    }
}

/// Adds the bolt that runs a fold, over windows if there are any.
#[track_caller]
pub(super) fn fold<U: 'static, F: Fold + 'static>(
    graph: &Graph,
    (name, wires): (&str, Wires),
    window: Option<Window>,
    build: impl Fn(Next<U>) -> F + Shared,
) -> Stream<U> {
    let Some(window) = window else {
        return Stream::begin(graph, name, wires, move |next| Totals::new(build(next)));
    };
    let (place, own) = (Place::caller(), window.clone());
    graph.parts().problems.extend(window.grid().err().map(|it| place.problem(it.to_string())));
    Stream::begin(graph, name, wires, move |next| Windows::new(build(next), &own))
        .change(|it| window.describe(it))
}

impl<T: 'static, K: StreamKey, F: Fn(&T) -> K + Shared> Keyed<T, K, F> {
    #[track_caller]
    fn end<S: Step<T> + 'static>(self, build: impl Fn(usize, Arc<F>) -> S + Shared) -> Wires {
        let key = Vec::from_iter((1..=K::FIELDS).map(|it| format!("key{it}")));
        let fields = [&key[..], &[REST.to_owned()]].concat();
        self.stream
            .end(&fields, &Grouping::Fields(key), move |stream| build(stream, self.key.clone()))
    }

    /// Sends each item's key, and what `value` makes of it.
    #[track_caller]
    pub(super) fn send_each<V: Data>(self, value: impl Fn(T) -> V + Shared) -> Wires {
        let value = Arc::new(value);
        self.end(move |stream, key_of| {
            let (value, mut bytes) = (value.clone(), vec![0; 64]);
            Tail(move |item, output: &mut Output| {
                let key = key_of(&item);
                let len = encode_into(&mut bytes, |it| key.encode_key(it));
                output.emit(On(stream, Pair(&bytes[..len], &value(item))))
            })
        })
    }

    #[track_caller]
    fn combine<A: Data + Default + Clone, U: 'static>(
        mut self,
        name: &str,
        add: impl Fn(&mut A, T) + Shared,
        merge: impl Fn(&mut A, A) + Shared,
        result: fn(K, Option<Span>, A) -> Option<U>,
    ) -> Stream<U> {
        let (graph, window, add, merge) =
            (self.stream.graph.clone(), self.window.take(), Arc::new(add), Arc::new(merge));
        let wires = match window.clone() {
            panes @ (None | Some(Window::Time { .. })) => self.end(move |stream, key| {
                Combiner::new(
                    stream,
                    key,
                    add.clone(),
                    panes.as_ref().and_then(|it| it.grid().ok()),
                )
            }),
            Some(_) => self.send_each(move |item| {
                let mut sum = A::default();
                add(&mut sum, item);
                sum
            }),
        };
        fold(&graph, (name, wires), window, move |next| Merging {
            merge: merge.clone(),
            result,
            next,
        })
    }

    #[track_caller]
    fn reduce_to<U: 'static>(
        self,
        name: &str,
        reduce: impl Fn(T, T) -> T + Shared,
        result: fn(K, Option<Span>, Option<T>) -> Option<U>,
    ) -> Stream<U>
    where
        T: Data + Clone,
    {
        let add = Arc::new(move |sum: &mut Option<T>, item| {
            *sum = Some(match sum.take() {
                Some(sum) => reduce(sum, item),
                None => item,
            });
        });
        let merge = add.clone();
        self.combine(
            name,
            move |sum, item| add(sum, item),
            move |sum, other| other.into_iter().for_each(|it| merge(sum, it)),
            result,
        )
    }

    /// Sums up each key's items. `add` takes in an item where it is made, and `merge` puts two sums
    /// together. The order and the grouping of their calls must make no difference.
    ///
    /// Each key comes out once at the end of a bounded input. On any other, the keys that have
    /// changed come out at each checkpoint.
    #[track_caller]
    pub fn aggregate<A: Data + Default + Clone>(
        self,
        name: &str,
        add: impl Fn(&mut A, T) + Shared,
        merge: impl Fn(&mut A, A) + Shared,
    ) -> Stream<(K, A)> {
        self.combine(name, add, merge, |key, _, sum| Some((key, sum)))
    }

    /// As [`aggregate`](Self::aggregate), where a sum is an item.
    #[track_caller]
    pub fn reduce(self, name: &str, reduce: impl Fn(T, T) -> T + Shared) -> Stream<(K, T)>
    where
        T: Data + Clone,
    {
        self.reduce_to(name, reduce, |key, _, sum| Some((key, sum?)))
    }

    /// As [`aggregate`](Self::aggregate), for the number of items.
    #[track_caller]
    pub fn count(self, name: &str) -> Stream<(K, u64)> {
        self.aggregate(name, |count, _| *count += 1, |count, more| *count += more)
    }

    /// Calls a step for each item, in the order of their arrival, with a state of its key's.
    #[track_caller]
    pub fn scan<S: Data + Default, U: 'static>(
        self,
        name: &str,
        step: impl Fn(&mut S, T, &mut Out<U>) -> Result<()> + Shared,
    ) -> Stream<U>
    where
        T: Data,
    {
        let (graph, step) = (self.stream.graph.clone(), Arc::new(step));
        let build = move |next| Scan::<K, T, S, U, _>(step.clone(), next, PhantomData);
        let caveat = "sees items in the order of their arrival, which can differ after a failure";
        Stream::begin(&graph, name, self.send_each(|item| item), build)
            .change(|it| it.caveat = Some(caveat.to_owned()))
    }

    /// Has a reduction cover each key's last `size` items, and come out after each `every`.
    pub fn count_window(self, size: u32, every: u32) -> Self {
        Self { window: Some(Window::Count { size, every }), ..self }
    }

    /// Has a reduction cover windows of event time.
    #[track_caller]
    pub fn window(self, window: Window) -> Windowed<T, K, F> {
        let mistake = Place::caller().problem("a count window has no span; use `count_window`");
        self.stream.graph.parts().problems.extend((!window.needs_time()).then_some(mistake));
        Windowed(Self { window: Some(window), ..self })
    }
}

impl<T: 'static, K: StreamKey, F: Fn(&T) -> K + Shared> Windowed<T, K, F> {
    /// As [`Keyed::aggregate`]. Each window comes out once, when the watermark has passed its end.
    #[track_caller]
    pub fn aggregate<A: Data + Default + Clone>(
        self,
        name: &str,
        add: impl Fn(&mut A, T) + Shared,
        merge: impl Fn(&mut A, A) + Shared,
    ) -> Stream<(K, Span, A)> {
        self.0.combine(name, add, merge, |key, span, sum| Some((key, span?, sum)))
    }

    /// As [`aggregate`](Self::aggregate), where a sum is an item.
    #[track_caller]
    pub fn reduce(self, name: &str, reduce: impl Fn(T, T) -> T + Shared) -> Stream<(K, Span, T)>
    where
        T: Data + Clone,
    {
        self.0.reduce_to(name, reduce, |key, span, sum| Some((key, span?, sum?)))
    }

    /// As [`aggregate`](Self::aggregate), for the number of items.
    #[track_caller]
    pub fn count(self, name: &str) -> Stream<(K, Span, u64)> {
        self.aggregate(name, |count, _| *count += 1, |count, more| *count += more)
    }
}
