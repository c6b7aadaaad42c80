//! Calls foreign code through the C trampoline in `shield.c`.

use std::ffi::c_void;
use std::mem::MaybeUninit;

unsafe extern "C" {
    fn cukeep_shield(call: unsafe extern "C-unwind" fn(*mut c_void), data: *mut c_void, stranded: extern "C" fn());
}

/// Runs `call`. If it ends the thread, `stranded` runs instead of a return and the thread sleeps for ever, with the
/// frames above this one intact. The `Copy` bounds keep destructors out of the frames that the unwind crosses.
#[inline]
pub fn shielded<R: Copy, F: FnOnce() -> R + Copy>(call: F, stranded: extern "C" fn()) -> R {
    unsafe extern "C-unwind" fn thunk<R: Copy, F: FnOnce() -> R + Copy>(data: *mut c_void) {
        // SAFETY: `data` is the pair below, which nothing else touches meanwhile.
        let (call, result) = unsafe { &mut *data.cast::<(F, MaybeUninit<R>)>() };
        result.write(call());
    }
    let mut data = (call, MaybeUninit::<R>::uninit());
    // SAFETY: the trampoline returns only after `thunk` has, which has then written the result.
    unsafe {
        cukeep_shield(thunk::<R, F>, (&raw mut data).cast(), stranded);
        data.1.assume_init()
    }
}
