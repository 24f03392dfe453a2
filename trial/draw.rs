//! The generator: a deployment and a load for each seed. All chance comes from the thread's own
//! generator, so a seed replays exactly.

use std::ops::Range;
use std::time::Duration;
use tokenswarm_common::seed::mix;
use tokenswarm_common::sessions::PRESET;

use tokenswarm_common::api::Task;
use tokenswarm_common::result::CacheMode;
use tokenswarm_common::stages::Stages;
use tokenswarm_common::traffic::{Gaps, PromptRange, draw_session};
use tokenswarm_coordinator::{Axis, Length};

use crate::deployment::{Cache, Deployment, Engine, Fault, Front, Metrics};
use crate::load::{self, DEFAULT_LENGTH, Kind, Load, Row};
use crate::service::Service;
use crate::truth::{self, Quantity, Time};

const FAULTY_SHARE: f64 = 1.0 / 3.0;
/// Of the timed loads, these become soaks that are stopped early.
const STOPPED_SHARE: f64 = 0.06;
/// Of the default warm cells, these have `--precision`.
const PRECISE_SHARE: f64 = 0.25;
/// Of the mixes and rates, these are of another service than streamed chat.
const OTHER_SERVICE_SHARE: f64 = 0.25;
/// Of all cases and searches, these are of agents' sessions.
const SESSIONS_SHARE: f64 = 0.04;
const SESSION_SEARCHES_SHARE: f64 = 0.08;
/// Of the preset, in a model of 64K.
const SESSION_CONTEXT_TOKENS: f64 = 35_000.0;
const MOST_SESSIONS: f64 = 48.0;
const SOAK: Duration = Duration::from_secs(3600);
/// Shares of the capacity. In between, not even hours tell whether a rate holds.
const LIGHT_TO_HEAVY: Range<f64> = 0.1..0.9;
const OVERLOAD: Range<f64> = 1.15..2.0;
/// Naming every small block of an agent's long prompts would take most of the trial's time.
const AGENTS_LEAST_BLOCK: u32 = 256;

/// Enough to draw an SLO by.
const SLO_REQUESTS: f64 = 100.0;

pub(crate) struct Case {
    pub(crate) deployment: Deployment,
    pub(crate) load: Load,
}

#[derive(Clone, Copy, PartialEq)]
enum Hardware {
    Cpu,
    SmallGpu,
    LargeGpu,
    Rack,
}

fn chance(share: f64) -> bool {
    fastrand::f64() < share
}

fn pick<T: Copy>(values: &[T]) -> T {
    values[fastrand::usize(..values.len())]
}

fn even(range: Range<f64>) -> f64 {
    range.start + (range.end - range.start) * fastrand::f64()
}

/// Evenly in its logarithm.
fn scale(range: Range<f64>) -> f64 {
    even(range.start.ln()..range.end.ln()).exp()
}

/// One cell, or some prefill rows.
pub(crate) fn case(seed: u64) -> Case {
    let (hardware, mut deployment) = begin(seed);
    if is_of_sessions(seed, SESSIONS_SHARE) {
        return sessions(seed);
    }

    let draw = fastrand::u32(..100);
    if (41..92).contains(&draw) {
        draw_service(seed, &mut deployment);
    }
    let kind = match draw {
        0..6 => prefill_rows(hardware, &mut deployment),
        6..26 => matrix_cell(hardware, &deployment, CacheMode::Warm),
        26..41 => matrix_cell(hardware, &deployment, CacheMode::Cold),
        41..66 => Kind::Streams(workload(hardware, &mut deployment), streams(hardware)),
        66..92 => rate(workload(hardware, &mut deployment), &deployment),
        92..95 => spike(workload(hardware, &mut deployment), &deployment),
        _ => trace(&workload(hardware, &mut deployment), &deployment),
    };
    let mut load = Load {
        length: length(&kind),
        seed,
        ..Load::of(kind)
    };
    if load.is_lasting() && chance(0.3) {
        load.slo = Some(slo(&deployment, &load.kind));
    }
    if chance(FAULTY_SHARE) {
        deployment.fault = Some(fault(&deployment, &load));
    }
    if (load.is_lasting() || load.is_warm() && load.length == DEFAULT_LENGTH)
        && chance(STOPPED_SHARE)
    {
        load.length = Length::Timed {
            duration: Some(SOAK),
            warmup: None,
        };
        load.stops_after = Some(Duration::from_secs(pick(&[30, 60, 120, 300])));
    }
    if load.is_warm()
        && load.length == DEFAULT_LENGTH
        && fastrand::Rng::with_seed(mix(&[seed, 1])).f64() < PRECISE_SHARE
    {
        load.precision = Some(0.01);
    }
    Case { deployment, load }
}

pub(crate) fn search(seed: u64) -> Case {
    let (hardware, mut deployment) = begin(seed);
    if is_of_sessions(seed, SESSION_SEARCHES_SHARE) {
        return session_search(seed);
    }

    draw_service(seed, &mut deployment);
    let mix = workload(hardware, &mut deployment);
    let axis = if chance(0.75) {
        Axis::Rate
    } else {
        Axis::Streams
    };
    let slo = slo(&deployment, &Kind::Streams(mix.clone(), 1));
    let duration = chance(0.25).then(|| Duration::from_secs(pick(&[30, 60])));
    let length = Length::Timed {
        duration,
        warmup: None,
    };
    Case {
        deployment,
        load: Load {
            kind: Kind::Search(mix, axis),
            length,
            slo: Some(slo),
            seed,
            stops_after: None,
            precision: None,
        },
    }
}

/// A healthy cell with `--precision`: mostly a warm one, and otherwise a mix with much time.
pub(crate) fn precise(seed: u64) -> Case {
    let (hardware, mut deployment) = begin(seed);
    if matches!(deployment.engine.cache, Cache::Off | Cache::Hybrid) {
        deployment.engine.cache = Engine::USUAL.cache;
    }
    let load = if chance(0.85) {
        Load {
            precision: Some(pick(&[0.01, 0.01, 0.02])),
            ..Load::of(matrix_cell(hardware, &deployment, CacheMode::Warm))
        }
    } else {
        let length = Length::Timed {
            duration: Some(Duration::from_secs(900)),
            warmup: None,
        };
        Load {
            precision: Some(0.05),
            length,
            ..Load::of(Kind::Streams(
                workload(hardware, &mut deployment),
                streams(hardware),
            ))
        }
    };
    Case {
        deployment,
        load: Load { seed, ..load },
    }
}

/// A healthy deployment, and loads under 80% of its capacity that are to be predicted.
pub(crate) fn questions(seed: u64) -> (Deployment, Vec<Kind>) {
    let (hardware, mut deployment) = begin(seed);
    let mixes = [(); 3].map(|()| workload(hardware, &mut deployment));
    let question = |mix: String| {
        let most_streams = deployment.engine.running_limit * deployment.replicas as u32 * 4 / 5;
        if chance(0.25) {
            return Kind::Streams(mix, streams(hardware).min(most_streams));
        }
        let rate = even(0.1..0.8) * truth::capacity(&deployment, &mix);
        Kind::Rate(mix, rate, Gaps::POISSON)
    };
    let questions = mixes.map(question).into();
    (deployment, questions)
}

fn is_of_sessions(seed: u64, share: f64) -> bool {
    fastrand::Rng::with_seed(mix(&[seed])).f64() < share
}

/// From a cache with much room to one that is overfull.
pub(crate) fn sessions(seed: u64) -> Case {
    let (hardware, mut deployment) = begin(seed);
    if hardware == Hardware::Cpu {
        deployment.engine = engine(Hardware::LargeGpu);
    }
    enlarge_blocks(&mut deployment);
    let fitting = f64::from(deployment.engine.kv_capacity) * deployment.replicas as f64
        / SESSION_CONTEXT_TOKENS;
    let count = (scale(0.1..1.2) * fitting).clamp(1.0, MOST_SESSIONS) as u32;
    let mut load = Load {
        seed,
        ..Load::of(Kind::Streams(PRESET.into(), count))
    };
    if chance(0.3) {
        load.slo = Some(slo(&deployment, &load.kind));
    }
    if chance(FAULTY_SHARE) {
        deployment.fault = Some(pick(&[
            Fault::ShortPrompts,
            Fault::ShortOutput,
            Fault::Cut,
            Fault::Refuse,
            Fault::Buffer,
        ]))
        .filter(|fault| *fault != Fault::ShortOutput || deployment.forces_length());
    }
    Case { deployment, load }
}

/// On one server, whose cache holds some tens of them. The SLO gives way when they no longer fit.
pub(crate) fn session_search(seed: u64) -> Case {
    fastrand::seed(seed);
    let mut deployment = Deployment::of(Engine {
        kv_capacity: scale(500e3..2.5e6) as u32,
        cache: Cache::Blocks(AGENTS_LEAST_BLOCK),
        ..engine(Hardware::LargeGpu)
    });
    deployment.engine.max_context = pick(&[65_536, 131_072]);
    let slo = slo(&deployment, &Kind::Streams(PRESET.into(), 1));
    Case {
        deployment,
        load: Load {
            slo: Some(slo),
            seed,
            ..Load::of(Kind::Search(PRESET.into(), Axis::Streams))
        },
    }
}

fn enlarge_blocks(deployment: &mut Deployment) {
    if let Cache::Blocks(size) | Cache::Apart(size) = &mut deployment.engine.cache {
        *size = AGENTS_LEAST_BLOCK.max(*size);
    }
}

/// It has a generator of its own, so that it changes no other draw.
fn draw_service(seed: u64, deployment: &mut Deployment) {
    let mut chance = fastrand::Rng::with_seed(!seed);
    if chance.f64() >= OTHER_SERVICE_SHARE {
        return;
    }

    let batch_size = [1, 4, 16][chance.usize(..3)];
    let services = [
        Service::Responses,
        Service::Messages,
        Service::WholeReplies,
        Service::Images,
        Service::Embeddings(batch_size),
        Service::Rerank(batch_size),
        Service::Transcriptions,
    ];
    deployment.service = services[chance.usize(..services.len())];
    if deployment.service.api().task() != Task::Generate {
        deployment.engine.speculate = 1;
        deployment.engine.reasoning_tokens = 0;
    }
}

fn begin(seed: u64) -> (Hardware, Deployment) {
    use Hardware::{Cpu, LargeGpu, Rack, SmallGpu};
    fastrand::seed(seed);
    let hardware = pick(&[
        Cpu, SmallGpu, SmallGpu, SmallGpu, LargeGpu, LargeGpu, LargeGpu, LargeGpu, LargeGpu, Rack,
    ]);
    let mut deployment = Deployment::of(engine(hardware));
    deployment.replicas = pick(&[1, 1, 1, 1, 2, 3]);
    deployment.metrics = match fastrand::u32(..10) {
        0 | 1 => Metrics::Absent,
        2 | 3 => Metrics::Late(pick(&[2, 5, 10])),
        _ => Metrics::Live,
    };
    match fastrand::u32(..10) {
        0 | 1 => {
            deployment.front = Front::Gateway;
            deployment.engine.latency_ms = scale(2.0..50.0);
        }
        2 => {
            deployment.front = Front::Balancer;
            deployment.replicas = pick(&[2, 3]);
            deployment.metrics = Metrics::Absent;
        }
        3 if hardware != Cpu => {
            deployment.front = Front::Hosted {
                rhythm: pick(&[1, 3, 8]),
            };
            deployment.engine.latency_ms = scale(50.0..400.0);
            deployment.engine.stream_interval = 1;
            deployment.metrics = Metrics::Absent;
        }
        _ => {}
    }
    (hardware, deployment)
}

fn engine(hardware: Hardware) -> Engine {
    let [step, stream, context, prefill] = match hardware {
        Hardware::Cpu => [40.0..120.0, 5.0..20.0, 0.5..3.0, 1.0..6.0],
        Hardware::SmallGpu => [15.0..40.0, 0.1..0.5, 0.05..0.25, 0.1..0.4],
        Hardware::LargeGpu => [6.0..25.0, 0.03..0.2, 0.02..0.1, 0.02..0.1],
        Hardware::Rack => [5.0..15.0, 0.02..0.06, 0.005..0.02, 0.008..0.02],
    };
    let (max_context, kv_capacity, running_limit) = match hardware {
        Hardware::Cpu => (8192, scale(20e3..60e3), pick(&[2, 4, 8])),
        Hardware::SmallGpu => (40_960, scale(60e3..300e3), pick(&[16, 32, 64, 128])),
        Hardware::LargeGpu => (65_536, scale(250e3..1.5e6), pick(&[32, 64, 128, 256])),
        Hardware::Rack => (131_072, scale(2e6..8e6), pick(&[128, 256])),
    };
    let prefill_ms_per_token = scale(prefill);
    let mut engine = Engine {
        step_ms: scale(step),
        step_ms_per_stream: scale(stream),
        step_ms_per_k: scale(context),
        prefill_ms_per_token,
        prefill_ms_per_token_squared: prefill_ms_per_token / scale(30e3..200e3),
        prefill_chunk: pick(&[512, 2048, 8192, 8192, 1 << 20]),
        step_noise: even(0.01..0.1),
        max_context,
        kv_capacity: kv_capacity as u32,
        running_limit,
        stream_interval: if chance(0.08) { pick(&[4, 20]) } else { 1 },
        reasoning_tokens: if chance(0.15) {
            scale(20.0..300.0) as u32
        } else {
            0
        },
        cache: match fastrand::u32(..20) {
            0 | 1 => Cache::Off,
            2 if hardware != Hardware::Cpu => Cache::Hybrid,
            3 => Cache::Apart(64),
            _ => Cache::Blocks(pick(&[16, 16, 64, 256])),
        },
        ..Engine::USUAL
    };
    if chance(0.2) {
        engine.speculate = pick(&[2, 3, 5]);
        engine.acceptance = even(0.5..0.85);
        engine.draft_share = pick(&[1.0, 1.0, 0.15]);
    }
    engine
}

fn streams(hardware: Hardware) -> u32 {
    match hardware {
        Hardware::Cpu => pick(&[1, 2, 4, 8]),
        Hardware::SmallGpu => pick(&[1, 2, 4, 8, 16, 32]),
        Hardware::LargeGpu => pick(&[1, 4, 8, 16, 32, 64, 128]),
        Hardware::Rack => pick(&[8, 32, 128, 256]),
    }
}

fn contexts(hardware: Hardware) -> &'static [u32] {
    match hardware {
        Hardware::Cpu => &[256, 512, 1024, 2048],
        _ => &[1024, 2048, 4096, 8192, 16_384, 32_768],
    }
}

fn prefill_rows(hardware: Hardware, deployment: &mut Deployment) -> Kind {
    if deployment.urls() == deployment.replicas && chance(0.3) {
        deployment.engine.compile_ms = scale(500.0..5000.0);
    }
    Kind::Prefill(contexts(hardware)[1..].to_vec())
}

/// One that fits in the KV cache.
fn matrix_cell(hardware: Hardware, deployment: &Deployment, cache: CacheMode) -> Kind {
    let context = pick(contexts(hardware));
    let max_tokens = match (hardware, cache) {
        (Hardware::Cpu, _) => pick(&[64, 256, 1024]),
        (_, CacheMode::Warm) => pick(&[512, 1024, 4096, 4096]),
        (_, CacheMode::Cold) => pick(&[100, 256, 700, 1024, 2048]),
    };
    let engine = &deployment.engine;
    let fitting = engine.kv_capacity / (context + max_tokens + engine.cache.block_size());
    let streams = streams(hardware).min(fitting * deployment.replicas as u32);
    Kind::Matrix {
        context,
        max_tokens,
        streams,
        cache,
    }
}

fn workload(hardware: Hardware, deployment: &mut Deployment) -> String {
    let is_cpu = hardware == Hardware::Cpu;
    let prompt = if is_cpu {
        pick(&[64, 256])
    } else {
        pick(&[128, 1024, 4096])
    };
    let output = if is_cpu {
        pick(&[32, 128])
    } else {
        pick(&[64, 256, 700])
    };
    if deployment.service.pools() {
        let input = pick(&["128", "256", "\"64..384\""]);
        return format!(r#"{{"prompt":{input},"output":1}}"#);
    }
    if deployment.service == Service::Transcriptions {
        return r#"{"prompt":"100..1500","output":"20..120"}"#.into();
    }

    match fastrand::u32(..10) {
        0 | 1 => "chat".into(),
        2 => "conversation".into(),
        3 if !is_cpu => "rag".into(),
        4 if !is_cpu => "long-prompt".into(),
        5 if !is_cpu => {
            enlarge_blocks(deployment);
            "coding-agent".into()
        }
        6 => format!(
            r#"[{{"weight":4,"prompt":{prompt},"output":{}}},{{"prompt":{prompt},"output":{}}}]"#,
            output / 4,
            output * 3
        ),
        7 => format!(
            r#"{{"prompt":"{}..{}","output":"lognormal:{output},{output}"}}"#,
            prompt / 2,
            prompt * 2
        ),
        _ => format!(r#"{{"prompt":{prompt},"output":{output}}}"#),
    }
}

fn rate(mix: String, deployment: &Deployment) -> Kind {
    let share = even(if chance(0.2) {
        OVERLOAD
    } else {
        LIGHT_TO_HEAVY
    });
    let gaps = pick(&[
        Gaps::POISSON,
        Gaps::POISSON,
        Gaps::POISSON,
        Gaps::Constant,
        Gaps::Gamma(0.5),
    ]);
    let rate = share * truth::capacity(deployment, &mix);
    Kind::Rate(mix, rate, gaps)
}

/// A ramp, a hold, a spike that may be an overload, and the hold again.
fn spike(mix: String, deployment: &Deployment) -> Kind {
    let capacity = truth::capacity(deployment, &mix);
    let base = even(0.1..0.5) * capacity;
    let peak = even(0.6..1.5) * capacity;
    let hold_s = pick(&[30, 60, 120]);
    let spike_s = hold_s / 3;
    let text = format!(
        "{hold_s}s:{base},{hold_s}s:{base},0s:{peak},{spike_s}s:{peak},0s:{base},{hold_s}s:{base}"
    );
    Kind::Stages(
        mix,
        Stages::parse(&text).expect("the trial's own stages are right"),
    )
}

/// Of the mix's first turns.
fn trace(mix: &str, deployment: &Deployment) -> Kind {
    let rate = even(0.1..0.5) * truth::capacity(deployment, mix);
    let classes = load::mix(mix).classes;
    let range = PromptRange {
        least: 0,
        most: Some(deployment.engine.max_context),
    };
    let seed = fastrand::u64(..);
    let mut at_s = 0.0;
    let mut rows = Vec::new();
    for index in 0..pick(&[30, 100, 300]) {
        let turn = &draw_session(&classes, range, seed, index).session.turns[0];
        rows.push(Row {
            at_s,
            prompt_tokens: turn.prompt_tokens,
            max_tokens: turn.max_tokens,
        });
        at_s -= (1.0 - fastrand::f64()).ln() / rate;
    }
    Kind::Replay(rows)
}

fn length(kind: &Kind) -> Length {
    let seconds = |choices: &[u64]| Some(Duration::from_secs(pick(choices)));
    match (kind, fastrand::u32(..100)) {
        (Kind::Prefill(_) | Kind::Replay(_) | Kind::Stages(..), _) => DEFAULT_LENGTH,
        (Kind::Matrix { streams, .. } | Kind::Streams(_, streams), 0..8) => {
            Length::Requests((streams * pick(&[1, 3, 10])).into())
        }
        (_, 0..8) => Length::Requests(pick(&[30, 100, 300])),
        (_, 8..28) => Length::Timed {
            duration: seconds(&[8, 10, 20, 30, 60, 120]),
            warmup: None,
        },
        (_, 28..31) => Length::Timed {
            duration: seconds(&[10, 30, 60]),
            warmup: seconds(&[2, 10, 30]),
        },
        _ => DEFAULT_LENGTH,
    }
}

/// Some times what one stream alone gets.
fn slo(deployment: &Deployment, kind: &Kind) -> String {
    let alone = match kind.clone() {
        Kind::Matrix {
            context,
            max_tokens,
            cache,
            ..
        } => Kind::Matrix {
            context,
            max_tokens,
            streams: 1,
            cache,
        },
        Kind::Streams(mix, _) | Kind::Rate(mix, ..) | Kind::Search(mix, _) => Kind::Streams(mix, 1),
        other => other,
    };
    let truth = truth::brief(deployment, &Load::of(alone), SLO_REQUESTS);
    let limit = |time, factors| {
        (truth.get(Quantity::Percentile(time, 99)).unwrap_or(1.0) * scale(factors)).ceil()
    };
    let ttft = format!(
        "ttft.p{}<{}ms",
        pick(&[90, 95, 99]),
        limit(Time::Ttft, 3.0..20.0).max(200.0)
    );
    let latency = || format!("latency.p90<{}ms", limit(Time::Latency, 1.5..4.0));
    match fastrand::u32(..4) {
        _ if deployment.service.is_whole() => latency(),
        0 => ttft,
        1 => latency(),
        _ => format!(
            "{ttft},tpot.p{}<{}ms",
            pick(&[90, 95]),
            limit(Time::Tpot, 1.7..5.0)
        ),
    }
}

/// One of which the deployment gives some sign. Without metrics, other clients are simply part of
/// it, as is a length that can't be forced.
fn fault(deployment: &Deployment, load: &Load) -> Fault {
    let always_flows = match (&load.kind, load.length) {
        (Kind::Matrix { streams, .. } | Kind::Streams(_, streams), Length::Timed { .. }) => {
            *streams as usize > deployment.replicas
        }
        _ => false,
    };
    loop {
        let fault = pick(&Fault::ALL);
        let gives_no_sign = match fault {
            // These two are the server's own speed, unless streams that flow all the while show
            // them.
            Fault::Drift => !always_flows,
            Fault::Stall => matches!(load.kind, Kind::Prefill(_)) || deployment.service.is_whole(),
            // A recording's tokens are the server's to say, and only text is cached.
            Fault::ShortPrompts if deployment.service == Service::Transcriptions => true,
            Fault::StaleCache if deployment.service.api().task() != Task::Generate => true,
            Fault::ForeignTraffic => deployment.metrics == Metrics::Absent,
            Fault::ShortOutput => {
                !deployment.forces_length() || deployment.service.api().task() != Task::Generate
            }
            // A whole reply shows nothing of what happened on its way.
            Fault::Silent | Fault::Buffer if deployment.service.is_whole() => true,
            // New prompts never meet it.
            Fault::ReplyCache => !load.is_warm(),
            Fault::StaleCache => {
                load.is_warm() || matches!(deployment.engine.cache, Cache::Apart(_))
            }
            _ => false,
        };
        if !gives_no_sign {
            return fault;
        }
    }
}
