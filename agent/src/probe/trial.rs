//! Short requests that show what a server accepts and how it counts.

use std::time::Duration;

use tokenswarm_proto::v1::{Cause, Extension, Failure, Problem, ProblemKind};

use crate::client::Probe;
use crate::prompt::body::{self, Ask};
use crate::prompt::text::Writer;
use crate::target::{self, problem};
use crate::wire::density::Density;
use crate::wire::reply::{Output, Reply};

/// A first request may have to wait for the model to load or for kernels to compile.
const PATIENCE: Duration = Duration::from_secs(120);

/// Sends one request. A status of 200 comes with the reply's outcome set.
async fn generate(probe: &Probe, words: usize, max_tokens: u32) -> Result<(u16, Output), Problem> {
    let ask = Ask {
        max_tokens,
        force_length: true,
        cache_salt: Some(fastrand::u64(..)),
    };
    let (before, after) = body::around(&probe.target, ask);
    let url = target::completions_url(&probe.target)?;
    let answer = probe
        .send(
            url.as_str(),
            Some(before + &Writer::sample(words) + after),
            None,
            PATIENCE,
        )
        .await?;
    let mut reply = Reply::new(max_tokens);
    reply.feed(format!("HTTP/1.0 {} \r\n\r\n", answer.status).as_bytes(), 0);
    reply.feed(&answer.body, 0);
    reply.close(0);
    Ok((answer.status, reply.output))
}

/// The server's count of a prompt, if its usage tells.
pub(super) async fn prompt_tokens(probe: &Probe, words: usize) -> Option<u64> {
    generate(probe, words, 1).await.ok()?.1.usage.prompt
}

/// Drops extensions until the server takes a request, and returns the tokens that a chunk held, if it said.
pub(super) async fn settle(
    probe: &mut Probe,
    may_be_long: bool,
) -> Result<Option<Density>, Problem> {
    loop {
        let (status, output) = generate(probe, 8, 16).await?;
        let Some(Err(failure)) = &output.outcome else {
            // A short reply's first and last chunks are unlike the others, so several tokens a chunk call for a longer one.
            return Ok(match tokens_per_chunk(&output) {
                Some(ratio) if ratio.tokens > 1.1 && may_be_long => generate(probe, 8, 256)
                    .await
                    .ok()
                    .and_then(|(_, longer)| tokens_per_chunk(&longer))
                    .or(Some(ratio)),
                ratio => ratio,
            });
        };
        let extensions: Vec<_> = probe.target.extensions().collect();
        match fewer(&extensions, &failure.message).filter(|_| matches!(status, 400 | 422)) {
            Some(fewer) => probe.target.extensions = fewer.into_iter().map(Into::into).collect(),
            // A stream that breaks, or a server that is busy, is for the cells to count and to name.
            None if status == 200 && failure.cause() != Cause::Malformed => return Ok(None),
            None => return Err(refusal(probe, status, failure)),
        }
    }
}

fn tokens_per_chunk(output: &Output) -> Option<Density> {
    let tokens = output
        .usage
        .output
        .filter(|_| !output.is_counted && output.outcome == Some(Ok(())))?;
    Some(Density::of(tokens, output.hidden_tokens(), output.units))
}

/// What to try after a 400: without the fields that it names, else without all but usage, else without that too.
fn fewer(extensions: &[Extension], complaint: &str) -> Option<Vec<Extension>> {
    use Extension::{IncludeUsage, MaxCompletionTokens};
    let is_named = |extension: &Extension| {
        *extension != MaxCompletionTokens && complaint.contains(&extension.name())
    };
    let without = |drop: &dyn Fn(&Extension) -> bool| {
        Some(
            extensions
                .iter()
                .filter(|extension| !drop(extension))
                .copied()
                .collect::<Vec<_>>(),
        )
        .filter(|kept| kept.len() < extensions.len())
    };
    if complaint.contains("max_completion_tokens") && !extensions.contains(&MaxCompletionTokens) {
        return Some([extensions, &[MaxCompletionTokens]].concat());
    }
    without(&is_named)
        .or_else(|| without(&|extension| ![IncludeUsage, MaxCompletionTokens].contains(extension)))
        .or_else(|| without(&|extension| *extension == IncludeUsage))
}

fn refusal(probe: &Probe, status: u16, failure: &Failure) -> Problem {
    let (kind, remedy) = match status {
        401 | 403 => (
            ProblemKind::Input,
            "Check --api-key, --api-key-file or OPENAI_API_KEY",
        ),
        400 | 422 => (
            ProblemKind::Input,
            "Check --model and --extra-body; a model without a chat template needs --endpoint completions",
        ),
        429 => (
            ProblemKind::Unreachable,
            "That is a quota on the key, not the server's capacity. Raise it, or measure behind the gateway",
        ),
        500.. => (
            ProblemKind::Unreachable,
            "Look at the server's log; --wait-ready waits for one that is loading",
        ),
        _ => (ProblemKind::Input, "Check --url, --model and --endpoint"),
    };
    let said = target::quote(&probe.target, &failure.message);
    problem(
        kind,
        format!(
            "{} refused a first request: {}. {remedy}.",
            probe.target.url,
            said.trim_end_matches('.')
        ),
    )
}
