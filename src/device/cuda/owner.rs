//! The context and the device of a stream, or of the calling thread.
//!
//! After a reset, a driver may no longer tell which device the current context was on. Unless cukeep has used that
//! device or there is only one, the current device is refused until the thread selects one again.

use std::ffi::c_int;
use std::ptr;

use cudarc::driver::sys::{CUcontext, CUdevice, CUresult, CUstream};

use super::driver::{Driver, SUCCESS, call};
use crate::error::{Error, Result, error, refuse};
use crate::os::sync::Finally;
use crate::release::Thread;

/// The stream values that are tokens, not handles. 1 is the legacy stream, as 0 is.
pub const NULL_STREAM: usize = 0;
pub const PER_THREAD_STREAM: usize = 2;

/// Whether the value names a default stream of whichever context is current.
pub fn is_token(native: usize) -> bool {
    native <= PER_THREAD_STREAM
}

fn not_primary(native: usize) -> Error {
    error!(
        InvalidArgument,
        "the stream {native:#x} belongs to a green context or to one from cuCtxCreate; cukeep takes only streams of a \
         primary context"
    )
}

/// Null for a token while no context is current.
///
/// # Safety
/// `native` is a token or a live stream.
unsafe fn context_of(driver: &Driver, native: usize) -> Result<CUcontext> {
    // Some drivers give this, and no context, for a green context's stream.
    const GREEN: c_int = CUresult::CUDA_ERROR_NOT_SUPPORTED as c_int;
    let mut context = ptr::null_mut();
    // SAFETY: the caller vouches for the stream, and the output is a local.
    let code = unsafe {
        if is_token(native) {
            call!(driver, cuCtxGetCurrent(&raw mut context))
        } else {
            call!(driver, cuStreamGetCtx(native as CUstream, &raw mut context), or GREEN)
        }
    }?;
    if code == GREEN { Err(not_primary(native)) } else { Ok(context) }
}

fn current_device(driver: &Driver) -> Result<CUdevice> {
    let mut device = 0;
    // SAFETY: the output is a local.
    unsafe { call!(driver, cuCtxGetDevice(&raw mut device)) }?;
    Ok(device)
}

/// # Safety
/// `context` is alive.
unsafe fn device_of(driver: &Driver, context: CUcontext) -> Result<CUdevice> {
    // SAFETY: promised by the caller.
    unsafe { driver.push_context(context) }?;
    let _restore = Finally(|| _ = driver.pop_context());
    current_device(driver)
}

/// The ordinal of a stream's device. For a token that is the current context's, if there is one. Creates no context.
///
/// # Safety
/// `native` is a token or a live stream.
pub unsafe fn device_of_stream(thread: &Thread, native: usize) -> Result<Option<i32>> {
    let _entered = thread.enter(None)?;
    let driver = Driver::get(thread)?;
    // SAFETY: promised by the caller.
    let context = unsafe { context_of(driver, native) }?;
    if context.is_null() {
        return Ok(None);
    }
    // SAFETY: it is the current context, or that of a live stream.
    let device = unsafe { device_of(driver, context) }?;
    ordinal_of(driver, device)
}

fn ordinal_of(driver: &Driver, device: CUdevice) -> Result<Option<i32>> {
    Ok((0..).zip(driver.devices()?).find_map(|(ordinal, each)| (each == device).then_some(ordinal)))
}

/// The ordinal of the current context's device, or 0 if none is current. `known` gives that of a primary context which
/// cukeep has used, and so serves after a reset too, when the driver no longer tells. Creates no context.
pub fn current_ordinal(thread: &Thread, known: impl FnOnce(usize) -> Option<i32>) -> Result<i32> {
    const DESTROYED: c_int = CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED as c_int;
    const INVALID: c_int = CUresult::CUDA_ERROR_INVALID_CONTEXT as c_int;
    let _entered = thread.enter(None)?;
    let driver = Driver::get(thread)?;
    let (context, mut device) = (driver.current_context()?, 0);
    if let Some(ordinal) = if context.is_null() { Some(0) } else { known(context as usize) } {
        return Ok(ordinal);
    }
    // SAFETY: the output is a local.
    let found = match unsafe { call!(driver, cuCtxGetDevice(&raw mut device), or DESTROYED, or INVALID) }? {
        SUCCESS => ordinal_of(driver, device)?,
        _ => (driver.count()? == 1).then_some(0),
    };
    found.ok_or_else(|| {
        error!(
            InvalidArgument,
            "CUKEEP_CURRENT_DEVICE names no device, since the thread's current context was reset or destroyed; select \
             a device again, or pass its ordinal"
        )
    })
}

/// Refuses a stream that is not of `primary`, the context of `device`.
///
/// # Safety
/// `native` is a live stream.
pub unsafe fn check_stream(driver: &Driver, native: usize, primary: CUcontext, device: CUdevice) -> Result<()> {
    // SAFETY: promised by the caller.
    let context = unsafe { context_of(driver, native) }?;
    if context == primary {
        return Ok(());
    }
    // SAFETY: it is the context of a live stream.
    if unsafe { device_of(driver, context) }? == device {
        return Err(not_primary(native));
    }
    refuse!(InvalidArgument, "the stream {native:#x} belongs to another device, not to this device's primary context")
}

/// Refuses while a green context of `device` is current. The thread's own work on stream 0 then goes to that context's
/// default stream, which nothing that cukeep does on the primary context's would follow.
pub fn check_not_green(driver: &Driver, device: CUdevice) -> Result<()> {
    // A driver without this function has no green contexts.
    let Some(get_green_context) = driver.cuStreamGetGreenCtx else { return Ok(()) };
    let mut green = ptr::null_mut();
    // SAFETY: the stream is a token, and the output is a local. It stays null if the current context is of no use.
    unsafe { get_green_context(ptr::null_mut(), &raw mut green) };
    if !green.is_null() && current_device(driver)? == device {
        refuse!(
            InvalidArgument,
            "a green context is current, so the default stream is that context's, which cukeep cannot order; name a \
             stream of the primary context"
        );
    }
    Ok(())
}
