//! Load, shutdown, exit and fork.

pub mod exit;
pub mod shutdown;

use crate::diagnostics::settings;
use crate::memory::pointers;
use crate::os::{fork, fork_lock, wait};
use crate::release::{self, Thread, revoke};
use crate::{error, table};

ctor::declarative::ctor! {
    /// Loads no CUDA and starts no thread.
    #[ctor(unsafe)]
    fn load() {
        // The library has its own copy of std, so this silences no one else's panics. Ours come back as a status.
        if !cfg!(test) {
            std::panic::set_hook(Box::new(error::keep_panic_location));
        }
        if let Some(limit) = std::env::var("CUKEEP_WAIT_LIMIT_MS").ok().and_then(|text| text.trim().parse().ok()) {
            wait::set_limit(limit);
        }
        settings::read_environment();
        release::prepare();
        revoke::LIST_POINTERS.get_or_init(|| pointers::list_taken);
        fork::on_fork(before_fork, in_parent, in_child);
        exit::install();
    }
}

extern "C" fn before_fork() {
    fork_lock::before_fork();
}

extern "C" fn in_parent() {
    fork_lock::in_parent();
}

extern "C" fn in_child() {
    fork_lock::in_child();
    table::existing().inspect(|parents| parents.mark_inherited());
    Thread::forget_inherited();
    fork::abandon_inherited();
}
