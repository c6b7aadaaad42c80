//! A detach against each call that could end the same object, or begin to hold it.

use interleavings::error::Status::{Busy, RuntimeDown, Stale};
use interleavings::object::Policy;
use interleavings::shutdown::{Mode, shutdown};
use interleavings::stage::*;
use interleavings::table::Id;

/// Replaces an id by a clone, whose state is in another word than its object's.
fn as_clone(first: Id) -> Id {
    (clone(first).unwrap(), destroy(first).unwrap()).0
}

fn against_a_clone(only_id: fn(Id) -> Id) {
    let (resource, id) = adopted();
    let id = only_id(id);
    let (is_detached, other) = both(|| detach(id).unwrap(), move || unless(Stale, clone(id)));
    assert_ne!(is_detached, other.is_some());
    other.into_iter().flat_map(|other| [id, other]).for_each(|id| destroy(id).unwrap());
    assert_eq!(resource.releases(), u32::from(!is_detached));
}

#[test]
fn detach_against_clone() {
    explore(|| against_a_clone(|id| id));
    explore(|| against_a_clone(as_clone));
}

#[test]
fn detach_against_the_destroy_of_its_id_and_a_use_of_another() {
    explore(|| {
        let (resource, first) = adopted();
        let (id, other) = (clone(first).unwrap(), as_clone(first));
        let rival = move || (destroy(id).unwrap(), destroy(as_clone(other)).unwrap());
        assert_ne!(both(|| unless(Stale, detach(id)), rival).0, Some(true));
        assert_eq!(resource.releases(), 1);
    });
}

#[test]
fn detach_against_destroy() {
    explore(|| {
        let (resource, first) = adopted();
        let id = as_clone(first);
        let (detached, destroyed) = both(|| unless(Stale, detach(id)), move || unless(Stale, destroy(id)));
        assert_ne!(detached == Some(true), destroyed.is_some());
        assert_eq!(resource.releases(), u32::from(destroyed.is_some()));
    });
}

#[test]
fn detach_against_the_closing_of_its_runtime() {
    explore(|| {
        let (runtime, resource) = (new_runtime(), Resource::default());
        let id = as_clone(resource.adopt(runtime, Policy::BACKGROUND).unwrap());
        let close = || unless(Busy, call(|thread| shutdown(thread, runtime, Mode::Release, || ())));
        let (closed, detached) = both(close, move || unless(RuntimeDown, detach(id)));
        let endings = resource.releases() + u32::from(detached == Some(true));
        assert!(endings == 1 || (endings == 0 && closed.is_none()));
    });
}
