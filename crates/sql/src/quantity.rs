//! Reads the durations and the sizes that users write in options, statements and flags.

use std::num::NonZeroU64;
use std::time::Duration;

/// Reads a time from a millisecond to a day, such as `200ms`, `1.5 seconds` or `1h 30m`. Units may be in any case.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(1)..=Duration::from_hours(24);
    let time = parse_any_duration(text).filter(|time| allowed.contains(time));
    time.ok_or("give a time between a millisecond and a day, with its unit: 200ms, 5s or 1m")
}

pub(crate) fn parse_any_duration(text: &str) -> Option<Duration> {
    let text = text.to_ascii_lowercase().replace("milliseconds", "ms").replace("millisecond", "ms");
    humantime::parse_duration(&text).ok()
}

/// Reads a positive whole number of bytes, such as `64MB` or `2 GiB`. Units count in powers of 1024, and may be in any case.
pub fn parse_size(text: &str) -> Result<NonZeroU64, &'static str> {
    // The `bytesize` crate would read these units as powers of 1000.
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_uppercase();
    let prefix = unit.trim_end_matches("IB").trim_end_matches('B');
    let power = ["", "K", "M", "G", "T"].iter().position(|known| *known == prefix);
    let bytes = power.and_then(|power| digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power)));
    bytes.and_then(NonZeroU64::new).ok_or("give a size such as 64MB or 1GB")
}
