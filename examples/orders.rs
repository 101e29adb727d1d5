//! Copies the large orders of one Postgres table to another: `ardea run orders -- URL`.

use ardea::connectors::postgres::Table;
use ardea::{Result, Topology};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Order {
    id: i64,
    cents: i64,
}

fn main() -> Result<()> {
    let (mut topology, url) =
        (Topology::new("orders"), std::env::args().nth(1).unwrap_or_default());
    let large = Table::new(&url, "large_orders")?.write().key(["id"]);
    topology
        .stream("orders", Table::new(&url, "orders")?.read().rows::<Order>().once())
        .map(|row| row.0)
        .filter(|order| order.cents >= 10_000)
        .sink("large", move || large.clone());
    topology.run()
}
