//! Files that callers name.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;

/// The path that a C string stands for. Any bytes are one.
pub fn path(bytes: &[u8]) -> Option<&OsStr> {
    Some(OsStr::from_bytes(bytes))
}

/// Opens a file for writing and empties it. `None` if it is claimed already, by this process or another.
pub fn claim(path: &OsStr) -> io::Result<Option<File>> {
    let file = File::options().append(true).create(true).open(path)?;
    if file.metadata()?.is_file() {
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Ok(None);
        }
        file.set_len(0)?;
    }
    Ok(Some(file))
}
