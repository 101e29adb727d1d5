//! The steps of one component, which call each other directly.

use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use ardea_instance::encoding::{Emit, Encode, Encoder};
use ardea_instance::{Instance, Output, Serde, Timestamp};
use ardea_transport::key;
use serde::Serialize;

/// Takes items, and passes what it makes of them to the steps after it.
pub trait Step<T> {
    fn push(&mut self, item: T, output: &mut Output) -> Result<()>;

    /// As [`Bolt::flush`](crate::Bolt::flush).
    fn flush(&mut self, _until: Timestamp, _output: &mut Output) -> Result<()> {
        Ok(())
    }
}

pub type Next<T> = Box<dyn Step<T>>;

pub struct Readers<T> {
    builders: Vec<Box<dyn Fn() -> Next<T> + Send + Sync>>,
    /// There is one wherever there can be several readers.
    pub clone: Option<fn(&T) -> T>,
}

/// A place between steps. Each instance builds what has been attached to it.
pub struct Node<T>(Arc<Mutex<Readers<T>>>);

impl<T> Clone for Node<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: 'static> Node<T> {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Readers { builders: Vec::new(), clone: None })))
    }

    pub fn readers(&self) -> MutexGuard<'_, Readers<T>> {
        self.0.lock().expect("no panic under this lock")
    }

    pub fn attach<S: Step<T> + 'static>(&self, build: impl Fn() -> S + Send + Sync + 'static) {
        self.readers().builders.push(Box::new(move || Box::new(build())));
    }

    pub fn build(&self) -> Next<T> {
        let readers = self.readers();
        match &readers.builders[..] {
            [only] => only(),
            all => Box::new(Tee(all.iter().map(|build| build()).collect(), readers.clone)),
        }
    }
}

struct Tee<T>(Vec<Next<T>>, Option<fn(&T) -> T>);

impl<T> Step<T> for Tee<T> {
    fn push(&mut self, item: T, output: &mut Output) -> Result<()> {
        let (Some((last, others)), Some(clone)) = (self.0.split_last_mut(), self.1) else {
            return Ok(());
        };
        others.iter_mut().try_for_each(|it| it.push(clone(&item), output))?;
        last.push(item, output)
    }

    fn flush(&mut self, until: Timestamp, output: &mut Output) -> Result<()> {
        self.0.iter_mut().try_for_each(|it| it.flush(until, output))
    }
}

/// Where a step puts what it makes.
pub struct Out<'a, 'b, T> {
    pub(crate) next: &'a mut dyn Step<T>,
    pub(crate) output: &'a mut Output<'b>,
}

impl<T> Out<'_, '_, T> {
    /// Passes an item on, with the event time of the input.
    #[inline(always)]
    pub fn emit(&mut self, item: T) -> Result<()> {
        self.next.push(item, self.output)
    }
}

impl<T> std::ops::Deref for Out<'_, '_, T> {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        self.output
    }
}

impl<T> std::ops::DerefMut for Out<'_, '_, T> {
    fn deref_mut(&mut self) -> &mut Instance {
        self.output
    }
}

/// A function, and the steps after it.
pub struct Apply<F, U>(pub Arc<F>, pub Next<U>);

impl<T, U, F: Fn(T, &mut Out<U>) -> Result<()>> Step<T> for Apply<F, U> {
    fn push(&mut self, item: T, output: &mut Output) -> Result<()> {
        self.0(item, &mut Out { next: &mut *self.1, output })
    }

    fn flush(&mut self, until: Timestamp, output: &mut Output) -> Result<()> {
        self.1.flush(until, output)
    }
}

/// Sends each item one of two ways.
pub struct Fork<F, T>(pub Arc<F>, pub [Next<T>; 2]);

impl<T, F: Fn(&T) -> bool> Step<T> for Fork<F, T> {
    fn push(&mut self, item: T, output: &mut Output) -> Result<()> {
        self.1[usize::from(!self.0(&item))].push(item, output)
    }

    fn flush(&mut self, until: Timestamp, output: &mut Output) -> Result<()> {
        self.1.iter_mut().try_for_each(|it| it.flush(until, output))
    }
}

/// A last step, which emits.
pub struct Tail<F>(pub F);

impl<T, F: FnMut(T, &mut Output) -> Result<()>> Step<T> for Tail<F> {
    fn push(&mut self, item: T, output: &mut Output) -> Result<()> {
        self.0(item, output)
    }
}

/// A tuple for the stream at a position.
pub struct On<T>(pub usize, pub T);

impl<T: Emit> Emit for On<T> {
    #[inline(always)]
    fn stream(&self) -> usize {
        self.0
    }

    #[inline(always)]
    fn encode(&self, encoder: &mut Encoder<'_>) {
        self.1.encode(encoder);
    }

    #[inline(always)]
    fn hash_field(&self, position: usize, hash: u64) -> u64 {
        self.1.hash_field(position, hash)
    }
}

/// The fields of an encoded key, and then any value.
pub struct Pair<'a, V>(pub &'a [u8], pub &'a V);

impl<V: Serialize> Emit for Pair<'_, V> {
    #[inline]
    fn encode(&self, encoder: &mut Encoder<'_>) {
        encoder.raw(self.0);
        Encode::encode(&Serde(self.1), encoder);
    }

    #[inline]
    fn hash_field(&self, position: usize, hash: u64) -> u64 {
        key::hash_field(self.0, position, hash)
    }
}

/// Encodes at the start of a buffer, which grows if it must, and returns the length.
#[inline(always)]
pub fn encode_into(buffer: &mut Vec<u8>, encode: impl Fn(&mut Encoder<'_>)) -> usize {
    loop {
        let len = Encoder::fill(buffer, &encode);
        if len <= buffer.len() {
            return len;
        }
        buffer.resize(len, 0);
    }
}
