//! Whether a reply is plainly broken, and whether it holds its prompt's code. It takes constant space.
//!
//! A model that is forced past its end may say anything. So only a reply's beginning is searched for loops and special
//! tokens.

use crate::prompt::code::Code;

/// In bytes, with their JSON escapes.
const BEGINNING: usize = 384;
const SAMPLE: usize = 60;
/// The first token comes from the prefill, and may be sound where no later one is.
const LONGEST_FIRST_TOKEN: usize = 16;
/// A few sound tokens, such as the tags of thinking, may come before a loop that is at least as long.
const LEAD_IN: usize = 32;
/// A beginning is a loop if it is one phrase this many times over, in at least so many bytes.
const LEAST_REPEATS: usize = 3;
const LEAST_LOOP_BYTES: usize = 8;
/// A text is full of marks if it has so many, and they are one of this many tokens.
const LEAST_MARKS: u64 = 4;
const TOKENS_A_MARK: u64 = 5;
const USUAL_BYTES_A_TOKEN: u64 = 4;
const USUAL_BYTES_A_MARK: u64 = 16;
const SPECIAL_TOKENS: [&str; 9] = [
    "<|", "<｜", "\\u003c|", "<unk>", "<pad>", "<s>", "</s>", "<unused", "[PAD",
];
/// Without its parser, a reply of gpt-oss has so many of these around its thinking and its answer.
const HARMONY: [&str; 4] = ["<|channel|>", "<|message|>", "<|start|>", "<|end|>"];
const HARMONY_MARKS: u64 = 6;
const BROKEN_CHARACTERS: [&str; 3] = ["\u{fffd}", "\\ufffd", "\\uFFFD"];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Soundness {
    beginning: [u8; BEGINNING],
    length: usize,
    first_chunk: usize,
    bytes: u64,
    broken_characters: u64,
    recall: Option<Recall>,
}

impl Default for Soundness {
    fn default() -> Self {
        Self {
            beginning: [0; BEGINNING],
            length: 0,
            first_chunk: 0,
            bytes: 0,
            broken_characters: 0,
            recall: None,
        }
    }
}

/// Follows the numbers in a reply, however they are split over chunks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Recall {
    code: Code,
    number: u32,
    digits: u32,
    pub(crate) has_own: bool,
    pub(crate) has_anothers: bool,
}

impl Recall {
    fn feed(&mut self, byte: u8) {
        if byte.is_ascii_digit() {
            self.number = self
                .number
                .wrapping_mul(10)
                .wrapping_add((byte - b'0').into());
            self.digits = self.digits.saturating_add(1);
            self.has_own |= self.digits == Code::DIGITS && self.number == self.code.digits();
        } else {
            self.has_anothers |=
                self.digits == Code::DIGITS && self.code.has_neighbour(self.number);
            (self.number, self.digits) = (0, 0);
        }
    }
}

fn count(marks: &[&str], text: &str) -> u64 {
    marks
        .iter()
        .map(|mark| text.matches(mark).count() as u64)
        .sum()
}

fn is_periodic(text: &[u8], least_bytes: usize) -> bool {
    let has_period = |period: usize| text[period..] == text[..text.len() - period];
    text.len() >= least_bytes && (1..=text.len() / LEAST_REPEATS).any(has_period)
}

fn is_blank(text: &str) -> bool {
    let mut escaped = text
        .split('\\')
        .skip(1)
        .map(|rest| rest.strip_prefix(['n', 'r', 't']).unwrap_or(rest));
    text.len() >= LEAST_LOOP_BYTES
        && text
            .trim_start()
            .chars()
            .next()
            .is_none_or(|first| first == '\\')
        && escaped.all(|rest| rest.trim().is_empty())
}

fn are_many(marks: u64, tokens: u64) -> bool {
    marks >= LEAST_MARKS && marks * TOKENS_A_MARK >= tokens
}

impl Soundness {
    pub(super) fn expecting(code: Option<Code>) -> Self {
        let recall = code.map(|code| Recall {
            code,
            number: 0,
            digits: 0,
            has_own: false,
            has_anothers: false,
        });
        Self {
            recall,
            ..Self::default()
        }
    }

    pub(super) fn feed(&mut self, text: &str) {
        if self.bytes == 0 {
            self.first_chunk = text.len();
        }
        self.bytes += text.len() as u64;
        if self.length < BEGINNING {
            let kept = &text.as_bytes()[..text.len().min(BEGINNING - self.length)];
            self.beginning[self.length..][..kept.len()].copy_from_slice(kept);
            self.length += kept.len();
        }
        if text.bytes().any(|byte| byte == b'\\' || !byte.is_ascii()) {
            self.broken_characters += count(&BROKEN_CHARACTERS, text);
        }
        if let Some(recall) = &mut self.recall {
            text.bytes().for_each(|byte| recall.feed(byte));
        }
    }

    /// None if its prompt had no code.
    pub(crate) fn recall(&self) -> Option<Recall> {
        let mut recall = self.recall?;
        recall.feed(b' ');
        Some(recall)
    }

    /// `wants_much` says that its prompt asks for a long reply, so that one token is no answer to it.
    pub(crate) fn is_degenerate(&self, wants_much: bool) -> bool {
        let whole = String::from_utf8_lossy(&self.beginning[..self.length]);
        let first_mark = SPECIAL_TOKENS
            .iter()
            .filter_map(|mark| whole.find(mark))
            .min();
        let has_answered = first_mark > Some(LONGEST_FIRST_TOKEN)
            || self.recall.is_some_and(|recall| recall.has_own);
        let is_thinking = whole.starts_with("<think>") && !whole.contains("</think>");
        let wants_much = (wants_much || is_thinking) && !has_answered;
        let skipped = if wants_much && self.first_chunk <= LONGEST_FIRST_TOKEN {
            self.first_chunk
        } else {
            0
        };
        let text = &self.beginning[skipped..self.length];
        let after_lead_in = &self.beginning[LEAD_IN.min(self.length)..self.length];
        let is_a_loop = is_periodic(text, LEAST_LOOP_BYTES)
            || wants_much && is_periodic(after_lead_in, LEAD_IN)
            || is_blank(&whole);

        let text = String::from_utf8_lossy(text);
        let may_follow_an_answer = !wants_much
            && !SPECIAL_TOKENS
                .iter()
                .any(|mark| text.trim_start().starts_with(mark));
        let framing = if whole.starts_with(HARMONY[0]) {
            count(&HARMONY, &text).min(HARMONY_MARKS)
        } else {
            0
        };
        let marks = count(&SPECIAL_TOKENS, &text) - framing;
        let begins_with_text = SPECIAL_TOKENS.iter().all(|mark| {
            text.find(mark)
                .is_none_or(|at| at > 2 * LONGEST_FIRST_TOKEN)
        });
        let other_bytes = (text.len() as u64).saturating_sub(marks * USUAL_BYTES_A_MARK);
        let has_special_tokens = !may_follow_an_answer
            && !begins_with_text
            && are_many(marks, marks + other_bytes / USUAL_BYTES_A_TOKEN);
        is_a_loop
            || has_special_tokens
            || are_many(self.broken_characters, self.bytes / USUAL_BYTES_A_TOKEN)
    }

    /// It is cut after whole secrets are taken out.
    pub(crate) fn beginning(&self) -> String {
        String::from_utf8_lossy(&self.beginning[..self.length]).into()
    }

    /// The part of a beginning that is kept.
    pub(crate) fn sample(beginning: &str) -> String {
        tokenswarm_common::text::one_line(beginning, SAMPLE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORY: &str = "The captain carried the lamp down to the harbor, and nobody asked her why she had come so late. ";

    fn of(chunks: &[&str], tail: &str, times: usize) -> Soundness {
        let mut soundness = Soundness::expecting(Some(Code::of(0, 7)));
        for chunk in chunks.iter().chain(std::iter::repeat_n(&tail, times)) {
            soundness.feed(chunk);
        }
        soundness
    }

    #[test]
    fn a_loop_or_marks_from_the_start_are_degenerate_and_after_an_answer_are_not() {
        for tail in [
            "!",
            " the",
            "I am sorry. ",
            "<|endoftext|>",
            "\\ufffd",
            STORY,
        ] {
            assert!(of(&[], tail, 40).is_degenerate(false), "{tail}");
            assert!(of(&["Sure"], tail, 40).is_degenerate(true), "{tail}");
        }
        for tail in ["!", "<|im_end|>", " The end."] {
            assert!(!of(&["B"], tail, 400).is_degenerate(false), "{tail}");
            assert!(
                !of(&Vec::from_iter(STORY.split_inclusive(' ')), tail, 400).is_degenerate(true),
                "{tail}"
            );
        }
        for lead_in in [
            &["<think>", "\\n\\n", "</think>", "\\n\\n"][..],
            &["Sure", ",", " here"],
        ] {
            assert!(of(lead_in, "!", 100).is_degenerate(true), "{lead_in:?}");
        }
        assert!(of(&["<think>", "\\n"], "!", 100).is_degenerate(false));
        assert!(of(&[" ", "\\n", "  ", "\\n\\n", " ", "\\t"], "", 0).is_degenerate(true));
        assert!(!of(&["I", " can't help with that."], "<|im_end|>", 100).is_degenerate(true));
        let mixed = ["<|a|>", " we", "<|bb|>", "<unk>", " go", "<|c|>", "<pad>"];
        assert!(of(&mixed, "", 0).is_degenerate(true));
    }

    #[test]
    fn a_code_is_found_across_chunks_and_another_requests_is_told_from_a_slip() {
        let found = |digits: u32| {
            let digits = digits.to_string();
            let recall = of(&["It is ", &digits[..3], &digits[3..]], "", 0)
                .recall()
                .unwrap();
            (recall.has_own, recall.has_anothers)
        };
        let [own, other] = [7, 9].map(|number| Code::of(0, number).digits());
        assert_eq!(
            [own, other, own ^ 1].map(found),
            [(true, false), (false, true), (false, false)]
        );
    }
}
