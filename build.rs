//! Compiles the C trampoline and makes the library impossible to unload.

fn main() {
    println!("cargo:rerun-if-changed=src/os/shield.c");
    // With -fexceptions, pthread_cleanup_push is an unwind table entry and costs nothing at run time.
    cc::Build::new().file("src/os/shield.c").flag("-fexceptions").extra_warnings(true).compile("shield");
    // Exit hooks, thread-local destructors and helper threads all point into this library.
    println!("cargo:rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
