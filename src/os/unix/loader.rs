//! `dlopen` and `dladdr`.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use libloading::os::unix::{self, RTLD_LAZY, RTLD_LOCAL};

use crate::os::module::{Module, cause};

/// One reference to a shared library, which stays mapped until this is dropped.
pub struct Library(unix::Library);

impl Library {
    /// Loads a library by soname or path. The error is the loader's own words.
    pub fn load(name: &OsStr) -> Result<Self, String> {
        Self::open(name, 0).map_err(cause)
    }

    /// The library, if the process has it already.
    pub fn loaded(name: &OsStr) -> Option<Self> {
        Self::open(name, libc::RTLD_NOLOAD).ok()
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

fn look_up(address: usize) -> Option<libc::Dl_info> {
    // SAFETY: zeros are a `Dl_info`, and `dladdr` does not dereference the address.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as *const c_void, &raw mut info) != 0 && !info.dli_fname.is_null()).then_some(info)
    }
}

/// The size of the exported variable at this address.
pub fn size_of_symbol(address: usize) -> Option<usize> {
    const RTLD_DL_SYMENT: c_int = 1;
    // SAFETY: zeros are a `Dl_info`, and with this flag `dladdr1` gives null or an entry of a loaded file's symbols.
    unsafe {
        let (mut info, mut symbol) = (std::mem::zeroed(), std::ptr::null_mut());
        libc::dladdr1(address as *const c_void, &raw mut info, &raw mut symbol, RTLD_DL_SYMENT);
        let symbol = symbol.cast::<libc::Elf64_Sym>().as_ref()?;
        (info.dli_saddr as usize == address).then_some(symbol.st_size as usize)
    }
}

/// `None` for generated code, such as a ctypes or cffi callback.
pub fn module_of(function: usize) -> Option<Module<Library>> {
    let info = look_up(function)?;
    // SAFETY: the name lives as long as the library, which the caller keeps loaded during the call.
    let file = unsafe { CStr::from_ptr(info.dli_fname) };
    Some(Module { base: info.dli_fbase as usize, library: Library::loaded(OsStr::from_bytes(file.to_bytes())) })
}

/// glibc's `_dl_find_object`, which takes no lock. It came with 2.35.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct FileFinder(unsafe extern "C" fn(address: usize, found: *mut FoundObject) -> c_int);

/// `struct dl_find_object`, with room for any processor's further fields.
#[repr(C)]
struct FoundObject {
    flags: u64,
    mapping: [usize; 2],
    file: *const LinkMap,
    rest: [u64; 12],
}

/// The start of `struct link_map`.
#[repr(C)]
struct LinkMap {
    base: usize,
    path: *const c_char,
}

impl FileFinder {
    pub fn load() -> Option<Self> {
        let address = Library::loaded("libc.so.6".as_ref())?.address(c"_dl_find_object")?;
        // SAFETY: that is the function's type, and the C library is never unloaded.
        Some(unsafe { std::mem::transmute::<usize, Self>(address) })
    }

    /// The path of the file that an address lies in.
    ///
    /// # Safety
    /// That file, if there is one, stays loaded for `'a`.
    pub unsafe fn path_of<'a>(self, address: usize) -> Option<&'a [u8]> {
        // SAFETY: zeros are a `FoundObject`, the address is not dereferenced, and the path lives as long as the file.
        unsafe {
            let mut found: FoundObject = std::mem::zeroed();
            (self.0(address, &raw mut found) == 0).then(|| CStr::from_ptr((*found.file).path).to_bytes())
        }
    }
}

/// `file+offset (symbol)`, as far as the loader knows. The offset is what `addr2line` takes.
pub fn describe(address: usize) -> String {
    let Some(info) = look_up(address) else { return format!("{address:#x}") };
    // SAFETY: both names live as long as the library, and are copied at once.
    let text = |name| unsafe { CStr::from_ptr(name) }.to_string_lossy();
    let symbol = if info.dli_sname.is_null() { String::new() } else { format!(" ({})", text(info.dli_sname)) };
    format!("{}+{:#x}{symbol}", text(info.dli_fname), address - info.dli_fbase as usize)
}

/// The addresses of the code of the first loaded file that is `wanted`, which is given the file's path and that range.
/// Unlike the rest of the loader, this does not wait for a library's constructor.
pub fn code_of<F: Fn(&[u8], &Range<usize>) -> bool>(wanted: F) -> Option<Range<usize>> {
    unsafe extern "C" fn visit<F: Fn(&[u8], &Range<usize>) -> bool>(
        file: *mut libc::dl_phdr_info,
        _size: usize,
        data: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a file that stays loaded during the call, and `data` is the pair below.
        let (path, base, segments, (wanted, found)) = unsafe {
            let file = &*file;
            let segments = std::slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into());
            (CStr::from_ptr(file.dlpi_name), file.dlpi_addr, segments, &mut *data.cast::<(F, Option<Range<usize>>)>())
        };
        let code = segments.iter().find(|segment| segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_X != 0);
        let code = code.map(|code| (base + code.p_vaddr) as usize..(base + code.p_vaddr + code.p_memsz) as usize);
        *found = code.filter(|code| wanted(path.to_bytes(), code));
        found.is_some().into()
    }
    let mut data = (wanted, None);
    // SAFETY: `data` outlives the walk.
    unsafe { libc::dl_iterate_phdr(Some(visit::<F>), (&raw mut data).cast()) };
    data.1
}
