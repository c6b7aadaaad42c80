//! CUDA through the driver API, in primary contexts.

mod backend;
mod context;
mod driver;
mod driver_pool;
pub mod library;
mod stream;

pub use context::Context;
pub use driver::{check_ordinal, device_count};
pub use driver_pool::DriverPool;

/// The stream values that are tokens, not handles.
pub const NULL_STREAM: usize = 0;
pub const LEGACY_STREAM: usize = 1;
pub const PER_THREAD_STREAM: usize = 2;
