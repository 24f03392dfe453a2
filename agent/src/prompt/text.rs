//! Prompts of an exact size that differ from each other, without a tokenizer here.
//!
//! A prompt of n words is the first n of one endlessly repeated page, with the words of each class
//! shuffled within each page. Tokenizers split at spaces first, so all prompts of n words have the
//! same number of tokens, and the server need count only one. Whole pages are shared between
//! prompts, so a long prompt costs little memory.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use bytes::Bytes;
use fastrand::Rng;
use tokenswarm_common::protocol::Calibration;
use tokenswarm_common::seed::mix;

use super::code::Code;
pub(crate) use super::grammar::PAGE_WORDS;
use super::grammar::{CLASSES, PAGE, Word, tag};

const POOL_PAGES: usize = 1024;
pub(super) const OPENING: &str = "Log";
pub(super) const INSTRUCTION: &str = " Continue this story at great length.";
/// About how many tokens the tag, the instruction and the end of a chat template take.
pub(crate) const CLOSING_TOKENS: u32 = 18;
const QUESTION: &str = " Begin your reply with the eight digits of the code at the top.";
/// About what a code and the question for it add to those.
pub(super) const CODE_TOKENS: u32 = 26;
/// Of current tokenizers on this text, for when the server's counts don't tell.
const USUAL_WORDS_A_TOKEN: f64 = 0.85;

/// Words, by their class.
type Bags = [Vec<&'static str>; CLASSES.len()];
static BAGS: LazyLock<Bags> = LazyLock::new(|| by_class(&PAGE));

/// A part of a prompt's beginning. Passages of one name have the same text.
pub(super) struct Passage {
    pub(super) end_word: usize,
    pub(super) name: u64,
    /// A few words have too few orders for all such passages to differ, so they are drawn afresh.
    pub(super) is_short_block: bool,
    /// The JSON that follows it, where it must be a block of its own.
    pub(super) after: Option<&'static str>,
}

/// Keeps the draws for each purpose apart, under one seed.
#[derive(Clone, Copy)]
enum Purpose {
    PoolPage,
    SharedPassage,
    OwnText,
    Message,
}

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

    fn rng(&self, purpose: Purpose, name: u64) -> Rng {
        Rng::with_seed(mix(&[self.seed, purpose as u64, name]))
    }

    /// The text after the beginning depends on `text_seed`.
    pub(super) fn prompt(
        &self,
        words: usize,
        beginning: &[Passage],
        text_seed: u64,
        code: Option<Code>,
    ) -> Vec<Bytes> {
        let mut pieces = vec![Bytes::from_static(OPENING.as_bytes())];
        let mut written = 0;
        for kind in beginning.chunk_by(|a, b| a.is_short_block == b.is_short_block) {
            let mut short_blocks = String::new();
            for passage in kind {
                let end = passage.end_word.clamp(written, words);
                let mut rng = self.rng(Purpose::SharedPassage, passage.name);
                if passage.is_short_block {
                    draw(written..end, &mut rng, &mut short_blocks);
                } else {
                    self.write(written..end, &mut rng, &mut pieces);
                }
                pieces.extend(passage.after.map(Bytes::from));
                written = end;
            }
            pieces.push(short_blocks.into());
        }
        let mut rng = self.rng(Purpose::OwnText, text_seed);
        pieces.push(own_beginning(code, &mut rng));
        self.write(written..words, &mut rng, &mut pieces);
        pieces.extend(closing(code, INSTRUCTION));
        pieces
    }

    /// A later message of a conversation.
    pub(super) fn message(&self, words: usize, text_seed: u64) -> Vec<Bytes> {
        let mut pieces = Vec::new();
        self.write(
            0..words,
            &mut self.rng(Purpose::Message, text_seed),
            &mut pieces,
        );
        pieces
    }

    /// A prompt that shares nothing with any other, in one piece.
    pub(crate) fn sample(words: usize) -> String {
        Self::sample_with(words, None)
    }

    pub(crate) fn sample_with(words: usize, code: Option<Code>) -> String {
        let pieces = Self::new(fastrand::u64(..)).prompt(words, &[], 0, code);
        String::from_utf8_lossy(&pieces.concat()).into_owned()
    }

    fn write(&self, mut words: Range<usize>, rng: &mut Rng, pieces: &mut Vec<Bytes>) {
        // An odd stride visits every page of the pool before any twice. A repeat would be a gift to
        // speculation.
        let mut page = rng.u32(..) as usize % POOL_PAGES;
        let stride = (rng.u32(..) as usize % POOL_PAGES) | 1;
        while !words.is_empty() {
            let start = words.start % PAGE_WORDS;
            let length = words.len().min(PAGE_WORDS - start);
            if length == PAGE_WORDS {
                page = (page + stride) % POOL_PAGES;
                pieces.push(self.pool_page(page));
            } else {
                pieces.push(shuffled(start..start + length, rng));
            }
            words.start += length;
        }
    }

    fn pool_page(&self, page: usize) -> Bytes {
        let write = || shuffled(0..PAGE_WORDS, &mut self.rng(Purpose::PoolPage, page as u64));
        self.pool[page].get_or_init(write).clone()
    }
}

/// The start of a prompt's own part, which tells it from all others.
pub(super) fn own_beginning(code: Option<Code>, rng: &mut Rng) -> Bytes {
    let code = code.map(|code| format!(" Code: {}.", code.digits()));
    (code.unwrap_or_default() + &tag(rng)).into()
}

pub(super) fn closing(
    code: Option<Code>,
    instruction: &'static str,
) -> impl Iterator<Item = Bytes> {
    [instruction]
        .into_iter()
        .chain(code.map(|_| QUESTION))
        .map(Bytes::from)
}

/// A new prompt that holds only this text.
pub(crate) fn around(text: &str) -> String {
    format!("{OPENING}{}{text}{INSTRUCTION}", tag(&mut Rng::new()))
}

fn by_class(words: &[Word]) -> Bags {
    let mut bags = Bags::default();
    for word in words {
        if let Some(class) = word.class {
            bags[class].push(word.text);
        }
    }
    bags
}

/// These words of the page, with those of each class in another order.
pub(super) fn shuffled(range: Range<usize>, rng: &mut Rng) -> Bytes {
    let words = &PAGE[range];
    let mut bags = by_class(words);
    let mut text = String::new();
    for word in words {
        let drawn = match word.class {
            Some(class) => {
                let place = rng.u32(..bags[class].len() as u32);
                bags[class].swap_remove(place as usize)
            }
            None => word.text,
        };
        text.extend([" ", drawn, word.punctuation]);
    }
    text.into_bytes().into_boxed_slice().into()
}

/// Adds these words of the endless page, each replaced by any of its class. Over many words, they
/// take as many tokens as the page's own.
fn draw(words: Range<usize>, rng: &mut Rng, text: &mut String) {
    for place in words {
        let word = PAGE[place % PAGE_WORDS];
        let drawn = match word.class {
            Some(class) => BAGS[class][rng.u32(..BAGS[class].len() as u32) as usize],
            None => word.text,
        };
        text.extend([" ", drawn, word.punctuation]);
    }
}

/// One of the server's counts.
#[derive(Clone, Copy)]
struct Count {
    words: f64,
    tokens: f64,
}

/// The number of words that comes closest to `tokens`: between the counts that are known, or in
/// line with them.
pub(crate) fn words_for(calibration: &Calibration, tokens: u32) -> usize {
    let counts = || {
        calibration
            .tokens_by_words
            .iter()
            .map(|(words, tokens)| Count {
                words: f64::from(*words),
                tokens: f64::from(*tokens),
            })
    };
    let wanted = f64::from(tokens);
    let (Some(first), Some(below)) = (
        counts().next(),
        counts().rfind(|count| count.tokens <= wanted),
    ) else {
        return 0;
    };
    let above = counts().find(|count| count.words > below.words);
    let slope = |from: Count, to: Count| {
        (to.tokens > from.tokens).then(|| (to.words - from.words) / (to.tokens - from.tokens))
    };
    let words_a_token = above
        .and_then(|above| slope(below, above))
        .or(slope(first, below))
        .unwrap_or(USUAL_WORDS_A_TOKEN);
    (below.words + (wanted - below.tokens) * words_a_token).round() as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(seed: u64, words: usize, shared: usize, own: u64) -> String {
        String::from_utf8(
            Writer::new(seed)
                .prompt(
                    words,
                    &[Passage {
                        end_word: shared,
                        name: 0,
                        is_short_block: false,
                        after: None,
                    }],
                    own,
                    None,
                )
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
