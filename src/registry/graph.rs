//! Dependencies that are added after an object is created. Those it is born with live in the object itself.

use super::id::Kind;
use super::lookup::TAKEN;
use super::notes::Note;
use super::reference::Ref;
use super::state::NOTED;
use super::thread::Thread;
use crate::error::{Result, refuse};
use crate::os::hash::{IntMap, IntSet};

/// Why an edge exists. It can have several reasons, and goes with the last.
#[derive(Clone, Copy)]
pub enum Role {
    /// Made by `cukeep_depend`.
    Declared = 1,
    /// A handle's stream, workspace or allocator.
    Bound = 2,
    /// Lasts as long as the child.
    Fixed = 4,
}

struct Edge {
    parent: Ref,
    roles: u8,
}

/// Keyed by slot index.
#[derive(Default)]
pub struct Graph {
    parents: IntMap<u32, IntMap<u32, Edge>>,
    child_counts: IntMap<u32, u32>,
    pub(super) notes: IntMap<u32, Note>,
}

impl Graph {
    /// Every `(child, parent)`.
    pub(super) fn edges(&self) -> impl Iterator<Item = (u32, u32)> {
        self.parents.iter().flat_map(|(&child, edges)| edges.keys().map(move |&parent| (child, parent)))
    }

    pub(super) fn parents_of(&self, child: u32) -> impl Iterator<Item = u32> {
        self.parents.get(&child).into_iter().flat_map(|edges| edges.keys().copied())
    }

    /// Calls `visit` once on each of `starts`, which are alive, and on each ancestor reached while it returns true.
    pub(super) fn walk_up(&self, thread: &Thread, mut starts: Vec<u32>, mut visit: impl FnMut(u32) -> bool) {
        let mut seen: IntSet<u32> = starts.iter().copied().collect();
        while let Some(index) = starts.pop() {
            if visit(index) {
                let born_with = thread.registry.table.at(index).links().into_iter().filter(|&parent| parent != 0);
                starts.extend(born_with.chain(self.parents_of(index)).filter(|&parent| seen.insert(parent)));
            }
        }
    }

    fn may_have_dependants(&self, object: &Ref) -> bool {
        // Objects are born with parents of these kinds only.
        let state = object.slot().state.load();
        let is_foundation =
            [Kind::Runtime, Kind::Stream, Kind::Allocator].into_iter().any(|kind| state.stamp().is(kind));
        self.child_counts.contains_key(&object.index()) || (is_foundation && state.is_shared())
    }

    fn would_close_cycle(&self, thread: &Thread, child: &Ref, parent: &Ref) -> bool {
        let mut found = child.is(parent);
        if self.may_have_dependants(child) {
            self.walk_up(thread, vec![parent.index()], |ancestor| {
                found |= ancestor == child.index();
                !found
            });
        }
        found
    }

    fn uncount(&mut self, parent: u32) {
        let count = self.child_counts.get_mut(&parent).expect("each edge is counted");
        *count -= 1;
        if *count == 0 {
            self.child_counts.remove(&parent);
        }
    }
}

/// Makes `child` keep `parent` alive. Repeating it adds nothing.
pub fn link(thread: &Thread, child: &Ref, parent: &Ref, role: Role) -> Result<()> {
    let mut graph = thread.registry.graph.lock();
    // A takedown marks under this lock, so it sees the edge or we see the mark.
    if child.is_down() || parent.is_down() {
        return Err(TAKEN);
    }
    if let Some(edge) = graph.parents.get_mut(&child.index()).and_then(|edges| edges.get_mut(&parent.index())) {
        edge.roles |= role as u8;
        return Ok(());
    }
    if graph.would_close_cycle(thread, child, parent) {
        refuse!(InvalidArgument, "that would make a cycle: the parent is the child, or depends on it");
    }
    child.slot().state.set(NOTED);
    *graph.child_counts.entry(parent.index()).or_default() += 1;
    let edge = Edge { parent: parent.clone(), roles: role as u8 };
    graph.parents.entry(child.index()).or_default().insert(parent.index(), edge);
    Ok(())
}

/// Takes one reason for an edge away. False if the edge did not have it.
pub fn unlink(thread: &Thread, child: &Ref, parent: &Ref, role: Role) -> bool {
    let mut graph = thread.registry.graph.lock();
    let Some(edges) = graph.parents.get_mut(&child.index()) else { return false };
    let Some(edge) = edges.get_mut(&parent.index()).filter(|edge| edge.roles & role as u8 != 0) else { return false };
    edge.roles &= !(role as u8);
    if edge.roles == 0 {
        edges.remove(&parent.index());
        graph.uncount(parent.index());
    }
    true
}

/// Lets go of a released object's parents and note.
pub(super) fn forget(thread: &Thread, child: u32) {
    let mut graph = thread.registry.graph.lock();
    graph.notes.remove(&child);
    for edge in graph.parents.remove(&child).into_iter().flat_map(IntMap::into_values) {
        graph.uncount(edge.parent.index());
    }
}
