//! How bytes get from one instance to another: their encoding, the rings that carry them, and the
//! credits that pace them. Nothing here knows what a tuple means.

mod arena;
mod board;
mod bridge;
pub mod bytes;
mod credit;
mod decoder;
mod doorbell;
mod encoder;
mod fragments;
mod histogram;
pub mod key;
mod memory;
mod ring;
mod stopwatch;

pub use arena::{Arena, Layout, RingSlot};
pub use board::{Board, Counts, Metric, Order};
pub use bridge::Bridge;
pub use credit::Throughput;
pub use decoder::{Decoder, Item, Malformed};
pub use doorbell::{Doorbell, Reason};
pub use encoder::Encoder;
pub use fragments::{Assembler, Fragment, MAX_TUPLE};
pub use histogram::{Durations, Histogram};
pub use memory::Shared;
pub use ring::{Frame, FrameKind, Reader, Writer};
pub use stopwatch::Stopwatch;

#[cfg(test)]
mod tests;
