//! Keeps the helpers from starting a destructor whose interpreter is ending.
//!
//! A native destructor may call back into the interpreter that adopted it. On a thread of the program's that is as safe
//! as it ever was, so the handle does not belong to the interpreter's runtime. Only helpers pass that runtime's gate.

use std::sync::Arc;

use super::thread::Thread;
use crate::error::{Result, refuse};
use crate::object::{self, MAX_NUMBER, Policy, Ref};
use crate::os::fork::PerProcess;
use crate::os::sync::Lock;
use crate::runtime::{Entered, Gate, Runtime};
use crate::table::state::ADOPTED;
use crate::table::{self, DOWN_ERROR, Id, Kind};

/// The gate of each runtime that was named as an interpreter, by its number less one. They are kept for ever, so that a
/// handle need not count a reference to one.
static GATES: PerProcess<Lock<Vec<&'static Gate>>> = PerProcess::new(Lock::default);

/// The number of every interpreter whose runtime was gone by the time that it was named.
const ENDED: u32 = MAX_NUMBER;

#[inline(always)]
pub fn set(thread: &Thread, handle: Id, runtime: Id) -> Result<()> {
    let handle = object::acquire(thread, handle.expect(Kind::Handle)?)?;
    if !handle.state().has(ADOPTED) {
        refuse!(InvalidArgument, "only an adopted handle has a destructor that could need an interpreter");
    }
    let interpreter = match thread.last_interpreter.get() {
        (last, number) if last == runtime && table::native_if_live(runtime, Kind::Runtime).is_some() => number,
        _ => look_up(thread, runtime)?,
    };
    if Policy::of(handle.slot()).is_background() {
        Policy::Background { interpreter }.store(handle.slot());
    }
    Ok(())
}

#[cold]
fn look_up(thread: &Thread, id: Id) -> Result<u32> {
    let Some(runtime) = object::find_even_if_down(thread, id.expect(Kind::Runtime)?)? else { return Ok(ENDED) };
    let number = number(Runtime::of(runtime.body().object()).expect("a runtime's id names a runtime"))?;
    thread.last_interpreter.set((id, number));
    Ok(number)
}

fn number(runtime: &Runtime) -> Result<u32> {
    let assign = || {
        let mut gates = GATES.get().lock();
        // SAFETY: the count that this leaks keeps the gate for ever.
        gates.push(unsafe { &*Arc::into_raw(runtime.gate.clone()) });
        gates.len()
    };
    match *runtime.interpreter_number.get_or_init(assign) {
        number if number < ENDED as usize => Ok(number as u32),
        _ => refuse!(OutOfMemory, "a process can name at most {} interpreters", ENDED - 1),
    }
}

/// Fails if this is a helper that may not start the object's release.
#[inline(always)]
pub(super) fn enter_if_helper<'a>(thread: &'a Thread, object: &Ref) -> Result<Option<Entered<'a>>> {
    match Policy::of(object.slot()) {
        Policy::Background { interpreter: ENDED } if thread.is_helper() => Err(DOWN_ERROR),
        Policy::Background { interpreter } if interpreter != 0 && thread.is_helper() => {
            let gate = GATES.get().lock()[interpreter as usize - 1];
            thread.enter(Some(gate)).map(Some)
        }
        _ => Ok(None),
    }
}
