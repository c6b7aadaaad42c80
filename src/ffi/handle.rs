//! Handles: those of the vendor libraries, and adopted pointers.

use std::ffi::{c_char, c_void};

use super::convert;
use super::guard::{Call, guard};
use super::status::cukeep_status;
use super::types::{cukeep_allocator, cukeep_buffer, cukeep_handle, cukeep_runtime, cukeep_stream};
use crate::device::cuda::library::Known;
use crate::error::{Result, refuse};
use crate::memory::{binding, pressure};
use crate::object::{Destructor, PackedPolicy, Policy};
use crate::release::{self, Thread};
use crate::resource::detach::detach;
use crate::resource::handle::{self, Handle};
use crate::runtime::{Adoption, adopt};
use crate::table::{Id, Kind};

/// Flags of cukeep_handle_adopt and cukeep_handle_adopt_with, of which at most one may be given. They say where the
/// destructor runs. Without one, a drop queues the release and the destructor runs on any thread.
///
/// A drop releases now, and the destructor never runs on a thread of cukeep's or the driver's. A release that has to be
/// queued is left to the thread that let the handle go: to its next cukeep_poll, flush, inline drop, cukeep_destroy of
/// a hold, creation of a library's handle, or allocation that runs out of memory. If that thread is not the program's,
/// or has ended, such a call on any thread takes it.
pub const CUKEEP_RELEASE_INLINE: u32 = 1;
/// As inline on the thread that adopts the handle. On any other, the release is queued for that thread, or abandoned if
/// the thread has ended or another shuts the handle's runtime down.
pub const CUKEEP_RELEASE_THIS_THREAD: u32 = 2;
/// As inline, but only after a destroy or a releasing shutdown. Of the calls that end the ids of the handle and of its
/// dependants, the last decides: after a drop, cukeep_destroy_later, cukeep_free_later or cukeep_finalize, the handle
/// is abandoned.
pub const CUKEEP_RELEASE_EXPLICIT: u32 = 4;

#[inline(always)]
fn policy(thread: &Thread, flags: u32) -> Result<PackedPolicy> {
    #[cold]
    fn rare(thread: &Thread, flags: u32) -> Result<Policy> {
        convert::flags(flags, CUKEEP_RELEASE_INLINE | CUKEEP_RELEASE_THIS_THREAD | CUKEEP_RELEASE_EXPLICIT)?;
        match flags {
            CUKEEP_RELEASE_THIS_THREAD => Ok(release::this_thread(thread)),
            CUKEEP_RELEASE_EXPLICIT => Ok(Policy::Explicit { was_dropped: false }),
            _ => refuse!(
                InvalidArgument,
                "the flags {flags:#x} name more than one release policy; give one CUKEEP_RELEASE_*"
            ),
        }
    }
    match flags {
        0 => Ok(Policy::BACKGROUND.pack()),
        CUKEEP_RELEASE_INLINE => Ok(Policy::Inline.pack()),
        _ => rare(thread, flags).map(Policy::pack),
    }
}

/// Runs where the handle's release policy says, and must not throw.
pub type cukeep_destructor = Option<unsafe extern "C-unwind" fn(native: *mut c_void)>;

fn create(thread: &Thread, device: i32, library: &str, leased: bool) -> Result<Id> {
    Handle::create(thread, device, Known::named(library)?, leased, |device, make| {
        pressure::relieving(thread, device, make)
    })
}

/// Creates a handle of "cublas", "cublaslt", "cusolver" (dense), "cusparse", "curand" (the default generator), "cufft"
/// (an empty plan), "cudnn", "cutensor", "custatevec" or "cutensornet". The caller owns the id. Blocks: it first runs
/// the queued releases of the device's handles, the library may take seconds to start, and if memory is short it makes
/// room as cukeep_buffer_create does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_handle_create(
    device: i32,
    library: *const c_char,
    out: *mut cukeep_handle,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::create("cukeep_handle_create", out, |thread| {
            create(thread, device, convert::text(library, "the library's name")?, false)
        })
    }
}

/// Like cukeep_handle_create, but takes an idle handle from the device's cache if there is one, and the release
/// returns it there, on the default stream. Put back any other setting that you change. The cache keeps four handles
/// of a library; those of curand and cufft, and any that was given memory, are destroyed instead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_handle_lease(
    device: i32,
    library: *const c_char,
    out: *mut cukeep_handle,
) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::create("cukeep_handle_lease", out, |thread| {
            create(thread, device, convert::text(library, "the library's name")?, true)
        })
    }
}

/// Takes ownership of `native`, unless it fails. The caller owns the id. With a NULL destructor the pointer is only
/// borrowed. The library that holds the destructor stays loaded until a shutdown of the runtime returns OK; one that
/// lies in no library (a ctypes or cffi callback) needs a runtime from cukeep_runtime_create. `flags` is 0 or one of
/// CUKEEP_RELEASE_*. Blocks behind the dynamic loader, the first time that it sees a destructor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_handle_adopt(
    runtime: cukeep_runtime,
    native: *mut c_void,
    destructor: cukeep_destructor,
    flags: u32,
    out: *mut cukeep_handle,
) -> cukeep_status {
    // SAFETY: the header's rules for pointers and functions.
    unsafe {
        convert::create("cukeep_handle_adopt", out, |thread| {
            let (function, policy) = (destructor.map(|function| function as usize), policy(thread, flags)?);
            let destructor = Destructor::plain(destructor);
            adopt(thread, Id(runtime.id), Adoption { native: native as usize, destructor, function, policy })
        })
    }
}

/// cukeep_handle_adopt for a destructor that takes a context and can fail. A result other than 0 is counted and kept
/// as a vendor error. `context` stays the caller's, and must be valid until the destructor runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_handle_adopt_with(
    runtime: cukeep_runtime,
    native: *mut c_void,
    destructor: Option<unsafe extern "C-unwind" fn(native: *mut c_void, context: *mut c_void) -> i32>,
    context: *mut c_void,
    flags: u32,
    out: *mut cukeep_handle,
) -> cukeep_status {
    // SAFETY: the header's rules for pointers and functions.
    unsafe {
        convert::create("cukeep_handle_adopt_with", out, |thread| {
            let (function, policy) = (destructor.map(|function| function as usize), policy(thread, flags)?);
            let destructor = Destructor::fallible(destructor, context as usize);
            adopt(thread, Id(runtime.id), Adoption { native: native as usize, destructor, function, policy })
        })
    }
}

/// For a binding that has adopted a handle with flags 0, whose native destructor may call back into an interpreter.
/// Once that runtime is shut down, or if it is already, no helper starts the destructor, and the shutdown waits
/// (bounded) for one that has. Unlike adoption into the runtime, this leaves the handle usable, and a destroy or a
/// flush still releases it. Never blocks.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_handle_set_interpreter(handle: cukeep_handle, interpreter: cukeep_runtime) -> cukeep_status {
    guard("cukeep_handle_set_interpreter", Call::Accessor, |thread| {
        release::interpreter::set(thread, Id(handle.id), Id(interpreter.id))
    })
}

/// Declares that a stream, of any device, uses the handle, as a kernel does a texture. The handle depends on the
/// stream, as by cukeep_depend, and its release waits until the stream has done the work that it had by then. A null
/// stream is the default stream of the handle's device. If the stream is capturing, the use is its graph's instead: the
/// graph keeps the handle, and the workspace that it has now, until the graph, its clones and their instances are gone.
/// Never blocks. In a host function it sees no capture.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_handle_use_on(handle: cukeep_handle, stream: cukeep_stream) -> cukeep_status {
    guard("cukeep_handle_use_on", Call::Accessor, |thread| handle::use_on(thread, Id(handle.id), Id(stream.id)))
}

/// cukeep_destroy for a handle.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_handle_destroy(handle: cukeep_handle) -> cukeep_status {
    convert::destroy("cukeep_handle_destroy", handle)
}

/// Ends the id and gives the native pointer to the caller, who must then destroy it: no destructor runs, whatever the
/// policy, and a leased handle does not return to its cache. The handle counts as released, and lets go of what it
/// depends on, which blocks as cukeep_destroy does.
///
/// A failure changes nothing. It is BUSY while another id, a dependant (also a queued one), a CUDA graph or a call on
/// another thread holds the handle, or a stream that was declared to use it has any work left. It is INVALID_ARGUMENT
/// for a snapshot, and while a created handle has a workspace, an allocator or a stream other than a default one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_handle_detach(handle: cukeep_handle, out: *mut *mut c_void) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe {
        convert::produce("cukeep_handle_detach", out, |thread| {
            detach(thread, Id(handle.id)).map(|native| native as *mut c_void)
        })
    }
}

/// The native pointer, borrowed for as long as an id of the handle lives. For cufft it holds the int. Never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_handle_native(handle: cukeep_handle, out: *mut *mut c_void) -> cukeep_status {
    // SAFETY: the header's rule for pointers.
    unsafe { convert::native(&"cukeep_handle_native", handle.id, &Kind::Handle, out) }
}

/// Sets the stream of a created handle, which then depends on it instead of the one before. The caller keeps both ids.
/// A workspace stays bound, and the new stream waits for the old one's use of it and of memory from the handle's
/// allocator. If the new stream is capturing, its graph waits instead, so set the stream again for work after the
/// capture. Never blocks.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_handle_set_stream(handle: cukeep_handle, stream: cukeep_stream) -> cukeep_status {
    guard("cukeep_handle_set_stream", Call::Ordinary, |thread| {
        handle::set_stream(thread, &Handle::find(thread, Id(handle.id))?, Id(stream.id))
    })
}

/// Sets the workspace of a cublas, cufft or custatevec handle, which then depends on it instead of the one before.
/// Null takes it away. INVALID_ARGUMENT if that leaves the handle less than it needs: a cufft plan that has been made
/// needs its work area, and custatevec its default size, or none if it has an allocator. The caller keeps both ids.
/// Blocks only to release the old workspace.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_handle_set_workspace(handle: cukeep_handle, buffer: cukeep_buffer) -> cukeep_status {
    guard("cukeep_handle_set_workspace", Call::Ordinary, |thread| {
        binding::set_workspace(thread, &Handle::find(thread, Id(handle.id))?, Id(buffer.id))
    })
}

/// Makes a custatevec or cutensornet handle allocate from `allocator`, on which it then depends instead of the one
/// before. What it has allocated already goes back where it came from. The caller keeps both ids. Blocks only to
/// release the old allocator.
#[unsafe(no_mangle)]
pub extern "C" fn cukeep_handle_set_allocator(handle: cukeep_handle, allocator: cukeep_allocator) -> cukeep_status {
    guard("cukeep_handle_set_allocator", Call::Ordinary, |thread| {
        binding::set_allocator(thread, &Handle::find(thread, Id(handle.id))?, Id(allocator.id))
    })
}

/// Names the file to load a library from, and overrides CUKEEP_<LIBRARY>_PATH. Without either, a copy that is already
/// loaded is used, else the CUDA 13 and then the CUDA 12 soname. NULL forgets the path. BUSY once the library has been
/// loaded from elsewhere. Both strings stay the caller's. Never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cukeep_library_set_path(library: *const c_char, path: *const c_char) -> cukeep_status {
    guard("cukeep_library_set_path", Call::Accessor, |_| {
        // SAFETY: the header's rule for pointers.
        let (library, path) = unsafe {
            let path = if path.is_null() { None } else { Some(convert::path(path, "the path")?) };
            (convert::text(library, "the library's name")?, path)
        };
        Known::named(library)?.set_path(path.filter(|path| !path.is_empty()).map(Into::into))
    })
}
