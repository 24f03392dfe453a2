//! Did the model think, although the user had turned that off?

use tokenswarm_common::result::Status::Suspect;
use tokenswarm_common::units::{counted, percent};

use super::case::Finding::{Fail, Pass};
use super::case::{Case, Finding};
use crate::analyze::evidence::share;

pub(super) fn check(case: &Case) -> Finding {
    let counts = &case.evidence.counts;
    let started = case.evidence.started();
    let answered = started - counts.failed - counts.unanswered;
    // A model that is forced past its end may write a stray tag, so it takes half of the replies.
    if counts.reasoned * 2 < answered {
        return Pass(format!(
            "the model thought in {} of {}",
            counts.reasoned,
            counted(started, "request")
        ));
    }
    let thought = percent(share(counts.reasoning_tokens, counts.request_tokens));
    Fail(
        Suspect,
        format!(
            "thinking was asked to be off, and {thought} of the output was reasoning. Look up the \
             switch in this model's chat template."
        ),
    )
}
