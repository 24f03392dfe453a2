//! `tokenswarm history`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use tokenswarm_common::result::Run;
use tokenswarm_common::text::one_line;
use tokenswarm_decide::history;
use tokenswarm_report::{self as report, History, LeftOut};

use crate::args::{self, Format};
use crate::console::print;
use crate::exit::{self, DONE, wrong};
use crate::results::read;

const MOST_RESULTS: usize = 10_000;
/// Their slices pair the runs whose windows differ. More would take too much memory.
const MOST_WITH_SLICES: usize = 400;
const LONGEST_REASON: usize = 500;

pub(crate) fn history(args: &args::History) -> Result<u8> {
    let (mut results, mut left_out) = read_all(&paths(&args.results)?);
    let unreadable = left_out.len();
    results
        .sort_by(|(a_path, a), (b_path, b)| (&a.started_at, a_path).cmp(&(&b.started_at, b_path)));
    results.dedup_by(|(path, run), (first, earlier)| {
        let is_a_copy = run == earlier;
        left_out.extend(is_a_copy.then(|| leave_out(path, &format!("it is a copy of {first}"))));
        is_a_copy
    });
    let newest = results.last().map(|(path, _)| path.clone());
    let newest_written = newest.as_deref().and_then(last_written);
    let Some(usual) = history::usual(&runs_of(&results)).cloned() else {
        let first = left_out.first().map_or(String::new(), |first| {
            format!(" {}: {}.", first.path, first.reason)
        });
        return Err(wrong(format!("there is no result to read.{first}")));
    };
    results.retain(|(path, run)| {
        let misfit = history::misfit(&usual, run).map(report::refusal_to_compare);
        left_out.extend(misfit.iter().map(|cause| {
            leave_out(
                path,
                &format!("it has another load than the others, since {cause}"),
            )
        }));
        misfit.is_none()
    });

    let runs = runs_of(&results);
    let series = history::series(&runs, args.fail_on.as_ref());
    let mut gated = None;
    if let Some(rules) = &args.fail_on {
        if let Some(lost) = left_out
            .iter()
            .find(|left| Some(&left.path) == newest.as_ref())
            .or(left_out[..unreadable]
                .iter()
                .find(|left| last_written(&left.path) > newest_written))
        {
            return Err(wrong(format!(
                "can't judge the newest run, {}: {}.",
                lost.path, lost.reason
            )));
        }
        let decided = history::gate(&runs, &series, rules)
            .ok_or_else(|| wrong("--fail-on needs a run before the newest."))?;
        gated = Some(decided.map_err(|refusal| {
            wrong(format!(
                "can't judge the newest run: {}.",
                one_line(&report::refusal_to_compare(refusal), LONGEST_REASON)
            ))
        })?);
    }

    let page = History::new(&results, &left_out, &series, gated.as_ref());
    let format = if args.json { Format::Json } else { args.format };
    let text = match format.style(args.details) {
        Some(style) => page.render(style),
        None if format == Format::Csv => {
            for LeftOut { path, reason } in &left_out {
                tracing::warn!("{path} is left out: {reason}");
            }
            report::csv_of_runs(&results)
        }
        None => format!("{:#}\n", serde_json::to_value(&page)?),
    };
    print(&text).context("can't print the history")?;
    Ok(gated
        .and_then(|gated| gated.gate)
        .map_or(DONE, |gate| exit::of_verdict(gate.verdict())))
}

/// Of a file, an empty folder, or what a run leaves in its folder. None for any other folder.
fn last_written(path: &str) -> Option<SystemTime> {
    let path = Path::new(path);
    if path
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_none())
    {
        return path.metadata().ok()?.modified().ok();
    }
    let files = [
        path.join("result.json"),
        path.join("settings.toml"),
        path.into(),
    ];
    let facts = files.into_iter().filter_map(|file| file.metadata().ok());
    facts
        .filter(|facts| facts.is_file() && facts.len() > 0)
        .filter_map(|facts| facts.modified().ok())
        .max()
}

fn runs_of(results: &[(String, Run)]) -> Vec<&Run> {
    results.iter().map(|(_, run)| run).collect()
}

fn leave_out(path: &str, reason: &str) -> LeftOut {
    LeftOut {
        path: path.into(),
        reason: one_line(reason.trim_end_matches('.'), LONGEST_REASON),
    }
}

/// A folder that is no result stands for its folders and its JSON files. Each comes once.
fn paths(given: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for path in given {
        let unreadable = |error| wrong(format!("can't read {}: {error}.", path.display()));
        if !path.metadata().map_err(unreadable)?.is_dir() || path.join("result.json").exists() {
            paths.push(path.clone());
            continue;
        }
        let entries = path.read_dir().and_then(|entries| {
            entries
                .map(|entry| Ok(entry?.path()))
                .collect::<Result<BTreeSet<_>, _>>()
        });
        let inner: Vec<_> = entries
            .map_err(unreadable)?
            .into_iter()
            .filter(|inner| may_be_a_result(inner))
            .collect();
        // It is then named as no result.
        paths.extend(inner.is_empty().then(|| path.clone()));
        paths.extend(inner);
    }
    let mut seen = BTreeSet::new();
    paths.retain(|path| {
        let file = if path.is_dir() {
            &path.join("result.json")
        } else {
            path
        };
        seen.insert(file.canonicalize().unwrap_or(path.clone()))
    });
    if paths.len() > MOST_RESULTS {
        return Err(wrong(format!(
            "these are {} results, and a history takes up to {MOST_RESULTS}.",
            paths.len()
        )));
    }
    Ok(paths)
}

fn may_be_a_result(path: &Path) -> bool {
    let is_hidden = path
        .file_name()
        .is_some_and(|name| name.to_string_lossy().starts_with('.'));
    !is_hidden && (path.is_dir() || path.extension().is_some_and(|kind| kind == "json"))
}

/// On every core.
fn read_all(paths: &[PathBuf]) -> (Vec<(String, Run)>, Vec<LeftOut>) {
    let keeps_slices = paths.len() <= MOST_WITH_SLICES;
    let read_one = |path: &PathBuf| {
        let name = path.display().to_string();
        match read(path) {
            Err(_) if path.is_dir() && !path.join("result.json").exists() => {
                Err(leave_out(&name, "it holds no result.json"))
            }
            Err(error) => Err(leave_out(&name, &format!("{error:#}"))),
            Ok(run) if run.started_at.is_none() => {
                Err(leave_out(&name, "it doesn't say when it ran"))
            }
            Ok(run) => Ok((name, without_detail(run, keeps_slices))),
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let all: Vec<_> = std::thread::scope(|scope| {
        let shares = paths.chunks(paths.len().div_ceil(cores).max(1));
        let readers: Vec<_> = shares
            .map(|share| scope.spawn(|| Vec::from_iter(share.iter().map(read_one))))
            .collect();
        readers
            .into_iter()
            .flat_map(|reader| reader.join().expect("reading a result doesn't panic"))
            .collect()
    });
    let (mut results, mut left_out) = (Vec::new(), Vec::new());
    for one in all {
        match one {
            Ok(result) => results.push(result),
            Err(left) => left_out.push(left),
        }
    }
    (results, left_out)
}

/// Most of a result's size is in its seconds.
fn without_detail(mut run: Run, keeps_slices: bool) -> Run {
    run.partial_cells = Vec::new();
    for cell in &mut run.cells {
        cell.timeline = Vec::new();
        cell.server_by_second = Vec::new();
        cell.output_tokens_by_second = Vec::new();
        if let Some(sampling) = cell.sampling.as_mut().filter(|_| !keeps_slices) {
            sampling.slices = Vec::new();
        }
    }
    run
}
