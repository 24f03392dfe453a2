//! Learns how many words of the built-in text make prompts of the sizes asked, as the server counts
//! them.

use tokenswarm_common::api::Api;
use tokenswarm_common::images::Images;
use tokenswarm_common::protocol::{Calibration, CalibrationMethod, Problem};

use super::pilot;
use crate::client::Probe;
use crate::engine;
use crate::prompt::code::Code;
use crate::prompt::text::{PAGE_WORDS, Writer, words_for};
use crate::target;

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
/// A server that drops an image may leave a line end in its place.
const MOST_TOKENS_OF_NO_IMAGE: u64 = 2;
/// A prompt may fall this short, but never run over, since it may be meant to fill the context.
const MOST_SHORTFALL: u32 = 2;
/// So many more words make a longer prompt with any tokenizer.
const SURELY_A_TOKEN_WORDS: u32 = 8;
/// No tokenizer makes fewer or more tokens of a word of this text, which has over five characters.
const TOKENS_A_WORD: std::ops::Range<f64> = 0.7..4.0;
/// So few fit any model.
const TRIAL_WORDS: u32 = 32;

/// With `any_size`, it also counts enough of the text for the sizes in between.
pub(crate) async fn calibrate(
    probe: &Probe,
    sizes: &[u32],
    any_size: bool,
    images: &[Images],
    has_codes: bool,
) -> Result<Calibration, Problem> {
    let sample = |words: u32| {
        Writer::sample_with(
            words as usize,
            has_codes.then(|| Code::of(fastrand::u64(..), 0)),
        )
    };
    let query_tokens = query_tokens(probe).await;
    let engine = engine::of(&probe.target);
    let by_tokenizer = |words: u32| async move { engine.count_tokens(probe, &sample(words)).await };
    let by_usage = |words: u32| async move {
        Some(
            pilot::prompt_tokens(probe, &sample(words))
                .await?
                .saturating_sub(query_tokens),
        )
    };

    // A gateway may add a system prompt that the tokenizer's route never sees. Usage is what the
    // checks go by.
    let (counted, mut used) = (by_tokenizer(0).await, by_usage(0).await);
    let mut miscounts_prompts = false;
    if let Some(empty) = used.filter(|_| used != counted)
        && let Some(longer) = by_usage(TRIAL_WORDS).await
    {
        miscounts_prompts = !TOKENS_A_WORD
            .contains(&(f64::from(longer.saturating_sub(empty)) / f64::from(TRIAL_WORDS)));
        used = used.filter(|_| !miscounts_prompts);
    }
    let mut calibration = match (counted, used) {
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
            ..Calibration::default()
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
    calibration.miscounts_prompts = miscounts_prompts;
    calibration.query_tokens = if miscounts_prompts { 0 } else { query_tokens };
    for images in images.iter().filter(|_| !miscounts_prompts) {
        calibration.image_tokens.extend(
            image_tokens(probe, *images)
                .await?
                .map(|tokens| (images.name(), tokens)),
        );
    }
    Ok(calibration)
}

/// All of a rerank request's tokens but those of its document. 0 for any other API.
async fn query_tokens(probe: &Probe) -> u32 {
    const ONE_TOKEN: &str = "a";
    if probe.target.api != Api::Rerank {
        return 0;
    }
    let exchange = pilot::send_prompt(probe, ONE_TOKEN, Images::default(), 1).await;
    let tokens = exchange
        .ok()
        .and_then(|exchange| exchange.output.usage.prompt);
    tokens.map_or(0, |tokens| tokens.saturating_sub(1) as u32)
}

/// What these images add to a prompt. None if the server counts nothing.
async fn image_tokens(probe: &Probe, images: Images) -> Result<Option<u32>, Problem> {
    let prompt = Writer::sample(pilot::PROMPT_WORDS);
    let with = pilot::send_prompt(probe, &prompt, images, 1).await?.output;
    let url = target::describe(&probe.target);
    if let Some(failure) = with.failure() {
        let said = target::quote(&probe.target, &failure.message);
        return Err(Problem::input(format!(
            "{url} refused a request with images ({}): {}. Check that the model takes \
                 images, and so many of this size.",
            images.name(),
            said.trim_end_matches('.')
        )));
    }
    let without = pilot::send_prompt(probe, &prompt, Images::default(), 1)
        .await?
        .output;
    match with.usage.prompt.zip(without.usage.prompt) {
        Some((with, without)) if with <= without + MOST_TOKENS_OF_NO_IMAGE => {
            Err(Problem::input(format!(
                "{url} counts {with} tokens for a prompt with images, and {without} \
                     without, so it seems to drop them. Check that the model takes images."
            )))
        }
        counts => Ok(counts.map(|(with, without)| (with - without) as u32)),
    }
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
            ..Calibration::default()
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
        // A server that cuts prompts counts the same however long they get.
        let has_stopped_rising = self
            .known
            .tokens_by_words
            .range(..words.saturating_sub(SURELY_A_TOKEN_WORDS))
            .any(|(_, fewer)| *fewer >= tokens);
        if tokens <= self.known.least_tokens() || has_stopped_rising {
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
