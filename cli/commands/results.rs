//! `tokenswarm report` and `tokenswarm compare`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tokenswarm_common::redact;
use tokenswarm_common::result::Run;
use tokenswarm_common::text::{one_line, shell_word};
use tokenswarm_coordinator::read_histograms;
use tokenswarm_decide::compare::Gate;
use tokenswarm_decide::verdict::{self, Verdict};
use tokenswarm_report::{self as report, Comparison, Lineup, Stored, Style};

use crate::args::{Compare, Export, Format, Printing, Report};
use crate::console::print;
use crate::exit::{self, DONE, wrong};
use crate::results::{judged_by, read};
use crate::sweep::SweepRecord;

/// As it is kept in the run's directory.
pub(super) fn saved_report(run: &Run, style: Style) -> String {
    report::report(run, style, None)
}

/// `path` is where the result is kept.
pub(super) fn printed(run: &Run, format: Format, details: bool, path: Option<&Path>) -> String {
    let name = path.unwrap_or(Path::new("")).to_string_lossy();
    let stored = path.map(|path| {
        if path.is_dir() {
            Stored::Folder(&name)
        } else {
            Stored::File(&name)
        }
    });
    match format.style(details) {
        Some(style) => report::report(run, style, stored),
        None if format == Format::Csv => report::csv(run),
        None => run.to_json(),
    }
}

pub(crate) fn report(args: &Report) -> Result<u8> {
    let mut run = judged_by(args.slo.as_ref(), read(&args.result)?, &args.result)?;
    run.setup
        .meta
        .extend(crate::request::meta(&args.meta, redact::command)?);
    let as_text = |format| Ok(printed(&run, format, args.details, Some(&args.result)));
    let text = match if args.json { Export::Json } else { args.format } {
        Export::Table => as_text(Format::Table),
        Export::Markdown => as_text(Format::Markdown),
        Export::Html => as_text(Format::Html),
        Export::Csv => as_text(Format::Csv),
        Export::Json => as_text(Format::Json),
        Export::Svg => Ok(report::picture(&run)),
        Export::Vllm => report::to_vllm(&run),
        Export::LlmInferenceBench => report::to_llm_inference_bench(&run),
        Export::Hlog => hdr_log(&args.result, &run)?.ok_or("it has no histograms".into()),
    };
    let text =
        text.map_err(|cause| wrong(format!("can't export {}: {cause}.", args.result.display())))?;
    let untrusted = run
        .cells
        .iter()
        .filter(|cell| cell.status.is_untrusted())
        .count();
    if untrusted > 0 && matches!(args.format, Export::Vllm | Export::Hlog) {
        tracing::warn!(
            "{untrusted} of its cells can't be trusted, and this format's readers won't show that"
        );
    }
    print(&text).context("can't print the report")?;
    Ok(args
        .slo
        .as_ref()
        .map_or(DONE, |_| exit::of_verdict(verdict::of_slo(&run))))
}

fn hdr_log(path: &Path, run: &Run) -> Result<Option<String>> {
    let mut logs = Vec::new();
    for cell in &run.cells {
        if let Some(log) = read_histograms(path, cell)? {
            logs.push((cell, log));
        }
    }
    Ok((!logs.is_empty()).then(|| report::hdr_log(&logs)))
}

/// Prints a comparison or a plan.
pub(super) fn show(
    printing: &Printing,
    json: serde_json::Value,
    render: impl FnOnce(Style) -> String,
) -> Result<()> {
    print(
        &printing
            .style()
            .map_or_else(|| format!("{json:#}\n"), render),
    )
    .context("can't print the answer")
}

/// With their names. A sweep's folder stands for the first start of each finished set-up.
fn read_all<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Result<Vec<(String, Run)>> {
    let mut results = Vec::new();
    for path in paths {
        let Some(sweep) = SweepRecord::read(path)? else {
            results.push((path.display().to_string(), read(path)?));
            continue;
        };
        for setup in &sweep.trials {
            if let Some(folder) = setup.finished_in(path).first() {
                results.push((setup.name(), read(folder)?));
            }
        }
    }
    Ok(results)
}

pub(crate) fn compare(args: &Compare) -> Result<u8> {
    let paths = || [&args.base].into_iter().chain(&args.new);
    let results = read_all(paths())?;
    let [(base_name, base), _, ..] = &results[..] else {
        return Err(wrong(
            "give two results or more, or the folder of a sweep that has finished two.",
        ));
    };
    let mut comparisons = Vec::new();
    let mut worst = Verdict::Sound;
    for (name, run) in &results[1..] {
        let decided = tokenswarm_decide::compare::compare(base, run, args.fail_on.as_ref())
            .map_err(|refusal| {
                let cause = one_line(&report::refusal_to_compare(refusal), 1000);
                wrong(format!("can't compare {base_name} with {name}: {cause}."))
            })?;
        worst = worst.max(decided.gate.as_ref().map_or(worst, Gate::verdict));
        let mut comparison = Comparison::new((base_name, base), (name, run), &decided);
        comparison.rules = args
            .fail_on
            .iter()
            .flat_map(|rules| rules.0.clone())
            .collect();
        comparison.details = Some(format!(
            "tokenswarm compare {} --details",
            Vec::from_iter(paths().map(|path| shell_word(&path.to_string_lossy()))).join(" ")
        ));
        comparisons.push(comparison);
    }
    if let [comparison] = &comparisons[..] {
        show(&args.printing, serde_json::to_value(comparison)?, |style| {
            comparison.render(style)
        })?;
    } else {
        let lineup = Lineup::new(&results, &comparisons);
        show(&args.printing, serde_json::to_value(&lineup)?, |style| {
            lineup.render(style)
        })?;
    }
    Ok(exit::of_verdict(worst))
}
