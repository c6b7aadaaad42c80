//! What the user has said of an object: its label, and where it was created.

use std::sync::Arc;

use super::reference::Ref;
use super::state::NOTED;
use super::thread::Thread;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Origin {
    /// Return addresses, innermost first.
    Frames(Arc<[usize]>),
    /// A binding's own words, a frame to a line.
    Text(Arc<str>),
}

#[derive(Clone, Default)]
pub struct Note {
    pub label: Option<Arc<str>>,
    pub origin: Option<Origin>,
}

/// `change` runs under a lock.
pub fn edit(thread: &Thread, object: &Ref, change: impl FnOnce(&mut Note)) {
    let mut graph = thread.registry.graph.lock();
    object.slot().state.set(NOTED);
    change(graph.notes.entry(object.index()).or_default());
}

pub fn read(thread: &Thread, object: &Ref) -> Note {
    thread.registry.graph.lock().notes.get(&object.index()).cloned().unwrap_or_default()
}
