//! CUDA through the driver API, in primary contexts.

mod backend;
mod context;
mod driver;
mod driver_pool;
mod foreign;
mod graph;
pub mod library;
mod owner;
mod peers;
mod stream;
mod virtual_memory;

pub use context::Context;
pub use driver::{check_ordinal, device_count};
pub use driver_pool::DriverPool;
pub use owner::{PER_THREAD_STREAM, current_ordinal, device_of_stream, is_token};
pub use virtual_memory::{VirtualMemory, is_mapped};
