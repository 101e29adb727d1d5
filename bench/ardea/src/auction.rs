//! Nexmark's events, and the right answer to each query. `Auctions.java` makes the same events.
//!
//! A query's answer is its number of rows and the wrapping sum of their [`digest`]s. A text counts
//! as its length. Windows are aligned to the epoch, their ends are exclusive, and all of them
//! close when the input ends.
//!
//! | Query | A row for each | Fields, in order |
//! |---|---|---|
//! | q0 | bid | auction, bidder, price, time, extra |
//! | q1 | bid | auction, bidder, price * 908 / 1000, time, extra |
//! | q2 | bid with auction % 123 == 0 | auction, price |
//! | q3 | auction of category 10 whose seller is in OR, ID or CA | name, city, state, auction's id |
//! | q5 | auction with most bids, ties too, in 10 s every 2 s | auction, bids, window's end |
//! | q7 | highest bid, ties too, in a tumbling 10 s | auction, bidder, price, time, extra |
//! | q8 | person who joined and opened an auction in one tumbling 10 s | id, name, window's start |
//! | q11 | bidder's session, of bids under 10 s apart | bidder, bids, first time, last time + 10 s |

use std::collections::{HashMap, HashSet, VecDeque};

use serde::Serialize;

/// The start of 2020.
const START: i64 = 1_577_836_800_000;
const EVENTS_PER_MILLISECOND: u64 = 100;
const FIRST_ID: u64 = 1000;
const CITIES: [&str; 8] =
    ["Phoenix", "Los Angeles", "San Francisco", "Boise", "Portland", "Bend", "Seattle", "Cheyenne"];
const STATES: [&str; 6] = ["AZ", "CA", "ID", "OR", "WA", "WY"];
const CHANNELS: [&str; 4] = ["Google", "Facebook", "Baidu", "Apple"];
const POWERS: [u64; 6] = [1, 10, 100, 1000, 10_000, 100_000];

const LETTERS: [u8; 1024] = {
    let (mut letters, mut at) = ([0; 1024], 0);
    while at < letters.len() {
        letters[at] = b'a' + ((mix(at as u64) >> 32) % 26) as u8;
        at += 1;
    }
    letters
};
const POOL: &str = match str::from_utf8(&LETTERS) {
    Ok(pool) => pool,
    Err(_) => unreachable!(),
};

#[derive(Serialize)]
pub enum Event {
    Person(Person),
    Auction(Auction),
    Bid(Bid),
}

/// About 200 bytes.
#[derive(Serialize)]
pub struct Person {
    pub id: u64,
    pub name: &'static str,
    pub email: &'static str,
    pub credit_card: &'static str,
    pub city: &'static str,
    pub state: &'static str,
    pub time: i64,
    pub extra: &'static str,
}

/// About 500 bytes.
#[derive(Serialize)]
pub struct Auction {
    pub id: u64,
    pub item_name: &'static str,
    pub description: &'static str,
    pub initial_bid: u64,
    pub reserve: u64,
    pub time: i64,
    pub expires: i64,
    pub seller: u64,
    pub category: u64,
    pub extra: &'static str,
}

/// About 100 bytes.
#[derive(Serialize)]
pub struct Bid {
    pub auction: u64,
    pub bidder: u64,
    pub price: u64,
    pub channel: &'static str,
    pub url: &'static str,
    pub time: i64,
    pub extra: &'static str,
}

/// SplitMix64's finaliser.
const fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

struct Random(u64);

impl Random {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        ((self.0 >> 32) * bound) >> 32
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    fn text(&mut self, shortest: u64, longest: u64) -> &'static str {
        let start = self.below(512) as usize;
        &POOL[start..start + (shortest + self.below(longest - shortest + 1)) as usize]
    }

    /// From 100 to 100 million cents, as often in each power of ten.
    fn price(&mut self) -> u64 {
        let least = 100 * self.pick(&POWERS);
        least + self.below(9 * least)
    }

    /// One time in `odds`, any of the `active` newest ids or the next 10. Otherwise the hot one.
    fn id(&mut self, newest: u64, active: u64, odds: u64, hot_offset: u64) -> u64 {
        if self.below(odds) > 0 {
            return FIRST_ID + newest / 100 * 100 + hot_offset;
        }
        let active = active.min(newest + 1);
        FIRST_ID + newest + 1 - active + self.below(active + 10)
    }
}

/// An event's time in milliseconds.
pub fn time(number: u64) -> i64 {
    START + (number / EVENTS_PER_MILLISECOND) as i64
}

/// Each 50 events are a person, 3 auctions and 46 bids.
#[inline(always)]
pub fn event(number: u64) -> Event {
    let (round, time, mut random) = (number / 50, time(number), Random(mix(number)));
    match number % 50 {
        0 => Event::Person(Person {
            id: FIRST_ID + round,
            name: random.text(8, 16),
            email: random.text(14, 22),
            credit_card: random.text(19, 19),
            city: random.pick(&CITIES),
            state: random.pick(&STATES),
            time,
            extra: random.text(100, 150),
        }),
        place @ 1..=3 => {
            let initial_bid = random.price();
            Event::Auction(Auction {
                id: FIRST_ID + round * 3 + place - 1,
                item_name: random.text(4, 20),
                description: random.text(20, 100),
                initial_bid,
                reserve: initial_bid + random.price(),
                time,
                expires: time + 1 + random.below(33) as i64,
                seller: random.id(round, 1000, 4, 0),
                category: 10 + random.below(5),
                extra: random.text(300, 444),
            })
        }
        _ => Event::Bid(Bid {
            auction: random.id(round * 3 + 2, 100, 2, 0),
            bidder: random.id(round, 1000, 4, 1),
            price: random.price(),
            channel: random.pick(&CHANNELS),
            url: random.text(30, 44),
            time,
            extra: random.text(20, 30),
        }),
    }
}

/// A row's hash.
pub fn digest(fields: &[u64]) -> u64 {
    mix(fields.iter().fold(0, |hash, field| (hash ^ field).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
}

/// A query's rows and checksum over the first `events` events. Panics at an unknown query.
pub fn expected(query: &str, events: u64) -> (u64, u64) {
    const WINDOW: i64 = 10_000;
    const SLIDE: i64 = 2000;
    let (mut rows, mut checksum) = (0, 0u64);
    let mut row = |fields: &[u64]| {
        rows += 1;
        checksum = checksum.wrapping_add(digest(fields));
    };
    let size = |text: &str| text.len() as u64;
    let whole = |it: Bid| [it.auction, it.bidder, it.price, it.time as u64, size(it.extra)];
    let bid = |number| if let Event::Bid(bid) = event(number) { Some(bid) } else { None };
    // The start and the event numbers of each period of a length, and of five empty ones after.
    let periods = |length: i64| {
        let each = length as u64 * EVENTS_PER_MILLISECOND;
        let firsts = (0..events + 5 * each).step_by(each as usize);
        firsts.map(move |first| (time(first), first..events.min(first + each)))
    };
    let bids = (0..events).filter_map(bid);
    match query {
        "q0" => bids.for_each(|it| row(&whole(it))),
        "q1" => bids.for_each(|it| row(&whole(Bid { price: it.price * 908 / 1000, ..it }))),
        "q2" => bids.filter(|it| it.auction % 123 == 0).for_each(|it| row(&[it.auction, it.price])),
        "q3" => {
            for number in 0..events {
                if let Event::Auction(Auction { id, seller, category: 10, .. }) = event(number)
                    && (seller - FIRST_ID) * 50 < events
                    && let Event::Person(it) = event((seller - FIRST_ID) * 50)
                    && ["OR", "ID", "CA"].contains(&it.state)
                {
                    row(&[size(it.name), size(it.city), size(it.state), id]);
                }
            }
        }
        "q5" => {
            let mut panes = VecDeque::from(vec![HashMap::new(); (WINDOW / SLIDE) as usize]);
            for (start, numbers) in periods(SLIDE) {
                let (mut pane, mut counts) = (HashMap::new(), HashMap::<u64, u64>::new());
                numbers.filter_map(bid).for_each(|it| *pane.entry(it.auction).or_insert(0) += 1);
                panes.pop_front();
                panes.push_back(pane);
                panes.iter().flatten().for_each(|(id, n)| *counts.entry(*id).or_default() += n);
                let most = counts.values().max();
                let hottest = counts.iter().filter(|it| Some(it.1) == most);
                hottest.for_each(|(id, count)| row(&[*id, *count, (start + SLIDE) as u64]));
            }
        }
        "q7" => {
            for (_, numbers) in periods(WINDOW) {
                let bids = Vec::from_iter(numbers.filter_map(bid).map(whole));
                let highest = bids.iter().map(|it| it[2]).max();
                bids.iter().filter(|it| Some(it[2]) == highest).for_each(|it| row(it));
            }
        }
        "q8" => {
            for (start, numbers) in periods(WINDOW) {
                let (mut persons, mut sellers) = (Vec::new(), HashSet::new());
                numbers.for_each(|number| match event(number) {
                    Event::Person(person) => persons.push(person),
                    Event::Auction(auction) => _ = sellers.insert(auction.seller),
                    Event::Bid(_) => {}
                });
                persons.retain(|it| sellers.contains(&it.id));
                persons.iter().for_each(|it| row(&[it.id, size(it.name), start as u64]));
            }
        }
        "q11" => {
            let mut open = HashMap::<u64, [u64; 4]>::new();
            for (start, numbers) in periods(WINDOW) {
                open.extract_if(|_, it| it[3] <= start as u64).for_each(|it| row(&it.1));
                for Bid { bidder, time, .. } in numbers.filter_map(bid) {
                    let new = [bidder, 0, time as u64, (time + WINDOW) as u64];
                    let session = open.entry(bidder).or_insert(new);
                    if session[3] <= time as u64 {
                        row(&std::mem::replace(session, new));
                    }
                    (session[1], session[3]) = (session[1] + 1, new[3]);
                }
            }
        }
        _ => panic!("there is no query `{query}`"),
    }
    (rows, checksum)
}
