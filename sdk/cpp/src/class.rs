//! A class in C, and the bolt or spout that calls it. A process runs only one.

use std::ffi::{c_char, c_void};
use std::marker::PhantomData;
use std::sync::OnceLock;

use anyhow::Result;
use ardea_instance::encoding::{Encode, Encoder};
use ardea_instance::hosting::{Values, transcode};
use ardea_instance::{Bolt, Failure, Next, Record, Spout, SpoutContext, Timer, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::context::{Context, checked};
use crate::value::{Row, Value, string};

/// Why a class's `call` is called, and what its number is.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Event {
    Open,
    Tick,
    /// With the timer's time.
    Timer,
    Expired,
    /// Before each checkpoint.
    Flush,
    Finish,
    /// A spout sets the number to 1 once it has nothing more, ever.
    Next,
    /// With the tuple's id.
    Ack,
    /// With the tuple's id.
    Fail,
    /// After `Open`, if the job has counted what an earlier copy of a spout emitted.
    Resume,
}

/// A bolt or a spout. A function that returns false has called `ardea_raise`, or has seen another return false.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Class {
    /// The fields that it takes and those that it emits, between commas.
    pub takes: *const c_char,
    pub emits: *const c_char,
    /// What `create` is given.
    pub factory: *mut c_void,
    /// Returns an object, or null after `ardea_raise`.
    pub create: unsafe extern "C" fn(factory: *mut c_void) -> *mut c_void,
    pub destroy: unsafe extern "C" fn(object: *mut c_void),
    /// Null for a spout. `state` is null without one.
    pub execute: Option<
        unsafe extern "C" fn(
            object: *mut c_void,
            values: *const Value,
            state: *mut u64,
            context: *mut Context,
        ) -> bool,
    >,
    /// `context` is null for `Ack` and `Fail`.
    pub call: unsafe extern "C" fn(
        object: *mut c_void,
        event: Event,
        number: *mut i64,
        state: *mut u64,
        context: *mut Context,
    ) -> bool,
    /// Null without state. A state is eight bytes that the engine may move: a small value, or a pointer.
    /// It is read from `values`, or is new if that is null.
    pub load_state: Option<unsafe extern "C" fn(state: *mut u64, values: *const Value) -> bool>,
    /// Returns the state as one value, which stays valid until the next call, and its length in all.
    pub save_state:
        Option<unsafe extern "C" fn(state: *const u64, len: *mut usize) -> *const Value>,
    /// Null if there is nothing to free.
    pub free_state: Option<unsafe extern "C" fn(state: *mut u64)>,
}

/// A class with its fields' names.
pub struct Known {
    pub class: Class,
    pub takes: Vec<String>,
    pub emits: Vec<String>,
}

// SAFETY: the one instance of a process is on one thread.
unsafe impl Send for Known {}
// SAFETY: the same.
unsafe impl Sync for Known {}

/// The class that this process runs.
pub static RUNNING: OnceLock<Known> = OnceLock::new();

fn running() -> &'static Known {
    RUNNING.get().expect("a class that runs")
}

impl Known {
    pub unsafe fn new(class: Class) -> Self {
        // SAFETY: the caller vouches for them.
        let [takes, emits] = [class.takes, class.emits].map(|it| unsafe { string(it) });
        let names = |all: String| {
            all.split(',').map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).collect()
        };
        Self { class, takes: names(takes), emits: names(emits) }
    }

    /// Runs `read` on the encoding of a state.
    fn save<T>(&self, state: &u64, read: impl FnOnce(Values<'_>) -> T) -> Result<T> {
        let (mut len, mut bytes) = (0, Vec::new());
        // SAFETY: the class has made this state, and vouches for the values.
        let row = unsafe {
            Row::new(self.class.save_state.expect("a class with state")(state, &mut len), len, &[])
        }?;
        checked(len > 0)?;
        Encoder::append(&mut bytes, |it| row.encode(it));
        Ok(read(Values(&bytes)))
    }

    fn load(&self, values: *const Value) -> Result<u64> {
        let mut state = 0;
        // SAFETY: the values are whole, or null.
        checked(unsafe { self.class.load_state.expect("a class with state")(&mut state, values) })
            .map(|()| state)
    }

    fn free(&self, state: &mut u64) {
        // SAFETY: the class has made this state, and nothing uses it afterwards.
        self.class.free_state.into_iter().for_each(|free| unsafe { free(state) });
    }

    /// A new state as it stands in a plan.
    pub fn new_state(&self) -> Option<serde_json::Value> {
        let mut state = self.class.load_state.and_then(|_| self.load(std::ptr::null()).ok())?;
        let shown = self.save(&state, |it| serde_json::to_value(it).ok());
        self.free(&mut state);
        shown.ok()?
    }
}

pub struct Word(u64);

impl Default for Word {
    fn default() -> Self {
        Self(running().load(std::ptr::null()).unwrap_or_else(|error| panic!("{error:#}")))
    }
}

impl Drop for Word {
    fn drop(&mut self) {
        running().free(&mut self.0);
    }
}

impl Serialize for Word {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        running().save(&self.0, |it| it.serialize(serializer)).map_err(serde::ser::Error::custom)?
    }
}

impl<'de> Deserialize<'de> for Word {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (bytes, mut row) = (transcode(deserializer)?, Vec::new());
        Value::decode(&bytes, &mut row)
            .and_then(|()| running().load(row.as_ptr()))
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}

/// `()` or [`Word`].
pub trait State: Default + Serialize + DeserializeOwned + 'static {
    fn pointer(&mut self) -> *mut u64;
    fn context(context: &mut ardea_instance::Context<'_, Object<Self>>) -> Context;
}

impl State for () {
    fn pointer(&mut self) -> *mut u64 {
        std::ptr::null_mut()
    }

    fn context(context: &mut ardea_instance::Context<'_, Object<Self>>) -> Context {
        Context::Stateless(std::ptr::from_mut(context).cast())
    }
}

impl State for Word {
    fn pointer(&mut self) -> *mut u64 {
        &mut self.0
    }

    fn context(context: &mut ardea_instance::Context<'_, Object<Self>>) -> Context {
        Context::Stateful(std::ptr::from_mut(context).cast())
    }
}

pub struct Object<S> {
    known: &'static Known,
    /// Null until it is opened.
    object: *mut c_void,
    row: Vec<Value>,
    /// The address of the names of the last stream that had just the fields that it takes.
    matched: usize,
    state: PhantomData<S>,
}

impl<S> Default for Object<S> {
    fn default() -> Self {
        Self {
            known: running(),
            object: std::ptr::null_mut(),
            row: Vec::new(),
            matched: 0,
            state: PhantomData,
        }
    }
}

impl<S> Drop for Object<S> {
    fn drop(&mut self) {
        // SAFETY: the class has made it.
        (!self.object.is_null()).then(|| unsafe { (self.known.class.destroy)(self.object) });
    }
}

impl<S> Object<S> {
    fn call(
        &mut self,
        (event, mut number): (Event, i64),
        state: *mut u64,
        mut context: Option<Context>,
    ) -> Result<i64> {
        let Class { create, factory, call, .. } = self.known.class;
        if self.object.is_null() {
            // SAFETY: the class vouches for its factory.
            self.object = unsafe { create(factory) };
            checked(!self.object.is_null())?;
        }
        let context = context.as_mut().map_or(std::ptr::null_mut(), std::ptr::from_mut);
        // SAFETY: the class has made the object and the state, and the context lasts for the call.
        checked(unsafe { call(self.object, event, &mut number, state, context) }).map(|()| number)
    }
}

impl<S: State> Object<S> {
    fn tell(
        &mut self,
        event: (Event, i64),
        state: Option<&mut S>,
        context: &mut ardea_instance::Context<Self>,
    ) -> Result<()> {
        self.call(event, state.map_or(std::ptr::null_mut(), S::pointer), Some(S::context(context)))
            .map(drop)
    }

    #[inline(never)]
    fn gather(&mut self, record: Record<'_>) -> Result<()> {
        // The engine keeps each stream's names in one place for as long as this object lives.
        if record.fields() == self.known.takes {
            self.matched = record.fields().as_ptr().addr();
        }
        self.known.takes.iter().try_for_each(|name| {
            Value::decode(record.field(name).unwrap_or(ardea_operators::NIL), &mut self.row)
        })
    }
}

impl<S: State> Bolt for Object<S> {
    type In<'a> = Record<'a>;
    type Out<'a> = Row<'a>;
    type State = S;

    fn open(&mut self, context: &mut ardea_instance::Context<Self>) -> Result<()> {
        self.tell((Event::Open, 0), None, context)
    }

    #[inline(always)]
    fn execute(
        &mut self,
        record: Record,
        state: &mut S,
        context: &mut ardea_instance::Context<Self>,
    ) -> Result<()> {
        if !self.known.takes.is_empty() {
            self.row.clear();
            match record.fields().as_ptr().addr() == self.matched {
                true => Value::decode(record.values(), &mut self.row),
                false => self.gather(record),
            }?;
        }
        let execute = self.known.class.execute.expect("a bolt");
        // SAFETY: as in `call`. The row points into the record.
        checked(unsafe {
            execute(self.object, self.row.as_ptr(), state.pointer(), &mut S::context(context))
        })
    }

    fn tick(&mut self, state: &mut S, context: &mut ardea_instance::Context<Self>) -> Result<()> {
        self.tell((Event::Tick, 0), Some(state), context)
    }

    fn timer(
        &mut self,
        timer: Timer,
        state: &mut S,
        context: &mut ardea_instance::Context<Self>,
    ) -> Result<()> {
        let (Timer::EventTime(time) | Timer::Clock(time)) = timer;
        self.tell((Event::Timer, time.micros()), Some(state), context)
    }

    fn flush(
        &mut self,
        until: Timestamp,
        context: &mut ardea_instance::Context<Self>,
    ) -> Result<()> {
        // A change of plan follows this call, and brings other streams.
        self.matched = 0;
        if until == Timestamp::MAX { self.tell((Event::Flush, 0), None, context) } else { Ok(()) }
    }

    fn expired(&mut self, mut state: S, context: &mut ardea_instance::Context<Self>) -> Result<()> {
        self.tell((Event::Expired, 0), Some(&mut state), context)
    }

    fn finish(&mut self, state: &mut S, context: &mut ardea_instance::Context<Self>) -> Result<()> {
        self.tell((Event::Finish, 0), Some(state), context)
    }
}

/// Marks the object of a spout.
pub struct Spouting;

impl Object<Spouting> {
    /// Tells it of an event, after `Open` if it is new, and says when it wants its next call.
    fn turn(&mut self, event: Event, context: &mut SpoutContext<Self>) -> Result<Next> {
        let mut has_emitted = false;
        let (context, flag) = (std::ptr::from_mut(context), &raw mut has_emitted);
        let is_new = self.object.is_null();
        let mut tell = |event| {
            self.call((event, 0), std::ptr::null_mut(), Some(Context::Spout(context, flag)))
        };
        is_new.then(|| tell(Event::Open)).transpose()?;
        Ok(match tell(event)? {
            1 => Next::Done,
            _ if has_emitted => Next::More,
            _ => Next::Idle,
        })
    }
}

impl Spout for Object<Spouting> {
    type Out<'a> = Row<'a>;
    type Id = i64;

    fn resume(&mut self, context: &mut SpoutContext<Self>) -> Result<()> {
        self.turn(Event::Resume, context).map(drop)
    }

    fn next(&mut self, context: &mut SpoutContext<Self>) -> Result<Next> {
        self.turn(Event::Next, context)
    }

    fn ack(&mut self, id: i64) -> Result<()> {
        self.call((Event::Ack, id), std::ptr::null_mut(), None).map(drop)
    }

    fn fail(&mut self, id: i64, _: Failure) -> Result<()> {
        self.call((Event::Fail, id), std::ptr::null_mut(), None).map(drop)
    }
}
