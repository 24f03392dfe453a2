//! Why a server had cached less of the prompts of sessions or conversations than it could have.

use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::{Cell, Topic};
use tokenswarm_common::units::{figure, percent};
use tokenswarm_stats::ratio;

use super::evidence::{Evidence, share};

/// Beyond a block of each prompt, a smaller shortfall is that of the chat template and of prompts
/// that were sent together.
const MOST_SHORTFALL: f64 = 0.02;
const UNKNOWN_BLOCK_TOKENS: u32 = 64;
/// With no more than this share cached, the cache may simply be off.
const NO_HITS: f64 = 0.01;
/// A cache also holds what ended sessions left, so it begins to forget before the open ones fill
/// it.
const CROWDED_SHARE: f64 = 0.4;

pub(super) fn note(evidence: &Evidence, cell: &Cell) -> Option<(Topic, String)> {
    let counts = &evidence.counts;
    let is_routed = evidence.server.is_balanced
        || cell
            .cluster
            .as_ref()
            .is_some_and(|cluster| cluster.workers.len() > evidence.server.replicas.len());
    let has_conversations = is_routed && evidence.plan.means.turns() > 1.0;
    let reusable = cell
        .reusable_share
        .or(ratio(counts.cacheable_tokens, counts.nominal_tokens).filter(|_| has_conversations))?;
    let cached = cell.cached_share?;
    let block_tokens = evidence
        .server
        .cache_block_tokens
        .unwrap_or(UNKNOWN_BLOCK_TOKENS);
    let shortfall = reusable - cached - f64::from(block_tokens) / evidence.prompt_tokens();
    if shortfall <= MOST_SHORTFALL {
        return None;
    }

    let (topic, cause) = match cell.reply_share {
        Some(replies) if shortfall <= replies + MOST_SHORTFALL / 2.0 => (
            Topic::CacheMisses,
            "That is about the share of its own last replies, so it seems not to know those again."
                .into(),
        ),
        // Each later turn of a conversation quotes one reply, which the server may not know again.
        None if shortfall
            <= share(counts.request_tokens, counts.nominal_tokens)
                * (1.0 - 1.0 / evidence.plan.means.turns()) =>
        {
            return None;
        }
        _ => cause(evidence, cell, cached, is_routed),
    };
    Some((
        topic,
        format!(
            "The server had cached {} of the prompts, where {} was reusable. {cause}",
            percent(cached),
            percent(reusable)
        ),
    ))
}

fn cause(evidence: &Evidence, cell: &Cell, cached: f64, is_routed: bool) -> (Topic, String) {
    const EVICTION: &str = "Run fewer sessions, or give it more KV cache";
    const ROUTING: &str = "Keep each session on one replica, for instance by --session-header";
    let server = &evidence.server;
    let needed = f64::from(
        evidence
            .plan
            .load
            .streams()
            .max(evidence.mean_open() as u32),
    ) * evidence.prompt_tokens();
    let capacity = server
        .capacity_tokens
        .map(|tokens| tokens as f64 * server.replicas.len() as f64);
    let cause = match capacity {
        Some(capacity) if needed > CROWDED_SHARE * capacity || evidence.preemptions() > 0.0 => {
            format!(
                "The likely cause is eviction: the sessions' contexts take about {} \
                 tokens, of a cache of {}. {EVICTION}.",
                figure(needed),
                figure(capacity)
            )
        }
        _ if cached <= NO_HITS => "Its prefix cache seems to be off.".into(),
        _ if is_routed => {
            return (
                Topic::RoutingMisses,
                format!(
                    "The likely cause is routing: several workers answer at this URL. {ROUTING}."
                ),
            );
        }
        Some(capacity) => format!(
            "The likely cause is routing, since the contexts take only {} of the cache. \
             {ROUTING}. A hybrid model's large blocks also lose hits.",
            percent(needed / capacity)
        ),
        None if cell.has_fault(CheckId::Queue) => {
            format!("The likely cause is eviction, since the server was saturated. {EVICTION}.")
        }
        None => format!(
            "The cause is routing or eviction, and the server doesn't report its cache's \
             size. If one session alone misses too, it is routing. {ROUTING}."
        ),
    };
    (Topic::CacheMisses, cause)
}
