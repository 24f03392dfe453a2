//! Continuous batching: which requests are in the next step, and how long it takes. It reads no
//! clock.

use std::collections::VecDeque;

use tokio::sync::mpsc::UnboundedSender;

use crate::cache::{BLOCK, Cache};
use crate::fault::Fault;
use crate::settings::Settings;

/// What one step gave a request.
pub(crate) struct Tokens {
    pub(crate) count: usize,
    pub(crate) cached: usize,
}

/// A request inside the engine.
pub(crate) struct Sequence {
    prompt: usize,
    blocks: Vec<u64>,
    wanted: usize,
    /// None for someone else's stream.
    client: Option<UnboundedSender<Tokens>>,
    private: usize,
    computed: usize,
    generated: usize,
    cached: Option<usize>,
    is_in_step: bool,
}

impl Sequence {
    pub(crate) fn new(
        prompt: usize,
        blocks: Vec<u64>,
        wanted: usize,
        client: Option<UnboundedSender<Tokens>>,
    ) -> Self {
        Self {
            prompt,
            blocks,
            wanted,
            client,
            private: 0,
            computed: 0,
            generated: 0,
            cached: None,
            is_in_step: false,
        }
    }

    fn length(&self) -> usize {
        self.prompt + self.generated
    }

    fn private_needed(&self) -> usize {
        if self.client.is_some() {
            self.length().div_ceil(BLOCK) - self.blocks.len()
        } else {
            0
        }
    }
}

#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) prompt_tokens: usize,
    pub(crate) cached_tokens: usize,
    pub(crate) generated_tokens: usize,
    pub(crate) preemptions: usize,
    pub(crate) drafts: usize,
    pub(crate) accepted_tokens: usize,
}

pub(crate) struct Scheduler {
    pub(crate) waiting: VecDeque<Sequence>,
    pub(crate) running: Vec<Sequence>,
    pub(crate) cache: Cache,
    pub(crate) counters: Counters,
}

impl Scheduler {
    pub(crate) fn new(settings: &Settings) -> Self {
        let foreign = if settings.has(Fault::ForeignTraffic) {
            4
        } else {
            0
        };
        let waiting = (0..foreign)
            .map(|_| Sequence::new(1, Vec::new(), usize::MAX, None))
            .collect();
        Self {
            waiting,
            running: Vec::new(),
            cache: Cache::new(settings.kv_capacity),
            counters: Counters::default(),
        }
    }

    /// Forms the next step, and returns its milliseconds; none when there is nothing to do.
    pub(crate) fn begin_step(&mut self, settings: &Settings) -> Option<f64> {
        if !settings.has(Fault::KeepGenerating) {
            let is_gone = |sequence: &Sequence| {
                sequence
                    .client
                    .as_ref()
                    .is_some_and(UnboundedSender::is_closed)
            };
            self.waiting.retain(|sequence| !is_gone(sequence));
            self.retire(is_gone);
        }
        if self.grow() {
            self.admit(settings);
        }
        let mut millis = 0.0;
        let mut budget = settings.prefill_chunk;
        let mut is_decoding = false;
        for sequence in &mut self.running {
            let from = sequence.computed;
            let length = sequence.length();
            if sequence.generated > 0 && from + 1 >= length {
                let context = if sequence.client.is_some() {
                    length as f64
                } else {
                    0.0
                };
                millis += settings.step_ms_per_stream + settings.step_ms_per_k * context / 1024.0;
                sequence.computed = length;
                is_decoding = true;
            } else {
                sequence.computed = length.min(from + budget);
                budget -= sequence.computed - from;
                let cost = |n: usize| {
                    n as f64
                        * (settings.prefill_ms_per_token
                            + n as f64 * settings.prefill_ms_per_token_squared)
                };
                millis += cost(sequence.computed) - cost(from);
            }
            sequence.is_in_step = sequence.computed == length;
        }
        if is_decoding {
            millis += settings.step_ms;
        }
        (!self.running.is_empty()).then_some(millis)
    }

    /// Hands out the step's tokens.
    pub(crate) fn end_step(&mut self, settings: &Settings) {
        for sequence in self
            .running
            .iter_mut()
            .filter(|sequence| sequence.is_in_step)
        {
            let is_draft = sequence.generated > 0;
            let count = if is_draft {
                settings.speculate.min(sequence.wanted - sequence.generated)
            } else {
                1
            };
            sequence.generated += count;
            sequence.computed = sequence.length() - 1;
            self.counters.generated_tokens += count;
            self.counters.drafts += usize::from(is_draft);
            self.counters.accepted_tokens += count - 1;
            if let Some(client) = &sequence.client {
                let _ = client.send(Tokens {
                    count,
                    cached: sequence.cached.unwrap_or(0),
                });
            }
        }
        self.retire(|sequence| sequence.generated == sequence.wanted);
    }

    fn retire(&mut self, is_over: impl Fn(&Sequence) -> bool) {
        for sequence in self.running.extract_if(.., |sequence| is_over(sequence)) {
            self.cache.release(&sequence.blocks, sequence.private);
        }
    }

    /// Finds room for the running requests' new tokens, at the cost of the youngest. False if one
    /// had to go.
    fn grow(&mut self) -> bool {
        let mut index = 0;
        let before = self.running.len();
        while let Some(sequence) = self.running.get_mut(index) {
            let needed = sequence.private_needed();
            if needed == sequence.private
                || self.cache.take(&[], needed - sequence.private).is_some()
            {
                sequence.private = needed;
                index += 1;
            } else if let Some(youngest) = self.running.pop() {
                self.cache.release(&youngest.blocks, youngest.private);
                self.counters.preemptions += 1;
                self.waiting.push_front(youngest);
            }
        }
        self.running.len() == before || self.running.is_empty()
    }

    fn admit(&mut self, settings: &Settings) {
        while self.running.len() < settings.running_limit
            && let Some(hits) = self
                .waiting
                .front()
                .and_then(|next| self.cache.take(&next.blocks, next.private_needed()))
            && let Some(mut sequence) = self.waiting.pop_front()
        {
            let hits = if settings.has(Fault::StaleCache) {
                hits.max(sequence.blocks.len() * 9 / 10)
            } else {
                hits
            };
            // The last token is always computed, for its logits.
            sequence.computed = hits.min((sequence.prompt - 1) / BLOCK) * BLOCK;
            sequence.private = sequence.private_needed();
            if sequence.cached.is_none() {
                sequence.cached = Some(sequence.computed);
                self.counters.prompt_tokens += sequence.prompt;
                self.counters.cached_tokens += sequence.computed;
            }
            self.running.push(sequence);
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn steps_take_what_the_formulas_say() {
        let settings = Settings::parse_from(["sim"]);
        let mut scheduler = Scheduler::new(&settings);
        let (client, _tokens) = tokio::sync::mpsc::unbounded_channel();
        scheduler
            .waiting
            .push_back(Sequence::new(16_384, (0..1024).collect(), 2, Some(client)));
        let steps = std::iter::from_fn(|| {
            scheduler
                .begin_step(&settings)
                .inspect(|_| scheduler.end_step(&settings))
        });
        let [first, second, decode] = steps.collect::<Vec<_>>()[..] else {
            panic!("two chunks of prefill and one step")
        };
        assert!((first + second - (425.984 + 202.937)).abs() < 0.01);
        assert!((decode - 8.6).abs() < 0.001);
    }
}
