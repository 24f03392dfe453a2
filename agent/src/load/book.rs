//! The sums for one class of requests on one replica.

use std::collections::BTreeMap;
use std::ops::Range;

use tokenswarm_common::histogram::Times;
use tokenswarm_common::tally::AFTER_WINDOW;
use tokenswarm_common::units::SECOND;
use tokenswarm_proto::v1::{Counts, Failure, Metric, Second, Series};

use super::flight::Flight;
use crate::wire::reply::Output;

#[derive(Default)]
pub(super) struct Book {
    pub(super) series: Series,
    pub(super) counts: Counts,
    times: BTreeMap<Metric, Times>,
    /// The whole attempt's tokens and chunks of streams that were counted only at their end.
    pub(super) settled: (u64, u64),
}

impl Book {
    pub(super) fn record(&mut self, metric: Metric, nanos: u64) {
        self.times.entry(metric).or_default().record(nanos);
    }

    pub(super) fn second(&mut self, at: u64, window_end: u64) -> &mut Second {
        self.series.seconds.entry(if at < window_end { (at / SECOND) as u32 } else { AFTER_WINDOW }).or_default()
    }

    /// Adds to each second the part of the span that lies in it, up to the window's end.
    pub(super) fn spread(&mut self, span: Range<u64>, window_end: u64, field: fn(&mut Second) -> &mut u64) {
        let mut span = span.start..span.end.min(window_end);
        while !span.is_empty() {
            let end = span.end.min((span.start / SECOND + 1) * SECOND);
            *field(self.second(span.start, window_end)) += end - span.start;
            span.start = end;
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
    pub(super) fn size(&mut self, flight: &Flight, output: &Output, settled: Option<u64>, tokens: impl Fn(u64) -> u64) {
        let (counts, usage, asked) = (&mut self.counts, output.usage, flight.asked);
        let tally = |seen: &mut u64, sum: &mut u64, value: Option<u64>| {
            *seen += u64::from(value.is_some());
            *sum = sum.saturating_add(value.unwrap_or(0));
        };
        let (sized, wanted) = (usage.prompt.filter(|_| asked.is_sized), u64::from(asked.prompt_tokens));
        tally(&mut counts.prompts_counted, &mut counts.prompt_tokens, usage.prompt);
        tally(&mut counts.prompts_sized, &mut counts.sized_prompt_tokens, sized);
        tally(&mut counts.caches_counted, &mut counts.cached_tokens, usage.cached);
        tally(&mut counts.outputs_counted, &mut counts.counted_output_tokens, settled);
        counts.asked_prompt_tokens += sized.map_or(0, |_| wanted);
        counts.asked_output_tokens += settled.map_or(0, |_| asked.max_tokens.into());
        counts.prompts_off += u64::from(sized.is_some_and(|count| count.abs_diff(wanted) > (wanted / 100).max(4)));
        counts.nominal_tokens += wanted;
        counts.cacheable_tokens += u64::from(asked.cacheable_tokens);
        counts.request_tokens += tokens(output.units);
        let reasoning = usage.reasoning.unwrap_or(tokens(output.reasoning_units)).min(tokens(output.units));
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

    /// Books a request's standing against each limit, and says whether it met them all.
    pub(super) fn judge(
        &mut self,
        standings: impl Iterator<Item = Option<bool>>,
        has_failed: bool,
        tokens: u64,
    ) -> Option<bool> {
        let (mut all, mut limits) = (None, 0);
        for (place, met) in (0..).zip(standings).inspect(|_| limits += 1).filter_map(|(place, met)| Some((place, met?)))
        {
            let attainment = self.series.limits.entry(place).or_default();
            *(if met { &mut attainment.met } else { &mut attainment.missed }) += 1;
            all = Some(all.unwrap_or(true) && met);
        }
        let all = if limits == 0 { Some(!has_failed) } else { all };
        self.counts.slo_met += u64::from(all == Some(true));
        self.counts.slo_met_tokens += if all == Some(true) { tokens } else { 0 };
        self.counts.slo_missed += u64::from(all == Some(false));
        all
    }

    /// Hands over all that was booked since the last call.
    pub(super) fn take(&mut self) -> Series {
        let histograms =
            self.times.iter_mut().filter_map(|(metric, times)| Some((*metric as i32, times.take()?))).collect();
        Series { counts: Some(std::mem::take(&mut self.counts)), histograms, ..std::mem::take(&mut self.series) }
    }
}
