//! Did the server find more images or recordings in its cache than it was meant to?
//!
//! It knows them by their bytes or pixels, whatever the text and the salt, and its usage doesn't
//! tell.

use tokenswarm_common::api::Task;
use tokenswarm_common::result::Status::Suspect;
use tokenswarm_common::units::percent;

use super::case::Finding::{Fail, NotApplicable, NotMeasured, Pass};
use super::case::{Case, Finding};
use crate::analyze::evidence::Evidence;
use crate::plan::Workload;

/// More hits than were asked, by this share of all images, make prefill look faster than its
/// tolerance.
const MAX_EXCESS_SHARE: f64 = 0.1;
/// Of a few images, one more or less is reused.
const SLACK_REQUESTS: f64 = 2.0;

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    match &evidence.plan.workload {
        Workload::Mix { classes, .. } if classes.iter().any(|class| class.images.count > 0) => {
            of_made_up_images(evidence)
        }
        Workload::Rows(rows) if rows.has_media => of_rows(evidence, rows.spool.count),
        Workload::Fixed { .. }
        | Workload::Mix { .. }
        | Workload::Rows(_)
        | Workload::Sessions(_) => NotApplicable,
    }
}

fn sent(evidence: &Evidence) -> f64 {
    (evidence.in_attempt().completed + evidence.counts.all_cut).max(1) as f64
}

fn of_made_up_images(evidence: &Evidence) -> Finding {
    let Some(hits) = evidence.media_hit_share() else {
        return NotMeasured("the server doesn't say which images it had cached".into());
    };
    let classes = evidence.plan.workload.classes();
    let images = || {
        classes.iter().map(|class| {
            (
                class.weight * f64::from(class.images.count),
                class.images.reuse,
            )
        })
    };
    let asked = images().map(|(weight, reuse)| weight * reuse).sum::<f64>()
        / images().map(|(weight, _)| weight).sum::<f64>();
    let found = format!(
        "the server found {} of the images in its cache",
        percent(hits)
    );
    if evidence.plan.means.turns() > 1.0 {
        return NotMeasured(format!(
            "{found}, and each turn of a conversation sends its images again"
        ));
    }
    // Which classes the few requests were of is chance too.
    let slack = if classes.len() > 1 {
        1.0 / sent(evidence).sqrt()
    } else {
        SLACK_REQUESTS / sent(evidence)
    };
    let allowed = if asked > 0.0 { asked + slack } else { 0.0 } + MAX_EXCESS_SHARE;
    let found = format!("{found}, for {} asked", percent(asked));
    if hits > allowed {
        return Fail(
            Suspect,
            format!(
                "{found}, so prefill looks faster than it is. Look for a gateway that \
                 replaces images or sends requests twice."
            ),
        );
    }
    Pass(found)
}

/// A file's own repeats are part of it. Those of a second pass are not.
fn of_rows(evidence: &Evidence, rows: u64) -> Finding {
    let are_resent =
        sent(evidence) > rows as f64 * evidence.plan.means.turns() * (1.0 + MAX_EXCESS_SHARE);
    // A recording is all of its prompt, so the prefix cache may know it too.
    let as_prefix = evidence
        .cached_share()
        .filter(|_| evidence.plan.rules.task == Task::Transcribe);
    let Some(hits) = evidence
        .media_hit_share()
        .into_iter()
        .chain(as_prefix)
        .reduce(f64::max)
    else {
        let again = if are_resent {
            "the file was sent more than once, and "
        } else {
            ""
        };
        return NotMeasured(format!(
            "{again}the server doesn't say which images or recordings it had cached"
        ));
    };
    let found = format!(
        "the server found {} of the file's images or recordings in its cache",
        percent(hits)
    );
    // An earlier cell or run may have sent them all.
    let were_known = hits > 1.0 - MAX_EXCESS_SHARE && evidence.plan.means.turns() == 1.0;
    if are_resent && hits > MAX_EXCESS_SHARE || were_known {
        return Fail(
            Suspect,
            format!(
                "{found}, since they were sent before, so it looks faster than it is. Give \
                 more of them than there are requests, or turn its caches off (vLLM: \
                 --mm-processor-cache-gb 0 --no-enable-prefix-caching)."
            ),
        );
    }
    Pass(found)
}
