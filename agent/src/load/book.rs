//! The sums for one class of requests on one replica.

use std::collections::BTreeMap;
use std::ops::Range;

use tokenswarm_common::histogram::Times;
use tokenswarm_common::tally::{AFTER_WINDOW, least};
use tokenswarm_common::units::SECOND;
use tokenswarm_proto::v1::{Counts, Failure, Metric, Record, Second, Series};

use super::flight::Flight;
use crate::wire::density::Density;
use crate::wire::reply::Output;

#[derive(Default)]
pub(super) struct Book {
    pub(super) series: Series,
    pub(super) counts: Counts,
    times: BTreeMap<Metric, Times>,
    /// The whole attempt's tokens and chunks of streams that were counted only at their end.
    settled_tokens: u64,
    settled_hidden: u64,
    settled_chunks: u64,
}

impl Book {
    pub(super) fn record(&mut self, metric: Metric, nanos: u64) {
        self.times.entry(metric).or_default().record(nanos);
    }

    pub(super) fn second(&mut self, at: u64, window_end: u64) -> &mut Second {
        self.series
            .seconds
            .entry(if at < window_end {
                (at / SECOND) as u32
            } else {
                AFTER_WINDOW
            })
            .or_default()
    }

    /// Adds to each second the part of the span that lies in it, up to the window's end.
    pub(super) fn spread(
        &mut self,
        span: Range<u64>,
        window_end: u64,
        field: fn(&mut Second) -> &mut u64,
    ) {
        let mut span = span.start..span.end.min(window_end);
        while !span.is_empty() {
            let end = span.end.min((span.start / SECOND + 1) * SECOND);
            *field(self.second(span.start, window_end)) += end - span.start;
            span.start = end;
        }
    }

    /// Books how long a request was open until `at`, waited for its first token, and had stood still by then.
    pub(super) fn open_time(
        &mut self,
        flight: &Flight,
        at: u64,
        stall: Range<u64>,
        window_end: u64,
    ) {
        let first_token = flight.first_token();
        self.spread(flight.sent..at, window_end, |second| &mut second.open_ns);
        self.spread(
            flight.sent..first_token.unwrap_or(at),
            window_end,
            |second| &mut second.waiting_ns,
        );
        self.spread(stall, window_end, |second| &mut second.stalled_ns);
        self.series.first_send_ns = least(self.series.first_send_ns, Some(flight.sent));
        self.series.shortest_ttft_ns = least(
            self.series.shortest_ttft_ns,
            first_token.map(|at| at - flight.sent),
        );
    }

    /// By the reply's own counts, by the server's count of it whole (which is booked), or by those of earlier replies.
    pub(super) fn density(&mut self, output: &Output, settled: Option<u64>) -> Option<Density> {
        match settled {
            _ if output.is_counted => Some(Density::ONE),
            Some(tokens) => {
                self.counts.settled_tokens += tokens;
                self.counts.settled_chunks += output.units;
                self.settled_tokens += tokens;
                self.settled_chunks += output.units;
                self.settled_hidden += output.hidden_tokens().min(tokens);
                Some(Density::of(tokens, output.hidden_tokens(), output.units))
            }
            None => (self.settled_chunks > 0).then(|| {
                Density::of(
                    self.settled_tokens,
                    self.settled_hidden,
                    self.settled_chunks,
                )
            }),
        }
    }

    pub(super) fn record_times(&mut self, flight: &Flight, times: &Record) {
        let from_schedule =
            |time: Option<u64>| Some(time? + flight.sent.saturating_sub(flight.planned?));
        for (metric, time) in [
            (Metric::Ttft, times.ttft_ns),
            (Metric::FirstAnswer, times.first_answer_ns),
            (Metric::Tpot, times.tpot_ns),
            (Metric::Latency, times.latency_ns),
            (Metric::TtftFromSchedule, from_schedule(times.ttft_ns)),
            (Metric::LatencyFromSchedule, from_schedule(times.latency_ns)),
        ] {
            if let Some(time) = time {
                self.record(metric, time);
            }
        }
    }

    pub(super) fn fail(&mut self, failure: &Failure) {
        self.counts.failed += 1;
        let failures = self.series.failures.entry(failure.cause).or_default();
        failures.count += 1;
        if failures.sample.is_empty() {
            failures.sample.clone_from(&failure.message);
        }
    }

    /// Books what the checks need of a request that had tokens. `settled` is the server's count of a whole reply.
    pub(super) fn size(
        &mut self,
        flight: &Flight,
        output: &Output,
        settled: Option<u64>,
        tokens: impl Fn(u64) -> u64,
    ) {
        let (counts, usage, asked) = (&mut self.counts, output.usage, flight.asked);
        let tally = |seen: &mut u64, sum: &mut u64, value: Option<u64>| {
            *seen += u64::from(value.is_some());
            *sum = sum.saturating_add(value.unwrap_or(0));
        };
        let (sized, wanted) = (
            usage.prompt.filter(|_| asked.is_sized),
            u64::from(asked.prompt_tokens),
        );
        tally(
            &mut counts.prompts_counted,
            &mut counts.prompt_tokens,
            usage.prompt,
        );
        tally(
            &mut counts.prompts_sized,
            &mut counts.sized_prompt_tokens,
            sized,
        );
        tally(
            &mut counts.caches_counted,
            &mut counts.cached_tokens,
            usage.cached,
        );
        if usage.cached.or(settled).is_some() {
            counts.cache_base_tokens = counts
                .cache_base_tokens
                .saturating_add(usage.prompt.unwrap_or(wanted));
        }
        tally(
            &mut counts.outputs_counted,
            &mut counts.counted_output_tokens,
            settled,
        );
        counts.asked_prompt_tokens += sized.map_or(0, |_| wanted);
        counts.asked_output_tokens += settled.map_or(0, |_| asked.max_tokens.into());
        counts.prompts_off +=
            u64::from(sized.is_some_and(|count| count.abs_diff(wanted) > (wanted / 100).max(4)));
        counts.nominal_tokens += wanted;
        counts.cacheable_tokens += u64::from(asked.cacheable_tokens);
        counts.request_tokens += tokens(output.units);
        let reasoning = usage
            .reasoning
            .unwrap_or(tokens(output.reasoning_units))
            .min(tokens(output.units));
        counts.reasoning_tokens += reasoning;
        // An empty pair of tags is how some templates say that thinking is off.
        counts.reasoned += u64::from(reasoning > 4);
        if !output.is_counted && settled.is_none() {
            counts.guessed_tokens += tokens(output.units);
            counts.guessed_bytes += output.text_bytes;
        }
        counts.looped += u64::from(output.has_looped());
        counts.speculated += u64::from(usage.drafted.is_some());
        counts.late_first_tokens += u64::from(flight.first_was_late);
    }

    /// Books a request's standing against each limit, and says whether it met them all; none if it is too soon to tell.
    pub(super) fn judge(
        &mut self,
        standings: impl Iterator<Item = Option<bool>>,
        is_lost: bool,
        tokens: u64,
    ) -> Option<bool> {
        let (mut has_missed, mut is_undecided) = (is_lost, false);
        for (place, standing) in (0..).zip(standings) {
            match standing {
                Some(true) => self.series.limits.entry(place).or_default().met += 1,
                Some(false) => self.series.limits.entry(place).or_default().missed += 1,
                None => is_undecided = true,
            }
            has_missed |= standing == Some(false);
        }
        let counts = &mut self.counts;
        let (requests, output) = match has_missed {
            true => (&mut counts.slo_missed, &mut counts.slo_missed_tokens),
            false if is_undecided => return None,
            false => (&mut counts.slo_met, &mut counts.slo_met_tokens),
        };
        *requests += 1;
        *output += tokens;
        Some(!has_missed)
    }

    /// Hands over all that was booked since the last call.
    pub(super) fn take(&mut self) -> Series {
        let histograms = self
            .times
            .iter_mut()
            .filter_map(|(metric, times)| Some((*metric as i32, times.take()?)))
            .collect();
        Series {
            counts: Some(std::mem::take(&mut self.counts)),
            histograms,
            ..std::mem::take(&mut self.series)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_has_met_the_slo_only_once_every_limit_has_told() {
        let mut book = Book::default();
        let standings = [
            [Some(true), None],
            [Some(false), None],
            [Some(true), Some(true)],
        ];
        assert_eq!(
            standings.map(|limits| book.judge(limits.into_iter(), false, 10)),
            [None, Some(false), Some(true)]
        );
        let Counts {
            slo_met,
            slo_met_tokens,
            slo_missed,
            slo_missed_tokens,
            ..
        } = book.counts;
        assert_eq!(
            [slo_met, slo_met_tokens, slo_missed, slo_missed_tokens],
            [1, 10, 1, 10]
        );
    }
}
