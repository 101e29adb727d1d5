//! The native half of the Python package: Ardea's instance loop, on the interpreter's main thread.
//!
//! That thread keeps the interpreter's lock until it sleeps, so a batch enters Python only once.

mod bolts;
mod chain;
mod context;
mod decode;
mod encode;
mod ends;
mod errors;
mod fold;
mod harness;
mod object;
mod parent;

/// What `ardea/_native.pyi` describes.
#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::context::{Context, Ticket};
    #[pymodule_export]
    use crate::harness::BoltTest;
    #[pymodule_export]
    use crate::object::{dump, load};
    #[pymodule_export]
    use crate::parent::{Parent, describe, outline, serve};
}
