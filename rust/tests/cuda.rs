//! The owners beside cudarc, on the simulated driver. One test, since it counts the driver's objects.

use std::error::Error;
use std::sync::Arc;

use cudarc::driver::{CudaContext, result, sys as driver};
use cukeep::{Allocator, Device, ErrorKind, Event, EventOptions, Handle, Object, Release, Stream, StreamOptions};

#[path = "../examples/cudarc.rs"]
mod example;

type Outcome = Result<(), Box<dyn Error>>;

/// The live streams, the live library handles, and the violations so far.
fn counts() -> [u64; 3] {
    // SAFETY: sim.h declares them so.
    unsafe {
        let live = driver::culib().get::<extern "C" fn(i32) -> u64>("cusim_live_count").expect("it is simulated");
        let violations = driver::culib().get::<extern "C" fn() -> u64>("cusim_violation_count").unwrap();
        [live(0), live(10), violations()]
    }
}

fn a_borrowed_stream_keeps_its_owner(context: &Arc<CudaContext>) -> Outcome {
    let theirs = context.new_stream()?;
    let (native, owner) = (theirs.cu_stream(), Arc::downgrade(&theirs));
    // SAFETY: the stream depends on its owner.
    let stream = unsafe { Stream::borrow(Device(1), native.cast()) }?;
    stream.depend_on(&Handle::adopt(&Device(1).runtime()?, native, Release::Inline, move |_| drop(theirs))?)?;
    let buffer = Allocator::new(Device(1), "plain")?.allocate(2, &stream)?;
    drop(stream);
    assert_eq!((buffer.read(0..2)?, owner.strong_count()), (vec![0, 0], 1));
    drop(buffer);
    cukeep::flush()?;
    assert_eq!(owner.strong_count(), 0);
    Ok(())
}

fn only_what_is_adopted_is_destroyed(context: &Arc<CudaContext>) -> Outcome {
    let (theirs, blocking) = (context.new_event(None)?, EventOptions { blocking: true, ..Default::default() });
    let stream = result::stream::create(result::stream::StreamKind::NonBlocking)?;
    let event = result::event::create(driver::CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
    // SAFETY: all are of the current context. Nobody else has the first two, and the third outlives its wrapper.
    let (stream, adopted, borrowed) = unsafe {
        (
            Stream::adopt(Device::CURRENT, stream.cast())?,
            Event::adopt(Device::CURRENT, event.cast(), EventOptions::default())?,
            Event::borrow(Device::CURRENT, theirs.cu_event().cast(), EventOptions::default())?,
        )
    };
    assert_eq!((stream.device()?, adopted.native()?), (Device(1), event.cast()));
    for event in [adopted, borrowed, Event::with_options(Device(1), blocking)?] {
        event.record(&stream)?;
        event.synchronize()?;
        event.close();
    }
    Ok(theirs.synchronize()?)
}

fn a_library_handle_keeps_what_it_is_given(_: &Arc<CudaContext>) -> Outcome {
    let stream = Stream::with_options(Device(1), StreamOptions { non_blocking: true, priority: -1 })?;
    let (pool, handle) = (Allocator::new(Device(1), "pool")?, Handle::create(Device(1), "custatevec")?);
    handle.set_stream(&stream)?;
    handle.set_allocator(&pool)?;
    handle.set_workspace(pool.allocate(1 << 20, &stream)?)?;
    stream.close();
    assert_eq!(counts(), [1, 1, 0]);
    assert_eq!(pool.allocate(1, &Stream::new(Device::HOST)?).unwrap_err().kind(), ErrorKind::InvalidArgument);

    let native = Handle::lease(Device(1), "cublas")?.native()?;
    cukeep::flush()?;
    assert_eq!(Handle::lease(Device(1), "cublas")?.native()?, native);
    Ok(())
}

#[test]
fn cukeep_and_cudarc_share_objects() -> Outcome {
    let context = CudaContext::new(1)?;
    let cases =
        [a_borrowed_stream_keeps_its_owner, only_what_is_adopted_is_destroyed, a_library_handle_keeps_what_it_is_given];
    for (index, case) in cases.into_iter().enumerate() {
        case(&context)?;
        cukeep::flush()?;
        Device(1).trim()?;
        assert_eq!(counts(), [0, 0, 0], "after case {index}");
    }
    example::main()?;
    cukeep::flush()?;
    assert_eq!(counts()[2], 0);
    Ok(())
}
