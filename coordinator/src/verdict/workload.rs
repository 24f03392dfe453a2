//! Was the load what was asked?

use tokenswarm_common::result::Status::Suspect;
use tokenswarm_common::units::{counted, figure, grouped, percent};

use super::{Fail, Finding, NotMeasured, Pass, share};
use crate::evidence::Evidence;

/// The largest block of cache that an engine is known to use without saying so.
const UNKNOWN_BLOCK: u32 = 128;

pub(super) fn prompt_size(evidence: &Evidence) -> Finding {
    let Some(counts) = [&evidence.counts, &evidence.primed].into_iter().find(|counts| counts.prompts_counted > 0)
    else {
        return NotMeasured("the server reported no prompt's size".into());
    };
    let (asked, mean) = (evidence.intent.prompt_tokens, share(counts.prompt_tokens, counts.prompts_counted));
    let found = format!("the server counted {} tokens a prompt, for {} asked", figure(mean), grouped(asked));
    let is_mean_off = (mean - f64::from(asked)).abs() > (f64::from(asked) / 100.0).max(4.0);
    if is_mean_off || share(counts.prompts_off, counts.prompts_counted) > 0.1 {
        let remedy = "It may cut prompts to its context: raise that, or tell us its limit with --max-context";
        let remedy = if mean < f64::from(asked) {
            remedy
        } else {
            "Something adds to them: measure the server itself, not a gateway"
        };
        return Fail(Suspect, format!("{found} ({}). {remedy}.", percent(mean / f64::from(asked))));
    }
    Pass(found)
}

pub(super) fn output_size(evidence: &Evidence) -> Finding {
    let (counts, asked) = (&evidence.counts, evidence.intent.max_tokens);
    let mean = share(counts.counted_output_tokens, counts.outputs_counted);
    let found = format!("replies had {} tokens, for {} asked", figure(mean), grouped(asked));
    let tolerance = (f64::from(asked) / 100.0).max(1.0);
    match mean - f64::from(asked) {
        _ if counts.outputs_counted == 0 => NotMeasured("no reply ended with its usage in the window".into()),
        excess if excess.abs() <= tolerance => Pass(found),
        excess if excess > 0.0 => Fail(
            Suspect,
            format!("{found}. The server ignores max_tokens: look for its own field, and set it with --extra-body."),
        ),
        _ if evidence.intent.respects_eos => NotMeasured(format!("{found}, since the model may stop")),
        _ if !evidence.intent.server.forces_length => {
            NotMeasured(format!("{found}; this server can't be made to go on"))
        }
        _ => Fail(
            Suspect,
            format!("{found}. Look for a cap on output in the server or a gateway, or pass --respect-eos."),
        ),
    }
}

pub(super) fn cache(evidence: &Evidence) -> Finding {
    let (intent, prompt) = (&evidence.intent, evidence.prompt_tokens());
    let Some(cached) = evidence.cached_share() else {
        return NotMeasured("the server doesn't say what it had cached".into());
    };
    let found = format!("{} of the prompts' tokens were cached", percent(cached));
    let block = f64::from(intent.server.cache_block_tokens.unwrap_or(UNKNOWN_BLOCK));
    let expected = if intent.is_warm { prompt } else { intent.shared_tokens.into() };
    if cached * prompt < expected - block - prompt / 10.0 {
        let remedy = "Turn the server's prefix cache on, keep each stream on one replica, or pass --cache cold";
        Fail(
            Suspect,
            format!("only {found}, for {} asked, so prefill slowed the cell. {remedy}.", percent(expected / prompt)),
        )
    } else if cached * prompt > expected + f64::from(intent.template_tokens) + prompt / 20.0 {
        Fail(
            Suspect,
            format!(
                "{found}, for {} asked, so prefill looks faster than it is. Turn off whatever caches new prompts.",
                percent(expected / prompt)
            ),
        )
    } else {
        Pass(found)
    }
}

pub(super) fn thinking(evidence: &Evidence) -> Finding {
    let thought = share(evidence.counts.reasoning_tokens, evidence.counts.request_tokens);
    // A model that is forced past its end may write a stray tag, so one reply proves nothing.
    if evidence.counts.reasoned * 2 < evidence.started() - evidence.counts.failed - evidence.counts.unanswered {
        return Pass(format!(
            "the model thought in {} of {}",
            evidence.counts.reasoned,
            counted(evidence.started(), "request")
        ));
    }
    Fail(
        Suspect,
        format!(
            "thinking was asked to be off, and {} of the output was reasoning. Look up the switch in this model's chat template.",
            percent(thought)
        ),
    )
}
