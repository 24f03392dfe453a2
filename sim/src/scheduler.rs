//! Continuous batching: which requests are in the next step, and how long it takes. It reads no
//! clock, so it can also be stepped on a virtual one.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::cache::Cache;
use crate::fault::Fault;
use crate::settings::{Scheduling, Settings, Steps};

const FOREIGN_STREAMS: usize = 4;
/// Under the fault `stall`.
const STEPS_A_STALL: u64 = 20;
const STALL_MS: f64 = 1500.0;
/// Under the fault `drift`, a step takes its first length again after this long.
const DRIFT_MS: f64 = 2000.0;
/// One kernel serves the lengths within this many tokens. The shortest are compiled beforehand.
const KERNEL_TOKENS: usize = 256;
/// A prompt's chance of a rejection lies within this share of the mean.
const REJECTION_SPREAD: f64 = 0.5;

#[derive(Clone)]
pub struct Prompt {
    pub tokens: usize,
    /// The names of its first whole blocks, which other prompts may share.
    pub blocks: Vec<u64>,
    /// Equal prompts are equally easy to speculate on.
    pub hash: u64,
    pub sender: Sender,
}

/// What a queue may be ordered by.
#[derive(Clone, Copy, Default)]
pub struct Sender {
    /// The lowest goes first.
    pub priority: i64,
    pub tenant: u64,
}

/// One chunk of a reply.
#[derive(Clone, Copy)]
pub struct Tokens {
    pub count: usize,
    /// Of the prompt, as its usage tells.
    pub cached: usize,
    pub are_last: bool,
}

/// A request inside the engine.
struct Sequence {
    /// None for someone else's stream.
    request: Option<u64>,
    prompt: Prompt,
    wanted: usize,
    acceptance: f64,
    /// Blocks that no other request can use.
    private: usize,
    /// The tokens that all its blocks hold.
    room: usize,
    computed: usize,
    generated: usize,
    sent: usize,
    cached: Option<usize>,
    is_in_step: bool,
}

impl Sequence {
    fn new(request: Option<u64>, prompt: Prompt, wanted: usize, mean_acceptance: f64) -> Self {
        let ease = 2.0 * fastrand::Rng::with_seed(prompt.hash).f64() - 1.0;
        Self {
            request,
            prompt,
            wanted,
            acceptance: 1.0 - (1.0 - mean_acceptance) * (1.0 + REJECTION_SPREAD * ease),
            private: 0,
            room: 0,
            computed: 0,
            generated: 0,
            sent: 0,
            cached: None,
            is_in_step: false,
        }
    }

    fn length(&self) -> usize {
        self.prompt.tokens + self.generated
    }

    fn private_needed(&self, block_size: usize) -> usize {
        match self.request {
            Some(_) => self.length().div_ceil(block_size) - self.prompt.blocks.len(),
            None => 0,
        }
    }

    fn hold(&mut self, private: usize, block_size: usize) {
        self.private = private;
        self.room = (self.prompt.blocks.len() + private) * block_size;
    }
}

#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub generated_tokens: usize,
    pub preemptions: usize,
    pub drafts: usize,
    pub accepted_tokens: usize,
}

pub struct Scheduler {
    settings: Settings,
    waiting: VecDeque<Sequence>,
    running: Vec<Sequence>,
    cache: Cache,
    pub counters: Counters,
    /// Its prompts were prefilled elsewhere.
    pub only_decodes: bool,
    requests: u64,
    /// Requests whose clients have hung up since the last step.
    gone: HashSet<u64>,
    kernels: HashSet<usize>,
    /// Since it was last idle.
    busy_steps: u64,
    /// Since it was last idle.
    busy_ms: f64,
    /// For how long requests have been waiting without a break.
    queued_ms: f64,
    rng: fastrand::Rng,
}

impl Scheduler {
    pub fn new(settings: &Settings) -> Self {
        let mut waiting = VecDeque::new();
        if settings.has(Fault::ForeignTraffic) {
            waiting.resize_with(FOREIGN_STREAMS, || {
                let prompt = Prompt {
                    tokens: 1,
                    blocks: Vec::new(),
                    hash: 0,
                    sender: Sender::default(),
                };
                Sequence::new(None, prompt, usize::MAX, settings.acceptance)
            });
        }
        Self {
            settings: settings.clone(),
            waiting,
            running: Vec::new(),
            cache: Cache::new(settings.kv_blocks()),
            counters: Counters::default(),
            only_decodes: false,
            requests: 0,
            gone: HashSet::new(),
            kernels: HashSet::from([0]),
            busy_steps: 0,
            busy_ms: 0.0,
            queued_ms: 0.0,
            rng: fastrand::Rng::new(),
        }
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// From 0 to 1.
    pub fn kv_usage(&self) -> f64 {
        self.cache.usage()
    }

    /// Returns the request's number. They count from 0.
    pub fn submit(&mut self, prompt: Prompt, max_tokens: usize) -> u64 {
        let request = self.requests;
        self.requests += 1;
        self.waiting.push_back(Sequence::new(
            Some(request),
            prompt,
            max_tokens,
            self.settings.acceptance,
        ));
        request
    }

    /// Leaves the blocks of a request that has ended in the cache, with those of its reply.
    pub(crate) fn keep(&mut self, blocks: &[u64]) {
        if self.cache.take(blocks, 0).is_some() {
            self.cache.release(blocks, 0);
        }
    }

    /// The request leaves before the next step.
    pub fn hang_up(&mut self, request: u64) {
        if !self.settings.has(Fault::KeepGenerating) {
            self.gone.insert(request);
        }
    }

    /// Forms the next step, and returns its milliseconds; none when there is nothing to do.
    pub fn begin_step(&mut self) -> Option<f64> {
        if !self.gone.is_empty() {
            let gone = std::mem::take(&mut self.gone);
            let is_gone = |sequence: &Sequence| {
                sequence
                    .request
                    .is_some_and(|request| gone.contains(&request))
            };
            self.waiting.retain(|sequence| !is_gone(sequence));
            self.retire(is_gone);
        }
        let compile_ms = if self.grow() { self.admit() } else { 0.0 };
        if self.running.is_empty() {
            self.busy_steps = 0;
            self.busy_ms = 0.0;
            return None;
        }
        let mut millis =
            self.compute() * (1.0 + self.settings.step_noise * (2.0 * self.rng.f64() - 1.0));
        if self.settings.has(Fault::Drift) {
            millis *= 1.0 + self.busy_ms / DRIFT_MS;
        }
        self.busy_steps += 1;
        if self.settings.has(Fault::Stall) && self.busy_steps.is_multiple_of(STEPS_A_STALL) {
            millis += STALL_MS;
        }
        self.busy_ms += millis;
        self.autoscale(millis + compile_ms);
        Some(millis + compile_ms)
    }

    /// The added capacity stays.
    fn autoscale(&mut self, step_ms: f64) {
        if self.waiting.is_empty() {
            self.queued_ms = 0.0;
            return;
        }
        self.queued_ms += step_ms;
        if let Some(limit) = self.settings.scale_to
            && self.queued_ms >= f64::from(self.settings.scale_after_s) * 1000.0
        {
            self.settings.running_limit = limit;
        }
    }

    /// Moves every running request on by a token or a chunk of its prompt, and returns the
    /// milliseconds that this takes.
    fn compute(&mut self) -> f64 {
        let settings = &self.settings;
        let prefill_ms = |n: usize| {
            n as f64
                * (settings.prefill_ms_per_token + n as f64 * settings.prefill_ms_per_token_squared)
        };
        let mut millis = 0.0;
        let mut budget = settings.prefill_chunk;
        let mut decoding = 0;
        let mut context = 0;
        let decodes = |sequence: &Sequence| {
            sequence.generated > 0 && sequence.computed + 1 >= sequence.length()
        };
        let only_prefills =
            settings.steps == Steps::PrefillFirst && !self.running.iter().all(decodes);
        for sequence in &mut self.running {
            let from = sequence.computed;
            let length = sequence.length();
            if decodes(sequence) && only_prefills {
                sequence.is_in_step = false;
                continue;
            } else if decodes(sequence) {
                decoding += 1u32;
                if sequence.request.is_some() {
                    context += length;
                }
                sequence.computed = length;
            } else {
                sequence.computed = length.min(from + budget);
                budget -= sequence.computed - from;
                millis += prefill_ms(sequence.computed) - prefill_ms(from);
            }
            sequence.is_in_step = sequence.computed == length;
        }
        if decoding > 0 {
            let streams = f64::from(decoding);
            let (weights, padding) = match settings.steps {
                Steps::Padded => (1.0, f64::from(decoding.next_power_of_two()) / streams),
                Steps::Experts => (3.0 - 2.0 * 0.9f64.powf(streams - 1.0), 1.0),
                Steps::Plain | Steps::PrefillFirst => (1.0, 1.0),
            };
            millis += weights * settings.step_ms
                + padding * settings.step_ms_per_stream * streams
                + padding * settings.step_ms_per_k * context as f64 / 1024.0;
        }
        millis
    }

    /// Hands out the step's tokens, each chunk with its request's number.
    pub fn end_step(&mut self, mut send: impl FnMut(u64, Tokens)) {
        let settings = &self.settings;
        let mut has_any_ended = false;
        for sequence in &mut self.running {
            if !sequence.is_in_step {
                continue;
            }
            let mut count = 1;
            if settings.speculate > 1
                && sequence.generated > 0
                && self.rng.f64() < settings.draft_share
            {
                let most = settings.speculate.min(sequence.wanted - sequence.generated);
                while count < most && self.rng.f64() < sequence.acceptance {
                    count += 1;
                }
                self.counters.drafts += 1;
                self.counters.accepted_tokens += count - 1;
            }
            sequence.generated += count;
            sequence.computed = sequence.length() - 1;
            self.counters.generated_tokens += count;

            let are_last = sequence.generated == sequence.wanted;
            has_any_ended |= are_last;
            let unsent = sequence.generated - sequence.sent;
            let is_due = are_last || sequence.sent == 0 || unsent >= settings.stream_interval;
            if is_due && let Some(request) = sequence.request {
                sequence.sent = sequence.generated;
                send(
                    request,
                    Tokens {
                        count: unsent,
                        cached: sequence.cached.unwrap_or(0),
                        are_last,
                    },
                );
            }
        }
        if has_any_ended {
            self.retire(|sequence| sequence.generated == sequence.wanted);
        }
    }

    fn retire(&mut self, is_over: impl Fn(&Sequence) -> bool) {
        for sequence in self.running.extract_if(.., |sequence| is_over(sequence)) {
            self.cache
                .release(&sequence.prompt.blocks, sequence.private);
        }
    }

    /// Finds room for the running requests' new tokens, at the cost of the youngest. False if one
    /// had to go.
    fn grow(&mut self) -> bool {
        let block_size = self.settings.block_size;
        let mut index = 0;
        let before = self.running.len();
        while let Some(sequence) = self.running.get_mut(index) {
            if sequence.length() <= sequence.room {
                index += 1;
                continue;
            }
            let needed = sequence.private_needed(block_size);
            if self.cache.take(&[], needed - sequence.private).is_some() {
                sequence.hold(needed, block_size);
                index += 1;
            } else if let Some(place) = self.least_urgent() {
                let youngest = self.running.remove(place);
                index -= usize::from(place < index);
                self.cache
                    .release(&youngest.prompt.blocks, youngest.private);
                self.counters.preemptions += 1;
                self.waiting.push_front(youngest);
            }
        }
        self.running.len() == before || self.running.is_empty()
    }

    /// The place of the running request that makes room for the others.
    fn least_urgent(&self) -> Option<usize> {
        let has_priorities = self.settings.scheduling == Scheduling::Priority;
        (0..self.running.len()).max_by_key(|place| {
            has_priorities.then_some(self.running[*place].prompt.sender.priority)
        })
    }

    /// The place of the waiting request whose turn it is.
    fn most_urgent(&self) -> Option<usize> {
        let senders = || {
            self.waiting
                .iter()
                .map(|sequence| sequence.prompt.sender)
                .enumerate()
        };
        let (place, _) = match self.settings.scheduling {
            Scheduling::Fcfs => senders().next(),
            Scheduling::Priority => senders().min_by_key(|(_, sender)| sender.priority),
            Scheduling::Fair => {
                let mut running = HashMap::<u64, usize>::new();
                for sequence in &self.running {
                    *running.entry(sequence.prompt.sender.tenant).or_default() += 1;
                }
                senders().min_by_key(|(_, sender)| running.get(&sender.tenant))
            }
        }?;
        Some(place)
    }

    /// Lets waiting requests in, and returns the milliseconds to compile their kernels.
    fn admit(&mut self) -> f64 {
        let settings = &self.settings;
        let block_size = settings.block_size;
        let mut compile_ms = 0.0;
        while self.running.len() < settings.running_limit
            && let Some(place) = self.most_urgent()
            && let next = &self.waiting[place]
            && let Some(mut hits) = self
                .cache
                .take(&next.prompt.blocks, next.private_needed(block_size))
            && let Some(mut sequence) = self.waiting.remove(place)
        {
            let tokens = sequence.prompt.tokens;
            if settings.has(Fault::StaleCache) {
                hits = hits.max(tokens / block_size * 9 / 10);
            }
            // The last token is always computed, for its logits.
            sequence.computed = hits.min(tokens.saturating_sub(1) / block_size) * block_size;
            sequence.hold(sequence.private_needed(block_size), block_size);
            if sequence.cached.is_none() {
                sequence.cached = Some(if settings.has(Fault::AllCached) {
                    tokens
                } else {
                    sequence.computed
                });
                self.counters.prompt_tokens += tokens;
                self.counters.cached_tokens += sequence.computed;
            }
            if self.only_decodes && sequence.generated == 0 {
                sequence.computed = tokens - 1;
            }
            if self.kernels.insert(tokens / KERNEL_TOKENS) {
                compile_ms += settings.compile_ms;
            }
            self.running.push(sequence);
        }
        compile_ms
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    /// The steps' milliseconds and the chunks' tokens, for one request.
    fn serve(flags: &str, prompt: usize, max_tokens: usize) -> (Vec<f64>, Vec<usize>) {
        fastrand::seed(1);
        let mut scheduler = Scheduler::new(&Settings::parse_from(flags.split(' ')));
        scheduler.submit(
            Prompt {
                tokens: prompt,
                blocks: Vec::new(),
                hash: 0,
                sender: Sender::default(),
            },
            max_tokens,
        );
        let mut steps = Vec::new();
        let mut chunks = Vec::new();
        while let Some(millis) = scheduler.begin_step() {
            steps.push(millis);
            scheduler.end_step(|_, tokens| chunks.push(tokens.count));
        }
        (steps, chunks)
    }

    #[test]
    fn steps_take_what_the_formulas_say() {
        let [first, second, decode] = serve("sim", 16_384, 2).0[..] else {
            panic!("two chunks of prefill and one step")
        };
        assert!((first + second - (425.984 + 202.937)).abs() < 0.01);
        assert!((decode - 8.6).abs() < 0.001);
    }

    #[test]
    fn a_stream_interval_holds_back_all_but_the_first_token() {
        assert_eq!(serve("sim --stream-interval 20", 8, 50).1, [1, 20, 20, 9]);
    }

    #[test]
    fn rare_drafts_add_their_share() {
        let steps = serve("sim --speculate 3 --draft-share 0.1", 8, 12_000)
            .0
            .len();
        assert!((9800..10_200).contains(&steps), "{steps}");
    }
}
