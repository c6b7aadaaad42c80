//! Bounded waits. They poll, so that the side being waited for pays nothing and no lock is needed at exit.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

static LIMIT_MS: AtomicU32 = AtomicU32::new(2000);

const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

pub fn set_limit(milliseconds: u32) {
    LIMIT_MS.store(milliseconds, Relaxed);
}

/// Nothing is waited for once the other threads are dead.
pub fn limit() -> Duration {
    if super::exit::is_terminating() { Duration::ZERO } else { Duration::from_millis(LIMIT_MS.load(Relaxed).into()) }
}

/// The time that one bounded wait has left.
pub struct Patience {
    deadline: Instant,
    pause: Duration,
}

impl Patience {
    pub fn new() -> Self {
        Self { deadline: Instant::now() + limit(), pause: FIRST_PAUSE }
    }

    pub fn has_run_out(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// Sleeps a little, and longer each time.
    pub fn pause(&mut self) {
        std::thread::sleep(self.pause);
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
    }

    /// Whether `done` came true in time.
    pub fn until(&mut self, mut done: impl FnMut() -> bool) -> bool {
        while !done() {
            if self.has_run_out() {
                return false;
            }
            self.pause();
        }
        true
    }

    pub fn extend(&mut self, time: Duration) {
        self.deadline += time;
    }

    /// Runs `work` off the clock: working is not waiting.
    pub fn excluding<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.extend(start.elapsed());
        result
    }
}
