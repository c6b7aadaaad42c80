//! The ways into a runtime: to call a function of the user's, or on the user's own behalf.

use super::local::{Local, StreamCallback};
use super::record::{Runtime, RuntimeRef};
use crate::error::{Error, Result, fixed};
use crate::object;
use crate::os::phase::Phase;
use crate::table::{DOWN_ERROR, Id, Kind};

pub const FORKED: Error = fixed!(Forked, "a callback forked, and the call that ran it belongs to the parent process");
pub const INTERRUPTED: Error = fixed!(Busy, "the thread's wait hook ended the wait");

/// Runs the user's function inside its runtime, or the process if `None`.
pub fn call<R: Copy>(thread: &Local, runtime: Option<&Runtime>, function: impl FnOnce() -> R + Copy) -> Result<R> {
    let _entered = thread.enter(runtime.map(|runtime| &*runtime.gate))?;
    let mut result = None;
    let mut work = || result = Some(thread.call_foreign(function));
    match runtime.and_then(|runtime| runtime.device.as_ref()) {
        // The driver may not be called from its own callback, not even to make a context current.
        Some(device) if thread.stream_callback.get() != Some(StreamCallback::Cuda) => device.run(&mut work)?,
        _ => work(),
    }
    if thread.is_inherited() {
        return Err(FORKED);
    }
    Ok(result.expect("a device that succeeds has run the work"))
}

/// Enters a runtime that has an id, until `Local::leave_runtime_for_user`.
pub fn enter_for_user(thread: &Local, id: Id) -> Result<()> {
    // A destructor that a shutdown is running may still enter the runtime.
    let found = object::find_even_if_down(thread, id.expect(Kind::Runtime)?)?;
    let runtime = RuntimeRef(Some(found.ok_or(DOWN_ERROR)?));
    runtime.check()?;
    thread.enter_runtime_for_user(id, runtime)
}

/// For a shutdown that has released all of the runtime's objects, and is about to close the gate for good.
pub fn wind_down(thread: &Local, runtime: &Runtime) {
    let device = runtime.device.as_ref().filter(|_| runtime.is_devices);
    if let (Some(device), Ok(_entered)) = (device, thread.enter_up_to(Some(&runtime.gate), Phase::Closing)) {
        device.wind_down();
    }
}
