//! A vendor library's handle, or any pointer with a destructor.

use std::ffi::{CStr, c_char, c_void};
use std::marker::PhantomData;
use std::thread::{self, ThreadId};
use std::{fmt, mem, ptr};

use crate::error::{Error, Result, c_string, contain_panic, output};
use crate::object::{Id, Object, Sealed};
use crate::{Allocator, Buffer, Device, Runtime, Stream, sys};

/// What dropping an adopted [`Handle`] does. [`Handle::adopt_local`] is the fourth policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// It queues the destructor for a helper thread. For one that may block, such as `cublasDestroy`.
    Background,
    /// It runs the destructor now, as a `Box` would, unless a hold, a capture or a stream delays it.
    Inline,
    /// It abandons the object, so only [`Object::close`] releases it. For a collective destroy, such as NCCL's.
    Explicit,
}

/// The context of an adopted handle, which the library gives to `run`.
struct Destructor {
    closure: Box<dyn FnOnce(*mut c_void)>,
    /// The only thread that may touch the closure, if that is not `Send`.
    thread: Option<ThreadId>,
}

unsafe extern "C" fn run(native: *mut c_void, destructor: *mut c_void) -> i32 {
    // SAFETY: the library calls this at most once, with the box from `adopt_with`.
    let destructor = unsafe { Box::from_raw(destructor.cast::<Destructor>()) };
    if contain_panic(|| (destructor.closure)(native)) { 0 } else { -1 }
}

/// Owns a `*mut T`. Like an `AtomicPtr`, it is `Send` and `Sync` whatever `T` is, since it never follows the pointer.
///
/// ```
/// use cukeep::{Handle, Object, Release, Runtime};
///
/// fn own(text: &str) -> cukeep::Result<Handle<String>> {
///     // SAFETY: the destructor runs at most once, with this pointer.
///     let free = |native| println!("closing {}", unsafe { Box::from_raw(native) });
///     Handle::adopt(Runtime::PROCESS, Box::into_raw(Box::new(text.into())), Release::Inline, free)
/// }
///
/// let (session, plan) = (own("the session")?, own("the plan")?);
/// plan.depend_on(&session)?;
/// drop(session); // Prints nothing yet.
/// drop(plan); // Closes the plan, and then the session.
/// # assert_eq!(cukeep::counters()?.released, 2);
/// # Ok::<(), cukeep::Error>(())
/// ```
pub struct Handle<T = c_void> {
    id: Id,
    /// Null unless this crate adopted the handle. The library owns it, until a detach gives it back.
    destructor: *mut Destructor,
    pointee: PhantomData<fn(T) -> T>,
}

// SAFETY: only `detach` touches `destructor`, once, and only on a thread that may.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Sealed for Handle<T> {}

impl<T> Object for Handle<T> {
    fn id(&self) -> u64 {
        self.id.0
    }
}

impl<T> fmt::Debug for Handle<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Handle").field(&self.id).finish()
    }
}

impl<T> Handle<T> {
    /// Takes ownership of `native`. `destructor` gets it at most once, and not after `runtime` has gone down. If it
    /// panics, the release counts as failed. If this call fails, the pointer stays the caller's.
    ///
    /// The destructor may run on another thread, so it must be `Send`:
    ///
    /// ```compile_fail,E0277
    /// # use cukeep::{Handle, Release, Runtime};
    /// let local = std::rc::Rc::new(0);
    /// Handle::adopt(Runtime::PROCESS, std::ptr::dangling_mut::<u8>(), Release::Inline, move |_| drop(local));
    /// ```
    pub fn adopt(
        runtime: &Runtime,
        native: *mut T,
        release: Release,
        destructor: impl FnOnce(*mut T) + Send + 'static,
    ) -> Result<Self> {
        let flags = match release {
            Release::Background => 0,
            Release::Inline => sys::CUKEEP_RELEASE_INLINE,
            Release::Explicit => sys::CUKEEP_RELEASE_EXPLICIT,
        };
        Self::adopt_with(runtime, native, flags, destructor)
    }

    /// [`adopt`](Self::adopt) for an object that is bound to this thread, where alone its destructor runs. A drop on
    /// another thread leaves it to this one's next [`poll`](crate::poll), or abandons it if this one has ended.
    pub fn adopt_local(runtime: &Runtime, native: *mut T, destructor: impl FnOnce(*mut T) + 'static) -> Result<Self> {
        Self::adopt_with(runtime, native, sys::CUKEEP_RELEASE_THIS_THREAD, destructor)
    }

    /// `destructor` is `Send` unless the flag is `CUKEEP_RELEASE_THIS_THREAD`.
    fn adopt_with(
        runtime: &Runtime,
        native: *mut T,
        flags: u32,
        destructor: impl FnOnce(*mut T) + 'static,
    ) -> Result<Self> {
        let thread = (flags == sys::CUKEEP_RELEASE_THIS_THREAD).then(|| thread::current().id());
        let closure = Box::new(|native: *mut c_void| destructor(native.cast()));
        let destructor = Box::into_raw(Box::new(Destructor { closure, thread }));
        let (runtime, native, context) = (runtime.as_raw(), native.cast(), destructor.cast());
        // SAFETY: the closure runs only on a thread that may run it. After a failure it is still ours.
        unsafe {
            output(|out| sys::cukeep_handle_adopt_with(runtime, native, Some(run), context, flags, out))
                .map(|raw| Self { destructor, ..Self::from_raw(raw) })
                .inspect_err(|error| error.take_back(destructor))
        }
    }

    /// Takes over an id from [`sys`] or from another language.
    ///
    /// # Safety
    /// The id is the caller's to end.
    pub unsafe fn from_raw(raw: sys::cukeep_handle) -> Self {
        Self { id: Id(raw.id), destructor: ptr::null_mut(), pointee: PhantomData }
    }

    /// Lends the id as its C type, for [`sys`].
    pub fn as_raw(&self) -> sys::cukeep_handle {
        sys::cukeep_handle { id: self.id.0 }
    }

    /// Another owner of the same object.
    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { id: Id::clone_of(self.id.0)?, ..*self })
    }

    /// The pointer, which is valid while this owner lives.
    pub fn native(&self) -> Result<*mut T> {
        // SAFETY: it takes only an id and the output.
        unsafe { output(|out| sys::cukeep_handle_native(self.as_raw(), out)).map(<*mut c_void>::cast) }
    }

    /// Gives the pointer back, and drops the destructor without running it. While a clone, a dependant or a stream
    /// holds the handle, it is [`Busy`](crate::ErrorKind::Busy), and the owner comes back with the error. The
    /// destructor of [`adopt_local`](Self::adopt_local) is leaked if this is not its thread.
    pub fn detach(self) -> Result<*mut T, (Error, Self)> {
        // SAFETY: the id is ours to end.
        let native = match unsafe { output(|out| sys::cukeep_handle_detach(self.as_raw(), out)) } {
            Ok(native) => native,
            Err(error) => return Err((error, self)),
        };
        let destructor = self.destructor;
        mem::forget(self);
        // SAFETY: the library has given the box up without running it, and there is no other owner.
        unsafe {
            if destructor.as_ref().is_some_and(|it| it.thread.is_none_or(|id| id == thread::current().id())) {
                drop(Box::from_raw(destructor));
            }
        }
        Ok(native.cast())
    }

    /// Declares that a stream uses the object, so that its release waits until the stream has done its work.
    pub fn use_on(&self, stream: &Stream) -> Result<()> {
        // SAFETY: it takes only ids.
        Error::check(unsafe { sys::cukeep_handle_use_on(self.as_raw(), stream.as_raw()) })
    }
}

/// The handles of NVIDIA's libraries.
impl Handle {
    /// Creates a handle of `"cublas"`, `"cublaslt"`, `"cusolver"`, `"cusparse"`, `"curand"`, `"cufft"`, `"cudnn"`,
    /// `"cutensor"`, `"custatevec"` or `"cutensornet"`.
    pub fn create(device: Device, library: &str) -> Result<Self> {
        Self::obtain(sys::cukeep_handle_create, device, &c_string(library, "library's name")?)
    }

    /// Like [`create`](Self::create), but takes an idle handle from the device's cache, to which it later returns.
    pub fn lease(device: Device, library: &str) -> Result<Self> {
        Self::obtain(sys::cukeep_handle_lease, device, &c_string(library, "library's name")?)
    }

    fn obtain(
        create: unsafe extern "C" fn(i32, *const c_char, *mut sys::cukeep_handle) -> sys::cukeep_status,
        device: Device,
        library: &CStr,
    ) -> Result<Self> {
        // SAFETY: both functions only read the string, and the new id is ours.
        unsafe { Ok(Self::from_raw(output(|out| create(device.0, library.as_ptr(), out))?)) }
    }

    /// Sets the handle's stream, which it then keeps alive.
    pub fn set_stream(&self, stream: &Stream) -> Result<()> {
        // SAFETY: it takes only ids.
        Error::check(unsafe { sys::cukeep_handle_set_stream(self.as_raw(), stream.as_raw()) })
    }

    /// Gives a cuBLAS, cuFFT or cuStateVec handle its workspace.
    pub fn set_workspace(&self, workspace: Buffer) -> Result<()> {
        // SAFETY: it takes only ids. The handle keeps the memory, which nobody else can reach afterwards.
        Error::check(unsafe { sys::cukeep_handle_set_workspace(self.as_raw(), workspace.as_raw()) })
    }

    /// Makes a cuStateVec or cuTensorNet handle allocate from `allocator`, which it then keeps alive.
    pub fn set_allocator(&self, allocator: &Allocator) -> Result<()> {
        // SAFETY: it takes only ids.
        Error::check(unsafe { sys::cukeep_handle_set_allocator(self.as_raw(), allocator.as_raw()) })
    }
}
