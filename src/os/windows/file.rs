//! Files that callers name.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;

use windows_sys::Win32::Foundation::ERROR_SHARING_VIOLATION;
use windows_sys::Win32::Storage::FileSystem::{FILE_SHARE_DELETE, FILE_SHARE_READ, FILE_TYPE_DISK, GetFileType};

/// The path that a C string stands for. It must be UTF-8, whatever the code page.
pub fn path(bytes: &[u8]) -> Option<&OsStr> {
    str::from_utf8(bytes).ok().map(OsStr::new)
}

/// Opens a file for writing and empties it. `None` if it is claimed already, by this process or another.
pub fn claim(path: &OsStr) -> io::Result<Option<File>> {
    // A lock would keep readers out too.
    let all_but_writers = FILE_SHARE_READ | FILE_SHARE_DELETE;
    let file = match File::options().write(true).create(true).truncate(false).share_mode(all_but_writers).open(path) {
        Err(cause) if cause.raw_os_error() == Some(ERROR_SHARING_VIOLATION as i32) => return Ok(None),
        opened => opened?,
    };
    // SAFETY: the handle is open. A pipe or a device cannot be emptied.
    if unsafe { GetFileType(file.as_raw_handle()) } == FILE_TYPE_DISK {
        file.set_len(0)?;
    }
    Ok(Some(file))
}
