//! Any text is a working allocator or is refused in words, and leaves nothing behind either way.
#![no_main]

use std::ffi::CString;
use std::sync::Once;

use model::api::*;
use model::get;

fn check_refusal(status: cukeep_status) {
    // A driver pool is unavailable on the host, and a log's file may not open.
    let allowed =
        [CUKEEP_ERROR_INVALID_ARGUMENT, CUKEEP_ERROR_OUT_OF_MEMORY, CUKEEP_ERROR_UNAVAILABLE, CUKEEP_ERROR_VENDOR];
    assert!(allowed.contains(&status) && !last_error().is_empty(), "status {status}: {}", last_error());
}

/// A description can name a log, so this works in a folder of its own, and keeps that empty.
fn enter_empty_folder() {
    static ENTER: Once = Once::new();
    ENTER.call_once(|| {
        let folder = std::env::temp_dir().join(format!("cukeep-fuzz-{}", std::process::id()));
        std::fs::create_dir(&folder).and_then(|()| std::env::set_current_dir(folder)).unwrap();
    });
    std::fs::read_dir(".").unwrap().for_each(|log| std::fs::remove_file(log.unwrap().path()).unwrap());
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Without a slash, no log can be outside the folder.
    let Some(text) = CString::new(bytes).ok().filter(|_| !bytes.contains(&b'/')) else { return };
    enter_empty_folder();
    get!(cukeep_parse_size(HOST, text.as_ptr())).err().into_iter().for_each(check_refusal);
    match get!(cukeep_allocator_create_from_description(HOST, text.as_ptr())) {
        Err(status) => check_refusal(status),
        Ok(id) => {
            match get!(cukeep_malloc(cukeep_allocator { id }, 200, DEFAULT_STREAM)) {
                Err(status) => check_refusal(status),
                Ok(address) => {
                    assert_eq!(address % 256, 0);
                    // SAFETY: it is host memory of that size.
                    unsafe { (address as *mut u8).write_bytes(1, 200) };
                    assert_eq!(cukeep_free(address as *mut _, DEFAULT_STREAM), CUKEEP_OK);
                }
            }
            assert_eq!(cukeep_destroy(id), CUKEEP_OK);
        }
    }
    assert_eq!(cukeep_flush(), CUKEEP_OK);
    assert_eq!(counters().live, 0);
});
