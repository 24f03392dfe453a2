//! A cell's figures over time, and for each of its stages.

use std::ops::Range;

use tokenswarm_common::histogram::Times;
use tokenswarm_common::result::{Cell, Percentiles, Period, StageFigures};
use tokenswarm_common::tally::{Histogram, Merge, Moment, Reading, Second};
use tokenswarm_stats::{mean, ratio};

use super::stretches;
use crate::analyze::evidence::Evidence;
use crate::execute::Timeline;

/// A shorter rest of the window joins the entry before it, since its rates would be mostly chance.
const SHORTEST_ENTRY_S: f64 = 0.5;
/// Requests that were cut off before they met or missed the SLO are the slow ones. With more of
/// them, a period has no attainment.
const MOST_UNDECIDED_SHARE: f64 = 0.05;

pub(super) fn add(cell: &mut Cell, evidence: &Evidence) {
    let timeline = &evidence.measured.timeline;
    if !evidence.plan.has_timeline() || evidence.length_s() <= 0.0 || evidence.measured.gave_up {
        return;
    }
    let view = View::of(evidence, timeline);
    cell.timeline = view.entries();
    if let Some(slo) = &evidence.plan.rules.slo {
        cell.slo_missed_in = stretches::find(&timeline.attainment, slo.allowed_misses());
    }
    cell.stages = view.stages(cell);
    stretches::keep_the_longest(&mut cell.slo_missed_in);
}

/// Its times count from the window's start.
struct View<'a> {
    evidence: &'a Evidence,
    timeline: &'a Timeline,
    /// Since the attempt's start.
    origin_s: u32,
    length_s: f64,
}

impl<'a> View<'a> {
    fn of(evidence: &'a Evidence, timeline: &'a Timeline) -> Self {
        let origin_s = evidence.measured.window.map_or(0, |window| window.start_s);
        Self {
            evidence,
            timeline,
            origin_s,
            length_s: evidence.window.end - f64::from(origin_s),
        }
    }

    fn entries(&self) -> Vec<Period> {
        let whole_s = self.length_s.ceil() as u32;
        let width_s = self.timeline.width_s(whole_s);
        let count = ((self.length_s - SHORTEST_ENTRY_S) / f64::from(width_s))
            .ceil()
            .max(1.0) as u32;
        let entry = |place: u32| {
            let start_s = place * width_s;
            let end_s = if place + 1 == count {
                whole_s
            } else {
                start_s + width_s
            };
            self.period(start_s..end_s, &self.timeline.between(start_s, end_s))
        };
        (0..count).map(entry).collect()
    }

    /// The stages that had begun when the cell ended.
    fn stages(&self, cell: &Cell) -> Vec<StageFigures> {
        let has_slo = self.evidence.plan.rules.slo.is_some();
        let mut stages = Vec::new();
        let ramps: Vec<_> = self.evidence.plan.rules.stages.ramps().collect();
        for (place, ramp) in ramps.iter().enumerate() {
            if self.evidence.is_partial() && f64::from(ramp.start_s) >= self.length_s {
                break;
            }
            let moment = self
                .timeline
                .stages
                .get(&place)
                .cloned()
                .unwrap_or_default();
            let period = self.period(ramp.start_s..ramp.end_s(), &moment);
            let span = period.start_s..period.end_s();
            let mut stage = StageFigures {
                from_rate_per_s: ramp.from_rate,
                to_rate_per_s: ramp.to_rate,

                period,
                ..StageFigures::default()
            };
            if has_slo {
                stage.missed_s = Some(stretches::missed_s(&cell.slo_missed_in, &span));
                let has_later_requests = self
                    .timeline
                    .attainment
                    .range(ramp.end_s()..)
                    .next()
                    .is_some();
                if has_later_requests {
                    let next_end_s = ramps
                        .get(place + 1)
                        .map_or(span.end, |next| next.end_s().into());
                    stage.recovery_s = stretches::recovery_s(
                        &cell.slo_missed_in,
                        &self.timeline.attainment,
                        &span,
                        next_end_s,
                    );
                }
            }
            stages.push(stage);
        }
        stages
    }

    fn period(&self, span: Range<u32>, moment: &Moment) -> Period {
        let evidence = self.evidence;
        let start_s = f64::from(span.start);
        let length_s = self.length_s.min(span.end.into()) - start_s;
        let rate = |count: f64| (length_s > 0.0).then(|| count / length_s);
        let in_attempt = self.origin_s + span.start..self.origin_s + span.end;
        let seconds = Second::total(
            evidence
                .total
                .seconds
                .range(in_attempt.clone())
                .map(|(_, second)| second),
        );

        let readings = &evidence.readings.during;
        let first_from = |at_s: u32| readings.partition_point(|reading| reading.at_s < at_s.into());
        let readings = &readings[first_from(in_attempt.start)..first_from(in_attempt.end)];
        let gauge = |gauge: fn(&Reading) -> Option<f64>| {
            mean(readings.iter().filter_map(|reading| gauge(&reading.value)))
        };

        let least_decided = (1.0 - MOST_UNDECIDED_SHARE) * moment.begun as f64;
        let slo = evidence
            .plan
            .rules
            .slo
            .as_ref()
            .and(moment.slo)
            .filter(|slo| (slo.met + slo.missed) as f64 >= least_decided);
        Period {
            start_s,
            length_s,
            offered_requests_per_s: rate(moment.begun as f64),
            requests_per_s: rate(seconds.completed as f64),
            output_tokens_per_s: rate(evidence.tokens(&seconds)),
            failed: moment.failed,
            unanswered: moment.unanswered,
            ttft_ms: percentiles(
                moment.ttft.as_ref(),
                samples(moment.ttft.as_ref()) + moment.unanswered,
            ),
            tpot_ms: percentiles(moment.tpot.as_ref(), samples(moment.tpot.as_ref())),
            latency_ms: percentiles(
                moment.latency.as_ref(),
                moment.begun.saturating_sub(moment.failed),
            ),
            slo_attainment: slo.and_then(|slo| ratio(slo.met, slo.met + slo.missed)),
            running: gauge(|reading| reading.running),
            waiting: gauge(|reading| reading.waiting),
            kv_usage: gauge(|reading| reading.kv_usage),
        }
    }
}

fn samples(histogram: Option<&Histogram>) -> u64 {
    histogram.map_or(0, |histogram| histogram.counts.iter().sum())
}

/// Of so many requests. Those that the histogram lacks never got so far, and rank last.
fn percentiles(histogram: Option<&Histogram>, requests: u64) -> Percentiles {
    let count = samples(histogram);
    let times = histogram.map(Times::from);
    let percentile = |percent: u64| {
        let rank = (requests * percent).div_ceil(100);
        let times = times.as_ref().filter(|_| rank <= count)?;
        Some(times.quantile_ms((rank as f64 - 0.5) / count as f64))
    };
    Percentiles {
        count,
        p50: percentile(50),
        p99: percentile(99),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_without_a_token_rank_last() {
        let mut times = Times::default();
        for millis in [1, 2] {
            times.record(millis * 1_000_000);
        }
        let histogram = times.take();
        let of = |requests| {
            let Percentiles { p50, p99, .. } = percentiles(histogram.as_ref(), requests);
            (p50, p99)
        };
        assert_eq!(
            [of(2), of(3), of(5)],
            [(Some(1.0), Some(2.0)), (Some(2.0), None), (None, None)]
        );
    }
}
