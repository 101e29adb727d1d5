//! Small jobs with state, for the command's tests. Each reads the numbers in `in.txt`, and stays open
//! at its end until there is a file `end`.

use std::time::Duration;

use ardea::{
    Bolt, Context, Next, Parts, Result, Source, SourceContext, Timer, Timestamp, Topology, Tuple,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Deserialize)]
struct Config {
    job: String,
    #[serde(default)]
    set_aside: bool,
    memory: Option<u64>,
    rate: Option<f64>,
    /// The most instances that the bolt autoscales to.
    most: Option<usize>,
}

#[derive(Tuple)]
struct Row {
    key: u64,
    text: String,
}

impl Source for Config {
    type Out<'a> = Row;
    type Partition = ();
    type Position = usize;

    fn partitions(&self) -> Result<Vec<()>> {
        Ok(vec![()])
    }

    fn read(&mut self, (): &(), at: &mut usize, context: &mut SourceContext<Self>) -> Result<Next> {
        let ends = std::path::Path::new("end").exists();
        for line in std::fs::read_to_string("in.txt")?.split_inclusive('\n').skip(*at) {
            let Some(text) = line.strip_suffix('\n').filter(|_| !context.is_interrupted()) else {
                return Ok(Next::More);
            };
            let key =
                if self.job.starts_with("totals") { 0 } else { text.parse().unwrap_or_default() };
            context.emit(Row { key, text: text.to_owned() })?;
            *at += 1;
        }
        Ok(if ends { Next::Done } else { Next::Idle })
    }
}

trait Tally: Default + Serialize + for<'a> Deserialize<'a> + 'static {
    fn add(&mut self, _number: u64) {}
}

#[derive(Default, Serialize, Deserialize)]
struct Old {
    n: u64,
    sum: u64,
}

impl Tally for Old {
    fn add(&mut self, number: u64) {
        (self.n, self.sum) = (self.n + 1, self.sum + number);
    }
}

#[derive(Default, Serialize, Deserialize)]
struct New {
    sum: u64,
    n: u64,
    max: Option<u64>,
}

impl Tally for New {
    fn add(&mut self, number: u64) {
        (self.n, self.sum, self.max) = (self.n + 1, self.sum + number, self.max.max(Some(number)));
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Less {
    n: u64,
}

impl Tally for Less {}

impl Tally for String {
    fn add(&mut self, _: u64) {
        *self = "x".repeat(20 << 20);
    }
}

struct Work<S>(String, std::marker::PhantomData<fn() -> S>);

impl<S: Tally> Bolt for Work<S> {
    type In<'a> = Row;
    type Out<'a> = Row;
    type State = S;

    fn open(&mut self, _: &mut Context<Self>) -> Result<()> {
        if self.0.ends_with("broken") { Err(ardea::Error::msg("no such database")) } else { Ok(()) }
    }

    fn execute(&mut self, row: Row, state: &mut S, context: &mut Context<Self>) -> Result<()> {
        state.add(row.text.parse().unwrap_or_else(|_| std::process::exit(3)));
        match self.0.as_str() {
            "timer" => {
                return context.set_timer(Timer::Clock(Timestamp::now() + Duration::from_secs(2)));
            }
            "slow" => std::thread::sleep(Duration::from_millis(10)),
            // The variable or the file has the milliseconds.
            "moody" => {
                let millis =
                    std::env::var("DELAY").or_else(|_| std::fs::read_to_string("delay"))?;
                std::thread::sleep(Duration::from_millis(millis.parse().unwrap_or(1)));
            }
            _ => {}
        }
        context.emit(row)
    }

    fn timer(&mut self, _: Timer, _: &mut S, context: &mut Context<Self>) -> Result<()> {
        context.emit(Row { key: context.key()?, text: "rang".to_owned() })
    }
}

fn build<S: Tally>(topology: &mut Topology, config: Config) {
    let rows = topology.source("rows", config.clone());
    let rows = config.rate.into_iter().fold(rows, |rows, it| rows.rate(it));
    let job = config.job.clone();
    let mut work = topology
        .bolt("work", rows.fields(["key"]), move || Work::<S>(job.clone(), Default::default()));
    work = if config.set_aside { work.set_aside_on_error() } else { work };
    let window = Duration::from_secs(3);
    work = config
        .most
        .into_iter()
        .fold(work, |work, max| work.autoscale(ardea::Autoscale { min: 1, max, window }));
    let resources = ardea::Resources::default();
    work = work.resources(ardea::Resources {
        memory: config.memory.unwrap_or(resources.memory),
        ..resources
    });
    topology.sink("out", work.shuffle(), || Parts::new("out").roll_age(Duration::ZERO));
}

fn main() -> Result<()> {
    let mut topology = Topology::new("job");
    topology.checkpoint_interval(Duration::from_millis(100)).retries(3, Duration::from_secs(60));
    let config: Config = topology.config()?;
    match config.job.as_str() {
        "totals-new" => build::<New>(&mut topology, config),
        "totals-less" => build::<Less>(&mut topology, config),
        "large" | "totals-text" => build::<String>(&mut topology, config),
        _ => build::<Old>(&mut topology, config),
    }
    topology.run()
}
