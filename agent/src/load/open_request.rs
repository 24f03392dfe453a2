//! One request's times so far, and how it stands against a limit.

use tokenswarm_common::histogram::is_within;
use tokenswarm_common::metric::LimitedTime;
use tokenswarm_common::slo::Limit;
use tokenswarm_common::tally::Record;

use super::chunk_sizes::ChunkSizes;
use crate::prompt::job::Asked;
use crate::reply::Output;

#[derive(Clone, Copy, Default)]
pub(super) struct OpenRequest {
    pub(super) replica: u32,
    /// In a closed loop, its stream's number.
    pub(super) stream: u32,
    pub(super) asked: Asked,
    /// When it was to be sent, in an open loop.
    pub(super) planned: Option<u64>,
    pub(super) sent: u64,
    pub(super) tokens: Option<TokenSpan>,
    pub(super) chunks: u64,
    pub(super) units: u64,
    /// When the stall began that its latest read ended, if that ended one.
    pub(super) stalled_since: Option<u64>,
    pub(super) first_was_late: bool,
    /// Its first chunk had a read to itself, and the second came well after it.
    pub(super) first_came_alone: bool,
    /// When the first measured chunk came.
    pub(super) first_measured: Option<u64>,
    /// In the measured chunks after the first.
    pub(super) units_after_first: u64,
    /// Between measured chunks.
    pub(super) longest_gap: Option<u64>,
    /// Of a warm stream, the measured chunks that the timeline doesn't have yet.
    pub(super) slice: Slice,
}

/// A stream's chunks of about one second.
#[derive(Clone, Copy, Default)]
pub(super) struct Slice {
    pub(super) ns: u64,
    pub(super) units: u64,
}

/// When the first token came, and the latest.
#[derive(Clone, Copy)]
pub(super) struct TokenSpan {
    pub(super) first: u64,
    pub(super) last: u64,
}

/// Against a limit or a whole SLO, from the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Missed,
    /// The request was cut off too soon to tell.
    Undecided,
    Met,
}

/// How far a request got towards one of its times.
#[derive(Clone, Copy)]
pub(super) enum Progress {
    Reached(u64),
    /// It was cut off, after waiting for this long.
    Pending(u64),
    Lost,
}

impl Progress {
    pub(super) fn standing(self, limit: &Limit) -> Standing {
        match self {
            Self::Reached(time) if is_within(time, limit.ns) => Standing::Met,
            Self::Pending(wait) if is_within(wait, limit.ns) => Standing::Undecided,
            Self::Reached(_) | Self::Pending(_) | Self::Lost => Standing::Missed,
        }
    }
}

impl Standing {
    pub(super) fn is_met(self) -> Option<bool> {
        match self {
            Self::Missed => Some(false),
            Self::Undecided => None,
            Self::Met => Some(true),
        }
    }
}

impl OpenRequest {
    pub(super) fn first_token(&self) -> Option<u64> {
        self.tokens.map(|tokens| tokens.first)
    }

    /// Its client has all that it waits for.
    pub(super) fn is_abandoned(&self, output: &Output) -> bool {
        output.outcome.is_none()
            && self
                .asked
                .hangs_up_at
                .is_some_and(|tokens| self.units >= tokens.into())
    }

    /// When the wait for the next token began.
    pub(super) fn waiting_since(&self) -> u64 {
        self.tokens.map_or(self.sent, |tokens| tokens.last)
    }

    /// When its user began to wait.
    pub(super) fn origin(&self) -> u64 {
        self.planned.unwrap_or(self.sent)
    }

    /// Its times as far as it got by `at`, in an otherwise empty record.
    pub(super) fn times(
        &self,
        output: &Output,
        sizes: ChunkSizes,
        is_complete: bool,
        at: u64,
    ) -> Record {
        let Some(tokens) = self.tokens else {
            return Record::default();
        };
        let mut times = Record {
            ttft_ns: (!output.is_whole).then_some(tokens.first - self.sent),
            ..Record::default()
        };
        if let Some(answer) = output.first_answer
            && answer <= at
        {
            times.first_answer_ns = Some(answer - self.sent);
        }
        if let Some(first) = self.first_measured
            && self.units_after_first > 0
        {
            let later_tokens = sizes.tokens_in(self.units_after_first);
            times.tpot_ns = Some(((tokens.last - first) as f64 / later_tokens) as u64);
        }
        if is_complete {
            times.latency_ns = Some(tokens.last - self.sent);
        }
        times
    }

    /// For a reply whose thinking came as a summary, which says nothing of its pace.
    pub(super) fn tpot_of_answer(&self, output: &Output, sizes: ChunkSizes) -> Option<u64> {
        let later_units = (output.units - output.reasoning_units)
            .checked_sub(1)
            .filter(|units| *units > 0)?;
        let time = self.waiting_since().checked_sub(output.first_answer?)?;
        Some((time as f64 / sizes.tokens_in(later_units)) as u64)
    }

    /// How far a request that didn't fail had got by `at`, given its [`Self::times`].
    pub(super) fn progress(
        &self,
        time: LimitedTime,
        output: &Output,
        times: &Record,
        at: u64,
    ) -> Progress {
        let is_complete = times.latency_ns.is_some();
        let arrival = |came: Option<u64>| match came {
            Some(came) => Progress::Reached(came.saturating_sub(self.origin())),
            None => Progress::Pending(at.saturating_sub(self.origin())),
        };
        match time {
            LimitedTime::Ttft => arrival(self.first_token()),
            LimitedTime::FirstAnswer if is_complete && output.first_answer.is_none() => {
                Progress::Lost
            }
            LimitedTime::FirstAnswer => arrival(output.first_answer),
            LimitedTime::Latency => arrival(is_complete.then_some(self.waiting_since())),
            LimitedTime::Tpot => match times.tpot_ns {
                Some(tpot) => Progress::Reached(tpot),
                None if is_complete && self.units_after_first == 0 => Progress::Reached(0),
                None => Progress::Pending(0),
            },
            LimitedTime::ChunkGap => match self.tokens {
                Some(tokens) => {
                    let silence = if is_complete {
                        0
                    } else {
                        at.saturating_sub(tokens.last)
                    };
                    Progress::Reached(self.longest_gap.unwrap_or(0).max(silence))
                }
                None => Progress::Pending(0),
            },
        }
    }
}
