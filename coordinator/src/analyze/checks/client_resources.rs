//! Did an agent run out of files, ports or memory?

use tokenswarm_common::cause::{Cause, Failure};
use tokenswarm_common::result::Status::ClientLimited;
use tokenswarm_common::tally::{Merge, Series};

use super::case::Finding::{Fail, Pass};
use super::case::{Case, Finding};
use crate::execute::Part;

pub(super) fn check(case: &Case) -> Finding {
    let measured = &case.evidence.measured;
    for part in &measured.parts {
        if let Some(error) = shortage(part, measured.gave_up) {
            return Fail(
                ClientLimited,
                format!(
                    "agent {} ran out of files, ports or memory ({error}). Raise its hard limit \
                     on open files or its range of ports, or add an agent.",
                    part.name
                ),
            );
        }
    }
    Pass("no agent ran out of files or ports".into())
}

/// The system's words for it. An attempt that gave up may never have reached its window, so there a
/// failure in the warm-up counts too.
fn shortage(part: &Part, gave_up: bool) -> Option<String> {
    let series = Series::total(part.series.values());
    if let Some(failures) = series.failures.get(&Cause::ClientResources.code()) {
        return Some(failures.sample.clone());
    }
    let last = Failure::from(series.last_failure.as_ref()?);
    (gave_up && last.cause == Cause::ClientResources).then_some(last.message)
}
