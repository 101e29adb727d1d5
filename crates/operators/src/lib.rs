//! The built-in components. They use only what a user's own could.

mod count;
mod file;
mod listing;
mod split;
mod stamp;
mod stdout;
mod words;

pub use count::Count;
pub use file::{File, Line};
pub use split::Split;
pub use stdout::Stdout;
pub use words::words;

// The derive macro's code names the crate that users import.
extern crate ardea_instance as ardea;

#[cfg(test)]
mod tests;
