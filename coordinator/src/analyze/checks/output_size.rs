//! Were the replies as long as was asked?

use tokenswarm_common::result::Status::Suspect;
use tokenswarm_common::units::{figure, grouped};

use super::case::Finding::{Fail, NotMeasured, Pass};
use super::case::{Case, Finding};
use crate::analyze::evidence::share;

/// The mean may be off by this much, or by one token: engines differ in whether they count the one
/// that ends a reply.
const TOLERANCE_PERCENT: f64 = 1.0;

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    let counts = &evidence.counts;
    if counts.outputs_counted == 0 {
        return NotMeasured("no reply ended with its usage in the window".into());
    }
    let asked = share(counts.asked_output_tokens, counts.outputs_counted);
    let mean = share(counts.counted_output_tokens, counts.outputs_counted);
    let found = format!(
        "replies had {} tokens, for {} asked",
        figure(mean),
        grouped(asked.round() as u64)
    );

    let tolerance = (asked * TOLERANCE_PERCENT / 100.0).max(1.0);
    if (mean - asked).abs() <= tolerance {
        Pass(found)
    } else if mean > asked {
        Fail(
            Suspect,
            format!(
                "{found}. The server ignores max_tokens: look for its own field, and set it with \
                 --extra-body."
            ),
        )
    } else if evidence.plan.rules.respects_eos {
        NotMeasured(format!("{found}, since the model may stop"))
    } else if !evidence.server.forces_length {
        NotMeasured(format!("{found}; this server can't be made to go on"))
    } else {
        Fail(
            Suspect,
            format!(
                "{found}. Look for a cap on output in the server or a gateway, or pass \
                 --respect-eos."
            ),
        )
    }
}
