//! Runs the shipped gate, registry and shutdown under loom. Only `os` is replaced: atomics, locks, threads and time.
// Much of the shipped code is there for modules that are left out.
#![allow(dead_code, unused_imports)]

/// Shadows std's, since loom's threads share one real thread.
macro_rules! thread_local {
    ($(static $name:ident: Cell<$type:ty> = const { Cell::new($value:expr) };)*) => {
        $(static $name: $crate::os::thread::Local<$type> = {
            loom::thread_local!(static KEY: Cell<$type> = Cell::new($value));
            $crate::os::thread::Local(&KEY)
        };)*
    };
}

#[path = "../../../src/error.rs"]
pub mod error;
#[path = "../../../src/gate.rs"]
pub mod gate;
#[path = "../../../src/registry/mod.rs"]
pub mod registry;
#[path = "../../../src/lifecycle/shutdown.rs"]
pub mod shutdown;

mod memory {
    pub mod kinds {
        pub mod logging {
            pub fn flush_all() {}
        }
    }
}

pub mod os;
pub mod stage;
