//! What a file holds.

use std::collections::BTreeMap;

use serde::Serialize;
use tokenswarm_common::mix::MOST_MODELS;
use tokenswarm_common::text::one_line;
use tokenswarm_common::traffic::BLOCK_TOKENS;
use tokenswarm_common::units::MILLISECOND;

use crate::blocks::BlockSizes;
use crate::format::Format;
use crate::media::Kind;
use crate::record::{Record, guess_tokens};
use crate::usage::CachedApart;

/// Bailian's, and those that vLLM's `timed_trace` expects. Both count seconds.
const SECONDS_BLOCK_TOKENS: u32 = 16;
/// Requests that come closer than this on average, in such a trace, are seconds apart and not ms.
const MIN_MEAN_GAP_S: f64 = 0.005;
/// The least mean gap in a trace whose times also have fractions.
const MIN_MEAN_GAP_WITH_FRACTIONS_S: f64 = 0.1;
/// Beyond a chat template, no text has over this many times the tokens that its length suggests.
const MOST_TOKENS_A_GUESS: u64 = 4;
const TEMPLATE_TOKENS: u64 = 32;
/// A column is large if the prompts have no more than this many times its text.
const PROMPTS_A_LARGE_COLUMN: u64 = 5;
const MOST_UNUSED_COLUMNS: usize = 100;
const LONGEST_NAME: usize = 60;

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
    /// The tokens that a block's id stands for; null without ids.
    pub block_tokens: Option<u32>,
    pub rows_out_of_order: u64,
    /// Requests that follow a row's first, in a conversation. They are in no other figure here.
    pub later_turns: u64,
    pub rows_with_images: u64,
    pub rows_with_audio_or_video: u64,
    /// The texts of rows that are a batch to embed, or a query's documents.
    pub inputs: u64,
    /// Large columns that are no part of the requests.
    pub unused_columns: Vec<String>,
    /// Rows by the model that they name, under `--column model`.
    pub models: BTreeMap<String, u64>,
    /// It is a log whose prompts are missing, redacted or cut, so only its times and lengths are
    /// used.
    pub text_is_left_out: bool,
    /// It has Mooncake's keys, but its times were taken for seconds, since they would be too close
    /// as ms.
    pub times_seem_seconds: bool,
    /// By cause.
    pub unsendable: BTreeMap<&'static str, u64>,
    /// The earliest time, from the file's own origin.
    #[serde(skip)]
    pub first_ns: i64,

    #[serde(skip)]
    pub(crate) cached_apart: CachedApart,
    #[serde(skip)]
    unused_tokens: BTreeMap<String, u64>,
    #[serde(skip)]
    times: Option<Times>,
    #[serde(skip)]
    blocks: BlockSizes,
    #[serde(skip)]
    text_tokens: u64,
    #[serde(skip)]
    rows_with_lengths_only: u64,
    #[serde(skip)]
    has_fractions_of_ms: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Times {
    count: u64,
    changes: u64,
    previous: i64,
    last: i64,
}

impl Summary {
    pub(crate) fn add(&mut self, record: &Record) -> Result<(), String> {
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
            self.has_fractions_of_ms |= at % MILLISECOND as i64 != 0;
        }
        if !record.blocks.is_empty() {
            self.blocks
                .add(record.prompt_tokens, record.blocks.len() as u32);
        }
        self.later_turns += record.later_turns.len() as u64;
        self.rows_with_images += u64::from(record.media.contains(&Kind::Image));
        self.rows_with_audio_or_video += u64::from(record.media.last() > Some(&Kind::Image));
        self.inputs += u64::from(record.inputs);
        for (name, bytes) in &record.unused {
            let name = one_line(name, LONGEST_NAME);
            if self.unused_tokens.len() < MOST_UNUSED_COLUMNS
                || self.unused_tokens.contains_key(&name)
            {
                *self.unused_tokens.entry(name).or_default() += u64::from(guess_tokens(*bytes));
            }
        }
        if let Some((model, apart)) = &record.shows_apart {
            self.cached_apart.learn(model, *apart);
        }
        self.text_tokens += u64::from(record.text_tokens);
        self.rows_with_lengths_only +=
            u64::from(record.text_tokens == 0 && record.prompt_tokens > 0);

        if !record.model.is_empty() {
            *self.models.entry(record.model.clone()).or_default() += 1;
        }
        if self.models.len() > MOST_MODELS {
            return Err(format!(
                "its rows name over {MOST_MODELS} models; check --column model"
            ));
        }
        Ok(())
    }

    pub fn has_media(&self) -> bool {
        self.rows_with_images + self.rows_with_audio_or_video > 0
    }

    /// It has real text, but far less than its stated lengths, or not in every row.
    pub(crate) fn lacks_text(&self) -> bool {
        let most_tokens = MOST_TOKENS_A_GUESS * self.text_tokens + TEMPLATE_TOKENS * self.requests;
        self.tokens_are_estimates
            && (self.rows_with_lengths_only > 0 || self.input_tokens > most_tokens)
    }

    pub(crate) fn without_its_text(self) -> Self {
        Self {
            text_is_left_out: true,

            ..self
        }
    }

    /// Of a trace whose times were taken for Mooncake's milliseconds.
    pub(crate) fn seems_to_count_seconds(&self) -> bool {
        let least_gap_s = match (self.block_tokens, self.has_fractions_of_ms) {
            (Some(SECONDS_BLOCK_TOKENS), true) => MIN_MEAN_GAP_WITH_FRACTIONS_S,
            (Some(SECONDS_BLOCK_TOKENS), false) | (Some(..BLOCK_TOKENS), true) => MIN_MEAN_GAP_S,
            _ => return false,
        };
        self.span_s
            .is_some_and(|span| span < least_gap_s * (self.requests - 1) as f64)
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
        self.block_tokens = self.blocks.size();
        self.unused_columns = std::mem::take(&mut self.unused_tokens)
            .into_iter()
            .filter(|(_, tokens)| PROMPTS_A_LARGE_COLUMN * tokens >= self.text_tokens)
            .map(|(name, _)| name)
            .collect();

        Ok(Self { format, ..self })
    }
}
