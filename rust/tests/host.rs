//! The owners on the host device, and the closures that they give to the library.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::sync::{Mutex, MutexGuard};
use std::thread::{self, ThreadId};
use std::time::Duration;
use std::{panic, ptr};

use cukeep::{
    Allocator, Buffer, Device, Error, ErrorKind, Event, EventOptions, Handle, Hold, Object, Release, Result, Runtime,
    Stream, sys,
};

const NATIVE: *mut u32 = ptr::without_provenance_mut(64);
const PATIENCE: Duration = Duration::from_secs(60);

/// Holds and counters are the process's, so the tests take turns.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// The receiver gets the destructor's thread. It is disconnected once the closure is dropped.
fn watched(runtime: &Runtime, release: Release) -> Result<(Handle<u32>, Receiver<ThreadId>)> {
    let (sender, receiver) = mpsc::channel();
    let handle = Handle::adopt(runtime, NATIVE, release, move |native| {
        assert_eq!(native, NATIVE);
        sender.send(thread::current().id()).unwrap();
    })?;
    Ok((handle, receiver))
}

fn assert_refused<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("it succeeded") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn the_crate_has_the_librarys_version() {
    let declared = format!("{}.{}.{}", sys::CUKEEP_VERSION_MAJOR, sys::CUKEEP_VERSION_MINOR, sys::CUKEEP_VERSION_PATCH);
    assert_eq!((declared.as_str(), cukeep::version()), (env!("CARGO_PKG_VERSION"), sys::CUKEEP_VERSION));
}

#[test]
fn owners_and_errors_cross_threads() {
    fn check<T: Send + Sync>() {}
    check::<(Allocator, Buffer, Error, Event, Handle<Rc<u8>>, Hold, Runtime, Stream)>();
}

#[test]
fn a_drop_obeys_the_policy() -> Result<()> {
    let (_turn, here) = (turn(), thread::current().id());
    let (handle, released) = watched(Runtime::PROCESS, Release::Inline)?;
    drop(handle);
    assert_eq!(released.try_recv(), Ok(here));

    let (handle, released) = watched(Runtime::PROCESS, Release::Background)?;
    drop(handle);
    assert_ne!(released.recv_timeout(PATIENCE).unwrap(), here);

    let (handle, released) = watched(Runtime::PROCESS, Release::Explicit)?;
    drop(handle);
    cukeep::flush()?;
    assert_eq!(released.try_recv(), Err(TryRecvError::Empty));
    Ok(())
}

#[test]
fn closing_the_last_owner_releases_now_and_ends_the_id_once() -> Result<()> {
    let (_turn, before) = (turn(), cukeep::counters()?);
    for release in [Release::Background, Release::Inline, Release::Explicit] {
        let (handle, released) = watched(Runtime::PROCESS, release)?;
        let clone = handle.try_clone()?;
        handle.close();
        assert_eq!((released.try_recv(), clone.native()?), (Err(TryRecvError::Empty), NATIVE));
        clone.close();
        assert_eq!(released.try_recv(), Ok(thread::current().id()));
    }
    assert_eq!(cukeep::counters()?.stale_destroys, before.stale_destroys);
    Ok(())
}

#[test]
fn a_hold_delays_a_release_until_it_is_dropped() -> Result<()> {
    let _turn = turn();
    let ((handle, released), hold) = (watched(Runtime::PROCESS, Release::Inline)?, Hold::new()?);
    handle.close();
    assert_refused(cukeep::flush_for(Duration::MAX), ErrorKind::Busy, "hold");
    assert_eq!(released.try_recv(), Err(TryRecvError::Empty));
    drop(hold);
    assert!(released.try_recv().is_ok());
    Ok(())
}

#[test]
fn no_other_thread_runs_or_drops_a_local_destructor() -> Result<()> {
    let (_turn, runs) = (turn(), Rc::new(Cell::new(0)));
    let adopt = || {
        let runs = runs.clone();
        Handle::adopt_local(Runtime::PROCESS, NATIVE, move |_| runs.set(runs.get() + 1))
    };
    let (closed, detached) = (adopt()?, adopt()?);
    let elsewhere = move || {
        closed.close();
        detached.detach().unwrap();
        cukeep::flush()
    };
    thread::spawn(elsewhere).join().unwrap()?;
    assert_eq!((runs.get(), Rc::strong_count(&runs)), (0, 3));
    cukeep::poll()?;
    adopt()?.detach().unwrap();
    assert_eq!((runs.get(), Rc::strong_count(&runs)), (1, 2));
    Ok(())
}

#[test]
fn a_detach_needs_the_only_owner_and_drops_the_closure() -> Result<()> {
    let _turn = turn();
    let (handle, released) = watched(Runtime::PROCESS, Release::Inline)?;
    let clone = handle.try_clone()?;
    let (error, handle) = handle.detach().unwrap_err();
    assert_eq!((error.kind(), released.try_recv()), (ErrorKind::Busy, Err(TryRecvError::Empty)));
    drop(handle);
    assert_eq!((clone.detach().unwrap(), released.try_recv()), (NATIVE, Err(TryRecvError::Disconnected)));
    Ok(())
}

#[test]
fn a_shutdown_takes_the_closures_out_of_reach() -> Result<()> {
    let _turn = turn();
    let (abandoning, releasing) = (Runtime::PROCESS.create_in("a")?, Runtime::PROCESS.create_in("b")?);
    let (first, second) = (watched(&abandoning, Release::Inline)?, watched(&releasing, Release::Inline)?);
    abandoning.shutdown()?;
    // SAFETY: it has no buffer, and its one pointer is never followed.
    unsafe { releasing.shutdown_and_release() }?;
    for handle in [first.0, second.0] {
        assert_eq!(handle.detach().unwrap_err().0.kind(), ErrorKind::RuntimeDown);
    }
    assert!(first.1.try_recv() == Err(TryRecvError::Empty) && second.1.try_recv().is_ok());

    let (sender, released) = mpsc::channel();
    let late = Handle::adopt(&abandoning, NATIVE, Release::Inline, move |_| sender.send(()).unwrap());
    assert_eq!(
        (late.unwrap_err().kind(), released.try_recv()),
        (ErrorKind::RuntimeDown, Err(TryRecvError::Disconnected))
    );
    Ok(())
}

#[test]
fn a_panic_ends_only_its_closure() -> Result<()> {
    struct PanicsWhenDropped;
    impl Drop for PanicsWhenDropped {
        fn drop(&mut self) {
            panic::resume_unwind(Box::new(Self));
        }
    }
    let (_turn, before) = (turn(), cukeep::counters()?);
    let fail = || panic::resume_unwind(Box::new(PanicsWhenDropped));
    drop(Handle::adopt(Runtime::PROCESS, NATIVE, Release::Inline, move |_| fail())?);
    assert_eq!(cukeep::counters()?.failed, before.failed + 1);

    let stream = Stream::new(Device::HOST)?;
    stream.enqueue(fail)?;
    stream.synchronize()?;

    let runtime = Runtime::PROCESS.create_in("left by a panic")?;
    assert!(panic::catch_unwind(|| runtime.enter(|| panic::resume_unwind(Box::new(())))).is_err());
    thread::spawn(move || runtime.shutdown()).join().unwrap()
}

#[test]
fn a_reused_block_is_zeroed() -> Result<()> {
    let _turn = turn();
    let (pool, stream) = (Allocator::new(Device::HOST, "arena(256)")?, Stream::new(Device::HOST)?);
    pool.allocate(256, &stream)?.fill(0xff)?;
    assert_eq!(pool.allocate(256, &stream)?.read(0..256)?, [0; 256]);
    assert_eq!(pool.allocate(0, &stream)?.read(0..0)?, []);
    Ok(())
}

#[test]
fn a_copy_that_cannot_be_waited_for_keeps_its_source() -> Result<()> {
    let _turn = turn();
    let stream = Stream::new(Device::HOST)?;
    let mut buffer = Device::HOST.allocator()?.allocate(64, &stream)?;
    let (sender, receiver) = mpsc::channel();
    stream.enqueue(move || {
        let outcome = buffer.write(0, [1; 64]);
        // It would take the source's place, had that been freed.
        sender.send((outcome, buffer, vec![2u8; 64])).unwrap();
    })?;
    let (outcome, buffer, _successor) = receiver.recv_timeout(PATIENCE).unwrap();
    assert_refused(outcome, ErrorKind::Busy, "own stream");
    assert_eq!(buffer.read(0..64)?, [1; 64]);
    Ok(())
}

#[test]
fn bad_input_is_named() -> Result<()> {
    let _turn = turn();
    let (pool, stream) = (Allocator::new(Device::HOST, "pool")?, Stream::new(Device::HOST)?);
    let (mut buffer, invalid) = (pool.allocate(4, &stream)?, ErrorKind::InvalidArgument);
    assert_refused(buffer.read(2..5), invalid, "2..5 is not within the buffer's 4 bytes");
    assert_refused(buffer.read(std::ops::Range { start: 3, end: 2 }), invalid, "3..2");
    assert_refused(buffer.write(1, [0; 4]), invalid, "1..5");
    assert_refused(buffer.write(usize::MAX, [0; 2]), invalid, "not within");
    assert_refused(buffer.set_label("a\0b"), invalid, "the label has a NUL at byte 1");
    assert_refused(stream.depend_on(&buffer), invalid, "cycle");
    assert_refused(pool.allocate(usize::MAX, &stream), ErrorKind::OutOfMemory, "size");
    assert_refused(Allocator::new(Device::HOST, "puddle"), invalid, "puddle");
    assert_refused(Stream::new(Device(-7)), invalid, "-7");
    Ok(())
}

#[test]
fn only_timed_events_have_a_time_between_them() -> Result<()> {
    let _turn = turn();
    let (stream, options) = (Stream::new(Device::HOST)?, EventOptions { timing: true, ..Default::default() });
    let (start, end) = (Event::with_options(Device::HOST, options)?, Event::with_options(Device::HOST, options)?);
    start.record(&stream)?;
    stream.enqueue(|| thread::sleep(Duration::from_millis(1)))?;
    end.record(&stream)?;
    end.synchronize()?;
    assert!(end.milliseconds_since(&start)? > 0.0);
    assert_refused(end.milliseconds_since(&Event::new(Device::HOST)?), ErrorKind::InvalidArgument, "TIMING");
    Ok(())
}
