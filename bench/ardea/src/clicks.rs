//! Parses JSON, filters, and sums over windows: from Kafka to Kafka, or from a file to a folder.

use std::time::Duration;

use ardea::connectors::kafka::{Brokers, Reader, Writer};
use ardea::{Parts, Result, Text, Timestamp, Topology, Window};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct Config {
    brokers: Option<String>,
    input: String,
    output: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Click {
    ts: i64,
    page: Text,
    amount: i64,
}

#[derive(Serialize)]
struct Row {
    page: Text,
    window_start: Timestamp,
    clicks: u64,
    revenue: i64,
}

pub fn build(topology: &mut Topology) -> Result<()> {
    let Config { brokers, input, output } = topology.config()?;
    let brokers = brokers.as_deref().map(Brokers::new);
    let clicks = match brokers.clone() {
        Some(brokers) => topology
            .stream("clicks", Reader::new(brokers, [input]).once().rows::<Click>())
            .map(|it| it.0),
        None => topology.json_lines::<Click>("clicks", input),
    };
    let add =
        |total: &mut (u64, i64), (clicks, revenue)| *total = (total.0 + clicks, total.1 + revenue);
    let rows = clicks
        .parallelism(2)
        .event_time(|it| Timestamp::from_millis(it.ts), Duration::from_secs(1))
        .filter(|it| it.amount > 0)
        .key_by(|it| it.page.clone())
        .window(Window::tumbling(Duration::from_secs(10)))
        .aggregate("totals", move |total, it| add(total, (1, it.amount)), add)
        .map(|(page, span, (clicks, revenue))| Row {
            page,
            window_start: span.start,
            clicks,
            revenue,
        });
    match brokers {
        Some(brokers) => {
            rows.sink("out", move || Writer::new(brokers.clone(), &output).key("page"))
        }
        None => rows.sink("out", move || Parts::new(&output)),
    };
    Ok(())
}
