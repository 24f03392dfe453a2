//! One request's times, in nanoseconds since the start, and how it stands against a limit.

use tokenswarm_proto::v1::{Limit, Metric, Record};

use crate::prompt::job::Asked;
use crate::wire::density::Density;
use crate::wire::reply::Output;

#[derive(Clone, Copy, Default)]
pub(super) struct Flight {
    pub(super) replica: u32,
    pub(super) asked: Asked,
    /// In an open loop.
    pub(super) planned: Option<u64>,
    pub(super) sent: u64,
    /// The first and the last token's times.
    pub(super) tokens: Option<(u64, u64)>,
    pub(super) chunks: u64,
    pub(super) first_was_late: bool,
    /// These three cover the chunks that are measured.
    pub(super) first_measured: Option<u64>,
    pub(super) units_after_first: u64,
    pub(super) longest_gap: Option<u64>,
}

impl Flight {
    pub(super) fn first_token(&self) -> Option<u64> {
        self.tokens.map(|(first, _)| first)
    }

    /// When the wait for the next token began.
    pub(super) fn waiting_since(&self) -> u64 {
        self.tokens.map_or(self.sent, |(_, last)| last)
    }

    /// When its user began to wait.
    pub(super) fn origin(&self) -> u64 {
        self.planned.unwrap_or(self.sent)
    }

    /// When it will have missed the limit if nothing more comes, where waiting alone can do that.
    fn misses_at(&self, limit: &Limit, output: &Output) -> Option<u64> {
        let is_awaited = match limit.metric() {
            Metric::Ttft => self.tokens.is_none(),
            Metric::FirstAnswer => output.first_answer.is_none(),
            other => other == Metric::Latency,
        };
        is_awaited.then(|| self.origin().saturating_add(limit.ns).saturating_add(1))
    }

    /// Its times as far as it got by `at`, in an otherwise empty record.
    pub(super) fn times(
        &self,
        output: &Output,
        density: Density,
        is_complete: bool,
        at: u64,
    ) -> Record {
        let Some((first, last)) = self.tokens else {
            return Record::default();
        };
        let anchor = self.first_measured.filter(|_| self.units_after_first > 0);
        Record {
            ttft_ns: Some(first - self.sent),
            first_answer_ns: output
                .first_answer
                .filter(|answer| *answer <= at)
                .map(|answer| answer - self.sent),
            tpot_ns: anchor.map(|anchor| {
                ((last - anchor) as f64 / (self.units_after_first as f64 * density.shown())) as u64
            }),
            latency_ns: is_complete.then_some(last - self.sent),
            ..Record::default()
        }
    }

    /// Whether a request that didn't fail has met the limit by `at`; none if it is too soon to tell.
    pub(super) fn meets(
        &self,
        limit: &Limit,
        output: &Output,
        is_complete: bool,
        at: u64,
        tpot: Option<u64>,
    ) -> Option<bool> {
        let is_in_time =
            |time: Option<u64>| time.map(|time| time.saturating_sub(self.origin()) <= limit.ns);
        let known = match limit.metric() {
            Metric::Ttft => is_in_time(self.first_token()),
            Metric::FirstAnswer => is_in_time(output.first_answer).or(is_complete.then_some(false)),
            Metric::Latency => is_in_time(is_complete.then_some(self.waiting_since())),
            Metric::Tpot => tpot
                .map(|tpot| tpot <= limit.ns)
                .or(is_complete.then_some(true)),
            _ => {
                let silence = if is_complete {
                    0
                } else {
                    at.saturating_sub(self.waiting_since())
                };
                self.tokens
                    .map(|_| self.longest_gap.unwrap_or(0).max(silence) <= limit.ns)
            }
        };
        known.or(self
            .misses_at(limit, output)
            .is_some_and(|missed| at >= missed)
            .then_some(false))
    }
}
