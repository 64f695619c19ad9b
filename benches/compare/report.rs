//! Figures, and how they stand against their targets.

use std::{fmt, time::Duration};

/// One figure from each of an odd number of rounds, so that one of them is the median.
pub struct Samples {
    sorted: Vec<f64>,
    unit: &'static str,
}

impl Samples {
    pub fn of(unit: &'static str) -> Self {
        Self { sorted: Vec::new(), unit }
    }

    pub fn times() -> Self {
        Self::of("ms")
    }

    pub fn add(&mut self, value: f64) {
        self.sorted.push(value);
        self.sorted.sort_by(f64::total_cmp);
    }

    pub fn add_time(&mut self, time: Duration) {
        self.add(time.as_secs_f64() * 1000.0);
    }

    pub fn median(&self) -> f64 {
        self.sorted[self.sorted.len() / 2]
    }

    /// The ratio of the medians.
    pub fn over(&self, other: &Self) -> f64 {
        self.median() / other.median()
    }
}

impl FromIterator<Duration> for Samples {
    fn from_iter<I: IntoIterator<Item = Duration>>(times: I) -> Self {
        let mut samples = Self::times();
        times.into_iter().for_each(|time| samples.add_time(time));
        samples
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (median, count) = (self.median(), self.sorted.len());
        let (least, most, digits) = (self.sorted[0], self.sorted[count - 1], if median < 10.0 { 2 } else { 0 });
        write!(f, "{median:.digits$} {} ({least:.digits$}–{most:.digits$}, n={count})", self.unit)
    }
}

pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

pub fn show(label: &str, figure: impl fmt::Display) {
    println!("  {label:<44}{figure}");
}

/// Shows a figure with its target, and whether that is met.
pub fn judge(label: &str, value: f64, unit: &str, target: Target) {
    let (words, bound, is_met) = match target {
        Target::AtLeast(bound) => ("at least", bound, value >= bound),
        Target::AtMost(bound) => ("at most", bound, value <= bound),
        Target::Under(bound) => ("under", bound, value < bound),
    };
    let (value, verdict) = ((value * 1000.0).round() / 1000.0, if is_met { "met" } else { "MISSED" });
    show(label, format!("{:<16}target {words} {bound}{unit}: {verdict}", format!("{value}{unit}")));
}
