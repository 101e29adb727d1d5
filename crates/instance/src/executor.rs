//! Calls a bolt with its state. The loop and the test harness both go through here.

use std::collections::BTreeMap;

use anyhow::Result;
use ardea_state::{Alarm, State};
use ardea_transport::key;
use xxhash_rust::xxh3::xxh3_64;

use crate::bolt::has_state;
use crate::envelope::{Envelope, Roots, Shape};
use crate::instance::Stopped;
use crate::letters::Why;
use crate::outbox::Outbox;
use crate::ticket::Mailbox;
use crate::time::micros;
use crate::tuple::Origin;
use crate::wiring::Wiring;
use crate::{BadRecord, Bolt, Context, Fatal, Record, Timer, Timestamp, Tuple};

pub struct Executor<B: Bolt> {
    /// Until it has been closed.
    pub bolt: Option<B>,
    pub outbox: Outbox,
    pub mailbox: Mailbox,
    pub shape: Shape,
    pub state: State<B::State>,
    /// Each tuple is looked at before it is executed, for its time or for any of the next four.
    is_careful: bool,
    loose_keys: bool,
    expiry: Option<i64>,
    sets_aside: bool,
    poison: BTreeMap<u64, String>,
    scratch: Vec<u8>,
}

impl<B: Bolt> Executor<B> {
    pub fn new(
        (bolt, mailbox): (B, Mailbox),
        state: State<B::State>,
        outbox: Outbox,
        wiring: &Wiring,
    ) -> Self {
        let (component, plan) = (wiring.component(), &wiring.assignment.plan);
        let shape = Shape::of(plan, wiring.assignment.instance.component);
        Self {
            bolt: Some(bolt),
            outbox,
            mailbox,
            shape,
            state,
            is_careful: shape.timed
                || component.loose_keys
                || component.expiry.is_some()
                || component.sets_aside,
            loose_keys: component.loose_keys,
            expiry: component.expiry.map(micros),
            sets_aside: component.sets_aside,
            poison: wiring.assignment.attempt.poison.clone(),
            scratch: Vec::new(),
        }
    }

    /// The shape of its input, with what the compiler can know already filled in.
    #[inline(always)]
    pub fn shape(&self) -> Shape {
        let (stateful, Shape { keyed, tracked, timed }) = (has_state::<B>(), self.shape);
        Shape { keyed: stateful && keyed, tracked: !stateful && tracked, timed }
    }

    /// Calls the bolt with no tuple and no state.
    pub fn call(&mut self, call: impl FnOnce(&mut B, &mut Context<B>) -> Result<()>) -> Result<()> {
        let Self { bolt: Some(bolt), outbox, mailbox, .. } = self else { return Ok(()) };
        outbox.instance.time = outbox.instance.watermark;
        call(bolt, &mut Context::new(outbox, mailbox, Roots::NONE))
    }

    /// Executes one message, and acks it.
    #[inline(always)]
    pub fn execute(
        &mut self,
        origin: &Origin,
        mut message: &[u8],
        edge: impl Fn() -> u64,
    ) -> Result<()> {
        if self.is_careful {
            return self.execute_carefully(origin, message, edge());
        }
        let envelope = Shape { timed: false, ..self.shape() }.read(&mut message)?;
        self.dispatch(Record { origin, values: message }, envelope, false, edge)
    }

    #[inline(never)]
    pub fn execute_carefully(
        &mut self,
        origin: &Origin,
        mut values: &[u8],
        edge: u64,
    ) -> Result<()> {
        let envelope @ Envelope { hash, time, roots } = self.shape().read(&mut values)?;
        let (record, watermark) = (Record { origin, values }, self.outbox.instance.watermark);
        let refusal = if has_state::<B>() && time < watermark && time != Timestamp::MIN {
            Some((Why::Late, format!("its time, {time}, is behind the watermark, {watermark}")))
        } else if !self.poison.is_empty() {
            self.poison.get(&xxh3_64(values)).map(|cause| (Why::Bad, cause.clone()))
        } else {
            None
        };
        if let Some((why, reason)) = refusal {
            roots.for_each(|root| self.outbox.acks.add(root, edge));
            return self.set_aside(why, &reason, record);
        }
        if let Some(expiry) = self.expiry {
            let now = if self.shape.timed { time.max(watermark) } else { Timestamp::now() }.0;
            let (hash, key) = match self.shape().keyed {
                true => (hash, key::extract(values, &origin.key, &mut self.scratch)?),
                false => (0, &[][..]),
            };
            // The watermark may be yet to bring the timer's turn, and that must make no difference.
            let due =
                self.state.timers[Alarm::Expiry as usize].postpone(hash, key, now + expiry - 1);
            if let Some(due) = due.filter(|&due| due < now) {
                let key = key.to_vec();
                self.ring(Alarm::Expiry, due, hash, &key)?;
            }
        }
        self.outbox.instance.time = time;
        self.dispatch(record, envelope, self.loose_keys, || edge)
    }

    #[inline(always)]
    fn dispatch(
        &mut self,
        record: Record<'_>,
        envelope: Envelope<'_>,
        is_loose: bool,
        edge: impl Fn() -> u64,
    ) -> Result<()> {
        let (Record { origin, values }, Envelope { hash, roots, .. }) = (record, envelope);
        let (keyed, sent) = (self.shape().keyed, self.outbox.sent());
        let Self { bolt: Some(bolt), outbox, mailbox, state, scratch, .. } = self else {
            return Err(Fatal::error("a tuple came after the end of the input"));
        };
        let key = match keyed {
            true if is_loose => key::extract_loosely(values, &origin.key, scratch)?,
            true => key::extract(values, &origin.key, scratch)?,
            false => &[],
        };
        let tuple = B::In::decode(origin, values)?;
        let mut nothing;
        let value = if has_state::<B>() {
            state.values.entry(hash, key)
        } else {
            nothing = B::State::default();
            &mut nothing
        };
        let mut context =
            Context::new(outbox, mailbox, roots).with_key(hash, key, &mut state.timers);
        let outcome = bolt.execute(tuple, value, &mut context);
        let Context { edges, cleared, .. } = context;
        if cleared && has_state::<B>() {
            state.values.remove(hash, key);
        }
        if let Err(error) = outcome {
            self.excuse(error, record, sent)?;
        }
        roots.for_each(|root| self.outbox.acks.add(root, edges ^ edge()));
        Ok(())
    }

    /// Sets a tuple aside for an error, if that is wanted and can have left no trace of the tuple.
    #[cold]
    fn excuse(&mut self, error: anyhow::Error, record: Record<'_>, sent: u64) -> Result<()> {
        let is_clean =
            !has_state::<B>() && self.outbox.sent() == sent && !self.outbox.instance.blameless;
        if self.outbox.instance.blameless {
            self.outbox.instance.board.reading.store(0, std::sync::atomic::Ordering::Relaxed);
        }
        match error.is::<BadRecord>()
            || self.sets_aside && is_clean && !error.is::<Stopped>() && !error.is::<Fatal>()
        {
            true => self.set_aside(Why::Bad, &error, record),
            false => Err(error),
        }
    }

    fn set_aside(
        &mut self,
        why: Why,
        reason: &dyn std::fmt::Display,
        record: Record<'_>,
    ) -> Result<()> {
        self.outbox.instance.add_tuple(why, reason, record);
        self.outbox.instance.place(|| format!("from `{}`", record.from()))
    }

    /// Calls the bolt once for each state.
    pub fn for_each_state(
        &mut self,
        call: impl Fn(&mut B, &mut B::State, &mut Context<B>) -> Result<()>,
    ) -> Result<()> {
        let keyed = self.shape().keyed;
        if !has_state::<B>() {
            return self.call(|bolt, context| call(bolt, &mut B::State::default(), context));
        }
        let Self { bolt: Some(bolt), outbox, mailbox, state, .. } = self else { return Ok(()) };
        if !keyed {
            state.values.entry(0, &[]);
        }
        state.values.try_retain(|hash, key, value| {
            outbox.instance.time = outbox.instance.watermark;
            let mut context =
                Context::new(outbox, mailbox, Roots::NONE).with_key(hash, key, &mut state.timers);
            call(bolt, value, &mut context).map(|()| !context.cleared)
        })
    }

    /// Tells the bolt of each state that has changed since the last checkpoint.
    pub fn report_changes(&mut self) -> Result<()> {
        let Self { bolt: Some(bolt), outbox, mailbox, state, .. } = self else { return Ok(()) };
        if !bolt.wants_changes() {
            return Ok(());
        }
        state.values.for_each_changed(|hash, key, value| {
            outbox.instance.time = outbox.instance.watermark;
            let context = Context::new(outbox, mailbox, Roots::NONE);
            bolt.changed(value, &mut context.with_key(hash, key, &mut state.timers))
        })
    }

    /// The timers that follow the clock, or else those that follow the watermark.
    fn alarms(&self, by_clock: bool) -> impl Iterator<Item = Alarm> + use<B> {
        let own = if by_clock { Alarm::Clock } else { Alarm::EventTime };
        [own].into_iter().chain((by_clock != self.shape.timed).then_some(Alarm::Expiry))
    }

    /// When the clock next makes a timer due.
    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.alarms(true)
            .filter_map(|it| self.state.timers[it as usize].first())
            .min()
            .map(Timestamp)
    }

    /// Fires the timers before a time, of the clock or of the watermark.
    pub fn fire(&mut self, by_clock: bool, before: Timestamp) -> Result<()> {
        let mut key = Vec::new();
        loop {
            let first = |&it: &Alarm| self.state.timers[it as usize].first().unwrap_or(i64::MAX);
            let alarm = self.alarms(by_clock).min_by_key(first).expect("a kind of timer");
            let Some(next) = Some(first(&alarm)).filter(|&it| it < before.0) else { return Ok(()) };
            let State { values, timers, .. } = &mut self.state;
            if let Some((time, hash)) =
                timers[alarm as usize].pop(next + 1, &mut key, |it| values.prefetch(it))
            {
                self.ring(alarm, time, hash, &key)?;
            }
        }
    }

    fn ring(&mut self, alarm: Alarm, time: i64, hash: u64, key: &[u8]) -> Result<()> {
        let Self { bolt: Some(bolt), outbox, mailbox, state, .. } = self else { return Ok(()) };
        let (time, is_timed) = (Timestamp(time), self.shape.timed);
        outbox.instance.time = match alarm {
            Alarm::EventTime => time.max(outbox.sent_watermark()),
            Alarm::Expiry if is_timed => time.max(outbox.sent_watermark()),
            _ => outbox.instance.watermark,
        };
        let mut context =
            Context::new(outbox, mailbox, Roots::NONE).with_key(hash, key, &mut state.timers);
        match alarm {
            Alarm::EventTime => {
                bolt.timer(Timer::EventTime(time), state.values.entry(hash, key), &mut context)
            }
            Alarm::Clock => {
                bolt.timer(Timer::Clock(time), state.values.entry(hash, key), &mut context)
            }
            Alarm::Expiry => {
                state.values.remove(hash, key).map_or(Ok(()), |it| bolt.expired(it, &mut context))
            }
        }?;
        if context.cleared {
            state.values.remove(hash, key);
        }
        Ok(())
    }

    /// Moves the watermark on, and fires the timers that it passes.
    pub fn advance(&mut self, watermark: Timestamp) -> Result<()> {
        if watermark <= self.outbox.instance.watermark {
            return Ok(());
        }
        self.outbox.instance.watermark = watermark;
        self.fire(false, watermark)?;
        self.call(|bolt, context| bolt.flush(watermark, context))
    }

    /// Runs the bolt to its end: every timer that is left, but none that those set, and then `finish`.
    pub fn finish(
        &mut self,
        call: impl Fn(&mut B, &mut B::State, &mut Context<B>) -> Result<()>,
    ) -> Result<()> {
        self.outbox.instance.has_ended = true;
        let mut key = Vec::new();
        for alarm in [Alarm::EventTime, Alarm::Clock] {
            while let State { values, timers, .. } = &mut self.state
                && let Some((time, hash)) =
                    timers[alarm as usize].pop(i64::MAX, &mut key, |it| values.prefetch(it))
            {
                self.ring(alarm, time, hash, &key)?;
            }
        }
        self.for_each_state(call)?;
        self.call(|bolt, context| bolt.flush(Timestamp::MAX, context))
    }

    /// Drops the bolt, and serves its tickets and emitters until they are all gone.
    pub fn close(&mut self) -> Result<()> {
        let Self { bolt, outbox, mailbox, .. } = self;
        *bolt = None;
        loop {
            let last = !mailbox.has_senders();
            mailbox.deliver(outbox)?;
            if last {
                return Ok(());
            }
            outbox.flush();
            outbox.instance.check_stop()?;
            let board = &outbox.instance.board;
            board.take(ardea_transport::Order::Checkpoint);
            let ready = || board.has_orders() || !mailbox.has_senders();
            board.doorbell.wait(ardea_transport::Reason::CONTROL, None, ready);
        }
    }
}
