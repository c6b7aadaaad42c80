//! glibc's lock on its list of libraries, which `dl_iterate_phdr` takes.
//!
//! So does the unwinder, for each frame, unless both glibc and libgcc have `_dl_find_object`. `fork` does not reset
//! that lock, so if a thread holds it at a fork, whoever takes it in the child hangs. No call tries the lock without
//! waiting. We therefore find it at load, and read it in each child. We never write it.
//!
//! libgcc has a lock of its own, which it takes once a JIT compiler has registered frames. That one is private and
//! cannot be found in this way, so a child is safe from it only in that a fork waits for our own walks.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};

use super::loader::{self, Library};
use crate::os::fork_lock;

/// The first fields of a `pthread_mutex_t`.
type Mutex = [AtomicI32; 3];
const STATE: usize = 0;
const DEPTH: usize = 1;
const OWNER: usize = 2;

static LOCK: OnceLock<&'static Mutex> = OnceLock::new();

/// Written only in a new child, which has one thread.
static IS_STUCK: AtomicBool = AtomicBool::new(false);

/// For load. If the lock is not found, it is taken to be free in every child.
pub(super) fn prepare() {
    extern "C" fn in_child() {
        IS_STUCK.store(LOCK.get().is_some_and(|lock| lock[STATE].load(Relaxed) != 0), Relaxed);
    }
    if let Some(lock) = find() {
        LOCK.get_or_init(|| lock);
        // SAFETY: the handler is a safe function of a library that is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// Runs a call that may take the lock, while no fork happens. `None` in a child where the call would hang.
pub(super) fn guarded<R>(call: impl FnOnce() -> R) -> Option<R> {
    (!IS_STUCK.load(Relaxed)).then(|| fork_lock::without_fork(call))
}

/// Assumes nothing about the layout of the loader's state. The lock is the one mutex in it that this thread owns inside
/// `dl_iterate_phdr`, and owns once more inside a second, nested call.
fn find() -> Option<&'static Mutex> {
    let address = Library::loaded("libc.so.6".as_ref())?.address(c"_rtld_global")?;
    let size = loader::size_of_symbol(address)?;
    // SAFETY: the variable is aligned and lives as long as the process, and any bytes are integers.
    let words = unsafe { std::slice::from_raw_parts(address as *const AtomicI32, size / size_of::<i32>()) };
    // SAFETY: the call has no precondition.
    let thread = unsafe { libc::syscall(libc::SYS_gettid) } as i32;
    let mut found = None;
    with_lock(&mut || {
        let mutexes = words.windows(3).filter_map(|words| <&Mutex>::try_from(words).ok());
        found = mutexes.filter(|mutex| mutex[OWNER].load(Relaxed) == thread).find(|mutex| {
            let (outer, mut inner) = (mutex[DEPTH].load(Relaxed), 0);
            with_lock(&mut || inner = mutex[DEPTH].load(Relaxed));
            inner == outer.wrapping_add(1)
        });
    });
    found
}

fn with_lock(mut call: &mut dyn FnMut()) {
    unsafe extern "C" fn visit(_file: *mut libc::dl_phdr_info, _size: usize, call: *mut c_void) -> c_int {
        const STOP: c_int = 1;
        // SAFETY: this is the argument below.
        unsafe { (*call.cast::<&mut dyn FnMut()>())() };
        STOP
    }
    // SAFETY: `call` outlives the listing.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut call).cast()) };
}
