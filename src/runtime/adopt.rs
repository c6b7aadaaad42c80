//! Putting something inside a runtime: an adopted pointer, or another runtime.

use std::sync::Arc;

use super::local::Local;
use super::record::{Runtime, RuntimeRef};
use crate::error::Result;
use crate::object::{Destructor, PackedPolicy, ReservedSlot};
use crate::table::Id;

#[derive(Clone, Copy)]
pub struct Adoption {
    pub native: usize,
    pub destructor: Destructor,
    /// The address of the user's function, if there is one.
    pub function: Option<usize>,
    pub policy: PackedPolicy,
}

/// Makes an object inside the gate, so that a shutdown either refuses it or finds it.
#[inline(always)]
fn inside(thread: &Local, runtime: Id, make: impl FnOnce(&RuntimeRef) -> Result<Id>) -> Result<Id> {
    let runtime = RuntimeRef::find(thread, runtime)?;
    let _entered = thread.enter(runtime.gate())?;
    runtime.check()?;
    make(&runtime)
}

/// Creates a runtime of the user's.
pub fn create(thread: &Local, outer: Id, name: String) -> Result<Id> {
    inside(thread, outer, |outer| Runtime::create(thread, name, Arc::default(), None, outer))
}

/// Takes ownership of a pointer.
#[inline(always)]
pub fn adopt(thread: &Local, runtime: Id, adoption: Adoption) -> Result<Id> {
    #[inline(never)]
    fn into_runtime(thread: &Local, runtime: Id, adoption: Adoption) -> Result<Id> {
        inside(thread, runtime, |runtime| store(thread, runtime, adoption))
    }
    if runtime.is_null() {
        return store(thread, &RuntimeRef(None), adoption);
    }
    // Rebuilt, so that only this branch has to put it in memory.
    let Adoption { native, destructor, function, policy } = adoption;
    into_runtime(thread, runtime, Adoption { native, destructor, function, policy })
}

#[inline(always)]
fn store(thread: &Local, runtime: &RuntimeRef, adoption: Adoption) -> Result<Id> {
    let Adoption { native, destructor, function, policy } = adoption;
    function.map_or(Ok(()), |function| thread.accept(runtime.runtime(), function))?;
    Ok(ReservedSlot::new(thread)?.adopt(native, destructor, policy, runtime.0.clone()))
}
