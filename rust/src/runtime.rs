//! Runtimes.

use crate::error::{Error, Result, c_string, output};
use crate::object::{Id, owner, shared};
use crate::sys;

owner! {
    /// Something whose code can go away: the process, a device's context, or a plugin or interpreter that you name.
    /// Once it is down, its objects are *abandoned*: they are never released, and any use of them is an error.
    ///
    /// ```
    /// use cukeep::{Device, ErrorKind};
    ///
    /// let plugin = Device::HOST.runtime()?.create_in("my plugin")?;
    /// assert_eq!(plugin.enter(|| 42)?, 42);
    /// plugin.shutdown()?;
    /// assert_eq!(plugin.enter(|| 42).unwrap_err().kind(), ErrorKind::RuntimeDown);
    /// # Ok::<(), cukeep::Error>(())
    /// ```
    Runtime, cukeep_runtime
}
shared!(Runtime);

struct Entered<'a>(&'a Runtime);

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        // SAFETY: this thread has entered the runtime.
        unsafe { sys::cukeep_runtime_leave(self.0.as_raw()) };
    }
}

impl Runtime {
    /// The process, which is up until exit begins.
    pub const PROCESS: &Self = &Self(Id(0));

    /// Names a runtime that goes down with this one, or earlier. Inside a device's, it is on that device too.
    pub fn create_in(&self, name: &str) -> Result<Self> {
        let name = c_string(name, "name")?;
        // SAFETY: the library copies the string, and the new id is ours.
        unsafe {
            Ok(Self::from_raw(output(|out| sys::cukeep_runtime_create_in(self.as_raw(), name.as_ptr(), 0, out))?))
        }
    }

    /// Runs `call` if the runtime is up. Its shutdown and exit wait for the call, for two seconds unless configured.
    pub fn enter<R>(&self, call: impl FnOnce() -> R) -> Result<R> {
        // SAFETY: it takes only an id.
        Error::check(unsafe { sys::cukeep_runtime_enter(self.as_raw()) })?;
        let _entered = Entered(self);
        Ok(call())
    }

    /// Takes the runtime down, and abandons its objects and all that depend on them.
    pub fn shutdown(&self) -> Result<()> {
        // SAFETY: it frees nothing.
        Error::check(unsafe { sys::cukeep_runtime_shutdown(self.as_raw(), sys::CUKEEP_SHUTDOWN_ABANDON) })
    }

    /// Takes the runtime down, and releases its objects and all that depend on them, though they still have owners.
    ///
    /// # Safety
    /// No other thread is using a [`Buffer`](crate::Buffer) among them, and nobody will use a native pointer of theirs.
    pub unsafe fn shutdown_and_release(&self) -> Result<()> {
        // SAFETY: promised by the caller.
        Error::check(unsafe { sys::cukeep_runtime_shutdown(self.as_raw(), sys::CUKEEP_SHUTDOWN_RELEASE) })
    }
}
