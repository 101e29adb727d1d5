//! Every Linux-only call that Ardea makes. A port to another system replaces this crate.

pub mod futex;
pub mod memory;
pub mod process;
