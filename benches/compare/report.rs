use std::{fmt, time::Duration};

/// The times of an odd number of rounds, so that one of them is the median.
#[derive(Default)]
pub struct Times(pub Vec<Duration>);

impl Times {
    fn sorted_millis(&self) -> Vec<f64> {
        let mut millis: Vec<f64> = self.0.iter().map(|time| time.as_secs_f64() * 1000.0).collect();
        millis.sort_by(f64::total_cmp);
        millis
    }

    /// How many times as long as `other` this took, by their medians.
    pub fn over(&self, other: &Self) -> f64 {
        let median = |times: &Self| times.sorted_millis()[times.0.len() / 2];
        median(self) / median(other)
    }
}

impl fmt::Display for Times {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.sorted_millis();
        write!(
            f,
            "{:.0} ms ({:.0}–{:.0}, n={})",
            millis[millis.len() / 2],
            millis[0],
            millis[millis.len() - 1],
            millis.len()
        )
    }
}

/// The most memory that a process has had resident, in MiB.
pub fn peak_memory(process: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    kib.trim().trim_end_matches(" kB").parse::<u64>().unwrap() / 1024
}
