//! Dates and times of day, in the spellings of programs and spreadsheets. Without a zone they are taken as UTC.

use time::{Date, Month};

const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];

/// The date and what follows it.
pub(crate) fn split(text: &str) -> (&str, &str) {
    let Some(colon) = text.find(':') else {
        return if is_compact(text) {
            text.split_at(8)
        } else {
            text.split_once('T')
                .filter(|(date, _)| date.len() == 8)
                .unwrap_or((text, ""))
        };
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

fn month_name(date: &str) -> Option<u32> {
    let mut words = date
        .split(|c: char| !c.is_ascii_alphabetic())
        .filter_map(|word| word.get(..3));
    words
        .find_map(|word| {
            (1..)
                .zip(MONTHS)
                .find(|month| month.1.eq_ignore_ascii_case(word))
        })
        .map(|month| month.0)
}

/// Whether the day comes before the month, if the date tells. Dots are only written that way.
pub(crate) fn shows_day_first(date: &str) -> Option<bool> {
    let mut parts = numbers(date).map(|part| part.parse::<u32>().unwrap_or(0));
    let (first, second) = (parts.next()?, parts.next()?);
    (first <= 31 && month_name(date).is_none() && (first > 12 || second > 12 || date.contains('.')))
        .then_some(second <= 12)
}

/// Nanoseconds since 1970, or since midnight for a time of day alone. `day_first` is asked only about 01/02/2024.
pub(crate) fn parse(
    text: &str,
    day_first: impl FnOnce() -> Result<bool, String>,
) -> Result<i64, String> {
    let wrong = || {
        format!(
            "\"{text:.60}\" is no time; write a number of seconds, or a date like 2024-05-10 13:45:00.25"
        )
    };
    let (date, mut clock) = split(text);
    let mut parts: Vec<&str> = numbers(date).collect();
    // C's ctime puts the year last.
    if let Some((rest, year)) = clock
        .rsplit_once(' ')
        .filter(|_| parts.len() == 1 && month_name(date).is_some())
    {
        parts.push(year);
        clock = rest;
    }
    let value = |part: &str| part.parse::<u32>().unwrap_or(0);
    let (year, month, day) = match (&parts[..], month_name(date)) {
        ([], None) if date.is_empty() => return time_of_day(clock).ok_or_else(wrong),
        ([year, day], Some(month)) if year.len() == 4 => (value(year), month, value(day)),
        ([day, year], Some(month)) => (value(year), month, value(day)),
        ([all], None) if all.len() == 8 => (value(&all[..4]), value(&all[4..6]), value(&all[6..])),
        ([year, month, day], None) if year.len() == 4 => (value(year), value(month), value(day)),
        ([_, _, year], None) if year.len() <= 2 && date.contains('-') => {
            return Err(format!(
                "in \"{text:.60}\" the year may come first or last; write it with four digits"
            ));
        }
        ([first, second, year], None)
            if first == second || shows_day_first(date).map_or_else(day_first, Ok)? =>
        {
            (value(year), value(second), value(first))
        }
        ([month, day, year], None) => (value(year), value(month), value(day)),
        _ => return Err(wrong()),
    };
    let days = || {
        let year = Some(if year < 100 { year + 2000 } else { year })
            .filter(|year| (1900..2100).contains(year))?;
        let date = Date::from_calendar_date(
            year as i32,
            Month::try_from(u8::try_from(month).ok()?).ok()?,
            day.try_into().ok()?,
        );
        Some(i64::from(date.ok()?.to_julian_day() - 2_440_588))
    };
    let within = if clock.is_empty() {
        Some(0)
    } else {
        time_of_day(clock)
    };
    days()
        .zip(within)
        .map(|(days, within)| days * 86_400_000_000_000 + within)
        .ok_or_else(wrong)
}

fn time_of_day(text: &str) -> Option<i64> {
    let (clock, rest) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c))
            .unwrap_or(text.len()),
    );
    let (clock, fraction) = clock.split_once(['.', ',']).unwrap_or((clock, ""));
    let value = |part: &str, most: i64| {
        part.parse::<i64>()
            .ok()
            .filter(|value| (0..=most).contains(value))
    };
    let (mut hours, minutes, seconds) = match clock.split(':').collect::<Vec<_>>()[..] {
        [hours, minutes, seconds] => (
            value(hours, 9999)?,
            value(minutes, 59)?,
            value(seconds, 60)?,
        ),
        // A spreadsheet shows a time with a fraction as minutes and seconds, and the hour is lost.
        [hours, minutes] if fraction.is_empty() => (value(hours, 24)?, value(minutes, 59)?, 0),
        [all] if all.len() == 6 => (
            value(&all[..2], 24)?,
            value(&all[2..4], 59)?,
            value(&all[4..], 60)?,
        ),
        _ => return None,
    };
    let nanos: i64 = format!("{fraction:0<9.9}").parse().ok()?;
    let rest = rest
        .to_ascii_lowercase()
        .replace(|c: char| c == '.' || c.is_whitespace(), "");
    let mut zone = rest.as_str();
    if let Some(half @ ("am" | "pm")) = zone.get(..2) {
        (hours, zone) = (hours % 12 + if half == "pm" { 12 } else { 0 }, &zone[2..]);
    }
    let zone = ["z", "utc", "gmt"]
        .into_iter()
        .find_map(|name| zone.strip_prefix(name))
        .unwrap_or(zone)
        .replace(':', "");
    let ahead = match zone.split_at_checked(1) {
        None if zone.is_empty() => 0,
        Some((sign @ ("+" | "-"), digits)) => {
            let minutes = if digits.len() <= 2 {
                value(digits, 14)? * 60
            } else {
                value(digits, 1400).map(|both| both / 100 * 60 + both % 100)?
            };
            if sign == "+" { minutes } else { -minutes }
        }
        _ => return None,
    };
    Some(((hours * 60 + minutes - ahead) * 60 + seconds) * 1_000_000_000 + nanos)
}
