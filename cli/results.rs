//! Reads the results that a command names.

use std::path::Path;

use anyhow::Result;
use tokenswarm_common::result::Run;
use tokenswarm_common::slo::Slo;
use tokenswarm_common::text::one_line;
use tokenswarm_coordinator::{read_result_text, read_series};
use tokenswarm_report as report;

use crate::exit::wrong;

/// Ours or another tool's.
pub(crate) fn read(path: &Path) -> Result<Run> {
    let text = read_result_text(path)?;
    let run = Run::from_json(&text).or_else(|cause| report::import(&text).unwrap_or(Err(cause)));
    let file = if path.is_dir() {
        path.join("result.json")
    } else {
        path.into()
    };
    run.map_err(|cause| {
        wrong(format!(
            "can't read {}: {}.",
            file.display(),
            one_line(&cause, 300)
        ))
    })
}

/// The run that was read from `path`, as if it had had this SLO. A `result.json` that has left its
/// histograms behind is judged by its percentiles.
pub(crate) fn judged_by(slo: Option<&Slo>, mut run: Run, path: &Path) -> Result<Run> {
    if let Some(slo) = slo {
        if run.has_tenants() {
            return Err(wrong(format!(
                "{} has classes that are judged each by itself, so one --slo can't judge it again. Change their slo, and run it again.",
                path.display()
            )));
        }
        slo.require_measurable(run.workload.whole_replies)
            .map_err(wrong)?;
        tokenswarm_decide::slo::rejudge(&mut run, slo, |cell| read_series(path, cell));
    }
    Ok(run)
}
