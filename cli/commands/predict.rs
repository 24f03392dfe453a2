//! `tokenswarm predict`.

use anyhow::Result;
use tokenswarm_common::result::Run;
use tokenswarm_model::{Fleet, Intensity, Routing};
use tokenswarm_report::Predictions;

use super::results::show;
use crate::args::{Predict, Reading};
use crate::exit::{DONE, wrong};
use crate::what_if::{self, Asked};

const MOST_LOADS: usize = 100;

pub(crate) fn predict(args: &Predict) -> Result<u8> {
    let has_a_load = !args.rate.is_empty() || !args.concurrency.is_empty() || args.slo.is_some();
    if !has_a_load && args.requests.trace.is_none() {
        return Err(wrong(
            "there is no load to predict. Give --rate, --concurrency, --slo or --trace.",
        ));
    }
    if args.rate.len() + args.concurrency.len() > MOST_LOADS {
        return Err(wrong(format!(
            "give at most {MOST_LOADS} rates and levels of concurrency."
        )));
    }
    if args.requests.has_sessions() && !args.rate.is_empty() {
        return Err(wrong(
            "a session begins when another ends. Give --concurrency in place of --rate.",
        ));
    }
    if args.reading.is_given()
        && args
            .requests
            .file()
            .or(args.requests.sessions.as_ref())
            .is_none()
    {
        return Err(wrong(Reading::NEEDS_A_FILE));
    }
    let runs = read(args)?;
    let measured: Vec<_> = args
        .results
        .iter()
        .zip(&runs)
        .map(|(path, run)| (path.as_path(), run.as_ref()))
        .collect();
    let predictor = what_if::fit(&measured, args.requests.kv_capacity)?;
    let asked = Asked::of(&args.requests, &args.reading, runs[0].as_ref())?;

    let mut loads: Vec<_> = args
        .rate
        .iter()
        .map(|rate| Intensity::Rate(*rate, asked.gaps))
        .collect();
    loads.extend(args.concurrency.iter().copied().map(Intensity::Streams));
    if !has_a_load {
        loads.push(asked.replay(args.speed.unwrap_or(1.0))?);
    }
    let measured = predictor.evidence.fleet();
    let usual_routing = if args.replicas.is_some() {
        Routing::RoundRobin
    } else {
        measured.routing
    };
    let fleet = Fleet {
        replicas: args.replicas.unwrap_or(measured.replicas),
        routing: args.requests.routing.unwrap_or(usual_routing),
    };
    let mut predictions = Predictions::new(&predictor, &asked.workload, fleet, asked.notes.clone());
    for load in &loads {
        predictions.add(
            predictor.predict(&asked.workload, fleet, load),
            asked.run_command(load, args.speed),
        );
    }
    if let Some(slo) = &args.slo {
        let axis = asked.axis();
        let best = predictor.best_load(&asked.workload, fleet, axis, slo);
        let at_that_load = best
            .as_ref()
            .ok()
            .map(|load| predictor.predict(&asked.workload, fleet, &axis.at(load.value)));
        predictions.set_best_load(slo, best, at_that_load, asked.search_command(slo, axis));
    }
    show(
        &args.printing,
        serde_json::to_value(&predictions)?,
        |style| predictions.render(style),
    )?;
    Ok(DONE)
}

fn read(args: &Predict) -> Result<Vec<Option<Run>>> {
    let mut runs = args
        .results
        .iter()
        .map(|path| what_if::read_measured(path))
        .collect::<Result<Vec<_>>>()?;
    for run in &mut runs {
        match run {
            Some(run) => run.setup.replicas = args.measured_replicas.or(run.setup.replicas),
            None if args.measured_replicas.is_some() => {
                return Err(wrong(
                    "a CSV's rows are of one replica. Leave out --measured-replicas.",
                ));
            }
            None => {}
        }
    }
    Ok(runs)
}
