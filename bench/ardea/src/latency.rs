//! The round trip from a spout to a bolt and back as an ack, timed from when each tuple was due.

use std::time::{Duration, Instant};

use ardea::{Bolt, Context, Next, Result, Spout, SpoutContext, Topology, Tuple};
use hdrhistogram::Histogram;

#[derive(Clone, Copy, serde::Deserialize)]
struct Config {
    rate: u32,
    seconds: u32,
}

#[derive(Tuple)]
struct Ping {
    number: u32,
}

struct Pings {
    config: Config,
    started: Instant,
    sent: u32,
    nanoseconds: Histogram<u64>,
}

impl Spout for Pings {
    type Out<'a> = Ping;
    type Id = Instant;

    fn next(&mut self, context: &mut SpoutContext<Self>) -> Result<Next> {
        let Config { rate, seconds } = self.config;
        let due = self.started + Duration::from_secs(1) * self.sent / rate;
        if self.sent == rate * seconds {
            return Ok(Next::Done);
        }
        if due > Instant::now() {
            return Ok(Next::At(due));
        }
        self.sent += 1;
        context.emit_tracked(due, Ping { number: self.sent }).map(|()| Next::More)
    }

    fn ack(&mut self, due: Instant) -> Result<()> {
        self.nanoseconds.record(due.elapsed().as_nanos() as u64)?;
        let (Config { rate, seconds }, tuples) = (self.config, self.nanoseconds.len());
        if tuples == u64::from(rate * seconds) {
            let at = |quantile| self.nanoseconds.value_at_quantile(quantile) as f64 / 1000.0;
            let (p50, p99, max) = (at(0.5), at(0.99), at(1.0));
            println!(
                "{}",
                serde_json::json!({"tuples": tuples, "p50_us": p50, "p99_us": p99, "max_us": max})
            );
        }
        Ok(())
    }
}

struct Echo;

impl Bolt for Echo {
    type In<'a> = Ping;
    type Out<'a> = ();
    type State = ();

    fn execute(&mut self, _: Ping, _: &mut (), _: &mut Context<Self>) -> Result<()> {
        Ok(())
    }
}

pub fn build(topology: &mut Topology) -> Result<()> {
    let config = topology.config()?;
    let pings = topology.spout("pings", move || Pings {
        config,
        started: Instant::now(),
        sent: 0,
        nanoseconds: Histogram::new(3).expect("a valid precision"),
    });
    topology.bolt("echo", pings.shuffle(), || Echo);
    Ok(())
}
