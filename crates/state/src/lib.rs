//! State that the engine holds for a bolt. Nothing here knows of processes or the network.

mod table;

pub use table::Table;

#[cfg(test)]
mod tests;
