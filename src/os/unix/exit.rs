//! Exit under glibc: every handler runs inside `exit`, beside the other threads.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::loader::Library;

static EXIT_ADDRESS: AtomicUsize = AtomicUsize::new(0);

#[used]
#[unsafe(link_section = ".fini_array")]
static BACKSTOP: extern "C" fn() = crate::os::exit::backstop;

unsafe extern "C" {
    static __dso_handle: u8;
    safe fn atexit(hook: extern "C" fn()) -> c_int;
    fn exit(status: c_int) -> !;
    fn __cxa_thread_atexit_impl(hook: extern "C" fn(*mut c_void), argument: *mut c_void, library: *const u8) -> c_int;
}

pub fn prepare() {
    // Our own `exit` may be the main program's stub for it, which is never on the stack.
    let in_libc = Library::loaded("libc.so.6".as_ref()).and_then(|libc| libc.address(c"exit"));
    EXIT_ADDRESS.store(in_libc.unwrap_or(exit as *const () as usize), Relaxed);
}

pub fn register(hook: extern "C" fn()) {
    atexit(hook);
}

/// Runs `hook` when this thread ends, or first thing if it calls `exit`. Takes the loader's lock.
pub fn on_thread_exit(hook: extern "C" fn(*mut c_void)) {
    // SAFETY: the hook ignores its argument, and `__dso_handle` names this library.
    unsafe { __cxa_thread_atexit_impl(hook, std::ptr::null_mut(), &raw const __dso_handle) };
}

/// Whether the C library's `exit` is on this thread's stack. Takes about a microsecond.
pub fn is_inside_exit() -> bool {
    super::stack::any_frame(|frame| frame.function == EXIT_ADDRESS.load(Relaxed))
}

/// Whether the system has killed the other threads, which it does here only once no more code runs.
#[inline(always)]
pub fn is_terminating() -> bool {
    false
}
