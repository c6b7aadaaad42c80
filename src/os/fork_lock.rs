//! Keeps a fork out of those calls of ours in which the C library or the unwinder holds a lock that the child would
//! inherit. Any number of such calls may run at once.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread::yield_now;
use std::time::{Duration, Instant};

/// A thread may be waiting for itself, since a signal handler can fork inside a call.
const MAX_WAIT_FOR_CALLS: Duration = Duration::from_secs(5);
/// The fork may be waiting for the call, as when another library's fork handler joins its threads.
const MAX_WAIT_FOR_FORK: Duration = Duration::from_millis(250);

// Each side counts itself and then reads the other's count. With SeqCst, at least one of them sees the other.
static CALLS: AtomicU32 = AtomicU32::new(0);
static FORKS: AtomicU32 = AtomicU32::new(0);
/// A call has given up waiting for the latest fork, so no other call waits for it.
static IS_FORK_STALLED: AtomicBool = AtomicBool::new(false);

pub fn before_fork() {
    IS_FORK_STALLED.store(false, SeqCst);
    FORKS.fetch_add(1, SeqCst);
    let start = Instant::now();
    while CALLS.load(SeqCst) != 0 && start.elapsed() < MAX_WAIT_FOR_CALLS {
        yield_now();
    }
}

pub fn in_parent() {
    leave(&FORKS);
}

pub fn in_child() {
    CALLS.store(0, SeqCst);
    FORKS.store(0, SeqCst);
}

pub fn without_fork<R>(call: impl FnOnce() -> R) -> R {
    let must_wait = || FORKS.load(SeqCst) != 0 && !IS_FORK_STALLED.load(SeqCst);
    CALLS.fetch_add(1, SeqCst);
    while must_wait() {
        leave(&CALLS);
        let start = Instant::now();
        while must_wait() {
            if start.elapsed() > MAX_WAIT_FOR_FORK {
                IS_FORK_STALLED.store(true, SeqCst);
            }
            yield_now();
        }
        CALLS.fetch_add(1, SeqCst);
    }
    let result = call();
    leave(&CALLS);
    result
}

/// The count is zero already in a child that was forked since this thread was counted.
fn leave(count: &AtomicU32) {
    let _ = count.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}
