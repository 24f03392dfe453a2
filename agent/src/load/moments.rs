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
    pub(super) fn add(
        &mut self,
        request: &OpenRequest,
        record: &Record,
        standing: Standing,
        window: &Range<u64>,
    ) {
        let second = request.origin().saturating_sub(window.start) / SECOND;
        let moment = self.0.entry(second as u32).or_default();
        let counts = &mut moment.counts;
        counts.failed += u64::from(record.failure.is_some());
        match standing {
            Standing::Met => counts.slo.get_or_insert_default().met += 1,
            Standing::Missed => counts.slo.get_or_insert_default().missed += 1,
            Standing::Undecided => {}
        }
        if let Some(tpot) = record.tpot_ns {
            moment.tpot.record(tpot);
        }
        if request.origin() < window.start {
            return;
        }

        counts.begun += 1;
        counts.unanswered += u64::from(record.failure.is_none() && record.ttft_ns.is_none());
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
