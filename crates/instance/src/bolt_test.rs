//! Tests one bolt, on the calling thread, with no topology around it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Result, ensure};
use ardea_plan::{Component, Guarantee, InstanceId, Kind, LogicalPlan, Place, Stream};
use ardea_transport::{Arena, Counts, Encoder, key};
use serde_json::Value;

use crate::envelope::{Envelope, Roots, Shape};
use crate::executor::Executor;
use crate::grouping::{Chooser, Route};
use crate::outbox::Outbox;
use crate::tuple::{Emit, Encoded, Origin};
use crate::wiring::{Assignment, Link, Wiring, Word};
use crate::{Bolt, Timestamp};

struct Nobody;

impl Link for Nobody {
    fn tell(&self, _: Word) -> std::io::Result<()> {
        Ok(())
    }

    fn next_attempt(&self) -> Option<Assignment> {
        None
    }

    fn preload(&self) -> Option<ardea_state::Preload> {
        None
    }
}

/// Each emitted tuple's stream, and its fields as JSON.
type Emitted = Rc<RefCell<Vec<(String, Value)>>>;

/// Feeds tuples to one bolt, and collects what it emits as JSON.
///
/// Before each call the bolt is built anew and its state is serialized and read back, as after a
/// failure. A bolt that keeps a count in its own fields therefore fails its first test.
pub struct BoltTest<B: Bolt> {
    build: Box<dyn Fn() -> B>,
    executor: Executor<B>,
    key: Vec<String>,
    keep_bolt: bool,
    opened: bool,
    emitted: Emitted,
}

/// What a bolt emitted and counted.
pub struct BoltOutput {
    emitted: Vec<(String, Value)>,
    /// Its counts and metrics.
    pub counts: Counts,
}

impl BoltOutput {
    /// The tuples of every stream, in order.
    pub fn rows(&self) -> Vec<Value> {
        self.emitted.iter().map(|(_, row)| row.clone()).collect()
    }

    /// The tuples of one stream, in order.
    pub fn stream(&self, name: &str) -> Vec<Value> {
        self.emitted.iter().filter(|it| it.0 == name).map(|(_, row)| row.clone()).collect()
    }
}

impl<B: Bolt> BoltTest<B> {
    /// A test of the bolt that `build` makes, as the only instance of its component.
    pub fn new(build: impl Fn() -> B + 'static) -> Self {
        let mut plan = LogicalPlan::new("test", Place::default());
        plan.settings.guarantee = Guarantee::AtMostOnce;
        plan.components.push(Component::new("test", Kind::Bolt, Place::default()));
        let instance = InstanceId { component: 0, index: 0 };
        let (wires, attempt, folder) = Default::default();
        let wiring = Wiring {
            assignment: Assignment {
                neighbours: Vec::new(),
                plan,
                instance,
                incarnation: 0,
                board: 0,
                wires,
                attempt,
                awaits: None,
                finished: false,
                folder,
                memory: u64::MAX,
                is_isolated: false,
            },
            arena: Arena::create(1).expect("shared memory").0,
            link: std::sync::Arc::new(Nobody),
            choosers: HashMap::new(),
        };
        let (mut outbox, emitted) = (Outbox::new(&wiring).expect("no rings"), Emitted::default());
        for stream in B::Out::streams() {
            let emitted = emitted.clone();
            let chooser = Chooser(Box::new(move |record, _, _| {
                emitted
                    .borrow_mut()
                    .push((record.stream().to_owned(), serde_json::to_value(record)?));
                Ok(())
            }));
            outbox.routes.push(vec![Route::tap(Origin::of("test", stream), chooser)]);
        }
        let bolt = (build(), crate::ticket::Mailbox::new(wiring.board(), 0));
        let (executor, build) = (
            Executor::new(bolt, ardea_state::State::new(wiring.salt()), outbox, &wiring),
            Box::new(build),
        );
        Self { build, executor, key: Vec::new(), keep_bolt: false, opened: false, emitted }
    }

    /// Gives the bolt a state for each key, as a fields grouping does.
    #[must_use]
    pub fn keyed_by(mut self, fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.key = fields.into_iter().map(Into::into).collect();
        self.executor.shape.keyed = true;
        self
    }

    /// Keeps one bolt throughout, for a bolt whose fields hold tickets or a thread.
    #[must_use]
    pub fn keep_bolt(mut self) -> Self {
        self.keep_bolt = true;
        self
    }

    /// Has the bolt execute a tuple.
    pub fn send<'a>(&mut self, tuple: B::In<'a>) -> Result<&mut Self>
    where
        B::In<'a>: Emit,
    {
        self.send_at(Timestamp::MIN, tuple)
    }

    /// The same, with an event time.
    pub fn send_at<'a>(&mut self, time: Timestamp, tuple: B::In<'a>) -> Result<&mut Self>
    where
        B::In<'a>: Emit,
    {
        self.send_encoded(time, B::In::streams().swap_remove(tuple.stream()), &Encoded::new(&tuple))
    }

    /// The same, for a tuple whose type is known only when the test runs.
    pub fn send_encoded(
        &mut self,
        time: Timestamp,
        stream: Stream,
        tuple: &Encoded,
    ) -> Result<&mut Self> {
        let (key, values, variant) = (stream.positions(&self.key), &tuple.values, tuple.stream);
        ensure!(key.len() == self.key.len(), "the key {:?} isn't in {:?}", self.key, stream.fields);
        let hash = key.iter().fold(0, |hash, &position| tuple.hash_field(position, hash));
        self.restart()?;
        let (shape, mut message) = (Shape { timed: true, ..self.executor.shape() }, Vec::new());
        if crate::bolt::has_state::<B>() {
            reload(
                self.executor
                    .state
                    .values
                    .entry(hash, key::extract(values, &key, &mut Vec::new())?),
            )?;
        }
        Encoder::append(&mut message, |it| {
            shape.write(Envelope { hash, time, roots: Roots::NONE }, it)
        });
        message.extend(values);
        let origin = Origin { variant, key, ..Origin::of("test", stream) };
        self.executor.shape.timed = true;
        self.executor.execute_carefully(&origin, &message, 0).map(|()| self)
    }

    /// Moves the watermark on, which fires the timers of event time before it.
    pub fn advance(&mut self, watermark: Timestamp) -> Result<&mut Self> {
        self.restart()?;
        self.executor.advance(watermark).map(|()| self)
    }

    /// Fires the timers of the clock before a time.
    pub fn advance_clock(&mut self, time: Timestamp) -> Result<&mut Self> {
        self.restart()?;
        self.executor.fire(true, time).map(|()| self)
    }

    /// Gives the bolt a tick.
    pub fn tick(&mut self) -> Result<&mut Self> {
        self.restart()?;
        self.executor
            .for_each_state(|bolt, state, context| bolt.tick(reload(state)?, context))
            .map(|()| self)
    }

    /// Takes what the bolt has emitted since this was last called.
    pub fn output(&mut self) -> Result<BoltOutput> {
        self.executor.mailbox.deliver(&mut self.executor.outbox)?;
        self.executor.outbox.publish();
        Ok(BoltOutput {
            emitted: self.emitted.take(),
            counts: self.executor.outbox.instance.board.counts(),
        })
    }

    /// Ends the input, waits for the bolt's tickets and emitters, and takes the rest of its output.
    pub fn finish(mut self) -> Result<BoltOutput> {
        self.restart()?;
        self.executor.finish(|bolt, state, context| bolt.finish(reload(state)?, context))?;
        self.executor.close()?;
        self.output()
    }

    fn restart(&mut self) -> Result<()> {
        match (std::mem::replace(&mut self.opened, true), self.keep_bolt) {
            (true, true) => return Ok(()),
            (true, false) => {
                self.executor.call(|bolt, context| bolt.flush(Timestamp::MAX, context))?;
                self.executor.bolt = Some((self.build)());
            }
            (false, _) => {}
        }
        self.executor.call(B::open)
    }
}

fn reload<T: serde::Serialize + serde::de::DeserializeOwned>(state: &mut T) -> Result<&mut T> {
    *state = rmp_serde::from_slice(&rmp_serde::to_vec_named(state)?)?;
    Ok(state)
}
