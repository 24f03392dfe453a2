//! One figure in two results, with the noise of both.

use serde::Serialize;
use tokenswarm_common::result::{Cell, Phase, Range, Summary};
use tokenswarm_common::statistics::{interval, mean};

/// Two runs of one server differ by more than either shows within itself, so no figure is taken as more exact than this.
const LEAST_NOISE: f64 = 0.01;
/// For a figure that has no interval.
const ASSUMED_NOISE: f64 = 0.05;
const SCANT_NOISE: f64 = 0.25;
/// A search's answer is known to its last step.
const SEARCH_NOISE: f64 = 0.035;
/// An interval that holds no change and is no wider than this on either side means "same".
const SAME: f64 = 0.05;

const TIMES: [&str; 5] = ["ttft", "first_answer", "tpot", "chunk_gap", "latency"];
const SPEEDS: [&str; 3] = ["throughput", "request_speed", "goodput"];

/// A figure by its name in `--fail-on`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Measure(String);

impl Measure {
    pub(super) fn usual() -> Vec<Self> {
        ["throughput", "goodput", "ttft.p50", "ttft.p99", "tpot.p50"]
            .map(|name| Self(name.into()))
            .into()
    }

    pub(super) fn parse(name: &str) -> Result<Self, String> {
        let name = if TIMES.contains(&name) {
            format!("{name}.p50")
        } else {
            name.into()
        };
        let is_time = name.split_once('.').is_some_and(|(time, statistic)| {
            TIMES.contains(&time) && ["mean", "p50", "p90", "p95", "p99"].contains(&statistic)
        });
        let known = || {
            format!(
                "name {}, or one of {} with .mean, .p50, .p90, .p95 or .p99",
                SPEEDS.join(", "),
                TIMES.join(", ")
            )
        };
        (is_time || SPEEDS.contains(&name.as_str()))
            .then_some(Self(name))
            .ok_or_else(known)
    }

    pub(super) fn name(&self) -> &str {
        &self.0
    }

    pub(super) fn is_time(&self) -> bool {
        self.0.contains('.')
    }

    /// The figure, and half the width of its interval.
    fn of(&self, cell: &Cell) -> Option<(f64, f64)> {
        let relative = |value: f64, range: Option<&Range>| {
            Some(range.map(|range| (range.high - value).max(value - range.low))? / value)
        };
        let of_speed = cell
            .output_tokens_per_s
            .and_then(|speed| relative(speed, cell.output_tokens_per_s_ci95.as_ref()));
        // A closed loop's times swing with its speed. An open loop's speed swings with its arrivals.
        let shared = of_speed.filter(|_| !cell.phase.is_open());
        // A percentile that its sample can't carry is only the largest of a few, and the next run's may be far off.
        let scant = |times: Option<&Summary>, name: &str| {
            // Streams meet each other by chance, so a handful of requests carries no median either. A prefill is alone.
            let is_handful = |times: &Summary| {
                times.count < 5 && cell.phase != Phase::Prefill && self.0.starts_with("ttft")
            };
            let times = times.filter(|times| !times.carries(name) || is_handful(times))?;
            let of_median = relative(times.p50, times.ci95.get("p50"));
            let beyond_median = times
                .get(name)
                .filter(|_| times.p50 > 0.0)
                .map(|value| 1.0 - times.p50 / value);
            of_median
                .into_iter()
                .chain(beyond_median)
                .chain([SCANT_NOISE])
                .reduce(f64::max)
        };
        let time = |times: Option<&Summary>, name: &str| {
            times?.get(name).map(|value| {
                (
                    value,
                    relative(value, times.and_then(|times| times.ci95.get(name)))
                        .into_iter()
                        .chain(shared)
                        .chain(scant(times, name))
                        .reduce(f64::max),
                )
            })
        };
        let (value, noise) = match self.0.split_once('.').unwrap_or((&self.0, "")) {
            ("throughput", _) if cell.phase == Phase::Prefill => (
                cell.prompt_tokens_per_s?,
                time(cell.ttft_ms.as_ref(), "p50")?.1,
            ),
            ("throughput", _) => (cell.output_tokens_per_s?, of_speed),
            ("goodput", _) => {
                // Which requests meet the SLO is chance too, and a share near a half swings the most.
                let (count, share) = (
                    cell.requests
                        .as_ref()
                        .map_or(0, |requests| requests.started),
                    cell.slo_attainment,
                );
                let chance = share
                    .filter(|share| *share > 0.0 && count > 0)
                    .map(|share| 1.96 * ((1.0 - share) / (share * count as f64)).sqrt());
                (
                    cell.goodput_requests_per_s?,
                    Some(
                        of_speed
                            .unwrap_or(ASSUMED_NOISE)
                            .hypot(chance.unwrap_or(0.0)),
                    ),
                )
            }
            ("request_speed", _) => (
                cell.request_tokens_per_s?,
                time(cell.tpot_ms.as_ref(), "p50").and_then(|tpot| tpot.1),
            ),
            ("ttft", name) => time(cell.users_ttft(), name)?,
            ("latency", name) => time(cell.users_latency(), name)?,
            ("first_answer", name) => time(cell.first_answer_ms.as_ref(), name)?,
            ("tpot", name) => time(cell.tpot_ms.as_ref(), name)?,
            (_, name) => time(cell.chunk_gap_ms.as_ref(), name)?,
        };
        // A millisecond comes and goes with the hosts' scheduling.
        let least = if self.is_time() && !self.0.starts_with("tpot") {
            1.0
        } else {
            0.0
        };
        Some((
            value,
            (value * noise.unwrap_or(ASSUMED_NOISE).max(LEAST_NOISE)).max(least),
        ))
    }

    pub(super) fn is_in(&self, cells: &[&Cell]) -> bool {
        self.over(cells).is_some()
    }

    /// All that any repeat's interval holds.
    fn reach(&self, cells: &[&Cell]) -> Range {
        let each = cells.iter().filter_map(|cell| self.of(cell));
        each.fold(
            Range {
                low: f64::MAX,
                high: 0.0,
            },
            |range, (value, noise)| Range {
                low: range.low.min(value - noise),
                high: range.high.max(value + noise),
            },
        )
    }

    /// The mean over repeats. From three on, their own spread tells the noise.
    fn over(&self, cells: &[&Cell]) -> Option<(f64, f64)> {
        let (values, noises): (Vec<f64>, Vec<f64>) =
            cells.iter().filter_map(|cell| self.of(cell)).unzip();
        let (value, within) = (
            mean(values.iter().copied())?,
            mean(noises)? / (values.len() as f64).sqrt(),
        );
        let between = match values[..] {
            [one, other] => (one - other).abs(),
            _ => interval(value, &values).map_or(0.0, |range| range.high - value),
        };
        Some((value, within.max(between)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    Better,
    Worse,
    Same,
    Inconclusive,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Change {
    pub(super) metric: String,
    pub(super) base: f64,
    pub(super) new: f64,
    /// As a share of the base.
    pub(super) change: f64,
    pub(super) change_ci95: Range,
    pub(super) verdict: Verdict,
}

impl Change {
    /// Of two searches, only the loads that they found are compared, as "throughput".
    pub(super) fn of(measure: &Measure, sides: [&[&Cell]; 2], is_search: bool) -> Option<Self> {
        let [base, new] = sides.map(|cells| match is_search {
            true => (measure.0 == "throughput")
                .then(|| (cells[0].load(), cells[0].load() * SEARCH_NOISE)),
            false => measure.over(cells),
        });
        let ((base, base_noise), (new, new_noise)) = (base.filter(|base| base.0 > 0.0)?, new?);
        // The interval is one of the ratio, so it is the same whichever result is the base.
        let (ratio, half) = (
            new / base,
            (base_noise / base)
                .hypot(if new > 0.0 { new_noise / new } else { 0.0 })
                .min(20.0),
        );
        let change = ratio - 1.0;
        // One wild repeat widens the interval, but can't undo a change that every repeat shows.
        let [before, after] = sides.map(|cells| measure.reach(cells));
        let is_clear = sides.iter().all(|cells| cells.len() > 1)
            && (after.high < before.low || before.high < after.low);
        let verdict = match is_clear || ratio.ln().abs() > half {
            true if (change < 0.0) == measure.is_time() => Verdict::Better,
            true => Verdict::Worse,
            false if half <= SAME => Verdict::Same,
            false => Verdict::Inconclusive,
        };
        Some(Self {
            metric: measure.0.clone(),
            base,
            new,
            change,
            change_ci95: Range {
                low: ratio / half.exp() - 1.0,
                high: ratio * half.exp() - 1.0,
            },
            verdict,
        })
    }
}

pub(super) fn signed(share: f64) -> String {
    format!("{:+.1}%", share * 100.0)
}
