//! Cuts the user's own text into pieces, and has the server count as many as the run needs.

use tokenswarm_common::protocol::{Calibration, CalibrationMethod};
use tokenswarm_common::units::grouped;
use tokenswarm_files::Corpus;

use super::counted_text::CountedText;
use super::crew;
use super::deployment::Deployment;
use crate::error::Error;

/// A prompt ends inside a piece of this size, where it is a token or two off.
const FINE_BYTES: usize = 96;
const USUAL_BYTES_A_TOKEN: usize = 4;
/// The texts of one question hold up no heartbeat.
const BATCH_BYTES: usize = 32 << 10;
const BATCH_PIECES: usize = 64;

/// How much is counted.
struct Budget {
    tokens: usize,
    coarse_bytes: usize,
    fine_pieces: usize,
}

impl Budget {
    /// Counting by a reply's usage costs a prefill, so it gets only what the longest prompt needs.
    fn of(method: CalibrationMethod, longest_prompt: usize) -> Self {
        let (tokens, coarse_pieces, fine_pieces) = match method {
            CalibrationMethod::Usage => (longest_prompt + longest_prompt / 4, 128, 32),
            CalibrationMethod::Tokenizer | CalibrationMethod::Estimate => {
                ((2 * longest_prompt).max(100_000), 1500, 256)
            }
        };
        let coarse_bytes = (tokens * USUAL_BYTES_A_TOKEN / coarse_pieces).max(8 * FINE_BYTES);
        Self {
            tokens,
            coarse_bytes,
            fine_pieces: fine_pieces.max(3 * coarse_bytes / FINE_BYTES),
        }
    }
}

/// From here on, the deployment's calibration takes a token for a word.
pub(super) async fn count(
    deployment: &mut Deployment<'_>,
    corpus: &Corpus,
    longest_prompt: u32,
) -> Result<(), Error> {
    if !deployment.models.calibrations.is_empty() {
        return Err(Error::Input(
            "the load's models count tokens differently, and --text is cut for one. Measure them apart, or leave --text out.".into(),
        ));
    }
    let method = deployment
        .calibration
        .method
        .unwrap_or(CalibrationMethod::Estimate);
    let budget = Budget::of(method, longest_prompt as usize);
    let mut rest = corpus.sample.as_str();
    let mut pieces: Vec<(String, u32)> = Vec::new();
    let mut tokens = 0;
    while !rest.is_empty() && (tokens < budget.tokens || pieces.len() < budget.fine_pieces) {
        let mut batch = Vec::new();
        let mut room = BATCH_BYTES
            .min(USUAL_BYTES_A_TOKEN * budget.tokens.saturating_sub(tokens))
            .max(FINE_BYTES);
        while !rest.is_empty() && room > 0 && batch.len() < BATCH_PIECES {
            let is_fine = pieces.len() + batch.len() < budget.fine_pieces;
            let piece;
            (piece, rest) = rest.split_at(cut(
                rest,
                if is_fine {
                    FINE_BYTES
                } else {
                    budget.coarse_bytes
                },
            ));
            room = room.saturating_sub(piece.len());
            batch.push(piece.to_owned());
        }
        let first = &deployment.replicas[0];
        let counts = crew::ask(deployment, first, async |member| {
            member.count(&first.target, &batch, method).await
        })
        .await?;
        tokens += counts.iter().map(|tokens| *tokens as usize).sum::<usize>();
        pieces.extend(batch.into_iter().zip(counts));
    }
    if tokens < longest_prompt as usize {
        let needed_kb = (corpus.sample.len() as f64 * f64::from(longest_prompt)
            / tokens.max(1) as f64
            / 1000.0)
            .ceil();
        return Err(Error::Input(format!(
            "--text has {} tokens, and the longest prompt has {}. Text that repeats within a prompt flatters \
             speculation. Give at least {} KB of it, or lower --contexts.",
            grouped(tokens as u64),
            grouped(longest_prompt),
            grouped(needed_kb as u64)
        )));
    }

    let least = deployment.calibration.least_tokens();
    deployment.calibration = Calibration {
        tokens_by_words: [(0, least), (longest_prompt, least + longest_prompt)].into(),
        ..deployment.calibration.clone()
    };
    deployment.text = Some(CountedText {
        fine_pieces: budget.fine_pieces.min(pieces.len()) as u32,
        pieces: pieces.into(),
    });
    Ok(())
}

/// The end of a piece of at most this size. Tokenizers begin a token with the blank before a word, or failing that
/// with a mark after one, so the pieces' tokens add up.
fn cut(text: &str, most_bytes: usize) -> usize {
    if text.len() <= most_bytes {
        return text.len();
    }
    let most = text.floor_char_boundary(most_bytes);
    let last_where = |fits: fn(char, &str) -> bool| {
        let pairs = text[..most]
            .char_indices()
            .rev()
            .map(|(at, before)| (at + before.len_utf8(), before));
        pairs
            .take_while(|(at, _)| *at > most / 4)
            .find(|(at, before)| fits(*before, &text[*at..]))
            .map(|(at, _)| at)
    };
    let before_a_word = |before: char, after: &str| {
        !before.is_whitespace()
            && after
                .strip_prefix(' ')
                .is_some_and(|word| word.starts_with(|c: char| !c.is_whitespace()))
    };
    let after_a_word = |before: char, after: &str| {
        before.is_alphanumeric() && after.starts_with(|c: char| !c.is_alphanumeric())
    };
    last_where(before_a_word)
        .or_else(|| last_where(after_a_word))
        .unwrap_or(most)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_ends_where_a_token_does() {
        for (text, piece) in [
            ("let value = 12345;", "let value"),
            ("一二三，四五六七", "一二三"),
            ("語語語語語語", "語語語"),
        ] {
            assert_eq!(&text[..cut(text, 10)], piece);
        }
    }
}
