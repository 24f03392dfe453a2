//! Loads that suit a deployment, with their lengths and SLOs.

use std::ops::Range;
use std::time::Duration;

use tokenswarm_common::result::CacheMode;
use tokenswarm_common::stages::Stages;
use tokenswarm_common::traffic::{Gaps, PromptRange, draw_session};
use tokenswarm_coordinator::Length;

use crate::deployment::Deployment;
use crate::load::{self, DEFAULT_LENGTH, Kind, Row, TrialLoad};
use crate::service::Service;
use crate::truth::{self, Quantity, Time};

use super::deployments::{Hardware, enlarge_blocks};
use super::random::{chance, even, pick, scale};

/// Shares of the capacity. In between, not even hours tell whether a rate holds.
const LIGHT_TO_HEAVY: Range<f64> = 0.1..0.9;
const OVERLOAD: Range<f64> = 1.15..2.0;

/// Enough to draw an SLO by.
const SLO_REQUESTS: f64 = 100.0;

pub(super) fn streams(hardware: Hardware) -> u32 {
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

pub(super) fn prefill_rows(hardware: Hardware, deployment: &mut Deployment) -> Kind {
    if deployment.urls() == deployment.replicas && chance(0.3) {
        deployment.engine.compile_ms = scale(500.0..5000.0);
    }
    Kind::Prefill(contexts(hardware)[1..].to_vec())
}

pub(super) fn grid(hardware: Hardware) -> Kind {
    let contexts = contexts(hardware).iter().step_by(2).copied();
    Kind::Grid(
        contexts.collect(),
        if hardware == Hardware::Cpu {
            vec![1, 2]
        } else {
            vec![1, 4, 16]
        },
    )
}

/// One that fits in the KV cache.
pub(super) fn matrix_cell(hardware: Hardware, deployment: &Deployment, cache: CacheMode) -> Kind {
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

pub(super) fn workload(hardware: Hardware, deployment: &mut Deployment) -> String {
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

pub(super) fn rate(mix: String, deployment: &Deployment) -> Kind {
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
pub(super) fn spike(mix: String, deployment: &Deployment) -> Kind {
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
pub(super) fn trace(mix: &str, deployment: &Deployment) -> Kind {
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
            ..Row::default()
        });
        at_s -= (1.0 - fastrand::f64()).ln() / rate;
    }
    Kind::Replay(rows)
}

pub(super) fn length(kind: &Kind) -> Length {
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
pub(crate) fn slo(deployment: &Deployment, kind: &Kind) -> String {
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
    let truth = truth::brief(deployment, &TrialLoad::of(alone), SLO_REQUESTS);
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
