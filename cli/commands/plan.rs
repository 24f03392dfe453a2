//! `tokenswarm plan`.

use std::path::Path;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tokenswarm_common::result::Run;
use tokenswarm_common::slo::Slo;
use tokenswarm_common::text::one_line;
use tokenswarm_decide::capacity::{
    self, Candidate, Demand, PeriodCounter, Periods, Predicted, Question, Refusal,
};
use tokenswarm_files::{Keeper, Record};

use super::results::show;
use crate::args::{Plan, Reading};
use crate::console::Console;
use crate::exit::{DONE, UNTRUSTED, wrong};
use crate::results;
use crate::what_if::{self, Asked};

pub(crate) fn plan(args: &Plan, console: &Console) -> Result<u8> {
    if args.requests.is_given() && !args.predict {
        return Err(wrong(
            "other requests than the measured ones need a prediction. Add --predict, or measure \
             them with `tokenswarm search`.",
        ));
    }
    let question = Question {
        demand: demand(args)?,
        utilization: args.utilization,
        spare: args.spare,
        spare_nodes: args.spare_nodes,
        gpus_per_node: args.hardware.gpus_per_node,
    };
    let read = |path: &PathBuf| {
        if args.predict {
            what_if::read_measured(path)
        } else {
            results::read(path).map(Some)
        }
    };
    let measured = args.results.iter().map(read).collect::<Result<Vec<_>>>()?;
    let judged = |(run, path): (&Option<Run>, &PathBuf)| {
        results::judged_by(args.slo.as_ref(), run.clone().unwrap_or_default(), path)
    };
    let runs = measured.iter().zip(&args.results).map(judged);
    let runs = runs.collect::<Result<Vec<_>>>()?;
    let mut candidates = Vec::new();
    for (place, run) in runs.iter().enumerate() {
        let mut candidate = candidate(args, place, run)?;
        if args.predict
            && (args.requests.is_given() || capacity::measured(run, &question.demand).is_err())
        {
            let mut run = measured[place].clone();
            if let Some(run) = &mut run {
                run.setup.replicas = Some(candidate.replicas);
            }
            candidate.predicted = Some(predicted(
                args,
                &args.results[place],
                run.as_ref(),
                &question.demand,
            )?);
        }
        candidates.push(candidate);
    }
    let decided = capacity::plan(&question, &candidates);
    let plan = tokenswarm_report::Plan::new(&question, &candidates, &decided);
    let is_untrusted = decided
        .refusals
        .iter()
        .any(|(_, refusal)| matches!(refusal, Refusal::Untrusted(_)));
    if decided.options.is_empty() {
        let reasons: Vec<_> = plan
            .refusals()
            .map(|reason| one_line(&reason, 1000))
            .collect();
        if !is_untrusted {
            return Err(wrong(reasons.join("\n")));
        }
        console.error(&reasons.join("\n"));
        return Ok(UNTRUSTED);
    }
    show(&args.printing, serde_json::to_value(&plan)?, |style| {
        plan.render(style)
    })?;
    Ok(if is_untrusted { UNTRUSTED } else { DONE })
}

/// `run` is none for a table of measurements.
fn predicted(args: &Plan, path: &Path, run: Option<&Run>, demand: &Demand) -> Result<Predicted> {
    let own_slo = run.and_then(|run| Slo::parse(run.workload.slo.as_deref()?).ok());
    let slo = args.slo.clone().or(own_slo).ok_or_else(|| {
        wrong("a prediction of capacity needs an --slo, such as 'ttft.p99<2s,tpot.p95<50ms'.")
    })?;
    let mut requests = args.requests.clone();
    let peak_lengths = demand.peak_lengths().filter(|_| !requests.has_lengths());
    if peak_lengths.is_some() {
        requests.trace = Some(args.demand.clone().into());
    }
    let predictor = what_if::fit(&[(path, run)], requests.kv_capacity)?;
    let asked = Asked::of(&requests, &args.reading, run)?;
    let [prompt, output] = peak_lengths.unwrap_or_default();
    let workload = asked.workload.clone().at_least(prompt, output);
    Ok(Predicted {
        rate_per_s: predictor.best_rate(&workload, asked.gaps, &slo),
        prompt_tokens: workload.prompt_tokens(),
        output_tokens: predictor.output_tokens(&workload),
        confirm: asked.search_command(&slo),
        slo: slo.to_string(),
        notes: asked.notes,
    })
}

/// The result at `place`, with its hardware.
fn candidate<'a>(args: &Plan, place: usize, run: &'a Run) -> Result<Candidate<'a>> {
    let hardware = &args.hardware;
    let name = args.results[place].display().to_string();
    let picker = Picker {
        place,
        results: args.results.len(),
    };
    let unknown = |flag: &str| {
        wrong(format!(
            "{name} doesn't say its --{flag}, and that is never assumed. Pass --replicas and \
             --gpus-per-replica of what you measured."
        ))
    };
    let own_replicas = run.setup.replicas.filter(|count| *count > 0);
    let own_gpus = run.setup.gpus_per_replica.filter(|count| *count > 0.0);
    let replicas = picker
        .pick("replicas", &hardware.replicas, own_replicas)?
        .ok_or_else(|| unknown("replicas"))?;
    let gpus_per_replica = picker
        .pick("gpus-per-replica", &hardware.gpus_per_replica, own_gpus)?
        .ok_or_else(|| unknown("gpus-per-replica"))?;
    let price = picker.pick("gpu-price", &hardware.gpu_price, None)?;
    let watts = picker.pick("gpu-watts", &hardware.gpu_watts, None)?;
    let servers = run.target.replicas.len();
    if (replicas as usize) < servers {
        return Err(wrong(format!(
            "{name} measured {servers} servers, so --replicas can't be {replicas}."
        )));
    }
    Ok(Candidate {
        name,
        run,
        replicas,
        gpus_per_replica,
        price,
        watts,
        predicted: None,
    })
}

/// Takes one result's value from a flag that may have several.
struct Picker {
    place: usize,
    results: usize,
}

impl Picker {
    /// A flag wins over what the result says, if it has a value for each. One value for several
    /// only fills the gaps.
    fn pick<T: Copy + PartialEq>(
        &self,
        flag: &str,
        values: &[T],
        own: Option<T>,
    ) -> Result<Option<T>> {
        if values.len() == self.results {
            return Ok(Some(values[self.place]));
        }
        match *values {
            [] => Ok(own),
            [one] if own.is_none_or(|own| own == one) => Ok(Some(one)),
            [_] => Err(wrong(format!(
                "a result gives another --{flag}. Give a value for each result."
            ))),
            _ => Err(wrong(format!(
                "--{flag} has {} values for {} results. Give one, or one for each.",
                values.len(),
                self.results
            ))),
        }
    }
}

fn demand(args: &Plan) -> Result<Demand> {
    match Demand::parse(&args.demand) {
        Some(_) if args.reading.is_given() && args.requests.file().is_none() => {
            Err(wrong(Reading::NEEDS_A_FILE))
        }
        Some(Demand::Periods(mut periods))
            if args.context.is_none() && args.user_speed.is_none() =>
        {
            periods.length_s = args.spell.as_ref().map(Duration::as_secs_f64);
            Ok(Demand::Periods(periods))
        }
        Some(_) if args.spell.is_some() => {
            Err(wrong("--spell goes with a trace or a list of rates."))
        }
        Some(Demand::Users { count, .. }) => Ok(Demand::Users {
            count,
            context: args.context,
            speed: args.user_speed,
        }),
        _ if args.context.is_some() || args.user_speed.is_some() => Err(wrong(
            "--context and --user-speed go with a demand in users, such as 2000users.",
        )),
        Some(demand) => Ok(demand),
        None if Path::new(&args.demand).exists() => periods(args).map(Demand::Periods),
        None => Err(wrong(format!(
            "--demand \"{}\" is neither a file nor a demand. Write 400/s, 50000tok/s, 2000users, \
             5000inputs/s, 900000input-tok/s or 300audio-s/s.",
            one_line(&args.demand, 100)
        ))),
    }
}

fn periods(args: &Plan) -> Result<Periods> {
    let path = Path::new(&args.demand);
    let options = args.reading.options();
    let summary = tokenswarm_files::read(path, &options).map_err(wrong)?;
    let span = summary.span_s.filter(|span| *span > 0.0).ok_or_else(|| {
        wrong(format!(
            "{} spans no time, so it has no rate.",
            path.display()
        ))
    })?;
    if summary.rows_without_output_length > 0 {
        return Err(wrong(format!(
            "{} of the rows of {} have no output length, so their cost is unknown. Name its \
             column with --column output=NAME, or give the demand as rates, such as \
             10/s,50/s,20/s.",
            summary.rows_without_output_length,
            path.display()
        )));
    }
    let empty = PeriodCounter::new(span, args.spell.as_ref().map(Duration::as_secs_f64))
        .ok_or_else(|| wrong("that makes over a million periods. Raise --spell."))?;
    let mut demand = TraceDemand {
        first_ns: summary.first_ns,
        counter: empty.clone(),
        empty,
    };
    tokenswarm_files::read_into(path, &options, &mut demand).map_err(wrong)?;
    demand
        .counter
        .finish()
        .ok_or_else(|| wrong(format!("{} has no row that could be sent.", path.display())))
}

/// Counts a trace's rows by period.
struct TraceDemand {
    first_ns: i64,
    empty: PeriodCounter,
    counter: PeriodCounter,
}

impl Keeper for TraceDemand {
    fn keep(&mut self, record: Record) -> std::io::Result<()> {
        if let (Some(at), Some(output), None) = (record.at_ns, record.output_tokens, record.flaw())
        {
            self.counter.add(
                at.abs_diff(self.first_ns) as f64 / 1e9,
                record.prompt_tokens,
                output,
            );
        }
        Ok(())
    }

    fn forget_all(&mut self) -> std::io::Result<()> {
        self.counter = self.empty.clone();
        Ok(())
    }
}
