//! Had the server cached as much of the prompts as was meant, and no more?

use tokenswarm_common::result::Status::Suspect;
use tokenswarm_common::units::percent;

use super::case::Finding::{Fail, NotMeasured, Pass};
use super::case::{Case, Finding};
use crate::analyze::evidence::{Evidence, FULL_CACHE, share};

/// The largest block of cache that an engine is known to use without saying so.
const UNKNOWN_BLOCK: u32 = 128;
/// Beyond the chat template, one in so many parts of a prompt may be cached unasked. Prefill looks
/// faster by as much.
const EXCESS_PARTS: f64 = 20.0;
/// Beyond its last block, one in so many parts of a prompt may be missing from the cache.
const SHORTFALL_PARTS: f64 = 10.0;
/// One in so many of a file's rows may be sent a second time.
const RESENT_ONE_IN: u64 = 20;
/// Real prompts that are cached beyond this share were sent by an earlier run.
const NEARLY_WHOLE_HITS: f64 = 0.9;
/// With no more than this share cached, the cache may simply be off.
const NO_HITS: f64 = 0.05;

pub(super) fn check(case: &Case) -> Finding {
    let evidence = case.evidence;
    let Some(cached_share) = evidence.cached_share() else {
        return NotMeasured("the server doesn't say what it had cached".into());
    };
    let found = format!(
        "{} of the prompts' tokens were cached",
        percent(cached_share)
    );

    // These are tokens of a mean prompt.
    let prompt = evidence.prompt_tokens();
    let cached = cached_share * prompt;
    let expected = expected_tokens(evidence);
    let allowed_excess = f64::from(evidence.server.template_tokens) + prompt / EXCESS_PARTS;
    let block = f64::from(evidence.server.cache_block_tokens.unwrap_or(UNKNOWN_BLOCK));
    let asked = percent(expected / prompt);

    if were_rows_resent(evidence, cached_share) && cached > allowed_excess {
        return Fail(
            Suspect,
            format!(
                "rows were sent again and {found}, so prefill looks faster than it is. Turn the \
                 server's prefix cache off, or restart it and run one cell with more rows than \
                 requests."
            ),
        );
    }
    if evidence.is_varied() && expected >= prompt {
        return NotMeasured(format!(
            "{found}, and how many could rightly be isn't known"
        ));
    }
    // How much of a mix's shared text a server keeps is a result, and can't be too little.
    if !evidence.is_varied() && cached < expected - block - prompt / SHORTFALL_PARTS {
        return Fail(
            Suspect,
            format!(
                "only {found}, for {asked} asked, so prefill slowed the cell. Turn the server's \
                 prefix cache on, keep each stream on one replica, or pass --cache cold."
            ),
        );
    }
    if cached > expected + allowed_excess {
        return Fail(
            Suspect,
            format!(
                "{found}, for {asked} asked, so prefill looks faster than it is. Turn off \
                 whatever caches new prompts."
            ),
        );
    }
    Pass(found)
}

/// How many of a prompt's tokens were meant to be cached.
fn expected_tokens(evidence: &Evidence) -> f64 {
    let workload = &evidence.plan.workload;
    if workload.is_varied() {
        evidence.prompt_tokens()
            * share(
                evidence.counts.cacheable_tokens,
                evidence.counts.nominal_tokens,
            )
    } else if workload.is_warm() {
        evidence.prompt_tokens()
    } else {
        workload.shared_tokens().into()
    }
}

/// To a server that can't be told to forget them.
fn were_rows_resent(evidence: &Evidence, cached_share: f64) -> bool {
    let Some(unseen) = evidence.unseen_rows else {
        return false;
    };
    let sent = evidence.in_attempt().completed + evidence.counts.all_cut;
    sent > unseen + unseen / RESENT_ONE_IN || cached_share > NEARLY_WHOLE_HITS
}

/// Whether the server may have dropped warm prompts for want of room. With nothing cached and room
/// to spare, the cache is off. Its prefill is then the cause of a queue, and not the effect.
pub(super) fn may_have_evicted(evidence: &Evidence) -> bool {
    let Evidence { plan, server, .. } = evidence;
    if !plan.workload.is_warm() {
        return false;
    }
    let streams_a_replica = evidence
        .streams
        .div_ceil(server.replicas.len().max(1) as u32);
    let needed_tokens =
        u64::from(streams_a_replica) * u64::from(plan.prompt_tokens + plan.max_tokens);
    let readings = evidence.readings_in_window();
    let fullest = readings
        .iter()
        .filter_map(|reading| reading.value.kv_usage)
        .reduce(f64::max);

    evidence.cached_share() > Some(NO_HITS)
        || server
            .capacity_tokens
            .is_some_and(|capacity| needed_tokens > capacity)
        || fullest.is_none_or(|usage| usage > FULL_CACHE)
        || evidence.preemptions() > 0.0
        || server
            .running_limit
            .is_some_and(|limit| evidence.streams > limit)
}
