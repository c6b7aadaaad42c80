//! Calls foreign code that may end its thread, as Python does to a daemon thread during finalization.
//!
//! `ExitThread` unwinds nothing. It tells each DLL, on top of the frames that it is about to discard.

use std::cell::Cell;

thread_local! {
    static STRANDED: Cell<Option<extern "C" fn()>> = const { Cell::new(None) };
}

/// Runs `call`. If it ends the thread, `stranded` runs instead of a return, with the frames above this one intact.
#[inline]
pub fn shielded<R: Copy, F: FnOnce() -> R + Copy>(call: F, stranded: extern "C" fn()) -> R {
    STRANDED.with(|current| {
        let outer = current.replace(Some(stranded));
        let _restore = crate::os::sync::Finally(|| current.set(outer));
        call()
    })
}

/// For the end of a thread.
pub(super) fn rescue() {
    if let Some(stranded) = STRANDED.take() {
        stranded();
    }
}
