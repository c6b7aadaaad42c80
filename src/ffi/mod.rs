//! The C ABI, one file per noun. An export checks, converts, calls and returns. Its doc comment is its entry in
//! `cukeep.h`, where each public module is a section, in the order below. `cukeep.h.in` has the rest of that header.
//!
//! Every export is `unsafe` for the one reason given at the top of that header: pointers must be valid.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod convert;
mod guard;
mod last_error;
mod text;

pub mod types;

pub mod status;

pub mod process;

pub mod object;

pub mod runtime;

pub mod device;

pub mod handle;

pub mod stream;

pub mod event;

pub mod memory;

pub mod allocator;

pub mod adaptor;

pub mod inspect;

pub mod diagnostics;
