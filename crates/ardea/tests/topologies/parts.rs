//! Components that the tests share.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use ardea::testing::{Summary, Value};
use ardea::{
    Bolt, Context, Failure, Handle, Inputs, Next, Result, Spout, SpoutContext, Topology, Tuple,
};

#[derive(Clone, Tuple)]
pub struct Number {
    pub n: u64,
}

/// A value that a test can wait on.
#[derive(Default)]
pub struct Watched<T>(Arc<(Mutex<T>, Condvar)>);

impl<T> Clone for Watched<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Watched<T> {
    pub fn with<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.0.0.lock().unwrap());
        self.0.1.notify_all();
        result
    }

    #[track_caller]
    pub fn until(&self, condition: impl Fn(&T) -> bool) {
        let (value, patience) = (self.0.0.lock().unwrap(), Duration::from_secs(60));
        let waited = self.0.1.wait_timeout_while(value, patience, |it| !condition(it)).unwrap().1;
        assert!(!waited.timed_out(), "the condition never held");
    }
}

/// What the instances of a spout have done and heard.
#[derive(Default)]
pub struct Log {
    pub emitted: u64,
    pub acked: Vec<u64>,
    pub failed: Vec<(u64, Failure)>,
}

/// Instance `i` emits `count` numbers from `i * count`, and again any that fail.
struct Numbers {
    count: u64,
    sent: u64,
    again: VecDeque<u64>,
    log: Watched<Log>,
}

impl Spout for Numbers {
    type Out<'a> = Number;
    type Id = u64;

    fn next(&mut self, context: &mut SpoutContext<Self>) -> Result<Next> {
        let n = match self.again.pop_front() {
            Some(n) => n,
            None if self.sent == self.count => return Ok(Next::Done),
            None => {
                self.sent += 1;
                context.index() as u64 * self.count + self.sent - 1
            }
        };
        context.emit_tracked(n, Number { n })?;
        self.log.with(|log| log.emitted += 1);
        Ok(Next::More)
    }

    fn ack(&mut self, n: u64) -> Result<()> {
        self.log.with(|log| log.acked.push(n));
        Ok(())
    }

    fn fail(&mut self, n: u64, why: Failure) -> Result<()> {
        self.log.with(|log| log.failed.push((n, why)));
        self.again.push_back(n);
        Ok(())
    }
}

pub fn numbers(topology: &mut Topology, name: &str, count: u64) -> (Handle<Number>, Watched<Log>) {
    let (log, again) = (Watched::default(), VecDeque::new);
    let shared = log.clone();
    (
        topology.spout(name, move || Numbers {
            count,
            sent: 0,
            again: again(),
            log: shared.clone(),
        }),
        log,
    )
}

type Execute = dyn FnMut(u64, &mut Context<Each>) -> Result<()>;

/// A bolt made of a closure.
pub struct Each(Box<Execute>);

impl Bolt for Each {
    type In<'a> = Number;
    type Out<'a> = Number;
    type State = ();

    fn execute(&mut self, input: Number, _: &mut (), context: &mut Context<Self>) -> Result<()> {
        self.0(input.n, context)
    }
}

/// Each instance starts with a clone of the closure.
pub fn each(
    topology: &mut Topology,
    name: &str,
    inputs: impl Inputs<Number>,
    execute: impl FnMut(u64, &mut Context<Each>) -> Result<()> + Clone + Send + Sync + 'static,
) -> Handle<Number> {
    topology.bolt(name, inputs, move || Each(Box::new(execute.clone())))
}

/// A spout that is called once.
pub struct Once(pub fn(&mut SpoutContext<Once>) -> Result<()>);

impl Spout for Once {
    type Out<'a> = Number;
    type Id = u64;

    fn next(&mut self, context: &mut SpoutContext<Self>) -> Result<Next> {
        self.0(context).map(|()| Next::Done)
    }
}

pub fn finish(topology: Topology) -> Summary {
    topology.start().unwrap().wait().unwrap()
}

pub fn failure(topology: Topology) -> String {
    topology.run().unwrap_err().to_string()
}

pub fn sorted(numbers: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let mut numbers = Vec::from_iter(numbers);
    numbers.sort_unstable();
    numbers
}

/// The field `n` of each row, sorted.
pub fn column(rows: &[Value]) -> Vec<u64> {
    sorted(rows.iter().map(|row| row["n"].as_u64().unwrap()))
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in:\n{text}"));
}

/// An empty topology with ack trees.
pub fn acking() -> Topology {
    let mut topology = Topology::new("test");
    topology.guarantee(ardea::Guarantee::AtLeastOnce);
    topology
}
