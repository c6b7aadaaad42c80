//! What a slot holds.

use std::any::Any;
use std::borrow::Cow;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::counters::note_vendor_error;
use super::reference::{Ref, Weak};
use super::runtime::{self, Runtime};
use super::slot::Slot;
use super::state::ADOPTED;
use super::thread::Thread;
use crate::error::{Error, Result, error};

/// Why an object cannot be released yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Wait {
    Hold,
    Capture,
    Stream,
}

/// Whose an object is, to a census.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Standing {
    #[default]
    Users,
    /// cukeep holds it for itself, by its first id if it has one.
    Kept,
    /// Another object's facts include it, so it is listed only once it is queued.
    Part,
    /// A means of looking, and not something to be looked at.
    Unlisted,
}

/// What an object tells a census.
#[derive(Default)]
pub struct Facts {
    /// What sets it apart within its kind, such as "pool" or "cublas".
    pub variety: Option<Cow<'static, str>>,
    pub bytes: Option<usize>,
    pub standing: Standing,
    /// A parent that it has taken on since its birth without an edge, and keeps until it is dropped.
    pub also_holds: Option<Weak>,
}

impl Facts {
    pub fn of(variety: impl Into<Cow<'static, str>>) -> Self {
        Self { variety: Some(variety.into()), ..Self::default() }
    }
}

/// Something that cukeep created and knows how to release. It owns references to its parents, and dropping it lets
/// them go. No method is called under a lock, unless it says so.
pub trait Object: Any + Send + Sync {
    /// Up to two of the parents that it owns. The first is the one whose reset destroys it.
    fn parents(&self) -> [Option<&Ref>; 2] {
        [None, None]
    }

    /// This and `facts` are called under a lock, and only read.
    fn device(&self) -> Option<i32> {
        None
    }

    fn facts(&self) -> Facts {
        Facts::default()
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
        match if runtime.is_none() { Thread::shielded(destroy) } else { runtime::call(thread, runtime, destroy)? } {
            0 => Ok(()),
            code => Err(failure(native, code)),
        }
    }
}

/// The slot's `ADOPTED` flag says which. A tag of its own would cost every handle eight bytes.
pub union Body {
    /// Lives in the slot itself, so that adopting allocates nothing.
    adopted: Destructor,
    object: ManuallyDrop<Box<dyn Object>>,
}

impl Body {
    #[inline(always)]
    pub fn adopted(destructor: Destructor) -> Self {
        Self { adopted: destructor }
    }

    #[inline(always)]
    pub fn object(object: impl Object) -> Self {
        Self { object: ManuallyDrop::new(Box::new(object)) }
    }

    /// # Safety
    /// The caller has claimed the slot's object, which is an adopted pointer.
    #[inline(always)]
    pub unsafe fn assume_adopted(slot: &Slot) -> Destructor {
        // SAFETY: promised by the caller.
        unsafe { (*slot.body.get().cast::<Self>()).adopted }
    }

    /// # Safety
    /// For `'a`, the caller holds a reference to the slot's object, which is a boxed `T`.
    #[inline(always)]
    pub unsafe fn assume<'a, T>(slot: &Slot) -> &'a T {
        // SAFETY: promised by the caller.
        unsafe { &*(&raw const **(*slot.body.get().cast::<Self>()).object).cast::<T>() }
    }
}

/// The occupant of a slot, for as long as `'a` keeps it from being dropped.
#[derive(Clone, Copy)]
pub struct Occupant<'a> {
    slot: &'a Slot,
    is_adopted: bool,
}

impl<'a> Occupant<'a> {
    /// # Safety
    /// For `'a`, the caller holds a reference to the slot's object, has claimed it, or keeps its release waiting.
    #[inline(always)]
    pub unsafe fn of(slot: &'a Slot) -> Self {
        Self { slot, is_adopted: slot.state.load().has(ADOPTED) }
    }

    #[inline(always)]
    fn body(self) -> *mut Body {
        self.slot.body.get().cast()
    }

    #[inline(always)]
    pub fn destructor(self) -> Option<Destructor> {
        // SAFETY: the body is initialized, with this field.
        self.is_adopted.then(|| unsafe { (*self.body()).adopted })
    }

    #[inline(always)]
    pub fn object(self) -> Option<&'a dyn Object> {
        // SAFETY: as above.
        (!self.is_adopted).then(|| unsafe { &**(*self.body()).object })
    }

    /// The slot of an adopted pointer's runtime, unless that is the process.
    fn runtime_slot(self) -> Option<&'static Slot> {
        let [index, _] = self.slot.links();
        (self.is_adopted && index != 0).then(|| super::get().table.at(index))
    }

    fn runtime_object(self) -> Option<&'a dyn Object> {
        // SAFETY: the adopted pointer holds a reference to its runtime.
        unsafe { Self::of(self.runtime_slot()?) }.object()
    }

    fn runtime(self) -> Option<&'a Runtime> {
        (self.runtime_object()? as &dyn Any).downcast_ref::<Arc<Runtime>>().map(|runtime| &**runtime)
    }

    pub fn device(self) -> Option<i32> {
        self.object().or_else(|| self.runtime_object())?.device()
    }

    #[inline]
    pub fn obstacle(self) -> Result<Option<Wait>> {
        self.object().map_or_else(|| self.runtime().map_or(Ok(None), Runtime::obstacle), Object::obstacle)
    }

    /// # Safety
    /// The caller has claimed the object, and uses the result as its only borrow.
    #[inline]
    pub unsafe fn object_mut(self) -> Option<&'a mut dyn Object> {
        // SAFETY: promised by the caller.
        (!self.is_adopted).then(|| unsafe { &mut **(*self.body()).object })
    }

    /// # Safety
    /// The caller has claimed the object, and does this at most once.
    #[inline]
    pub unsafe fn release(self, thread: &Thread) -> Result<()> {
        match self.destructor() {
            Some(destructor) => destructor.run(thread, self.runtime(), self.slot.native()),
            // SAFETY: promised by the caller.
            None => unsafe { self.object_mut() }.map_or(Ok(()), Object::release),
        }
    }

    /// Lets go of the parents that the object was born with.
    ///
    /// # Safety
    /// The caller has claimed the object, and empties the slot next.
    #[inline]
    pub unsafe fn drop_in_place(self) {
        // SAFETY: promised by the caller; the reference to the runtime was counted at adoption.
        unsafe {
            if self.is_adopted {
                drop(self.runtime_slot().map(|runtime| Ref::from_counted(runtime)));
            } else {
                ManuallyDrop::drop(&mut (*self.body()).object);
            }
        }
    }
}
