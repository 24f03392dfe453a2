//! Parsers for flags' values. None takes a value that may be secret, since clap repeats a wrong one.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use tokenswarm_common::units::{grouped, parse_duration, parse_tokens};
use tokenswarm_coordinator::{Context, KvCapacity, Prefix};

const MOST_TOKENS: u64 = 16 << 20;

pub(super) fn count<const MOST: u32>(text: &str) -> Result<u32, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|count| (1..=MOST).contains(count))
        .ok_or_else(|| format!("give a whole number from 1 to {}", grouped(MOST)))
}

pub(super) fn streams(text: &str) -> Result<u32, String> {
    if text.len() == 3 && text.starts_with('0') {
        return Err("a comma parts two levels, so write 1024, and not 1,024".into());
    }
    count::<1_000_000>(text)
}

pub(super) fn tokens(text: &str) -> Result<u32, String> {
    parse_tokens(text, MOST_TOKENS).map(|tokens| tokens as u32)
}

pub(super) fn context(text: &str) -> Result<Context, String> {
    if text.trim().eq_ignore_ascii_case("max") {
        Ok(Context::Max)
    } else {
        tokens(text).map(Context::Tokens)
    }
}

pub(super) fn capacity(text: &str) -> Result<KvCapacity, String> {
    if text.eq_ignore_ascii_case("none") {
        Ok(KvCapacity::Unlimited)
    } else {
        parse_tokens(text, 1 << 40).map(KvCapacity::Tokens)
    }
}

pub(super) fn prefix(text: &str) -> Result<Prefix, String> {
    let percent = text.strip_suffix('%').map(|number| {
        number
            .parse()
            .ok()
            .filter(|percent| *percent > 0.0 && *percent <= 100.0)
    });
    match (text, percent) {
        ("unique", _) => Some(Prefix::Unique),
        ("shared", _) | (_, Some(Some(100.0))) => Some(Prefix::Shared),
        (_, Some(percent)) => percent.map(Prefix::Percent),
        (_, None) => tokens(text).ok().map(Prefix::Tokens),
    }
    .ok_or_else(|| {
        "write unique, shared, a number of tokens such as 2k, or a share such as 50%".into()
    })
}

pub(super) fn time(text: &str) -> Result<Duration, String> {
    parse_duration(text)
}

pub(super) fn positive_time(text: &str) -> Result<Duration, String> {
    Some(time(text)?)
        .filter(|time| *time >= Duration::from_millis(10))
        .ok_or_else(|| "give at least 10ms".into())
}

/// None is `auto`.
#[derive(Clone, Copy)]
pub(crate) struct Warmup(pub(crate) Option<Duration>);

pub(super) fn warmup(text: &str) -> Result<Warmup, String> {
    (text != "auto")
        .then(|| time(text))
        .transpose()
        .map(Warmup)
        .map_err(|error| format!("{error}, or auto"))
}

pub(super) fn positive<const MOST: u32>(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|value| *value > 0.0 && *value <= f64::from(MOST))
        .ok_or_else(|| format!("give a number above 0, up to {MOST}"))
}

pub(super) fn temperature(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|value| (0.0..=10.0).contains(value))
        .ok_or_else(|| "give a number from 0 to 10".into())
}

pub(super) fn host_and_port(text: &str) -> Result<String, String> {
    let parts = text.rsplit_once(':').filter(|(host, port)| {
        !host.is_empty() && !host.contains('/') && port.parse().is_ok_and(|port: u16| port > 0)
    });
    parts
        .map(|_| text.to_owned())
        .ok_or_else(|| "write HOST:PORT, such as coordinator:7411".into())
}

pub(super) fn listen_address(text: &str) -> Result<SocketAddr, String> {
    text.to_socket_addrs()
        .ok()
        .and_then(Iterator::min)
        .ok_or_else(|| "write ADDRESS:PORT, such as 127.0.0.1:7411 or 0.0.0.0:7411".into())
}

pub(super) fn ssh_host(text: &str) -> Result<String, String> {
    let is_plain =
        !text.is_empty() && !text.starts_with('-') && !text.contains(char::is_whitespace);
    is_plain.then(|| text.to_owned()).ok_or_else(|| {
        "write a host as ssh takes it, such as me@gpu-01; options go in ssh's config".into()
    })
}

pub(super) fn header_name(text: &str) -> Result<String, String> {
    let is_token = !text.is_empty()
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    is_token
        .then(|| text.to_owned())
        .ok_or_else(|| "write a header's name, such as x-session-id".into())
}

pub(super) fn rate(text: &str) -> Result<f64, String> {
    let rate = text
        .trim()
        .trim_end_matches("/s")
        .parse()
        .ok()
        .filter(|rate| (0.001..=1e6).contains(rate));
    rate.ok_or_else(|| "give a number from 0.001 to 1,000,000".into())
}

/// The shape of the gaps' gamma distribution, or 0 for equal gaps.
pub(super) fn arrival(text: &str) -> Result<f64, String> {
    match text.trim().to_lowercase().as_str() {
        "poisson" => Some(1.0),
        "constant" => Some(0.0),
        other => other
            .strip_prefix("gamma:")
            .and_then(|shape| shape.parse().ok())
            .filter(|shape| (0.01..=1000.0).contains(shape)),
    }
    .ok_or_else(|| "write poisson, constant, or gamma:SHAPE with a shape from 0.01 to 1,000".into())
}

/// A trace may span months.
pub(super) fn trace_time(text: &str) -> Result<Duration, String> {
    time(text).or_else(|error| {
        humantime::parse_duration(text)
            .or(humantime::parse_duration(&format!("{text}s")))
            .map_err(|_| error.replace(" of at most 7 days", ""))
    })
}

/// `70%`, `70` or `0.7`. A bare 1.2 may be meant as 120%, so it is refused.
pub(super) fn share(text: &str) -> Result<f64, String> {
    let value = text.trim().trim_end_matches('%').parse::<f64>();
    let share = value.map(|value| {
        if value >= 10.0 || text.contains('%') {
            value / 100.0
        } else {
            value
        }
    });
    share
        .ok()
        .filter(|share| *share > 0.0 && *share <= 1.0)
        .ok_or_else(|| "give a share above 0 and up to 100%, such as 70%".into())
}
