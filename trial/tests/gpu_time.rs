//! The usual matrix on the simulator's defaults, which are those of a published one.

use tokenswarm_common::result::{CacheMode, Phase, Status};
use tokenswarm_coordinator::{Experiment, Matrix};

use super::matrix;
use crate::deployment::{Deployment, Engine};
use crate::load::TrialLoad;
use crate::product::{Measured, measure_as};

const REFERENCE: Engine = Engine {
    step_ms: 7.0,
    step_ms_per_stream: 0.0,
    step_ms_per_k: 0.1,
    prefill_ms_per_token: 0.026,
    prefill_ms_per_token_squared: 7.56e-7,
    step_noise: 0.01,
    max_context: 262_144,
    kv_capacity: 505_872,
    ..Engine::USUAL
};

/// Without a precision, each prefill row and each stream is prefilled by itself.
fn usual_matrix(engine: Engine, precision: Option<f64>) -> Measured {
    fastrand::seed(1);
    let deployment = Deployment::of(engine);
    let load = TrialLoad {
        precision,
        ..TrialLoad::of(matrix(CacheMode::Warm, 8192, 4096, 1))
    };
    let mut settings = load.settings(deployment.service);
    settings.cells.contexts.clear();
    settings.cells.has_new_prompts = precision.is_some();
    measure_as(
        &deployment,
        &load,
        &Experiment::Matrix(Matrix::default()),
        &settings,
    )
}

#[test]
#[ignore = "slow in a debug build"]
fn one_percent_takes_half_of_the_time_and_gives_the_same_figures() {
    let [whole, quick] = [None, Some(0.01)].map(|precision| usual_matrix(REFERENCE, precision));
    println!(
        "{:.0} s for {:.0} s, estimated at {:.0} s",
        quick.took_s, whole.took_s, quick.estimate_s
    );
    for (whole, quick) in whole
        .run
        .cells
        .iter()
        .zip(&quick.run.cells)
        .filter(|(cell, _)| cell.status.has_run())
    {
        let [right, found] = [whole, quick].map(|cell| {
            cell.output_tokens_per_s
                .or(cell.prompt_tokens_per_s)
                .unwrap()
        });
        println!(
            "{}: {found:.1} for {right:.1}, in {:?} s",
            quick.label(),
            quick.measured_s
        );
        assert_eq!(quick.status, Status::Valid);
        assert!((found / right - 1.0).abs() < 0.015);
        assert_eq!(
            quick.adjusted.is_some(),
            quick.phase == Phase::Decode && quick.measured_s < Some(30.0)
        );
    }
    assert!(quick.took_s <= 0.5 * whole.took_s);
}

#[test]
#[ignore = "slow in a debug build"]
fn a_server_that_speculates_runs_on_and_takes_no_longer() {
    let engine = Engine {
        speculate: 3,
        acceptance: 0.7,
        ..REFERENCE
    };
    let [whole, quick] =
        [None, Some(0.01)].map(|precision| usual_matrix(engine.clone(), precision));
    println!("{:.0} s for {:.0} s", quick.took_s, whole.took_s);
    assert!(quick.took_s <= whole.took_s);
    for (whole, quick) in whole.run.cells.iter().zip(&quick.run.cells) {
        if let Some((one, other)) = whole
            .output_tokens_per_s_ci95
            .zip(quick.output_tokens_per_s_ci95)
        {
            assert!(
                one.low <= other.high && other.low <= one.high && quick.adjusted.is_none(),
                "{}",
                quick.label()
            );
        }
    }
}
