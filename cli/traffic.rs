//! From the flags to the kind of load: the speed matrix, rates, a mix, a file or a search.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokenswarm_common::mix::Mix;
use tokenswarm_common::text::one_line;
use tokenswarm_coordinator::{
    Context, File, Length, Matrix, Prefix, Replay, SearchRange, Settings, Source,
};
use tokenswarm_files::Spool;

use crate::args::{Cache, Reading, Run};
use crate::exit::wrong;

const USUAL_DURATION: Duration = Duration::from_secs(30);

/// Without the rows of any file.
pub(crate) fn matrix(run: &Run) -> Result<Matrix> {
    let (asked, traffic) = (&run.matrix, &run.traffic);
    refuse_what_would_be_ignored(run)?;
    let length = match (asked.requests, asked.warmup.0) {
        (Some(_), Some(warmup)) if !warmup.is_zero() => {
            return Err(wrong(
                "a cell of --requests has no warm-up. Leave out --warmup, or use --duration.",
            ));
        }
        (Some(count), _) => Length::Requests(count.into()),
        (None, warmup) => Length::Timed {
            duration: asked.duration.unwrap_or(USUAL_DURATION),
            warmup,
        },
    };
    let has_file = traffic.dataset.is_some() || traffic.trace.is_some();
    let usual = (is_varied(run) && !has_file)
        .then(|| Mix::parse("chat").ok())
        .flatten();
    let mut rates = traffic.rate.clone();
    rates.sort_by(f64::total_cmp);
    let search = traffic
        .search
        .then(|| search_range(run, &rates))
        .transpose()?;
    // Two equal bounds of a search are not its beginning alone.
    rates.dedup_by(|one, other| one == other && search.is_none());
    Ok(Matrix {
        contexts: asked.contexts.clone(),
        prefill_contexts: asked.prefill_contexts.clone(),
        no_prefill: asked.no_prefill,
        concurrency: asked.concurrency.clone(),
        max_tokens: asked.max_tokens,
        respect_eos: asked.respect_eos,
        length,
        prefix: asked.prefix,
        is_cold: asked
            .cache
            .map_or(is_varied(run) && asked.prefix != Prefix::Shared, |cache| {
                cache == Cache::Cold
            }),
        repeats: asked.repeat,
        timeout: asked.timeout,
        source: traffic.workload.clone().or(usual).map(Source::Mix),
        search,
        rates,
        arrival_shape: traffic.arrival.unwrap_or(1.0),
        max_in_flight: traffic.max_in_flight,
        stretches: asked.duration.is_none(),
        slo: traffic.slo.clone(),
    })
}

fn has_rates(run: &Run) -> bool {
    !run.traffic.rate.is_empty() || run.traffic.search && run.matrix.concurrency.is_empty()
}

fn is_varied(run: &Run) -> bool {
    let traffic = &run.traffic;
    has_rates(run)
        || traffic.search
        || traffic.workload.is_some()
        || traffic.dataset.is_some()
        || traffic.trace.is_some()
}

fn refuse_what_would_be_ignored(run: &Run) -> Result<()> {
    let (asked, traffic, is_replay) = (&run.matrix, &run.traffic, run.traffic.trace.is_some());
    let is_shared = asked.prefix == Prefix::Shared;
    let faults = [
        (
            traffic.search && traffic.slo.is_none(),
            "a search needs an --slo, such as 'ttft.p99<2s,tpot.p95<50ms'.",
        ),
        (
            traffic.search && asked.contexts.len() > 1,
            "a search has one workload. Give one value of --contexts.",
        ),
        (
            has_thousands(&asked.contexts) || has_thousands(&asked.prefill_contexts),
            "a comma parts two contexts, so write 8192 or 8k, and not 8,192.",
        ),
        (
            traffic.arrival.is_some() && !has_rates(run),
            "--arrival needs a --rate.",
        ),
        (
            traffic.max_in_flight.is_some() && !has_rates(run) && !is_replay,
            "--max-in-flight caps an open loop. Give a --rate, or use --concurrency alone.",
        ),
        (
            !is_replay
                && (traffic.speed.is_some()
                    || traffic.from.or(traffic.to).is_some()
                    || traffic.spread),
            "--speed, --from, --to and --spread are for `tokenswarm replay`.",
        ),
        (
            run.reading.is_given() && !is_replay && traffic.dataset.is_none(),
            Reading::NEEDS_A_FILE,
        ),
        (
            traffic
                .to
                .is_some_and(|to| to <= traffic.from.unwrap_or_default()),
            "--to must be later than --from.",
        ),
        (
            is_replay && asked.warmup.0.is_some_and(|warmup| !warmup.is_zero()),
            "a replay has no warm-up. Leave out --warmup.",
        ),
        (
            is_varied(run) && !asked.prefill_contexts.is_empty(),
            "only the speed matrix has prefill rows. Leave out --prefill-contexts.",
        ),
        (
            is_varied(run)
                && asked
                    .cache
                    .is_some_and(|cache| is_shared != (cache == Cache::Warm)),
            "outside the speed matrix every request is new, unless --prefix is shared. Leave out --cache.",
        ),
    ];
    faults
        .into_iter()
        .find(|fault| fault.0)
        .map_or(Ok(()), |fault| Err(wrong(fault.1)))
}

/// A size such as 8,192, which reads as 8 and 192.
fn has_thousands(contexts: &[Context]) -> bool {
    contexts.windows(2).any(|pair| {
        matches!(*pair, [Context::Tokens(high @ ..1000), Context::Tokens(low @ ..1000)] if (high * 1000 + low).is_power_of_two())
    })
}

fn search_range(run: &Run, rates: &[f64]) -> Result<SearchRange> {
    let is_rate = has_rates(run);
    let streams: Vec<f64> = run
        .matrix
        .concurrency
        .iter()
        .copied()
        .map(f64::from)
        .collect();
    let whole = SearchRange {
        is_rate,
        first: 1.0,
        least: if is_rate { 0.001 } else { 1.0 },
        most: 1e6,
    };
    match *(if is_rate { rates } else { &streams }) {
        [] => Ok(whole),
        [first] => Ok(SearchRange { first, ..whole }),
        [a, b] => Ok(SearchRange {
            first: a.min(b),
            least: a.min(b),
            most: a.max(b),
            is_rate,
        }),
        _ => Err(wrong(
            "give a search one load to begin at, or the two that it is to stay between.",
        )),
    }
}

/// `poisson`, `constant` or `gamma:SHAPE`.
pub(crate) fn arrival(run: &Run) -> Option<String> {
    has_rates(run).then(|| match run.traffic.arrival.unwrap_or(1.0) {
        0.0 => "constant".into(),
        1.0 => "poisson".into(),
        shape => format!("gamma:{shape}"),
    })
}

/// The flags that shape this kind of load, for the result.
pub(crate) fn asked(run: &Run, matrix: &Matrix) -> Value {
    let traffic = &run.traffic;
    let mix = if let Some(Source::Mix(mix)) = &matrix.source {
        Some(&mix.text)
    } else {
        None
    };
    json!({
        "search": traffic.search,
        "rate": matrix.rates,
        "arrival": arrival(run),
        "workload": mix,
        "max-in-flight": traffic.max_in_flight,
        "slo": traffic.slo.as_ref().map(ToString::to_string),
        "speed": traffic.speed,
        "from": traffic.from.map(|time| time.as_secs_f64()),
        "to": traffic.to.map(|time| time.as_secs_f64()),
        "spread": traffic.spread,
    })
}

/// Reads the whole data set or trace, so that no fault in it shows only once load has been sent.
pub(crate) fn load_file(run: &Run, settings: &mut Settings, folder: &Path) -> Result<()> {
    let traffic = &run.traffic;
    let Some(path) = traffic.trace.as_ref().or(traffic.dataset.as_ref()) else {
        return Ok(());
    };
    let (rows, summary) = Spool::load(path, &run.reading.options(), folder).map_err(wrong)?;
    let (speed, from) = (
        traffic.speed.unwrap_or(1.0),
        traffic.from.unwrap_or_default(),
    );
    let ends = [
        traffic.to,
        run.matrix
            .duration
            .map(|duration| from.saturating_add(duration.mul_f64(speed))),
    ];
    let replay = traffic.trace.as_ref().map(|_| Replay {
        speed,
        from,
        to: ends.into_iter().flatten().min().unwrap_or(Duration::MAX),
        spreads: traffic.spread,
    });
    if replay.is_some() && summary.span_s.is_none() {
        return Err(wrong(format!(
            "{} has no times. Name their column with --column time=NAME, or use run --dataset with a --rate.",
            path.display()
        )));
    }
    let name = one_line(&path.file_name().unwrap_or_default().to_string_lossy(), 60);
    settings.workload.asked.insert(
        "file".into(),
        format!("{} rows with checksum {:08x}", rows.count, rows.checksum).into(),
    );
    settings.matrix.source = Some(Source::File(
        File {
            name,
            rows,
            summary,
            replay,
        }
        .into(),
    ));
    Ok(())
}
