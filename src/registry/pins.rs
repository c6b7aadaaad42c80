//! Keeps the libraries that hold a runtime's destructors and callbacks from being unloaded.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::thread::Thread;
use crate::os::hash::{IntMap, IntSet};
use crate::os::sync::Lock;
use crate::os::{self, loader::Library};

/// The functions that a thread has lately had accepted, each with the serial number of its runtime's pins.
#[derive(Default)]
pub struct Memo([Cell<(usize, u64)>; 16]);

#[derive(Default)]
struct Pinned {
    functions: IntSet<usize>,
    libraries: IntMap<usize, Option<Library>>,
}

pub struct Pins {
    serial: u64,
    pinned: Lock<Pinned>,
}

impl Pins {
    pub fn new() -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        Self { serial: SERIAL.fetch_add(1, Relaxed), pinned: Lock::default() }
    }

    /// Pins the library that holds `function`. If it lies in none, the answer is `allow_generated`.
    #[inline]
    pub fn pin(&self, thread: &Thread, function: usize, allow_generated: bool) -> bool {
        let memo = &thread.pinned.0[(function / 16 + self.serial as usize) % thread.pinned.0.len()];
        if memo.get() != (function, self.serial) {
            if !self.pin_slowly(function) && !allow_generated {
                return false;
            }
            memo.set((function, self.serial));
        }
        true
    }

    #[cold]
    fn pin_slowly(&self, function: usize) -> bool {
        if self.pinned.lock().functions.contains(&function) {
            return true;
        }
        let Some(module) = os::loader::module_of(function) else { return false };
        let mut pinned = self.pinned.lock();
        pinned.functions.insert(function);
        let replaced = pinned.libraries.insert(module.base, module.pin);
        drop(pinned);
        if replaced.is_none() {
            // The library has just been used, so it may just have registered its teardown.
            os::exit::rearm_within_budget();
        }
        true
    }

    /// Lets the libraries go, which may unload them.
    pub fn unpin(&self) {
        let pinned = std::mem::take(&mut *self.pinned.lock());
        drop(pinned);
    }
}

impl Drop for Pins {
    /// Only a shutdown says that a library is no longer needed.
    fn drop(&mut self) {
        self.pinned.get_mut().libraries.drain().filter_map(|(_, pin)| pin).for_each(Library::keep);
    }
}
