//! The built-in components. They use only what a user's own could.

mod aggregate;
mod block;
mod csv;
mod dialect;
mod file;
mod fold;
mod follow;
mod join;
pub mod json;
mod layout;
mod listing;
mod merge;
mod multilang;
mod parts;
mod quotes;
mod row;
mod scan;
mod shell;
mod shell_bolt;
mod split;
mod stamp;
mod stdout;
mod structs;
mod total;
mod unpack;
mod window;
mod windows;
mod words;

pub use aggregate::{Aggregate, Count, Function};
pub use block::Section;
pub use csv::Csv;
pub use dialect::{Dialect, Given, Type};
pub use file::{File, Format, Line, Text};
pub use fold::{Fold, Totals};
pub use join::{Cross, Interval, Lookup, Pairs};
pub use json::{JsonLines, Parse, Typed};
pub use layout::{Compression, Layout};
pub use merge::Merge;
pub use parts::Parts;
pub use row::{DELETE, NIL, OPERATION, Row};
pub use shell::{Shell, ShellSpout};
pub use shell_bolt::ShellBolt;
pub use split::Split;
pub use stdout::Stdout;
pub use window::{Grid, Span, Window};
pub use windows::Windows;
pub use words::words;

// The derive macro's code names the crate that users import.
extern crate ardea_instance as ardea;

#[cfg(test)]
mod tests;
