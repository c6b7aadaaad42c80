//! A pool of the driver's own.

use std::sync::Arc;

use crate::device::Timeline;
use crate::device::cuda::DriverPool;
use crate::error::{Result, error};
use crate::memory::allocator::{Allocator, At, Block, Return, Strategy};
use crate::registry::{Id, Thread};

pub fn create(thread: &Thread, ordinal: i32, release_threshold: usize) -> Result<Id> {
    Allocator::source(thread, ordinal, None, |device| {
        let context = device.cuda().ok_or_else(|| error!(Unavailable, "the host has no driver pool; use a pool"))?;
        DriverPool::free_survivors(context);
        DriverPool::create(context, release_threshold as u64)
    })
}

impl Strategy for DriverPool {
    fn allocate(&self, _: &Thread, size: usize, stream: &Arc<Timeline>) -> Result<Block> {
        Ok(Block::new(Self::allocate(self, size, &*stream.raw)?, size, Return::OnStream))
    }

    fn free(&self, block: Block, at: At<'_>) -> Result<()> {
        Self::free(self, block.address, &*at.stream.raw)
    }

    fn trim(&self, keep: usize) -> Result<()> {
        // Giving memory back to the system is a release in all but name.
        if Thread::current().is_held() { Ok(()) } else { Self::trim(self, keep) }
    }

    fn make_room(&self, _: &Thread) -> bool {
        // A failure is remembered as a vendor's error.
        let _ = Strategy::trim(self, 0);
        false
    }

    fn release(&mut self) -> Result<()> {
        self.destroy()
    }

    fn discard(&mut self) {
        self.survive_reset();
    }
}
