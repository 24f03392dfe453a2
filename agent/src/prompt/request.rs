//! Whole HTTP requests, as pieces ready to write.

use std::sync::Arc;

use bytes::Bytes;
use tokenswarm_common::seed::mix;
use tokenswarm_proto::v1::{Prompts, Recipe, Target};
use url::{Position, Url};

use super::body::{self, Ask};
use super::text::{CLOSING_TOKENS, Writer, words_for};

pub(crate) type Request = Arc<[Bytes]>;

/// Makes a recipe's requests. They depend on the slot and the ordinal, and never on the agent.
pub(crate) struct Requests {
    writer: Writer,
    prompts: Prompts,
    words: usize,
    shared_words: usize,
    ask: Ask,
}

impl Requests {
    pub(crate) fn new(recipe: &Recipe) -> Self {
        let prompts = recipe.prompts.clone().unwrap_or_default();
        let calibration = prompts.calibration.clone().unwrap_or_default();
        let shared_words = match prompts.shared_tokens {
            // Prompts that are the same throughout have their tag in front, where it tells this run from others.
            shared if shared == 0 || shared >= prompts.tokens => 0,
            shared => words_for(&calibration, shared + CLOSING_TOKENS),
        };
        let ask = Ask { max_tokens: recipe.max_tokens, force_length: recipe.force_length, cache_salt: None };
        Self {
            writer: Writer::new(prompts.seed),
            words: words_for(&calibration, prompts.tokens),
            shared_words,
            ask,
            prompts,
        }
    }

    /// A slot sends the same request again and again.
    pub(crate) fn is_warm(&self) -> bool {
        self.prompts.cold_salt.is_none()
    }

    pub(crate) fn make(&self, head: &Head, slot: u32, ordinal: u64, traceparent: Option<String>) -> Request {
        let own = match self.prompts.cold_salt {
            Some(salt) => mix(&[salt, slot.into(), ordinal]),
            None if self.prompts.shared_tokens >= self.prompts.tokens => 0,
            None => slot.into(),
        };
        let cache_salt = (!self.is_warm() && self.prompts.shared_tokens == 0).then_some(own);
        let (before, after) = body::around(&head.target, Ask { cache_salt, ..self.ask });
        let prompt = self.writer.prompt(self.words, self.shared_words, own);
        let length = before.len() + prompt.iter().map(Bytes::len).sum::<usize>() + after.len();
        let session = match head.target.session_header.as_str() {
            "" => String::new(),
            name => format!("{name}: {:016x}\r\n", mix(&[self.prompts.seed, slot.into()])),
        };
        let trace = traceparent.map(|value| format!("traceparent: {value}\r\n")).unwrap_or_default();
        let start = format!("{session}{trace}content-length: {length}\r\n\r\n{before}");
        [head.lines.clone(), start.into()].into_iter().chain(prompt).chain([after.into()]).collect()
    }
}

/// What all requests to one target begin with.
#[derive(Clone)]
pub(crate) struct Head {
    target: Target,
    lines: Bytes,
}

impl Head {
    pub(crate) fn new(target: &Target, url: &Url, headers: &http::HeaderMap) -> Self {
        let mut lines = format!("POST {} HTTP/1.1\r\n", url.path()).into_bytes();
        if !headers.contains_key("host") {
            lines.extend(format!("host: {}\r\n", &url[Position::BeforeHost..Position::AfterPort]).bytes());
        }
        for (name, value) in headers {
            lines.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        Self { target: target.clone(), lines: lines.into() }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use tokenswarm_proto::v1::Calibration;

    use super::*;

    /// Two requests from each of 12 slots, made by `agents` makers that share nothing.
    fn requests(prompts: &Prompts, agents: u32) -> BTreeMap<(u32, u64), Vec<u8>> {
        let head =
            Head::new(&Target::default(), &"http://gpu/v1/chat/completions".parse().unwrap(), &Default::default());
        let mut all = BTreeMap::new();
        for agent in 0..agents {
            let maker = Requests::new(&Recipe { prompts: Some(prompts.clone()), ..Recipe::default() });
            for slot in (agent..12).step_by(agents as usize) {
                all.extend([0, 1].map(|ordinal| ((slot, ordinal), maker.make(&head, slot, ordinal, None).concat())));
            }
        }
        all
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

        #[test]
        fn the_requests_are_the_same_for_one_agent_or_seven(
            seed: u64, cold_salt: Option<u64>, tokens in 100..3000u32, shared_quarters in 0..=4u32,
        ) {
            let calibration = Some(Calibration { tokens_by_words: [(0, 30), (600, 730)].into(), ..Default::default() });
            let prompts = Prompts { calibration, tokens, shared_tokens: tokens * shared_quarters / 4, seed, cold_salt };
            let alone = requests(&prompts, 1);
            prop_assert_eq!(&alone, &requests(&prompts, 7));

            let distinct = if cold_salt.is_some() { 24 } else if shared_quarters == 4 { 1 } else { 12 };
            prop_assert_eq!(alone.values().collect::<BTreeSet<_>>().len(), distinct);
        }
    }
}
