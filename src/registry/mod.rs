//! Ids, objects and their release. The registry knows an object only by the [`Object`] trait.
//!
//! An object counts its references: ids, dependants and calls in progress. Dropping the last one runs no code. It
//! only puts the object on the thread's pending list, which the outermost call settles once it holds no lock.

pub mod census;
pub mod counters;
mod gates;
pub mod graph;
pub mod hold;
mod id;
mod lookup;
pub mod notes;
mod object;
mod pins;
pub mod queue;
mod reaper;
mod reference;
pub mod release;
pub mod runtime;
mod slot;
mod state;
mod table;
pub mod takedown;
mod thread;

pub use id::{Id, Kind};
pub use lookup::{clone, destroy, find, find_even_if_down, first_id, issue, native, native_if_live, pin, retire};
pub use object::{Destructor, Facts, Object, Standing, Wait};
pub use reference::{Held, Ref, Token, Weak};
pub use table::{Parked, Vacancy};
pub use thread::{Pass, StreamCallback, Thread, Watch};

use crate::gate::ProcessGate;
use crate::os::fork::PerProcess;
use crate::os::sync::Lock;

/// All that one process knows.
pub struct Registry {
    tag: u64,
    pub gate: ProcessGate,
    table: table::Table,
    graph: Lock<graph::Graph>,
    queue: queue::Queue,
    ledger: Lock<counters::Ledger>,
    /// The libraries pinned for objects of the process runtime.
    pub pins: pins::Pins,
}

static REGISTRY: PerProcess<Registry> = PerProcess::new(|| Registry {
    tag: id::draw_tag(),
    gate: ProcessGate::default(),
    table: table::Table::new(),
    graph: Lock::default(),
    queue: queue::Queue::default(),
    ledger: Lock::default(),
    pins: pins::Pins::new(),
});

#[inline]
pub fn get() -> &'static Registry {
    REGISTRY.get()
}

/// For the child's fork handler, before it abandons the parent's state. Takes no lock.
pub fn note_fork() {
    if let Some(parent) = REGISTRY.existing() {
        id::mark_inherited(parent.tag);
    }
    Thread::forget_inherited();
}
