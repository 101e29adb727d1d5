//! Ardea's side of `cargo xtask bench`: an ordinary topology executable, with default settings.

mod latency;
mod wordcount;

use ardea::{Error, Guarantee, Result, Topology};

#[derive(serde::Deserialize)]
struct Config {
    workload: String,
}

fn main() -> Result<()> {
    let mut topology = Topology::new("bench");
    match topology.config::<Config>()?.workload.as_str() {
        "wordcount" => wordcount::with_state(&mut topology)?,
        "wordcount-acked" => wordcount::with_map(topology.guarantee(Guarantee::AtLeastOnce))?,
        "wordcount-unacked" => wordcount::with_map(topology.guarantee(Guarantee::AtMostOnce))?,
        "generator" => drop(wordcount::lines(&mut topology)?),
        "idle" => wordcount::idle(&mut topology),
        "latency" => latency::build(&mut topology)?,
        other => return Err(Error::msg(format!("unknown workload `{other}`"))),
    }
    topology.run()
}
