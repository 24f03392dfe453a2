//! The generator: a deployment and a load for each seed. Every draw comes from the thread's own
//! generator, so a seed replays exactly.

mod demands;
mod deployments;
mod faults;
mod loads;
mod random;

use std::time::Duration;
use tokenswarm_common::seed::mix;
use tokenswarm_common::sessions::PRESET;

use tokenswarm_common::result::CacheMode;
use tokenswarm_common::traffic::Gaps;
use tokenswarm_coordinator::{Axis, Length};
use tokenswarm_sim::Routing;

use crate::deployment::{Cache, Cluster, Deployment, Engine, Fault, Front, Metrics};
use crate::habits::Habits;
use crate::load::{DEFAULT_LENGTH, Kind, TrialLoad};
use crate::truth::{self};

pub(crate) use demands::{BLOCK_TOKENS, Shape, demand};
use deployments::{AGENTS_LEAST_BLOCK, Hardware, begin, draw_service, engine, enlarge_blocks};
use faults::fault;
pub(crate) use loads::slo;
use loads::{grid, length, matrix_cell, prefill_rows, rate, spike, streams, trace, workload};
use random::{chance, even, pick, scale};

const FAULTY_SHARE: f64 = 1.0 / 3.0;
/// Of the timed loads, these become soaks that are stopped early.
const STOPPED_SHARE: f64 = 0.06;
/// Of the default warm cells, these have `--precision`.
const PRECISE_SHARE: f64 = 0.25;
/// Of all cases and searches, these are of agents' sessions.
const SESSIONS_SHARE: f64 = 0.04;
const SESSION_SEARCHES_SHARE: f64 = 0.08;
/// Of the preset, in a model of 64K.
const SESSION_CONTEXT_TOKENS: f64 = 35_000.0;
const MOST_SESSIONS: f64 = 48.0;
const SOAK: Duration = Duration::from_secs(3600);

pub(crate) struct Case {
    pub(crate) deployment: Deployment,
    pub(crate) load: TrialLoad,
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
    let mut load = TrialLoad {
        length: length(&kind),
        seed,
        ..TrialLoad::of(kind)
    };
    if load.is_steady_state() && chance(0.3) {
        load.slo = Some(slo(&deployment, &load.kind));
    }
    if chance(FAULTY_SHARE) {
        deployment.fault = Some(fault(&deployment, &load));
    }
    if (load.is_steady_state() || load.is_warm() && load.length == DEFAULT_LENGTH)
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
    if deployment.fault.is_none() {
        deployment.habits = Habits::draw(seed);
    }
    Case { deployment, load }
}

pub(crate) fn search(seed: u64) -> Case {
    let (hardware, mut deployment) = begin(seed);
    if is_of_sessions(seed, SESSION_SEARCHES_SHARE) {
        return session_search(seed);
    }

    draw_service(seed, &mut deployment);
    draw_steps(seed, &mut deployment);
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
        load: TrialLoad {
            kind: Kind::Search(mix, axis),
            length,
            slo: Some(slo),
            seed,
            stops_after: None,
            precision: None,
        },
    }
}

/// People who wait and a batch job, on one deployment.
pub(crate) struct Tenants {
    pub(crate) deployment: Deployment,
    /// As JSON. The batch job comes second, with a rate that may be too much.
    pub(crate) mix: String,
}

pub(crate) fn tenants(seed: u64) -> Tenants {
    let (hardware, mut deployment) = begin(seed);
    let unit = if hardware == Hardware::Cpu { 8 } else { 64 };
    let lengths = |prompt: u32, output: u32| {
        format!(
            r#""prompt": "lognormal:{prompt},{}", "output": "lognormal:{output},{}""#,
            prompt / 2,
            output / 2
        )
    };
    let chat = lengths(unit * pick(&[4, 8]), unit * pick(&[1, 2]));
    let batch = lengths(unit * pick(&[8, 24]), unit * pick(&[2, 4]));
    let capacity = |lengths: &str| truth::capacity(&deployment, &format!("{{{lengths}}}"));
    let rates = [
        even(0.1..0.35) * capacity(&chat),
        even(0.1..1.1) * capacity(&batch),
    ]
    .map(|rate| format!("{rate:.3}"));
    let slo = slo(&deployment, &Kind::Streams(format!("{{{chat}}}"), 1)).replace("p99", "p95");
    let of_batch = if chance(0.3) {
        r#""slo": "ttft.p90<30s","#
    } else {
        ""
    };
    deployment.habits.scheduling = Some(pick(&["fcfs", "priority", "priority", "fair"]));
    Tenants {
        deployment,
        mix: format!(
            r#"[{{"name": "chat", "rate": {}, "slo": "{slo}", {chat}}}, {{"name": "batch", "rate": {}, {of_batch} {batch}}}]"#,
            rates[0], rates[1]
        ),
    }
}

/// A healthy cell with `--precision`: mostly a warm one, and otherwise a mix with much time.
pub(crate) fn precise(seed: u64) -> Case {
    let (hardware, mut deployment) = begin(seed);
    if matches!(deployment.engine.cache, Cache::Off | Cache::Hybrid) {
        deployment.engine.cache = Engine::USUAL.cache;
    }
    let load = if chance(0.85) {
        TrialLoad {
            precision: Some(pick(&[0.01, 0.01, 0.02])),
            ..TrialLoad::of(matrix_cell(hardware, &deployment, CacheMode::Warm))
        }
    } else {
        let length = Length::Timed {
            duration: Some(Duration::from_secs(900)),
            warmup: None,
        };
        TrialLoad {
            precision: Some(0.05),
            length,
            ..TrialLoad::of(Kind::Streams(
                workload(hardware, &mut deployment),
                streams(hardware),
            ))
        }
    };
    deployment.habits = Habits::draw(seed);
    Case {
        deployment,
        load: TrialLoad { seed, ..load },
    }
}

/// What a team would decide by: a default matrix, a mix or a rate, on a healthy deployment.
pub(crate) fn decision(seed: u64) -> Case {
    let (hardware, mut deployment) = begin(seed);
    if matches!(deployment.engine.cache, Cache::Off | Cache::Hybrid) {
        deployment.engine.cache = Engine::USUAL.cache;
    }
    let kind = match seed % 3 {
        0 => grid(hardware),
        1 => Kind::Streams(workload(hardware, &mut deployment), streams(hardware)),
        _ => {
            let mix = workload(hardware, &mut deployment);
            let rate = even(0.1..0.7) * truth::capacity(&deployment, &mix);
            Kind::Rate(mix, rate, Gaps::POISSON)
        }
    };
    deployment.habits = Habits::draw(seed);
    Case {
        deployment,
        load: TrialLoad {
            seed,
            ..TrialLoad::of(kind)
        },
    }
}

/// Healthy workers behind a router. Replies or metrics tell them apart, and each has work.
pub(crate) fn cluster(seed: u64) -> Case {
    let (hardware, mut deployment) = begin(seed);
    let routing = pick(&[Routing::RoundRobin, Routing::LeastLoaded, Routing::Prefix]);
    let names_workers = chance(0.6);
    deployment.front = Front::Balancer;
    deployment.engine.latency_ms = scale(1.0..10.0);
    deployment.replicas = pick(&[2, 3, 4, 4, 8]);
    deployment.metrics = if names_workers && chance(0.5) {
        Metrics::Absent
    } else {
        Metrics::Live
    };
    deployment.cluster = Some(Cluster {
        names_workers,
        ..Cluster::healthy(routing)
    });
    let streams =
        deployment.replicas as u32 * pick(&[2, 4, 8, 16]).min(deployment.engine.running_limit);
    let kind = match seed % 3 {
        0 => match matrix_cell(
            hardware,
            &deployment,
            pick(&[CacheMode::Warm, CacheMode::Cold]),
        ) {
            Kind::Matrix {
                context,
                max_tokens,
                cache,
                ..
            } => Kind::Matrix {
                context: context.min(2048),
                max_tokens,
                streams,
                cache,
            },
            other => other,
        },
        1 => Kind::Streams(workload(hardware, &mut deployment), streams),
        _ => {
            let mix = workload(hardware, &mut deployment);
            let rate = even(0.2..0.7) * truth::capacity(&deployment, &mix);
            Kind::Rate(mix, rate, Gaps::POISSON)
        }
    };
    deployment.habits = Habits::draw(seed);
    Case {
        deployment,
        load: TrialLoad {
            seed,
            ..TrialLoad::of(kind)
        },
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

/// With the balancers and hosted APIs, a third of the servers are not as the product's model has them.
fn draw_steps(seed: u64, deployment: &mut Deployment) {
    let kinds = ["padded", "experts", "prefill-first"];
    deployment.engine.steps = kinds
        .get((mix(&[seed, 1]) % 16) as usize)
        .unwrap_or(&"plain");
}

/// A lone cell of a mix, mostly at a rate.
pub(crate) fn steady(seed: u64) -> Case {
    let (hardware, mut deployment) = begin(seed);
    draw_steps(seed, &mut deployment);
    let mix = workload(hardware, &mut deployment);
    let kind = if seed.is_multiple_of(4) {
        Kind::Streams(mix, streams(hardware))
    } else {
        let rate = even(0.1..0.8) * truth::capacity(&deployment, &mix);
        Kind::Rate(mix, rate, Gaps::POISSON)
    };
    Case {
        deployment,
        load: TrialLoad {
            seed,
            ..TrialLoad::of(kind)
        },
    }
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
    let mut load = TrialLoad {
        seed,
        ..TrialLoad::of(Kind::Streams(PRESET.into(), count))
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
        load: TrialLoad {
            slo: Some(slo),
            seed,
            ..TrialLoad::of(Kind::Search(PRESET.into(), Axis::Streams))
        },
    }
}
