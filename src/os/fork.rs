//! State that a forked child abandons instead of inheriting.
//!
//! A lock of the parent's may be held by a thread that the child does not have. So the child never looks at the
//! parent's state again: it only counts one more fork, and each [`PerProcess`] value is built anew on first use.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};

pub use super::system::on_fork;

/// Written only in a new child, which has one thread.
static DEPTH: AtomicU32 = AtomicU32::new(0);

/// How many forks lie between the process that loaded the library and this one.
#[inline]
pub fn depth() -> u32 {
    DEPTH.load(Relaxed)
}

/// Makes every [`PerProcess`] value start afresh. For the child's fork handler.
pub fn abandon_inherited() {
    DEPTH.fetch_add(1, Relaxed);
}

struct Entry<T> {
    depth: u32,
    value: T,
}

/// A global that is built on first use in each process and never destroyed.
pub struct PerProcess<T> {
    entry: AtomicPtr<Entry<T>>,
    make: fn() -> T,
}

impl<T: Send + Sync> PerProcess<T> {
    pub const fn new(make: fn() -> T) -> Self {
        Self { entry: AtomicPtr::new(ptr::null_mut()), make }
    }

    /// The value, if this process has built it.
    #[inline]
    pub fn existing(&'static self) -> Option<&'static T> {
        // SAFETY: a published entry is never freed. Acquire pairs with the exchange in `build`.
        let entry = unsafe { self.entry.load(Acquire).as_ref() }?;
        (entry.depth == depth()).then_some(&entry.value)
    }

    #[inline]
    pub fn get(&'static self) -> &'static T {
        self.existing().unwrap_or_else(|| self.build())
    }

    /// Racing builders each make a value and one wins, so nobody waits for a thread that a fork may have removed.
    #[cold]
    fn build(&'static self) -> &'static T {
        loop {
            let old = self.entry.load(Acquire);
            if let Some(value) = self.existing() {
                return value;
            }
            let new = Box::into_raw(Box::new(Entry { depth: depth(), value: (self.make)() }));
            if self.entry.compare_exchange(old, new, AcqRel, Acquire).is_err() {
                // SAFETY: `new` came from `Box::into_raw` and was never shared.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}
