//! What stands in one place of a table.

use std::fmt;

use tokenswarm_common::result::{Statistic, Status, Summary};
use tokenswarm_common::units::{figure, grouped};

pub(crate) const WITHHELD_LEGEND: &str =
    "A * stands for a withheld figure, such as a percentile of too few samples.";

/// A line end in its text is a line break.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Entry {
    Text(String),
    /// Its last line is coloured.
    Verdict(Tone, String),
    /// It wasn't measured.
    Missing,
    Withheld,
}

/// How a verdict is coloured.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tone {
    Good,
    Mind,
    Bad,
}

impl Tone {
    /// None for a cell that didn't run.
    pub(crate) fn of(status: Status) -> Option<Self> {
        match status {
            Status::Valid => Some(Self::Good),
            Status::Saturated => Some(Self::Mind),
            status => status.is_untrusted().then_some(Self::Bad),
        }
    }
}

impl Entry {
    pub(crate) fn verdict(tone: impl Into<Option<Tone>>, text: impl Into<String>) -> Self {
        match tone.into() {
            Some(tone) => Self::Verdict(tone, text.into()),
            None => Self::Text(text.into()),
        }
    }

    pub(crate) fn text(&self) -> &str {
        match self {
            Self::Text(text) | Self::Verdict(_, text) => text,
            Self::Missing => "-",
            Self::Withheld => "*",
        }
    }

    pub(crate) fn tone(&self) -> Option<Tone> {
        match self {
            Self::Verdict(tone, _) => Some(*tone),
            _ => None,
        }
    }
}

impl<T: Into<String>> From<T> for Entry {
    fn from(text: T) -> Self {
        Self::Text(text.into())
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.text())
    }
}

/// A table's row, of texts and entries.
macro_rules! row {
    ($($entry:expr),* $(,)?) => {
        vec![$($crate::document::Entry::from($entry)),*]
    };
}
pub(crate) use row;

pub(crate) fn shown<T, E: Into<Entry>>(value: Option<T>, show: impl FnOnce(T) -> E) -> Entry {
    value.map_or(Entry::Missing, |value| show(value).into())
}

pub(crate) fn number(value: Option<f64>) -> Entry {
    shown(value, figure)
}

/// A mean length, to the token.
pub(crate) fn length(tokens: Option<f64>) -> Entry {
    shown(tokens, |tokens| grouped(tokens.round() as u64))
}

pub(crate) fn millis(value: Option<f64>) -> Entry {
    shown(value, |value| format!("{} ms", figure(value)))
}

/// With its unit.
pub(crate) fn median(times: Option<&Summary>) -> Entry {
    shown(times, |times| {
        times
            .p50
            .map_or(Entry::Withheld, |median| millis(Some(median)))
    })
}

pub(crate) fn tail(times: Option<&Summary>, statistic: Statistic) -> Entry {
    shown(times, |times| {
        times
            .get(statistic)
            .map_or(Entry::Withheld, |value| figure(value).into())
    })
}

pub(crate) fn status(status: Status) -> Entry {
    Entry::verdict(Tone::of(status), capital(status.words()))
}

/// With a capital first letter.
pub(crate) fn capital(text: &str) -> String {
    let mut letters = text.chars();
    letters
        .next()
        .into_iter()
        .flat_map(char::to_uppercase)
        .chain(letters)
        .collect()
}
