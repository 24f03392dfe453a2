//! Was the load what was asked?

use tokenswarm_common::result::Status::Suspect;
use tokenswarm_common::tally::Merge;
use tokenswarm_common::units::{counted, figure, grouped, percent};
use tokenswarm_proto::v1::Second;

use super::{Fail, Finding, NotMeasured, Pass, share};
use crate::evidence::{Evidence, FULL_CACHE, Intent};

/// The largest block of cache that an engine is known to use without saying so.
const UNKNOWN_BLOCK: u32 = 128;

pub(super) fn prompt_size(evidence: &Evidence) -> Finding {
    let Some(counts) = [&evidence.counts, &evidence.primed]
        .into_iter()
        .find(|counts| counts.prompts_sized > 0)
    else {
        return NotMeasured(
            if evidence.counts.prompts_counted > 0 {
                "real prompts have no size that was asked"
            } else {
                "the server reported no prompt's size"
            }
            .into(),
        );
    };
    let [asked, mean] = [counts.asked_prompt_tokens, counts.sized_prompt_tokens]
        .map(|sum| share(sum, counts.prompts_sized));
    let found = format!(
        "the server counted {} tokens a prompt, for {} asked",
        figure(mean),
        grouped(asked.round() as u64)
    );
    // Sizes between those that were calibrated are each a few tokens off.
    let is_off = match evidence.intent.is_varied {
        true => (mean - asked).abs() > (asked / 50.0).max(8.0),
        false => {
            (mean - asked).abs() > (asked / 100.0).max(4.0)
                || share(counts.prompts_off, counts.prompts_sized) > 0.1
        }
    };
    if is_off {
        let remedy = "It may cut prompts to its context: raise that, or tell us its limit with --max-context";
        let remedy = if mean < asked {
            remedy
        } else {
            "Something adds to them: measure the server itself, not a gateway"
        };
        return Fail(
            Suspect,
            format!("{found} ({}). {remedy}.", percent(mean / asked)),
        );
    }
    Pass(found)
}

pub(super) fn output_size(evidence: &Evidence) -> Finding {
    let counts = &evidence.counts;
    let [asked, mean] = [counts.asked_output_tokens, counts.counted_output_tokens]
        .map(|sum| share(sum, counts.outputs_counted));
    let found = format!(
        "replies had {} tokens, for {} asked",
        figure(mean),
        grouped(asked.round() as u64)
    );
    let tolerance = (asked / 100.0).max(1.0);
    match mean - asked {
        _ if counts.outputs_counted == 0 => {
            NotMeasured("no reply ended with its usage in the window".into())
        }
        excess if excess.abs() <= tolerance => Pass(found),
        excess if excess > 0.0 => Fail(
            Suspect,
            format!(
                "{found}. The server ignores max_tokens: look for its own field, and set it with --extra-body."
            ),
        ),
        _ if evidence.intent.respects_eos => {
            NotMeasured(format!("{found}, since the model may stop"))
        }
        _ if !evidence.intent.server.forces_length => {
            NotMeasured(format!("{found}; this server can't be made to go on"))
        }
        _ => Fail(
            Suspect,
            format!(
                "{found}. Look for a cap on output in the server or a gateway, or pass --respect-eos."
            ),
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
    let expected = match intent {
        Intent {
            is_varied: true, ..
        } => {
            prompt
                * share(
                    evidence.counts.cacheable_tokens,
                    evidence.counts.nominal_tokens,
                )
        }
        Intent { is_warm: true, .. } => prompt,
        _ => intent.shared_tokens.into(),
    };
    let allowed = f64::from(intent.template_tokens) + prompt / 20.0;
    let sent = Second::total(evidence.total.seconds.values()).completed + evidence.counts.all_cut;
    // Nearly whole hits tell of an earlier run with the same file.
    if intent
        .unseen_rows
        .is_some_and(|rows| sent > rows + rows / 20 || cached > 0.9)
        && cached * prompt > allowed
    {
        return Fail(
            Suspect,
            format!(
                "rows were sent again and {found}, so prefill looks faster than it is. Turn the server's prefix cache off, or restart it and run one cell with more rows than requests."
            ),
        );
    }
    // How much of a mix's shared text a server keeps is a result.
    if intent.is_varied && expected >= prompt {
        NotMeasured(format!(
            "{found}, and how many could rightly be isn't known"
        ))
    } else if !intent.is_varied && cached * prompt < expected - block - prompt / 10.0 {
        let remedy = "Turn the server's prefix cache on, keep each stream on one replica, or pass --cache cold";
        Fail(
            Suspect,
            format!(
                "only {found}, for {} asked, so prefill slowed the cell. {remedy}.",
                percent(expected / prompt)
            ),
        )
    } else if cached * prompt > expected + allowed {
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

/// With nothing cached and room to spare, the cache is off. Its prefill is then the cause of a queue, and not the effect.
pub(super) fn may_have_evicted(evidence: &Evidence) -> bool {
    let (intent, readings) = (&evidence.intent, evidence.readings_in_window());
    let fullest = readings
        .iter()
        .filter_map(|(_, reading)| reading.kv_usage)
        .reduce(f64::max);
    let need = u64::from(intent.streams.div_ceil(intent.replicas.len().max(1) as u32))
        * u64::from(intent.prompt_tokens + intent.max_tokens);
    evidence.cached_share() > Some(0.05)
        || intent
            .server
            .capacity
            .as_ref()
            .is_some_and(|capacity| need > capacity.tokens)
        || fullest.is_none_or(|usage| usage > FULL_CACHE)
        || evidence.preemptions() > 0.0
        || intent
            .running_limit
            .is_some_and(|limit| intent.streams > limit)
}

pub(super) fn thinking(evidence: &Evidence) -> Finding {
    let thought = share(
        evidence.counts.reasoning_tokens,
        evidence.counts.request_tokens,
    );
    // A model that is forced past its end may write a stray tag, so one reply proves nothing.
    if evidence.counts.reasoned * 2
        < evidence.started() - evidence.counts.failed - evidence.counts.unanswered
    {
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
