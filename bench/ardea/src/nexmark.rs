//! The Nexmark queries with the Stream API, by the same plans as in `Queries.java`.

use std::collections::HashMap;
use std::time::Duration;

use ardea::stream::{Data, Out, Shared};
use ardea::{
    Error, EventTime, Next, Result, Serde, Source, SourceContext, Span, Stdout, Stream, Text,
    Timestamp, Topology, Window,
};
use serde::{Deserialize, Serialize};

use crate::auction::{self, Bid, Event, digest};

const WINDOW: Duration = Duration::from_secs(10);
const SLIDE: Duration = Duration::from_secs(2);
const GAP: i64 = WINDOW.as_millis() as i64;

#[derive(Deserialize)]
struct Config {
    query: String,
    events: u64,
}

/// This many events, in two partitions that take turns at their numbers.
#[derive(Clone)]
struct Events(u64);

impl Source for Events {
    type Out<'a> = Serde<Event>;
    type Partition = u64;
    type Position = u64;

    fn partitions(&self) -> Result<Vec<u64>> {
        Ok(vec![0, 1])
    }

    fn size(&self, first: &u64) -> Option<u64> {
        Some((self.0 + 1 - first) / 2)
    }

    fn read(
        &mut self,
        first: &u64,
        done: &mut u64,
        context: &mut SourceContext<Self>,
    ) -> Result<Next> {
        for number in (first + 2 * *done..self.0).step_by(2).take(256) {
            context.emit_at(
                Timestamp::from_millis(auction::time(number)),
                Serde(auction::event(number)),
            )?;
            *done += 1;
        }
        Ok(if first + 2 * *done < self.0 { Next::More } else { Next::Done })
    }
}

struct Input<'a>(&'a mut Topology, Events);

impl Input<'_> {
    /// Filters and projects in one step.
    fn select<T: 'static>(self, select: impl Fn(Event) -> Option<T> + Shared) -> Stream<T> {
        self.0
            .stream_with("events", self.1, move |it, out| {
                select(it.0).map_or(Ok(()), |it| out.emit(it))
            })
            .time(EventTime::given().max_delay(Duration::ZERO))
            .parallelism(2)
    }

    fn bids<T: 'static>(self, select: impl Fn(Bid) -> Option<T> + Shared) -> Stream<T> {
        self.select(move |event| if let Event::Bid(bid) = event { select(bid) } else { None })
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Answer {
    rows: u64,
    checksum: u64,
}

impl Answer {
    fn merge(&mut self, other: Self) {
        self.rows += other.rows;
        self.checksum = self.checksum.wrapping_add(other.checksum);
    }
}

pub fn build(topology: &mut Topology) -> Result<()> {
    let Config { query, events } = topology.config()?;
    let input = Input(topology, Events(events));
    let hashes = match query.as_str() {
        "generator" => input.select(|_| None),
        "q0" => input.bids(|it| Some(hash(&it))),
        "q1" => input.bids(|it| Some(hash(&Bid { price: it.price * 908 / 1000, ..it }))),
        "q2" => input.bids(|it| (it.auction % 123 == 0).then(|| digest(&[it.auction, it.price]))),
        "q3" => local_items(input),
        "q5" => hot_items(input),
        "q7" => highest_bids(input),
        "q8" => new_sellers(input),
        "q11" => sessions(input),
        _ => return Err(Error::msg(format!("unknown query `{query}`"))),
    };
    let add = |sum: &mut Answer, checksum| sum.merge(Answer { rows: 1, checksum });
    let answer = hashes.key_by(|_| 0u64).aggregate("digest", add, Answer::merge).parallelism(1);
    answer.map(|it| it.1).sink("out", Stdout::default);
    Ok(())
}

fn hash(bid: &Bid) -> u64 {
    digest(&[bid.auction, bid.bidder, bid.price, bid.time as u64, bid.extra.len() as u64])
}

/// Keeps the rows with the highest score. A row is made only if it is kept.
fn keep_top<R>(best: &mut Vec<(u64, R)>, score: u64, row: impl FnOnce() -> R) {
    if best.first().is_none_or(|it| it.0 <= score) {
        best.retain(|it| it.0 == score);
        best.push((score, row()));
    }
}

/// The rows with the highest score in each tumbling window.
fn top<T: 'static, R: Data + Clone>(
    scored: Stream<(u64, T)>,
    length: Duration,
    row: impl Fn(T) -> R + Shared,
) -> Stream<(Span, u64, R)> {
    scored
        .key_by(|_| 0u64)
        .window(Window::tumbling(length))
        .aggregate(
            "top",
            move |best, (score, item)| keep_top(best, score, || row(item)),
            |best, more| more.into_iter().for_each(|(score, row)| keep_top(best, score, || row)),
        )
        .parallelism(1)
        .flat_map(|(_, span, best)| best.into_iter().map(move |(score, row)| (span, score, row)))
}

/// Keeps each seller, and an auction only until its seller comes.
fn local_items(input: Input) -> Stream<u64> {
    /// A name, a city and a state.
    type Seller = [Text; 3];
    #[derive(Serialize, Deserialize)]
    enum Fact {
        Seller(Seller),
        Item(u64),
    }
    let facts = input.select(|event| match event {
        Event::Person(it) if matches!(it.state, "OR" | "ID" | "CA") => {
            Some((it.id, Fact::Seller([it.name, it.city, it.state].map(Text::new))))
        }
        Event::Auction(it) if it.category == 10 => Some((it.seller, Fact::Item(it.id))),
        _ => None,
    });
    let join = |(seller, waiting): &mut (Option<Seller>, Vec<u64>), (_, fact), out: &mut Out<_>| {
        let item = match fact {
            Fact::Seller(it) => {
                *seller = Some(it);
                None
            }
            Fact::Item(id) => Some(id),
        };
        let Some(seller) = seller else {
            waiting.extend(item);
            return Ok(());
        };
        let [name, city, state] = seller.each_ref().map(|it| it.len() as u64);
        let mut items = std::mem::take(waiting).into_iter().chain(item);
        items.try_for_each(|id| out.emit(digest(&[name, city, state, id])))
    };
    facts.key_by(|it| it.0).scan("join", join)
}

/// A map for each group of auctions spares a timer for each auction.
fn hot_items(input: Input) -> Stream<u64> {
    type Counts = HashMap<u64, u64, hashbrown::DefaultHashBuilder>;
    let hottest = input
        .bids(|it| Some(it.auction))
        .key_by(|auction| auction / 1024)
        .window(Window::sliding(WINDOW, SLIDE))
        .aggregate(
            "counts",
            |counts: &mut Counts, auction| *counts.entry(auction).or_default() += 1,
            |counts, more| more.into_iter().for_each(|(id, n)| *counts.entry(id).or_default() += n),
        )
        .flat_map(|(.., counts)| {
            let mut best = Vec::new();
            counts.into_iter().for_each(|(id, bids)| keep_top(&mut best, bids, || id));
            best
        });
    top(hottest, SLIDE, |id| id)
        .map(|(span, bids, id)| digest(&[id, bids, span.end.millis() as u64]))
}

fn highest_bids(input: Input) -> Stream<u64> {
    let bids = input.bids(|it| Some((it.price, (it.auction, it.bidder, it.time, it.extra))));
    top(bids, WINDOW, |it| (it.0, it.1, it.2, Text::new(it.3))).map(
        |(_, price, (auction, bidder, time, extra))| {
            digest(&[auction, bidder, price, time as u64, extra.len() as u64])
        },
    )
}

fn new_sellers(input: Input) -> Stream<u64> {
    // An id, the name if that person joined in the window, and whether they sold in it.
    let facts = input.select(|event| match event {
        Event::Person(it) => Some((it.id, Some(Text::new(it.name)), false)),
        Event::Auction(it) => Some((it.seller, None, true)),
        Event::Bid(_) => None,
    });
    facts
        .key_by(|it| it.0)
        .window(Window::tumbling(WINDOW))
        .reduce("sellers", |one, other| (one.0, one.1.or(other.1), one.2 || other.2))
        .flat_map(|(id, span, (_, name, sells))| {
            name.filter(|_| sells)
                .map(|it| digest(&[id, it.len() as u64, span.start.millis() as u64]))
        })
}

/// A bidder, a number of bids, and the times of the first and the last.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Tally(u64, u64, i64, i64);

impl Tally {
    fn plus(self, other: Self) -> Self {
        Self(self.0, self.1 + other.1, self.2.min(other.2), self.3.max(other.3))
    }
}

/// Bids are tallied by panes first. A tally bears the time of its pane's end, so the session window
/// is a pane wider than the gap, and the tallies' own times decide which belong together.
fn sessions(input: Input) -> Stream<u64> {
    fn add(open: &mut Vec<Tally>, new: Tally) {
        let near = open.extract_if(.., |it| new.2 < it.3 + GAP && it.2 < new.3 + GAP);
        let session = near.fold(new, Tally::plus);
        open.push(session);
    }
    input
        .bids(|it| Some(Tally(it.bidder, 1, it.time, it.time)))
        .key_by(|it| it.0)
        .window(Window::tumbling(SLIDE))
        .reduce("tallies", Tally::plus)
        .key_by(|it| it.0)
        .window(Window::Session(WINDOW + SLIDE))
        .aggregate(
            "sessions",
            |open, (.., tally)| add(open, tally),
            |open, more| more.into_iter().for_each(|it| add(open, it)),
        )
        .flat_map(|(.., sessions)| {
            sessions.into_iter().map(|it| digest(&[it.0, it.1, it.2 as u64, (it.3 + GAP) as u64]))
        })
}
