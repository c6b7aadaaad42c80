//! The bytes that make a sequence's choices. Past their end, every choice is the first.

pub struct Input<'a>(pub &'a [u8]);

impl Input<'_> {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0.split_off_first().map_or(0, |&byte| usize::from(byte) % limit)
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> Option<T> {
        (!choices.is_empty()).then(|| choices[choices.len() - 1 - self.below(choices.len())])
    }

    pub fn word(&mut self) -> u64 {
        (0..8).fold(0, |word, _| word << 8 | self.below(256) as u64)
    }
}
