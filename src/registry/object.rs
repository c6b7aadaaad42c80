//! What a slot holds.

use std::any::Any;
use std::ffi::c_void;

use super::counters::note_vendor_error;
use super::reference::Ref;
use super::runtime::{self, Runtime};
use super::thread::Thread;
use crate::error::{Error, Result, error};

/// Why an object cannot be released yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    Hold,
    Capture,
    Stream,
}

/// Something that cukeep created and knows how to release. It owns references to its parents, and dropping it lets
/// them go. No method is called under a lock, unless it says so.
pub trait Object: Any + Send + Sync {
    /// Up to two of the parents that it owns. The first is the one whose reset destroys it.
    fn parents(&self) -> [Option<&Ref>; 2] {
        [None, None]
    }

    fn device(&self) -> Option<i32> {
        None
    }

    /// Polled before `release`, and must not wait. After an error the release counts as failed and is not tried.
    fn obstacle(&self) -> Result<Option<Wait>> {
        Ok(None)
    }

    /// Destroys the native object. Called at most once.
    fn release(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called instead of `release` when a reset has destroyed the object.
    fn discard(&mut self) {}

    /// Called when the object is queued or abandoned, perhaps under a lock: no foreign code, no waiting.
    fn disused(&self) {}
}

pub type PlainFunction = unsafe extern "C-unwind" fn(*mut c_void);
pub type FallibleFunction = unsafe extern "C-unwind" fn(*mut c_void, *mut c_void) -> i32;

/// The user's destructor, in either of its two shapes.
#[derive(Clone, Copy)]
pub struct Destructor {
    function: FallibleFunction,
    context: usize,
}

impl Destructor {
    /// # Safety
    /// Until its runtime is down, `function` may be called once, on any thread, with the adopted pointer.
    #[inline]
    pub unsafe fn plain(function: Option<PlainFunction>) -> Self {
        unsafe extern "C-unwind" fn call(native: *mut c_void, function: *mut c_void) -> i32 {
            // SAFETY: the context is the optional function that `plain` was given.
            if let Some(function) = unsafe { std::mem::transmute::<*mut c_void, Option<PlainFunction>>(function) } {
                // SAFETY: promised by the caller of `plain`.
                unsafe { function(native) };
            }
            0
        }
        Self { function: call, context: function.map_or(0, |function| function as usize) }
    }

    /// # Safety
    /// As for `plain`, with `context` as the second argument.
    pub unsafe fn fallible(function: Option<FallibleFunction>, context: usize) -> Self {
        // SAFETY: there is no function to call.
        function.map_or_else(|| unsafe { Self::plain(None) }, |function| Self { function, context })
    }

    /// Called once, in a release, which is inside the process's gate already.
    #[inline(always)]
    pub(super) fn run(self, thread: &Thread, runtime: Option<&Runtime>, native: usize) -> Result<()> {
        #[cold]
        fn failure(native: usize, code: i32) -> Error {
            let error = error!(Vendor, "the destructor of the adopted handle {native:#x} returned {code}");
            note_vendor_error(error.with_code(code))
        }
        // SAFETY: promised at adoption.
        let destroy = move || unsafe { (self.function)(native as *mut c_void, self.context as *mut c_void) };
        match if runtime.is_none() { thread.call_foreign(destroy) } else { runtime::call(thread, runtime, destroy)? } {
            0 => Ok(()),
            code => Err(failure(native, code)),
        }
    }
}

pub enum Body {
    /// Lives in the slot itself, so that adopting allocates nothing. The reference is to its runtime.
    Adopted(Destructor, Option<Ref>),
    Object(Box<dyn Object>),
}

impl Body {
    #[inline]
    pub fn object(&self) -> Option<&dyn Object> {
        match self {
            Self::Adopted(..) => None,
            Self::Object(object) => Some(&**object),
        }
    }

    pub fn device(&self) -> Option<i32> {
        match self {
            Self::Adopted(_, runtime) => runtime.as_ref()?.body().device(),
            Self::Object(object) => object.device(),
        }
    }

    #[inline]
    pub fn obstacle(&self) -> Result<Option<Wait>> {
        match self {
            Self::Adopted(_, runtime) => runtime.as_ref().and_then(Runtime::of).map_or(Ok(None), Runtime::obstacle),
            Self::Object(object) => object.obstacle(),
        }
    }

    #[inline]
    pub fn release(&mut self, thread: &Thread, native: usize) -> Result<()> {
        match self {
            Self::Object(object) => object.release(),
            Self::Adopted(destructor, runtime) => {
                destructor.run(thread, runtime.as_ref().and_then(Runtime::of), native)
            }
        }
    }
}
