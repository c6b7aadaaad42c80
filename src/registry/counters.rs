//! The counters, and the first vendor error.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use crate::error::Error;

#[derive(Clone, Copy)]
pub enum Count {
    /// Less those that failed.
    Created,
    Released,
    Queued,
    Abandoned,
    Failed,
    StaleDestroys,
}

/// One thread's share of each counter. Only that thread writes it, so counting needs no locked instruction.
#[derive(Default)]
#[repr(align(64))]
pub struct Tally {
    counts: [AtomicI64; 6],
    pub number: usize,
}

impl Tally {
    #[inline]
    pub fn add(&self, count: Count, change: i64) {
        let cell = &self.counts[count as usize];
        cell.store(cell.load(Relaxed) + change, Relaxed);
    }
}

/// Every tally. That of a thread that has ended keeps its counts and goes to the next new thread.
#[derive(Default)]
pub struct Ledger {
    all: Vec<&'static Tally>,
    idle: Vec<&'static Tally>,
    first_vendor_error: Option<Error>,
}

impl Ledger {
    pub fn lend(&mut self) -> &'static Tally {
        self.idle.pop().unwrap_or_else(|| {
            let tally = Box::leak(Box::new(Tally { number: self.all.len(), ..Tally::default() }));
            self.all.push(tally);
            tally
        })
    }

    pub fn take_back(&mut self, tally: &'static Tally) {
        self.idle.push(tally);
    }
}

/// Whether a thread that the system has killed holds the ledger, so that nothing here may be called.
pub fn are_lost() -> bool {
    crate::os::exit::is_terminating() && super::get().ledger.try_lock().is_none()
}

/// Exact when no other thread is at work.
pub fn read(count: Count) -> u64 {
    let ledger = super::get().ledger.lock();
    ledger.all.iter().map(|tally| tally.counts[count as usize].load(Relaxed)).sum::<i64>().try_into().unwrap_or(0)
}

pub fn live() -> u64 {
    let ended = read(Count::Released) + read(Count::Abandoned);
    read(Count::Created).saturating_sub(ended)
}

/// Remembers the error if it is the first, and hands it back.
#[cold]
pub fn note_vendor_error(error: Error) -> Error {
    if !are_lost() {
        super::get().ledger.lock().first_vendor_error.get_or_insert_with(|| error.clone());
    }
    error
}

pub fn first_vendor_error() -> Option<Error> {
    super::get().ledger.lock().first_vendor_error.clone()
}
