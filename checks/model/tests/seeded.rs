//! Plays seeded random sequences. The arguments are the first seed and how many to play.

use model::Reached;

fn main() {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse::<u64>().ok());
    let (first, count) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(200));
    let mut reached = Vec::new();
    for seed in first..first + count {
        let mut random = fastrand::Rng::with_seed(seed);
        let bytes: Vec<u8> = (0..random.usize(100..3000)).map(|_| random.u8(..)).collect();
        let played = std::panic::catch_unwind(|| model::play(&bytes, || ()));
        reached.push(played.unwrap_or_else(|_| panic!("seed {seed} failed; MODEL_TRACE=1 shows its calls")));
    }
    let edges = [
        ("filled the table", Reached::FULL_TABLE),
        ("ran an allocator dry", Reached::FULL_ALLOCATOR),
        ("used up a slot", Reached::LAST_GENERATION),
        ("abandoned objects", Reached::ABANDONED),
    ];
    for (what, edge) in edges {
        let times = reached.iter().filter(|reached| reached.0 & edge != 0).count();
        println!("{times} of {count} sequences {what}");
        assert!(times > 0 || count < 200);
    }
}
