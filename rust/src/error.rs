//! Statuses as `Result`s, and panics stopped ahead of the C ABI.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, mem};

use crate::sys;

/// What the calls of this crate return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call. It displays the cause in words.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    vendor_code: i32,
    message: String,
}

/// The `CUKEEP_ERROR_*` statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The id was destroyed earlier.
    Stale,
    /// The id was never issued, or is of another kind.
    InvalidId,
    /// The message says which argument, and why.
    InvalidArgument,
    /// The process has begun to exit.
    Exiting,
    /// The object belongs to the parent process.
    Forked,
    /// The object's runtime was shut down, or its device reset.
    RuntimeDown,
    /// There is no such driver, device or library.
    Unavailable,
    /// The device, the host or a limit has no room.
    OutOfMemory,
    /// The driver or a library failed, and [`Error::vendor_code`] has its own code.
    Vendor,
    /// The call would wait for itself or for a hold, or it timed out.
    Busy,
    /// A bug in cukeep, or a status that is newer than this crate.
    Internal,
}

impl Error {
    /// The status that the call returned.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The driver's or library's own code, or 0 if there is none.
    pub fn vendor_code(&self) -> i32 {
        self.vendor_code
    }

    /// Turns the status of this thread's latest call of [`sys`] into a `Result`.
    pub fn check(status: sys::cukeep_status) -> Result<()> {
        let kind = match status {
            sys::CUKEEP_OK => return Ok(()),
            sys::CUKEEP_ERROR_STALE => ErrorKind::Stale,
            sys::CUKEEP_ERROR_INVALID_ID => ErrorKind::InvalidId,
            sys::CUKEEP_ERROR_INVALID_ARGUMENT => ErrorKind::InvalidArgument,
            sys::CUKEEP_ERROR_EXITING => ErrorKind::Exiting,
            sys::CUKEEP_ERROR_FORKED => ErrorKind::Forked,
            sys::CUKEEP_ERROR_RUNTIME_DOWN => ErrorKind::RuntimeDown,
            sys::CUKEEP_ERROR_UNAVAILABLE => ErrorKind::Unavailable,
            sys::CUKEEP_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            sys::CUKEEP_ERROR_VENDOR => ErrorKind::Vendor,
            sys::CUKEEP_ERROR_BUSY => ErrorKind::Busy,
            _ => ErrorKind::Internal,
        };
        // SAFETY: the text is a C string, which stays as it is until this thread's next failure.
        let (message, vendor_code) =
            unsafe { (CStr::from_ptr(sys::cukeep_last_error()), sys::cukeep_last_vendor_code()) };
        Err(Self { kind, vendor_code, message: message.to_string_lossy().into_owned() })
    }

    /// Frees what the failed call was given. After a bug the library may still have it, so it is leaked then.
    ///
    /// # Safety
    /// `argument` is from `Box::into_raw`, and went only to that call.
    pub(crate) unsafe fn take_back<T>(&self, argument: *mut T) {
        if self.kind != ErrorKind::Internal {
            // SAFETY: promised by the caller.
            drop(unsafe { Box::from_raw(argument) });
        }
    }

    pub(crate) fn invalid(message: String) -> Self {
        Self { kind: ErrorKind::InvalidArgument, vendor_code: 0, message }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Makes a call that has an output.
///
/// # Safety
/// `call` writes the output if it returns OK, as the library's functions do.
pub(crate) unsafe fn output<T>(call: impl FnOnce(*mut T) -> sys::cukeep_status) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    Error::check(call(value.as_mut_ptr()))?;
    // SAFETY: promised by the caller.
    Ok(unsafe { value.assume_init() })
}

pub(crate) fn c_string(text: &str, what: &str) -> Result<CString> {
    CString::new(text).map_err(|error| Error::invalid(format!("the {what} has a NUL at byte {}", error.nul_position())))
}

/// Runs a closure for the library, and says whether it returned. The panic hook has reported it if not.
pub(crate) fn contain_panic(closure: impl FnOnce()) -> bool {
    let Err(payload) = catch_unwind(AssertUnwindSafe(closure)) else { return true };
    // The payload's own destructor may panic too.
    mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
    false
}
