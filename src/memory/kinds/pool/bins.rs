//! Two-level segregated fit: finds a list of free blocks that are large enough, in constant time.

use crate::memory::allocator::ALIGNMENT;

/// Each power of two is divided into `1 << STEP_BITS` bins.
const STEP_BITS: u32 = 5;
const STEPS: usize = 1 << STEP_BITS;
/// Enough for every possible size.
const LEVELS: usize = 37;

/// The first node of each bin's list, and bitmaps of the bins that have one. Node 0 is "none".
pub struct Bins {
    levels: u64,
    steps: [u32; LEVELS],
    heads: [u32; LEVELS * STEPS],
}

/// The bin that a free block of this size is kept in. Below `STEPS` units, each size has a bin to itself.
#[inline]
pub fn bin_of(size: usize) -> usize {
    let units = size / ALIGNMENT;
    let shift = (units | STEPS).ilog2() - STEP_BITS;
    (shift as usize * STEPS) + (units >> shift)
}

/// The smallest size from `size` on with which a bin begins: at most a thirty-second more, once it is aligned.
#[inline]
pub fn round_up(size: usize) -> usize {
    let step = 1 << ((size | (STEPS * ALIGNMENT)).ilog2() - STEP_BITS);
    (size + step - 1) & !(step - 1)
}

impl Bins {
    pub fn new() -> Box<Self> {
        Box::new(Self { levels: 0, steps: [0; LEVELS], heads: [0; LEVELS * STEPS] })
    }

    pub fn is_empty(&self) -> bool {
        self.levels == 0
    }

    #[inline]
    pub fn head(&self, bin: usize) -> u32 {
        self.heads[bin]
    }

    #[inline]
    pub fn set_head(&mut self, bin: usize, node: u32) {
        self.heads[bin] = node;
        let (level, step) = (bin / STEPS, bin % STEPS);
        // Without a branch, which would be taken at random.
        self.steps[level] = self.steps[level] & !(1 << step) | u32::from(node != 0) << step;
        self.levels = self.levels & !(1 << level) | u64::from(self.steps[level] != 0) << level;
    }

    /// The first bin from `bin` on that is not empty.
    #[inline]
    pub fn first_from(&self, bin: usize) -> Option<usize> {
        let level = bin / STEPS;
        let steps = self.steps.get(level)? & (u32::MAX << (bin % STEPS));
        if steps != 0 {
            return Some(level * STEPS + steps.trailing_zeros() as usize);
        }
        let level = (self.levels & (u64::MAX << 1 << level)).trailing_zeros() as usize;
        Some(level * STEPS + self.steps.get(level)?.trailing_zeros() as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::IMPOSSIBLE_SIZE;

    #[test]
    fn bins_are_ordered_by_size_and_cover_every_size() {
        for units in 1..100_000 {
            assert!(bin_of((units + 1) * ALIGNMENT) - bin_of(units * ALIGNMENT) <= 1);
        }
        assert!(bin_of(IMPOSSIBLE_SIZE) < LEVELS * STEPS);
    }
}
