//! Short requests that show what a server accepts and how it counts.

use std::time::{Duration, Instant};

use tokenswarm_common::cause::{Cause, Failure};
use tokenswarm_common::protocol::Extension::{IncludeUsage, MaxCompletionTokens};
use tokenswarm_common::protocol::{Density, Extension, Problem, ProblemKind, Trial};

use crate::api::Ask;
use crate::client::Probe;
use crate::prompt::body;
use crate::prompt::text::Writer;
use crate::reply::{Body, Output};
use crate::target;

/// A first request may have to wait for the model to load or for kernels to compile.
const PATIENCE: Duration = Duration::from_secs(120);
const PROMPT_WORDS: usize = 8;
const SHORT_REPLY: u32 = 16;
/// A server that drafts only now and then may not do so in a short reply, but does in this many tokens.
const MIDDLE_REPLY: u32 = 64;
const LONG_REPLY: u32 = 256;
/// A short reply's first and last chunks are unlike the others, so more tokens a chunk than this
/// call for a longer one.
const ABOUT_ONE_TOKEN: f64 = 1.1;

/// Sends one request, and gives the status and the reply.
async fn generate(probe: &Probe, words: usize, max_tokens: u32) -> Result<(u16, Output), Problem> {
    let target = &probe.target;
    let ask = Ask {
        max_tokens,
        force_length: true,
        cache_salt: Some(fastrand::u64(..)),
    };
    let request = body::of_prompt(target, ask, &Writer::sample(words));
    let url = target::request_url(target)?;
    let answer = probe
        .send(url.as_str(), Some(request), None, PATIENCE)
        .await?;
    Ok((
        answer.status,
        Body::read_whole(target.api, max_tokens, answer.status, &answer.body),
    ))
}

/// The server's count of a prompt, if its usage tells.
pub(super) async fn prompt_tokens(probe: &Probe, words: usize) -> Option<u32> {
    let (_, output) = generate(probe, words, 1).await.ok()?;
    output.usage.prompt?.try_into().ok()
}

/// Of replies to a prompt of a few words.
pub(super) struct Times {
    pub(super) first_token: Duration,
    /// How much longer a short reply takes, for each further token.
    pub(super) token: Option<Duration>,
}

pub(super) async fn times(probe: &Probe) -> Option<Times> {
    let timed = async |max_tokens| {
        let began = Instant::now();
        let (_, output) = generate(probe, PROMPT_WORDS, max_tokens).await.ok()?;
        let tokens = output.usage.output.unwrap_or(output.units);
        output
            .is_complete()
            .then(|| (began.elapsed(), tokens as u32))
    };
    let (one, _) = timed(1).await?;
    let (all, tokens) = timed(SHORT_REPLY).await?;
    let further = all.checked_sub(one).zip(tokens.checked_sub(1));
    Some(Times {
        first_token: one.min(all),
        token: further.and_then(|(time, tokens)| time.checked_div(tokens)),
    })
}

/// Drops the probe's extensions until the server takes a request. Returns the tokens that a chunk
/// held, if only the reply's end told.
pub(super) async fn negotiate(probe: &mut Probe, trial: Trial) -> Result<Option<Density>, Problem> {
    if trial == Trial::None {
        return Ok(None);
    }
    loop {
        let (status, output) = generate(probe, PROMPT_WORDS, SHORT_REPLY).await?;
        let Some(failure) = output.failure() else {
            return Ok(best_density(probe, &output, trial).await);
        };
        // A stream that breaks, or a server that is busy, is for the cells to count and to name.
        if status == 200 && failure.cause != Cause::Malformed {
            return Ok(None);
        }
        match next_to_try(&probe.target.extensions, &failure.message) {
            Some(extensions) if matches!(status, 400 | 422) => probe.target.extensions = extensions,
            _ => return Err(refusal(probe, status, failure)),
        }
    }
}

async fn best_density(probe: &Probe, short_reply: &Output, trial: Trial) -> Option<Density> {
    let of_short = density(short_reply)?;
    let max_tokens = if of_short.tokens > ABOUT_ONE_TOKEN {
        LONG_REPLY
    } else {
        MIDDLE_REPLY
    };
    if trial == Trial::LongIfNeeded
        && let Ok((_, long_reply)) = generate(probe, PROMPT_WORDS, max_tokens).await
    {
        return density(&long_reply).or(Some(of_short));
    }
    Some(of_short)
}

fn density(output: &Output) -> Option<Density> {
    if output.is_counted || !output.is_complete() {
        return None;
    }
    Some(Density::of(
        output.usage.output?,
        output.hidden_tokens(),
        output.units,
    ))
}

/// What to try after a 400: without the fields that it names, else without all but usage, else
/// without that too.
fn next_to_try(extensions: &[Extension], complaint: &str) -> Option<Vec<Extension>> {
    if complaint.contains(MaxCompletionTokens.name()) && !extensions.contains(&MaxCompletionTokens)
    {
        return Some([extensions, &[MaxCompletionTokens]].concat());
    }
    let without = |is_dropped: &dyn Fn(Extension) -> bool| {
        let mut kept = extensions.to_vec();
        kept.retain(|extension| *extension == MaxCompletionTokens || !is_dropped(*extension));
        (kept.len() < extensions.len()).then_some(kept)
    };
    without(&|extension| complaint.contains(extension.name()))
        .or_else(|| without(&|extension| extension != IncludeUsage))
        .or_else(|| without(&|_| true))
}

fn refusal(probe: &Probe, status: u16, failure: &Failure) -> Problem {
    let (kind, remedy) = match status {
        401 | 403 => (
            ProblemKind::Input,
            "Check --api-key, --api-key-file or OPENAI_API_KEY",
        ),
        400 | 422 => (
            ProblemKind::Input,
            "Check --model and --extra-body; a model without a chat template needs --endpoint \
             completions",
        ),
        429 => (
            ProblemKind::Unreachable,
            "That is a quota on the key, not the server's capacity. Raise it, or measure behind \
             the gateway",
        ),
        500.. => (
            ProblemKind::Unreachable,
            "Look at the server's log; --wait-ready waits for one that is loading",
        ),
        _ => (ProblemKind::Input, "Check --url, --model and --endpoint"),
    };
    let url = &probe.target.url;
    let said = target::quote(&probe.target, &failure.message);
    let said = said.trim_end_matches('.');
    Problem::new(
        kind,
        format!("{url} refused a first request: {said}. {remedy}."),
    )
}
