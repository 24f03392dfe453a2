//! Flags that make no sense together, or that this kind of run would ignore.

use anyhow::Result;
use tokenswarm_common::api::Task;
use tokenswarm_coordinator::{Context, Prefix};

use super::kind::Kind;
use crate::args::{Cache, Reading, Run};
use crate::exit::wrong;

pub(super) fn check(run: &Run, kind: Kind) -> Result<()> {
    let Run { cells, traffic, .. } = run;
    let is_search = matches!(kind, Kind::Search(_));
    let has_warmup = cells.warmup.0.is_some_and(|warmup| !warmup.is_zero());
    let refuse = |message: &str| Err(wrong(message));

    if is_search && super::experiment::slo(run).is_none() {
        return refuse("a search needs an --slo, such as 'ttft.p99<2s,tpot.p95<50ms'.");
    }
    if is_search && cells.contexts.len() > 1 {
        return refuse("a search has one workload. Give one value of --contexts.");
    }
    if kind == Kind::Profile
        && (run.server.endpoint.task() != Task::Generate || run.server.no_stream)
    {
        return refuse(
            "a profile is for predictions, which need streamed text. Use `tokenswarm search` for \
             this API.",
        );
    }
    if kind == Kind::Profile && (cells.contexts.len() > 1 || cells.concurrency.len() > 1) {
        return refuse(
            "a profile chooses its own cells. Give only its longest prompt as --contexts, and its \
             most streams as --concurrency.",
        );
    }
    if has_thousands(&cells.contexts) || has_thousands(&cells.prefill_contexts) {
        return refuse("a comma parts two contexts, so write 8192 or 8k, and not 8,192.");
    }
    if traffic.arrival.is_some() && !kind.has_rates() {
        return refuse("--arrival needs a --rate.");
    }
    if kind != Kind::Replay {
        if traffic.max_in_flight.is_some() && !kind.has_rates() {
            return refuse(
                "--max-in-flight caps an open loop. Give a --rate, or use --concurrency alone.",
            );
        }
        if traffic.speed.is_some()
            || traffic.from.is_some()
            || traffic.to.is_some()
            || traffic.spread
        {
            return refuse("--speed, --from, --to and --spread are for `tokenswarm replay`.");
        }
        if run.reading.is_given() && traffic.dataset.is_none() {
            return refuse(Reading::NEEDS_A_FILE);
        }
    }
    if traffic
        .to
        .is_some_and(|to| to <= traffic.from.unwrap_or_default())
    {
        return refuse("--to must be later than --from.");
    }
    if kind == Kind::Replay && has_warmup {
        return refuse("a replay has no warm-up. Leave out --warmup.");
    }
    if kind == Kind::Stages && has_warmup {
        return refuse(
            "--stages has no warm-up. Leave out --warmup, and begin with a stage at a light rate.",
        );
    }
    if kind != Kind::Matrix {
        if !cells.prefill_contexts.is_empty() {
            return refuse("only the speed matrix has prefill rows. Leave out --prefill-contexts.");
        }
        let implied = if cells.prefix == Prefix::Shared {
            Cache::Warm
        } else {
            Cache::Cold
        };
        if cells.cache.is_some_and(|cache| cache != implied) {
            return refuse(
                "outside the speed matrix every request is new, unless --prefix is shared. Leave \
                 out --cache.",
            );
        }
    }
    if cells.precision.is_some()
        && traffic.slo.is_some()
        && kind == Kind::Matrix
        && cells.cache != Some(Cache::Cold)
    {
        return refuse(
            "a short window of the warm matrix is too kind to an SLO. Leave out --precision or \
             --slo.",
        );
    }
    if cells.requests.is_some() && has_warmup {
        return refuse(
            "a cell of --requests has no warm-up. Leave out --warmup, or use --duration.",
        );
    }
    if is_search && traffic.rate.len() + cells.concurrency.len() > 2 {
        return refuse(
            "give a search one load to begin at, or the two that it is to stay between.",
        );
    }
    Ok(())
}

/// A size such as 8,192, which reads as 8 and 192.
fn has_thousands(contexts: &[Context]) -> bool {
    contexts.windows(2).any(|pair| match *pair {
        [
            Context::Tokens(high @ ..1000),
            Context::Tokens(low @ ..1000),
        ] => (high * 1000 + low).is_power_of_two(),
        _ => false,
    })
}
