//! Safe owners of CUDA streams, events, memory and library handles. They may be dropped in any order, on any thread, in
//! a forked child, after a device reset and while the process exits.
//!
//! ```
//! use cukeep::{Allocator, Device, Stream};
//!
//! let device = if Device::count()? > 0 { Device::CURRENT } else { Device::HOST };
//! let stream = Stream::new(device)?;
//! let pool = Allocator::new(device, "pool(maximum=64MiB)")?;
//! let mut buffer = pool.allocate(4, &stream)?;
//! drop((stream, pool)); // The buffer keeps both alive.
//!
//! buffer.write(1, [7, 8])?;
//! assert_eq!(buffer.read(0..4)?, [0, 7, 8, 0]);
//! # Ok::<(), cukeep::Error>(())
//! ```
//!
//! # Owners
//!
//! An owner holds one id of an object, and has the methods of [`Object`]. The object is *released*, which runs its
//! native destructor, once it has no id and nothing depends on it. Dropping an owner leaves that to a helper thread,
//! unless a handle's [`Release`] policy says otherwise; [`Object::close`] does it now. Nothing is released at exit.
//!
//! Every owner is `Send` and `Sync`, since the library checks each id and does its own locking. That says nothing of
//! the native pointer that an owner lends, which only `unsafe` code can use.
//!
//! # The library
//!
//! This crate links `libcukeep.so.1`, so it shares its objects with the process's Python and C++ code. The build
//! finds the library in `CUKEEP_LIB_DIR` or through pkg-config, and the program finds it as it would any other. The
//! library's header, `cukeep.h`, is the reference for when a call blocks or fails. [`sys`] declares all of it.
//!
//! The library itself cannot be a Cargo dependency: a second copy would have its own table of ids, and would impose its
//! global allocator and panic hook. To do without `LD_LIBRARY_PATH`, have your build script pass `DEP_CUKEEP_LIB_DIR`
//! to the linker as a run path.

mod device;
mod error;
mod event;
mod handle;
mod memory;
mod object;
mod queue;
mod runtime;
mod stream;
#[rustfmt::skip]
pub mod sys;

pub use device::Device;
pub use error::{Error, ErrorKind, Result};
pub use event::{Event, EventOptions};
pub use handle::{Handle, Release};
pub use memory::{Allocator, Buffer};
pub use object::Object;
pub use queue::{Hold, counters, flush, flush_for, poll};
pub use runtime::Runtime;
pub use stream::{Stream, StreamOptions};

/// The loaded library's version, in the form of [`sys::CUKEEP_VERSION`], which is that of the declarations.
pub fn version() -> u32 {
    // SAFETY: it takes nothing.
    unsafe { sys::cukeep_version() }
}
