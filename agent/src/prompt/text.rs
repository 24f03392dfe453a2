//! Prompts of an exact size that differ from each other, without a tokenizer here.
//!
//! A prompt of n words is the first n of one endlessly repeated page, with the words of each class shuffled within
//! each page. Tokenizers split at spaces first, so all prompts of n words have the same number of tokens, and the
//! server need count only one. Whole pages are shared between prompts, so a long prompt costs little memory.

use std::ops::Range;
use std::sync::OnceLock;

use bytes::Bytes;
use fastrand::Rng;
use tokenswarm_common::seed::mix;
use tokenswarm_proto::v1::Calibration;

pub(crate) use super::grammar::PAGE_WORDS;
use super::grammar::{CLASSES, PAGE, tag};

const POOL_PAGES: usize = 1024;
const OPENING: &str = "Log";
const INSTRUCTION: &str = " Continue this story at great length.";

/// About how many tokens the tag, the instruction and the end of a chat template take.
pub(crate) const CLOSING_TOKENS: u32 = 18;

/// Writes the prompts of one seed. Their text needs no escaping in JSON.
pub(crate) struct Writer {
    seed: u64,
    pool: Vec<OnceLock<Bytes>>,
}

impl Writer {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            seed,
            pool: vec![OnceLock::new(); POOL_PAGES],
        }
    }

    /// Each passage of the beginning depends on the seed and its name, up to the word given. The rest depends on `own`.
    pub(crate) fn prompt(&self, words: usize, beginning: &[(usize, u64)], own: u64) -> Vec<Bytes> {
        let (mut pieces, mut shared) = (vec![Bytes::from_static(OPENING.as_bytes())], 0);
        for (end, name) in beginning {
            let end = (*end).clamp(shared, words);
            self.passage(
                shared..end,
                &mut Rng::with_seed(mix(&[self.seed, 1, *name])),
                &mut pieces,
            );
            shared = end;
        }
        let mut rng = Rng::with_seed(mix(&[self.seed, 2, own]));
        pieces.push(tag(&mut rng).into());
        self.passage(shared..words, &mut rng, &mut pieces);
        pieces.push(Bytes::from_static(INSTRUCTION.as_bytes()));
        pieces
    }

    /// A later message of a conversation.
    pub(crate) fn message(&self, words: usize, own: u64) -> Vec<Bytes> {
        let mut pieces = Vec::new();
        self.passage(
            0..words,
            &mut Rng::with_seed(mix(&[self.seed, 3, own])),
            &mut pieces,
        );
        pieces
    }

    /// A prompt that shares nothing with any other, in one piece.
    pub(crate) fn sample(words: usize) -> String {
        String::from_utf8_lossy(&Self::new(fastrand::u64(..)).prompt(words, &[], 0).concat())
            .into_owned()
    }

    fn passage(&self, mut words: Range<usize>, rng: &mut Rng, pieces: &mut Vec<Bytes>) {
        // An odd stride visits every page of the pool before any twice. A repeat would be a gift to speculation.
        let (mut page, stride) = (
            rng.u32(..) as usize % POOL_PAGES,
            (rng.u32(..) as usize % POOL_PAGES) | 1,
        );
        while !words.is_empty() {
            let start = words.start % PAGE_WORDS;
            let length = words.len().min(PAGE_WORDS - start);
            pieces.push(if length == PAGE_WORDS {
                page = (page + stride) % POOL_PAGES;
                let write = || {
                    shuffled(
                        0..PAGE_WORDS,
                        &mut Rng::with_seed(mix(&[self.seed, 0, page as u64])),
                    )
                };
                self.pool[page].get_or_init(write).clone()
            } else {
                shuffled(start..start + length, rng)
            });
            words.start += length;
        }
    }
}

fn shuffled(range: Range<usize>, rng: &mut Rng) -> Bytes {
    let words = &PAGE[range];
    let mut bags: [Vec<&str>; CLASSES.len()] = Default::default();
    words
        .iter()
        .filter_map(|word| Some((word.class?, word.text)))
        .for_each(|(class, text)| bags[class].push(text));
    let mut draw = |class: usize| {
        let place = rng.u32(..bags[class].len() as u32);
        bags[class].swap_remove(place as usize)
    };
    let text: String = words
        .iter()
        .flat_map(|word| {
            [
                " ",
                word.class.map_or(word.text, &mut draw),
                word.punctuation,
            ]
        })
        .collect();
    text.into_bytes().into_boxed_slice().into()
}

/// The number of words that comes closest to `tokens`: between the counts that are known, or in line with them.
pub(crate) fn words_for(calibration: &Calibration, tokens: u32) -> usize {
    let knots = || {
        calibration
            .tokens_by_words
            .iter()
            .map(|(words, tokens)| (f64::from(*words), f64::from(*tokens)))
    };
    let wanted = f64::from(tokens);
    let Some((first, below)) = knots().next().zip(knots().rfind(|knot| knot.1 <= wanted)) else {
        return 0;
    };
    let slope = |from: (f64, f64), to: (f64, f64)| {
        (to.1 > from.1).then(|| (to.0 - from.0) / (to.1 - from.1))
    };
    let above = knots().find(|knot| knot.0 > below.0);
    let words_a_token = above
        .and_then(|above| slope(below, above))
        .or(slope(first, below))
        .unwrap_or(0.85);
    (below.0 + (wanted - below.1) * words_a_token).round() as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(seed: u64, words: usize, shared: usize, own: u64) -> String {
        String::from_utf8(
            Writer::new(seed)
                .prompt(words, &[(shared, 0)], own)
                .concat(),
        )
        .unwrap()
    }

    #[test]
    fn prompts_of_one_length_hold_the_same_words_but_for_the_tag() {
        let sorted = |text: String, shared: usize| {
            let mut words: Vec<String> = text
                .split(' ')
                .map(|word| word.replace(['.', ',', '?'], ""))
                .collect();
            words.drain(1 + shared..7 + shared);
            words.sort();
            words
        };
        assert_eq!(
            sorted(text(1, 1500, 0, 0), 0),
            sorted(text(2, 1500, 700, 5), 700)
        );
    }

    #[test]
    fn prompts_part_where_the_shared_beginning_ends() {
        let common_words = |a: String, b: String| {
            a.split(' ')
                .zip(b.split(' '))
                .take_while(|(a, b)| a == b)
                .count()
        };
        assert_eq!(
            common_words(text(1, 2000, 700, 0), text(1, 2000, 700, 1)),
            701
        );
        assert_eq!(common_words(text(1, 2000, 0, 0), text(1, 2000, 0, 1)), 1);
        assert!(common_words(text(1, 2000, 700, 0), text(2, 2000, 700, 0)) < 8);
    }

    #[test]
    fn sizes_between_and_beyond_the_known_counts_are_in_line_with_them() {
        let calibration = Calibration {
            tokens_by_words: [(0, 40), (100, 160), (1000, 1140)].into(),
            ..Default::default()
        };
        assert_eq!(
            [10, 40, 100, 160, 1140, 2240].map(|tokens| words_for(&calibration, tokens)),
            [0, 0, 50, 100, 1000, 2000]
        );
    }
}
