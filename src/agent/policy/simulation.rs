//! The real gate and policy under random graphs, commits, failures and restarts, on a clock that the test moves.
//!
//! Agents wake only for a change of their Consumer or for a time that the policy names, so a lost wake-up shows as a
//! lack of progress. `SHEAF_SEEDS=A..B` runs other histories.

mod agent;
mod referee;
mod world;

use world::World;

/// Tells each history up to the end of its storm, and then hands it to `go_on`. Uses every processor.
fn after_storms(count: u64, go_on: impl Fn(&mut World) + Sync) {
    let given = std::env::var("SHEAF_SEEDS").unwrap_or(format!("0..{count}"));
    let (first, end) = given.split_once("..").unwrap();
    let seeds = parking_lot::Mutex::new(first.parse::<u64>().unwrap()..end.parse().unwrap());
    let next = || seeds.lock().next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let mut world = World::new(seed);
                    world.stormy_weather();
                    world.calm_down();
                    go_on(&mut world);
                }
            });
        }
    });
}

#[test]
fn no_consumer_gets_ahead_or_goes_back_and_all_reach_the_last_commit() {
    after_storms(2000, World::settle);
}

#[test]
fn each_healthy_consumer_moves_while_commits_keep_coming() {
    after_storms(200, World::commit_steadily);
}
