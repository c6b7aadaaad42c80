//! Which diagnostics are on, for the whole process. A forked child inherits that.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::origins;
use crate::error::{Error, quoted};
use crate::os::stderr;

const VARIABLE: &str = "CUKEEP_DIAGNOSTICS";

pub const ORIGINS: u32 = 1;
pub const LEAKS: u32 = 2;
pub const STRICT: u32 = 4;

const NAMES: [(&str, u32); 3] = [("origins", ORIGINS), ("leaks", LEAKS), ("strict", STRICT)];

static FLAGS: AtomicU32 = AtomicU32::new(0);

#[inline]
pub fn get() -> u32 {
    FLAGS.load(Relaxed)
}

#[inline]
pub fn is_on(flag: u32) -> bool {
    get() & flag != 0
}

pub fn set(flags: u32) {
    FLAGS.store(flags, Relaxed);
}

/// For load. Whoever sets the variable has asked for output, and is told of a word that does nothing.
pub fn read_environment() {
    let Some(text) = std::env::var_os(VARIABLE) else { return };
    let text = text.to_string_lossy();
    for word in text.split([',', ' ']).filter(|word| !word.is_empty()) {
        match NAMES.iter().find(|(name, _)| word.eq_ignore_ascii_case(name)) {
            Some((_, flag)) => set(get() | flag),
            None => {
                let names = NAMES.map(|(name, _)| name).join(", ");
                stderr::write(&format!("cukeep: {VARIABLE}: {} is none of {names}\n", quoted(word, 80)));
            }
        }
    }
}

/// In strict mode, tells of a second destroy. Naming the caller's frames takes the loader's lock.
#[cold]
pub fn report_stale(function: &str, error: &Error, may_block: bool) {
    if is_on(STRICT) {
        let frames = if may_block { origins::Names::default().lines(&origins::here()) } else { Vec::new() };
        let frames: String = frames.iter().map(|frame| format!("    at {frame}\n")).collect();
        stderr::write(&format!("cukeep: {function}: {}\n{frames}", error.message));
    }
}
