//! State that the engine holds for a bolt, and the files that keep it. Nothing here knows of
//! processes or the network.

mod chain;
mod changes;
pub mod file;
mod load;
mod snapshot;
mod state;
mod table;
mod timers;

pub use chain::Chain;
pub use changes::{Changes, Entry};
pub use load::Load;
pub use snapshot::{Attempt, Batch, Preload, Snapshot, StateFile, file_name, parse_file_name};
pub use state::{Alarm, State, for_each_value};
pub use table::Table;
pub use timers::Timers;

#[cfg(test)]
mod tests;
