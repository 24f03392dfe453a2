//! Quantities as people write and read them.

use std::time::Duration;

/// Nanoseconds in a second.
pub const SECOND: u64 = 1_000_000_000;

/// Nanoseconds in a millisecond.
pub const MILLISECOND: u64 = 1_000_000;

const LONGEST: Duration = Duration::from_secs(7 * 24 * 3600);

/// Reads `512`, `8k` or `1.5m`, where k is 1,024, as a count from 1 to `most`.
pub fn parse_tokens(text: &str, most: u64) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase().replace('_', "");
    let (digits, unit) = match (lower.strip_suffix('k'), lower.strip_suffix('m')) {
        (Some(digits), _) => (digits, 1024.0),
        (_, Some(digits)) => (digits, 1024.0 * 1024.0),
        _ => (lower.as_str(), 1.0),
    };
    let value = digits
        .trim()
        .parse::<f64>()
        .ok()
        .map(|number| number * unit)
        .filter(|value| value.fract() == 0.0);
    match value {
        None => Err("write a whole number of tokens, such as 512 or 8k (k is 1,024)".into()),
        Some(value) if value < 1.0 || value > most as f64 => {
            Err(format!("give from 1 to {} tokens", grouped(most)))
        }
        Some(value) => Ok(value as u64),
    }
}

/// Reads `30s`, `2m` or a bare number of seconds, up to a week.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text.trim()).ok(),
    };
    parsed
        .filter(|time| *time <= LONGEST)
        .ok_or_else(|| "write a time of at most 7 days, such as 30s or 2m".into())
}

/// Whole nanoseconds, saturating.
pub fn nanos(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}

/// Nanoseconds as seconds.
pub fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}

/// `8K` for 8,192. A count that isn't a multiple of 1,024 is written in full.
pub fn tokens(count: u32) -> String {
    if count > 0 && count.is_multiple_of(1024) {
        format!("{}K", count / 1024)
    } else {
        grouped(count)
    }
}

/// `1,234,567`.
pub fn grouped(count: impl Into<u64>) -> String {
    let digits = count.into().to_string();
    let mut text = String::new();
    for (place, digit) in digits.chars().enumerate() {
        if place > 0 && (digits.len() - place).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// A measured value with at least three significant digits: `7.84`, `125.9`, `31,204`.
pub fn figure(value: f64) -> String {
    match value.abs() {
        size if size >= 999.95 => format!(
            "{}{}",
            if value < 0.0 { "-" } else { "" },
            grouped(size.round() as u64)
        ),
        size if size >= 9.995 || size == 0.0 => format!("{value:.1}"),
        size if size >= 0.9995 => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

/// A rate that was asked for, without idle digits: `5`, `0.25`, `11.2`.
pub fn rate(value: f64) -> String {
    format!("{}", (value * 1e6).round() / 1e6)
}

/// `31%` for 0.31, with a decimal below 10%.
pub fn percent(share: f64) -> String {
    let value = share * 100.0;
    if value.abs() < 9.95 && value != 0.0 {
        format!("{value:.1}%")
    } else {
        format!("{value:.0}%")
    }
}

/// A percentage that is never rounded up to a share that it didn't reach.
pub fn attained(share: f64) -> String {
    format!("{}%", (share * 10_000.0 + 1e-6).floor() / 100.0)
}

/// `1 agent`, `2 agents`.
pub fn counted(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        grouped(count),
        if count == 1 { "" } else { "s" }
    )
}

/// A time to the nearest second: `2m 5s`.
pub fn rough_time(time: Duration) -> String {
    humantime::format_duration(Duration::from_secs(time.as_secs_f64().round() as u64)).to_string()
}

/// A sum or a difference of rates, without what floating point leaves in its last digits.
pub fn tidy(rate: f64) -> f64 {
    (rate * 1e9).round() / 1e9
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn k_is_1024() {
        for (text, value) in [
            ("512", 512),
            ("8k", 8192),
            (" 251K ", 257_024),
            ("1.5k", 1536),
            ("1m", 1_048_576),
        ] {
            assert_eq!(parse_tokens(text, 1 << 24), Ok(value));
        }
    }

    #[test]
    fn absurd_token_counts_are_refused() {
        for text in [
            "", "0", "-1", "1.5", "k", "nan", "inf", "8kb", "17m", "1e30",
        ] {
            assert!(parse_tokens(text, 1 << 24).is_err(), "{text}");
        }
    }

    #[test]
    fn a_bare_duration_is_seconds() {
        for (text, millis) in [
            ("30", 30_000),
            ("0.5", 500),
            ("2m", 120_000),
            ("1.5s", 1500),
            ("250ms", 250),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["-1", "nan", "soon", "8days", "1e300"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn figures_keep_three_digits() {
        let shown = [0.0, 0.0512, 7.844, 125.94, 999.96, 31_204.4, -1500.0].map(figure);
        assert_eq!(
            shown,
            ["0.0", "0.051", "7.84", "125.9", "1,000", "31,204", "-1,500"]
        );
        assert_eq!([tokens(257_024), tokens(2040)], ["251K", "2,040"]);
    }
}
