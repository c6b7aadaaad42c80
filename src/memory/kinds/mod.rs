//! The kinds of allocator, a file each. Every one has a `create` that returns the new allocator's id.

pub mod aligned;
pub mod binning;
pub mod callback;
pub mod driver_pool;
pub mod failure_callback;
pub mod fallback;
pub mod limiting;
pub mod logging;
pub mod pool;
pub mod prefetch;
pub mod source;
pub mod statistics;
pub mod tracking;
