//! Calls a bolt with its state. The loop and the test harness both go through here.

use anyhow::Result;
use ardea_state::Table;
use ardea_transport::key;

use crate::bolt::has_state;
use crate::envelope::{Envelope, Roots, Shape};
use crate::outbox::Outbox;
use crate::ticket::Mailbox;
use crate::tuple::Origin;
use crate::wiring::Wiring;
use crate::{Bolt, Context, Tuple};

pub struct Executor<B: Bolt> {
    pub bolt: B,
    pub outbox: Outbox,
    pub mailbox: Mailbox,
    pub shape: Shape,
    /// The state, if it is per key.
    pub table: Table<B::State>,
    /// The state, if it isn't.
    pub own: B::State,
    scratch: Vec<u8>,
}

impl<B: Bolt> Executor<B> {
    pub fn new(bolt: B, outbox: Outbox, wiring: &Wiring) -> Self {
        Self {
            bolt,
            outbox,
            mailbox: Mailbox::new(wiring.board(), wiring.salt()),
            shape: Shape::of(&wiring.assignment.plan, wiring.component()),
            table: Table::new(wiring.salt()),
            own: B::State::default(),
            scratch: Vec::new(),
        }
    }

    /// The shape of its input, with what the compiler can know already filled in.
    #[inline(always)]
    pub fn shape(&self) -> Shape {
        let stateful = has_state::<B>();
        Shape { keyed: stateful && self.shape.keyed, tracked: !stateful && self.shape.tracked }
    }

    pub fn open(&mut self) -> Result<()> {
        self.bolt.open(&mut Context::new(&mut self.outbox, &mut self.mailbox, Roots::NONE, None))
    }

    /// Executes one tuple, and acks it.
    #[inline(always)]
    pub fn execute(
        &mut self,
        origin: &Origin,
        Envelope { hash, roots }: Envelope<'_>,
        values: &[u8],
        edge: impl Fn() -> u64,
    ) -> Result<()> {
        let key = match self.shape().keyed {
            true => Some(key::extract(values, &origin.key, &mut self.scratch)?),
            false => None,
        };
        let tuple = B::In::decode(origin, values)?;
        let state = match key {
            Some(key) => self.table.entry(hash, key),
            None => &mut self.own,
        };
        let mut context = Context::new(&mut self.outbox, &mut self.mailbox, roots, key);
        self.bolt.execute(tuple, state, &mut context)?;
        let Context { edges, cleared, .. } = context;
        match key {
            Some(key) if cleared => self.table.remove(hash, key),
            None if cleared => self.own = B::State::default(),
            _ => {}
        }
        roots.for_each(|root| self.outbox.acks.add(root, edges ^ edge()));
        Ok(())
    }

    /// Calls the bolt once for each state.
    pub fn for_each_state(
        &mut self,
        call: impl Fn(&mut B, &mut B::State, &mut Context<B>) -> Result<()>,
    ) -> Result<()> {
        let keyed = self.shape().keyed;
        let mut keep = |key: Option<&[u8]>, state: &mut B::State| {
            let mut context = Context::new(&mut self.outbox, &mut self.mailbox, Roots::NONE, key);
            call(&mut self.bolt, state, &mut context).map(|()| !context.cleared)
        };
        if keyed {
            self.table.try_retain(|key, state| keep(Some(key), state))?;
        } else if !keep(None, &mut self.own)? {
            self.own = B::State::default();
        }
        Ok(())
    }

    /// Drops the bolt, and serves its tickets and emitters until they are all gone.
    pub fn close(self) -> Result<Outbox> {
        let Self { bolt, mut outbox, mailbox, .. } = self;
        drop(bolt);
        loop {
            let last = !mailbox.has_senders();
            mailbox.deliver(&mut outbox)?;
            if last {
                return Ok(outbox);
            }
            outbox.flush();
            outbox.instance.check_stop()?;
            let board = &outbox.instance.board;
            let ready = || board.has_orders() || !mailbox.has_senders();
            board.doorbell.wait(ardea_transport::Reason::CONTROL, None, ready);
        }
    }
}
