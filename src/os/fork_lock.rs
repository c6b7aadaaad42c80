//! Keeps a fork out of those calls of ours in which the C library or the unwinder holds a lock that the child would
//! inherit. Any number of such calls may run at once.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::yield_now;
use std::time::{Duration, Instant};

/// A thread may be waiting for itself: a signal handler can fork inside a call, or call inside a fork.
const MAX_WAIT: Duration = Duration::from_secs(5);

// Each side counts itself and then reads the other's count. With SeqCst, at least one of them sees the other.
static CALLS: AtomicU32 = AtomicU32::new(0);
static FORKS: AtomicU32 = AtomicU32::new(0);

pub fn before_fork() {
    FORKS.fetch_add(1, SeqCst);
    let start = Instant::now();
    while CALLS.load(SeqCst) != 0 && start.elapsed() < MAX_WAIT {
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
    let start = Instant::now();
    let must_wait = || FORKS.load(SeqCst) != 0 && start.elapsed() < MAX_WAIT;
    CALLS.fetch_add(1, SeqCst);
    while must_wait() {
        leave(&CALLS);
        while must_wait() {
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
