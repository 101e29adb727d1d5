//! Joins of two streams with one key.

use std::marker::PhantomData;
use std::time::Duration;

use anyhow::Result;
use ardea_instance::{Output, Timestamp};
use ardea_operators::{Cross, Interval, Lookup, Pairs, Window};

use super::keyed::{fold, value_after};
use super::steps::Next;
use super::{Data, Keyed, Shared, Stream, StreamKey};
use crate::graph::Graph;
use crate::handle::Wires;

/// Two streams to join. Its methods choose which items come out with no partner, as in SQL. Such an
/// item comes out only once the watermark says that no partner can come.
#[must_use = "choose `inner`, `left`, `right` or `outer`"]
pub struct Joining<K, L, R> {
    graph: Graph,
    wires: Wires,
    rule: Rule,
    types: PhantomData<(K, L, R)>,
}

enum Rule {
    Within(Duration),
    Window(Window),
    Table,
}

struct Typed<K, L, R, U> {
    outer: [bool; 2],
    result: fn(Option<L>, Option<R>) -> Option<U>,
    next: Next<U>,
    key: PhantomData<K>,
}

impl<K: StreamKey, L: Data, R: Data, U> Pairs for Typed<K, L, R, U> {
    fn row<'a>(&self, _: usize, values: &'a [u8]) -> Result<&'a [u8]> {
        value_after::<K>(values)
    }

    fn outer(&self) -> [bool; 2] {
        self.outer
    }

    fn emit(&mut self, [left, right]: [Option<&[u8]>; 2], output: &mut Output) -> Result<()> {
        let (left, right) = (left.map(rmp_serde::from_slice), right.map(rmp_serde::from_slice));
        (self.result)(left.transpose()?, right.transpose()?)
            .map_or(Ok(()), |it| self.next.push(it, output))
    }

    fn flush(&mut self, until: Timestamp, output: &mut Output) -> Result<()> {
        self.next.flush(until, output)
    }
}

impl<L: Data, K: StreamKey, F: Fn(&L) -> K + Shared> Keyed<L, K, F> {
    #[track_caller]
    fn joining<R>(self, mut right: Wires, rule: Rule) -> Joining<K, L, R> {
        right.iter_mut().for_each(|it| it.0.variant = 1);
        let graph = self.stream.graph.clone();
        Joining {
            graph,
            wires: [self.send_each(|item| item), right].concat(),
            rule,
            types: PhantomData,
        }
    }

    /// Pairs the items whose event times are at most this far apart.
    #[track_caller]
    pub fn join_within<R: Data>(
        self,
        other: Keyed<R, K, impl Fn(&R) -> K + Shared>,
        within: Duration,
    ) -> Joining<K, L, R> {
        self.joining(other.send_each(|item| item), Rule::Within(within))
    }

    /// Pairs the items that are in one window.
    #[track_caller]
    pub fn join_window<R: Data>(
        self,
        other: Keyed<R, K, impl Fn(&R) -> K + Shared>,
        window: Window,
    ) -> Joining<K, L, R> {
        self.joining(other.send_each(|item| item), Rule::Window(window))
    }

    /// Pairs each item with the row that its key had in a table, at the item's event time. The table
    /// is a stream of keys, each with its new row or with `None` to delete it. If it has no event
    /// time and an end, all of it comes first. It takes `inner` and `left`.
    #[track_caller]
    pub fn join_table<R: Data>(self, table: Stream<(K, Option<R>)>) -> Joining<K, L, R>
    where
        K: Clone,
    {
        self.joining(table.key_by(|it| it.0.clone()).send_each(|it| it.1), Rule::Table)
    }
}

impl<K: StreamKey, L: Data, R: Data> Joining<K, L, R> {
    #[track_caller]
    fn build<U: 'static>(
        self,
        name: &str,
        outer: [bool; 2],
        result: fn(Option<L>, Option<R>) -> Option<U>,
    ) -> Stream<U> {
        let (Self { graph, wires, .. }, pairs) =
            (&self, move |next| Typed { outer, result, next, key: PhantomData::<K> });
        let (stream, rule, needs_time) = match self.rule {
            Rule::Window(ref window) => {
                let stream =
                    fold(graph, (name, wires.clone()), Some(window.clone()), move |next| {
                        Cross(pairs(next))
                    });
                (
                    stream,
                    "by window".to_owned(),
                    if window.needs_time() { vec![0, 1] } else { Vec::new() },
                )
            }
            Rule::Within(within) => {
                let stream = Stream::begin(graph, name, wires.clone(), move |next| {
                    Interval(pairs(next), within)
                });
                (stream, format!("within {within:?}"), vec![0, 1])
            }
            Rule::Table => {
                let mistake = ardea_plan::Place::caller()
                    .problem("a table's rows can't come out alone; use `inner` or `left`");
                graph.parts().problems.extend(outer[1].then_some(mistake));
                (
                    Stream::begin(graph, name, wires.clone(), move |next| Lookup(pairs(next))),
                    "to a table".to_owned(),
                    vec![0],
                )
            }
        };
        let kind =
            ["inner", "left", "right", "outer"][usize::from(outer[0]) + 2 * usize::from(outer[1])];
        stream.change(|it| {
            it.definition.insert("join".to_owned(), format!("{kind} {rule}"));
            it.needs_time.clone_from(&needs_time);
        })
    }

    /// Only pairs.
    #[track_caller]
    pub fn inner(self, name: &str) -> Stream<(L, R)> {
        self.build(name, [false, false], Option::zip)
    }

    /// Pairs, and left items with no partner.
    #[track_caller]
    pub fn left(self, name: &str) -> Stream<(L, Option<R>)> {
        self.build(name, [true, false], |left, right| Some((left?, right)))
    }

    /// Pairs, and right items with no partner.
    #[track_caller]
    pub fn right(self, name: &str) -> Stream<(Option<L>, R)> {
        self.build(name, [false, true], |left, right| Some((left, right?)))
    }

    /// Pairs, and all items with no partner.
    #[track_caller]
    pub fn outer(self, name: &str) -> Stream<(Option<L>, Option<R>)> {
        self.build(name, [true, true], |left, right| Some((left, right)))
    }
}
