//! Walks this thread's stack with the system's unwinder, which allocates nothing and needs no frame pointers.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use super::list_lock;
use super::loader::{self, FileFinder};

static FILE_FINDER: OnceLock<Option<FileFinder>> = OnceLock::new();

unsafe extern "C" {
    fn _Unwind_Backtrace(step: extern "C" fn(*mut c_void, *mut c_void) -> c_int, data: *mut c_void) -> c_int;
    fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
    fn _Unwind_GetIPInfo(frame: *mut c_void, is_interrupted: *mut c_int) -> usize;
}

pub struct Frame {
    pub function: usize,
    pub return_address: usize,
    /// Whether a signal stopped it, rather than a call of its own.
    pub is_interrupted: bool,
}

/// For load, since it asks the loader.
pub(super) fn prepare() {
    list_lock::prepare();
    FILE_FINDER.get_or_init(FileFinder::load);
}

/// Visits frames from the innermost outwards until `test` is true of one. Visits none in a forked child in which
/// the unwinder would hang.
pub fn any_frame<F: FnMut(Frame) -> bool>(test: F) -> bool {
    extern "C" fn step<F: FnMut(Frame) -> bool>(frame: *mut c_void, data: *mut c_void) -> c_int {
        const CONTINUE: c_int = 0;
        const STOP: c_int = 4;
        // SAFETY: the unwinder passes a live frame, and `data` is the pair below.
        unsafe {
            let (test, found) = &mut *data.cast::<(F, bool)>();
            let mut signal = 0;
            let return_address = _Unwind_GetIPInfo(frame, &raw mut signal);
            *found =
                test(Frame { function: _Unwind_GetRegionStart(frame), return_address, is_interrupted: signal != 0 });
            if *found { STOP } else { CONTINUE }
        }
    }
    let mut data = (test, false);
    // SAFETY: `data` outlives the walk.
    list_lock::guarded(|| unsafe { _Unwind_Backtrace(step::<F>, (&raw mut data).cast()) });
    data.1
}

/// The return addresses of the innermost frames.
pub fn backtrace(most: usize) -> Vec<usize> {
    let mut addresses = Vec::with_capacity(most);
    any_frame(|frame| {
        addresses.extend((frame.return_address != 0).then_some(frame.return_address));
        addresses.len() == most
    });
    addresses
}

/// Whether a library whose file name begins so has a frame on this thread's stack.
pub fn is_called_by(library: &str) -> bool {
    let is_wanted =
        |path: &[u8]| path.rsplit(|&byte| byte == b'/').next().is_some_and(|it| it.starts_with(library.as_bytes()));
    if let Some(&Some(finder)) = FILE_FINDER.get() {
        // SAFETY: a file that has a frame on this stack stays loaded.
        return any_frame(|frame| unsafe { finder.path_of(frame.return_address) }.is_some_and(is_wanted));
    }
    list_lock::guarded(|| loader::code_of(|path, _| is_wanted(path)))
        .flatten()
        .is_some_and(|code| any_frame(|frame| code.contains(&frame.return_address)))
}
