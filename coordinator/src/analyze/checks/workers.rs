//! Did the workers stay the same? In stages, replays and soaks they needn't.

use tokenswarm_common::cause::Cause;
use tokenswarm_common::result::Status::Suspect;

use super::case::Finding::{Fail, NotApplicable, Pass};
use super::case::{Case, Finding};
use crate::analyze::cluster::tell_changes;

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    let Some(cluster) = case
        .cell
        .cluster
        .as_ref()
        .filter(|_| !evidence.plan.may_scale())
    else {
        return NotApplicable;
    };
    let what = if !cluster.changes.is_empty() {
        tell_changes(&cluster.changes)
    } else if evidence.measured.sightings.began_otherwise {
        "the workers had changed just before the load".into()
    } else if cluster.effective_workers.is_none() && evidence.failures(Cause::Cut) > 0 {
        return Fail(
            Suspect,
            "streams were cut, as when a worker dies, and a router may list a dead one for minutes. Pass --discover-workers to see each.".into(),
        );
    } else {
        return Pass("no worker was seen to come or go".into());
    };
    Fail(
        Suspect,
        format!(
            "{what}, so the figures are of no one deployment. Keep the number of workers fixed, or watch them scale with --stages."
        ),
    )
}
