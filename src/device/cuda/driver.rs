//! The driver's entry points, loaded on first use.
//!
//! Results stay integers: cudarc's `CUresult` is a closed enum, and a newer driver's code would not be one of its.
//! Its loader is not used either: that panics on a missing symbol, and a build for CUDA 12 never tries `.so.13`.
//!
//! Each function is asked for at its CUDA 12.0 signature, or at its first if it came later.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use cudarc::driver::sys::{
    CUcontext, CUdevice, CUdeviceptr, CUevent, CUgraph, CUgraphNode, CUmemAccessDesc, CUmemAllocationProp,
    CUmemPoolProps, CUmemoryPool, CUresult, CUstream, CUstreamCaptureMode, CUuserObject,
};

use crate::error::{Error, Result, Status, error, refuse};
use crate::object::counters::keep_vendor_error;
use crate::os::names::{DRIVER as FILE, SEARCH_PATH};
use crate::os::{self, fork, loader::Library};
use crate::release::Thread;
use crate::runtime::StreamCallback;

/// The version whose signatures are declared below, except for functions that came later. Later ones change some.
const VERSION: c_int = 12000;

pub const SUCCESS: c_int = CUresult::CUDA_SUCCESS as c_int;
pub const RELAXED: c_uint = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as c_uint;
pub const NOT_READY: c_int = CUresult::CUDA_ERROR_NOT_READY as c_int;
const OUT_OF_MEMORY: c_int = CUresult::CUDA_ERROR_OUT_OF_MEMORY as c_int;
const NO_DEVICE: c_int = CUresult::CUDA_ERROR_NO_DEVICE as c_int;
const STUB_LIBRARY: c_int = CUresult::CUDA_ERROR_STUB_LIBRARY as c_int;

type CUgreenCtx = *mut c_void;
type GetProcAddress = unsafe extern "C" fn(*const c_char, *mut *mut c_void, c_int, u64, *mut c_int) -> c_int;

macro_rules! entry_points {
    ($($name:ident($($argument:ty),*) $(since $version:literal)?;)*) => {
        /// An entry point that the driver lacks is `None`, and fails only the calls that need it.
        #[allow(non_snake_case)]
        pub struct Driver {
            $(pub $name: Option<unsafe extern "C" fn($($argument),*) -> c_int>,)*
        }

        impl Driver {
            fn resolve(find: impl Fn(&str, c_int) -> *mut c_void) -> Self {
                Self {
                    // SAFETY: at this version the driver returns null or a function of this signature.
                    $($name: unsafe {
                        std::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($argument),*) -> c_int>>(
                            find(concat!(stringify!($name), "\0"), VERSION $(.max($version))?),
                        )
                    },)*
                }
            }
        }
    };
}

entry_points! {
    cuInit(c_uint);
    cuGetErrorName(c_int, *mut *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut CUdevice, c_int);
    cuDeviceGetAttribute(*mut c_int, c_uint, CUdevice);
    cuDeviceCanAccessPeer(*mut c_int, CUdevice, CUdevice);
    cuDeviceTotalMem(*mut usize, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuDevicePrimaryCtxGetState(CUdevice, *mut c_uint, *mut c_int);
    cuCtxGetId(CUcontext, *mut u64);
    cuCtxGetCurrent(*mut CUcontext);
    cuCtxGetDevice(*mut CUdevice);
    cuCtxPushCurrent(CUcontext);
    cuCtxPopCurrent(*mut CUcontext);
    cuCtxSynchronize();
    cuCtxRecordEvent(CUcontext, CUevent) since 12050;
    cuThreadExchangeStreamCaptureMode(*mut c_uint);
    cuStreamCreateWithPriority(*mut CUstream, c_uint, c_int);
    cuStreamDestroy(CUstream);
    cuStreamGetCtx(CUstream, *mut CUcontext);
    cuStreamGetId(CUstream, *mut u64);
    cuStreamGetGreenCtx(CUstream, *mut CUgreenCtx) since 12040;
    cuStreamGetCaptureInfo(CUstream, *mut c_uint, *mut u64, *mut CUgraph, *mut *const CUgraphNode, *mut usize);
    cuStreamIsCapturing(CUstream, *mut c_uint);
    cuStreamQuery(CUstream);
    cuStreamSynchronize(CUstream);
    cuStreamWaitEvent(CUstream, CUevent, c_uint);
    cuLaunchHostFunc(CUstream, unsafe extern "C" fn(*mut c_void), *mut c_void);
    cuUserObjectCreate(*mut CUuserObject, *mut c_void, unsafe extern "C" fn(*mut c_void), c_uint, c_uint);
    cuUserObjectRelease(CUuserObject, c_uint);
    cuGraphRetainUserObject(CUgraph, CUuserObject, c_uint, c_uint);
    cuEventCreate(*mut CUevent, c_uint);
    cuEventDestroy(CUevent);
    cuEventRecord(CUevent, CUstream);
    cuEventQuery(CUevent);
    cuEventSynchronize(CUevent);
    cuEventElapsedTime(*mut f32, CUevent, CUevent);
    cuMemAlloc(*mut CUdeviceptr, usize);
    cuMemAllocManaged(*mut CUdeviceptr, usize, c_uint);
    cuMemFree(CUdeviceptr);
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    cuMemFreeHost(*mut c_void);
    cuMemcpyAsync(CUdeviceptr, CUdeviceptr, usize, CUstream);
    cuMemsetD8Async(CUdeviceptr, u8, usize, CUstream);
    cuMemPrefetchAsync(CUdeviceptr, usize, CUdevice, CUstream);
    cuMemPoolCreate(*mut CUmemoryPool, *const CUmemPoolProps);
    cuMemPoolDestroy(CUmemoryPool);
    cuMemPoolSetAttribute(CUmemoryPool, c_uint, *mut c_void);
    cuMemPoolSetAccess(CUmemoryPool, *const CUmemAccessDesc, usize);
    cuMemPoolTrimTo(CUmemoryPool, usize);
    cuMemAllocFromPoolAsync(*mut CUdeviceptr, usize, CUmemoryPool, CUstream);
    cuMemFreeAsync(CUdeviceptr, CUstream);
    cuMemGetAllocationGranularity(*mut usize, *const CUmemAllocationProp, c_uint);
    cuMemAddressReserve(*mut CUdeviceptr, usize, usize, CUdeviceptr, u64);
    cuMemAddressFree(CUdeviceptr, usize);
    cuMemCreate(*mut u64, usize, *const CUmemAllocationProp, u64);
    cuMemRelease(u64);
    cuMemMap(CUdeviceptr, usize, usize, u64, u64);
    cuMemUnmap(CUdeviceptr, usize);
    cuMemSetAccess(CUdeviceptr, usize, *const CUmemAccessDesc, usize);
}

/// Calls an entry point. Success, and each code after `or`, give `Ok(code)`.
///
/// This is a call of a foreign function, so it needs an `unsafe` block that vouches for the arguments. A `Driver` is
/// only had inside the gates.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*) $(, or $tolerated:expr)*) => {
        match $driver.$name {
            Some(function) => match function($($argument),*) {
                code if code == $crate::device::cuda::driver::SUCCESS $(|| code == $tolerated)* => Ok(code),
                code => Err($driver.failure(stringify!($name), code)),
            },
            None => Err($crate::device::cuda::driver::missing(stringify!($name))),
        }
    };
}
pub(super) use call;

#[cold]
pub fn missing(name: &str) -> Error {
    error!(Unavailable, "{FILE} has no {name}; install a driver for CUDA 12 or later")
}

static DRIVER: OnceLock<Driver> = OnceLock::new();
/// One more than the fork depth of the process that loaded the driver, or 0.
static USED_AT: AtomicU32 = AtomicU32::new(0);

/// Refuses where the driver must not be called at all.
#[inline]
pub fn check_thread(thread: &Thread) -> Result<()> {
    if thread.stream_callback.get() == Some(StreamCallback::Cuda) {
        refuse!(Busy, "a CUDA stream's callback may make no CUDA call");
    }
    Ok(())
}

impl Driver {
    /// The caller is inside the process's gate. Threads that race here each load it, so none waits for another.
    pub fn get(thread: &Thread) -> Result<&'static Self> {
        if ![0, fork::depth() + 1].contains(&USED_AT.load(SeqCst)) {
            refuse!(Forked, "the parent process had used CUDA, which does not survive a fork; start workers by spawn");
        }
        check_thread(thread)?;
        if let Some(driver) = DRIVER.get() {
            return Ok(driver);
        }
        let driver = Self::load()?;
        Ok(DRIVER.get_or_init(|| driver))
    }

    fn load() -> Result<Self> {
        let library = Library::load(FILE.as_ref()).map_err(|cause| {
            error!(
                Unavailable,
                "no CUDA driver: {FILE} was not found on the loader's search path ({cause}); install NVIDIA's \
                 driver, or use CUKEEP_HOST"
            )
        })?;
        USED_AT.store(fork::depth() + 1, SeqCst);
        let address = library.address(c"cuGetProcAddress_v2");
        library.keep();
        let address = address.ok_or_else(|| missing("cuGetProcAddress_v2"))?;
        // SAFETY: this is the signature in cuda.h.
        let get_proc_address = unsafe { std::mem::transmute::<usize, GetProcAddress>(address) };
        let is_stub = Cell::new(false);
        let driver = Self::resolve(|name, version| {
            let (mut function, mut found) = (std::ptr::null_mut(), 0);
            // SAFETY: the name ends in a zero, and the outputs are locals.
            let code = unsafe { get_proc_address(name.as_ptr().cast(), &raw mut function, version, 0, &raw mut found) };
            is_stub.set(is_stub.get() || code == STUB_LIBRARY);
            if code == SUCCESS { function } else { std::ptr::null_mut() }
        });
        let started = match is_stub.get() {
            true => Ok(STUB_LIBRARY),
            // SAFETY: it takes no pointer.
            false => unsafe { call!(driver, cuInit(0), or NO_DEVICE, or STUB_LIBRARY) },
        };
        if started.as_ref().is_ok_and(|&code| code == SUCCESS) {
            os::exit::rearm();
        } else {
            os::exit::rearm_within_budget();
        }
        match started? {
            SUCCESS => Ok(driver),
            NO_DEVICE => refuse!(Unavailable, "{FILE} found no CUDA device; check CUDA_VISIBLE_DEVICES"),
            _ => refuse!(Unavailable, "{FILE} is the toolkit's stub; take its folder off {SEARCH_PATH}"),
        }
    }

    pub fn count(&self) -> Result<i32> {
        let mut count = 0;
        // SAFETY: the output is a local.
        unsafe { call!(self, cuDeviceGetCount(&raw mut count)) }?;
        Ok(count)
    }

    pub fn device(&self, ordinal: i32) -> Result<CUdevice> {
        let mut device = 0;
        // SAFETY: the output is a local.
        unsafe { call!(self, cuDeviceGet(&raw mut device, ordinal)) }?;
        Ok(device)
    }

    /// By ordinal.
    pub fn devices(&self) -> Result<Vec<CUdevice>> {
        (0..self.count()?).map(|ordinal| self.device(ordinal)).collect()
    }

    /// # Safety
    /// `context` is alive.
    pub unsafe fn push_context(&self, context: CUcontext) -> Result<()> {
        // SAFETY: promised by the caller.
        unsafe { call!(self, cuCtxPushCurrent(context)) }.map(drop)
    }

    #[inline]
    pub fn current_context(&self) -> Result<CUcontext> {
        let mut current = std::ptr::null_mut();
        // SAFETY: the output is a local.
        unsafe { call!(self, cuCtxGetCurrent(&raw mut current)) }.map(|_| current)
    }

    /// Whether the thread's current context is this one and still has this id. After a reset it has another, or none.
    #[inline(always)]
    pub fn is_current(&self, context: CUcontext, id: u64) -> bool {
        let (Some(get_current), Some(get_id)) = (self.cuCtxGetCurrent, self.cuCtxGetId) else { return false };
        let (mut current, mut current_id) = (std::ptr::null_mut(), 0);
        // SAFETY: the outputs are locals, and null stands for the current context, whatever state that is in.
        unsafe {
            (get_current(&raw mut current) == SUCCESS && current == context)
                && (get_id(std::ptr::null_mut(), &raw mut current_id) == SUCCESS && current_id == id)
        }
    }

    /// Returns the thread's mode before.
    #[inline]
    pub fn exchange_capture_mode(&self, mut mode: c_uint) -> Result<c_uint> {
        // SAFETY: the mode is a local.
        unsafe { call!(self, cuThreadExchangeStreamCaptureMode(&raw mut mode)) }.map(|_| mode)
    }

    /// Whether there was one to take off the thread's stack.
    pub fn pop_context(&self) -> bool {
        let mut popped = std::ptr::null_mut();
        // SAFETY: the output is a local.
        unsafe { call!(self, cuCtxPopCurrent(&raw mut popped)) }.is_ok()
    }

    /// Running out of memory is expected and often recovered from, so it is not remembered as a vendor's error.
    #[cold]
    pub fn failure(&self, function: &str, code: c_int) -> Error {
        let mut text = std::ptr::null();
        // SAFETY: on success the driver points `text` at a static string.
        let name = unsafe {
            let named = self.cuGetErrorName.is_some_and(|name_of| name_of(code, &raw mut text) == SUCCESS);
            if named && !text.is_null() { CStr::from_ptr(text) } else { c"an unknown error" }
        };
        let status = if code == OUT_OF_MEMORY { Status::OutOfMemory } else { Status::Vendor };
        let words = format_args!("{function} failed with {} ({code})", name.to_string_lossy());
        let error = Error::format(status, words).with_code(code);
        if status == Status::Vendor { keep_vendor_error(error) } else { error }
    }
}

/// 0 if there is no usable driver.
pub fn device_count(thread: &Thread) -> Result<i32> {
    let _entered = thread.enter(None)?;
    match Driver::get(thread) {
        Err(error) if error.status == Status::Unavailable => Ok(0),
        driver => driver?.count(),
    }
}

pub fn check_ordinal(thread: &Thread, ordinal: i32) -> Result<&'static Driver> {
    if ordinal < 0 {
        refuse!(InvalidArgument, "{ordinal} is no device: pass a CUDA ordinal, CUKEEP_CURRENT_DEVICE or CUKEEP_HOST");
    }
    let _entered = thread.enter(None)?;
    let driver = Driver::get(thread)?;
    match driver.count()? {
        count if ordinal < count => Ok(driver),
        count => refuse!(Unavailable, "there is no CUDA device {ordinal}: the driver counts {count}"),
    }
}
