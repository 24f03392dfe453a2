//! Did a gateway answer from its store of replies, in the model's place?

use tokenswarm_common::protocol::Replays;
use tokenswarm_common::result::Status::Suspect;
use tokenswarm_common::units::counted;

use super::case::Finding::{Fail, NotApplicable, Pass};
use super::case::{Case, Finding};
use crate::analyze::evidence::Evidence;

const REMEDY: &str = "so the figures are its cache's and not the model's. Turn its reply cache off, or \
     send new prompts: --cache cold, or a --workload";

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    let replayed = evidence.counts.replayed;
    if replayed > 0 {
        let requests = counted(replayed, "request");
        return Fail(
            Suspect,
            format!("a gateway answered {requests} with a stored reply, {REMEDY}."),
        );
    }
    match evidence.server.replays {
        None => NotApplicable,
        Some(Replays::Marked) => Pass("the gateway marks its stored replies, and sent none".into()),
        Some(Replays::Unmarked) if may_be_replayed(evidence) => Fail(
            Suspect,
            format!(
                "a gateway answers a repeated request with a stored reply, and this cell may \
                 repeat its requests, {REMEDY}."
            ),
        ),
        Some(Replays::Unmarked) => {
            Pass("a gateway stores replies, but no request here could get one".into())
        }
    }
}

/// A stored reply comes quickly, so there was none if no request ended.
fn may_be_replayed(evidence: &Evidence) -> bool {
    let workload = &evidence.plan.workload;
    let completed = evidence.in_attempt().completed;
    // A file may repeat a row, and an earlier run may have sent it.
    let resends_rows = evidence.sends_known_rows;
    let shares_whole_prompts = workload
        .classes()
        .iter()
        .any(|class| class.prefix_share >= 1.0);
    completed > 0 && (workload.is_warm() || resends_rows || shares_whole_prompts)
}
