//! Takes out of a cell what it can't tell, and says why.

use std::time::Duration;

use tokenswarm_common::check::CheckId;
use tokenswarm_common::figure::Figure;
use tokenswarm_common::metric::Metric;
use tokenswarm_common::result::{Cell, ClassFigures, Statistic, Summary, Withheld};
use tokenswarm_common::slo::Clause;
use tokenswarm_common::units::rough_time;

use super::checks::{Doubt, Touches};
use super::evidence::Evidence;
use super::settling::Settling;
use crate::plan::{Regime, lifetimes_for};

/// With fewer requests of many sizes, even their median may be far off.
const LEAST_VARIED_SAMPLES: u64 = 4;
/// Up to this share, a clause is decided by any number of requests, as its percentile is given.
const MEDIAN: f64 = 0.5;

/// Why a statistic of a time is withheld.
struct Reasons<'a> {
    evidence: &'a Evidence,
    doubts: &'a [Doubt],
    settling: Option<Settling>,
}

pub(super) fn apply(cell: &mut Cell, evidence: &Evidence, doubts: &[Doubt]) {
    let reasons = Reasons {
        evidence,
        doubts,
        settling: Settling::of(evidence),
    };
    let mut withheld = Vec::new();
    for figure in Figure::all() {
        let spec = figure.spec();
        if let Some(metric) = spec.metric
            && let Some(times) = figure.times_mut(cell)
        {
            withheld.extend(reasons.withhold(times, metric, spec.path));
        }
    }
    for (place, class) in cell.classes.iter_mut().enumerate() {
        for (metric, times) in class_times(class) {
            if let Some(times) = times {
                withheld.extend(reasons.withhold(
                    times,
                    metric,
                    &format!("classes.{place}.{}_ms", metric.name()),
                ));
            }
        }
    }
    cell.withheld = withheld;
    withhold_of_parts(cell);
    withhold_numbers(cell, &reasons);
    leave_clauses_undecided(cell, &reasons);
}

fn class_times(class: &mut ClassFigures) -> [(Metric, &mut Option<Summary>); 6] {
    [
        (Metric::Ttft, &mut class.ttft_ms),
        (Metric::TtftFromSchedule, &mut class.ttft_from_schedule_ms),
        (Metric::Tpot, &mut class.tpot_ms),
        (Metric::ChunkGap, &mut class.chunk_gap_ms),
        (Metric::Latency, &mut class.latency_ms),
        (
            Metric::LatencyFromSchedule,
            &mut class.latency_from_schedule_ms,
        ),
    ]
}

impl Reasons<'_> {
    fn of_doubt(&self, touches: impl Fn(Touches) -> bool) -> Option<String> {
        let doubt = self.doubts.iter().find(|doubt| touches(doubt.touches))?;
        Some(format!("{}: {}", doubt.check.name(), doubt.reason))
    }

    fn of_time(&self, metric: Metric) -> Option<String> {
        self.of_doubt(|touches| touches.time(metric))
    }

    fn cure(&self) -> &'static str {
        if self.evidence.regime == Regime::Prefill {
            "A prefill row has only a few, so go by its median, or pass --no-prefill."
        } else if self.evidence.is_partial() {
            "Let the cell run for longer."
        } else if !self.evidence.plan.rules.stages.is_empty() {
            "Lengthen the stages."
        } else if self.evidence.is_timed() {
            "Raise --duration."
        } else {
            "Send more requests."
        }
    }

    /// A rare time comes with the load's rare moments, however many requests the window holds.
    fn of_short_window(&self, quantile: f64) -> Option<String> {
        let settling = self.settling.as_ref()?;
        let needed_s = lifetimes_for(&self.evidence.plan, quantile) * settling.lifetime_s;
        (self.evidence.length_s() < needed_s).then(|| {
            format!(
                "the window is too short to have met the load's rare peaks. Raise --duration to \
                 over {}.",
                rough_time(Duration::from_secs_f64(needed_s))
            )
        })
    }

    fn of_statistic(
        &self,
        times: &Summary,
        metric: Metric,
        statistic: Statistic,
    ) -> Option<String> {
        let mut least = statistic.least_samples();
        if self.evidence.plan.is_random() && self.evidence.plan.is_drawn() {
            least = least.max(LEAST_VARIED_SAMPLES);
        }
        let too_few =
            || (times.count < least).then(|| format!("it takes {least} samples. {}", self.cure()));
        self.of_time(metric)
            .or_else(too_few)
            .or_else(|| self.of_short_window(statistic.quantile()?))
    }

    fn withhold(&self, times: &mut Summary, metric: Metric, path: &str) -> Vec<Withheld> {
        let mut withheld = Vec::new();
        times.too_few_for.clear();
        for statistic in Statistic::ESTIMATES {
            if let Some(reason) = self.of_statistic(times, metric, statistic) {
                times.too_few_for.push(statistic.name().into());
                withheld.push(Withheld {
                    figure: format!("{path}.{}", statistic.name()),
                    reason,
                });
            }
        }
        withheld
    }

    fn of_clause(&self, clause: &Clause, judged: u64) -> Option<String> {
        // The error rate and a `max` are no percentiles, and speak of the requests that there were.
        let metric = clause.limit?.time.metric();
        if let Some(reason) = self.of_time(metric) {
            return Some(reason);
        }
        if clause.share <= MEDIAN || clause.share >= 1.0 {
            return None;
        }
        let needed = clause.requests_needed();
        if judged < needed {
            return Some(format!(
                "it takes {needed} requests, and the cell had {judged}. {}",
                self.cure()
            ));
        }
        self.of_short_window(clause.share)
    }
}

/// The agents' and the replicas' medians go with the cell's.
fn withhold_of_parts(cell: &mut Cell) {
    let has_ttft = cell.why_withheld("ttft_ms.p50").is_none();
    let has_tpot = cell.why_withheld("tpot_ms.p50").is_none();
    for part in cell.agents.iter_mut().chain(&mut cell.replicas) {
        part.ttft_p50_ms = part.ttft_p50_ms.filter(|_| has_ttft);
        part.tpot_p50_ms = part.tpot_p50_ms.filter(|_| has_tpot);
    }
}

fn withhold_numbers(cell: &mut Cell, reasons: &Reasons) {
    let of_median = |path: &str| cell.why_withheld(path).map(str::to_owned);
    let of_tpot = of_median("tpot_ms.p50");
    let of_ttft = of_median("ttft_ms.p50");
    let of_rates = reasons.of_doubt(|touches| touches == Touches::Everything);
    let of_length =
        reasons.of_doubt(|touches| matches!(touches, Touches::Everything | Touches::Ends));
    let of_cache = reasons.of_doubt(|touches| touches == Touches::CachedShare);
    let limits = reasons
        .evidence
        .plan
        .rules
        .slo
        .iter()
        .flat_map(|slo| slo.limits());
    // Behind a backlog, the attainment's interval reaches down to nothing. But a partial cell
    // hasn't judged the requests in it.
    let is_bounded = cell.has_fault(CheckId::Backlog) && !cell.partial;
    let of_slo = limits
        .filter(|_| !is_bounded)
        .find_map(|limit| reasons.of_time(limit.time.metric()));
    let of_goodput = of_rates.clone().or(of_slo.clone());

    if cell.requests_per_s.is_none() && cell.output_tokens_per_s.is_some() {
        cell.withheld.push(Withheld {
            figure: Figure::RequestRate.spec().path.into(),
            reason: format!(
                "no reply ended, so their length isn't known. {}",
                reasons.cure()
            ),
        });
    }
    let numbers = [
        (Figure::Throughput, &mut cell.output_tokens_per_s, &of_rates),
        (Figure::RequestRate, &mut cell.requests_per_s, &of_rates),
        (
            Figure::RequestSpeed,
            &mut cell.request_tokens_per_s,
            &of_tpot,
        ),
        (
            Figure::PrefillSpeed,
            &mut cell.prompt_tokens_per_s,
            &of_ttft,
        ),
        (
            Figure::OutputLength,
            &mut cell.output_tokens_mean,
            &of_length.filter(|_| reasons.evidence.is_varied()),
        ),
        (Figure::CachedShare, &mut cell.cached_share, &of_cache),
        (Figure::Attainment, &mut cell.slo_attainment, &of_slo),
        (
            Figure::Goodput,
            &mut cell.goodput_requests_per_s,
            &of_goodput,
        ),
        (
            Figure::GoodputTokens,
            &mut cell.goodput_tokens_per_s,
            &of_goodput,
        ),
    ];
    for (figure, number, reason) in numbers {
        if let Some(reason) = reason
            && number.take().is_some()
        {
            cell.withheld.push(Withheld {
                figure: figure.spec().path.into(),
                reason: reason.clone(),
            });
        }
    }
    for (number, interval) in [
        (cell.output_tokens_per_s, &mut cell.output_tokens_per_s_ci95),
        (cell.requests_per_s, &mut cell.requests_per_s_ci95),
        (cell.slo_attainment, &mut cell.slo_attainment_ci95),
        (
            cell.goodput_requests_per_s,
            &mut cell.goodput_requests_per_s_ci95,
        ),
    ] {
        *interval = number.and(*interval);
    }
}

/// A clause that was missed stays missed. One that seems to hold does so only if its figure is
/// told.
fn leave_clauses_undecided(cell: &mut Cell, reasons: &Reasons) {
    let Some(slo) = &reasons.evidence.plan.rules.slo else {
        return;
    };
    for (clause, objective) in slo.clauses.iter().zip(&mut cell.slo) {
        let judged = objective.requests_met + objective.requests_missed;
        if objective.holds == Some(true)
            && let Some(reason) = reasons.of_clause(clause, judged)
        {
            objective.holds = None;
            cell.slo_met = Some(false);
            cell.notes.push(format!(
                "{} is undecided, so the SLO doesn't count as met: {reason}",
                clause.text
            ));
        }
    }
}
