//! Compiles the C trampoline.

fn main() {
    const SHIELD: &str = "../../src/os/unix/shield.c";
    println!("cargo:rerun-if-changed={SHIELD}");
    cc::Build::new().file(SHIELD).flag("-fexceptions").compile("shield");
}
