//! Has the server count the pieces of the user's own text.

use futures_util::{StreamExt, TryStreamExt, stream};
use tokenswarm_common::protocol::{CalibrationMethod, Problem};

use super::pilot;
use crate::client::Probe;
use crate::engine;
use crate::prompt::own_text::escaped;
use crate::prompt::text::around;
use crate::target;

/// For a server that tells nothing.
const USUAL_BYTES_A_TOKEN: usize = 4;
const AT_ONCE: usize = 4;

/// The tokens that each text adds to a prompt.
pub(crate) async fn count(
    probe: &Probe,
    texts: &[String],
    method: CalibrationMethod,
) -> Result<Vec<u32>, Problem> {
    let empty = prompt_tokens(probe, "", method).await?;
    let counts = Vec::from_iter(texts.iter().map(|text| prompt_tokens(probe, text, method)));
    stream::iter(counts)
        .buffered(AT_ONCE)
        .map_ok(|tokens| tokens.saturating_sub(empty))
        .try_collect()
        .await
}

async fn prompt_tokens(
    probe: &Probe,
    text: &str,
    method: CalibrationMethod,
) -> Result<u32, Problem> {
    let prompt = around(text);
    let tokens = match method {
        CalibrationMethod::Tokenizer => {
            engine::of(&probe.target).count_tokens(probe, &prompt).await
        }
        CalibrationMethod::Usage => {
            pilot::prompt_tokens(probe, &String::from_utf8_lossy(&escaped(&prompt))).await
        }
        CalibrationMethod::Estimate => Some((text.len() / USUAL_BYTES_A_TOKEN) as u32),
    };
    tokens.ok_or_else(|| {
        Problem::input(format!(
            "{} didn't count a piece of --text, so no prompt can be cut to its size. Look at its log and at any quota.",
            target::describe(&probe.target)
        ))
    })
}
