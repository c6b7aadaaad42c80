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
//! and from then on [`phase::is_exiting`] is true without any hook.
//!
//! The `atexit` at load and `.fini_array` precede a teardown only by the luck of link order. The later `atexit`
//! precedes one that was registered at first use, and only the thread-local destructor precedes one that came much
//! later.
//!
//! Exit's wait for the calls inside the gate is bounded, because Python stops a daemon thread wherever it is.

use std::ffi::c_void;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::diagnostics::leaks;
use crate::memory::adaptors::logging;
use crate::os::phase::{self, Phase};
use crate::os::{self, wait::Deadline};
use crate::release::{Thread, Watch, helpers};
use crate::runtime::process_gate;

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
        if os::exit::is_terminating() {
            logging::flush_all();
        } else {
            // Nothing here allocates or takes a lock, since a signal handler may have interrupted whoever holds it.
            let (gate, own) = (process_gate(), Thread::existing().map(|thread| &**thread.flags));
            gate.close(Phase::Down);
            Deadline::new().until(|| !gate.has_others(own));
            finish();
        }
        HAS_WAITED.store(true, Relaxed);
    });
}

/// Writes what the user asked to have at exit, once the gate has closed.
pub fn finish() {
    leaks::report();
    logging::flush_all();
}

extern "C" fn at_thread_exit(_: *mut c_void) {
    let _ = catch_unwind(|| {
        Thread::existing().inspect(|thread| thread.watch.set(Watch::Spent));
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
        !phase::is_exiting()
    }
    thread.watch.get() == Watch::Registered || unwatched(thread)
}

/// Looks for exit as a call that may run foreign code does.
pub fn has_begun() -> bool {
    phase::is_exiting() || !watch(Thread::current())
}

/// For a call that may neither take the loader's lock nor wait, but is about to start a helper.
pub fn before_queueing(thread: &Thread) {
    let is_unwatched = thread.watch.get() != Watch::Registered;
    if is_unwatched && !helpers::is_watching() && !phase::is_exiting() && os::exit::is_inside_exit() {
        thread.process_gate.close(Phase::Down);
    }
}
