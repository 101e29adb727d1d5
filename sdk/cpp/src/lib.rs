//! Ardea's C interface. `include/ardea.h` is generated from it, and `include/ardea.hpp` wraps that.
//!
//! Each function takes only pointers that are valid for what its types say, for the length of the call.
#![allow(unsafe_code, clippy::missing_safety_doc)]

mod class;
mod context;
mod topology;
mod value;
