//! What a file holds.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::format::Format;
use crate::record::Record;

/// The output of `tokenswarm inspect --json`. Sums cover every row, sendable or not.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Summary {
    pub format: Format,
    pub requests: u64,
    /// From the first time to the last; null without times.
    pub span_s: Option<f64>,
    pub distinct_times: Option<u64>,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub longest_input_tokens: u32,
    pub longest_output_tokens: u32,
    /// The prompts are real text, whose tokens are guessed at four bytes each.
    pub tokens_are_estimates: bool,
    pub rows_without_output_length: u64,
    pub rows_with_blocks: u64,
    pub rows_out_of_order: u64,
    /// By cause.
    pub unsendable: BTreeMap<&'static str, u64>,
    /// The earliest time, from the file's own origin.
    #[serde(skip)]
    pub first_ns: i64,
    #[serde(skip)]
    times: Option<Times>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Times {
    count: u64,
    changes: u64,
    previous: i64,
    last: i64,
}

impl Summary {
    pub(crate) fn add(&mut self, record: &Record) {
        self.requests += 1;
        self.input_tokens += u64::from(record.prompt_tokens);
        self.output_tokens += u64::from(record.output_tokens.unwrap_or(0));
        self.longest_input_tokens = self.longest_input_tokens.max(record.prompt_tokens);
        self.longest_output_tokens = self
            .longest_output_tokens
            .max(record.output_tokens.unwrap_or(0));
        self.tokens_are_estimates |= !record.fields.is_empty();
        self.rows_without_output_length += u64::from(record.output_tokens.is_none());
        self.rows_with_blocks += u64::from(!record.blocks.is_empty());
        if let Some(flaw) = record.flaw() {
            *self.unsendable.entry(flaw).or_default() += 1;
        }
        if let Some(at) = record.at_ns {
            self.add_time(at);
        }
    }

    fn add_time(&mut self, at: i64) {
        let Some(times) = &mut self.times else {
            self.first_ns = at;
            self.times = Some(Times {
                count: 1,
                changes: 0,
                previous: at,
                last: at,
            });
            return;
        };
        self.first_ns = self.first_ns.min(at);
        self.rows_out_of_order += u64::from(at < times.previous);
        times.count += 1;
        times.changes += u64::from(at != times.previous);
        times.previous = at;
        times.last = times.last.max(at);
    }

    pub(crate) fn finish(mut self, format: Format) -> Result<Self, String> {
        if let Some(times) = self.times.take() {
            if times.count < self.requests {
                return Err(format!(
                    "{} of its {} rows have a time; give one to all of them or to none",
                    times.count, self.requests
                ));
            }
            self.span_s = Some(times.last.abs_diff(self.first_ns) as f64 / 1e9);
            self.distinct_times = (self.rows_out_of_order == 0).then_some(times.changes + 1);
        }
        Ok(Self { format, ..self })
    }
}
