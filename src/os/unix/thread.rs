//! Helper threads and per-thread clean-up, without the loader's lock.
//!
//! `std::thread::spawn` and a thread-local with `Drop` both take that lock, so they wait behind any `dlopen` and
//! deadlock against a library constructor that calls us.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::{io, ptr};

use crate::os::thread::Helper;

const SIG_SETMASK: c_int = 2;

/// Room for glibc's `sigset_t`.
type Signals = [u64; 16];

unsafe extern "C" {
    fn syscall(number: i64, ...) -> i64;
    fn sigfillset(set: *mut Signals) -> c_int;
    fn pthread_sigmask(how: c_int, new: *const Signals, old: *mut Signals) -> c_int;
    fn pthread_create(
        thread: *mut usize,
        attributes: *const c_void,
        start: extern "C" fn(*mut c_void) -> *mut c_void,
        argument: *mut c_void,
    ) -> c_int;
    safe fn pthread_self() -> usize;
    fn pthread_detach(thread: usize) -> c_int;
    fn pthread_setname_np(thread: usize, name: *const c_char) -> c_int;
    fn pthread_key_create(key: *mut c_uint, destructor: unsafe extern "C" fn(*mut c_void)) -> c_int;
    fn pthread_setspecific(key: c_uint, value: *const c_void) -> c_int;
}

/// The number by which the kernel, and so a profiler or debugger, knows this thread.
pub fn number() -> i64 {
    const GETTID: i64 = if cfg!(target_arch = "x86_64") { 186 } else { 178 };
    // SAFETY: the call takes no argument. glibc has had a wrapper for it only since 2.30.
    unsafe { syscall(GETTID) }
}

/// Starts a detached thread with every signal blocked, so that the program's handlers never run on it.
pub fn spawn(helper: &'static Helper) -> io::Result<()> {
    extern "C" fn start(helper: *mut c_void) -> *mut c_void {
        // SAFETY: the argument is the static below, and both calls name this live thread.
        let helper = unsafe {
            let helper = &*helper.cast::<Helper>();
            pthread_detach(pthread_self());
            pthread_setname_np(pthread_self(), helper.name.as_ptr());
            helper
        };
        helper.serve();
        ptr::null_mut()
    }
    let (mut all, mut old, mut thread) = (Signals::default(), Signals::default(), 0);
    // SAFETY: every pointer is to a local of the right size, or to a static.
    let code = unsafe {
        sigfillset(&raw mut all);
        pthread_sigmask(SIG_SETMASK, &raw const all, &raw mut old);
        let code = pthread_create(&raw mut thread, ptr::null(), start, ptr::from_ref(helper).cast_mut().cast());
        pthread_sigmask(SIG_SETMASK, &raw const old, ptr::null_mut());
        code
    };
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}

/// Calls a function at the end of each thread that was given a value, after its C++ thread-locals are gone.
pub struct Cleanup(Option<c_uint>);

impl Cleanup {
    /// If the process is out of keys, values are never cleaned up.
    pub fn new(destructor: unsafe extern "C" fn(*mut c_void)) -> Self {
        let mut key = 0;
        // SAFETY: `key` is a live local.
        Self((unsafe { pthread_key_create(&raw mut key, destructor) } == 0).then_some(key))
    }

    pub fn set(&self, value: *const c_void) {
        if let Some(key) = self.0 {
            // SAFETY: the key is never deleted.
            unsafe { pthread_setspecific(key, value) };
        }
    }
}
