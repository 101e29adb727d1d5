//! What a class can ask of the engine while it is called. A function that returns false wants that call to return false.

use std::cell::RefCell;
use std::ffi::c_char;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Error, Result, anyhow};
use ardea_instance::{BadRecord, Fatal, Instance, SpoutContext, Timer, Timestamp};

use crate::class::{Object, RUNNING, Spouting, Word};
use crate::value::{Row, Value, string};

/// The engine, for the length of one call.
pub enum Context {
    Stateless(*mut ardea_instance::Context<'static, Object<()>>),
    Stateful(*mut ardea_instance::Context<'static, Object<Word>>),
    /// With whether it has emitted.
    Spout(*mut SpoutContext<Object<Spouting>>, *mut bool),
}

/// What follows from an error.
#[repr(u8)]
#[expect(dead_code, reason = "C makes them")]
pub enum Blame {
    /// The instance restarts.
    Code,
    /// The tuple becomes a dead letter.
    Record,
    /// The job fails at once.
    Job,
}

/// Where an instance stands. Times are microseconds since 1970, or `INT64_MIN` for none.
#[repr(C)]
pub struct Facts {
    pub index: usize,
    pub parallelism: usize,
    pub time: i64,
    pub watermark: i64,
}

/// Says that there may be a [`FAILURE`], and is quicker to read.
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The first error in this call. It holds even if the class goes on.
    static FAILURE: RefCell<Option<Error>> = const { RefCell::new(None) };
    static KEY: RefCell<Vec<Value>> = const { RefCell::new(Vec::new()) };
}

/// The outcome of a call to the class.
#[inline(always)]
pub fn checked(is_ok: bool) -> Result<()> {
    if is_ok && !HAS_FAILED.load(Relaxed) {
        return Ok(());
    }
    std::hint::cold_path();
    HAS_FAILED.store(false, Relaxed);
    Err(FAILURE.take().unwrap_or_else(|| anyhow!("a call returned false without `ardea_raise`")))
}

#[cold]
fn fail(error: Error) -> bool {
    HAS_FAILED.store(true, Relaxed);
    FAILURE.with_borrow_mut(|it| _ = it.get_or_insert(error));
    false
}

/// Runs the same code on whichever context this is, or other code on a spout's.
macro_rules! with {
    ($context:expr, |$it:ident| $any:expr) => {
        with!($context, |$it| $any, |$it, _emitted| $any)
    };
    ($context:expr, |$it:ident| $bolt:expr, |$spout:pat_param, $emitted:pat_param| $other:expr) => {
        // SAFETY: the call that has made the context is further up the stack, and doesn't use it meanwhile.
        match unsafe { $context.open() } {
            Open::Stateless($it) => $bolt,
            Open::Stateful($it) => $bolt,
            Open::Spout($spout, $emitted) => $other,
        }
    };
}

enum Open<'a> {
    Stateless(&'a mut ardea_instance::Context<'static, Object<()>>),
    Stateful(&'a mut ardea_instance::Context<'static, Object<Word>>),
    Spout(&'a mut SpoutContext<Object<Spouting>>, &'a mut bool),
}

impl Context {
    #[inline(always)]
    unsafe fn open(&mut self) -> Open<'_> {
        // SAFETY: the caller vouches for them.
        unsafe {
            match *self {
                Self::Stateless(it) => Open::Stateless(&mut *it),
                Self::Stateful(it) => Open::Stateful(&mut *it),
                Self::Spout(it, emitted) => Open::Spout(&mut *it, &mut *emitted),
            }
        }
    }

    fn instance(&mut self) -> &mut Instance {
        with!(self, |it| it)
    }
}

/// Says why the class is about to return false.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ardea_raise(blame: Blame, message: *const c_char) {
    // SAFETY: the caller vouches for it.
    let message = unsafe { string(message) };
    fail(match blame {
        Blame::Code => anyhow!(message),
        Blame::Record => BadRecord::error(message),
        Blame::Job => Fatal::error(message),
    });
}

/// Emits a tuple, which is `len` values in all. With an `id`, a spout hears what became of it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ardea_emit(
    context: &mut Context,
    values: *const Value,
    len: usize,
    id: Option<&i64>,
) -> bool {
    // With its length known, the loops over a tuple of one value fall away.
    // SAFETY: the caller vouches for the values.
    unsafe {
        if len == 1 {
            emit(context, (values, 1), id)
        } else {
            emit_many(context, (values, len), id)
        }
    }
}

#[inline(never)]
unsafe fn emit_many(context: &mut Context, row: (*const Value, usize), id: Option<&i64>) -> bool {
    // SAFETY: the caller vouches for the values.
    unsafe { emit(context, row, id) }
}

#[inline(always)]
unsafe fn emit(
    context: &mut Context,
    (values, len): (*const Value, usize),
    id: Option<&i64>,
) -> bool {
    // SAFETY: the caller vouches for the values, and there is a context only once a class runs.
    let row = match unsafe { Row::new(values, len, &RUNNING.get().unwrap_unchecked().emits) } {
        Ok(row) => row,
        Err(error) => return fail(error),
    };
    let emitted = with!(context, |it| it.emit(row), |it, emitted| {
        *emitted = true;
        if let Some(&id) = id { it.emit_tracked(id, row) } else { it.emit(row) }
    });
    emitted.map_or_else(fail, |()| true)
}

/// The fields of the key whose state this call has, until it returns. Without one it is null, and counts as false.
#[unsafe(no_mangle)]
pub extern "C" fn ardea_key(context: &mut Context, len: &mut usize) -> *const Value {
    let key = with!(context, |it| it.encoded_key(), |_, _| None);
    KEY.with_borrow_mut(|row| {
        row.clear();
        let key = key.ok_or_else(|| {
            Fatal::error("there is no key: that takes a `State`, and inputs grouped by fields")
        });
        let is_read = key.and_then(|it| Value::decode(it, row)).map_or_else(fail, |()| true);
        *len = row.len();
        if is_read { row.as_ptr() } else { std::ptr::null() }
    })
}

/// Forgets this call's state when the call returns.
#[unsafe(no_mangle)]
pub extern "C" fn ardea_clear(context: &mut Context) {
    with!(context, |it| it.clear(), |_, _| ());
}

/// Sets or cancels a timer for this call's key, in event time or by the clock.
#[unsafe(no_mangle)]
pub extern "C" fn ardea_timer(
    context: &mut Context,
    micros: i64,
    by_clock: bool,
    is_set: bool,
) -> bool {
    let timer =
        if by_clock { Timer::Clock } else { Timer::EventTime }(Timestamp::from_micros(micros));
    let done = with!(
        context,
        |it| if is_set { it.set_timer(timer) } else { it.cancel_timer(timer) },
        |_, _| Err(Fatal::error("a spout has no timers"))
    );
    done.map_or_else(fail, |()| true)
}

/// Where the instance stands now.
#[unsafe(no_mangle)]
pub extern "C" fn ardea_facts(context: &mut Context) -> Facts {
    let it = context.instance();
    Facts {
        index: it.index(),
        parallelism: it.parallelism(),
        time: it.time().micros(),
        watermark: it.watermark().micros(),
    }
}

/// Adds to a counter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ardea_count(
    context: &mut Context,
    name: *const c_char,
    amount: u64,
) -> bool {
    // SAFETY: the caller vouches for it.
    let (name, it) = (unsafe { string(name) }, context.instance());
    it.count(it.metric_name(&name), amount).map_or_else(fail, |()| true)
}

/// Sets a gauge.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ardea_gauge(
    context: &mut Context,
    name: *const c_char,
    value: f64,
) -> bool {
    // SAFETY: the caller vouches for it.
    let (name, it) = (unsafe { string(name) }, context.instance());
    it.gauge(it.metric_name(&name), value).map_or_else(fail, |()| true)
}
