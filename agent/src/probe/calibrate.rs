//! Learns how many words of the built-in text make prompts of the sizes asked, as the server counts
//! them.

use tokenswarm_common::protocol::{Calibration, CalibrationMethod, Problem};

use super::trial;
use crate::client::Probe;
use crate::engine;
use crate::prompt::text::{PAGE_WORDS, Writer, words_for};

const PAGE: u32 = PAGE_WORDS as u32;
/// Typical of current tokenizers and chat templates, for a server that tells nothing.
const ESTIMATE: [(u32, u32); 2] = [(0, 30), (PAGE, 710)];
/// A context may be this many tokens below the shortest prompt, which is within what the checks
/// allow.
const SHORT_CONTEXT_SLACK: u32 = 4;
/// For prompts of any size, a page is counted in this many steps.
const STEPS_A_PAGE: u32 = 6;
/// The most counts that are asked for one size.
const MOST_TRIES: usize = 6;
/// A prompt may fall this short, but never run over, since it may be meant to fill the context.
const MOST_SHORTFALL: u32 = 2;

/// With `any_size`, it also counts enough of the text for the sizes in between.
pub(crate) async fn calibrate(
    probe: &Probe,
    sizes: &[u32],
    any_size: bool,
) -> Result<Calibration, Problem> {
    let engine = engine::of(&probe.target);
    let by_tokenizer = |words: u32| async move {
        engine
            .count_tokens(probe, &Writer::sample(words as usize))
            .await
    };
    let by_usage = |words: u32| trial::prompt_tokens(probe, words as usize);

    // A gateway may add a system prompt that the tokenizer's route never sees. Usage is what the
    // checks go by.
    let calibration = match (by_tokenizer(0).await, by_usage(0).await) {
        (Some(empty), used) if used.is_none_or(|used| used == empty) => {
            fit(
                CalibrationMethod::Tokenizer,
                empty,
                sizes,
                any_size,
                by_tokenizer,
            )
            .await
        }
        (_, Some(empty)) => fit(CalibrationMethod::Usage, empty, sizes, any_size, by_usage).await,
        (_, None) => Calibration {
            method: Some(CalibrationMethod::Estimate),
            tokens_by_words: ESTIMATE.into(),
        },
    };

    let least = calibration.least_tokens();
    if let Some(size) = sizes
        .iter()
        .find(|size| **size + SHORT_CONTEXT_SLACK < least)
    {
        return Err(Problem::input(format!(
            "a context of {size} tokens is too short: with the chat template, the shortest prompt \
             has {least}. Raise --contexts."
        )));
    }
    Ok(calibration)
}

/// The text repeats each page, so no count of more than about a page is needed, however long the
/// prompts. `empty` is the count of a prompt without words.
async fn fit<F: Future<Output = Option<u32>>>(
    method: CalibrationMethod,
    empty: u32,
    sizes: &[u32],
    any_size: bool,
    ask: impl Fn(u32) -> F,
) -> Calibration {
    let mut counter = Counter {
        known: Calibration {
            method: Some(method),
            tokens_by_words: [(0, empty)].into(),
        },
        ask,
        has_failed: false,
    };
    let mut page_tokens = None;
    if sizes.iter().any(|size| *size > empty + PAGE * 3 / 2) {
        page_tokens = counter.count(PAGE).await.map(|tokens| tokens - empty);
    }
    if any_size {
        for step in 1..=STEPS_A_PAGE {
            if counter.count(PAGE * step / STEPS_A_PAGE).await.is_none() {
                break;
            }
        }
    }

    let mut derived = Vec::new();
    for size in sizes {
        let pages = page_tokens.map_or(0, |page_tokens| size.saturating_sub(empty) / page_tokens);
        let rest = size - pages * page_tokens.unwrap_or(0);
        let words = pages * PAGE + counter.words_within(rest).await;
        // The count of no words stays as it is: it is the least that a prompt can have.
        if words > 0 {
            derived.push((words, *size));
        }
    }
    counter.known.tokens_by_words.extend(derived);
    counter.known
}

/// Asks the server for counts, and keeps them.
struct Counter<A> {
    known: Calibration,
    ask: A,
    /// A server that has failed to count once isn't waited for again at each size.
    has_failed: bool,
}

impl<A: Fn(u32) -> F, F: Future<Output = Option<u32>>> Counter<A> {
    async fn count(&mut self, words: u32) -> Option<u32> {
        let tokens = (self.ask)(words).await?;
        if tokens <= self.known.least_tokens() {
            return None;
        }
        self.known.tokens_by_words.insert(words, tokens);
        Some(tokens)
    }

    /// The number of words whose prompt comes closest to `size` tokens from below.
    async fn words_within(&mut self, size: u32) -> u32 {
        let mut words = words_for(&self.known, size) as u32;
        for _ in 0..MOST_TRIES {
            let mut tokens = self.known.tokens_by_words.get(&words).copied();
            if tokens.is_none() && !self.has_failed {
                tokens = self.count(words).await;
            }
            let Some(tokens) = tokens else {
                self.has_failed = true;
                break;
            };
            let next = words_for(&self.known, size) as u32;
            if tokens > size {
                words = next.min(words.saturating_sub(1));
            } else if size - tokens > MOST_SHORTFALL && next != words {
                words = next;
            } else {
                break;
            }
        }
        words
    }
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
        let calibration = fit(
            CalibrationMethod::Usage,
            count(0),
            &sizes,
            false,
            short_only,
        )
        .await;
        for size in sizes {
            let tokens = count(words_for(&calibration, size) as u32);
            assert!((size - 4..=size).contains(&tokens), "{tokens} for {size}");
        }
    }
}
