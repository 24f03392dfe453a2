//! Takes out of a cell the figures that its samples can't support, and says why.

use tokenswarm_common::cause::Cause;
use tokenswarm_common::figure::Figure;
use tokenswarm_common::histogram::{Split, Times, statistics};
use tokenswarm_common::metric::Metric;
use tokenswarm_common::result::{Cell, Statistic, Summary, Withheld};
use tokenswarm_common::slo::short_window;
use tokenswarm_common::units::{counted, figure};

use super::checks::{Doubt, Touches};
use super::evidence::{Evidence, share};
use super::settling::Settling;
use crate::plan::{Regime, lifetimes_for};

/// With fewer requests of many sizes, even their median may be far off.
const LEAST_VARIED_SAMPLES: u64 = 4;
/// A request that has waited this much longer than most that were answered is not just the next in turn.
const OUTLASTING_MS: f64 = 1000.0;
/// The share by which a time may be off.
const TOLERANCE: f64 = 0.15;
/// A percentile stands if the missing requests are less than this share of those beyond it.
const MAX_SHARE_OF_THE_TAIL: f64 = 0.2;

/// Why a statistic of a time is withheld.
struct Reasons<'a> {
    evidence: &'a Evidence,
    doubts: &'a [Doubt],
    settling: Option<Settling>,
    left_waiting: Option<LeftWaiting>,
    cure: &'static str,
}

pub(super) fn apply(cell: &mut Cell, evidence: &Evidence, doubts: &[Doubt]) {
    let reasons = Reasons {
        evidence,
        doubts,
        settling: Settling::of(evidence),
        left_waiting: streams_left_waiting(evidence),
        cure: cell.cure_for_few_samples(),
    };
    let mut withheld = Vec::new();
    for (metric, path, times) in cell.summaries_mut() {
        withheld.extend(times.withhold(&path, |times, statistic| {
            reasons.of_statistic(times, metric, statistic)
        }));
    }
    cell.withheld = withheld;
    withhold_of_parts(cell);
    withhold_numbers(cell, &reasons);
}

/// Warm streams beyond the server's limit may wait for the whole cell. The TTFT is then only of
/// those that got in.
struct LeftWaiting {
    reason: Withheld,
    moves_median: bool,
}

/// None unless they would move the median or the mean.
fn streams_left_waiting(evidence: &Evidence) -> Option<LeftWaiting> {
    let answered = statistics(&evidence.total, Metric::Ttft)?;
    let pending = evidence
        .total
        .ledgers
        .get(&Metric::Ttft.code())?
        .pending
        .as_ref()?;
    let waiting = Split::of(Some(pending), ((answered.p50 + OUTLASTING_MS) * 1e6) as u64).over;
    let longest_s = pending.max as f64 / 1e6;
    // The most that they have added to the mean so far.
    let rise_ms = longest_s * 1000.0 * share(waiting, answered.count + waiting);
    // With them, the median lies this far up among the answered.
    let level = 0.5 * (1.0 + share(waiting, answered.count));
    let times = Times::from(evidence.total.histograms.get(&Metric::Ttft.code())?);
    let moves_median = level > 1.0 || times.quantile_ms(level) > (1.0 + TOLERANCE) * answered.p50;
    let is_moved = waiting > 0 && (moves_median || rise_ms > TOLERANCE * answered.mean);
    (evidence.regime == Regime::WarmStreams && is_moved).then(|| LeftWaiting {
        reason: Withheld::because(format!(
            "{} still had no token, after up to {} s, so it is only of the quickest. Lower \
             --concurrency, or raise the server's limit on running requests.",
            counted(waiting, "stream"),
            figure(longest_s)
        )),
        moves_median,
    })
}

impl Reasons<'_> {
    fn of_doubt(&self, touches: impl Fn(Touches) -> bool) -> Option<Withheld> {
        let doubt = self.doubts.iter().find(|doubt| touches(doubt.touches))?;
        let check = doubt.check.name();
        Some(Withheld {
            check: Some(check.into()),
            ..Withheld::because(format!("{check}: {}", doubt.reason))
        })
    }

    /// A rare time comes with the load's rare moments, however many requests the window holds.
    fn needed_window_s(&self, statistic: Statistic) -> Option<f64> {
        let lifetimes = lifetimes_for(&self.evidence.plan, statistic.quantile()?);
        let needed_s = lifetimes * self.settling.as_ref()?.lifetime_s;
        (self.evidence.length_s() < needed_s).then_some(needed_s)
    }

    /// The requests that never got so far would have been the slowest.
    fn of_the_rest(
        &self,
        times: &Summary,
        metric: Metric,
        statistic: Statistic,
    ) -> Option<Withheld> {
        let evidence = self.evidence;
        let timed_out = evidence.failures(Cause::FirstTokenTimeout);
        let (rest, fate, cure) = match metric {
            Metric::FirstAnswer if evidence.only_thought() > timed_out => (
                evidence.only_thought(),
                "thought until the end",
                "Raise --max-tokens",
            ),
            _ if Touches::Waits.time(metric) => (timed_out, "timed out", "Raise --timeout"),
            _ => return None,
        };
        let beyond = 1.0 - statistic.quantile().unwrap_or(0.5);
        (share(rest, rest + times.count) > MAX_SHARE_OF_THE_TAIL * beyond).then(|| Withheld {
            lacks_misses: true,
            ..Withheld::because(format!(
                "{} {fate}, so it is only of the quickest. {cure}.",
                counted(rest, "request")
            ))
        })
    }

    fn of_statistic(
        &self,
        times: &Summary,
        metric: Metric,
        statistic: Statistic,
    ) -> Option<Withheld> {
        let of_waits = self.left_waiting.as_ref().filter(|left| {
            Touches::Waits.time(metric) && (left.moves_median || statistic != Statistic::P50)
        });
        let of_waits = of_waits.map(|left| left.reason.clone());
        // The extremes speak only of the samples that there were, unless longer waits are known of.
        if !Statistic::ESTIMATES.contains(&statistic) {
            let is_mistimed = |touches: Touches| {
                matches!(touches, Touches::Arrivals | Touches::Tpot) && touches.time(metric)
            };
            return of_waits
                .filter(|_| statistic == Statistic::Max)
                .or_else(|| self.of_doubt(is_mistimed));
        }
        let mut least = statistic.least_samples();
        if self.evidence.plan.is_random() && self.evidence.plan.is_drawn() {
            least = least.max(LEAST_VARIED_SAMPLES);
        }
        let too_few = || {
            (times.count < least)
                .then(|| Withheld::because(format!("it takes {least} samples. {}", self.cure)))
        };
        let needs_window_s = self.needed_window_s(statistic);
        let reason = self
            .of_doubt(|touches| touches.time(metric))
            .or(of_waits)
            .or_else(too_few)
            .or_else(|| needs_window_s.map(short_window).map(Withheld::because))
            .or_else(|| self.of_the_rest(times, metric, statistic))?;
        Some(Withheld {
            needs_window_s,
            ..reason
        })
    }
}

/// The medians of the agents, the replicas and the workers go with the cell's. So do the timeline's times, if
/// the chunks' own were in doubt.
fn withhold_of_parts(cell: &mut Cell) {
    let [has_ttft, has_tpot] = [Metric::Ttft, Metric::Tpot]
        .map(|metric| cell.withheld_time(metric, Statistic::P50).is_none());
    for part in cell.agents.iter_mut().chain(&mut cell.replicas) {
        part.ttft_p50_ms = part.ttft_p50_ms.filter(|_| has_ttft);
        part.tpot_p50_ms = part.tpot_p50_ms.filter(|_| has_tpot);
    }
    for worker in cell
        .cluster
        .iter_mut()
        .flat_map(|cluster| &mut cluster.workers)
    {
        worker.ttft_p50_ms = worker.ttft_p50_ms.filter(|_| has_ttft);
        worker.tpot_p50_ms = worker.tpot_p50_ms.filter(|_| has_tpot);
    }
    let [ttft, tpot] = [Metric::Ttft, Metric::Tpot]
        .map(|metric| cell.withheld_time(metric, Statistic::Min).is_some());
    for period in cell
        .timeline
        .iter_mut()
        .chain(cell.stages.iter_mut().map(|stage| &mut stage.period))
    {
        for (times, is_mistimed) in [(&mut period.ttft_ms, ttft), (&mut period.tpot_ms, tpot)] {
            if is_mistimed {
                (times.p50, times.p99) = (None, None);
            }
        }
    }
}

fn withhold_numbers(cell: &mut Cell, reasons: &Reasons) {
    let [of_ttft, of_tpot] = [Metric::Ttft, Metric::Tpot]
        .map(|metric| cell.withheld_time(metric, Statistic::P50).cloned());
    let of_rates = reasons.of_doubt(|touches| touches == Touches::Everything);
    let of_length = reasons
        .of_doubt(|touches| matches!(touches, Touches::Everything | Touches::Ends))
        .filter(|_| reasons.evidence.is_varied());
    let of_cache = reasons.of_doubt(|touches| touches == Touches::CachedShare);

    if cell.requests_per_s.is_none() && cell.output_tokens_per_s.is_some() {
        let reason = format!(
            "no reply ended, so their length isn't known. {}",
            reasons.cure
        );
        cell.withheld
            .push(Withheld::because(reason).of(Figure::RequestRate.spec().path, None));
    }
    for (figure, number, reason) in [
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
            &of_length,
        ),
        (Figure::CachedShare, &mut cell.cached_share, &of_cache),
        (Figure::Goodput, &mut cell.goodput_requests_per_s, &of_rates),
        (
            Figure::GoodputTokens,
            &mut cell.goodput_tokens_per_s,
            &of_rates,
        ),
    ] {
        if let Some(reason) = reason
            && number.is_some()
        {
            cell.withheld
                .push(reason.of(figure.spec().path, number.take()));
        }
    }
    if let Some(reason) = of_rates {
        let joules = cell
            .gpu
            .as_mut()
            .and_then(|gpu| gpu.joules_per_output_token.take());
        cell.withheld
            .extend(joules.map(|_| reason.of(Figure::EnergyPerToken.spec().path, joules)));
    }
}
