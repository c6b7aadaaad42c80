//! Shares a stream and a buffer with cudarc. cukeep owns both, and cudarc works on them.

use std::error::Error;

use cudarc::driver::CudaContext;
use cukeep::{Device, Stream};

/// Needs a CUDA device, or the simulated driver.
pub fn main() -> Result<(), Box<dyn Error>> {
    let context = CudaContext::new(0)?; // Both libraries work in the primary context.
    let stream = Stream::new(Device::CURRENT)?;
    let mut buffer = Device::CURRENT.allocator()?.allocate(4, &stream)?;
    buffer.write(0, [1, 2, 3, 4])?;

    // SAFETY: `stream` outlives the wrapper, and orders the work of both libraries.
    let lent_stream = unsafe { context.wrap_borrowed_stream(stream.native()?.cast()) };
    // SAFETY: the buffer has four bytes, and `leak` keeps cudarc from freeing them.
    let mut slice = unsafe { lent_stream.upgrade_device_ptr::<u8>(buffer.data()? as u64, 4) };
    let outcome = lent_stream.memcpy_htod(&[8, 9], &mut slice.slice_mut(2..));
    slice.leak();
    outcome?;

    assert_eq!(buffer.read(0..4)?, [1, 2, 8, 9]);
    println!("cukeep reads what cudarc wrote");
    Ok(())
}
