//! The model test, guided by coverage. Each input needs a fresh table, so it runs in a child, which hands its coverage
//! counters back through shared memory.
#![no_main]

use std::sync::LazyLock;

unsafe extern "C" {
    static mut __start___sancov_cntrs: u8;
    static mut __stop___sancov_cntrs: u8;
}

fn counters() -> (*mut u8, usize) {
    let start = &raw mut __start___sancov_cntrs;
    (start, &raw mut __stop___sancov_cntrs as usize - start as usize)
}

static SHARED: LazyLock<usize> = LazyLock::new(|| {
    let (access, sharing) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: a new mapping overlaps nothing.
    let address = unsafe { libc::mmap(std::ptr::null_mut(), counters().1, access, sharing, -1, 0) };
    assert_ne!(address, libc::MAP_FAILED);
    address as usize
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let ((counters, size), shared) = (counters(), *SHARED as *mut u8);
    // SAFETY: both ranges have that size, and libFuzzer reads the counters only after this returns.
    unsafe {
        model::play(bytes, || shared.copy_from(counters, size));
        counters.copy_from(shared, size);
    }
});
