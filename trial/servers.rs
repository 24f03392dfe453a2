//! A deployment on a virtual clock: the simulator's schedulers, and the way to and from them. Times
//! are nanoseconds.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use tokenswarm_common::cause::Cause;
use tokenswarm_common::seed::mix;
use tokenswarm_common::tally::{Census, Reading, Role, Worker};
use tokenswarm_common::units::{MILLISECOND, SECOND};
use tokenswarm_sim::{Prompt, Router, Scheduler, Sender, Tokens};

use crate::deployment::{Cache, Deployment, Fault, Front, Metrics, Scaling};
use crate::habits::Speed;

pub(crate) const NEVER: u64 = u64::MAX;
/// Even on loopback, a request that follows a reply misses the step that begins at once.
const LEAST_LATENCY: u64 = MILLISECOND / 2;
/// The faults' sizes are the simulator's.
const SPARED_TOKENS: u32 = 16;
const TOKENS_BEFORE_BREAK: u32 = 5;
const BUFFERED_CHUNKS: u32 = 16;
const SHORT_PROMPT_PERCENT: u32 = 64;
const REPLAYED_TOKEN_TIME: u64 = 4 * MILLISECOND;
/// A hosted model stops by itself, after at least this share of `max_tokens`.
const LEAST_HOSTED_SHARE: f64 = 0.6;

/// A request's lengths, and names in place of its text.
#[derive(Clone, Copy)]
pub(crate) struct Ask {
    pub(crate) prompt_tokens: u32,
    pub(crate) max_tokens: u32,
    /// Names the first `shared_tokens`, which other prompts have too.
    pub(crate) shared_text: u64,
    pub(crate) shared_tokens: u32,
    /// Names the rest.
    pub(crate) own_text: u64,
    /// The rest is sent again, or quoted. Otherwise it needs no place in the prefix cache.
    pub(crate) recurs: bool,
    pub(crate) connection: u64,
    /// It is its tenant, and its priority.
    pub(crate) class: u32,
}

/// What reaches the client.
#[derive(Clone, Copy)]
pub(crate) enum News {
    Chunk(Chunk),
    Failure(Cause),
}

#[derive(Clone, Copy)]
pub(crate) struct Chunk {
    pub(crate) tokens: u32,
    /// Tokens of the whole reply so far.
    pub(crate) generated: u32,
    pub(crate) is_reasoning: bool,
    pub(crate) is_last: bool,
    /// As the server counts them.
    pub(crate) prompt_tokens: u32,
    /// As the server counts them.
    pub(crate) cached_tokens: u32,
}

struct Request {
    ask: Ask,
    /// Where it is decoded.
    worker: usize,
    /// Where it is now.
    replica: usize,
    /// The scheduler's number for it, once it has arrived.
    place: Option<u64>,
    is_open: bool,
    /// The deployment's fault, if it hits this request.
    fault: Option<Fault>,
    generated: u32,
    held: Vec<Chunk>,
    /// Tells it from any other request that the client could send.
    key: u64,
    is_replayed: bool,
    /// In place of those that follow from `ask`.
    blocks: Option<Vec<u64>>,
}

struct Replica {
    scheduler: Scheduler,
    speed: Speed,
    slowness: f64,
    /// The requests that were routed to it, and haven't ended.
    open: usize,
    step_ends_at: u64,
    /// By the scheduler's numbers.
    requests: Vec<usize>,
}

pub(crate) struct Servers {
    pub(crate) deployment: Deployment,
    pub(crate) now: u64,
    /// Those that decode come first.
    replicas: Vec<Replica>,
    router: Router,
    requests: Vec<Request>,
    arrivals: BinaryHeap<Reverse<(u64, usize)>>,
    /// The requests so far that a fault may hit.
    exposed: u32,
    /// A balancer's turns, and its memory of texts.
    turns: usize,
    homes: HashMap<u64, usize>,
    /// The keys of the requests whose replies a gateway has stored.
    answered: HashSet<u64>,
    shown_metrics: Option<(u64, Vec<Reading>)>,
}

impl Servers {
    pub(crate) fn new(deployment: &Deployment) -> Self {
        let settings = deployment.settings();
        // Each looks for work at once, since it may have other clients.
        let cluster = deployment.cluster;
        let prefill_workers = cluster.map_or(0, |cluster| cluster.prefill_workers);
        let replica = |place| {
            let mut scheduler = Scheduler::new(&settings);
            scheduler.only_decodes = prefill_workers > 0 && place < deployment.replicas;
            Replica {
                scheduler,
                speed: Speed::new(deployment.habits),
                slowness: cluster
                    .filter(|_| place == 0)
                    .map_or(1.0, |cluster| cluster.slowness),
                open: 0,
                step_ends_at: 0,
                requests: Vec::new(),
            }
        };
        Self {
            deployment: deployment.clone(),
            now: 0,
            replicas: (0..deployment.replicas + prefill_workers)
                .map(replica)
                .collect(),
            router: Router::new(cluster.map(|cluster| cluster.routing).unwrap_or_default()),
            requests: Vec::new(),
            arrivals: BinaryHeap::new(),
            exposed: 0,
            turns: 0,
            homes: HashMap::new(),
            answered: HashSet::new(),
            shown_metrics: None,
        }
    }

    /// Returns the request's number. They count from 0.
    pub(crate) fn send(&mut self, url: usize, mut ask: Ask) -> usize {
        let fault = self.fault_for(&ask);
        let is_all_shared = ask.shared_tokens >= ask.prompt_tokens;
        let text = if is_all_shared {
            ask.shared_text
        } else {
            ask.own_text
        };
        let key = mix(&[text, ask.prompt_tokens.into(), ask.max_tokens.into()]);
        let mut latency_ms = self.deployment.engine.latency_ms;
        if self.deployment.is_hosted() {
            latency_ms *= 0.5 + fastrand::f64();
        }
        if !self.deployment.forces_length() && ask.max_tokens > SPARED_TOKENS {
            let share = LEAST_HOSTED_SHARE + (1.0 - LEAST_HOSTED_SHARE) * fastrand::f64();
            ask.max_tokens = (f64::from(ask.max_tokens) * share).ceil() as u32;
        }
        if self.deployment.has(Fault::ShortPrompts) && ask.prompt_tokens > 128 {
            ask.prompt_tokens = ask.prompt_tokens * SHORT_PROMPT_PERCENT / 100;
        }
        if fault == Some(Fault::ShortOutput) {
            ask.max_tokens /= 2;
        }

        let number = self.requests.len();
        let worker = self.route(url, &ask);
        self.replicas[worker].open += 1;
        let held = |place: &usize| {
            self.replicas[*place].scheduler.running() + self.replicas[*place].scheduler.waiting()
        };
        let prefill_worker = (self.deployment.replicas..self.replicas.len()).min_by_key(held);
        self.requests.push(Request {
            ask,
            worker,
            replica: prefill_worker.unwrap_or(worker),
            place: None,
            is_open: true,
            fault,
            generated: 0,
            held: Vec::new(),
            blocks: None,
            key,
            is_replayed: self.answered.contains(&key),
        });
        self.arrivals.push(Reverse((
            self.now + LEAST_LATENCY + (latency_ms * 1e6) as u64,
            number,
        )));
        number
    }

    /// Of a request that has just been sent.
    pub(crate) fn name_blocks(&mut self, number: usize, mut blocks: Vec<u64>) {
        let cache = self.deployment.engine.cache;
        let request = &mut self.requests[number];
        blocks.truncate((request.ask.prompt_tokens / cache.block_size()) as usize);
        request.blocks = Some(blocks).filter(|_| cache != Cache::Off);
    }

    fn fault_for(&mut self, ask: &Ask) -> Option<Fault> {
        let fault = self
            .deployment
            .fault
            .filter(|_| ask.max_tokens > SPARED_TOKENS)?;
        self.exposed += 1;
        let every = match fault {
            Fault::Silent => 2,
            Fault::Cut | Fault::Refuse | Fault::Quota | Fault::Hang => 4,
            _ => 1,
        };
        self.exposed.is_multiple_of(every).then_some(fault)
    }

    /// The workers that decode and are there now. An autoscaler's is the last.
    fn serving(&self) -> usize {
        let lacks_one = match self.deployment.cluster.and_then(|cluster| cluster.scaling) {
            Some((at_s, scaling)) => (self.now >= at_s * SECOND) == (scaling == Scaling::Down),
            None => false,
        };
        self.deployment.replicas - usize::from(lacks_one)
    }

    /// As a reply names it.
    pub(crate) fn worker_of(&self, number: usize) -> Option<String> {
        self.deployment
            .cluster
            .filter(|cluster| cluster.names_workers)?;
        Some(worker_name(self.requests[number].worker))
    }

    fn route(&mut self, url: usize, ask: &Ask) -> usize {
        if let Some(cluster) = self.deployment.cluster {
            if fastrand::f64() < cluster.skew {
                return 0;
            }
            let loads = Vec::from_iter(
                self.replicas[..self.serving()]
                    .iter()
                    .map(|replica| replica.open),
            );
            return self
                .router
                .choose(&loads, ask.recurs.then_some(ask.own_text), ask.connection);
        }
        if self.deployment.urls() == self.replicas.len() {
            return url;
        }
        if let Some(home) = self.homes.get(&ask.own_text) {
            return *home;
        }
        self.turns += 1;
        let replica = self.turns % self.replicas.len();
        if ask.recurs {
            self.homes.insert(ask.own_text, replica);
        }
        replica
    }

    pub(crate) fn hang_up(&mut self, number: usize) {
        let request = &mut self.requests[number];
        if std::mem::take(&mut request.is_open) && request.generated < request.ask.max_tokens {
            self.replicas[request.worker].open -= 1;
        }
        if let Some(place) = request.place {
            self.replicas[request.replica].scheduler.hang_up(place);
        }
    }

    /// Goes on to the next thing that happens, and adds its news. False if nothing does up to
    /// `limit`, which is then the time.
    pub(crate) fn advance(&mut self, limit: u64, news: &mut Vec<(usize, News)>) -> bool {
        let arrival = self.arrivals.peek().map_or(NEVER, |Reverse((at, _))| *at);
        let steps = self
            .replicas
            .iter()
            .map(|replica| replica.step_ends_at)
            .zip(0..);
        let (step, replica) = steps.min().expect("there is a replica");
        let next = arrival.min(step);
        if next > limit || next == NEVER {
            self.now = self.now.max(limit);
            return false;
        }
        self.now = next;
        if arrival < step
            && let Some(Reverse((_, number))) = self.arrivals.pop()
        {
            self.arrive(number, news);
        } else {
            self.end_step(replica, news);
            self.begin_step(replica);
        }
        true
    }

    fn arrive(&mut self, number: usize, news: &mut Vec<(usize, News)>) {
        let request = &self.requests[number];
        match request.fault {
            _ if !request.is_open => return,
            _ if request.is_replayed => return self.replay_token(number, news),
            Some(Fault::Hang) => return,
            Some(Fault::Refuse) => return news.push((number, News::Failure(Cause::Refused))),
            Some(Fault::Quota) => return news.push((number, News::Failure(Cause::Quota))),
            _ => {}
        }
        let mut prompt = self.prompt(&request.ask);
        let request = &mut self.requests[number];
        if let Some(blocks) = request.blocks.take() {
            prompt.blocks = blocks;
        }
        let place = request.replica;
        let replica = &mut self.replicas[place];
        let tokens = if place == request.worker {
            request.ask.max_tokens
        } else {
            1
        };
        request.place = Some(replica.scheduler.submit(prompt, tokens as usize));
        replica.requests.push(number);
        if replica.step_ends_at == NEVER {
            self.begin_step(place);
        }
    }

    /// The request comes round again for each of its tokens.
    fn replay_token(&mut self, number: usize, news: &mut Vec<(usize, News)>) {
        let request = &mut self.requests[number];
        let are_last = request.generated + 1 == request.ask.max_tokens;
        let tokens = Tokens {
            count: 1,
            cached: request.ask.prompt_tokens as usize,
            are_last,
        };
        request.pass_on(tokens, &self.deployment, |chunk| {
            news.push((number, News::Chunk(chunk)))
        });
        if !are_last {
            self.arrivals
                .push(Reverse((self.now + REPLAYED_TOKEN_TIME, number)));
        }
    }

    fn prompt(&self, ask: &Ask) -> Prompt {
        let cache = self.deployment.engine.cache;
        let size = cache.block_size();
        let named_tokens = match cache {
            Cache::Off => 0,
            _ if ask.recurs => ask.prompt_tokens,
            _ => ask.shared_tokens.min(ask.prompt_tokens),
        };
        let name = |block: u32| {
            let text = if (block + 1) * size <= ask.shared_tokens {
                ask.shared_text
            } else {
                ask.own_text
            };
            mix(&[text, block.into()])
        };
        Prompt {
            tokens: ask.prompt_tokens as usize,
            blocks: (0..named_tokens / size).map(name).collect(),
            hash: mix(&[ask.own_text, ask.prompt_tokens.into()]),
            sender: Sender {
                priority: ask.class.into(),
                tenant: ask.class.into(),
            },
        }
    }

    fn begin_step(&mut self, place: usize) {
        let replica = &mut self.replicas[place];
        replica.step_ends_at = match replica.scheduler.begin_step() {
            Some(millis) => {
                self.now
                    + (replica.speed.step_ms(self.now, millis * replica.slowness) * 1e6) as u64
                    + 1
            }
            None => NEVER,
        };
    }

    fn end_step(&mut self, place: usize, news: &mut Vec<(usize, News)>) {
        let is_gone = (self.serving()..self.deployment.replicas).contains(&place);
        let Replica {
            scheduler,
            requests: numbers,
            open,
            ..
        } = &mut self.replicas[place];
        let mut cut = Vec::new();
        scheduler.end_step(|place, tokens| {
            let number = numbers[place as usize];
            let request = &mut self.requests[number];
            let breaks =
                request.fault == Some(Fault::Cut) && request.generated >= TOKENS_BEFORE_BREAK;
            if request.is_open && (breaks || is_gone) {
                cut.push(number);
            } else if request.is_open && request.replica != request.worker {
                (request.replica, request.place) = (request.worker, None);
                self.arrivals.push(Reverse((self.now, number)));
            } else if request.is_open {
                *open -= usize::from(tokens.are_last);
                if tokens.are_last && request.fault == Some(Fault::ReplyCache) {
                    self.answered.insert(request.key);
                }
                request.pass_on(tokens, &self.deployment, |chunk| {
                    news.push((number, News::Chunk(chunk)))
                });
            }
        });
        for number in cut {
            self.hang_up(number);
            news.push((number, News::Failure(Cause::Cut)));
        }
    }

    /// For each URL.
    pub(crate) fn take_census(&mut self) -> Vec<Census> {
        let mut readings = self.read().into_iter();
        let Some(cluster) = self.deployment.cluster else {
            let of_url = |_| Census {
                whole: readings.next(),
                ..Census::default()
            };
            return (0..self.deployment.urls()).map(of_url).collect();
        };
        let mut workers = Vec::new();
        for place in 0..self.replicas.len() {
            let reading = readings.next();
            let is_gone = (self.serving()..self.deployment.replicas).contains(&place);
            let role = if place < self.deployment.replicas {
                Role::Unspecified
            } else {
                Role::Prefill
            };
            if !is_gone && (reading.is_some() || cluster.has_list()) {
                workers.push(Worker {
                    name: worker_name(place),
                    role: role.into(),
                    address: String::new(),
                    reading,
                });
            }
        }
        vec![Census {
            workers,
            ..Census::default()
        }]
    }

    /// Each replica's `/metrics`, if they show any.
    fn read(&mut self) -> Vec<Reading> {
        let period = match self.deployment.metrics {
            Metrics::Absent => return Vec::new(),
            Metrics::Live => 0,
            Metrics::Late(seconds) => seconds * SECOND,
        };
        if self
            .shown_metrics
            .as_ref()
            .is_none_or(|(at, _)| self.now >= at + period)
        {
            let readings: Vec<_> = self
                .replicas
                .iter()
                .map(|replica| self.reading(&replica.scheduler))
                .collect();
            self.shown_metrics = Some((self.now, readings));
        }
        self.shown_metrics
            .as_ref()
            .map(|(_, readings)| readings.clone())
            .unwrap_or_default()
    }

    fn reading(&self, scheduler: &Scheduler) -> Reading {
        let counters = scheduler.counters;
        let speculate = self.deployment.engine.speculate as usize;
        let count = |count: usize| Some(count as f64);
        let of_drafts = |count: usize| (speculate > 1).then_some(count as f64);
        Reading {
            running: count(scheduler.running()),
            waiting: count(scheduler.waiting()),
            kv_usage: Some(scheduler.kv_usage()),
            prompt_tokens: count(counters.prompt_tokens),
            output_tokens: count(counters.generated_tokens),
            cache_query_tokens: count(counters.prompt_tokens),
            cache_hit_tokens: count(counters.cached_tokens),
            preemptions: count(counters.preemptions),
            drafts: of_drafts(counters.drafts),
            draft_tokens: of_drafts(counters.drafts * speculate),
            accepted_tokens: of_drafts(counters.accepted_tokens),
            ..Reading::default()
        }
    }
}

pub(crate) fn worker_name(place: usize) -> String {
    format!("worker-{place}")
}

impl Request {
    /// Sends the chunks that are due, of those that were held and this one.
    fn pass_on(&mut self, tokens: Tokens, deployment: &Deployment, mut send: impl FnMut(Chunk)) {
        let before = self.generated;
        self.generated += tokens.count as u32;
        if self.fault == Some(Fault::Silent) && before >= TOKENS_BEFORE_BREAK && !tokens.are_last {
            return;
        }
        let chunk = Chunk {
            tokens: tokens.count as u32,
            generated: self.generated,
            is_reasoning: before < deployment.engine.reasoning_tokens,
            is_last: tokens.are_last,
            prompt_tokens: self.ask.prompt_tokens,
            cached_tokens: tokens.cached as u32,
        };
        let together = match deployment.front {
            _ if self.fault == Some(Fault::Buffer) => BUFFERED_CHUNKS,
            Front::Hosted { rhythm } if before > 0 => rhythm,
            _ => return send(chunk),
        };
        self.held.push(chunk);
        if chunk.is_last || self.held.len() as u32 >= together {
            self.held.drain(..).for_each(send);
        }
    }
}
