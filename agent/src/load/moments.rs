//! The measured requests, by the second in which they began. The timeline is merged from these.

use std::collections::BTreeMap;
use std::ops::Range;

use tokenswarm_common::histogram::Collector;
use tokenswarm_common::tally::{Moment, Record};
use tokenswarm_common::units::SECOND;

use super::open_request::{OpenRequest, Standing};

#[derive(Default)]
pub(super) struct Moments(BTreeMap<u32, MomentStats>);

#[derive(Default)]
struct MomentStats {
    counts: Moment,
    ttft: Collector,
    latency: Collector,
    tpot: Collector,
}

impl Moments {
    fn at(&mut self, time: u64, window: &Range<u64>) -> &mut MomentStats {
        let second = time.saturating_sub(window.start) / SECOND;
        self.0.entry(second as u32).or_default()
    }

    pub(super) fn add_tpot(&mut self, time: u64, tpot_ns: u64, window: &Range<u64>) {
        self.at(time, window).tpot.record(tpot_ns);
    }

    pub(super) fn add(
        &mut self,
        request: &OpenRequest,
        record: &Record,
        standing: Standing,
        window: &Range<u64>,
    ) {
        let moment = self.at(request.origin(), window);
        let counts = &mut moment.counts;
        counts.failed += u64::from(record.failure.is_some());
        match standing {
            Standing::Met => counts.slo.get_or_insert_default().met += 1,
            Standing::Missed => counts.slo.get_or_insert_default().missed += 1,
            Standing::Undecided => {}
        }

        if request.origin() < window.start {
            return;
        }

        counts.begun += 1;
        counts.tokens += record.output_tokens;
        counts.unanswered += u64::from(record.failure.is_none() && request.tokens.is_none());
        let sent_late = request.sent.saturating_sub(request.origin());
        if let Some(ttft) = record.ttft_ns {
            moment.ttft.record(sent_late + ttft);
        }
        if let Some(latency) = record.latency_ns {
            moment.latency.record(sent_late + latency);
        }
    }

    /// Hands over all that was added since the last call.
    pub(super) fn take(&mut self) -> BTreeMap<u32, Moment> {
        let whole = |mut stats: MomentStats| Moment {
            ttft: stats.ttft.take(),
            latency: stats.latency.take(),
            tpot: stats.tpot.take(),
            ..stats.counts
        };
        std::mem::take(&mut self.0)
            .into_iter()
            .map(|(second, stats)| (second, whole(stats)))
            .collect()
    }
}
