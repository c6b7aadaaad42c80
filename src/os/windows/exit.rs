//! Exit on Windows has two parts.
//!
//! First the C runtime runs the program's own exit handlers and static destructors, beside the other threads. Then
//! the system kills those threads wherever they are and detaches the DLLs, each of which only now runs its handlers
//! and destructors. A program that calls `ExitProcess` goes straight to the second part.
//!
//! A runtime that is linked into the program registers its teardown among the program's handlers. Ours is ahead of it
//! if that happened before one of these: our loading, our first use of the driver, a context or a vendor library, the
//! first adoption of a function from each module, or `cukeep_runtime_create`. The last two count 256 times in all.

use std::ffi::{c_int, c_void};

use windows_sys::Win32::System::LibraryLoader::GET_MODULE_HANDLE_EX_FLAG_PIN;

#[link(name = "ntdll", kind = "raw-dylib")]
unsafe extern "system" {
    safe fn RtlDllShutdownInProgress() -> u8;
}

// A DLL's `atexit` has a list of its own. These add to the program's, in each of the system's two C runtimes. They are
// imported rather than looked up, so that the loader has initialized both before us.
#[link(name = "api-ms-win-crt-runtime-l1-1-0", kind = "raw-dylib")]
unsafe extern "C" {
    safe fn _crt_atexit(hook: extern "C" fn()) -> c_int;
}

#[link(name = "msvcrt", kind = "raw-dylib")]
unsafe extern "C" {
    /// The hook's result is ignored, so it need not have one.
    safe fn _onexit(hook: extern "C" fn()) -> *const c_void;
}

/// Makes this library impossible to unload: exit hooks and helper threads point into it.
pub fn prepare() {
    super::loader::handle_of(prepare as *const () as usize, GET_MODULE_HANDLE_EX_FLAG_PIN);
}

pub fn register(hook: extern "C" fn()) {
    _crt_atexit(hook);
    _onexit(hook);
}

/// Does nothing: a DLL's thread-local destructors do not run ahead of the program's exit handlers here.
pub fn on_thread_exit(_hook: extern "C" fn(*mut c_void)) {}

/// The first part of exit cannot be seen from inside it, only by the hook.
pub fn is_inside_exit() -> bool {
    is_terminating()
}

/// A console's control handler runs on a thread of its own, and so interrupts nothing.
pub fn has_interrupted_us() -> bool {
    false
}

/// Whether the system has killed the other threads, so that any lock may be held for ever and any DLL may be torn
/// down. It is true before the first DLL detaches, and false in `FreeLibrary`.
#[inline(always)]
pub fn is_terminating() -> bool {
    RtlDllShutdownInProgress() != 0
}
