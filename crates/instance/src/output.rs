//! A way to emit that names no component's type, for code that runs inside sources and bolts alike.

use std::ops::{Deref, DerefMut};

use anyhow::Result;

use crate::envelope::Roots;
use crate::outbox::Outbox;
use crate::tuple::{Emit, Encoded};
use crate::{Instance, Timestamp};

/// Emits for whichever component is being called.
pub struct Output<'a> {
    pub(crate) outbox: &'a mut Outbox,
    pub(crate) roots: Roots<&'a [u8]>,
    pub(crate) edges: &'a mut u64,
    /// Where the tuples of a source go, if it must keep them.
    pub(crate) kept: Option<&'a mut Vec<Encoded>>,
}

impl Output<'_> {
    /// Emits a tuple, with the [`time`](Instance::time) that holds now.
    #[inline(always)]
    pub fn emit(&mut self, tuple: impl Emit) -> Result<()> {
        match &mut self.kept {
            Some(kept) => kept.push(Encoded::new(&tuple)),
            None => *self.edges ^= self.outbox.emit(tuple, &self.roots)?,
        }
        Ok(())
    }

    /// Emits a tuple of the first stream for each item, a little faster than one by one.
    #[doc(hidden)]
    #[inline(always)]
    pub fn emit_each<I, T: Emit>(
        &mut self,
        items: impl Iterator<Item = I>,
        make: impl Fn(I) -> T,
    ) -> Result<()> {
        match &mut self.kept {
            Some(kept) => kept.extend(items.map(|it| Encoded::new(&make(it)))),
            None => *self.edges ^= self.outbox.emit_each(items, make, &self.roots)?,
        }
        Ok(())
    }

    /// Sets that time. Below the last watermark that was sent on, it would make tuples late.
    #[inline(always)]
    pub fn set_time(&mut self, time: Timestamp) {
        self.time = time;
    }

    /// Sets a record aside.
    pub fn reject(&mut self, record: &impl serde::Serialize, reason: impl std::fmt::Display) {
        self.add_letter(crate::letters::Why::Bad, reason, record, None);
    }

    /// In a source, gives the record in hand its event time. It returns false if that sets the
    /// record aside.
    #[inline(always)]
    pub fn admit(&mut self, time: Timestamp, record: &impl serde::Serialize) -> bool {
        let verdict = self.outbox.instance.admit(time);
        verdict.map_err(|(why, reason)| self.add_letter(why, reason, record, None)).is_ok()
    }
}

impl Deref for Output<'_> {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.outbox.instance
    }
}

impl DerefMut for Output<'_> {
    fn deref_mut(&mut self) -> &mut Instance {
        &mut self.outbox.instance
    }
}
