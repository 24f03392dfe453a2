//! Why a server had cached less of agents' prompts than it could have.

use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::Cell;
use tokenswarm_common::units::{figure, percent};

use super::evidence::Evidence;

/// Beyond a block of each prompt, a smaller shortfall is that of the chat template and of prompts
/// that were sent together.
const MOST_SHORTFALL: f64 = 0.02;
const UNKNOWN_BLOCK_TOKENS: u32 = 64;
/// With no more than this share cached, the cache may simply be off.
const NO_HITS: f64 = 0.01;
/// A cache also holds what ended sessions left, so it begins to forget before the open ones fill
/// it.
const CROWDED_SHARE: f64 = 0.4;

pub(super) fn note(evidence: &Evidence, cell: &Cell) -> Option<String> {
    let reusable = cell.reusable_share?;
    let cached = cell.cached_share?;
    let block_tokens = evidence
        .server
        .cache_block_tokens
        .unwrap_or(UNKNOWN_BLOCK_TOKENS);
    let shortfall = reusable - cached - f64::from(block_tokens) / evidence.prompt_tokens();
    if shortfall <= MOST_SHORTFALL {
        return None;
    }

    let cause = if shortfall <= cell.reply_share.unwrap_or(0.0) + MOST_SHORTFALL / 2.0 {
        "That is about the share of its own last replies, so it seems not to know those again."
            .into()
    } else {
        cause(evidence, cell, cached)
    };
    Some(format!(
        "The server had cached {} of the prompts, where {} was reusable. {cause}",
        percent(cached),
        percent(reusable)
    ))
}

fn cause(evidence: &Evidence, cell: &Cell, cached: f64) -> String {
    const EVICTION: &str = "Run fewer sessions, or give it more KV cache";
    const ROUTING: &str = "Keep each session on one replica, for instance by --session-header";
    let server = &evidence.server;
    let needed = f64::from(evidence.plan.load.streams()) * evidence.prompt_tokens();
    let capacity = server
        .capacity_tokens
        .map(|tokens| tokens as f64 * server.replicas.len() as f64);
    match capacity {
        _ if server.is_balanced => {
            format!("The likely cause is routing: several servers answer at this URL. {ROUTING}.")
        }
        Some(capacity) if needed > CROWDED_SHARE * capacity || evidence.preemptions() > 0.0 => {
            format!(
                "The likely cause is eviction: the sessions' contexts take about {} \
                 tokens, of a cache of {}. {EVICTION}.",
                figure(needed),
                figure(capacity)
            )
        }
        _ if cached <= NO_HITS => "Its prefix cache seems to be off.".into(),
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
    }
}
