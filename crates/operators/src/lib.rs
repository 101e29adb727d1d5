//! The built-in components. They use only what a user's own could.

mod aggregate;
mod file;
mod fold;
mod join;
mod json;
mod listing;
mod parts;
mod split;
mod stamp;
mod stdout;
mod total;
mod window;
mod windows;
mod words;

pub use aggregate::{Aggregate, Count, Function};
pub use file::{File, Line, Section};
pub use fold::{Fold, Totals};
pub use join::{Cross, Interval, Lookup, Pairs};
pub use json::{JsonLines, Named, Typed, text_of};
pub use parts::Parts;
pub use split::Split;
pub use stdout::{Stdout, stage_json};
pub use window::{Grid, Span, Window};
pub use windows::Windows;
pub use words::words;

// The derive macro's code names the crate that users import.
extern crate ardea_instance as ardea;

#[cfg(test)]
mod tests;
