//! Topologies written in YAML: from a file to a plan, and from a plan's built-in to its instance.

mod aggregate;
mod builtin;
mod components;
mod document;
mod files;
mod node;
mod settings;
mod topology;
mod variables;

pub use builtin::{check_outputs, run};
pub use topology::load;
