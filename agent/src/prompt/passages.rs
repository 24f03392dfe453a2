//! Text that can be cut at any word, and costs no copy.
//!
//! An agent's prompts keep any part of earlier ones. So a passage's words depend only on its name
//! and their places, and are slices of shared pages.

use std::ops::Range;
use std::sync::OnceLock;

use bytes::Bytes;
use fastrand::Rng;
use tokenswarm_common::seed::mix;

use super::grammar::{PAGE_WORDS, PLAIN_TAG_WORDS, tag};
use super::text::shuffled;

const POOL_PAGES: usize = 1024;
/// Words trade places only within so many, so that any slice has about the tokens of the page's
/// own.
const SHUFFLED_WORDS: usize = 60;

struct Page {
    text: Bytes,
    /// Where each word begins, and the last one ends.
    starts: Vec<u16>,
}

impl Page {
    fn of(text: Bytes) -> Self {
        let starts = memchr::memchr_iter(b' ', &text)
            .chain([text.len()])
            .map(|start| start as u16)
            .collect();
        Self { text, starts }
    }

    fn words(&self, words: Range<usize>) -> Bytes {
        self.text
            .slice(usize::from(self.starts[words.start])..usize::from(self.starts[words.end]))
    }
}

pub(super) struct Passages {
    seed: u64,
    pool: Vec<OnceLock<Page>>,
}

impl Passages {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            seed,
            pool: (0..POOL_PAGES).map(|_| OnceLock::new()).collect(),
        }
    }

    pub(super) fn write(&self, name: u64, words: Range<usize>, pieces: &mut Vec<Bytes>) {
        let mut rng = Rng::with_seed(mix(&[self.seed, name]));
        // The tag takes about as many tokens as the words that it replaces.
        let tagged = words.len().min(PLAIN_TAG_WORDS);
        pieces.push(Page::of(tag(&mut rng).into()).words(0..tagged));

        // An odd stride visits every page of the pool before any twice.
        let mut page = rng.usize(..POOL_PAGES);
        let stride = rng.usize(..POOL_PAGES) | 1;
        let mut at = words.start + tagged;
        while at < words.end {
            let start = at % PAGE_WORDS;
            let length = (words.end - at).min(PAGE_WORDS - start);
            pieces.push(self.page(page).words(start..start + length));
            page = (page + stride) % POOL_PAGES;
            at += length;
        }
    }

    fn page(&self, place: usize) -> &Page {
        self.pool[place].get_or_init(|| {
            let mut rng = Rng::with_seed(mix(&[self.seed, place as u64, 0]));
            let parts = (0..PAGE_WORDS)
                .step_by(SHUFFLED_WORDS)
                .map(|start| shuffled(start..start + SHUFFLED_WORDS, &mut rng));
            Page::of(parts.collect::<Vec<_>>().concat().into())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_passage_that_is_cut_short_is_the_beginning_of_the_whole() {
        let passages = Passages::new(1);
        let text = |name, words| {
            let mut pieces = Vec::new();
            passages.write(name, words, &mut pieces);
            String::from_utf8(pieces.concat()).unwrap()
        };
        let whole = text(7, 590..2000);
        for end in [590, 593, 596, 600, 1333] {
            let part = text(7, 590..end);
            assert!(whole.starts_with(&part));
            assert_eq!(part.split_whitespace().count(), end - 590);
        }
        assert_ne!(text(8, 590..596), text(7, 590..596));
    }
}
