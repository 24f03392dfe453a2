//! Were the prompts as long as was asked, by the server's count?
//!
//! The tolerance is [`prompt_tolerance`], which agents also hold each request to.

use tokenswarm_common::api::Task;
use tokenswarm_common::result::Status::Suspect;
use tokenswarm_common::tally::prompt_tolerance;
use tokenswarm_common::units::{figure, grouped, percent};

use super::case::Finding::{Fail, NotApplicable, NotMeasured, Pass};
use super::case::{Case, Finding};
use crate::analyze::evidence::share;

/// Sizes between those that were calibrated are each a few tokens off, so their mean gets this many
/// times the tolerance.
const VARIED_TOLERANCES: f64 = 2.0;
/// A user's text is cut inside a counted piece, where a shared beginning ends and where the prompt does.
const CUT_TOKENS: f64 = 8.0;
/// Prompts that are too long and too short could cancel out in the mean. This share may be off.
const MAX_OFF_SHARE: f64 = 0.1;
/// No tokenizer makes less than this of what we guess from a real text's length.
const LEAST_SHARE_OF_A_GUESS: f64 = 0.5;

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    let counts = evidence.prompt_counts();
    if evidence.plan.rules.task == Task::Transcribe {
        return NotApplicable;
    }
    let counted = share(counts.prompt_tokens, counts.prompts_counted);
    let guessed = share(counts.nominal_tokens, evidence.started());
    if counts.prompts_sized == 0
        && evidence.plan.rules.task == Task::Pool
        && counts.prompts_counted > 0
        && counted < LEAST_SHARE_OF_A_GUESS * guessed
    {
        return Fail(
            Suspect,
            format!(
                "the server counted {} tokens an input, where their text has about {}. It \
                     may cut them to its limit: shorten the rows.",
                figure(counted),
                figure(guessed)
            ),
        );
    }

    if counts.prompts_sized == 0 {
        let reason = if evidence.server.miscounts_prompts {
            "the server's usage isn't in tokens"
        } else if evidence.counts.prompts_counted > 0 {
            "real prompts have no size that was asked"
        } else {
            "the server reported no prompt's size"
        };
        return NotMeasured(reason.into());
    }
    // Each input of a batch is a prompt.
    let prompts = counts.prompts_sized * u64::from(evidence.plan.inputs());
    let asked = share(counts.asked_prompt_tokens, prompts);
    let mean = share(counts.sized_prompt_tokens, prompts);
    let found = format!(
        "the server counted {} tokens a prompt, for {} asked",
        figure(mean),
        grouped(asked.round() as u64)
    );

    let error = (mean - asked).abs();
    let is_off = if evidence.plan.rules.cuts_text {
        error > VARIED_TOLERANCES * prompt_tolerance(asked) + CUT_TOKENS
    } else if evidence.is_varied() {
        error > VARIED_TOLERANCES * prompt_tolerance(asked)
    } else {
        error > prompt_tolerance(asked)
            || share(counts.prompts_off, counts.prompts_sized) > MAX_OFF_SHARE
    };
    if !is_off {
        return Pass(found);
    }
    let remedy = if mean < asked {
        "It may cut prompts to its context: raise that, or give its limit with --max-context"
    } else {
        "Something adds to them: measure the server itself, not a gateway"
    };
    Fail(
        Suspect,
        format!("{found} ({}). {remedy}.", percent(mean / asked)),
    )
}
