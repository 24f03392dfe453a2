//! Prompts that are cut from the user's own text, and cost no copy.
//!
//! The text comes in pieces that the server has counted, and whose tokens add up. A prompt is a run of long pieces
//! and then one of short pieces, so only its last few tokens are a guess. It has no piece twice.

use std::ops::Range;

use bytes::Bytes;
use fastrand::Rng;
use serde_json::Value;
use tokenswarm_common::seed::mix;

use super::code::Code;
use super::grammar::{PLAIN_TAG_WORDS, tag_words};
use super::text::{OPENING, Passage, closing, own_beginning};

const INSTRUCTION: &str = " Continue this text at great length.";
/// So many words tell a short block from the others that may stand in its place.
const SHORT_TAG_WORDS: usize = 2;
/// A cut goes back this many bytes at most, to end with a whole word.
const LONGEST_WORD: usize = 12;

struct Piece {
    /// With its JSON escapes.
    text: Bytes,
    /// Its tokens' places in the whole text.
    tokens: Range<usize>,
}

impl Piece {
    /// The byte at about this token of the whole text. No character or escape is split there.
    fn byte_at(&self, token: usize) -> usize {
        let even = self.text.len() * (token - self.tokens.start) / self.tokens.len();
        let bytes_before = || (0..=even).rev();
        let is_an_end = |at: &usize| *at == 0 || *at == self.text.len();
        let is_before_a_word = |at: &usize| is_an_end(at) || self.text[*at] == b' ';
        let is_between_characters = |at: &usize| {
            is_an_end(at) || self.text[*at] & 0xc0 != 0x80 && self.text[at - 1] != b'\\'
        };
        bytes_before()
            .take(LONGEST_WORD)
            .find(is_before_a_word)
            .or_else(|| bytes_before().find(is_between_characters))
            .unwrap_or(0)
    }

    fn slice(&self, tokens: Range<usize>) -> Bytes {
        let start = self.byte_at(tokens.start);
        self.text.slice(start..self.byte_at(tokens.end).max(start))
    }
}

pub(crate) struct OwnText {
    pieces: Vec<Piece>,
    /// The first so many are short.
    fine_pieces: usize,
}

/// As it stands between quotes in JSON.
pub(crate) fn escaped(text: &str) -> Bytes {
    let quoted = Bytes::from(Value::from(text).to_string());
    quoted.slice(1..quoted.len() - 1)
}

impl OwnText {
    /// Each piece comes with its tokens. None has a control character but line ends and tabs. There is at least one
    /// short piece.
    pub(crate) fn new<'a>(
        pieces: impl IntoIterator<Item = (&'a str, u32)>,
        fine_pieces: usize,
    ) -> Self {
        let mut end = 0;
        let piece = |(text, tokens): (&str, u32)| {
            let start = end;
            end += tokens.max(1) as usize;
            Piece {
                text: escaped(text),
                tokens: start..end,
            }
        };
        Self {
            pieces: pieces.into_iter().map(piece).collect(),
            fine_pieces,
        }
    }

    fn tokens(&self) -> usize {
        self.pieces.last().map_or(0, |piece| piece.tokens.end)
    }

    /// A tag of the passage's name, and then the text at these places from where `root` begins. So a passage that is
    /// cut short is the beginning of the whole. Each of its ends is a few tokens off.
    pub(super) fn write_passage(
        &self,
        root: u64,
        name: u64,
        places: Range<usize>,
        tag_length: usize,
        prompt: &mut Vec<Bytes>,
    ) {
        let tagged = places.len().min(tag_length);
        prompt.push(tag_words(&mut Rng::with_seed(name), tagged).into());
        let mut at = (root % self.tokens() as u64) as usize + places.start + tagged;
        let mut left = places.len() - tagged;
        while left > 0 {
            at %= self.tokens();
            let piece = &self.pieces[self.pieces.partition_point(|piece| piece.tokens.end <= at)];
            let end = piece.tokens.end.min(at + left);
            prompt.push(piece.slice(at..end));
            left -= end - at;
            at = end;
        }
    }
}

/// Goes round one kind of piece.
struct Lap<'a> {
    pieces: &'a [Piece],
    next: usize,
    /// Before it comes to where it began.
    tokens_left: usize,
}

impl<'a> Lap<'a> {
    fn new(pieces: &'a [Piece], rng: &mut Rng) -> Self {
        let ends = pieces.first().zip(pieces.last());
        Self {
            pieces,
            next: rng.usize(..pieces.len().max(1)),
            tokens_left: ends.map_or(0, |(first, last)| last.tokens.end - first.tokens.start),
        }
    }

    fn take(&mut self) -> &'a Piece {
        let piece = &self.pieces[self.next];
        self.next = (self.next + 1) % self.pieces.len();
        self.tokens_left = self.tokens_left.saturating_sub(piece.tokens.len());
        piece
    }

    fn take_within(&mut self, tokens: &mut usize) -> Option<&'a Piece> {
        let next = self
            .pieces
            .get(self.next)
            .filter(|_| self.tokens_left > 0)?;
        *tokens = tokens.checked_sub(next.tokens.len())?;
        Some(self.take())
    }

    /// Leaves at least `kept` tokens.
    fn skip_some(&mut self, kept: usize, rng: &mut Rng) {
        let mut tokens = rng.usize(..=self.tokens_left.saturating_sub(kept) / 2);
        while self.take_within(&mut tokens).is_some() {}
    }
}

/// Cuts the messages of one session.
pub(super) struct Cutter<'a> {
    text: &'a OwnText,
    seed: u64,
    coarse: Lap<'a>,
    fine: Lap<'a>,
}

impl<'a> Cutter<'a> {
    /// Sessions that begin alike must have one `root`.
    pub(super) fn new(text: &'a OwnText, seed: u64, root: u64) -> Self {
        let (fine, coarse) = text.pieces.split_at(text.fine_pieces);
        let mut rng = Rng::with_seed(mix(&[seed, root]));
        Self {
            text,
            seed,
            coarse: Lap::new(coarse, &mut rng),
            fine: Lap::new(fine, &mut rng),
        }
    }

    /// The text after the beginning depends on `text_seed`. A passage's words are tokens here.
    pub(super) fn prompt(
        &mut self,
        tokens: usize,
        beginning: &[Passage],
        text_seed: u64,
        code: Option<Code>,
    ) -> Vec<Bytes> {
        let mut prompt = vec![Bytes::from(OPENING)];
        let name = |passage: &Passage| mix(&[self.seed, passage.name]);
        let mut rng = Rng::with_seed(mix(&[self.seed, text_seed]));
        let mut written = 0;
        if let [first, _, ..] = beginning {
            // So many blocks would use up the short pieces.
            for passage in beginning {
                let end = passage.end_word.clamp(written, tokens);
                let tag_length = if passage.is_short_block {
                    SHORT_TAG_WORDS
                } else {
                    PLAIN_TAG_WORDS
                };
                self.text.write_passage(
                    name(first),
                    name(passage),
                    written..end,
                    tag_length,
                    &mut prompt,
                );
                prompt.extend(passage.after.map(Bytes::from));
                written = end;
            }
            prompt.push(own_beginning(code, &mut rng));
            self.text
                .write_passage(name(first), 0, written..tokens, 0, &mut prompt);
        } else {
            if let [shared] = beginning {
                let tagged = tokens.min(PLAIN_TAG_WORDS);
                written = shared.end_word.clamp(tagged, tokens);
                prompt.push(tag_words(&mut Rng::with_seed(name(shared)), tagged).into());
                prompt.extend(self.message(written - tagged));
                prompt.extend(shared.after.map(Bytes::from));
                self.coarse.skip_some(tokens - written, &mut rng);
                self.fine.skip_some(
                    (tokens - written).saturating_sub(self.coarse.tokens_left),
                    &mut rng,
                );
            }
            prompt.push(own_beginning(code, &mut rng));
            prompt.extend(self.message(tokens - written));
        }
        prompt.extend(closing(code, INSTRUCTION));
        prompt
    }

    pub(super) fn message(&mut self, mut tokens: usize) -> Vec<Bytes> {
        let mut message = Vec::new();
        while let Some(piece) = self.coarse.take_within(&mut tokens) {
            message.push(piece.text.clone());
        }
        while tokens > 0 {
            let piece = self.fine.take();
            let taken = tokens.min(piece.tokens.len());
            message.push(piece.slice(piece.tokens.start..piece.tokens.start + taken));
            tokens -= taken;
        }
        message
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Each word is a token, and none comes twice.
    fn numbered() -> OwnText {
        let mut next = 10_000;
        let mut piece = |words: u32| {
            next += words;
            (
                String::from_iter((next - words..next).map(|word| format!(" w{word}"))),
                words,
            )
        };
        let pieces = Vec::from_iter([20; 40].into_iter().chain([200; 30]).map(&mut piece));
        OwnText::new(
            pieces.iter().map(|(text, tokens)| (text.as_str(), *tokens)),
            40,
        )
    }

    #[test]
    fn a_prompt_has_its_length_and_no_word_twice_and_shares_what_is_asked() {
        let text = numbered();
        let words = |own: u64, tokens| {
            let shared = Passage {
                end_word: 706,
                name: 3,
                is_short_block: false,
                after: None,
            };
            let prompt = Cutter::new(&text, 1, 3)
                .prompt(tokens, &[shared], own, None)
                .concat();
            let prompt = String::from_utf8(prompt).unwrap();
            Vec::from_iter(
                prompt
                    .split(' ')
                    .filter(|word| word.len() == 6 && word.starts_with("w1"))
                    .map(String::from),
            )
        };
        for tokens in [750, 1333, 5000] {
            let [one, other] = [1, 2].map(|own| words(own, tokens));
            assert_eq!(BTreeSet::from_iter(&one).len(), tokens - PLAIN_TAG_WORDS);
            assert_eq!(one[..700], other[..700]);
            assert_ne!(one[700..], other[700..]);
        }
    }

    #[test]
    fn no_cut_splits_a_character_or_an_escape() {
        let text = OwnText::new([("\"語\\\\\n😀\"\t語\\n\"é\"語語\\", 40)], 1);
        for start in 0..40 {
            for end in start..60 {
                let mut prompt = Vec::new();
                text.write_passage(0, 0, start..end, 0, &mut prompt);
                let json = [b"\"", &prompt.concat()[..], b"\""].concat();
                assert!(
                    serde_json::from_slice::<String>(&json).is_ok(),
                    "{start}..{end}"
                );
            }
        }
    }
}
