//! The topology executable that the command's tests run: numbers, through a bolt, to stdout.

use std::process::Command;
use std::time::Duration;

use ardea::encoding::{Decoder, Encode, Encoder, Value};
use ardea::{
    Bolt, Context, Guarantee, Next, Result, Source, SourceContext, Stdout, Topology, Tuple,
};

#[derive(Clone, serde::Deserialize)]
struct Config {
    count: u64,
    /// What the bolt does wrong.
    fault: String,
    guarantee: Guarantee,
    retries: u32,
    heartbeat_timeout: u64,
    #[serde(default)]
    shared_process: bool,
    #[serde(default)]
    by_component: bool,
}

/// A field that is always 0, and may kill its writer halfway through a tuple.
struct Fuse(bool);

impl Encode for Fuse {
    fn encode(&self, encoder: &mut Encoder<'_>) {
        if self.0 {
            std::process::abort();
        }
        encoder.unsigned(0);
    }
}

impl Value<'_> for Fuse {
    fn decode(decoder: &mut Decoder<'_>) -> Result<Self> {
        u8::decode(decoder).map(|_| Self(false))
    }
}

#[derive(Tuple)]
struct Number {
    n: u64,
    fuse: Fuse,
}

/// The numbers below `count`, or below that in the file `count` once there is one, in four partitions.
impl Source for Config {
    type Out<'a> = Number;
    type Partition = u64;
    type Position = u64;

    fn partitions(&self) -> Result<Vec<u64>> {
        Ok((0..4).collect())
    }

    fn read(
        &mut self,
        first: &u64,
        at: &mut u64,
        context: &mut SourceContext<Self>,
    ) -> Result<Next> {
        let n = first + *at * 4;
        if at.is_multiple_of(64)
            && let Ok(Ok(count)) = std::fs::read_to_string("count").map(|it| it.parse())
        {
            self.count = count;
        }
        if n >= self.count {
            return Ok(Next::Done);
        }
        *at += 1;
        context.emit(Number { n, fuse: Fuse(false) }).map(|()| Next::More)
    }
}

impl Bolt for Config {
    type In<'a> = Number;
    type Out<'a> = Number;
    type State = ();

    fn execute(
        &mut self,
        Number { n, .. }: Number,
        _: &mut (),
        context: &mut Context<Self>,
    ) -> Result<()> {
        match (self.fault.as_str(), n) {
            ("panic", 7) => panic!("BOOM"),
            ("abort", 7) => std::process::abort(),
            ("exit", 7) => std::process::exit(3),
            ("chatty", 7) => eprintln!("seven has come"),
            ("slow" | "chatty", _) => std::thread::sleep(Duration::from_micros(200)),
            ("moody", _) if n / 20_000 % 2 == 0 && n % 100 == 0 => {
                std::thread::sleep(Duration::from_millis(1))
            }
            ("daemon", 0) => drop(Command::new("setsid").args(["sleep", "1000"]).spawn()?),
            _ => {}
        }
        let torn = self.fault == "torn" && n == 700 && context.restarts() == 0;
        context.emit(Number { n, fuse: Fuse(torn) })
    }
}

struct ByComponent;

impl ardea::Packer for ByComponent {
    fn place(
        &self,
        _: &ardea::LogicalPlan,
        instances: Vec<ardea::InstanceId>,
        bins: &mut ardea::Bins,
    ) {
        instances.into_iter().for_each(|it| _ = bins.put(it.component, it));
    }
}

fn main() -> Result<()> {
    let mut topology = Topology::new("scenario");
    topology
        .set("count", u64::MAX)
        .set("fault", "")
        .set("guarantee", "at-least-once")
        .set("retries", 1000);
    let config: Config = topology.set("heartbeat_timeout", 30).config()?;
    topology.heartbeat_timeout(Duration::from_secs(config.heartbeat_timeout));
    topology
        .packing(ardea::Packing { shared_process: config.shared_process, ..Default::default() });
    topology.guarantee(config.guarantee).retries(config.retries, Duration::from_secs(60));
    if config.by_component {
        topology.packer(ByComponent);
    }
    let numbers = topology.source("numbers", config.clone()).parallelism(2);
    let relayed =
        topology.bolt("relay", numbers.fields(["n"]), move || config.clone()).parallelism(2);
    topology.sink("out", relayed.shuffle(), Stdout::default);
    topology.run()
}
