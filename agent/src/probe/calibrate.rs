//! Learns how many words of the built-in text make prompts of the sizes asked, as the server counts them.

use tokenswarm_proto::v1::{Calibration, Problem, ProblemKind};

use super::trial;
use crate::client::Probe;
use crate::engine;
use crate::prompt::text::{PAGE_WORDS, Writer, words_for};
use crate::target::problem;

const PAGE: u32 = PAGE_WORDS as u32;

/// Typical of current tokenizers and chat templates, for a server that tells nothing.
const ESTIMATE: [(u32, u32); 2] = [(0, 30), (PAGE, 710)];

pub(crate) async fn calibrate(
    probe: &Probe,
    sizes: &[u32],
    any_size: bool,
) -> Result<Calibration, Problem> {
    let engine = engine::named(&probe.target.engine);
    let tokenized = |words: u32| async move {
        engine
            .count_tokens(probe, &Writer::sample(words as usize))
            .await
    };
    let used = |words: u32| async move {
        u32::try_from(trial::prompt_tokens(probe, words as usize).await?).ok()
    };
    // A gateway may add a system prompt that the tokenizer's route never sees. Usage is what the checks go by.
    let calibration = match (tokenized(0).await, used(0).await) {
        (Some(empty), other) if other.is_none_or(|other| other == empty) => {
            fit("tokenizer", empty, sizes, any_size, tokenized).await
        }
        (_, Some(empty)) => fit("usage", empty, sizes, any_size, used).await,
        _ => Calibration {
            method: "estimate".into(),
            tokens_by_words: ESTIMATE.into(),
        },
    };
    let least = calibration.tokens_by_words[&0];
    match sizes.iter().find(|size| **size + 4 < least) {
        Some(size) => Err(problem(
            ProblemKind::Input,
            format!(
                "a context of {size} tokens is too short: with the chat template, the shortest prompt has {least}. Raise --contexts."
            ),
        )),
        None => Ok(calibration),
    }
}

/// The text repeats each page, so no count of more than about a page is needed, however long the prompts.
async fn fit<F: Future<Output = Option<u32>>>(
    method: &str,
    empty: u32,
    sizes: &[u32],
    any_size: bool,
    count: impl Fn(u32) -> F,
) -> Calibration {
    let mut known = Calibration {
        method: method.into(),
        tokens_by_words: [(0, empty)].into(),
    };
    let mut page = None;
    // A server that has failed to count once isn't kept waiting for again at each size.
    let mut is_counting = true;
    if sizes.iter().any(|size| *size > empty + PAGE * 3 / 2)
        && let Some(tokens) = count(PAGE).await.filter(|tokens| *tokens > empty)
    {
        known.tokens_by_words.insert(PAGE, tokens);
        page = Some(tokens - empty);
    }
    for words in (1..=6).map(|step| PAGE * step / 6).filter(|_| any_size) {
        let Some(tokens) = count(words).await.filter(|tokens| *tokens > empty) else {
            break;
        };
        known.tokens_by_words.insert(words, tokens);
    }
    let mut derived = Vec::new();
    for size in sizes {
        let (pages, in_pages) = page.map_or((0, 0), |page| {
            (
                size.saturating_sub(empty) / page,
                size.saturating_sub(empty) / page * page,
            )
        });
        let rest = size - in_pages;
        // A prompt may fall short by a token or two but not run over, since it may be meant to fill the context.
        let mut words = words_for(&known, rest) as u32;
        for _ in 0..6 {
            let tokens = match known.tokens_by_words.get(&words) {
                Some(tokens) => Some(*tokens),
                None if is_counting => count(words).await.filter(|tokens| *tokens > empty),
                None => None,
            };
            is_counting &= tokens.is_some();
            let Some(tokens) = tokens else { break };
            known.tokens_by_words.insert(words, tokens);
            words = match words_for(&known, rest) as u32 {
                next if tokens > rest => next.min(words.saturating_sub(1)),
                next if rest - tokens > 2 && next != words => next,
                _ => break,
            };
        }
        derived.push((pages * PAGE + words, *size));
    }
    // The count of no words stays as it is: it is the least that a prompt can have.
    known
        .tokens_by_words
        .extend(derived.into_iter().filter(|(words, _)| *words > 0));
    known
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A tokenizer with a token for each three letters of a word, and a template of 25.
    fn count(words: u32) -> u32 {
        25 + Writer::sample(words as usize)
            .split([' ', '.', ',', '?'])
            .map(|word| word.len().div_ceil(3).max(1) as u32)
            .sum::<u32>()
    }

    #[tokio::test]
    async fn prompts_come_within_four_tokens_from_short_counts_alone() {
        let sizes = [64, 100, 512, 1024, 2040, 8192, 257_024];
        let short_only = async |words| Some(count(words)).filter(|_| words <= PAGE);
        let calibration = fit("usage", count(0), &sizes, false, short_only).await;
        for size in sizes {
            let tokens = count(words_for(&calibration, size) as u32);
            assert!((size - 4..=size).contains(&tokens), "{tokens} for {size}");
        }
    }
}
