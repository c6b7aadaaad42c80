//! Compiles the C trampoline and makes the library impossible to unload. Windows has other ways to both.

fn main() {
    const SHIELD: &str = "src/os/unix/shield.c";
    println!("cargo:rerun-if-changed={SHIELD}");
    if std::env::var_os("CARGO_CFG_WINDOWS").is_some() {
        return;
    }
    // With -fexceptions, pthread_cleanup_push is an unwind table entry and costs nothing at run time.
    cc::Build::new().file(SHIELD).flag("-fexceptions").extra_warnings(true).compile("shield");
    // Exit hooks, thread-local destructors and helper threads all point into this library.
    println!("cargo:rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
