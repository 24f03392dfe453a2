//! The simulation against queueing theory, and the fit against arithmetic.

use tokenswarm_common::traffic::Gaps;

use crate::outcome::{Extent, run};
use crate::server::{Server, TERMS, Term};
use crate::{Evidence, Intensity, Predictor, Workload};

#[test]
fn one_request_at_a_time_waits_as_in_a_queue_with_a_fixed_service_time() {
    let mut terms = [0.0; TERMS];
    terms[Term::Prefill as usize] = 0.1;
    let server = Server {
        terms,
        budget: 8192.0,
        prefills_first: false,
        kv_tokens: f64::INFINITY,
        running: 1.0,
    };
    // By Pollaczek and Khinchine, at half the capacity the mean wait is half of the 100 ms of
    // service.
    let outcome = run(
        &server,
        1,
        &Workload::one_size(1000.0, 1.0),
        &Intensity::Rate(5.0, Gaps::POISSON),
        Extent::SteadyState(40_000),
    );
    assert!(
        (outcome.figures().ttft_mean.unwrap() / 150.0 - 1.0).abs() < 0.03 && !outcome.is_overloaded
    );
    assert!(
        run(
            &server,
            1,
            &Workload::one_size(1000.0, 1.0),
            &Intensity::Rate(11.0, Gaps::POISSON),
            Extent::SteadyState(4000)
        )
        .is_overloaded
    );
}

fn evidence(table: &str) -> Result<Evidence, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, table).unwrap();
    Evidence::of_table(&tokenswarm_files::read_sheet(
        file.path(),
        Evidence::COLUMNS,
    )?)
}

/// A token takes 10 ms and 0.5 ms for each stream. A prompt takes 0.05 ms a token.
fn predictor() -> Predictor {
    let table = "input_tokens;output_tokens;concurrency;ttft_ms_p50;tpot_ms_p50\n100;1000;1;15;10,5\n2000;1000;1;110;10,5\n100;1000;8;;14\n\n100;1000;32;;26\n";
    Predictor::fit(evidence(table).unwrap()).unwrap()
}

#[test]
fn a_load_between_the_rows_is_predicted_and_one_beyond_them_refused() {
    let predictor = predictor();
    let tpot = predictor
        .predict(&Workload::one_size(100.0, 1000.0), &Intensity::Streams(16))
        .tpot_ms_p50
        .unwrap();
    assert!(
        (tpot.value / 18.0 - 1.0).abs() < 0.04 && tpot.low < 18.0 && tpot.high > 18.0,
        "{tpot:?}"
    );
    for (prompt, streams, words) in [
        (100.0, 64, "requests at once"),
        (2000.0, 32, "KV cache"),
        (9000.0, 1, "prompts reach"),
    ] {
        let prediction = predictor.predict(
            &Workload::one_size(prompt, 1000.0),
            &Intensity::Streams(streams),
        );
        assert!(prediction.refused.unwrap().contains(words) && prediction.tpot_ms_p50.is_none());
    }
}

#[test]
fn a_bad_row_is_refused_with_its_line() {
    let head = "deployment,input_tokens,output_tokens,concurrency,tpot_ms_mean\na,1,1,1,1\n";
    for (row, words) in [
        ("b,1,1,1,1", "line 3: it is of another"),
        ("a,1,1,1,NaN", "line 3: tpot_ms_mean is"),
        ("a,1,1,,1", "line 3: give it either"),
    ] {
        assert!(
            evidence(&format!("{head}{row}"))
                .unwrap_err()
                .contains(words),
            "{row}"
        );
    }
}
