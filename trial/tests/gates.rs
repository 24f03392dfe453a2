use std::time::Duration;

use tokenswarm_common::result::CacheMode::{Cold, Warm};
use tokenswarm_common::result::Run;
use tokenswarm_common::traffic::Gaps;
use tokenswarm_coordinator::{Axis, Length};
use tokenswarm_decide::compare::{Direction, Outcome, compare};

use super::{matrix, run, timed, usual};
use crate::deployment::{Deployment, Engine};
use crate::gates;
use crate::load::{Kind, TrialLoad};

fn gate(base: &Run, new: &Run) -> Outcome {
    gates::gate(base, new, "throughput:-5%")
}

/// Of twelve pairs of runs on one server.
fn failing(deployment: &Deployment, load: &TrialLoad) -> usize {
    let outcome = |pair: u64| {
        gate(
            &run(deployment, load, 2 * pair),
            &run(deployment, load, 2 * pair + 1),
        )
    };
    (0..12)
        .map(outcome)
        .filter(|outcome| *outcome == Outcome::Fail)
        .count()
}

#[test]
fn one_speculating_stream_does_not_fail_against_itself() {
    let deployment = Deployment::of(Engine {
        speculate: 3,
        acceptance: 0.7,
        ..Engine::USUAL
    });
    assert!(failing(&deployment, &timed(matrix(Warm, 1024, 4096, 1), 10)) <= 1);
}

#[test]
fn slow_prefill_rows_of_a_noisy_server_do_not_fail_against_themselves() {
    let deployment = Deployment::of(Engine {
        prefill_ms_per_token: 4.0,
        step_noise: 0.1,
        ..Engine::USUAL
    });
    assert!(
        failing(
            &deployment,
            &TrialLoad::of(Kind::Prefill(vec![512, 1024, 2048]))
        ) <= 1
    );
}

#[test]
fn waves_are_no_noise_that_would_hide_a_regression() {
    let load = TrialLoad {
        length: Length::Requests(96),
        ..TrialLoad::of(matrix(Cold, 4096, 100, 32))
    };
    let slower = run(&usual().slowed(1.3), &load, 2);
    assert_eq!(gate(&run(&usual(), &load, 1), &slower), Outcome::Fail);
}

#[test]
fn a_mix_with_the_same_seed_shows_a_regression_that_its_interval_holds() {
    let load = timed(Kind::Streams("chat".into(), 1), 60);
    let base = run(&usual(), &load, 1);
    let slower = run(&usual().slowed(1.15), &load, 2);
    assert_eq!(gate(&base, &slower), Outcome::Fail);
}

#[test]
fn windows_over_other_requests_of_one_seed_are_no_regression() {
    let after = |warmup_s| {
        let kind = Kind::Rate(r#"{"prompt":256,"output":20}"#.into(), 3.0, Gaps::POISSON);
        let length = Length::Timed {
            duration: Some(Duration::from_secs(10)),
            warmup: Some(Duration::from_secs(warmup_s)),
        };
        run(
            &usual(),
            &TrialLoad {
                length,
                ..TrialLoad::of(kind)
            },
            1,
        )
    };
    let runs = [2, 12, 22, 32, 42].map(after);
    for base in &runs {
        assert!(runs.iter().all(|new| gate(base, new) != Outcome::Fail));
    }
}

#[test]
#[ignore = "slow"]
fn two_searches_of_one_server_show_no_change() {
    let deployment = Deployment::of(Engine {
        running_limit: 4,
        ..Engine::USUAL
    });
    let kind = Kind::Search(r#"{"prompt":64,"output":16}"#.into(), Axis::Rate);
    let load = TrialLoad {
        slo: Some("ttft.p95<500ms".into()),
        ..timed(kind, 30)
    };
    let searches = [1, 2, 3].map(|seed| {
        run(
            &deployment,
            &TrialLoad {
                seed,
                ..load.clone()
            },
            seed,
        )
    });
    for other in &searches[1..] {
        let change = compare(&searches[0], other, None).unwrap().pairs[0].changes[0];
        assert_eq!(change.verdict, Direction::Inconclusive, "{change:?}");
    }
}
