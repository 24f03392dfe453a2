//! A table's counts and times. Where one could be read in two ways, the rest of the file decides.

use std::cell::OnceCell;
use std::ops::Range;

use super::rows::Rows;
use crate::clock::Clock;
use crate::column::{Options, Role};
use crate::format::Format;
use crate::record::TimeUnit;
use crate::{date, number};

/// A spreadsheet counts days, and those of this century are in this range.
const SPREADSHEET_DAYS: Range<f64> = 36_000.0..60_000.0;
/// Times that span more than this are seconds: few traces last so many days.
const MOST_DAYS: f64 = 40.0;

pub(super) struct Values<'a> {
    rows: &'a Rows<'a>,
    options: &'a Options,
    clock: Clock,
    /// What the rest of the file shows, once a value has needed it.
    decimal_comma: OnceCell<Option<bool>>,
    day_first: OnceCell<Option<bool>>,
    groups_counts: OnceCell<bool>,
    may_be_days: OnceCell<bool>,
}

impl<'a> Values<'a> {
    pub(super) fn new(rows: &'a Rows, options: &'a Options) -> Self {
        Self {
            rows,
            options,
            clock: Clock::default(),
            decimal_comma: OnceCell::new(),
            day_first: OnceCell::new(),
            groups_counts: OnceCell::new(),
            may_be_days: OnceCell::new(),
        }
    }

    pub(super) fn count(&self, text: &str) -> Result<u32, String> {
        number::count(text, || self.count_has_decimal_comma(text))
    }

    pub(super) fn time(&self, day: Option<&str>, text: &str) -> Result<i64, String> {
        let is_spelt_out = text.contains([':', '/']) || date::is_compact(text);
        if !is_spelt_out && let Some(value) = number::parse(text, false) {
            let at = self.number_as_time(text, value)?;
            return if day.is_some() {
                self.clock.within_a_day(at, text)
            } else {
                Ok(at)
            };
        }
        self.clock
            .of_text(day, text, |whole| self.has_day_first(whole))
    }

    fn number_as_time(&self, text: &str, mut value: f64) -> Result<i64, String> {
        if number::is_ambiguous(text) {
            value = number::parse(text, self.has_decimal_comma(text)?).unwrap_or(value);
        }
        let columns = &self.rows.header.columns;
        match columns.unit.or(TimeUnit::of_epoch(value)) {
            Some(unit) => unit.nanos(value),
            None if columns.of(Role::Blocks).is_some() => self
                .clock
                .mooncake_unit(value, columns, self.options)
                .nanos(value),
            None if *self.may_be_days.get_or_init(|| self.looks_like_days(value)) => Err(format!(
                "the time {text} may be a spreadsheet's date or seconds; pass --time-unit days, \
                 or s"
            )),
            None => TimeUnit::SECOND.nanos(value),
        }
    }

    fn looks_like_days(&self, first: f64) -> bool {
        if !SPREADSHEET_DAYS.contains(&first) {
            return false;
        }
        // Azure's traces have dates, so a number there is a spreadsheet's doing.
        if self.rows.format == Format::Azure {
            return true;
        }
        let is_far = |text: &str| {
            number::parse(text, false).is_some_and(|other| (other - first).abs() >= MOST_DAYS)
        };
        first.fract() != 0.0 && !self.rows.any(&[Role::Time], is_far)
    }

    /// 12,000 is twelve only where every count has three decimals.
    fn count_has_decimal_comma(&self, text: &str) -> Result<bool, String> {
        let lacks_them = |other: &str| {
            number::parse(other, false).is_some()
                && !other.ends_with(".000")
                && !other.ends_with(",000")
        };
        let counts = [Role::InputTokens, Role::OutputTokens];
        let is_grouped = *self
            .groups_counts
            .get_or_init(|| self.rows.any(&counts, lacks_them));
        if is_grouped {
            Ok(text.contains('.'))
        } else {
            self.has_decimal_comma(text)
        }
    }

    fn has_decimal_comma(&self, text: &str) -> Result<bool, String> {
        let shows = |text: &str| {
            number::parse(text, false)?;
            number::shows_decimal_comma(text)
        };
        let numbers = [Role::Time, Role::InputTokens, Role::OutputTokens];
        let shown = || {
            *self
                .decimal_comma
                .get_or_init(|| self.rows.find(&numbers, shows))
        };
        // Those who write a decimal comma don't put commas between fields, and semicolons are their
        // habit.
        let usual = match (self.rows.header.separator, text.contains(',')) {
            (b',', _) | (b'\t' | b'|', false) => Some(false),
            (b';', true) => Some(true),
            _ => None,
        };
        let known = self.options.decimal_comma.or_else(shown).or(usual);
        known.ok_or_else(|| {
            format!(
                "\"{text}\" may have a decimal mark or one between thousands; pass --decimal \
                 point or comma"
            )
        })
    }

    fn has_day_first(&self, text: &str) -> Result<bool, String> {
        let shown = || *self.day_first.get_or_init(|| self.find_day_first(text));
        let known = self.options.day_first.or_else(shown);
        known.ok_or_else(|| {
            format!(
                "in \"{text:.60}\" the day or the month may come first; pass --date-order dmy or \
                 mdy"
            )
        })
    }

    fn find_day_first(&self, text: &str) -> Option<bool> {
        let (our_day, _) = date::split(text);
        let mut is_one_day = true;
        let shown = self.rows.find(&[Role::Date, Role::Time], |other| {
            let (day, _) = date::split(other);
            is_one_day &= day.is_empty() || day == our_day;
            date::shows_day_first(day)
        });
        // Only the time between rows matters, so within one day either order will do.
        shown.or(is_one_day.then_some(true))
    }
}
