//! Closes the process's gate before any vendor's exit handler runs.
//!
//! No single hook is early enough, since a runtime may register its teardown at any time. So there are four:
//!
//! 1. A thread-local destructor, on the loading thread and on each thread that calls us. `exit` runs those first.
//!    It looks for `exit` on the stack, to tell that from the end of a thread.
//! 2. The same look on each call of a thread that has no such destructor pending: its first, those after the
//!    destructor has run, and those from a callback on a helper thread.
//! 3. `atexit`, at load and again after the first use of each runtime or library.
//! 4. `.fini_array`, as a backstop.
//!
//! Windows has the third, and detaching in place of the fourth. It kills the other threads before any DLL detaches,
//! and from then on [`gate::is_exiting`] is true without any hook.

use std::ffi::c_void;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::diagnostics::leaks;
use crate::gate::{self, Phase};
use crate::memory::kinds::logging;
use crate::os::{self, wait::Patience};
use crate::registry::{Thread, Watch, queue};

pub fn install() {
    os::exit::install(begin);
    watch(Thread::current());
}

/// Closes the gate and waits, bounded and once, for the calls in progress. Releases nothing.
extern "C" fn begin() {
    static HAS_WAITED: AtomicBool = AtomicBool::new(false);
    let _ = catch_unwind(|| {
        if HAS_WAITED.load(Relaxed) {
            return;
        }
        if !os::exit::is_terminating() {
            let thread = Thread::current();
            thread.registry.gate.close(Phase::Down);
            Patience::new().until(|| thread.is_alone_in_process());
            leaks::report(thread);
        }
        logging::flush_all();
        HAS_WAITED.store(true, Relaxed);
    });
}

extern "C" fn at_thread_exit(_: *mut c_void) {
    let _ = catch_unwind(|| {
        Thread::current().watch.set(Watch::Spent);
        look();
    });
}

fn look() {
    if os::exit::is_inside_exit() {
        begin();
    }
}

/// For every call that may run foreign code. False if it finds that the process is exiting.
#[inline]
pub fn watch(thread: &Thread) -> bool {
    #[cold]
    fn unwatched(thread: &Thread) -> bool {
        // A callback may be on a thread of ours or the driver's, which must not wait for the loader.
        if thread.watch.get() == Watch::NotYet && !thread.is_nested() {
            thread.watch.set(Watch::Registered);
            os::exit::on_thread_exit(at_thread_exit);
        }
        look();
        !gate::is_exiting()
    }
    thread.watch.get() == Watch::Registered || unwatched(thread)
}

/// For a call that may neither take the loader's lock nor wait, but is about to start the reaper.
pub fn before_queueing(thread: &Thread) {
    let is_unwatched = thread.watch.get() != Watch::Registered;
    if is_unwatched && !queue::has_reaper(thread) && !gate::is_exiting() && os::exit::is_inside_exit() {
        thread.registry.gate.close(Phase::Down);
    }
}
