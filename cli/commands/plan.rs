//! `tokenswarm plan`.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tokenswarm_common::text::one_line;
use tokenswarm_report::plan::{Candidate, Demand, PeriodCounter, Periods, Question};

use super::results::{read, show};
use crate::args::{Plan, Reading};
use crate::console::Console;
use crate::exit::{DONE, UNTRUSTED, wrong};

pub(crate) fn plan(args: &Plan, console: &Console) -> Result<u8> {
    let question = Question {
        demand: demand(args)?,
        utilization: args.utilization,
        spare: args.spare,
        gpus_per_node: args.hardware.gpus_per_node,
    };
    let runs = args
        .results
        .iter()
        .map(|path| read(path))
        .collect::<Result<Vec<_>>>()?;
    let hardware = &args.hardware;
    let count = runs.len();
    let mut candidates = Vec::new();
    for (place, (path, run)) in args.results.iter().zip(&runs).enumerate() {
        let name = path.display().to_string();
        let at = (place, count);
        let unknown = |flag: &str| {
            wrong(format!(
                "{name} doesn't say its --{flag}, and that is never assumed. Pass it here."
            ))
        };
        let replicas = run.setup.replicas.filter(|count| *count > 0);
        let gpus = run.setup.gpus_per_replica.filter(|count| *count > 0.0);
        candidates.push(Candidate {
            run,
            replicas: pick("replicas", &hardware.replicas, at, replicas)?
                .ok_or_else(|| unknown("replicas"))?,
            gpus_per_replica: pick("gpus-per-replica", &hardware.gpus_per_replica, at, gpus)?
                .ok_or_else(|| unknown("gpus-per-replica"))?,
            price: pick("gpu-price", &hardware.gpu_price, at, None)?,
            watts: pick("gpu-watts", &hardware.gpu_watts, at, None)?,
            name,
        });
        if let Some(candidate) = candidates
            .last()
            .filter(|candidate| (candidate.replicas as usize) < run.target.replicas.len())
        {
            return Err(wrong(format!(
                "{} measured {} servers, so --replicas can't be {}.",
                candidate.name,
                run.target.replicas.len(),
                candidate.replicas
            )));
        }
    }
    let plan = tokenswarm_report::plan::plan(&question, &candidates);
    let is_untrusted = plan.unanswered.iter().any(|result| result.is_untrusted);
    if plan.options.is_empty() {
        let reasons: Vec<_> = plan
            .unanswered
            .iter()
            .map(|result| {
                one_line(
                    &format!("{} can't answer: {}.", result.name, result.reason),
                    1000,
                )
            })
            .collect();
        return if is_untrusted {
            Ok(UNTRUSTED).inspect(|_| console.error(&reasons.join("\n")))
        } else {
            Err(wrong(reasons.join("\n")))
        };
    }
    show(&args.printing, serde_json::to_value(&plan)?, |style| {
        plan.render(style)
    })?;
    Ok(if is_untrusted { UNTRUSTED } else { DONE })
}

/// A flag wins over what the result says, if it has a value for each. One value for several only
/// fills the gaps.
fn pick<T: Copy + PartialEq>(
    flag: &str,
    values: &[T],
    (place, count): (usize, usize),
    own: Option<T>,
) -> Result<Option<T>> {
    match values {
        _ if values.len() == count => Ok(Some(values[place])),
        [one] if own.is_some_and(|own| own != *one) => Err(wrong(format!(
            "a result gives another --{flag}. Give a value for each result."
        ))),
        [] | [_] => Ok(own.or(values.first().copied())),
        _ => Err(wrong(format!(
            "--{flag} has {} values for {count} results. Give one, or one for each.",
            values.len()
        ))),
    }
}

fn demand(args: &Plan) -> Result<Demand> {
    match Demand::parse(&args.demand) {
        Some(_) if args.reading.is_given() => Err(wrong(Reading::NEEDS_A_FILE)),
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
            "--demand \"{}\" is no file and no demand. Write 400/s, 50000tok/s or 2000users.",
            one_line(&args.demand, 100)
        ))),
    }
}

fn periods(args: &Plan) -> Result<Periods> {
    let path = Path::new(&args.demand);
    let options = args.reading.options();
    let summary = tokenswarm_files::read(path, &options, |_| Ok(())).map_err(wrong)?;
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
    let mut counter =
        PeriodCounter::new(span, args.spell.as_ref().map(Duration::as_secs_f64)).map_err(wrong)?;
    let count = |record: tokenswarm_files::Record| {
        if let (Some(at), Some(output), None) = (record.at_ns, record.output_tokens, record.flaw())
        {
            counter.add(
                at.abs_diff(summary.first_ns) as f64 / 1e9,
                record.prompt_tokens,
                output,
            );
        }
        Ok(())
    };
    tokenswarm_files::read(path, &options, count).map_err(wrong)?;
    counter
        .finish()
        .ok_or_else(|| wrong(format!("{} has no row that could be sent.", path.display())))
}
