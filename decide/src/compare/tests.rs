//! The gate, on made-up results.

use tokenswarm_common::result::SearchOutcome::{EverythingPasses, Found};
use tokenswarm_common::result::{Cell, Phase, Requests, Run, Search, Status, Summary};
use tokenswarm_stats::{Estimate, mean, ratio_margin};

use super::Outcome::{self, Fail, Pass, Undecided};
use super::{Doubt, Finding, Refusal, Rules, compare, understatement};
use crate::verdict::Verdict::{Missed, Sound, Untrusted};

/// 30 seconds around `speed`, with noise of 2% of which each second keeps `memory` from the one
/// before.
fn measured(speed: f64, memory: f64, rng: &mut fastrand::Rng) -> Run {
    let mut normal = || (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0;
    let noise = std::iter::successors(Some(normal()), |before| {
        Some(memory * before + (1.0 - memory * memory).sqrt() * normal())
    });
    let seconds: Vec<f64> = noise
        .take(30)
        .map(|noise| speed * (1.0 + 0.02 * noise))
        .collect();
    let speed = mean(seconds.iter().copied()).unwrap();
    let margin = ratio_margin(&Vec::from_iter(seconds.iter().map(|tokens| (*tokens, 1.0))));
    let output_tokens_per_s_ci95 = Some(Estimate::new(speed, margin.unwrap()).interval());
    let cell = Cell {
        context_tokens: 8192,
        status: Status::Valid,
        output_tokens_per_s: Some(speed),
        output_tokens_per_s_ci95,
        ..Cell::default()
    };
    Run {
        cells: vec![cell],
        complete: true,
        ..Run::default()
    }
}

fn findings(base: &Run, new: &Run, rules: &str) -> Vec<Finding> {
    let compared = compare(base, new, Some(&Rules::parse(rules).unwrap()));
    compared.unwrap().gate.unwrap().findings
}

fn gate(base: &Run, new: &Run, rules: &str) -> Outcome {
    let findings = findings(base, new, rules);
    super::Gate { findings }.outcome()
}

#[test]
fn runs_of_other_numbers_of_requests_decide_nothing() {
    let mut rng = fastrand::Rng::with_seed(1);
    let [base, new] = [(1000.0, 96), (700.0, 12)].map(|(speed, requests)| {
        let mut run = measured(speed, 0.0, &mut rng);
        run.cells[0].phase = Phase::Decode;
        run.workload.requests = Some(requests);
        run
    });
    assert_eq!(gate(&base, &new, "throughput:-5%"), Undecided);
}

#[test]
fn under_correlated_noise_the_gate_spares_the_unchanged_and_catches_a_tenth() {
    let mut rng = fastrand::Rng::with_seed(7);
    for memory in [0.0, 0.8, 0.95] {
        let mut count = |speed, outcome| {
            let mut gated = || {
                gate(
                    &measured(1000.0, memory, &mut rng),
                    &measured(speed, memory, &mut rng),
                    "throughput:-5%",
                )
            };
            (0..1000).filter(|_| gated() == outcome).count()
        };
        let counts = [count(1000.0, Fail), count(900.0, Pass), count(900.0, Fail)];
        assert!(
            counts[0] < 20 && counts[1] < 10 && counts[2] > 900,
            "{memory}: {counts:?}"
        );
    }
}

#[test]
fn nothing_passes_in_silence() {
    let mut base = measured(1000.0, 0.0, &mut fastrand::Rng::with_seed(1));
    base.cells.push(Cell {
        context_tokens: 512,
        ..base.cells[0].clone()
    });
    let with = |status| Run {
        cells: vec![
            base.cells[0].clone(),
            Cell {
                status,
                ..base.cells[1].clone()
            },
        ],
        ..base.clone()
    };
    let found = [Status::OverCapacity, Status::Suspect]
        .map(|status| findings(&base, &with(status), "throughput:-5%"));
    assert!(
        matches!(
            found.each_ref().map(Vec::as_slice),
            [[Finding::MissingCell(1)], [Finding::Untrusted(1)]]
        ),
        "{found:?}"
    );
    let idle = Rules::parse("latency.p99:+5%").unwrap();
    assert!(matches!(
        compare(&base, &base, Some(&idle)),
        Err(Refusal::IdleRule(_))
    ));
    for rules in [
        "",
        "throughput",
        "throughput:+5%",
        "ttft.p99:-5%",
        "ttft.p42:5%",
        "speed:-5%",
        "throughput:-5",
    ] {
        assert!(Rules::parse(rules).is_err(), "{rules}");
    }
}

#[test]
fn a_lost_figure_and_a_regression_in_every_repeat_fail() {
    let one = measured(500.0, 0.0, &mut fastrand::Rng::with_seed(1))
        .cells
        .remove(0);
    let of = |cells: &[Cell]| Run {
        cells: cells.into(),
        complete: true,
        ..Run::default()
    };
    let speeds = |speeds: [f64; 3]| {
        of(&speeds.map(|speed| Cell {
            output_tokens_per_s: Some(speed),
            output_tokens_per_s_ci95: None,
            ..one.clone()
        }))
    };
    assert_eq!(
        gate(
            &speeds([500.0; 3]),
            &speeds([400.0, 400.0, 100.0]),
            "throughput:-5%"
        ),
        Fail
    );

    let ttft = |p99: Option<f64>| {
        of(&[Cell {
            ttft_ms: p99.map(|p99| Summary {
                p99: Some(p99),
                ..Summary::default()
            }),
            ..one.clone()
        }])
    };
    let missed = [Some(105.0), Some(300.0), None]
        .map(|p99| gate(&ttft(Some(100.0)), &ttft(p99), "ttft.p99:+10%"));
    assert_eq!(missed, [Undecided, Fail, Fail]);
}

#[test]
fn the_ttft_of_one_request_shows_only_a_large_change() {
    let with = |p50| {
        let mut run = measured(500.0, 0.0, &mut fastrand::Rng::with_seed(1));
        run.cells[0].rough_intervals = true;
        run.cells[0].ttft_ms = Some(Summary {
            count: 1,
            p50: Some(p50),
            ..Summary::default()
        });
        run
    };
    assert_eq!(
        [120.0, 300.0].map(|p50| gate(&with(100.0), &with(p50), "ttft:+10%")),
        [Undecided, Fail]
    );
}

#[test]
fn a_search_that_met_its_upper_end_is_compared_only_with_one_that_gave_way_below() {
    let search = |outcome, rate: f64| {
        let cell = |rate| Cell {
            phase: Phase::Rate,
            rate_per_s: Some(rate),
            status: Status::Valid,
            ..Cell::default()
        };
        let failing_cell = (outcome == Found).then_some(1);
        let search = Some(Search {
            outcome,
            confirming_cell: Some(0),
            failing_cell,
            ..Search::default()
        });
        Run {
            cells: vec![cell(rate), cell(rate * 1.05)],
            search,
            complete: true,
            ..Run::default()
        }
    };
    let capped = search(EverythingPasses, 8.0);
    let small = search(Found, 2.0);
    let large = search(Found, 20.0);
    let found = [
        (&capped, &small),
        (&small, &capped),
        (&large, &capped),
        (&capped, &capped),
    ]
    .map(|(base, new)| {
        super::Gate {
            findings: findings(base, new, "throughput:-5%"),
        }
        .verdict()
    });
    assert_eq!(found, [Missed, Sound, Untrusted, Untrusted]);
    assert_eq!(
        understatement(&capped, &small).map(|bound| bound.load),
        Some(8.0)
    );
}

#[test]
fn goodput_allows_for_the_chance_in_which_requests_meet_the_slo() {
    let with = |met: f64, started| {
        let mut run = measured(500.0, 0.0, &mut fastrand::Rng::with_seed(1));
        run.cells[0].slo_attainment = Some(met);
        run.cells[0].goodput_requests_per_s = Some(met * 10.0);
        run.cells[0].requests = Some(Requests {
            started,
            ..Requests::default()
        });
        run
    };
    // 50 against 42 of 100 is 1.1 standard errors, and of 10,000 it is 11.
    let passed =
        [100, 10_000].map(|count| gate(&with(0.5, count), &with(0.42, count), "goodput:-5%"));
    assert_eq!(passed, [Undecided, Fail]);
}

#[test]
fn an_interval_is_the_same_whichever_result_is_the_base() {
    let [slow, fast] =
        [100.0, 300.0].map(|speed| measured(speed, 0.9, &mut fastrand::Rng::with_seed(3)));
    let [up, down] = [(&slow, &fast), (&fast, &slow)].map(|(base, new)| {
        compare(base, new, None)
            .unwrap()
            .pairs
            .remove(0)
            .changes
            .remove(0)
            .change_ci95
    });
    assert!(
        ((1.0 + up.low) * (1.0 + down.high) - 1.0).abs() < 1e-9,
        "{up:?}, {down:?}"
    );
}

#[test]
fn warm_cells_whose_contexts_grew_apart_are_undecided_and_not_a_regression() {
    let stored = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tests/stored/format-1-matrix.json"
    );
    let base = Run::from_json(&std::fs::read_to_string(stored).unwrap()).unwrap();
    let mut longer = base.clone();
    longer.workload.duration_s = Some(30.0);
    for cell in &mut longer.cells {
        // At 1K x 48, replies of 1,024 tokens end within 30 s, but not within 5.
        if cell.context_tokens == 1024 && cell.concurrency == Some(48) {
            cell.measured_s = Some(30.0);
            cell.output_tokens_per_s = Some(2500.0);
        }
    }
    let mut found = findings(&base, &longer, "throughput:-5%");
    found.retain(|finding| !matches!(finding, Finding::Unproven(..)));
    let [Finding::Undecided(pair, doubt)] = found[..] else {
        panic!("{found:?}")
    };
    let pairs = compare(&base, &longer, None).unwrap().pairs;
    assert!(matches!(
        pairs[pair].undecided[doubt].1,
        Doubt::UnlikeWindows { .. }
    ));
}
