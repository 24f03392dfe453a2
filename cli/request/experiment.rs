//! From the flags to the kind of run, with all that only that kind has.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result};
use tokenswarm_common::bounds::MOST_TOKENS;
use tokenswarm_common::bounds::RATES;
use tokenswarm_common::mix::Mix;
use tokenswarm_common::slo::Slo;
use tokenswarm_common::text::one_line;
use tokenswarm_coordinator::{
    Axis, Experiment, File, Loads, Matrix, PrefillRows, Replay, Search, SearchRange, Source,
};
use tokenswarm_coordinator::{Context, Profile};
use tokenswarm_files::{Media, Options, Spool, Summary};

use super::apis::usual_mix;
use super::kind::Kind;
use super::{sessions, tenants};
use crate::args::Run;
use crate::exit::wrong;

/// A file's name goes into every cell's label.
const LONGEST_FILE_NAME: usize = 60;

/// Reads the whole data set or trace, so that no fault in it shows only once load has been sent. A
/// large one is kept in `folder`.
pub(crate) fn experiment(run: &Run, folder: &Path) -> Result<Experiment> {
    let kind = Kind::of(run);
    Ok(match kind {
        Kind::Matrix => Experiment::Matrix(matrix(run)),
        Kind::Streams => Experiment::Cells {
            source: source(run, folder)?,
            loads: Loads::Streams(run.cells.concurrency.clone()),
        },
        Kind::Rates => Experiment::Cells {
            source: source(run, folder)?,
            // Without any, the classes send only at their own.
            loads: Loads::Rates(
                Some(rates(run, kind))
                    .filter(|rates| !rates.is_empty())
                    .unwrap_or(vec![0.0]),
            ),
        },
        Kind::Stages => Experiment::Cells {
            source: source(run, folder)?,
            loads: Loads::Stages(run.traffic.stages.clone().unwrap_or_default()),
        },
        Kind::Replay => replay(run, folder)?,
        Kind::Profile => Experiment::Profile(Profile {
            longest_prompt: match run.cells.contexts[..] {
                [Context::Tokens(tokens)] => Some(tokens),
                [_] => Some(MOST_TOKENS),
                _ => None,
            },
            most_streams: run.cells.concurrency.first().copied(),
        }),
        Kind::Search(axis) => Experiment::Search(Search {
            source: source(run, folder)?,
            range: search_range(run, axis),
            slo: slo(run).context("a search needs an --slo")?,
            class: run.traffic.class.clone(),
        }),
    })
}

/// With tenants, every class's clauses.
pub(super) fn slo(run: &Run) -> Option<Slo> {
    match run
        .traffic
        .workload
        .as_ref()
        .filter(|mix| mix.has_tenants())
    {
        Some(mix) => mix.all_clauses(run.traffic.slo.as_ref()),
        None => run.traffic.slo.clone(),
    }
}

fn matrix(run: &Run) -> Matrix {
    let cells = &run.cells;
    let prefill = if cells.no_prefill {
        PrefillRows::None
    } else if cells.prefill_contexts.is_empty() {
        PrefillRows::Usual
    } else {
        PrefillRows::At(cells.prefill_contexts.clone())
    };
    Matrix {
        prefill,
        concurrency: cells.concurrency.clone(),
    }
}

/// From the lowest up.
pub(super) fn rates(run: &Run, kind: Kind) -> Vec<f64> {
    let mut rates = run.traffic.rate.clone();
    rates.sort_by(f64::total_cmp);
    // Two equal bounds of a search are not its beginning alone.
    if kind == Kind::Rates {
        rates.dedup();
    }
    rates
}

/// None if the requests are the speed matrix's, or a file's.
pub(super) fn mix(run: &Run, kind: Kind) -> Option<Mix> {
    if matches!(kind, Kind::Matrix | Kind::Replay | Kind::Profile)
        || run.traffic.dataset.is_some()
        || run.inputs.audio.is_some()
        || run.traffic.sessions.is_some()
    {
        return None;
    }
    Some(
        run.traffic
            .workload
            .clone()
            .unwrap_or_else(|| usual_mix(run)),
    )
}

fn source(run: &Run, folder: &Path) -> Result<Source> {
    if let Some(sessions) = sessions::read(run, run.traffic.sessions.as_deref().map(name_of))? {
        return Ok(Source::Sessions(sessions));
    }
    if let Some(path) = &run.inputs.audio {
        return Ok(Source::File(named(
            path,
            Spool::load_audio(path, folder).map_err(wrong)?,
        )));
    }
    Ok(match &run.traffic.dataset {
        Some(path) => Source::File(load(run, path, folder)?),
        None => Source::Mix(tenants::as_sent(
            run,
            run.traffic
                .workload
                .clone()
                .unwrap_or_else(|| usual_mix(run)),
        )),
    })
}

fn load(run: &Run, path: &Path, folder: &Path) -> Result<File> {
    let options = Options {
        media: match run.inputs.images {
            Some(0) => Media::LeftOut,
            _ => Media::From(path.with_file_name("")),
        },
        api: Some(run.server.endpoint),
        ..run.reading.options()
    };
    let file = named(path, Spool::load(path, &options, folder).map_err(wrong)?);
    super::text::require_prompts(path, &file.summary)?;
    if file.summary.tokens_are_estimates
        && run
            .inputs
            .batch_size
            .iter()
            .any(|size| *size != 1 || file.summary.inputs > 0)
    {
        return Err(wrong(format!(
            "each row of {} is one request, with its own texts. Leave --batch-size out.",
            file.name
        )));
    }
    Ok(file)
}

fn name_of(path: &Path) -> String {
    one_line(
        &path
            .file_name()
            .unwrap_or(path.as_os_str())
            .to_string_lossy(),
        LONGEST_FILE_NAME,
    )
}

fn named(path: &Path, (rows, summary): (Spool, Summary)) -> File {
    File {
        name: name_of(path),
        rows,
        summary: summary.into(),
    }
}

fn replay(run: &Run, folder: &Path) -> Result<Experiment> {
    let traffic = &run.traffic;
    let path = traffic.trace.as_deref().context("a replay needs a trace")?;
    let file = load(run, path, folder)?;
    if file.summary.span_s.is_none() {
        return Err(wrong(format!(
            "{} has no times. Name their column with --column time=NAME, or use run --dataset \
             with a --rate.",
            path.display()
        )));
    }
    let speed = traffic.speed.unwrap_or(1.0);
    let from = traffic.from.unwrap_or_default();
    let mut to = traffic.to.unwrap_or(Duration::MAX);
    if let Some(duration) = run.cells.duration {
        to = to.min(from.saturating_add(duration.mul_f64(speed)));
    }
    let replay = Replay {
        speed,
        from,
        to,
        spreads: traffic.spread,
    };
    Ok(Experiment::Replay { file, replay })
}

fn search_range(run: &Run, axis: Axis) -> SearchRange {
    let (given, least) = match axis {
        Axis::Rate => (run.traffic.rate.clone(), *RATES.start()),
        Axis::Streams => (
            run.cells
                .concurrency
                .iter()
                .copied()
                .map(f64::from)
                .collect(),
            1.0,
        ),
    };
    let whole = SearchRange {
        axis,
        first: tenants::searched(run)
            .and_then(|class| class.rate)
            .unwrap_or(1.0),
        least,
        most: *RATES.end(),
    };
    match given[..] {
        [] => whole,
        [first] => SearchRange { first, ..whole },
        [a, b, ..] => SearchRange {
            axis,
            first: a.min(b),
            least: a.min(b),
            most: a.max(b),
        },
    }
}
