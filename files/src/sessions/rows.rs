//! A recording's rows, each with its place, and the sessions that they fall into.

use std::collections::HashMap;
use std::rc::Rc;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tokenswarm_common::bounds::MOST_TOKENS;

use super::recorder::{MOST_REQUESTS, too_large};
use crate::json::Splitter;
use crate::progress::Progress;
use crate::source::{Source, utf8};
use crate::usage::{Usage, counts_in};

/// A whole session, or a whole export of spans, may be one JSON value.
const ROW_LIMIT: usize = 128 << 20;

/// Where a row begins.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) file: Rc<str>,
    pub(super) line: u64,
}

impl Place {
    pub(super) fn fault(&self, cause: impl std::fmt::Display) -> String {
        format!("{}, line {}: {cause}", self.file, self.line)
    }
}

/// One of a recording's files.
pub(super) struct File<'a> {
    pub(super) name: Rc<str>,
    pub(super) source: Source<'a>,
}

impl<'a> File<'a> {
    pub(super) fn fault(&self, cause: impl std::fmt::Display) -> String {
        format!("{}: {cause}", self.name)
    }

    pub(super) fn at(&self, line: u64) -> Place {
        Place {
            file: self.name.clone(),
            line,
        }
    }

    pub(super) fn json_rows<T: DeserializeOwned>(
        &self,
    ) -> Result<impl Iterator<Item = Result<(T, Place), String>>, String> {
        let mut splitter = Splitter::of_large_rows(
            self.source.open().map_err(|error| self.fault(error))?,
            ROW_LIMIT,
        );
        let mut bytes = Vec::new();
        Ok(std::iter::from_fn(move || {
            match splitter.next(&mut bytes) {
                Ok(line) => Some(parse(&bytes, self.at(line?))),
                Err(fault) => Some(Err(self.at(fault.line.unwrap_or(1)).fault(fault.cause))),
            }
        }))
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8], place: Place) -> Result<(T, Place), String> {
    match serde_json::from_str(utf8(bytes).map_err(|cause| place.fault(cause))?) {
        Ok(row) => Ok((row, place)),
        Err(error) => {
            // The parser counts lines from the row's beginning, and quotes any text that it can't
            // use.
            let message = error.to_string();
            let cause = match message.split_once(", expected ") {
                Some((_, expected)) => format!("expected {expected}"),
                None => message,
            };
            let cause = cause.split(" at line").next().unwrap_or_default();
            let place = Place {
                line: place.line + error.line().saturating_sub(1) as u64,
                ..place
            };
            Err(place.fault(format!("at column {}, {cause}", error.column())))
        }
    }
}

pub(super) fn each_json_row<T: DeserializeOwned>(
    files: &[File],
    mut each: impl FnMut(T, &Place) -> Result<(), String>,
) -> Result<(), String> {
    let mut progress = Progress::new("reading the sessions");
    for file in files {
        for row in file.json_rows()? {
            let (row, place) = row?;
            each(row, &place).map_err(|cause| place.fault(cause))?;
            progress.add_row();
        }
    }
    Ok(())
}

/// Rows by their session, in the order in which the sessions first appear.
pub(super) struct Groups<T> {
    places: HashMap<Id, usize>,
    pub(super) sessions: Vec<Vec<(T, Place)>>,
    rows: u64,
}

impl<T> Groups<T> {
    pub(super) fn new() -> Self {
        Self {
            places: HashMap::new(),
            sessions: Vec::new(),
            rows: 0,
        }
    }

    /// A row without an id is a session of its own.
    pub(super) fn add(&mut self, id: Option<Id>, row: T, place: &Place) -> Result<(), String> {
        self.rows += 1;
        if self.rows > MOST_REQUESTS {
            return Err(too_large());
        }

        let next = self.sessions.len();
        let session = id.map_or(next, |id| *self.places.entry(id).or_insert(next));
        if session == next {
            self.sessions.push(Vec::new());
        }
        self.sessions[session].push((row, place.clone()));
        Ok(())
    }
}

/// A name, written as text or as a number.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Id(pub(super) String);

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            other => other.to_string().trim_end_matches(".0").into(),
        }))
    }
}

/// Data frames write whole numbers with a fraction, and some exporters write numbers as text.
pub(super) fn number_in(value: &Value) -> Option<f64> {
    value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok())
        .filter(|number: &f64| number.is_finite())
}

#[derive(Clone, Copy, Default)]
pub(super) struct Number(pub(super) f64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        number_in(&Value::deserialize(deserializer)?)
            .map(Self)
            .ok_or_else(|| D::Error::custom("expected a number"))
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Number")]
pub(super) struct Tokens(pub(super) u32);

impl TryFrom<Number> for Tokens {
    type Error = String;

    fn try_from(Number(count): Number) -> Result<Self, String> {
        if (0.0..=MOST_TOKENS.into()).contains(&count) {
            Ok(Self(count.round() as u32))
        } else {
            Err(format!(
                "{count} is not a count of tokens, which goes from 0 to {MOST_TOKENS}"
            ))
        }
    }
}

/// From an object that has the counts by their names.
pub(super) fn usage_in(written: &Value) -> Result<Usage, String> {
    let mut usage = Usage::default();
    for (name, count, value) in counts_in(written) {
        let tokens = number_in(value).ok_or_else(|| format!("its {name} is not a number"))?;
        usage.add(count, Some(Tokens::try_from(Number(tokens))?.0));
    }
    Ok(usage)
}

/// A block's id. It may be a hash with a sign.
#[derive(Clone, Copy)]
pub(super) struct BlockId(u64);

impl BlockId {
    pub(super) fn all(ids: Option<Vec<Self>>) -> Vec<u64> {
        ids.unwrap_or_default().into_iter().map(|id| id.0).collect()
    }
}

impl<'de> Deserialize<'de> for BlockId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = serde_json::Number::deserialize(deserializer)?;
        let whole = number.as_u64().or(number.as_i64().map(i64::cast_unsigned));
        Ok(Self(whole.unwrap_or_else(|| {
            number.as_f64().unwrap_or_default() as u64
        })))
    }
}
