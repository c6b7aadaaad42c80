//! Streams, events and library handles.

pub mod detach;
pub mod event;
pub mod handle;
pub mod lease_cache;
pub mod native;
pub mod scratch;
pub mod stream;
