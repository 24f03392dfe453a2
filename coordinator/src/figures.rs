//! A cell's figures, by the definitions in the manual.

use tokenswarm_common::result::{
    Activity, Cell, ClassFigures, Failure, GpuFigures, Objective, Requests, Share,
};
use tokenswarm_common::slo::{Clause, Slo};
use tokenswarm_common::statistics::{batch_means, interval, mean};
use tokenswarm_common::tally::Merge;
use tokenswarm_common::text::one_line;
use tokenswarm_common::units::{figure, seconds};
use tokenswarm_proto::v1::{Attainment, Cause, Counts, Gpu, Metric, Reading, Series};

use crate::evidence::{Evidence, times};

/// Fills in the requests and failures, which even a failed cell has.
pub(crate) fn count(cell: &mut Cell, evidence: &Evidence) {
    let all_failed = evidence.counts.all_failed;
    let failure = |cause: i32, count, sample: &str| {
        let cause = Cause::try_from(cause).unwrap_or_default().name();
        Failure {
            cause,
            count,
            sample: one_line(sample, 300),
        }
    };
    cell.requests = Some(requests(&evidence.counts));
    cell.failures = evidence
        .total
        .failures
        .iter()
        .map(|(cause, failures)| failure(*cause, failures.count, &failures.sample))
        .collect();
    if let Some(last) = evidence
        .total
        .last_failure
        .as_ref()
        .filter(|_| evidence.measured.gave_up && evidence.started() == 0)
    {
        cell.requests = Some(Requests {
            started: all_failed,
            failed: all_failed,
            ..Requests::default()
        });
        cell.failures = vec![failure(last.cause, all_failed, &last.message)];
    }
    if let Some(slo) = &evidence.intent.slo {
        cell.slo = objectives(slo, evidence);
        cell.slo_met = Some(
            cell.slo
                .iter()
                .all(|objective| objective.holds == Some(true)),
        );
        cell.slo_attainment = attainment(&evidence.counts);
        let untold = cell
            .slo
            .iter()
            .filter(|objective| objective.holds.is_none());
        cell.notes.extend(untold.map(|objective| {
            format!(
                "No request got far enough to tell {}, so the SLO doesn't count as met. Raise --duration.",
                objective.clause
            )
        }));
    }
}

fn requests(counts: &Counts) -> Requests {
    let Counts {
        completed,
        failed,
        unfinished,
        reopened,
        delayed,
        held_back,
        ..
    } = *counts;
    Requests {
        started: completed + failed + unfinished,
        completed,
        failed,
        unfinished,
        reopened,
        delayed,
        held_back,
    }
}

fn attainment(counts: &Counts) -> Option<f64> {
    ratio(counts.slo_met, counts.slo_met + counts.slo_missed)
}

fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

fn objectives(slo: &Slo, evidence: &Evidence) -> Vec<Objective> {
    let (counts, mut places) = (&evidence.counts, 0..);
    let objective = |clause: &Clause| {
        let Attainment { met, missed } = match clause.limit.and_then(|_| places.next()) {
            Some(place) => evidence
                .total
                .limits
                .get(&place)
                .copied()
                .unwrap_or_default(),
            None => {
                let given_up = if evidence.intent.is_open {
                    counts.unanswered
                } else {
                    0
                };
                Attainment {
                    met: counts.completed + counts.unfinished - counts.unanswered,
                    missed: counts.failed + counts.held_back + given_up,
                }
            }
        };
        Objective {
            clause: clause.text.clone(),
            holds: (met + missed > 0).then(|| clause.holds(met, missed)),
            requests_met: met,
            requests_missed: missed,
        }
    };
    slo.0.iter().map(objective).collect()
}

fn class(evidence: &Evidence, name: &str, series: &Series) -> ClassFigures {
    let (counts, summary) = (series.counts.unwrap_or_default(), |metric| {
        times(series, metric).summary()
    });
    ClassFigures {
        name: name.into(),
        requests: requests(&counts),
        prompt_tokens_mean: ratio(counts.prompt_tokens, counts.prompts_counted),
        output_tokens_per_s: evidence.tokens_of(series) / evidence.length_s(),
        slo_attainment: evidence.intent.slo.as_ref().and(attainment(&counts)),
        ttft_ms: summary(Metric::Ttft),
        ttft_from_schedule_ms: summary(Metric::TtftFromSchedule),
        tpot_ms: summary(Metric::Tpot),
        chunk_gap_ms: summary(Metric::ChunkGap),
        latency_ms: summary(Metric::Latency),
        latency_from_schedule_ms: summary(Metric::LatencyFromSchedule),
    }
}

/// Fills in the rest.
pub(crate) fn measure(cell: &mut Cell, evidence: &Evidence) {
    let Evidence {
        intent,
        counts,
        total,
        measured,
        ..
    } = evidence;
    let summary = |metric| times(total, metric).summary();
    let (window, length) = (evidence.in_window(total), evidence.length_s());
    let tokens = evidence.tokens(&window);
    let sized = [counts, &evidence.primed]
        .into_iter()
        .find(|counts| counts.prompts_counted > 0);
    cell.measured_s = Some(length);
    cell.alignment_ms = Some(measured.alignment.as_secs_f64() * 1000.0);
    cell.prompt_tokens_mean =
        sized.map(|counts| counts.prompt_tokens as f64 / counts.prompts_counted as f64);
    cell.output_tokens = Some(tokens.round() as u64);
    cell.ttft_ms = summary(Metric::Ttft);
    cell.connect_ms = summary(Metric::Connect);
    cell.agents = measured
        .parts
        .iter()
        .map(|part| {
            share(
                evidence,
                &part.name,
                part.slots.len(),
                &Series::total(part.series.values()),
            )
        })
        .collect();
    cell.replicas = (0..)
        .zip(&intent.replicas)
        .map(|(replica, name)| {
            let streams = measured
                .parts
                .iter()
                .flat_map(|part| &part.slots)
                .filter(|slot| slot.replica == replica)
                .count();
            share(
                evidence,
                name,
                streams,
                &Series::total(
                    measured
                        .parts
                        .iter()
                        .filter_map(|part| part.series.get(&replica)),
                ),
            )
        })
        .collect();
    if intent.is_prefill {
        let prompt = cell
            .prompt_tokens_mean
            .unwrap_or(intent.prompt_tokens.into());
        cell.prompt_tokens_per_s = cell
            .ttft_ms
            .as_ref()
            .filter(|ttft| ttft.p50 > 0.0)
            .map(|ttft| prompt * 1000.0 / ttft.p50);
        return;
    }

    cell.warmup_s = evidence.is_timed().then_some(evidence.window.start);
    cell.first_answer_ms = summary(Metric::FirstAnswer);
    cell.tpot_ms = summary(Metric::Tpot);
    cell.chunk_gap_ms = summary(Metric::ChunkGap);
    cell.latency_ms = summary(Metric::Latency);
    cell.output_tokens_per_s = Some(tokens / length);
    cell.output_tokens_by_second = evidence.tokens_by_second();
    cell.output_tokens_per_s_ci95 = batch_means(&cell.output_tokens_by_second)
        .and_then(|means| interval(tokens / length, &means));
    cell.request_tokens_per_s = cell
        .tpot_ms
        .as_ref()
        .filter(|tpot| tpot.p50 > 0.0)
        .map(|tpot| 1000.0 / tpot.p50);
    cell.requests_per_s = Some(window.completed as f64 / length);
    cell.offered_requests_per_s = (intent.is_open && evidence.is_timed())
        .then(|| (evidence.started() + counts.held_back) as f64 / length);
    cell.ttft_from_schedule_ms = summary(Metric::TtftFromSchedule);
    cell.latency_from_schedule_ms = summary(Metric::LatencyFromSchedule);
    cell.send_lag_ms = summary(Metric::SendLag);
    cell.output_tokens_mean = ratio(counts.counted_output_tokens, counts.outputs_counted);
    cell.cached_share = evidence.cached_share();
    cell.classes = (0..)
        .zip(&intent.classes)
        .filter_map(|(place, name)| Some(class(evidence, name, measured.classes.get(&place)?)))
        .collect();
    // A timed closed loop's requests reach past both ends of its window, so their count would overstate the rate. So
    // would an open loop's, where a backlog was worked off after the window.
    let is_whole = intent.is_open || !evidence.is_timed();
    let completed = window.completed as f64;
    cell.goodput_requests_per_s = cell
        .slo_attainment
        .map(|share| if is_whole { completed.min(counts.slo_met as f64) } else { share * completed } / length);
    let good_share = ratio(
        counts.slo_met_tokens,
        counts.slo_met_tokens + counts.slo_missed_tokens,
    )
    .unwrap_or(0.0);
    cell.goodput_tokens_per_s = cell
        .slo_attainment
        .map(|_| if is_whole { tokens.min(counts.slo_met_tokens as f64) } else { good_share * tokens } / length);
    cell.active_requests_mean = Some((seconds(window.open_ns) / length).min(intent.streams.into()));
    cell.reasoning_share = (counts.request_tokens > 0)
        .then(|| counts.reasoning_tokens as f64 / counts.request_tokens as f64);
    let is_exact = window.uncounted_chunks == 0 || evidence.is_settled(total);
    cell.output_tokens_estimated = (!is_exact).then(|| match evidence.assumed_tokens_per_chunk() {
        Some(ratio) if counts.settled_chunks > 0 => {
            format!(
                "chunks x {} tokens, as in the usage of the replies that ended",
                figure(ratio)
            )
        }
        Some(ratio) => format!(
            "chunks x {} tokens, as in the usage of a short trial reply",
            figure(ratio)
        ),
        None => "one token a chunk, since the server reports no usage".into(),
    });

    // The span runs from the reading at the window's start to the last one inside it.
    let readings: Vec<_> = evidence
        .readings
        .during
        .iter()
        .filter(|(at, _)| (evidence.window.start.floor()..evidence.window.end).contains(at))
        .collect();
    cell.server_by_second = readings
        .windows(2)
        .filter_map(|pair| activity(evidence, pair))
        .collect();
    cell.server = activity(evidence, &readings);
    gpus(cell, evidence);
}

fn share(evidence: &Evidence, name: &str, streams: usize, series: &Series) -> Share {
    let median = |metric| times(series, metric).summary().map(|summary| summary.p50);
    Share {
        name: name.into(),
        streams: if evidence.intent.is_open {
            (seconds(evidence.in_window(series).open_ns) / evidence.length_s()).round() as u32
        } else {
            streams as u32
        },
        requests: series.counts.map_or(0, |counts| requests(&counts).started),
        output_tokens: evidence.tokens_of(series).round() as u64,
        failed_requests: series.counts.map_or(0, |counts| counts.failed),
        ttft_p50_ms: median(Metric::Ttft),
        tpot_p50_ms: median(Metric::Tpot),
    }
}

/// Counters over the span of these readings, and gauges averaged over all but the first.
fn activity(evidence: &Evidence, readings: &[&(f64, Reading)]) -> Option<Activity> {
    type Field = fn(&Reading) -> Option<f64>;
    let [(began, first), rest @ ..] = readings else {
        return None;
    };
    let (ended, last) = rest.last()?;
    let rise = |counter: Field| Some(counter(last)? - counter(first)?);
    let rate = |counter: Field| Some(rise(counter)? / (ended - began));
    let part_of =
        |part: Field, whole: Field| Some(rise(part)? / rise(whole).filter(|whole| *whole > 0.0)?);
    let gauge = |gauge: Field| mean(rest.iter().filter_map(|(_, reading)| gauge(reading)));
    Some(Activity {
        at_s: ended - evidence.window.start,
        prompt_tokens_per_s: rate(|reading| reading.prompt_tokens),
        // A counter that rises only when a request ends says nothing of any one span.
        output_tokens_per_s: rate(|reading| {
            reading
                .output_tokens
                .filter(|_| !reading.output_counted_at_end)
        }),
        running: gauge(|reading| reading.running),
        waiting: gauge(|reading| reading.waiting),
        kv_usage: gauge(|reading| reading.kv_usage),
        prefix_hit_rate: part_of(
            |reading| reading.cache_hit_tokens,
            |reading| reading.cache_query_tokens,
        ),
        preemptions: rise(|reading| reading.preemptions),
        acceptance_rate: part_of(
            |reading| reading.accepted_tokens,
            |reading| reading.draft_tokens,
        )
        .or(gauge(|reading| reading.acceptance_rate)),
        tokens_per_step: part_of(|reading| reading.accepted_tokens, |reading| reading.drafts)
            .map(|accepted| accepted + 1.0)
            .or(gauge(|reading| reading.tokens_per_step)),
    })
}

/// An exporter repeats its last reading until it takes another, so those before the first change don't count.
fn gpus(cell: &mut Cell, evidence: &Evidence) {
    let readings: Vec<&[Gpu]> = evidence
        .under_load(&evidence.measured.gpus)
        .map(|(_, gpus)| &gpus[..])
        .collect();
    let Some(first) = readings.first() else {
        return;
    };
    let change = readings.iter().position(|gpus| gpus != first);
    let total = |value: fn(&Gpu) -> Option<f64>| {
        mean(
            readings[change.unwrap_or(0)..]
                .iter()
                .filter_map(|gpus| gpus.iter().map(value).sum()),
        )
    };
    let watts = total(|gpu| gpu.watts);
    cell.gpu = Some(GpuFigures {
        gpus: first.len() as u32,
        utilization: total(|gpu| gpu.utilization).map(|sum| sum / first.len() as f64),
        memory_used_gib: total(|gpu| gpu.memory_used_mib).map(|mib| mib / 1024.0),
        watts,
        joules_per_output_token: watts
            .zip(cell.output_tokens_per_s.filter(|speed| *speed > 0.0))
            .map(|(watts, speed)| watts / speed),
        may_be_stale: change.is_none(),
    });
    cell.notes.extend(change.is_none().then(|| "The GPUs' readings never changed, so they may be from before the cell. Start dcgm-exporter with --collect-interval 1000.".into()));
}
