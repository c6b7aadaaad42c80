//! Streams, events and library handles.

pub mod event;
pub mod handle;
pub mod spares;
pub mod stream;
