//! What a process uses, from `/proc`. Memory is in MiB.

use std::{
    fmt, fs,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use crate::{DEADLINE, support::process::Daemon};

fn memory(process: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    (kib.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0).round()
}

pub struct Memory {
    pub resident: f64,
    /// The part that is not a mapped file, and that the kernel therefore cannot drop.
    pub anonymous: f64,
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} MiB resident, {} of them anonymous", self.resident, self.anonymous)
    }
}

pub fn now(process: &Daemon) -> Memory {
    Memory { resident: memory(process.id(), "VmRSS:"), anonymous: memory(process.id(), "RssAnon:") }
}

/// The most that it has had resident.
pub fn peak(process: &Daemon) -> f64 {
    memory(process.id(), "VmHWM:")
}

/// The peak while `work` runs. The kernel keeps none for anonymous memory, so that is sampled.
pub fn peak_during<T>(process: &Daemon, work: impl FnOnce() -> T) -> (Memory, T) {
    let (id, (working, ended)) = (process.id(), mpsc::channel::<()>());
    // This resets the peak.
    fs::write(format!("/proc/{id}/clear_refs"), "5").unwrap();
    let sampler = thread::spawn(move || {
        let mut most = memory(id, "RssAnon:");
        while ended.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout) {
            most = most.max(memory(id, "RssAnon:"));
        }
        most
    });
    let outcome = work();
    drop(working);
    (Memory { anonymous: sampler.join().unwrap(), resident: peak(process) }, outcome)
}

/// In hundredths of a second.
pub fn processor_time(process: &Daemon) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

/// The bytes that it has passed to `write`, and those of the disk's pages that it has changed.
pub fn written(process: &Daemon) -> [u64; 2] {
    let counts = fs::read_to_string(format!("/proc/{}/io", process.id())).unwrap();
    ["wchar: ", "write_bytes: "]
        .map(|name| counts.lines().find_map(|line| line.strip_prefix(name)).unwrap().parse().unwrap())
}

pub fn descriptors(process: &Daemon) -> usize {
    fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap().count()
}

/// Waits until `measure` grows by no more than `slack` in one `window`.
fn await_level(window: Duration, slack: f64, measure: impl Fn() -> f64) {
    let started = Instant::now();
    loop {
        let before = measure();
        thread::sleep(window);
        if measure() - before <= slack {
            return;
        }
        assert!(started.elapsed() < DEADLINE, "a process never came to rest");
    }
}

/// Waits out what follows a result, such as status writes and clean-up, so that the next contender does not pay for it.
pub fn await_rest(processes: &[&Daemon]) {
    await_level(Duration::from_millis(200), 1.0, || processes.iter().map(|p| processor_time(p) as f64).sum());
}

/// Waits until they have stopped giving memory back.
pub fn await_least_memory(processes: &[&Daemon], window: Duration) {
    await_level(window, 1.0, || processes.iter().map(|process| -now(process).resident).sum());
}
