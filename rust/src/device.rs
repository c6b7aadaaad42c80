//! Devices.

use crate::error::{Error, Result, output};
use crate::{Allocator, Runtime, sys};

/// A CUDA ordinal, or one of the two constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Device(pub i32);

impl Device {
    /// The host, whose streams are threads. It needs no driver.
    pub const HOST: Self = Self(sys::CUKEEP_HOST);
    /// The device of the calling thread's CUDA context at the time of a call, or device 0 if it has none.
    pub const CURRENT: Self = Self(sys::CUKEEP_CURRENT_DEVICE);

    /// The number of CUDA devices, which is 0 without a driver.
    pub fn count() -> Result<i32> {
        // SAFETY: it takes only the output.
        unsafe { output(|out| sys::cukeep_device_count(out)) }
    }

    /// The device's default allocator, which all of the process shares.
    pub fn allocator(self) -> Result<Allocator> {
        // SAFETY: the new id is ours.
        unsafe { Ok(Allocator::from_raw(output(|out| sys::cukeep_device_get_allocator(self.0, out))?)) }
    }

    /// The runtime of the device's primary context. What is adopted into it is released with that context current,
    /// and is abandoned after a reset.
    pub fn runtime(self) -> Result<Runtime> {
        // SAFETY: the new id is ours.
        unsafe { Ok(Runtime::from_raw(output(|out| sys::cukeep_device_runtime(self.0, out))?)) }
    }

    /// Gives back all that the device keeps idle: cached handles and streams, and every pool's idle chunks.
    pub fn trim(self) -> Result<()> {
        // SAFETY: it takes no pointer.
        Error::check(unsafe { sys::cukeep_device_trim(self.0) })
    }
}
