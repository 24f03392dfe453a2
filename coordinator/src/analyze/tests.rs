//! Thresholds, on injected readings. The base is 10 streams of 50 tok/s for 30 s after a warm-up of
//! 2 s.

use std::time::Duration;

use tokenswarm_common::histogram::Times;
use tokenswarm_common::metric::Metric;
use tokenswarm_common::protocol::Window;
use tokenswarm_common::result::CacheMode;
use tokenswarm_common::result::Status::{self, ClientLimited, Saturated, Suspect, Valid};
use tokenswarm_common::tally::{Counts, Health, Histogram, Reading, Second, Series};
use tokenswarm_common::traffic::Gaps;
use tokenswarm_common::units::SECOND;

use super::Evidence;
use crate::execute::{Measured, Observed, Part, Readings, Sampled};
use crate::plan::{CellPlan, End, Load, Means, Rules, Timed, Workload};
use crate::target::{ReplicaFacts, ServerFacts};

const WINDOW: Duration = Duration::from_secs(30);

fn plan() -> CellPlan {
    let rules = Rules {
        has_tenants: false,
        cuts_text: false,
        slo: None,
        is_probe: false,
        runs_on: false,
        precision: None,
        respects_eos: false,
        abandon_share: 0.0,
        takes_any_replies: false,
        is_thinking_off: false,
        timeout: None,
        gaps: Gaps::POISSON,
        max_in_flight: None,
        stages: Default::default(),
        task: tokenswarm_common::api::Task::Generate,
        has_whole_replies: false,
    };
    CellPlan {
        classes: Vec::new(),
        load: Load::Streams(10),
        workload: Workload::Fixed {
            shared_tokens: 0,
            cache: CacheMode::Warm,
        },
        end: End::After(Timed {
            duration: WINDOW,
            warmup: None,
            may_stretch: false,
        }),
        context_tokens: 8192,
        max_tokens: 4096,
        prompt_tokens: 8192,
        repeat: 0,
        batch_size: None,
        confirms: false,
        rules,
        draw_seed: 0,
        prefill_s: 0.0,
        neighbours_prefill_s: None,
        neighbour: None,
        primes_its_row: false,
        text_row: 8192,
        shown: crate::plan::Shown::default(),
        means: Means::of_one_size(8192, 4096),
    }
}

fn times(millis: &[(u64, u64)]) -> Histogram {
    let mut times = Times::default();
    for (value, count) in millis {
        for _ in 0..*count {
            times.record(value * 1_000_000);
        }
    }
    times.take().unwrap()
}

struct Case {
    seconds: Vec<Second>,
    counts: Counts,
    health: Health,

    /// One for each second, and one more at the end.
    server: Vec<Reading>,
}

fn check(change: impl FnOnce(&mut Case)) -> (Status, Vec<String>) {
    let reading = |at| Reading {
        running: Some(10.0),
        waiting: Some(0.0),
        output_tokens: Some(f64::from(at) * 500.0),
        ..Reading::default()
    };
    let mut case = Case {
        seconds: vec![
            Second {
                tokens: 500,
                open_ns: 10 * SECOND,
                ..Second::default()
            };
            32
        ],
        counts: Counts {
            unfinished: 10,
            all_cut: 10,
            chunks: 15_000,
            ..Counts::default()
        },
        health: Health {
            lag: Some(times(&[(1, 6000)])),
            watched_ns: 30 * SECOND,
            run_queue_ns: Some(0),
            ..Health::default()
        },

        server: (0..=32).map(reading).collect(),
    };
    change(&mut case);
    let histograms = [(Metric::ChunkGap, 20, 100), (Metric::Ttft, 50, 10)]
        .map(|(metric, millis, count)| (metric.code(), times(&[(millis, count)])))
        .into();
    let series = Series {
        seconds: (0..).zip(case.seconds).collect(),
        counts: Some(case.counts),
        histograms,
        shortest_ttft_ns: Some(50_000_000),
        ..Series::default()
    };
    let part = Part {
        name: "gpu-02".into(),
        series: [(0, series)].into(),
        health: case.health,
        ..Part::default()
    };
    let measured = Measured {
        parts: vec![part],
        window: Some(Window::timed(2, WINDOW)),
        ..Measured::default()
    };
    let after = case.server.last().cloned();
    let readings = Readings {
        before: case.server.first().cloned(),
        busy_before: 0.0,
        during: (0..32)
            .zip(case.server)
            .map(|(at, value)| Sampled {
                at_s: at.into(),
                value,
            })
            .collect(),
        at_end: after.clone().map(|value| Sampled { at_s: 0.01, value }),
        after,
    };
    let server = ServerFacts {
        replicas: vec![ReplicaFacts::default()],
        ..ServerFacts::default()
    };
    let observed = Observed {
        measured,
        readings,
        ..Observed::default()
    };
    let cell = super::cell(&Evidence::new(plan(), server, observed, false));
    (
        cell.status,
        cell.faults()
            .map(|check| format!("{}: {}", check.name, check.detail))
            .collect(),
    )
}

#[track_caller]
fn expect(status: Status, words: &str, change: impl FnOnce(&mut Case)) {
    let (found, faults) = check(change);
    assert!(
        found == status && faults.concat().contains(words),
        "{found:?}: {faults:?}"
    );
}

fn late(case: &mut Case, reads: u64, chunks: u64, spells: u64) {
    case.counts.late_reads = reads;
    case.counts.late_chunks = chunks;
    case.health.late_spells = spells;
}

#[test]
fn one_spike_fails_nothing() {
    expect(Valid, "", |_| {});
    expect(Valid, "", |case| {
        late(case, 10, 250, 1);
        case.health.lag = Some(times(&[(1, 5900), (500, 1)]));
    });
    expect(Valid, "", |case| case.server[9].waiting = Some(5.0));
    expect(Valid, "", |case| case.server[9].running = Some(1.0));
    expect(Valid, "", |case| {
        case.seconds[3].tokens = 0;
        case.seconds[3].stalled_ns = 10 * SECOND;
        case.seconds[4].tokens = 1000;
    });
}

#[test]
fn an_agent_that_falls_behind_is_named() {
    expect(
        ClientLimited,
        "agent gpu-02 read 31% of chunks late",
        |case| late(case, 2000, 4650, 900),
    );
    expect(ClientLimited, "read 2.7% of chunks late", |case| {
        late(case, 200, 400, 20)
    });
    expect(Valid, "", |case| late(case, 100, 200, 20));
    expect(ClientLimited, "later than a gap", |case| {
        case.health.lag = Some(times(&[(1, 500), (25, 100)]))
    });
    expect(Valid, "", |case| {
        case.health.lag = Some(times(&[(1, 500), (15, 100)]))
    });
    expect(ClientLimited, "idle between requests", |case| {
        case.counts.turnaround_ns = 30 * SECOND
    });
}

#[test]
fn lag_without_kernel_stamps_counts_sooner() {
    expect(ClientLimited, "no kernel stamps", |case| {
        case.counts.unstamped_chunks = 15_000;
        case.health.lag = Some(times(&[(5, 600)]));
    });
    expect(Valid, "", |case| case.counts.unstamped_chunks = 15_000);
}

#[test]
fn a_starved_agent_is_client_limited_once_that_delays_reads() {
    let throttle = |case: &mut Case| {
        case.health.cgroup_periods = Some(300);
        case.health.cgroup_throttled_periods = Some(200);
    };
    expect(Valid, "", throttle);
    expect(ClientLimited, "throttled in 67%", |case| {
        throttle(case);
        late(case, 50, 100, 10);
    });
    expect(ClientLimited, "waiting for a core 60%", |case| {
        case.health.run_queue_ns = Some(18 * SECOND);
        late(case, 50, 100, 10);
    });
}

#[test]
fn a_stall_that_prefill_explains_is_no_fault() {
    let stall = |case: &mut Case, waiting_ns| {
        case.seconds[10..14]
            .iter_mut()
            .for_each(|second| (second.stalled_ns, second.waiting_ns) = (9 * SECOND, waiting_ns))
    };
    let beside_a_prompt = |case: &mut Case, tokens| {
        stall(case, SECOND);
        case.seconds[9].sent_prompt_tokens = tokens;
        case.seconds[14].answered_prompt_tokens = tokens;
    };
    expect(Valid, "", |case| beside_a_prompt(case, 8192));
    // Even a CPU doesn't take 4 s for it.
    expect(Suspect, "stalls: streams were stalled for 12%", |case| {
        beside_a_prompt(case, 16)
    });
    expect(Suspect, "stalls: streams were stalled for 12%", |case| {
        stall(case, 0)
    });
}

#[test]
fn the_servers_count_may_differ_by_two_percent() {
    let scale = |case: &mut Case, factor: f64| {
        case.server.iter_mut().for_each(|reading| {
            reading.output_tokens = reading.output_tokens.map(|tokens| tokens * factor)
        })
    };
    expect(Valid, "", |case| scale(case, 1.015));
    expect(Suspect, "31% are missing", |case| scale(case, 1.0 / 0.69));
    expect(Suspect, "only some of the workers", |case| {
        scale(case, 0.97)
    });
    expect(Valid, "", |case| {
        case.server.iter_mut().for_each(|reading| {
            reading.output_tokens = Some(7.0);
            reading.output_counted_at_end = true;
        })
    });
}

#[test]
fn counters_that_fall_are_not_used() {
    expect(Valid, "", |case| {
        case.server
            .iter_mut()
            .step_by(2)
            .for_each(|reading| (reading.output_tokens, reading.running) = (Some(0.0), Some(0.0)))
    });
}

#[test]
fn a_lasting_queue_is_saturation_and_explains_no_drift() {
    let drift = |case: &mut Case| {
        case.seconds
            .iter_mut()
            .zip(0..)
            .for_each(|(second, at)| second.tokens = 810 - 20 * at);
        case.server
            .iter_mut()
            .for_each(|reading| reading.output_tokens = None);
    };
    expect(Suspect, "steadiness", drift);
    let queue = |case: &mut Case| {
        case.server
            .iter_mut()
            .for_each(|reading| (reading.running, reading.waiting) = (Some(6.0), Some(4.0)));
    };
    expect(Saturated, "4.00 requests waiting", queue);
    expect(Suspect, "steadiness", |case| {
        drift(case);
        queue(case);
    });
}

#[test]
fn a_stall_of_cached_prompts_is_not_put_down_to_prefill() {
    expect(Suspect, "stalls: streams were stalled", |case| {
        case.counts.caches_counted = 10;
        case.counts.cached_tokens = 81_920;
        case.counts.cache_base_tokens = 81_920;
        case.seconds[10..14]
            .iter_mut()
            .for_each(|second| (second.stalled_ns, second.waiting_ns) = (9 * SECOND, SECOND));
    });
}

#[test]
fn requests_that_are_never_answered_are_suspect() {
    expect(
        Suspect,
        "hangs: 2 requests had no token after 30.0 s",
        |case| (case.counts.unanswered, case.counts.unanswered_ns) = (2, 60 * SECOND),
    );
    expect(Valid, "", |case| {
        case.counts.unanswered = 2;
        case.counts.unanswered_ns = SECOND / 10;
    });
}

#[test]
fn an_estimate_that_the_text_belies_is_suspect() {
    expect(Suspect, "40.0 bytes long", |case| {
        case.counts.guessed_tokens = 1000;
        case.counts.guessed_bytes = 40_000;
    });
    expect(Valid, "", |case| {
        case.counts.guessed_tokens = 1000;
        case.counts.guessed_bytes = 5000;
    });
}

#[test]
fn replies_that_come_whole_were_buffered() {
    expect(Suspect, "replies came whole", |case| {
        case.counts.completed = 100;
        case.counts.chunks = 100;
    });
}

#[test]
fn replies_that_leave_out_their_cached_tokens_had_none() {
    expect(Valid, "cache: only 10%", |case| {
        case.counts.caches_counted = 1;
        case.counts.cached_tokens = 8192;
        case.counts.cache_base_tokens = 81_920;
    });
}
