//! The only way that cukeep prints, which it does when asked to.

use std::io::Write;

/// Without std's lock, which a forked child might inherit held.
#[cfg(unix)]
pub fn write(text: &str) {
    use std::os::fd::FromRawFd;
    // SAFETY: the descriptor is only borrowed. If it is closed, the write fails.
    let mut stderr = std::mem::ManuallyDrop::new(unsafe { std::fs::File::from_raw_fd(2) });
    let _ = stderr.write_all(text.as_bytes());
}

#[cfg(windows)]
pub fn write(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}
