//! Which of a staggered loop's requests go into which figure.
//!
//! The requests that are open at some time in a window are no fair sample: a long one is likelier
//! to be among them, and those at the edges are seen only in part. So each time is taken from the
//! requests for which one instant falls in the window. In a steady state those are a fair sample.

use std::ops::Range;

use tokenswarm_common::metric::LimitedTime;
use tokenswarm_common::slo::Limit;
use tokenswarm_common::tally::Record;

use super::open_request::{OpenRequest, Progress};

/// A request that is measured for one in so many parts of the window gives its TPOT, however long
/// it is. So a window that is shorter than a request still has one.
const WINDOW_PARTS: u64 = 3;

/// The TTFT belongs to the first token, the latency to the last, and the TPOT to the middle one.
pub(super) fn fair_times(request: &OpenRequest, times: &Record, window: &Range<u64>) -> Record {
    let mut fair = Record::default();
    let began_inside = began_inside(request, window);
    if began_inside {
        fair.ttft_ns = times.ttft_ns;
    }
    if !request.asked.is_lead_in {
        fair.latency_ns = times.latency_ns;
        fair.first_answer_ns = times
            .first_answer_ns
            .filter(|wait| request.sent + wait >= window.start);
    }

    let measured_ns =
        request.waiting_since() - request.first_measured.unwrap_or(request.waiting_since());
    let measured_tokens = times
        .tpot_ns
        .and_then(|tpot| measured_ns.checked_div(tpot))
        .unwrap_or(0);
    let lies_inside = began_inside && times.latency_ns.is_some();
    let holds_its_middle = measured_tokens * 2 >= request.asked.max_tokens.into();
    if lies_inside || holds_its_middle || measured_ns >= (window.end - window.start) / WINDOW_PARTS
    {
        fair.tpot_ns = times.tpot_ns;
    }
    fair
}

/// Whether a request that didn't fail counts for the whole SLO. With a limit on the latency it must
/// have ended, or have missed that limit already. Otherwise its first token decides.
pub(super) fn is_judged(
    request: &OpenRequest,
    is_complete: bool,
    at: u64,
    limits: &[Limit],
    window: &Range<u64>,
) -> bool {
    // Without a limit, all that counts is how it ends.
    if limits.is_empty() {
        return is_complete;
    }
    if request.tokens.is_none() {
        return true;
    }
    let latencies = limits
        .iter()
        .filter(|limit| limit.time == LimitedTime::Latency);
    match latencies.map(|limit| limit.ns).min() {
        Some(longest) => !request.asked.is_lead_in && (is_complete || at - request.sent > longest),
        None => began_inside(request, window),
    }
}

/// Whether it is a sample of this time. A latency is judged wherever it began, since it may be
/// longer than the window.
pub(super) fn counts_for(time: LimitedTime, request: &OpenRequest, window: &Range<u64>) -> bool {
    match time {
        _ if request.tokens.is_none() => true,
        LimitedTime::Latency => !request.asked.is_lead_in,
        _ => began_inside(request, window),
    }
}

/// A request that is no sample of a time can't meet a limit on it, but what was seen of it may have
/// missed one already.
pub(super) fn lower_bound(
    time: LimitedTime,
    request: &OpenRequest,
    seen: Progress,
) -> Option<Progress> {
    let (Progress::Reached(seen) | Progress::Pending(seen)) = seen else {
        return None;
    };
    match time {
        // A lead-in is the rest of a longer request. Its wait was that of the streams' common start.
        LimitedTime::Latency => Some(Progress::Pending(
            seen.saturating_sub(request.first_token()? - request.sent),
        )),
        LimitedTime::ChunkGap => Some(Progress::Pending(seen)),
        _ => None,
    }
}

fn began_inside(request: &OpenRequest, window: &Range<u64>) -> bool {
    !request.asked.is_lead_in && request.first_token() >= Some(window.start)
}
