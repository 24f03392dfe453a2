//! Parsers for flags' values. None takes a value that may be secret, since clap repeats a wrong
//! one.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::ops::RangeInclusive;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tokenswarm_common::api::Api;
use tokenswarm_common::bounds::{MOST_STREAMS, MOST_TOKENS, RATES};
use tokenswarm_common::traffic::Gaps;
use tokenswarm_common::units::{grouped, parse_duration, parse_tokens};
use tokenswarm_coordinator::{Context, KvCapacity, Prefix};

const MOST_CAPACITY: u64 = 1 << 40;
const SHORTEST_TIME: Duration = Duration::from_millis(10);

const GAMMA_SHAPES: RangeInclusive<f64> = 0.01..=1000.0;

pub(super) fn api() -> impl TypedValueParser<Value = Api> {
    PossibleValuesParser::new(Api::ALL.iter().map(|api| api.name()))
        .try_map(|name| name.parse::<Api>())
}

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
    count::<MOST_STREAMS>(text)
}

pub(super) fn tokens(text: &str) -> Result<u32, String> {
    parse_tokens(text, MOST_TOKENS.into()).map(|tokens| tokens as u32)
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
        capacity_tokens(text).map(KvCapacity::Tokens)
    }
}

pub(super) fn capacity_tokens(text: &str) -> Result<u64, String> {
    parse_tokens(text, MOST_CAPACITY)
}

pub(super) fn prefix(text: &str) -> Result<Prefix, String> {
    let hint = "write unique, shared, a number of tokens such as 2k, or a share such as 50%";
    if let Some(number) = text.strip_suffix('%') {
        return match number.parse() {
            Ok(100.0) => Ok(Prefix::Shared),
            Ok(percent) if percent > 0.0 && percent < 100.0 => Ok(Prefix::Percent(percent)),
            _ => Err(hint.into()),
        };
    }
    match text {
        "unique" => Ok(Prefix::Unique),
        "shared" => Ok(Prefix::Shared),
        length => tokens(length).map(Prefix::Tokens).map_err(|_| hint.into()),
    }
}

pub(super) fn time(text: &str) -> Result<Duration, String> {
    parse_duration(text)
}

pub(super) fn positive_time(text: &str) -> Result<Duration, String> {
    let time = time(text)?;
    if time < SHORTEST_TIME {
        return Err("give at least 10ms".into());
    }
    Ok(time)
}

/// None is `auto`.
#[derive(Clone, Copy)]
pub(crate) struct Warmup(pub(crate) Option<Duration>);

pub(super) fn longest_pause(text: &str) -> Result<Duration, String> {
    if text == "none" {
        return Ok(Duration::MAX);
    }
    time(text).map_err(|error| format!("{error}, or none"))
}

pub(super) fn warmup(text: &str) -> Result<Warmup, String> {
    if text == "auto" {
        return Ok(Warmup(None));
    }
    let time = time(text).map_err(|error| format!("{error}, or auto"))?;
    Ok(Warmup(Some(time)))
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
    let (host, port) = text.rsplit_once(':').unwrap_or_default();
    let is_port = port.parse().is_ok_and(|port: u16| port > 0);
    if host.is_empty() || host.contains('/') || !is_port {
        return Err("write HOST:PORT, such as coordinator:7411".into());
    }
    Ok(text.into())
}

pub(super) fn listen_address(text: &str) -> Result<SocketAddr, String> {
    text.to_socket_addrs()
        .ok()
        .and_then(Iterator::min)
        .map(on_this_host)
        .ok_or_else(|| "write ADDRESS:PORT, such as 127.0.0.1:7411 or 0.0.0.0:7411".into())
}

/// `[::]` takes IPv4 too, so it stands for every address even on a host without IPv6.
fn on_this_host(address: SocketAddr) -> SocketAddr {
    if address.ip() == Ipv6Addr::UNSPECIFIED && UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).is_err()
    {
        (Ipv4Addr::UNSPECIFIED, address.port()).into()
    } else {
        address
    }
}

pub(super) fn ssh_host(text: &str) -> Result<String, String> {
    if text.is_empty() || text.starts_with('-') || text.contains(char::is_whitespace) {
        return Err(
            "write a host as ssh takes it, such as me@gpu-01; options go in ssh's config".into(),
        );
    }
    Ok(text.into())
}

pub(super) fn header_name(text: &str) -> Result<String, String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if text.is_empty() || !text.bytes().all(is_allowed) {
        return Err("write a header's name, such as x-session-id".into());
    }
    Ok(text.into())
}

pub(super) fn rate(text: &str) -> Result<f64, String> {
    let rate = text
        .trim()
        .trim_end_matches("/s")
        .parse()
        .ok()
        .filter(|rate| RATES.contains(rate));
    rate.ok_or_else(|| "give a number from 0.001 to 1,000,000".into())
}

pub(super) fn arrival(text: &str) -> Result<Gaps, String> {
    match Gaps::parse(&text.trim().to_lowercase()) {
        Some(gaps)
            if gaps
                .shape()
                .is_none_or(|shape| GAMMA_SHAPES.contains(&shape)) =>
        {
            Ok(gaps)
        }
        _ => Err("write poisson, constant, or gamma:SHAPE with a shape from 0.01 to 1,000".into()),
    }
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

/// A bare 0.5 may be meant as 0.5% or as 50%, so it needs its sign.
pub(super) fn precision(text: &str) -> Result<f64, String> {
    let percent = text
        .trim()
        .strip_suffix('%')
        .and_then(|number| number.trim().parse::<f64>().ok());
    percent
        .filter(|percent| (0.1..=50.0).contains(percent))
        .map(|percent| percent / 100.0)
        .ok_or_else(|| "write a percentage from 0.1% to 50%, such as 1%".into())
}
