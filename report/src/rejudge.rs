//! Judges stored cells by another SLO than they ran with, as far as their saved counts can tell.

use std::collections::BTreeMap;

use base64::Engine;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use tokenswarm_common::check::CheckId;
use tokenswarm_common::figure::Figure;
use tokenswarm_common::metric::{LimitedTime, Metric};
use tokenswarm_common::result::{Cell, Objective, Phase, Run, Statistic, Summary, Withheld};
use tokenswarm_common::slo::{Clause, Limit, Slo};

const GIVEN_UP: &str =
    "the probe was ended as soon as it missed its own SLO. Run it with this --slo.";
const APART: &str =
    "the saved counts don't show which requests met every limit. Run it with this --slo.";

/// A cell's histograms of microseconds, by their metrics' names.
type Histograms = BTreeMap<String, Histogram<u64>>;

/// How a cell's requests stand against one clause.
#[derive(Clone, Copy, Default)]
struct Counts {
    met: u64,
    missed: u64,
    /// These may have done either.
    unknown: u64,
}

/// `log_of` gives a cell's log of histograms, if it has one.
pub fn rejudge(run: &mut Run, slo: &Slo, log_of: impl Fn(&Cell) -> Option<String>) {
    let text = slo.to_string();
    if run.workload.slo.as_ref() == Some(&text) {
        return;
    }
    let was = run.workload.slo.replace(text.clone());
    run.notes.push(match was {
        Some(was) if run.is_search() => format!(
            "These cells are the probes of a search for {was}. They are judged again by {text}, \
             whose limit may lie anywhere between two of them."
        ),
        Some(was) => format!("These cells ran with {was}, and are judged again by {text}."),
        None => format!("These cells ran without an SLO, and are judged by {text}."),
    });
    if run.is_search() {
        run.cells.sort_by(|a, b| a.load().total_cmp(&b.load()));
    }
    run.search = None;
    run.workload.asked.remove("search");
    for cell in run.cells.iter_mut().chain(&mut run.partial_cells) {
        let was_cut_short = cell
            .notes
            .iter()
            .any(|note| note.starts_with(Cell::CUT_SHORT));
        let was_given_up = was_cut_short
            && cell
                .slo
                .iter()
                .any(|objective| objective.holds == Some(false));
        let earlier = forget_the_slo(cell);
        if cell.phase != Phase::Prefill && cell.status.has_run() {
            let histograms = log_of(cell).map(|log| histograms(&log)).unwrap_or_default();
            judge(cell, slo, &earlier, &histograms, was_given_up);
        }
    }
}

/// Those that can be read.
fn histograms(log: &str) -> Histograms {
    let read = |entry| {
        let LogEntry::Interval(interval) = entry else {
            return None;
        };
        let bytes = base64::engine::general_purpose::STANDARD
            .decode(interval.encoded_histogram())
            .ok()?;
        Some((
            interval.tag()?.to_string(),
            Deserializer::new().deserialize(&mut &bytes[..]).ok()?,
        ))
    };
    IntervalLogIterator::new(log.as_bytes())
        .map_while(Result::ok)
        .filter_map(read)
        .collect()
}

/// Gives its objectives.
fn forget_the_slo(cell: &mut Cell) -> Vec<Objective> {
    cell.slo_met = None;
    cell.slo_attainment = None;
    cell.slo_attainment_ci95 = None;
    cell.goodput_requests_per_s = None;
    cell.goodput_requests_per_s_ci95 = None;
    cell.goodput_tokens_per_s = None;
    cell.slo_missed_in.clear();
    for period in &mut cell.timeline {
        period.slo_attainment = None;
    }
    for class in &mut cell.classes {
        class.slo_attainment = None;
    }
    for stage in &mut cell.stages {
        stage.period.slo_attainment = None;
        stage.missed_s = Default::default();
        stage.recovery_s = None;
    }
    let of_the_slo = [Figure::Attainment, Figure::Goodput, Figure::GoodputTokens]
        .map(|figure| figure.spec().path);
    cell.withheld
        .retain(|withheld| !of_the_slo.contains(&withheld.figure.as_str()));
    let earlier = std::mem::take(&mut cell.slo);
    cell.notes.retain(|note| {
        !note.starts_with(Cell::CUT_SHORT)
            && earlier
                .iter()
                .all(|objective| !note.contains(&objective.clause))
    });
    earlier
}

/// A probe `was_given_up` if it ended as soon as it had missed its own SLO. Its times may have been
/// rising.
fn judge(
    cell: &mut Cell,
    slo: &Slo,
    earlier: &[Objective],
    histograms: &Histograms,
    was_given_up: bool,
) {
    let mut all = Vec::new();
    for clause in &slo.clauses {
        let counted_then = earlier
            .iter()
            .find(|objective| objective.clause == clause.text && objective.holds.is_some());
        let (counts, holds) = match counted_then {
            Some(objective) => (
                Counts {
                    met: objective.requests_met,
                    missed: objective.requests_missed,
                    unknown: 0,
                },
                objective.holds,
            ),
            None => {
                let counts = count(cell, clause, histograms);
                let decided = match decide(cell, clause, counts) {
                    Ok(true) if was_given_up => Err(GIVEN_UP.into()),
                    decided => decided,
                };
                let holds = decided.inspect_err(|reason| {
                    cell.notes.push(format!(
                        "{} is undecided, so the SLO doesn't count as met: {reason}",
                        clause.text
                    ));
                });
                (counts, holds.ok())
            }
        };
        cell.slo.push(Objective {
            clause: clause.text.clone(),
            holds,
            requests_met: counts.met,
            requests_missed: counts.missed,
        });
        all.push(counts);
    }
    cell.slo_met = Some(
        cell.slo
            .iter()
            .all(|objective| objective.holds == Some(true)),
    );
    add_goodput(cell, slo, &all);
}

/// Those that miss every clause.
fn lost(cell: &Cell) -> u64 {
    cell.requests.map_or(0, |requests| {
        requests.failed.saturating_add(requests.held_back)
    })
}

fn count(cell: &Cell, clause: &Clause, histograms: &Histograms) -> Counts {
    let requests = cell.requests.unwrap_or_default();
    let served = requests.started.saturating_sub(requests.failed);
    let Some(limit) = clause.limit else {
        let answered = if cell.phase.is_open() {
            cell.users_wait().map_or(0, |waits| waits.count).min(served)
        } else {
            served
        };
        return Counts {
            met: answered,
            missed: lost(cell),
            unknown: served - answered,
        };
    };
    let mut counts = of_samples(cell, limit, histograms);
    counts.missed = counts.missed.saturating_add(lost(cell));
    // A closed loop's window cuts requests off whatever their speed. An open loop waits for each,
    // so those without a time were the slow ones.
    if cell.phase.is_open() {
        let timed = if limit.time.includes_waiting() {
            cell.limited_times(limit.time)
        } else {
            cell.users_wait()
        };
        let untimed = served.saturating_sub(timed.map_or(0, |times| times.count));
        if cell.has_fault(CheckId::Backlog) && limit.time.includes_waiting() {
            counts.missed += untimed;
        } else {
            counts.unknown += untimed;
        }
    }
    counts
}

fn of_samples(cell: &Cell, limit: Limit, histograms: &Histograms) -> Counts {
    let (metric, times) = match limit.time {
        LimitedTime::Ttft if cell.ttft_from_schedule_ms.is_some() => {
            (Metric::TtftFromSchedule, cell.users_ttft())
        }
        LimitedTime::Latency if cell.latency_from_schedule_ms.is_some() => {
            (Metric::LatencyFromSchedule, cell.users_latency())
        }
        // Each request with a time between tokens has a longest gap.
        LimitedTime::ChunkGap => (Metric::LongestGap, cell.tpot_ms.as_ref()),
        time => (time.metric(), cell.limited_times(time)),
    };
    let Some(times) = times else {
        return Counts::default();
    };
    // An agent of the first release sends no longest gaps.
    if let Some(histogram) = histograms
        .get(metric.name())
        .filter(|histogram| histogram.len() >= times.count)
    {
        let met = histogram.count_between(0, limit.ns / 1000);
        return Counts {
            met,
            missed: histogram.len().saturating_sub(met),
            unknown: 0,
        };
    }
    match &cell.chunk_gap_ms {
        _ if limit.time != LimitedTime::ChunkGap => of_percentiles(times, limit.millis()),
        Some(gaps) if gaps.max <= limit.millis() => Counts {
            met: times.count,
            ..Counts::default()
        },
        _ => Counts {
            missed: 1,
            unknown: times.count.saturating_sub(1),
            met: 0,
        },
    }
}

/// What the percentiles on either side of the limit show.
fn of_percentiles(times: &Summary, limit_ms: f64) -> Counts {
    let rank = |statistic: Statistic| {
        (statistic.quantile().unwrap_or(1.0) * times.count as f64).ceil() as u64
    };
    let mut ranks: Vec<_> = Statistic::PERCENTILES
        .into_iter()
        .chain([Statistic::Max])
        .map(|statistic| (rank(statistic), times.get(statistic)))
        .collect();
    ranks.insert(0, (1, times.min));
    let met = ranks
        .iter()
        .rfind(|(_, time)| *time <= limit_ms)
        .map_or(0, |(rank, _)| *rank)
        .min(times.count);
    let first_miss = ranks
        .iter()
        .find(|(_, time)| *time > limit_ms)
        .map(|(rank, _)| *rank);
    let missed = first_miss
        .map_or(0, |rank| times.count.saturating_add(1).saturating_sub(rank))
        .min(times.count - met);
    Counts {
        met,
        missed,
        unknown: times.count - met - missed,
    }
}

/// Whether it holds, or why that can't be told.
fn decide(
    cell: &Cell,
    clause: &Clause,
    Counts {
        met,
        missed,
        unknown,
    }: Counts,
) -> Result<bool, String> {
    let all = met.saturating_add(missed).saturating_add(unknown);
    if all == 0 {
        return Err("the cell has no such times.".into());
    }
    if !clause.holds(all - missed, missed) {
        return Ok(false);
    }
    if !clause.holds(met, all - met) {
        return Err(
            "the saved counts don't show it. Keep the histograms folder beside \
             result.json, or run it with this --slo."
                .into(),
        );
    }
    let Some(limit) = clause.limit else {
        return Ok(true);
    };
    if cell.adjusted.is_some() {
        return Err(
            "--precision ended the window early, before the contexts had grown. Run it \
             with this --slo."
                .into(),
        );
    }
    let is_a_tail = clause.share > 0.5 && clause.share < 1.0;
    let nearest = Statistic::PERCENTILES
        .into_iter()
        .rfind(|statistic| is_a_tail && statistic.quantile() <= Some(clause.share + 1e-9))
        .unwrap_or(Statistic::P50);
    if is_a_tail && all < clause.requests_needed() {
        return Err(format!(
            "it takes {} requests, and the cell had {all}. Measure for longer.",
            clause.requests_needed()
        ));
    }
    if cell.told(cell.limited_times(limit.time), nearest).is_none() {
        return Err(format!(
            "the cell withholds that time's {}. Measure for longer, or at a lighter load.",
            nearest.name()
        ));
    }
    Ok(true)
}

/// Which requests met every limit is known only if at most one limit was missed by any that was
/// served.
fn add_goodput(cell: &mut Cell, slo: &Slo, all: &[Counts]) {
    let lost = lost(cell);
    let has_told_times = slo
        .limits()
        .iter()
        .all(|limit| cell.told_times(cell.limited_times(limit.time)).is_some());
    let is_known = has_told_times
        && all.iter().all(|counts| counts.unknown == 0)
        && all.iter().filter(|counts| counts.missed > lost).count() <= 1;
    let worst = all
        .iter()
        .max_by_key(|counts| counts.missed)
        .filter(|worst| is_known && worst.met.saturating_add(worst.missed) > 0);
    if let Some(Counts { met, missed, .. }) = worst.copied() {
        let (met, all) = (met as f64, met as f64 + missed as f64);
        cell.slo_attainment = Some(met / all);
        cell.goodput_requests_per_s = cell
            .requests_per_s
            .map(|rate| rate * met / (all - lost as f64).max(1.0));
        cell.goodput_tokens_per_s = cell.output_tokens_per_s.filter(|_| missed == 0);
    }
    for figure in [Figure::Attainment, Figure::Goodput, Figure::GoodputTokens] {
        if figure.spec().read(cell).is_none() {
            cell.withheld.push(Withheld {
                figure: figure.spec().path.into(),
                reason: APART.into(),
            });
        }
    }
}
