//! Whole topologies, run as threads.

mod acking;
mod bolts;
mod mistakes;
mod parts;
mod pressure;
mod rewinds;
mod routing;
mod sources;
mod streams;
