//! Takes a runtime's objects, and all that depend on them, away from their ids. Waits for nothing.
//!
//! Objects have no list of their children, which would cost every creation, so this reads the whole table. Taking an
//! object revokes its ids. What is left are the references of its dependants and of calls in progress, so dropping
//! the result releases children first by the ordinary mechanism.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::sync::{Arc, OnceLock};

use super::graph::Graph;
use super::id::{Kind, Stamp};
use super::lookup::TAKEN;
use super::reference::{Ref, Weak};
use super::runtime::Runtime;
use super::state::{ABANDONED, ALIAS, DOWN, GONE, INTERNAL, OCCUPIED};
use super::thread::Thread;
use super::{queue, release};
use crate::error::Result;
use crate::gate::Phase;
use crate::os::hash::IntSet;

#[derive(Default)]
pub struct Taken {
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

/// Takes `root` and its descendants, or everything if there is no root, and closes their gates to `phase`:
/// `Closing` lets the objects be released, `Down` abandons them, and `Reset` says that the root's are gone.
pub fn take(thread: &Thread, root: Option<&Ref>, phase: Phase) -> Taken {
    let taken = take_listed(thread, root, phase);
    let mut stamps = taken.objects.iter().map(|object| object.slot().state.load().stamp());
    if !stamps.any(|stamp| stamp.is(Kind::Allocator) || stamp.is(Kind::Stream)) {
        return taken;
    }
    // These gain dependants outside any gate. The fence pairs with that in `follow`: a new dependant is found by the
    // second look, or finds the mark.
    fence(SeqCst);
    LIST_LOOSE.get().inspect(|list| list(thread));
    take_listed(thread, root, phase)
}

/// For a new object that was born with an allocator or a stream as a parent. If a takedown has just taken that, the
/// object shares its fate and this fails.
pub fn follow(thread: &Thread, object: &Ref) -> Result<()> {
    fence(SeqCst);
    let parents = object.slot().links().into_iter().filter(|&index| index != 0);
    let fate = |index| match thread.registry.table.at(index).state.load() {
        state if state.has(GONE) => Phase::Reset,
        state if state.has(ABANDONED) => Phase::Down,
        state if state.has(DOWN) => Phase::Closing,
        _ => Phase::Up,
    };
    match parents.map(fate).max() {
        None | Some(Phase::Up) => Ok(()),
        Some(phase) => {
            take(thread, Some(object), phase);
            Err(TAKEN)
        }
    }
}

/// Not every dependant is in the table. This lists those whose parents are down.
pub static LIST_LOOSE: OnceLock<fn(&Thread)> = OnceLock::new();

fn take_listed(thread: &Thread, root: Option<&Ref>, phase: Phase) -> Taken {
    let graph = thread.registry.graph.lock();
    let mut taken = Taken::default();
    let mut gone = IntSet::default();
    // Referenced by its own id and the caller's pin alone, a runtime has neither objects nor clones to look for.
    let is_bare = root.is_some_and(|root| !root.slot().state.load().is_shared());
    match root {
        Some(root) if is_bare && phase != Phase::Reset => _ = taken.add(thread, root.downgrade(), phase),
        Some(root) => gone = taken.add_descendants(thread, &graph, root, phase),
        None => taken.add_everything(thread, phase),
    }
    for object in &taken.objects {
        let (slot, state) = (object.slot(), object.slot().state.load());
        slot.state.revoke();
        object.body().object().filter(|_| phase != Phase::Closing).inspect(|object| object.disused());
        // A runtime has no destructor to withhold, so it need not stay unless it has parents to keep.
        if phase != Phase::Closing
            && (!state.stamp().is(Kind::Runtime) || graph.parents_of(object.index()).next().is_some())
        {
            release::abandon(thread, slot, phase == Phase::Reset && gone.contains(&object.index()));
        }
    }
    taken.abandon_ancestors_of_abandoned(thread, &graph);
    drop(graph);
    if !is_bare {
        revoke_clones(thread);
        queue::withdraw_taken(thread);
    }
    taken
}

impl Taken {
    /// Pins an object, unless it has been claimed. Only what is to be taken is ever pinned: a stray pin would turn
    /// another thread's prompt destroy into a late one.
    fn add(&mut self, thread: &Thread, object: Weak, phase: Phase) -> bool {
        let Some(pinned) = object.upgrade() else {
            let state = object.slot.state.load();
            let is_running = state.stamp() == object.stamp && state.has(OCCUPIED);
            self.running += usize::from(is_running && !thread.is_releasing_slot(object.slot.index()));
            return false;
        };
        if let Some(runtime) = pinned.get::<Arc<Runtime>>() {
            runtime.gate.close(phase.min(Phase::Down));
            self.runtimes.push(runtime.clone());
        }
        self.objects.push(pinned);
        true
    }

    fn add_everything(&mut self, thread: &Thread, phase: Phase) {
        for slot in thread.registry.table.slots() {
            let state = slot.state.load();
            if state.has(OCCUPIED) {
                self.add(thread, Weak { slot, stamp: state.stamp() }, phase);
            }
        }
    }

    /// Returns those that a reset of the root destroys.
    fn add_descendants(&mut self, thread: &Thread, graph: &Graph, root: &Ref, phase: Phase) -> IntSet<u32> {
        let links = links_by_parent(thread, graph);
        let children = |parent: u32| {
            let from = links.partition_point(|link| link.parent < parent);
            links[from..].iter().take_while(move |link| link.parent == parent)
        };
        let mut seen = IntSet::from_iter([root.index()]);
        self.add(thread, root.downgrade(), phase);
        let mut reach = |taken: &mut Self, primary_only: bool| {
            let mut next = 0;
            while let Some(parent) = taken.objects.get(next).map(Ref::index) {
                next += 1;
                for link in children(parent).filter(|link| link.is_primary || !primary_only) {
                    // A child that still has the stamp it was read with has kept this parent alive since.
                    let child = Weak { slot: thread.registry.table.at(link.child), stamp: link.stamp };
                    if !seen.contains(&link.child) && taken.add(thread, child, phase) {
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

    /// An abandoned object keeps its parents for ever, so those that are taken can never be released either.
    fn abandon_ancestors_of_abandoned(&self, thread: &Thread, graph: &Graph) {
        let is_kept = |object: &&Ref| {
            let state = object.slot().state.load();
            state.has(ABANDONED) && !state.has(GONE)
        };
        graph.walk_up(thread, self.objects.iter().filter(is_kept).map(Ref::index).collect(), |index| {
            let slot = thread.registry.table.at(index);
            let is_taken = slot.state.load().has(DOWN);
            if is_taken {
                release::abandon(thread, slot, false);
            }
            is_taken
        });
    }

    /// Whether any of the user's objects is yet to be released.
    pub fn has_work(&self) -> bool {
        self.objects.iter().any(|object| !object.slot().state.load().has(ABANDONED | INTERNAL))
    }

    /// Keeps the runtimes findable by their ids, so that a later shutdown can finish the job.
    pub fn keep_runtimes(&self, thread: &Thread) {
        let runtimes = self.objects.iter().filter(|object| Runtime::of(object).is_some());
        runtimes.for_each(|runtime| release::abandon(thread, runtime.slot(), false));
    }
}

fn links_by_parent(thread: &Thread, graph: &Graph) -> Vec<Link> {
    let table = &thread.registry.table;
    let mut links = Vec::new();
    for slot in table.slots() {
        let state = slot.state.load();
        if !state.has(OCCUPIED) {
            continue;
        }
        // Should the slot change hands meanwhile, its stamp no longer matches and the link leads nowhere.
        for (position, parent) in slot.links().into_iter().enumerate().filter(|&(_, parent)| parent != 0) {
            links.push(Link { parent, child: slot.index(), stamp: state.stamp(), is_primary: position == 0 });
        }
    }
    let stamp = |child| table.at(child).state.load().stamp();
    links.extend(graph.edges().map(|(child, parent)| Link { parent, child, stamp: stamp(child), is_primary: false }));
    links.sort_by_key(|link| link.parent);
    links
}

fn revoke_clones(thread: &Thread) {
    let table = &thread.registry.table;
    for slot in table.slots() {
        let state = slot.state.load();
        if !state.has(ALIAS) || state.has(DOWN) {
            continue;
        }
        let Some(object) = table.get(slot.target().0) else { continue };
        // If the clone can still be revoked with the stamp read first, the target read in between was its own.
        if object.state.load().has(DOWN) && slot.state.revoke_alias(state.stamp()) {
            // SAFETY: revoking the clone made its reference ours.
            drop(unsafe { Ref::from_counted(object) });
        }
    }
}
