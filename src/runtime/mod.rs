//! Runtimes and their gates: foreign code runs only while its runtime is up.
//!
//! A flag alone would let a thread read "up", lose the processor, and call into a runtime while it is being torn down.
//! At a gate, a thread is either refused, or counted where whoever closes the gate will see it and wait.

mod adopt;
mod entry;
mod gate;
mod gate_set;
mod libraries;
mod local;
mod process_gate;
mod record;

pub use adopt::{Adoption, adopt, create};
pub use entry::{FORKED, INTERRUPTED, call, enter_for_user, wind_down};
pub use gate::Gate;
pub use local::{Entered, Local, StreamCallback};
pub use process_gate::{Barred, process_gate};
pub use record::{DeviceRuntime, Runtime, RuntimeRef};
