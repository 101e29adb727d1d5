//! Ardea's side of `cargo xtask bench`: an ordinary topology executable, with default settings.
//!
//! `ardea-bench expected QUERY EVENTS` prints the right answer to a Nexmark query.

mod auction;
mod clicks;
mod latency;
mod nexmark;
mod recovery;
mod wordcount;

use ardea::{Error, Guarantee, Result, Topology};

#[derive(serde::Deserialize)]
struct Config {
    workload: String,
}

fn main() -> Result<()> {
    if let [_, command, query, events] = &Vec::from_iter(std::env::args())[..]
        && command == "expected"
    {
        let (rows, checksum) = auction::expected(query, events.parse()?);
        println!("{}", serde_json::json!({"rows": rows, "checksum": checksum}));
        return Ok(());
    }
    let mut topology = Topology::new("bench");
    match topology.config::<Config>()?.workload.as_str() {
        "wordcount" => wordcount::with_state(&mut topology)?,
        "wordcount-acked" => wordcount::with_map(topology.guarantee(Guarantee::AtLeastOnce))?,
        "wordcount-unacked" => wordcount::with_map(topology.guarantee(Guarantee::AtMostOnce))?,
        "generator" => drop(wordcount::lines(&mut topology)?),
        "idle" => wordcount::idle(&mut topology),
        "latency" => latency::build(topology.guarantee(Guarantee::AtLeastOnce))?,
        "stream" => wordcount::with_streams(&mut topology)?,
        "nexmark" => nexmark::build(&mut topology)?,
        "clicks" => clicks::build(&mut topology)?,
        "recovery" => recovery::build(&mut topology)?,
        other => return Err(Error::msg(format!("unknown workload `{other}`"))),
    }
    topology.run()
}
