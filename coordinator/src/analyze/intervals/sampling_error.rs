//! The chance that is known to be in a load, as shares at 95%. A short window may show none of it.

use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::Cell;
use tokenswarm_stats::Z_95;

use crate::analyze::evidence::Evidence;
use crate::analyze::settling::{Settling, prefill_share, slowdown};
use crate::plan::Regime;

/// The standard deviation of a speculating server's speed from one prompt to another, as a share.
const PROMPT_DEVIATION: f64 = 0.12;
/// A server that accepts this share of every draft is equally fast on any prompt.
const WHOLE_DRAFTS: f64 = 0.99;
/// The variance of a length at which the model stops by itself, over the square of its mean.
const STOPPING_VARIATION: f64 = 0.05;
/// A server that an open loop has slowed further is near its limit on running requests, where it
/// slows no more.
const MOST_LEVERAGE: f64 = 3.0;
/// One that is nearly always prefilling has no such limit: its queue grows.
const MOST_PREFILL_LEVERAGE: f64 = 8.0;
/// The variance of a mean over five batches is understated by about this many lifetimes.
const LOST_LIFETIMES: f64 = 3.0;

/// The standard deviation of the work that one agent's session asks for during a window, as a
/// share. Its context and its sub-agents outlast the window, so its turns are no independent draws.
const SESSION_DEVIATION: f64 = 0.22;

pub(super) struct SamplingError {
    /// The server took what it was offered, so the throughput is that of the arrivals.
    pub(super) follows_arrivals: bool,
    /// Of the mean length of the replies, and of the part of it that the model chose.
    pub(super) of_replies: f64,
    pub(super) of_stopping: f64,
    /// Of the tokens that the arrivals asked for.
    pub(super) of_work: f64,
    /// Of the prompts' tokens.
    pub(super) of_prompts: f64,
    /// One request more or less, at the window's edges.
    pub(super) of_edges: f64,
    /// What the draw of arrivals and lengths does to the time for a token.
    pub(super) of_load: f64,
    /// What speculation and an estimate of the tokens do to it.
    pub(super) of_speed: f64,
    /// Where only a reply's end tells its tokens, those of its first chunk are a guess.
    pub(super) of_first_chunk: f64,
    /// See [`prefill_share`].
    pub(super) prefill_share: f64,
    /// What an early window adds. See [`Settling::bias`].
    pub(super) bias: f64,
    /// Batches that are no longer than the load's memory resemble each other, and show too little
    /// of its swings. Their interval is widened by this factor.
    pub(super) memory_factor: f64,
}

impl SamplingError {
    pub(super) fn of(cell: &Cell, evidence: &Evidence) -> Self {
        let plan = &evidence.plan;
        let settling = Settling::of(evidence);
        let requests = match cell.requests_per_s {
            Some(rate) if plan.regime().is_steady() && rate > 0.0 => rate * evidence.length_s(),
            _ => evidence.started() as f64,
        };
        let margin = |variation: f64| count_margin(variation, requests / plan.means.turns());

        // A run that sends a file's rows sends the same ones every time.
        let is_drawn = plan.regime().is_steady() || plan.is_drawn();
        let [of_lengths, of_prompts] =
            [plan.means.output_variation(), plan.means.prompt_variation()]
                .map(|variation| if is_drawn { variation } else { 0.0 });
        let counts = &evidence.counts;
        let stops_by_itself = counts.counted_output_tokens != counts.asked_output_tokens
            && !cell.has_passed(CheckId::OutputSize);
        let of_stopping = if stops_by_itself {
            STOPPING_VARIATION
        } else {
            0.0
        };
        let of_replies = of_lengths + of_stopping;

        let follows_arrivals = evidence.is_open() && !cell.has_fault(CheckId::Backlog);
        let of_arrivals = if follows_arrivals {
            plan.arrival_variation()
        } else {
            0.0
        };
        let of_edges = if plan.regime().is_steady() {
            1.0 / requests
        } else {
            0.0
        };
        let slowdown = if follows_arrivals {
            slowdown(evidence)
        } else {
            1.0
        };
        let prefill_share = usual_prefill_share(evidence);
        let of_load = if follows_arrivals {
            let by_prefill = (prefill_share / (1.0 - prefill_share)).min(MOST_PREFILL_LEVERAGE)
                * margin(of_arrivals + of_prompts);
            by_prefill.max((slowdown - 1.0).min(MOST_LEVERAGE) * margin(of_arrivals + of_replies))
        } else {
            let pause_share = settling
                .as_ref()
                .map_or(0.0, |settling| settling.pause_share);
            (prefill_share.max(pause_share) * (margin(of_prompts + of_replies) + of_edges))
                .hypot(sessions_margin(evidence))
        };
        Self {
            follows_arrivals,
            of_replies: margin(of_replies),
            of_stopping: margin(of_stopping),
            of_work: margin(of_arrivals + of_replies),
            of_prompts: margin(of_prompts),
            of_edges,
            of_load,
            of_speed: speculation_margin(cell, evidence).hypot(evidence.estimate_margin()),
            of_first_chunk: first_chunk_margin(evidence),
            prefill_share,
            bias: settling.as_ref().map_or(0.0, |settling| settling.bias),
            memory_factor: settling.map_or(1.0, |settling| {
                (1.0 + LOST_LIFETIMES / settling.lifetimes.max(1.0)).sqrt()
            }),
        }
    }
}

/// A window that happened to miss a mix's rare long prompts had less prefill than the load has.
fn usual_prefill_share(evidence: &Evidence) -> f64 {
    let seen = prefill_share(evidence);
    let missed = (evidence.plan.means.prompt_tokens() / evidence.prompt_tokens()).max(1.0);
    seen * missed / (1.0 - seen + seen * missed)
}

/// The first chunk may hold one token, where the others hold many.
fn first_chunk_margin(evidence: &Evidence) -> f64 {
    if evidence.in_window().uncounted_chunks == 0 {
        return 0.0;
    }
    let guessed = evidence.assumed_tokens_per_chunk().unwrap_or(1.0) - 1.0;
    (guessed / evidence.plan.means.reply_tokens()).max(0.0)
}

/// Of a sum over so many sessions. A small sum is likelier to be under its mean than over it.
pub(super) fn count_margin(variation: f64, sessions: f64) -> f64 {
    let standard_error = (variation / sessions).sqrt();
    Z_95 * standard_error + standard_error.powi(2)
}

/// Each prompt has its own acceptance rate. A warm stream has only one prompt, however long it
/// runs.
fn speculation_margin(cell: &Cell, evidence: &Evidence) -> f64 {
    let accepts_all = cell
        .server
        .as_ref()
        .is_some_and(|server| server.acceptance_rate > Some(WHOLE_DRAFTS));
    if !evidence.may_speculate() || accepts_all {
        return 0.0;
    }
    let workload = &evidence.plan.workload;
    let prompts = if !workload.is_warm() {
        evidence.started()
    } else if workload.shared_tokens() >= evidence.plan.prompt_tokens {
        1
    } else {
        evidence.most_decoding()
    };
    // Only the tokens that were guessed depend on the prompt. Two a step are the usual case.
    let tokens_a_step = cell
        .server
        .as_ref()
        .and_then(|server| server.tokens_per_step)
        .unwrap_or(evidence.observed_tokens_per_chunk().max(2.0));
    let guessed = (2.0 * (1.0 - 1.0 / tokens_a_step)).max(0.0);
    Z_95 * PROMPT_DEVIATION * guessed / (prompts.max(1) as f64).sqrt()
}

fn sessions_margin(evidence: &Evidence) -> f64 {
    if evidence.regime != Regime::Sessions {
        return 0.0;
    }
    Z_95 * SESSION_DEVIATION / f64::from(evidence.plan.load.streams()).sqrt()
}
