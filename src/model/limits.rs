//! How large things may get. Each refusal names its flag.

use std::time::Duration;

#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// The largest object
    #[arg(long, default_value = "1MiB", value_name = "SIZE", value_parser = parse_size)]
    pub max_object_size: u64,
    /// The most includes in one Bundle
    #[arg(long, default_value_t = 256, value_name = "N")]
    pub max_includes: usize,
    /// The longest chain of Bundles that include one another
    #[arg(long, default_value_t = 16, value_name = "N")]
    pub max_include_depth: usize,
    /// The most files in one Bundle
    #[arg(long, default_value_t = 500_000, value_name = "N")]
    pub max_files: usize,
    /// The largest Bundle, unpacked
    #[arg(long, default_value = "2GiB", value_name = "SIZE", value_parser = parse_size)]
    pub max_bundle_size: u64,
    /// The most that one fetch may transfer
    #[arg(long, default_value = "4GiB", value_name = "SIZE", value_parser = parse_size)]
    pub max_fetch_size: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_object_size: 1 << 20,
            max_includes: 256,
            max_include_depth: 16,
            max_files: 500_000,
            max_bundle_size: 2 << 30,
            max_fetch_size: 4 << 30,
        }
    }
}

impl Limits {
    pub fn check_includes(&self, count: usize, depth: usize) -> Result<(), String> {
        if count > self.max_includes {
            Err(format!("more than {} includes; split the Bundle, or raise --max-includes", self.max_includes))
        } else if depth > self.max_include_depth {
            Err(format!(
                "includes are nested more than {} deep; flatten them, or raise --max-include-depth",
                self.max_include_depth
            ))
        } else {
            Ok(())
        }
    }

    /// Refuses a set of files, or a part of one, that is past the limits for a Bundle.
    pub fn check_content(&self, files: usize, bytes: u64) -> Result<(), String> {
        if files > self.max_files {
            Err(format!("more than {} files; select fewer, or raise --max-files", self.max_files))
        } else if bytes > self.max_bundle_size {
            Err(format!(
                "more than {} unpacked; select less, or raise --max-bundle-size",
                format_size(self.max_bundle_size)
            ))
        } else {
            Ok(())
        }
    }

    /// Refuses paths that are too long together, since a few bytes of a source can stand for many.
    pub fn check_paths(&self, bytes: usize) -> Result<(), String> {
        let limit = self.max_files.saturating_mul(512).max(1 << 20);
        if bytes <= limit {
            return Ok(());
        }
        Err(format!("more than {} of paths and links; select fewer, or raise --max-files", format_size(limit as u64)))
    }
}

// What clients can make a server hold.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct RequestLimits {
    /// The largest body of a request
    #[arg(long, default_value = "16MiB", value_name = "SIZE", value_parser = parse_size)]
    pub max_body_size: u64,
    /// How long a TLS handshake, and then the headers of a request, may take to arrive
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = parse_positive)]
    pub header_timeout: Duration,
    /// How long the body of a request may take to arrive
    #[arg(long, default_value = "1m", value_name = "DURATION", value_parser = parse_positive)]
    pub body_timeout: Duration,
    /// The most open connections on each listener
    #[arg(long, default_value_t = 8192, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 24))]
    pub max_connections: u32,
    /// The memory for receiving and parsing requests, and for merging files. What does not fit waits
    #[arg(long, env = "SHEAF_MEMORY_BUDGET", default_value = "256MiB", value_name = "SIZE", value_parser = parse_budget)]
    pub memory_budget: u64,
    /// The most open event streams
    #[arg(long, default_value_t = 4096, value_name = "N", value_parser = clap::value_parser!(u32).range(..=1 << 24))]
    pub max_subscribers: u32,
}

pub fn parse_positive(text: &str) -> Result<Duration, String> {
    let duration = text.parse::<crate::model::Duration>()?.get();
    if duration.as_millis() == 0 { Err("must be at least 1ms".into()) } else { Ok(duration) }
}

fn parse_budget(text: &str) -> Result<u64, String> {
    Some(parse_size(text)?).filter(|size| *size >= 16 << 20).ok_or_else(|| "must be at least 16MiB".into())
}

const UNITS: [(&str, u64); 4] = [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];

pub fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale = match unit {
        "" | "B" => Some(1),
        _ => UNITS.iter().find(|(name, _)| unit == *name || unit == &name[..2]).map(|(_, scale)| *scale),
    };
    (number.parse::<u64>().ok().zip(scale))
        .and_then(|(number, scale)| number.checked_mul(scale))
        .ok_or_else(|| "write a whole number of bytes, KiB, MiB or GiB, such as 512MiB".to_owned())
}

pub fn format_size(bytes: u64) -> String {
    match UNITS.iter().find(|(_, scale)| bytes >= *scale) {
        Some((name, scale)) if bytes.is_multiple_of(*scale) => format!("{} {name}", bytes / scale),
        Some((name, scale)) => format!("{:.1} {name}", bytes as f64 / *scale as f64),
        None => format!("{bytes} B"),
    }
}
