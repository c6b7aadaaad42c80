//! The C library's ways to learn that the process exits.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use super::loader::Library;
use super::wait::Patience;

/// Re-registrations that adoptions and runtimes may use up. The C library never frees one.
const USER_BUDGET: u32 = 256;

static HOOK: OnceLock<extern "C" fn()> = OnceLock::new();
static EXIT_ADDRESS: AtomicUsize = AtomicUsize::new(0);
static USER_REGISTRATIONS: AtomicU32 = AtomicU32::new(0);
static REGISTERING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    static __dso_handle: u8;
    safe fn atexit(hook: extern "C" fn()) -> c_int;
    fn exit(status: c_int) -> !;
    fn __cxa_thread_atexit_impl(hook: extern "C" fn(*mut c_void), argument: *mut c_void, library: *const u8) -> c_int;
}

/// Registers `hook` with `atexit`, now and at each [`rearm`].
pub fn install(hook: extern "C" fn()) {
    // Our own `exit` may be the main program's stub for it, which is never on the stack.
    let in_libc = Library::loaded("libc.so.6".as_ref()).and_then(|libc| libc.address(c"exit"));
    EXIT_ADDRESS.store(in_libc.unwrap_or(exit as *const () as usize), Relaxed);
    HOOK.get_or_init(|| hook);
    rearm();
}

/// Registers the hook again, so that it runs ahead of whatever was registered since. For the first use of the driver
/// and of each vendor library. An earlier registration stays: moving one would leave a moment with none.
pub fn rearm() {
    if let Some(&hook) = HOOK.get() {
        pause_registrations();
        atexit(hook);
        resume_registrations();
    }
}

/// [`rearm`] for events that a program can repeat without bound.
pub fn rearm_within_budget() {
    if USER_REGISTRATIONS.load(Relaxed) < USER_BUDGET {
        USER_REGISTRATIONS.fetch_add(1, Relaxed);
        rearm();
    }
}

/// Keeps a fork out of `atexit`: the child would inherit the C library's lock, and hang in its own exit.
pub fn pause_registrations() {
    // Acquire pairs with `resume_registrations`.
    Patience::new().until(|| !REGISTERING.swap(true, Acquire));
}

pub fn resume_registrations() {
    REGISTERING.store(false, Release);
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
