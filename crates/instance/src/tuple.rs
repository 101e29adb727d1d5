//! Tuples as types. On the wire a tuple is only its values; the plan has their names.

use std::marker::PhantomData;

use anyhow::Result;
use ardea_plan::Stream;
use ardea_transport::{Encoder, key};

use crate::Record;

/// A type that a component can emit. `#[derive(Tuple)]` implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be emitted",
    note = "put `#[derive(Tuple)]` on it, or use `()` to emit nothing"
)]
pub trait Emit {
    /// The streams that values of this type go to, unless only the plan knows them.
    fn streams() -> Vec<Stream>
    where
        Self: Sized,
    {
        Vec::new()
    }

    /// The position of this value's stream.
    #[inline(always)]
    fn stream(&self) -> usize {
        0
    }

    /// Writes each field in turn.
    fn encode(&self, encoder: &mut Encoder<'_>);

    /// Adds one field to a key's hash.
    fn hash_field(&self, position: usize, hash: u64) -> u64;
}

impl Emit for () {
    fn encode(&self, _: &mut Encoder<'_>) {}

    fn hash_field(&self, _: usize, hash: u64) -> u64 {
        hash
    }
}

/// A tuple type with one stream: a struct.
#[diagnostic::on_unimplemented(message = "a variant must hold a struct that derives `Tuple`")]
pub trait Fields {
    /// The names of its fields.
    const NAMES: &[&str];
}

/// A type that a bolt or a sink can take, which may borrow from the tuple's bytes.
/// `#[derive(Tuple)]` implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` isn't a tuple",
    note = "put `#[derive(Tuple)]` on it"
)]
pub trait Tuple<'a>: Sized {
    /// Reads the values that came from `origin`.
    fn decode(origin: &'a Origin, values: &'a [u8]) -> Result<Self>;
}

/// The stream that a tuple came from.
#[derive(Clone, Debug)]
pub struct Origin {
    pub(crate) from: String,
    pub(crate) stream: Stream,
    pub(crate) variant: usize,
    /// The positions of the key's fields.
    pub(crate) key: Vec<usize>,
}

impl Origin {
    /// A stream outside of any wiring.
    pub(crate) fn of(from: &str, stream: Stream) -> Self {
        Self { from: from.to_owned(), stream, variant: 0, key: Vec::new() }
    }

    /// Which variant of the reader's input type its tuples become.
    #[inline(always)]
    pub fn variant(&self) -> usize {
        self.variant
    }
}

/// Says that a stream of `Self` can be wired to a component that takes `In`.
#[diagnostic::on_unimplemented(
    message = "a stream of `{Self}` can't feed a component that takes `{In}`",
    note = "choose a stream with `.stream(Enum::VARIANT)`, or an input with `.to(Enum::VARIANT)`"
)]
pub trait Feeds<In> {}

impl<T: Emit> Feeds<T> for T {}
impl<T: Emit> Feeds<Record<'static>> for T {}

/// The variant of the enum `E` that holds a `T`: one of a component's streams or inputs.
pub struct Variant<E, T> {
    /// Its position in the enum.
    pub position: usize,
    /// Its name in the plan.
    pub name: &'static str,
    types: PhantomData<fn() -> (E, T)>,
}

impl<E, T> Variant<E, T> {
    #[doc(hidden)]
    pub const fn new(position: usize, name: &'static str) -> Self {
        Self { position, name, types: PhantomData }
    }
}

/// A tuple whose values are already encoded.
#[derive(Clone, Debug, Default)]
pub struct Encoded {
    /// The position of its stream.
    pub stream: usize,
    /// Its values, one after another.
    pub values: Vec<u8>,
}

impl Encoded {
    /// Encodes a tuple.
    pub fn new(tuple: &(impl Emit + ?Sized)) -> Self {
        let mut encoded = Self::default();
        encoded.set(tuple);
        encoded
    }

    /// Encodes another tuple, in the same memory.
    #[inline]
    pub fn set(&mut self, tuple: &(impl Emit + ?Sized)) {
        self.stream = tuple.stream();
        self.values.clear();
        Encoder::append(&mut self.values, |encoder| tuple.encode(encoder));
    }
}

impl Emit for &Encoded {
    #[inline]
    fn stream(&self) -> usize {
        self.stream
    }

    #[inline]
    fn encode(&self, encoder: &mut Encoder<'_>) {
        encoder.raw(&self.values);
    }

    fn hash_field(&self, position: usize, hash: u64) -> u64 {
        key::hash_field(&self.values, position, hash)
    }
}
