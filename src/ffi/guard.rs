//! The frame around every export: it catches panics, watches for exit, settles releases and keeps the last error.

use std::any::Any;
use std::cell::{Cell, UnsafeCell};
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::convert::copy_text;
use super::status::*;
use crate::diagnostics::settings;
use crate::error::{Error, Result, Status, error};
use crate::gate;
use crate::lifecycle::exit;
use crate::registry::counters::{self, Count};
use crate::registry::{Thread, release};

thread_local! {
    // Fixed buffers without destructors, so that they can be used to the very end of a thread.
    static MESSAGE: UnsafeCell<[c_char; 1024]> = const { UnsafeCell::new([0; 1024]) };
    static VENDOR_CODE: Cell<i32> = const { Cell::new(0) };
}

pub fn last_message() -> *const c_char {
    MESSAGE.with(|message| message.get().cast())
}

pub fn last_vendor_code() -> i32 {
    VENDOR_CODE.get()
}

fn number(status: Status) -> cukeep_status {
    match status {
        Status::Stale => CUKEEP_ERROR_STALE,
        Status::InvalidId => CUKEEP_ERROR_INVALID_ID,
        Status::InvalidArgument => CUKEEP_ERROR_INVALID_ARGUMENT,
        Status::Exiting => CUKEEP_ERROR_EXITING,
        Status::Forked => CUKEEP_ERROR_FORKED,
        Status::RuntimeDown | Status::Reset => CUKEEP_ERROR_RUNTIME_DOWN,
        Status::Unavailable => CUKEEP_ERROR_UNAVAILABLE,
        Status::OutOfMemory => CUKEEP_ERROR_OUT_OF_MEMORY,
        Status::Vendor => CUKEEP_ERROR_VENDOR,
        Status::Busy => CUKEEP_ERROR_BUSY,
        Status::Internal => CUKEEP_ERROR_INTERNAL,
    }
}

#[cold]
fn report(function: &str, error: Error) -> cukeep_status {
    // SAFETY: the buffer is this thread's, and no reference to it outlives this line.
    MESSAGE.with(|message| copy_text(unsafe { &mut *message.get() }, &[function, ": ", &error.message]));
    VENDOR_CODE.set(error.code);
    number(error.status)
}

#[cold]
fn bug(panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    error!(Internal, "a bug in cukeep, please report it: {}", text.unwrap_or("a panic"))
}

#[inline(always)]
fn catching(work: impl FnOnce() -> Result<()>, failed: impl Fn(Error) -> cukeep_status) -> cukeep_status {
    let status = || work().map_or_else(&failed, |()| CUKEEP_OK);
    catch_unwind(AssertUnwindSafe(status)).unwrap_or_else(|panic| failed(bug(panic)))
}

#[inline(always)]
fn reporting(function: &str, work: impl FnOnce() -> Result<()>) -> cukeep_status {
    catching(work, |error| report(function, error))
}

/// Runs `work` and then releases what it let go, unless the process is exiting.
#[inline(always)]
fn unless_exiting(work: impl FnOnce(&Thread) -> Result<()>) -> Option<Result<()>> {
    if gate::is_exiting() {
        return None;
    }
    let thread = Thread::current();
    if !exit::watch(thread) {
        return None;
    }
    let outcome = work(thread);
    release::settle(thread);
    Some(outcome)
}

#[inline(always)]
fn queueing(work: impl FnOnce(&Thread) -> Result<()>) -> Result<()> {
    let thread = Thread::current();
    release::deferring(thread, || work(thread), || exit::before_queueing(thread))
}

#[inline(always)]
fn counting_stale(function: &str, may_block: bool, thread: &Thread, outcome: Result<()>) -> Result<()> {
    outcome.inspect_err(|error| {
        if error.status == Status::Stale {
            thread.count(Count::StaleDestroys, 1);
            settings::report_stale(function, error, may_block && !thread.is_nested());
        }
    })
}

/// For most exports.
#[inline(always)]
pub fn call(function: &str, work: impl FnOnce(&Thread) -> Result<()>) -> cukeep_status {
    reporting(function, || unless_exiting(work).unwrap_or(Err(Error::EXITING)))
}

/// For a destroy, which has nothing left to do at exit.
#[inline(always)]
pub fn end(function: &str, work: impl FnOnce(&Thread) -> Result<()>) -> cukeep_status {
    reporting(function, || {
        unless_exiting(|thread| counting_stale(function, true, thread, work(thread))).unwrap_or(Ok(()))
    })
}

/// Like `call`, with something else to do at exit.
pub fn call_or_at_exit(
    function: &str,
    work: impl FnOnce(&Thread) -> Result<()>,
    at_exit: impl FnOnce() -> Result<()>,
) -> cukeep_status {
    reporting(function, || unless_exiting(work).unwrap_or_else(at_exit))
}

/// Like `end`, but runs no foreign code and leaves the last error alone.
#[inline(always)]
pub fn end_later(function: &str, work: impl FnOnce(&Thread) -> Result<()>) -> cukeep_status {
    if gate::is_exiting() {
        return CUKEEP_OK;
    }
    catching(|| queueing(|thread| counting_stale(function, false, thread, work(thread))), |error| number(error.status))
}

/// For an accessor that pins its object. It runs no foreign code, even if its pin turns out to be the last.
#[inline(always)]
pub fn access(function: &str, work: impl FnOnce(&Thread) -> Result<()>) -> cukeep_status {
    read(function, || queueing(work))
}

/// For an accessor that pins nothing.
#[inline(always)]
pub fn read(function: &str, work: impl FnOnce() -> Result<()>) -> cukeep_status {
    reporting(function, || if gate::is_exiting() { Err(Error::EXITING) } else { work() })
}

/// For an export that works at exit too.
#[inline(always)]
pub fn always(function: &str, work: impl FnOnce() -> Result<()>) -> cukeep_status {
    reporting(function, || if counters::are_lost() { Err(Error::EXITING) } else { work() })
}

/// Looks for exit as `call` does.
pub fn is_exiting() -> bool {
    catch_unwind(|| gate::is_exiting() || !exit::watch(Thread::current())).unwrap_or(false)
}
