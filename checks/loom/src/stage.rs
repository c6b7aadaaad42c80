//! The calls that race, framed as `src/ffi/guard.rs` frames them, and a resource that notices misuse.

use std::ffi::c_void;
use std::sync::Arc;

use loom::cell::UnsafeCell;

use crate::error::{Result, Status};
use crate::object::graph::Role;
use crate::object::{self, Destructor, Policy};
use crate::os::{self, thread};
use crate::release::{self, Thread};
use crate::runtime::{self, Adoption};
use crate::table::Id;

/// Runs `race` in every interleaving with up to LOOM_MAX_PREEMPTIONS preemptions, which is 2 unless set.
pub fn explore(race: fn()) {
    // The queue's hints are plain statics, which two races at once would clear for each other.
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(2);
    model.max_branches = 20_000;
    model.check(move || {
        os::sync::restock();
        release::prepare();
        // Builds the queue, and clears the hints that the execution before has left in statics.
        call(flush).unwrap();
        race();
        thread::join_helpers();
        thread::clean_up();
        os::fork::end_process();
    });
}

/// Runs `first` on this thread and `second` on another.
pub fn both<A, B: Send + 'static>(first: impl FnOnce() -> A, second: impl FnOnce() -> B + Send + 'static) -> (A, B) {
    let other = thread::start(second);
    (first(), other.join().unwrap())
}

/// Plain memory that its destructor writes. loom fails an access that is not ordered with that.
#[derive(Clone, Default)]
pub struct Resource(Arc<UnsafeCell<u32>>);

// SAFETY: loom checks each access.
unsafe impl Send for Resource {}

impl Resource {
    pub fn releases(&self) -> u32 {
        // SAFETY: as above.
        self.0.with(|releases| unsafe { *releases })
    }

    pub fn touch(&self) {
        assert_eq!(self.releases(), 0, "used after its release");
    }

    pub fn release(&self) {
        // SAFETY: as above.
        self.0.with_mut(|releases| unsafe { *releases += 1 });
    }

    pub fn address(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    /// The resource must outlive its release.
    pub fn adopt(&self, runtime: Id, policy: Policy) -> Result<Id> {
        unsafe extern "C-unwind" fn destroy(native: *mut c_void) {
            // SAFETY: it is the address of a live resource, and loom checks the access.
            unsafe { (*native.cast::<UnsafeCell<u32>>()).with_mut(|releases| *releases += 1) };
        }
        // SAFETY: as above.
        let destructor = unsafe { Destructor::plain(Some(destroy)) };
        call(|thread| {
            runtime::adopt(
                thread,
                runtime,
                Adoption { native: self.address(), destructor, function: None, policy: policy.pack() },
            )
        })
    }
}

pub fn adopted() -> (Resource, Id) {
    adopted_as(Policy::BACKGROUND)
}

pub fn adopted_as(policy: Policy) -> (Resource, Id) {
    let resource = Resource::default();
    let id = resource.adopt(Id::NULL, policy).unwrap();
    (resource, id)
}

pub fn new_runtime() -> Id {
    call(|thread| runtime::create(thread, Id::NULL, String::new())).unwrap()
}

pub fn call<T>(work: impl FnOnce(&Thread) -> Result<T>) -> Result<T> {
    let thread = Thread::current();
    let result = work(thread);
    release::run_pending(thread);
    result
}

/// For accessors and `destroy_later`, which queue what they are the last to let go.
pub fn queueing<T>(work: impl FnOnce(&Thread) -> Result<T>) -> Result<T> {
    let thread = Thread::current();
    let result = work(thread);
    release::queue_pending(thread);
    result
}

pub fn destroy(id: Id) -> Result<()> {
    call(|thread| release::destroy(thread, id))
}

pub fn destroy_later(id: Id) -> Result<()> {
    queueing(|thread| release::destroy_later(thread, id))
}

pub fn drop_inline(id: Id) -> Result<()> {
    release::drop_inline(Thread::current(), id)
}

/// Whether the pointer came back.
pub fn detach(id: Id) -> Result<bool> {
    call(|thread| release::disown(thread, id, object::acquire(thread, id)?).map(|native| native.is_some()))
}

pub fn flush(thread: &Thread) -> Result<()> {
    release::flush(thread, None)
}

pub fn depend(child: Id, parent: Id) {
    let link = |thread: &Thread| {
        thread.graph.link(&object::acquire(thread, child)?, &object::acquire(thread, parent)?, Role::Declared)
    };
    call(link).unwrap();
}

/// Checks that the helpers have ended by themselves, and that the resource was released once.
pub fn check_released(resource: &Resource) {
    thread::join_helpers();
    assert_eq!(resource.releases(), 1);
}

pub fn clone(id: Id) -> Result<Id> {
    queueing(|thread| release::clone(thread, id))
}

/// The value, or `None` after the one failure that is allowed.
pub fn unless<T>(allowed: Status, result: Result<T>) -> Option<T> {
    result.inspect_err(|error| assert_eq!(error.status, allowed, "{}", error.message)).ok()
}
