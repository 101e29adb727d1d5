//! Topologies written in YAML: from a file to a plan, and from a plan's built-in to its instance.

mod aggregate;
mod builtin;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "redis"))]
mod databases;
mod document;
mod draft;
mod expression;
mod files;
mod foreign;
mod generate;
mod join;
#[cfg(feature = "kafka")]
mod kafka;
mod node;
mod schema;
mod settings;
mod shell;
mod topology;
mod transform;
mod uses;
mod variables;
mod written;

pub use builtin::{check_outputs, run};
pub use schema::json_schema;
pub use topology::load;
