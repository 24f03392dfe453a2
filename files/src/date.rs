//! Dates and times of day, in the spellings of programs and spreadsheets. Without a zone they are
//! taken as UTC.
//!
//! This finds which part of a spelling is which. The calendar, the months' names and the arithmetic
//! are jiff's.

use std::ops::Range;

use jiff::SignedDuration;
use jiff::civil::Date;
use jiff::fmt::strtime;

const EPOCH: Date = jiff::civil::date(1970, 1, 1);
/// A number outside these is no log's year.
const YEARS: Range<u32> = 1900..2100;
/// A spreadsheet writes an elapsed time with hours past 24.
const MOST_ELAPSED_HOURS: i64 = 9999;
/// No zone is further from UTC.
const MOST_ZONE_HOURS: i64 = 14;

/// The date and what follows it.
pub(crate) fn split(text: &str) -> (&str, &str) {
    let Some(colon) = text.find(':') else {
        if is_compact(text) {
            return text.split_at(8);
        }
        // As in 20240510T134500.
        return text
            .split_once('T')
            .filter(|(date, _)| date.len() == 8)
            .unwrap_or((text, ""));
    };
    let date = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit());
    // A web server's log has a colon after the year.
    if date.ends_with('/') && colon - date.len() == 4 {
        return (&text[..colon], &text[colon + 1..]);
    }
    (
        date.trim_end_matches(['T', 't', ' ', ',', '_']),
        &text[date.len()..],
    )
}

/// Like 20240510134500. As milliseconds since 1970 it would be centuries ahead.
pub(crate) fn is_compact(text: &str) -> bool {
    text.len() == 14 && text.starts_with("20") && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn numbers(date: &str) -> impl Iterator<Item = &str> {
    date.split(|c: char| !c.is_ascii_digit())
        .filter(|part| !part.is_empty())
}

/// Digits that are too many read as 0, which no month or day is.
fn value(digits: &str) -> u32 {
    digits.parse().unwrap_or(0)
}

/// The month that one of the words names, in full or by its first three letters.
fn named_month(date: &str) -> Option<u32> {
    let mut words = date.split(|c: char| !c.is_ascii_alphabetic());
    let month = words.find_map(|word| strtime::parse("%b", word.get(..3)?).ok()?.month())?;
    month.try_into().ok()
}

/// Whether the day comes before the month, if the date tells. Dots are only written that way.
pub(crate) fn shows_day_first(date: &str) -> Option<bool> {
    let mut parts = numbers(date).map(value);
    let first = parts.next()?;
    let second = parts.next()?;
    if first > 31 || named_month(date).is_some() {
        return None;
    }
    let tells = first > 12 || second > 12 || date.contains('.');
    tells.then_some(second <= 12)
}

/// Nanoseconds since 1970, or since midnight for a time of day alone. `day_first` is asked only
/// about dates like 01/02/2024.
pub(crate) fn parse(
    text: &str,
    day_first: impl FnOnce() -> Result<bool, String>,
) -> Result<i64, String> {
    let wrong = || {
        format!(
            "\"{text:.60}\" is not a time; write a number of seconds, or a date like 2024-05-10 \
             13:45:00.25"
        )
    };
    let nanos = |time: Option<SignedDuration>| {
        time.and_then(|time| time.as_nanos().try_into().ok())
            .ok_or_else(wrong)
    };
    let (date, mut clock) = split(text);
    if date.is_empty() {
        return nanos(time_of_day(clock));
    }

    let month = named_month(date);
    let mut parts: Vec<&str> = numbers(date).collect();
    // C's ctime puts the year last.
    if parts.len() == 1
        && month.is_some()
        && let Some((rest, year)) = clock.rsplit_once(' ')
    {
        parts.push(year);
        clock = rest;
    }
    let (year, month, day) = match (&parts[..], month) {
        ([year, day], Some(month)) if year.len() == 4 => (value(year), month, value(day)),
        ([day, year], Some(month)) => (value(year), month, value(day)),
        ([all], None) if all.len() == 8 => (value(&all[..4]), value(&all[4..6]), value(&all[6..])),
        ([year, month, day], None) if year.len() == 4 => (value(year), value(month), value(day)),
        ([_, _, year], None) if year.len() <= 2 && date.contains('-') => {
            return Err(format!(
                "in \"{text:.60}\" the year may come first or last; write it with four digits"
            ));
        }
        ([first, second, year], None) => {
            if first == second || shows_day_first(date).map_or_else(day_first, Ok)? {
                (value(year), value(second), value(first))
            } else {
                (value(year), value(first), value(second))
            }
        }
        _ => return Err(wrong()),
    };
    let midnight = calendar_date(year, month, day)
        .ok_or_else(wrong)?
        .duration_since(EPOCH);
    if clock.is_empty() {
        return nanos(Some(midnight));
    }
    nanos(time_of_day(clock).map(|time| midnight + time))
}

fn calendar_date(year: u32, month: u32, day: u32) -> Option<Date> {
    let year = if year < 100 { year + 2000 } else { year };
    if !YEARS.contains(&year) {
        return None;
    }
    Date::new(
        year.try_into().ok()?,
        month.try_into().ok()?,
        day.try_into().ok()?,
    )
    .ok()
}

fn up_to(most: i64, digits: &str) -> Option<i64> {
    digits
        .parse()
        .ok()
        .filter(|value| (0..=most).contains(value))
}

/// The time since midnight in UTC, from a clock with any fraction, AM or PM, and zone.
fn time_of_day(text: &str) -> Option<SignedDuration> {
    let clock_end = text
        .find(|c: char| !c.is_ascii_digit() && !":.,".contains(c))
        .unwrap_or(text.len());
    let (clock, suffix) = text.split_at(clock_end);
    let (clock, fraction) = clock.split_once(['.', ',']).unwrap_or((clock, ""));
    let (mut hours, minutes, seconds) = match clock.split(':').collect::<Vec<_>>()[..] {
        [hours, minutes, seconds] => (up_to(MOST_ELAPSED_HOURS, hours)?, minutes, seconds),
        // A spreadsheet shows a time with a fraction as minutes and seconds, and the hour is lost.
        [hours, minutes] if fraction.is_empty() => (up_to(24, hours)?, minutes, "0"),
        [all] if all.len() == 6 => (up_to(24, &all[..2])?, &all[2..4], &all[4..]),
        _ => return None,
    };

    let suffix = suffix
        .to_ascii_lowercase()
        .replace(|c: char| c == '.' || c.is_whitespace(), "");
    let mut zone = suffix.as_str();
    if let Some(rest) = zone.strip_prefix("am") {
        hours %= 12;
        zone = rest;
    } else if let Some(rest) = zone.strip_prefix("pm") {
        hours = hours % 12 + 12;
        zone = rest;
    }

    let nanos = format!("{fraction:0<9.9}").parse().ok()?;
    let local = SignedDuration::from_hours(hours)
        + SignedDuration::from_mins(up_to(59, minutes)?)
        + SignedDuration::new(up_to(60, seconds)?, nanos);
    Some(local - zone_offset(zone)?)
}

/// How far ahead of UTC a zone is, such as `z`, `gmt+2` or `-05:30`.
fn zone_offset(zone: &str) -> Option<SignedDuration> {
    let offset = ["z", "utc", "gmt"]
        .into_iter()
        .find_map(|name| zone.strip_prefix(name))
        .unwrap_or(zone)
        .replace(':', "");
    if offset.is_empty() {
        return Some(SignedDuration::ZERO);
    }
    let (sign, digits) = offset.split_at_checked(1)?;
    let distance = if digits.len() <= 2 {
        SignedDuration::from_hours(up_to(MOST_ZONE_HOURS, digits)?)
    } else {
        let both = up_to(MOST_ZONE_HOURS * 100, digits)?;
        SignedDuration::from_hours(both / 100) + SignedDuration::from_mins(both % 100)
    };
    match sign {
        "+" => Some(distance),
        "-" => Some(-distance),
        _ => None,
    }
}
