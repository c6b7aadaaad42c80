//! Files that callers name.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::windows::fs::OpenOptionsExt;

use windows_sys::Win32::Foundation::ERROR_SHARING_VIOLATION;
use windows_sys::Win32::Storage::FileSystem::{FILE_SHARE_DELETE, FILE_SHARE_READ};

/// The path that a C string stands for. It must be UTF-8, whatever the code page.
pub fn path(bytes: &[u8]) -> Option<&OsStr> {
    str::from_utf8(bytes).ok().map(OsStr::new)
}

/// Opens a file for writing and empties it. `None` if it is claimed already, by this process or another.
pub fn claim(path: &OsStr) -> io::Result<Option<File>> {
    // A lock would keep readers out too.
    let all_but_writers = FILE_SHARE_READ | FILE_SHARE_DELETE;
    match File::options().write(true).create(true).truncate(true).share_mode(all_but_writers).open(path) {
        Err(cause) if cause.raw_os_error() == Some(ERROR_SHARING_VIOLATION as i32) => Ok(None),
        opened => opened.map(Some),
    }
}
