//! A row's time, by rules that every format shares.

use std::cell::{Cell, OnceCell};

use crate::column::{Columns, Options};
use crate::date;
use crate::record::TimeUnit;

const HALF_A_DAY_NS: i64 = 12 * 3_600_000_000_000;
/// 2008 in seconds since 1970. No trace that counts milliseconds begins two weeks after its own
/// start.
const RECENT_S: f64 = 1.2e9;

fn has_date(text: &str) -> bool {
    let (date, _) = date::split(text);
    !date.is_empty()
}

/// What a file's earlier rows have shown.
#[derive(Default)]
pub(crate) struct Clock {
    mooncake_unit: OnceCell<TimeUnit>,
    /// The last time that had no date.
    previous: Cell<i64>,
}

impl Clock {
    /// Mooncake's format counts milliseconds, but logs that borrow its names often have seconds
    /// since 1970.
    pub(crate) fn mooncake_unit(
        &self,
        value: f64,
        columns: &Columns,
        options: &Options,
    ) -> TimeUnit {
        *self.mooncake_unit.get_or_init(|| {
            if value >= RECENT_S || columns.are_bailians() || options.mooncake_counts_seconds {
                TimeUnit::SECOND
            } else {
                TimeUnit::MILLISECOND
            }
        })
    }

    /// A time that is spelt out, with its day if that is in another column. `day_first` is asked
    /// about the whole.
    pub(crate) fn of_text(
        &self,
        day: Option<&str>,
        text: &str,
        day_first: impl FnOnce(&str) -> Result<bool, String>,
    ) -> Result<i64, String> {
        let whole = match day {
            Some(day) if !has_date(text) => &format!("{day} {text}"),
            _ => text,
        };
        let at = date::parse(whole, || day_first(whole))?;
        if has_date(whole) {
            Ok(at)
        } else {
            self.within_a_day(at, whole)
        }
    }

    pub(crate) fn within_a_day(&self, at: i64, text: &str) -> Result<i64, String> {
        if self.previous.replace(at) - at > HALF_A_DAY_NS {
            return Err(format!(
                "at \"{text:.40}\" the time of day seems to pass midnight; write each time with \
                 its date"
            ));
        }
        Ok(at)
    }
}
