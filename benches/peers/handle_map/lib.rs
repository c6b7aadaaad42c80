//! ffi-support's `ConcurrentHandleMap` behind a C ABI, without the panic guard that its users would add.

use std::sync::LazyLock;

use ffi_support::{ConcurrentHandleMap, HandleError};

static MAP: LazyLock<ConcurrentHandleMap<usize>> = LazyLock::new(ConcurrentHandleMap::new);

#[unsafe(no_mangle)]
pub extern "C" fn handle_map_insert(native: usize) -> u64 {
    MAP.insert(native).into_u64()
}

/// 0 on success.
#[unsafe(no_mangle)]
pub extern "C" fn handle_map_get(handle: u64, out: &mut usize) -> i32 {
    MAP.get_u64(handle, |&native| Ok::<_, HandleError>(native)).map(|native| *out = native).is_err().into()
}
