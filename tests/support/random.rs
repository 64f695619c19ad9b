//! How long a random test runs, and from which seed.

use fastrand::Rng;

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |text| text.parse().unwrap())
}

/// `SHEAF_TEST_SEED` and `SHEAF_TEST_STEPS` make another run, or a longer one.
pub fn run(seed: u64, steps: u64) -> (Rng, u64) {
    let (seed, steps) = (setting("SHEAF_TEST_SEED", seed), setting("SHEAF_TEST_STEPS", steps));
    println!("seed {seed}, {steps} steps");
    (Rng::with_seed(seed), steps)
}
