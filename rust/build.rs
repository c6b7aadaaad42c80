//! Finds the shared library: in `CUKEEP_LIB_DIR` if that is set, else through pkg-config.

use std::env;
use std::path::PathBuf;

const ADVICE: &str = "\
The cukeep crate links the shared library libcukeep, which is installed apart from it. In cukeep's source folder, run

    cmake -S . -B b && cmake --build b && cmake --install b --prefix PREFIX

and then set CUKEEP_LIB_DIR=PREFIX/lib or PKG_CONFIG_PATH=PREFIX/lib/pkgconfig. To use the copy in cukeep's Python
package instead, set CUKEEP_LIB_DIR=$(python -m cukeep config --library-dir).";

fn find() -> Result<PathBuf, String> {
    println!("cargo::rerun-if-env-changed=CUKEEP_LIB_DIR");
    let Some(folder) = env::var_os("CUKEEP_LIB_DIR").filter(|value| !value.is_empty()).map(PathBuf::from) else {
        let version = env!("CARGO_PKG_VERSION");
        let found = pkg_config::Config::new().atleast_version(version).statik(false).probe("cukeep");
        let library = found.map_err(|error| format!("CUKEEP_LIB_DIR is not set, and pkg-config failed:\n{error}"))?;
        return library.link_paths.into_iter().next().ok_or_else(|| "cukeep.pc names no folder".into());
    };
    // A build script runs in its own package's folder, so a relative path would not mean what the user meant.
    if folder.is_relative() {
        return Err(format!("CUKEEP_LIB_DIR is {folder:?}, which is not an absolute path."));
    }
    let file = match env::var_os("CARGO_CFG_WINDOWS") {
        Some(_) if env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|name| name == "msvc") => "cukeep.dll.lib",
        Some(_) => "libcukeep.dll.a",
        None => "libcukeep.so",
    };
    if !folder.join(file).exists() {
        return Err(format!("CUKEEP_LIB_DIR is {folder:?}, which has no {file}."));
    }
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rustc-link-lib=dylib:+verbatim={file}");
    Ok(folder)
}

fn main() {
    // docs.rs links nothing, and has no library to find.
    if env::var_os("DOCS_RS").is_some() {
        return;
    }
    match find() {
        Ok(folder) => println!("cargo::metadata=lib_dir={}", folder.display()),
        Err(cause) => format!("{}\n\n{ADVICE}", cause.trim()).lines().for_each(|line| println!("cargo::error={line}")),
    }
}
