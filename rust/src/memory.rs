//! Allocators and buffers.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ops::Range;

use crate::error::{Error, Result, c_string, output};
use crate::object::{owner, shared};
use crate::{Device, Stream, sys};

owner! {
    /// A source of memory, with any layers on top of it. It lives until its last buffer is freed.
    Allocator, cukeep_allocator
}
shared!(Allocator);

impl Allocator {
    /// Builds an allocator from a description that names the source first, such as `"managed | pool(1GiB)"`.
    ///
    /// ```
    /// use cukeep::{Allocator, Device, ErrorKind, Stream};
    ///
    /// let (pool, stream) = (Allocator::new(Device::HOST, "pool(maximum=1MiB)")?, Stream::new(Device::HOST)?);
    /// assert_eq!(pool.allocate(2 << 20, &stream).unwrap_err().kind(), ErrorKind::OutOfMemory);
    /// # Ok::<(), cukeep::Error>(())
    /// ```
    pub fn new(device: Device, description: &str) -> Result<Self> {
        let text = c_string(description, "description")?;
        // SAFETY: the library only reads the string, and the new id is ours.
        unsafe {
            let raw = output(|out| sys::cukeep_allocator_create_from_description(device.0, text.as_ptr(), out))?;
            Ok(Self::from_raw(raw))
        }
    }

    /// Allocates `size` bytes, 256-byte aligned, and zeroes them in the order of `stream`.
    pub fn allocate(&self, size: usize, stream: &Stream) -> Result<Buffer> {
        // SAFETY: all of it is written before the caller has it.
        let mut buffer = unsafe { self.allocate_uninit(size, stream) }?;
        buffer.fill(0).map(|()| buffer)
    }

    /// [`allocate`](Self::allocate) without the zeroing, so a pool serves it with no call of the driver's.
    ///
    /// # Safety
    /// No byte is [read](Buffer::read) before it has been written.
    pub unsafe fn allocate_uninit(&self, size: usize, stream: &Stream) -> Result<Buffer> {
        // SAFETY: the new id is ours, and the only one.
        unsafe {
            Ok(Buffer::from_raw(output(|out| sys::cukeep_buffer_create(self.as_raw(), size, stream.as_raw(), out))?))
        }
    }

    /// Makes each pool in the allocator give back idle chunks, for as long as it keeps `keep` bytes.
    pub fn trim(&self, keep: usize) -> Result<()> {
        // SAFETY: it takes no pointer.
        Error::check(unsafe { sys::cukeep_allocator_trim(self.as_raw(), keep) })
    }
}

owner! {
    /// Initialized memory, which keeps its allocator and its stream alive. Its methods work in that stream's order,
    /// and whoever else touches the memory must be ordered with them. So it has no `try_clone`; share it in an `Arc`.
    Buffer, cukeep_buffer
}

impl Buffer {
    /// The address, which is valid while this owner lives. It is null if the size is 0.
    pub fn data(&self) -> Result<*mut c_void> {
        // SAFETY: it takes only an id and the output.
        unsafe { output(|out| sys::cukeep_buffer_data(self.as_raw(), out)) }
    }

    /// The size that was asked for, in bytes.
    pub fn size(&self) -> Result<usize> {
        // SAFETY: it takes only an id and the output.
        unsafe { output(|out| sys::cukeep_buffer_size(self.as_raw(), out)) }
    }

    /// The stream that the buffer was allocated on.
    pub fn stream(&self) -> Result<Stream> {
        // SAFETY: the new id is ours.
        unsafe { Ok(Stream::from_raw(output(|out| sys::cukeep_buffer_stream(self.as_raw(), out))?)) }
    }

    /// Declares that a further stream uses the buffer, so that the free waits for that stream too.
    pub fn use_on(&self, stream: &Stream) -> Result<()> {
        // SAFETY: it takes only ids.
        Error::check(unsafe { sys::cukeep_buffer_use_on(self.as_raw(), stream.as_raw()) })
    }

    /// Sets every byte to `value`. Does not block.
    pub fn fill(&mut self, value: u8) -> Result<()> {
        let (stream, data, size) = (self.stream()?, self.data()?, self.size()?);
        // SAFETY: a buffer's memory is not reused or freed ahead of its stream's work.
        Error::check(unsafe { sys::cukeep_stream_fill(stream.as_raw(), data, value, size) })
    }

    /// Copies `bytes` into the buffer from `offset` on, and blocks until the stream has done so.
    pub fn write(&mut self, offset: usize, bytes: impl Into<Vec<u8>>) -> Result<()> {
        let bytes = bytes.into();
        let (inside, size) = self.part(offset..offset.saturating_add(bytes.len()))?;
        // SAFETY: both have `size` bytes.
        unsafe { self.copy(bytes, size, |outside| (inside, outside)) }.map(drop)
    }

    /// Blocks until the stream has done its work, and returns those bytes of the buffer.
    pub fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let (inside, size) = self.part(range)?;
        // SAFETY: both have `size` bytes.
        unsafe { self.copy(vec![0; size], size, |outside| (outside, inside)) }
    }

    fn part(&self, range: Range<usize>) -> Result<(*mut c_void, usize)> {
        let size = self.size()?;
        if range.start > range.end || range.end > size {
            return Err(Error::invalid(format!("the range {range:?} is not within the buffer's {size} bytes")));
        }
        Ok((self.data()?.wrapping_byte_add(range.start), range.len()))
    }

    /// The host's side is a `Vec`, not a slice, so that it can be leaked if the wait fails with the copy still to come.
    ///
    /// # Safety
    /// Given the address of `bytes`, `ends` returns a destination and a source of `size` bytes, there and in `self`.
    unsafe fn copy(
        &self,
        mut bytes: Vec<u8>,
        size: usize,
        ends: impl FnOnce(*mut c_void) -> (*mut c_void, *mut c_void),
    ) -> Result<Vec<u8>> {
        let (stream, (destination, source)) = (self.stream()?, ends(bytes.as_mut_ptr().cast()));
        let bytes = ManuallyDrop::new(bytes);
        // SAFETY: both stay valid until the stream has passed the copy.
        Error::check(unsafe { sys::cukeep_stream_copy(stream.as_raw(), destination, source, size) })?;
        stream.synchronize().map(|()| ManuallyDrop::into_inner(bytes))
    }
}
