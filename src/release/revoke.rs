//! Revokes the ids of a runtime's objects, and of all that depend on them. Waits for nothing.
//!
//! Objects have no list of their children, which would cost every creation, so this reads the whole table. Once the ids
//! are revoked, what is left are the references of dependants and of calls in progress. So dropping the result releases
//! children first by the ordinary mechanism.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::sync::{Arc, OnceLock};

use super::thread::Thread;
use super::{abandon, backlog};
use crate::error::Result;
use crate::object::graph::Nodes;
use crate::object::{self, Policy, Ref, Weak, birth_parents};
use crate::os::hash::IntSet;
use crate::os::phase::Phase;
use crate::runtime::Runtime;
use crate::table::state::{ABANDONED, ADOPTED, CLONE, DOWN, GONE, INTERNAL, LIVE, OCCUPIED, State};
use crate::table::{DOWN_ERROR, Id, Kind, Stamp};

#[derive(Default)]
pub struct Revoked {
    objects: Vec<Ref>,
    /// The runtimes among the objects. Their gates have been closed.
    pub runtimes: Vec<Arc<Runtime>>,
    /// How many others are in the middle of their release on another thread.
    pub running: usize,
}

#[derive(Clone, Copy)]
struct Link {
    parent: u32,
    child: u32,
    stamp: Stamp,
    /// Whether a reset that destroys the parent destroys the child.
    is_primary: bool,
}

/// Revokes `root` and its descendants, or everything if there is no root, and closes their gates to `phase`:
/// `Closing` lets the objects be released, `Down` abandons them, and `Reset` says that the root's are gone.
pub fn revoke(thread: &Thread, root: Option<&Ref>, phase: Phase) -> Revoked {
    let revoked = revoke_listed(thread, root, phase);
    let mut stamps = revoked.objects.iter().map(|object| object.state().stamp());
    if !stamps.any(|stamp| stamp.is(Kind::Allocator) || stamp.is(Kind::Stream)) {
        return revoked;
    }
    // These gain dependants outside any gate. The fence pairs with that in `follow`: a new dependant is found by the
    // second look, or finds the mark.
    fence(SeqCst);
    LIST_POINTERS.get().inspect(|list| list(thread));
    revoke_listed(thread, root, phase)
}

/// For a new object that was born with an allocator or a stream as a parent, by the id that its creator still owns. If
/// that parent has just been revoked, the object shares its fate and this fails.
#[inline(always)]
pub fn follow(thread: &Thread, id: Id) -> Result<()> {
    #[cold]
    fn share_fate(thread: &Thread, id: Id, parents: [State; 2]) -> Result<()> {
        let phase = match |flag| parents.iter().any(|state| state.has(flag)) {
            any_has if any_has(GONE) => Phase::Reset,
            any_has if any_has(ABANDONED) => Phase::Down,
            _ => Phase::Closing,
        };
        revoke(thread, Some(&object::acquire(thread, id)?), phase);
        Err(DOWN_ERROR)
    }
    fence(SeqCst);
    // Slot 0, for no parent, is always vacant.
    let parents = thread.table.at(id.index()).links().map(|index| thread.table.at(index).state.load());
    if parents.iter().any(|state| state.has(GONE | ABANDONED | DOWN)) {
        share_fate(thread, id, parents)
    } else {
        Ok(())
    }
}

/// A pointer is in the table only once it needs to be. This enters those whose parents are down.
pub static LIST_POINTERS: OnceLock<fn(&Thread)> = OnceLock::new();

fn revoke_listed(thread: &Thread, root: Option<&Ref>, phase: Phase) -> Revoked {
    let mut graph = thread.graph.lock();
    let mut revoked = Revoked::default();
    let mut gone = IntSet::default();
    // Referenced by its own id and the caller alone, a runtime has neither objects nor clones to look for.
    let is_bare = root.is_some_and(|root| !root.state().is_shared());
    match root {
        Some(root) if is_bare && phase != Phase::Reset => _ = revoked.add(thread, root.downgrade(), phase),
        Some(root) => gone = revoked.add_descendants(thread, &graph, root, phase),
        None => revoked.add_everything(thread, phase),
    }
    for object in &revoked.objects {
        let (slot, state) = (object.slot(), object.state());
        slot.state.revoke();
        let is_anothers = state.has(ADOPTED)
            && matches!(Policy::of_adopted(slot), Policy::Thread(number) if number != thread.number.get());
        if phase == Phase::Closing && !is_anothers {
            if state.has(LIVE) && thread.graph.has_explicit_parents() {
                graph.endings.record(slot, false);
            }
            continue;
        }
        object.disuse();
        // A runtime has no destructor to withhold, so it need not stay unless it has parents to keep.
        if !state.stamp().is(Kind::Runtime) || graph.parents_of(object.index()).next().is_some() {
            abandon::abandon(thread, slot, phase == Phase::Reset && gone.contains(&object.index()));
        }
    }
    revoked.abandon_ancestors_of_abandoned(thread, &graph);
    drop(graph);
    if !is_bare {
        revoke_clones(thread, phase);
        backlog::get().withdraw_revoked(thread);
    }
    revoked
}

impl Revoked {
    /// Acquires an object, unless it has been claimed. Only what is to be revoked is acquired: a stray reference would
    /// turn another thread's prompt destroy into a late one.
    fn add(&mut self, thread: &Thread, object: Weak, phase: Phase) -> bool {
        let Some(acquired) = object.upgrade() else {
            let state = object.slot.state.load();
            let is_running = state.stamp() == object.stamp && state.has(OCCUPIED);
            self.running += usize::from(is_running && thread.releasing() != object.slot.index());
            return false;
        };
        if let Some(runtime) = Runtime::of(acquired.body().object()) {
            runtime.gate.close(phase.min(Phase::Down));
            self.runtimes.push(runtime.clone());
        }
        self.objects.push(acquired);
        true
    }

    fn add_everything(&mut self, thread: &Thread, phase: Phase) {
        for slot in thread.table.slots() {
            let state = slot.state.load();
            if state.has(OCCUPIED) {
                self.add(thread, Weak { slot, stamp: state.stamp() }, phase);
            }
        }
    }

    /// Returns those that a reset of the root destroys.
    fn add_descendants(&mut self, thread: &Thread, graph: &Nodes, root: &Ref, phase: Phase) -> IntSet<u32> {
        let links = links_by_parent(thread, graph);
        let children = |parent: u32| {
            let from = links.partition_point(|link| link.parent < parent);
            links[from..].iter().take_while(move |link| link.parent == parent)
        };
        let mut seen = IntSet::from_iter([root.index()]);
        self.add(thread, root.downgrade(), phase);
        let mut reach = |revoked: &mut Self, primary_only: bool| {
            let mut next = 0;
            while let Some(parent) = revoked.objects.get(next).map(Ref::index) {
                next += 1;
                for link in children(parent).filter(|link| link.is_primary || !primary_only) {
                    // A child that still has the stamp it was read with has kept this parent alive since.
                    let child = Weak { slot: thread.table.at(link.child), stamp: link.stamp };
                    if !seen.contains(&link.child) && revoked.add(thread, child, phase) {
                        seen.insert(link.child);
                    }
                }
            }
        };
        let mut gone = IntSet::default();
        if phase == Phase::Reset {
            reach(self, true);
            gone.extend(self.objects.iter().map(Ref::index));
        }
        reach(self, false);
        gone
    }

    /// An abandoned object keeps its parents for ever, so those that are revoked can never be released either.
    fn abandon_ancestors_of_abandoned(&self, thread: &Thread, graph: &Nodes) {
        let is_kept = |object: &&Ref| {
            let state = object.state();
            state.has(ABANDONED) && !state.has(GONE)
        };
        let mut starts = Vec::new();
        for object in self.objects.iter().filter(is_kept) {
            starts.push(object.index());
            if let Some(internal) = object.body().object().filter(|_| object.state().has(INTERNAL)) {
                starts.extend(internal.facts().also_holds.iter().map(|held| held.slot.index()));
            }
        }
        graph.walk_up(starts, |index| {
            let slot = thread.table.at(index);
            let is_revoked = slot.state.load().has(DOWN);
            if is_revoked {
                abandon::abandon(thread, slot, false);
            }
            is_revoked
        });
    }

    /// Whether any of the user's objects is yet to be released.
    pub fn has_work(&self) -> bool {
        self.objects.iter().any(|object| !object.state().has(ABANDONED | INTERNAL))
    }

    /// Keeps the runtimes findable by their ids, so that a later shutdown can finish the job.
    pub fn keep_runtimes(&self, thread: &Thread) {
        let runtimes = self.objects.iter().filter(|object| object.state().stamp().is(Kind::Runtime));
        runtimes.for_each(|runtime| abandon::abandon(thread, runtime.slot(), false));
    }
}

fn links_by_parent(thread: &Thread, graph: &Nodes) -> Vec<Link> {
    let table = thread.table;
    let mut links = Vec::new();
    for slot in table.slots() {
        let state = slot.state.load();
        if !state.has(OCCUPIED) {
            continue;
        }
        // Should the slot change hands meanwhile, its stamp no longer matches and the link leads nowhere.
        for (position, parent) in birth_parents(slot, state).into_iter().enumerate().filter(|&(_, parent)| parent != 0)
        {
            links.push(Link { parent, child: slot.index(), stamp: state.stamp(), is_primary: position == 0 });
        }
    }
    let stamp = |child| table.at(child).state.load().stamp();
    links.extend(graph.edges().map(|(child, parent)| Link { parent, child, stamp: stamp(child), is_primary: false }));
    links.sort_by_key(|link| link.parent);
    links
}

fn revoke_clones(thread: &Thread, phase: Phase) {
    let table = thread.table;
    for slot in table.slots() {
        let state = slot.state.load();
        if !state.has(CLONE) || state.has(DOWN) {
            continue;
        }
        let Some(object) = table.get(slot.target().0) else { continue };
        // If the clone can still be revoked with the stamp read first, the target read in between was its own.
        if object.state.load().has(DOWN) && slot.state.revoke_clone(state.stamp()) {
            // SAFETY: revoking the clone made its reference ours.
            let object = unsafe { Ref::from_counted(object) };
            if phase == Phase::Closing && thread.graph.has_explicit_parents() {
                thread.graph.record_ending(&object, false);
            }
        }
    }
}
