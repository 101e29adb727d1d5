//! Topologies written in YAML: from a file to a plan, and from a plan's built-in to its instance.

mod builtin;
mod components;
mod document;
mod node;
mod settings;
mod topology;
mod variables;

pub use builtin::run;
pub use topology::load;
