//! Those of our checks that the figures in an llm-inference-bench file allow.

use tokenswarm_common::check::CheckId;
use tokenswarm_common::result::{Cell, Check, Outcome, Status};
use tokenswarm_common::units::{figure, grouped, percent};

/// That tool sizes its prompts to within this share.
const PROMPT_TOLERANCE: f64 = 0.05;
/// Two counts of tokens may differ by this share, and by a few tokens of each stream at the
/// window's edges.
const COUNT_TOLERANCE: f64 = 0.02;
const EDGE_TOKENS: f64 = 4.0;
/// Tokens must come for this share of the window, and the server must run this share of the
/// streams.
const LEAST_SHARE: f64 = 0.95;

/// A queue shows in this share of the readings, as in our own check.
const QUEUED_SHARE: f64 = 0.5;

struct Found {
    fails: bool,
    detail: String,
}

/// What a decode result tells beyond the figures that a cell keeps.
pub(super) struct Signs {
    pub(super) client_tokens: Option<f64>,
    pub(super) server_tokens: Option<f64>,
    pub(super) window_s: Option<f64>,
    pub(super) errors: Option<u64>,
    pub(super) is_capacity_limited: Option<bool>,
    /// The share of its readings in which requests were waiting.
    pub(super) queue_fraction: Option<f64>,
}

pub(super) fn judge_prefill(cell: &mut Cell) {
    begin(cell);
    add(
        cell,
        CheckId::PromptSize,
        Status::Suspect,
        prompt_size(cell),
    );
    if cell.prompt_tokens_per_s.is_none() {
        fail(cell, "the file has no speed for it.");
    }
}

pub(super) fn judge_without_speed(cell: &mut Cell, reason: &str) {
    begin(cell);
    fail(cell, reason);
}

pub(super) fn judge_decode(cell: &mut Cell, signs: &Signs) {
    begin(cell);
    add(
        cell,
        CheckId::PromptSize,
        Status::Suspect,
        prompt_size(cell),
    );
    add(
        cell,
        CheckId::TokenCount,
        Status::Suspect,
        token_count(cell, signs),
    );
    add(cell, CheckId::Stalls, Status::Suspect, stalls(cell, signs));
    add(cell, CheckId::Failures, Status::Suspect, failures(signs));
    add(cell, CheckId::Queue, Status::Saturated, queue(signs));
    add(
        cell,
        CheckId::Concurrency,
        Status::Suspect,
        concurrency(cell, signs),
    );
    add(cell, CheckId::ClientLag, Status::ClientLimited, None);
}

fn begin(cell: &mut Cell) {
    cell.status = Status::Valid;
    cell.attempts = 1;
}

fn fail(cell: &mut Cell, reason: &str) {
    add(
        cell,
        CheckId::Failures,
        Status::Failed,
        Some(Found {
            fails: true,
            detail: reason.into(),
        }),
    );
}

/// A failure makes the cell `status`, unless it is worse already.
fn add(cell: &mut Cell, id: CheckId, status: Status, found: Option<Found>) {
    let check = match found {
        None => Check::new(id, Outcome::NotMeasured, "the file doesn't show it".into()),
        Some(Found {
            fails: false,
            detail,
        }) => Check::new(id, Outcome::Pass, detail),
        Some(Found {
            fails: true,
            detail,
        }) => {
            cell.status = cell.status.min(status);
            Check::new(id, Outcome::Fail, detail)
        }
    };
    cell.checks.push(check);
}

fn prompt_size(cell: &Cell) -> Option<Found> {
    // Its context 0 is a short question.
    if cell.context_tokens == 0 {
        return None;
    }
    let sent = cell.prompt_tokens_mean?;
    let share = sent / f64::from(cell.context_tokens);
    Some(Found {
        fails: (share - 1.0).abs() > PROMPT_TOLERANCE,
        detail: format!(
            "the server counted {} tokens a prompt, for {} asked ({}).",
            figure(sent),
            grouped(cell.context_tokens),
            percent(share)
        ),
    })
}

fn token_count(cell: &Cell, signs: &Signs) -> Option<Found> {
    let ours = signs.client_tokens?;
    let theirs = signs.server_tokens?;
    let mut detail = format!(
        "the server counted {} tokens, and the client {}",
        grouped(theirs as u64),
        grouped(ours as u64)
    );
    let fails =
        (theirs - ours).abs() > COUNT_TOLERANCE * theirs + EDGE_TOKENS * f64::from(cell.streams());
    if fails {
        detail += &format!(
            ": they are {} apart. Streams went silent, or the server had other clients.",
            percent((ours / theirs - 1.0).abs())
        );
    }
    Some(Found { fails, detail })
}

fn stalls(cell: &Cell, signs: &Signs) -> Option<Found> {
    let heard_s = cell.measured_s?;
    let window_s = signs.window_s?;
    Some(Found {
        fails: heard_s < LEAST_SHARE * window_s,
        detail: format!(
            "the last token came after {} s of a window of {} s.",
            figure(heard_s),
            figure(window_s)
        ),
    })
}

fn failures(signs: &Signs) -> Option<Found> {
    let errors = signs.errors?;
    Some(Found {
        fails: errors > 0,
        detail: format!("{errors} requests failed."),
    })
}

fn queue(signs: &Signs) -> Option<Found> {
    // Early versions have only the fraction.
    if let Some(share) = signs.queue_fraction
        && (share >= QUEUED_SHARE && signs.is_capacity_limited != Some(true)
            || signs.is_capacity_limited.is_none())
    {
        return Some(Found {
            fails: share >= QUEUED_SHARE,
            detail: format!(
                "requests were waiting in {} of its readings.",
                percent(share)
            ),
        });
    }
    let fails = signs.is_capacity_limited?;
    let calls = if fails { "calls" } else { "doesn't call" };
    Some(Found {
        fails,
        detail: format!("the file {calls} it capacity-limited."),
    })
}

fn concurrency(cell: &Cell, signs: &Signs) -> Option<Found> {
    if queue(signs).is_some_and(|queue| queue.fails) {
        return None;
    }
    let running = cell.active_requests_mean?;
    let streams = cell.streams();
    Some(Found {
        fails: streams > 1 && running < LEAST_SHARE * f64::from(streams),
        detail: format!("the server ran {} of {streams} requests.", figure(running)),
    })
}
