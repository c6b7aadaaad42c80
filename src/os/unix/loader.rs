//! `dlopen` and `dladdr`.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr;

use libloading::os::unix::{self, RTLD_LAZY, RTLD_LOCAL};

use crate::os::loader::{Module, cause};

const RTLD_NOLOAD: c_int = 4;

#[repr(C)]
struct AddressInfo {
    file: *const c_char,
    base: *const c_void,
    symbol: *const c_char,
    symbol_address: *const c_void,
}

unsafe extern "C" {
    fn dladdr(address: *const c_void, info: *mut AddressInfo) -> c_int;
}

/// One reference to a shared library, which stays mapped until this is dropped.
pub struct Library(unix::Library);

impl Library {
    /// Loads a library by soname or path. The error is the loader's own words.
    pub fn load(name: &OsStr) -> Result<Self, String> {
        Self::open(name, 0).map_err(cause)
    }

    /// The library, if the process has it already.
    pub fn loaded(name: &OsStr) -> Option<Self> {
        Self::open(name, RTLD_NOLOAD).ok()
    }

    fn open(name: &OsStr, flags: c_int) -> Result<Self, libloading::Error> {
        // SAFETY: this runs the constructors of a library that the user asked for.
        unsafe { unix::Library::open(Some(name), RTLD_LAZY | RTLD_LOCAL | flags) }.map(Self)
    }

    pub fn address(&self, symbol: &CStr) -> Option<usize> {
        // SAFETY: the symbol is only taken as an address.
        let address = unsafe { self.0.get::<*mut c_void>(symbol) }.ok()?.into_raw() as usize;
        (address != 0).then_some(address)
    }

    /// Keeps the library mapped for the rest of the process.
    pub fn keep(self) {
        self.0.into_raw();
    }
}

fn look_up(address: usize) -> Option<AddressInfo> {
    let mut info =
        AddressInfo { file: ptr::null(), base: ptr::null(), symbol: ptr::null(), symbol_address: ptr::null() };
    // SAFETY: `dladdr` does not dereference the address, and `info` has the layout of `Dl_info`.
    let found = unsafe { dladdr(address as *const c_void, &raw mut info) } != 0;
    (found && !info.file.is_null()).then_some(info)
}

/// `None` for generated code, such as a ctypes or cffi callback.
pub fn module_of(function: usize) -> Option<Module> {
    let info = look_up(function)?;
    // SAFETY: the name lives as long as the library, which the caller keeps loaded during the call.
    let file = unsafe { CStr::from_ptr(info.file) };
    Some(Module { base: info.base as usize, pin: Library::loaded(OsStr::from_bytes(file.to_bytes())) })
}

/// `file+offset (symbol)`, as far as the loader knows. The offset is what `addr2line` takes.
pub fn describe(address: usize) -> String {
    let Some(info) = look_up(address) else { return format!("{address:#x}") };
    // SAFETY: both names live as long as the library, and are copied at once.
    let text = |name| unsafe { CStr::from_ptr(name) }.to_string_lossy();
    let symbol = if info.symbol.is_null() { String::new() } else { format!(" ({})", text(info.symbol)) };
    format!("{}+{:#x}{symbol}", text(info.file), address - info.base as usize)
}
